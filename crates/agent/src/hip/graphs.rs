//! Keeping a graph safe to launch once it has been timed.
//!
//! HIP 6 writes the signal that times a kernel into the graph's stored packet, and changes it only
//! when it times that kernel again. An untimed launch would count down a signal that something else
//! now waits on, which hangs the program. So after a recording, graphs are still timed, for nobody.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32};

use super::abi::{CallRecord, DISPATCH, DOMAIN_API, DOMAIN_GPU_WORK, SKIP, TRACE};

/// The first version that can launch a timed graph untimed, as `major * 100 + minor`.
const FIRST_SAFE_VERSION: u32 = 700;

/// The operation number of `hipGraphLaunch`, in a version that needs this care.
static UNSAFE_LAUNCH: AtomicU32 = AtomicU32::new(u32::MAX);
static HAVE_BEEN_TIMED: AtomicBool = AtomicBool::new(false);
/// How many threads are in such a launch.
static LAUNCHING: AtomicU32 = AtomicU32::new(0);

/// Takes note that the runtime with this `version` has given `operation` this `name`.
pub fn note_operation(operation: u32, name: &[u8], version: u32) {
    if name == b"hipGraphLaunch" && version / 100_000 < FIRST_SAFE_VERSION {
        UNSAFE_LAUNCH.store(operation, SeqCst);
    }
}

/// Whether a graph that needs this care has ever been launched during a recording.
pub fn have_been_timed() -> bool {
    HAVE_BEEN_TIMED.load(SeqCst)
}

/// Notes that a call begins, which may be a graph's launch.
pub fn enter(operation: u32) {
    if operation == UNSAFE_LAUNCH.load(SeqCst) {
        HAVE_BEEN_TIMED.store(true, SeqCst);
        LAUNCHING.fetch_add(1, SeqCst);
    }
}

/// Notes that a call returns, which may be a graph's launch.
pub fn leave(operation: u32) {
    if operation == UNSAFE_LAUNCH.load(SeqCst) {
        LAUNCHING.fetch_sub(1, SeqCst);
    }
}

/// Follows a call that is not recorded, whose work gets this `correlation` id, and answers for it.
///
/// # Safety
/// `record` is what a known version of the runtime passed for that call.
#[cold]
#[inline(never)]
pub unsafe fn follow_unrecorded(
    operation: u32,
    correlation: u64,
    record: *mut CallRecord,
) -> c_int {
    unsafe extern "C" fn on_exit(operation: u32, _: *mut CallRecord) {
        leave(operation);
    }
    enter(operation);
    // SAFETY: the caller vouches for the record.
    unsafe {
        (*record).correlation = correlation;
        (*record).on_enter = None;
        (*record).on_exit = Some(on_exit);
    }
    TRACE
}

/// The answer to any event between recordings.
///
/// # Safety
/// `data` is what the runtime passed for this domain.
#[inline(never)]
pub unsafe fn on_event(domain: u32, operation: u32, data: *mut c_void) -> c_int {
    match domain {
        DOMAIN_API if operation == UNSAFE_LAUNCH.load(SeqCst) && have_been_timed() => {
            // SAFETY: only a version with our layout has had a graph timed.
            unsafe { follow_unrecorded(operation, 0, data.cast()) }
        }
        DOMAIN_GPU_WORK if operation == DISPATCH && LAUNCHING.load(SeqCst) > 0 => TRACE,
        _ => SKIP,
    }
}
