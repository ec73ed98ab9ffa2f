//! The few libdrm calls with which the runtime asks about a GPU, and maps buffers.

use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::os::fd::BorrowedFd;

use super::device::open_stand_in;
use super::or_errno;
use crate::clock;
use crate::kfd::{Buffer, Driver, Errno};
use crate::settings::Settings;

/// `struct amdgpu_gpu_info` of `amdgpu.h`.
#[repr(C)]
struct GpuInfo {
    ids: [u32; 3],
    family_id: u32,
    flags_and_clocks: [u64; 3],
    shader_counts: [u32; 8],
    gpu_counter_khz: u32,
    rest: [u32; 85],
}

const AMDGPU_VA_OP_MAP: u32 = 1;
const AMDGPU_VA_OP_UNMAP: u32 = 2;
const DRM_AMDGPU_GEM_MMAP: c_ulong = 1;

/// What an `amdgpu_device_handle` points to.
struct Device {
    fd: c_int,
}

/// The real `name`, which `RTLD_NEXT` would miss if its library was loaded with `RTLD_LOCAL`.
fn from_libdrm(name: &CStr) -> *mut c_void {
    let find = |library: &CStr| {
        // SAFETY: both names are C strings, and `RTLD_NOLOAD` runs no initialiser.
        let handle = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        // SAFETY: the handle is open.
        (!handle.is_null()).then(|| unsafe { libc::dlsym(handle, name.as_ptr()) })
    };
    let address = find(c"libdrm_amdgpu.so.1").or_else(|| find(c"libdrm.so.2"));
    address
        .filter(|address| !address.is_null())
        .unwrap_or_else(|| panic!("testbed: {name:?} was called without libdrm"))
}

/// Defines C functions that run their body in a process that uses the simulated GPU, and libdrm's
/// in any other: that one may be drawing on a real GPU.
macro_rules! replace {
    ($($symbol:literal fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> $result {
            if Driver::current().is_some() {
                return $body;
            }
            type Signature = unsafe extern "C" fn($($type),*) -> $result;
            // SAFETY: libdrm's function has the type of ours, and the arguments are the caller's.
            unsafe { std::mem::transmute::<*mut c_void, Signature>(from_libdrm($symbol))($($parameter),*) }
        }
    )*};
}

replace! {
    c"drmOpenRender"
    fn drmOpenRender(_minor: c_int) -> c_int {
        or_errno(open_stand_in(), -1)
    }

    c"amdgpu_device_initialize"
    fn amdgpu_device_initialize(_fd: c_int, major: *mut u32, minor: *mut u32, device: *mut *mut Device) -> c_int {
        match open_stand_in() {
            Ok(fd) => {
                // SAFETY: the caller passes three places for results.
                unsafe { (*major, *minor, *device) = (3, 57, Box::into_raw(Box::new(Device { fd }))) };
                0
            }
            Err(errno) => -errno.0,
        }
    }

    c"amdgpu_device_deinitialize"
    fn amdgpu_device_deinitialize(device: *mut Device) -> c_int {
        // SAFETY: the handle is from `amdgpu_device_initialize`, and the caller gives it up.
        unsafe { libc::close(Box::from_raw(device).fd) }
    }

    c"amdgpu_device_get_fd"
    fn amdgpu_device_get_fd(device: *mut Device) -> c_int {
        // SAFETY: the handle is from `amdgpu_device_initialize`.
        unsafe { (*device).fd }
    }

    c"amdgpu_bo_import"
    fn amdgpu_bo_import(_device: *mut Device, _kind: c_int, fd: c_int, result: *mut *mut Buffer) -> c_int {
        // SAFETY: the runtime imports only descriptors that it has open.
        match Buffer::import(unsafe { BorrowedFd::borrow_raw(fd) }) {
            Ok(buffer) => {
                // SAFETY: the caller passes a place for a result, which starts with the handle.
                unsafe { *result = Box::into_raw(Box::new(buffer)) };
                0
            }
            Err(error) => -Errno::from(error).0,
        }
    }

    c"amdgpu_bo_free"
    fn amdgpu_bo_free(buffer: *mut Buffer) -> c_int {
        // SAFETY: the handle is from `amdgpu_bo_import`, and the caller gives it up.
        drop(unsafe { Box::from_raw(buffer) });
        0
    }

    c"amdgpu_bo_va_op"
    fn amdgpu_bo_va_op(buffer: *mut Buffer, offset: u64, size: u64, address: u64, _flags: u64, operation: u32) -> c_int {
        // SAFETY: the handle is from `amdgpu_bo_import`, and the runtime has reserved the range.
        let result = unsafe {
            match (Driver::current(), operation) {
                (Some(driver), AMDGPU_VA_OP_MAP) => driver.map_buffer(&*buffer, offset, address, size),
                (Some(driver), AMDGPU_VA_OP_UNMAP) => driver.unmap_buffer(address, size),
                _ => return -libc::ENOTSUP,
            }
        };
        result.map_or_else(|error| -Errno::from(error).0, |()| 0)
    }

    // The runtime asks these two for a buffer's offset in the device file, which is always zero.
    c"amdgpu_bo_export"
    fn amdgpu_bo_export(_buffer: *mut Buffer, _kind: c_int, handle: *mut u32) -> c_int {
        // SAFETY: the caller passes a place for the result.
        unsafe { *handle = 0 };
        0
    }

    c"drmCommandWriteRead"
    fn drmCommandWriteRead(_fd: c_int, command: c_ulong, _data: *mut c_void, _size: c_ulong) -> c_int {
        if command == DRM_AMDGPU_GEM_MMAP { 0 } else { -libc::ENOTTY }
    }

    c"amdgpu_get_marketing_name"
    fn amdgpu_get_marketing_name(_device: *mut Device) -> *const c_char {
        c"Simulated GPU".as_ptr()
    }

    c"amdgpu_query_gpu_info"
    fn amdgpu_query_gpu_info(_device: *mut Device, info: *mut GpuInfo) -> c_int {
        // SAFETY: the caller passes a place for the result, which is plain integers.
        let info = unsafe {
            info.write_bytes(0, 1);
            &mut *info
        };
        info.family_id = Settings::get().map_or(0, |settings| settings.target.family);
        info.gpu_counter_khz = (clock::TICKS_PER_SECOND / 1000) as u32;
        0
    }
}
