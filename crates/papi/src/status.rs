//! PAPI's return codes.

use std::ffi::{CStr, c_char, c_int};
use std::io::Write;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use latchprof_host_counters::{Cause, Unavailable};

use crate::text;

pub const OK: c_int = 0;
pub const EINVAL: c_int = -1;
pub const ENOMEM: c_int = -2;
pub const ESYS: c_int = -3;
pub const ECMP: c_int = -4;
pub const ECLOST: c_int = -5;
pub const ENOEVNT: c_int = -7;
pub const ECNFLCT: c_int = -8;
pub const ENOTRUN: c_int = -9;
pub const EISRUN: c_int = -10;
pub const ENOEVST: c_int = -11;
pub const ENOTPRESET: c_int = -12;
pub const EMISC: c_int = -14;
pub const EPERM: c_int = -15;
pub const ENOINIT: c_int = -16;
pub const ENOCMP: c_int = -17;
pub const ENOSUPP: c_int = -18;
pub const ENOIMPL: c_int = -19;
pub const ECOUNT: c_int = -23;

/// The error is one of the codes above.
pub type Outcome<T = ()> = Result<T, c_int>;

const MESSAGES: [&CStr; 29] = [
    c"No error",
    c"Invalid argument",
    c"Out of memory",
    c"A system call failed",
    c"No component has that event or feature; see `latchprof list events`",
    c"The counters could not be read",
    c"Internal error",
    c"No such event here; `latchprof list events` says why",
    c"The event is in the set already, or does not fit the PMU beside the others",
    c"The event set is not running",
    c"An event set is running",
    c"No such event set",
    c"No such preset",
    c"This machine has no hardware counters",
    c"Unspecified error",
    c"Permission denied; `latchprof list events` says why",
    c"PAPI_library_init has not been called",
    c"No such component, or the event set has none yet",
    c"Not supported",
    c"Not implemented",
    c"The buffer is too small",
    c"The event set's domain does not allow that",
    c"The event's attributes are wrong or missing",
    c"Too many events or open files",
    c"Those features do not go together",
    c"The event's component is disabled",
    c"The component starts when it is first used",
    c"The event needs several passes",
    c"Part of the component is disabled",
];

static LAST_ERROR: AtomicI32 = AtomicI32::new(OK);

pub fn code_for(reason: Unavailable) -> c_int {
    match reason.cause {
        Cause::Absent => ENOEVNT,
        Cause::Denied => EPERM,
        Cause::Conflict => ECNFLCT,
        Cause::Descriptors => ECOUNT,
        Cause::System => ESYS,
    }
}

/// Notes an error for `PAPI_perror`, and hands it back.
pub fn fail(code: c_int) -> c_int {
    LAST_ERROR.store(code, Relaxed);
    code
}

/// The body of a call that returns a number or an error.
#[inline]
pub fn number(call: impl FnOnce() -> Outcome<c_int>) -> c_int {
    call().unwrap_or_else(fail)
}

/// The body of a call that returns `PAPI_OK` or an error.
#[inline]
pub fn status(call: impl FnOnce() -> Outcome) -> c_int {
    number(|| call().map(|()| OK))
}

#[inline]
pub fn require(condition: bool, otherwise: c_int) -> Outcome {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn message(code: c_int) -> Option<&'static CStr> {
    MESSAGES.get(usize::try_from(code.checked_neg()?).ok()?).copied()
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_strerror(code: c_int) -> *const c_char {
    message(code).map_or(std::ptr::null(), CStr::as_ptr)
}

pub fn print_last_error(prefix: &str) {
    let separator = if prefix.is_empty() { "" } else { ": " };
    let message = message(LAST_ERROR.load(Relaxed)).unwrap_or_default().to_string_lossy();
    let _ = std::io::stderr().write_all(format!("{prefix}{separator}{message}\n").as_bytes());
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PAPI_perror(prefix: *const c_char) {
    // SAFETY: it is null or a C string.
    print_last_error(&unsafe { text::from_c(prefix) }.unwrap_or_default());
}
