//! ROCTx, which `libroctx64` and `librocprofiler-sdk-roctx` both provide.

use super::{pauses, ranges};
use crate::hook::{Hook, Real};
use crate::text::bytes_at;

pub const HOOKS: &[Hook] = &[
    Hook::wrap(c"roctxMarkA", mark),
    Hook::wrap(c"roctxRangePushA", push),
    Hook::wrap(c"roctxRangePop", pop),
    Hook::wrap(c"roctxRangeStartA", start),
    Hook::wrap(c"roctxRangeStop", stop),
    Hook::wrap(c"roctxProfilerPause", set_paused::<true>),
    Hook::wrap(c"roctxProfilerResume", set_paused::<false>),
];

unsafe extern "C" fn mark(name: u64, _: u64, real: Real) -> u64 {
    // SAFETY: the argument is the program's message, and the function gets it as it was.
    unsafe {
        ranges::mark(bytes_at(name as _));
        real(name, 0)
    }
}

unsafe extern "C" fn push(name: u64, _: u64, real: Real) -> u64 {
    // SAFETY: the argument is the program's message, and the function gets it as it was.
    unsafe {
        let level = real(name, 0);
        ranges::push(bytes_at(name as _));
        level
    }
}

unsafe extern "C" fn pop(_: u64, _: u64, real: Real) -> u64 {
    ranges::pop();
    // SAFETY: it takes no argument.
    unsafe { real(0, 0) }
}

unsafe extern "C" fn start(name: u64, _: u64, real: Real) -> u64 {
    // SAFETY: the argument is the program's message, and the function gets it as it was.
    unsafe {
        let id = real(name, 0);
        ranges::start(bytes_at(name as _), id);
        id
    }
}

unsafe extern "C" fn stop(id: u64, _: u64, real: Real) -> u64 {
    ranges::stop(id);
    // SAFETY: the function gets the program's argument.
    unsafe { real(id, 0) }
}

unsafe extern "C" fn set_paused<const IS_PAUSED: bool>(tid: u64, _: u64, real: Real) -> u64 {
    pauses::set(tid as u32, IS_PAUSED);
    // SAFETY: the function gets the program's argument.
    unsafe { real(tid, 0) }
}
