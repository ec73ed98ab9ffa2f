//! Regions: PAPI's high-level calls, and our own.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use latchprof_regions::{Keep, Misuse, Terminated, Text, Which, warn, with_thread};

use crate::fortran::trimmed;
use crate::status::{EINVAL, EMISC, ENOEVNT, OK};

fn code<T>(result: Result<T, Misuse>) -> c_int {
    match result {
        Ok(_) => OK,
        Err(Misuse::Misnested) => EINVAL,
        Err(Misuse::NotStarted | Misuse::Reentered) => EMISC,
    }
}

/// # Safety
/// `name` is null, or a string.
#[inline(always)]
unsafe fn with_name(name: *const c_char, call: impl FnOnce(Terminated) -> c_int) -> c_int {
    if name.is_null() {
        warn("A region's name is NULL, so it is left out.");
        return EINVAL;
    }
    // SAFETY: the caller vouches for it.
    call(unsafe { Terminated::new(name) })
}

#[inline(always)]
fn begin(name: impl Text) -> c_int {
    static IS_NOTED: AtomicBool = AtomicBool::new(false);
    if !IS_NOTED.load(Relaxed) {
        crate::library::note_high_level_use();
        IS_NOTED.store(true, Relaxed);
    }
    code(with_thread(|thread| Ok(thread.begin(name, Keep::Always))))
}

fn read(name: impl Text) -> c_int {
    match with_thread(|thread| thread.read(name)) {
        Err(Misuse::Misnested) => OK,
        result => code(result),
    }
}

#[inline(always)]
fn end(name: impl Text) -> c_int {
    code(with_thread(|thread| thread.end(Which::Named(name))))
}

#[unsafe(no_mangle)]
extern "C" fn PAPI_hl_stop() -> c_int {
    with_thread(|thread| thread.stop()).map_or(ENOEVNT, |()| OK)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn PAPI_hl_region_begin(name: *const c_char) -> c_int {
    // SAFETY: that is the call's contract.
    unsafe { with_name(name, begin) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn PAPI_hl_read(name: *const c_char) -> c_int {
    // SAFETY: that is the call's contract.
    unsafe { with_name(name, read) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn PAPI_hl_region_end(name: *const c_char) -> c_int {
    // SAFETY: that is the call's contract.
    unsafe { with_name(name, end) }
}

fortran! {
    papif_hl_region_begin PAPIF_HL_REGION_BEGIN(name: *const u8, status: &mut c_int, length: c_int) {
        *status = begin(trimmed(name, length).as_bytes())
    }
    papif_hl_read PAPIF_HL_READ(name: *const u8, status: &mut c_int, length: c_int) {
        *status = read(trimmed(name, length).as_bytes())
    }
    papif_hl_region_end PAPIF_HL_REGION_END(name: *const u8, status: &mut c_int, length: c_int) {
        *status = end(trimmed(name, length).as_bytes())
    }
    papif_hl_stop PAPIF_HL_STOP(status: &mut c_int) { *status = PAPI_hl_stop() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn latchprof_begin(name: *const c_char) {
    // SAFETY: it is null or a string. Null still begins a region, since an end will follow.
    let name = unsafe { Terminated::new(if name.is_null() { c"".as_ptr() } else { name }) };
    let _ = with_thread(|thread| Ok(thread.begin(name, Keep::IfWanted)));
}

/// For the Python package, which loads this library from memory and has the program itself.
#[unsafe(no_mangle)]
unsafe extern "C" fn latchprof_internal_set_program(path: *const c_char) {
    // SAFETY: the package passes a C string.
    let path = unsafe { CStr::from_ptr(path) };
    latchprof_gpu_events::set_program(OsStr::from_bytes(path.to_bytes()).into());
}

#[unsafe(no_mangle)]
extern "C" fn latchprof_end() {
    let _ = with_thread(|thread| thread.end(<Which>::Innermost));
}
