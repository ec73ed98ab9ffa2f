//! Calling a runtime that is loaded by name. HIP's module API and CUDA's driver API have the same
//! functions under different names.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::mem::ManuallyDrop;

use anyhow::{Context, Result, bail};
use libloading::os::unix::Library;

use crate::protocol::{Absent, Vendor};

/// One of a runtime's opaque pointers.
pub type Handle = usize;

/// A function's name in HIP and in CUDA.
pub type Names = [&'static str; 2];

pub const INIT: Names = ["hipInit", "cuInit"];
pub const DEVICE_COUNT: Names = ["hipGetDeviceCount", "cuDeviceGetCount"];
pub const MODULE_LOAD_DATA: Names = ["hipModuleLoadData", "cuModuleLoadData"];
pub const GET_FUNCTION: Names = ["hipModuleGetFunction", "cuModuleGetFunction"];
pub const STREAM_CREATE: Names = ["hipStreamCreateWithFlags", "cuStreamCreate"];
pub const ALLOCATE: Names = ["hipMalloc", "cuMemAlloc_v2"];
pub const COPY_TO_DEVICE: Names = ["hipMemcpyHtoD", "cuMemcpyHtoD_v2"];
pub const COPY_TO_HOST: Names = ["hipMemcpyDtoH", "cuMemcpyDtoH_v2"];
pub const LAUNCH_KERNEL: Names = ["hipModuleLaunchKernel", "cuLaunchKernel"];
pub const SYNCHRONIZE: Names = ["hipStreamSynchronize", "cuStreamSynchronize"];
pub const BEGIN_CAPTURE: Names = ["hipStreamBeginCapture", "cuStreamBeginCapture_v2"];
pub const END_CAPTURE: Names = ["hipStreamEndCapture", "cuStreamEndCapture"];
pub const INSTANTIATE: Names = ["hipGraphInstantiateWithFlags", "cuGraphInstantiateWithFlags"];
pub const GRAPH_LAUNCH: Names = ["hipGraphLaunch", "cuGraphLaunch"];

/// Says which function of a vendor's runtime is meant.
pub trait Function {
    fn name(&self, vendor: Vendor) -> &'static str;
}

impl Function for Names {
    fn name(&self, vendor: Vendor) -> &'static str {
        self[vendor as usize]
    }
}

impl Function for &'static str {
    fn name(&self, _: Vendor) -> &'static str {
        self
    }
}

/// Calls a function of an [`Api`], and fails unless it returns 0. The arguments have to have the
/// types that the function takes.
macro_rules! call {
    (@type $argument:expr) => { _ };
    ($api:expr, $function:expr $(, $argument:expr)*) => {{
        let name = $api.name_of(&$function);
        match $api.symbol::<unsafe extern "C" fn($(call!(@type $argument)),*) -> std::ffi::c_int>(name) {
            Ok(function) => $api.check(name, function($($argument),*)),
            Err(error) => Err(error),
        }
    }};
}
pub(super) use call;

/// A runtime's library, which is never unloaded.
pub struct Api {
    library: ManuallyDrop<Library>,
    vendor: Vendor,
}

impl Api {
    pub fn open(vendor: Vendor, file: impl AsRef<OsStr>) -> Result<Self> {
        // SAFETY: it is a GPU runtime, and this process exists to run one.
        let library = unsafe { Library::new(file.as_ref()) }?;
        Ok(Self { library: ManuallyDrop::new(library), vendor })
    }

    pub fn name_of(&self, function: &impl Function) -> &'static str {
        function.name(self.vendor)
    }

    /// # Safety
    /// `F` is the type of the function `name`.
    pub unsafe fn symbol<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library stays loaded.
        let symbol = unsafe { self.library.get::<F>(name.as_bytes()) };
        Ok(*symbol.ok().with_context(|| format!("the runtime has no {name}"))?)
    }

    fn error_name(&self, status: c_int) -> Option<String> {
        type InHip = unsafe extern "C" fn(c_int) -> *const c_char;
        type InCuda = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
        let mut text = std::ptr::null();
        // SAFETY: those are the functions' types, and each gives a C string or null.
        unsafe {
            match self.vendor {
                Vendor::Amd => text = self.symbol::<InHip>("hipGetErrorName").ok()?(status),
                Vendor::Nvidia => {
                    _ = self.symbol::<InCuda>("cuGetErrorName").ok()?(status, &raw mut text)
                }
            }
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into())
        }
    }

    pub fn check(&self, function: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let name = self.error_name(status).filter(|_| !function.starts_with("hsa_"));
        bail!("{function} failed with {}", name.unwrap_or_else(|| format!("status {status}")))
    }

    /// Starts the runtime, and counts its GPUs.
    pub fn start(&self) -> Result<c_int> {
        let mut count: c_int = 0;
        // SAFETY: the first takes flags, and the second room for a number.
        let started = unsafe {
            call!(self, INIT, 0_u32).and_then(|()| call!(self, DEVICE_COUNT, &raw mut count))
        };
        match started {
            Err(cause) => Err(Absent(format!("its runtime finds no GPU: {cause}")).into()),
            Ok(()) if count == 0 => Err(Absent("its runtime finds no GPU".into()).into()),
            Ok(()) => Ok(count),
        }
    }
}

/// The text of a buffer that a runtime has filled.
pub fn text_in(buffer: &[u8]) -> String {
    let length = buffer.iter().position(|&byte| byte == 0).unwrap_or(buffer.len());
    String::from_utf8_lossy(&buffer[..length]).into()
}
