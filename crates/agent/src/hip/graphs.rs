//! Keeping a graph safe to launch once it has been timed.
//!
//! HIP 6 writes the signal that times a kernel into the graph's stored packet, and changes it only
//! when it times that kernel again. An untimed launch would count down a signal that something else
//! now waits on, which hangs the program. So after a recording, graphs are still timed, for nobody.

use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use super::activity::DISPATCH;
use super::{DOMAIN_API, DOMAIN_GPU_WORK, SKIP, TRACE, calls};

/// As `major * 100 + minor`.
pub const FIRST_SAFE_VERSION: u32 = 700;
pub const LAUNCH: &[u8] = b"hipGraphLaunch";

/// The launch's number, once one has been timed. No call has 0.
static OPERATION: AtomicU32 = AtomicU32::new(0);
static LAUNCHING: AtomicU32 = AtomicU32::new(0);

pub fn have_been_timed() -> bool {
    OPERATION.load(SeqCst) != 0
}

pub fn enter(operation: u32) {
    OPERATION.store(operation, SeqCst);
    LAUNCHING.fetch_add(1, SeqCst);
}

pub fn leave() {
    LAUNCHING.fetch_sub(1, SeqCst);
}

/// The hook, between recordings.
///
/// # Safety
/// `data` is what the runtime passed for this domain.
#[inline(never)]
pub unsafe fn on_event(domain: u32, operation: u32, data: *mut c_void) -> c_int {
    match domain {
        DOMAIN_API if operation != 0 && operation == OPERATION.load(SeqCst) => {
            enter(operation);
            // SAFETY: only a version with our layout has set the operation.
            unsafe { calls::follow_graph_launch(data.cast()) };
            TRACE
        }
        DOMAIN_GPU_WORK if operation == DISPATCH && LAUNCHING.load(SeqCst) > 0 => TRACE,
        _ => SKIP,
    }
}
