//! Collecting CUPTI's records as soon as the program has seen its work end.
//!
//! CUPTI tells its one subscriber when a call that waits or polls returns. That thread then asks the
//! agent's thread to collect, so it never calls CUPTI itself, and can give up at any moment.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use latchprof_loaded_elf::glob_matches_any;
use latchprof_wire::futex;

use super::cupti::{CallbackData, Cupti, DRIVER_CALLS, RUNTIME_CALLS, Subscriber};
use crate::recording;
use crate::report_wait::ReportWait;

/// The calls whose success shows the program that some work is done.
const WAITING_CALLS: [&[u8]; 7] = [
    b"cu*Synchronize*",
    b"cu*StreamQuery*",
    b"cu*EventQuery*",
    b"cudaMemcpy",
    b"cudaMemcpy_ptds",
    b"cuMemcpyDtoH_v2*",
    b"cudaMemcpyFromSymbol",
];
/// CUPTI numbers the calls of each domain below this.
const CALL_COUNT: u32 = 1024;
const API_EXIT: u32 = 1;

/// How many collections have been asked for, and how many of those have been made.
static REQUESTED: AtomicU64 = AtomicU64::new(0);
static COLLECTED: AtomicU64 = AtomicU64::new(0);
static COLLECTIONS: ReportWait = ReportWait::new(0);

/// CUPTI's one subscription, which is given back when this is dropped.
pub struct Subscription {
    cupti: Cupti,
    subscriber: Subscriber,
}

impl Subscription {
    /// Fails with CUPTI's status.
    pub fn take(cupti: Cupti) -> Result<Self, u32> {
        let mut subscriber = 0;
        // SAFETY: the handle is writable, and the callback is never unloaded.
        match unsafe { (cupti.subscribe)(&raw mut subscriber, on_call, ptr::null_mut()) } {
            0 => Ok(Self { cupti, subscriber }),
            status => Err(status),
        }
    }

    /// Has CUPTI tell us of the calls that wait. All others go on without a callback.
    pub fn follow_waits(&self) {
        for domain in [RUNTIME_CALLS, DRIVER_CALLS] {
            for call in 1..CALL_COUNT {
                let name = self.cupti.call_name(domain, call);
                if glob_matches_any(&WAITING_CALLS, name) {
                    // SAFETY: the subscriber is ours.
                    unsafe { (self.cupti.enable_callback)(1, self.subscriber, domain, call) };
                }
            }
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // SAFETY: the subscriber is ours.
        unsafe { (self.cupti.unsubscribe)(self.subscriber) };
    }
}

unsafe extern "C" fn on_call(_: *mut c_void, _: u32, _: u32, call: *const CallbackData) {
    // SAFETY: only API calls are enabled, and at the exit of one CUPTI points to its status.
    let has_succeeded = unsafe { (*call).site == API_EXIT && (*call).status.as_ref() == Some(&0) };
    if has_succeeded && let Some(recording) = recording::current() {
        let request = REQUESTED.fetch_add(1, SeqCst) + 1;
        let wake_agent = || futex::wake(&recording.arena().header().lease);
        COLLECTIONS.until(|| COLLECTED.load(SeqCst) >= request, wake_agent);
    }
}

/// Runs `collect`, and then lets the threads go on that had asked for it.
pub fn answer_with(collect: impl FnOnce()) {
    let requested = REQUESTED.load(SeqCst);
    collect();
    COLLECTED.store(requested, SeqCst);
    COLLECTIONS.notify();
}
