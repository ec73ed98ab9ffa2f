//! Opening the device files, and ioctls on them.

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use super::{hidden, or_errno};
use crate::kfd::{Driver, Errno, Request, topology};
use crate::settings::Settings;

/// The descriptor that `/dev/kfd` was last opened as.
static KFD: AtomicI32 = AtomicI32::new(-1);

/// A descriptor to stand for a device file.
///
/// The runtime maps GPU memory from these, at offsets that the driver chooses. Ours are all zero,
/// and each mapping of `/dev/zero` is fresh memory, so `mmap` needs no replacement.
pub fn open_stand_in() -> Result<c_int, Errno> {
    Ok(File::options().read(true).write(true).open("/dev/zero")?.into_raw_fd())
}

/// Opens the render device whose name ends in `minor`, unless the cgroup hides it.
fn open_render_device(minor: &[u8]) -> Result<c_int, Errno> {
    let settings = Settings::get().ok_or(Errno(libc::ENODEV))?;
    let minor = String::from_utf8_lossy(minor);
    if !settings.visible_gpus().any(|gpu| topology::render_minor(gpu).to_string() == minor) {
        return Err(Errno(libc::EPERM));
    }
    if let Some(sysfs) = &settings.sysfs {
        // It stays open, so that /proc shows which GPUs the process has, as it does on hardware.
        _ = File::create(sysfs.join(format!("renderD{minor}")))?.into_raw_fd();
    }
    open_stand_in()
}

fn open_kfd() -> Result<c_int, Errno> {
    Driver::start()?;
    open_stand_in().inspect(|&fd| KFD.store(fd, Relaxed))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { open_file(path, flags, mode) }
}

/// # Safety
/// The arguments are fit for `open`.
unsafe fn open_file(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    if !path.is_null() {
        // SAFETY: the caller passes a C string.
        let path = unsafe { CStr::from_ptr(path) }.to_bytes();
        if path == b"/dev/kfd" {
            return or_errno(open_kfd(), -1);
        }
        if let Some(minor) = path.strip_prefix(b"/dev/dri/renderD")
            && Driver::current().is_some()
        {
            return or_errno(open_render_device(minor), -1);
        }
    }
    // SAFETY: that is the type of `open`, and the arguments are the caller's.
    unsafe {
        hidden!(c"open" as unsafe extern "C" fn(*const c_char, c_int, ...) -> c_int)(
            path, flags, mode,
        )
    }
}

/// On x86-64 the two functions are one.
#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { open_file(path, flags, mode) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    // The request is checked too, since the descriptor may have been closed and used again.
    if fd >= 0
        && fd == KFD.load(Relaxed)
        && let Some(request) = Request::decode(request)
    {
        let driver = Driver::current().ok_or(Errno(libc::EBADF));
        // SAFETY: the caller passes the argument that goes with the request.
        let result = driver.and_then(|driver| unsafe { driver.ioctl(request, argument) });
        return or_errno(result.map(|()| 0), -1);
    }
    // SAFETY: that is the type of `ioctl`, and the arguments are the caller's.
    unsafe {
        hidden!(c"ioctl" as unsafe extern "C" fn(c_int, c_ulong, ...) -> c_int)(
            fd, request, argument,
        )
    }
}
