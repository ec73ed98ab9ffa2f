//! The functions that HIP exports for tools. They are called only within a call of the program's,
//! which is how the library is known to be loaded and initialised.

use core::ffi::{CStr, c_char, c_int};
use core::mem::transmute;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_loaded_elf::Image;

use crate::libraries::OwnMemory;
use crate::text::{Text, bytes_at};

/// One function of the runtime, all of which take and return integers and pointers.
struct Function {
    name: &'static CStr,
    /// 0 if the runtime lacks it.
    address: AtomicU64,
}

static VERSION: Function = Function::named(c"hipRuntimeGetVersion");
static API_NAME: Function = Function::named(c"hipApiName");
static GPU_OF_STREAM: Function = Function::named(c"hipGetStreamDeviceId");
static PCI_BUS_ID: Function = Function::named(c"hipDeviceGetPCIBusId");
static POINTER_ATTRIBUTES: Function = Function::named(c"hipPointerGetAttributes");
static NAME_OF_HANDLE: Function = Function::named(c"hipKernelNameRef");
static NAME_OF_STUB: Function = Function::named(c"hipKernelNameRefByPtr");

impl Function {
    const fn named(name: &'static CStr) -> Self {
        Self { name, address: AtomicU64::new(0) }
    }

    /// # Safety
    /// The function takes `argument`, and perhaps a null stream after it, and returns a `T`.
    unsafe fn call<T>(&self, argument: u64) -> Option<T> {
        let address = self.address.load(Relaxed);
        // SAFETY: the address is 0 or the function's, and the caller vouches for its signature.
        unsafe {
            let function = transmute::<u64, Option<unsafe extern "C" fn(u64, u64) -> T>>(address)?;
            Some(function(argument, 0))
        }
    }

    /// # Safety
    /// The function takes `argument`, and returns null or a string that lasts for `'a`.
    unsafe fn text<'a>(&self, argument: u64) -> &'a [u8] {
        // SAFETY: the caller vouches for both.
        unsafe { bytes_at(self.call::<*const c_char>(argument).unwrap_or_default()) }
    }
}

/// Looks the functions up in the runtime's `image`.
pub fn find_functions(image: &Image<OwnMemory>) {
    for function in [
        &VERSION,
        &API_NAME,
        &GPU_OF_STREAM,
        &PCI_BUS_ID,
        &POINTER_ATTRIBUTES,
        &NAME_OF_HANDLE,
        &NAME_OF_STUB,
    ] {
        function.address.store(image.symbol(function.name).unwrap_or_default().0, Relaxed);
    }
}

/// What `hipRuntimeGetVersion` says, or 0. This is itself a traced call, and resets the last error.
pub fn version() -> u32 {
    let mut version = 0_u32;
    // SAFETY: it takes the address of an integer to fill in.
    unsafe { VERSION.call::<c_int>((&raw mut version).expose_provenance() as u64) };
    version
}

/// The name of the runtime with this `version`, such as `HIP 6.3.42134`.
pub fn name(version: u32) -> Text {
    let mut name = Text::new("HIP ");
    name.number(version / 10_000_000).add(".").number(version / 100_000 % 100);
    name.add(".").number(version % 100_000);
    name
}

/// The name of the API call with the number `operation`.
pub fn api_name(operation: u32) -> &'static [u8] {
    // SAFETY: it returns null or a string constant, for any number.
    unsafe { API_NAME.text(operation.into()) }
}

/// The process's number for the GPU of `stream`, or for the thread's current GPU if that is null.
///
/// # Safety
/// `stream` is null, or is in use by the call that this thread is in.
pub unsafe fn gpu_of(stream: u64) -> u32 {
    // SAFETY: the caller vouches for the stream.
    unsafe { GPU_OF_STREAM.call(stream) }.unwrap_or(0)
}

/// The PCI domain, bus and device of the GPU with this number. This is itself a traced call, and
/// resets the last error.
pub fn pci_address(gpu: u32) -> Option<[u32; 3]> {
    type GetBusId = unsafe extern "C" fn(*mut u8, c_int, u32) -> c_int;
    let mut text = [0_u8; 32];
    // SAFETY: the address is 0 or that function's, and the text has room for more than it is told.
    unsafe {
        transmute::<u64, Option<GetBusId>>(PCI_BUS_ID.address.load(Relaxed))?(
            text.as_mut_ptr(),
            31,
            gpu,
        )
    };
    let mut numbers = text.split(|byte| b":.".contains(byte)).map(|digits| {
        let digit = |byte: &u8| char::from(*byte).to_digit(16);
        digits.iter().try_fold(0_u32, |number, byte| Some(number << 4 | digit(byte)?))
    });
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

/// Whether `address` is in pageable memory or in pinned, unless it is in neither. This is itself a
/// traced call. In HIP 6 it sets the last error, as the program's call is about to.
pub fn is_pageable(address: u64) -> Option<bool> {
    type GetAttributes = unsafe extern "C" fn(*mut u32, u64) -> c_int;
    const SUCCESS: c_int = 0;
    const INVALID_VALUE: c_int = 1;
    const UNREGISTERED: u32 = 0;
    const HOST: u32 = 1;
    /// Where a `hipPointerAttribute_t` has `isManaged`. It begins with the type of the memory.
    const IS_MANAGED: usize = 6;
    let mut attributes = [0_u32; 32];
    // SAFETY: the address is 0 or that function's, and there is room for more than it fills in.
    let status = unsafe {
        let function =
            transmute::<u64, Option<GetAttributes>>(POINTER_ATTRIBUTES.address.load(Relaxed))?;
        function(attributes.as_mut_ptr(), address)
    };
    match (status, attributes[0], attributes[IS_MANAGED]) {
        (INVALID_VALUE, ..) | (SUCCESS, UNREGISTERED, 0) => Some(true),
        (SUCCESS, HOST, 0) => Some(false),
        _ => None,
    }
}

/// The symbol of the kernel with this `hipFunction_t`, or nothing.
///
/// # Safety
/// The call that this thread is in has launched that kernel, and outlasts `'a`.
pub unsafe fn name_of_handle<'a>(handle: u64) -> &'a [u8] {
    // SAFETY: the caller vouches for the handle.
    unsafe { NAME_OF_HANDLE.text(handle) }
}

/// The symbol of the kernel whose stub on the host is at `address`, or nothing.
///
/// # Safety
/// The call that this thread is in has launched that kernel, and outlasts `'a`.
pub unsafe fn name_of_stub<'a>(address: u64) -> &'a [u8] {
    // SAFETY: the address is only looked up, and the name lasts as long as the kernel is loaded.
    unsafe { NAME_OF_STUB.text(address) }
}
