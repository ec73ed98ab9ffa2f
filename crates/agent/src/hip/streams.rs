//! The last work on each stream, and waiting until the runtime has reported it.
//!
//! HIP lets a synchronising call return once the GPU is done, and reports the work a moment later,
//! from a thread of its own. A stream's work is reported in order, so it is enough to know the last
//! call that queued any on each. An event is kept like a stream whose last work is what it follows.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::silence;
use crate::report_wait::ReportWait;

/// A report that takes longer is held up, or is never going to come.
const USUAL_WAIT_NS: u64 = 1_000_000;
const UNKNOWN_GPU: u32 = u32::MAX;

/// The last work on a stream. Threads that race for an entry at worst wait too little or in vain.
struct LastWork {
    /// The key of the stream, or the handle of the event.
    key: AtomicU64,
    /// The correlation id of the call that queued it, or 0 once it has been reported.
    call: AtomicU64,
    /// How many waits had begun when that call returned. Those do not cover the work.
    returned: AtomicU64,
    gpu: AtomicU32,
    /// Whether a silent event follows it, so that a query of the stream brings no report either.
    is_behind_event: AtomicBool,
}

// SAFETY: it is atomic integers and flags, for which zeros are valid.
static STREAMS: [LastWork; 32] = unsafe { core::mem::zeroed() };
/// How many waits have begun. It orders waits and launches more cheaply than a clock would.
static WAITS: AtomicU64 = AtomicU64::new(0);
static REPORTS: ReportWait = ReportWait::new(USUAL_WAIT_NS);

/// Forgets all work. That of an earlier recording, or of a parent process, is never reported.
pub fn forget() {
    STREAMS.iter().for_each(|last| last.call.store(0, Relaxed));
}

fn find(key: u64) -> Option<&'static LastWork> {
    STREAMS.iter().find(|last| last.key.load(Relaxed) == key)
}

fn find_or_evict(key: u64) -> Option<&'static LastWork> {
    let vacant = || STREAMS.iter().find(|last| last.call.load(Relaxed) == 0);
    let oldest = || STREAMS.iter().min_by_key(|last| last.returned.load(Relaxed));
    find(key).or_else(vacant).or_else(oldest)
}

/// The runtime is queuing work of `call` on the stream with this `key`.
pub fn note_queued(key: u64, call: u64) {
    let Some(last) = find_or_evict(key) else { return };
    // A handle that has been idle may have been destroyed, and given to a stream of another GPU.
    if last.key.load(Relaxed) != key || last.call.load(Relaxed) == 0 {
        last.key.store(key, Relaxed);
        last.gpu.store(UNKNOWN_GPU, Relaxed);
    }
    last.returned.store(u64::MAX, Relaxed);
    last.is_behind_event.store(false, Relaxed);
    last.call.store(call, Release);
}

/// `call` is returning, and has queued work on the stream with this `key`.
pub fn note_returned(key: u64, call: u64, gpu: impl FnOnce() -> u32) {
    if let Some(last) = find(key).filter(|last| last.call.load(Relaxed) == call) {
        if last.gpu.load(Relaxed) == UNKNOWN_GPU {
            last.gpu.store(gpu(), Relaxed);
        }
        last.returned.store(WAITS.load(Relaxed), Relaxed);
    }
}

/// `event` is about to be recorded on the stream with this `key`.
pub fn note_event(key: u64, event: u64) {
    if let Some(earlier) = find(event) {
        earlier.call.store(0, Relaxed);
    }
    let Some(stream) = find(key) else { return };
    if silence::are_events_silent() {
        return stream.is_behind_event.store(true, Relaxed);
    }
    let call = stream.call.load(Acquire);
    let vacant = || STREAMS.iter().find(|last| last.call.load(Relaxed) == 0);
    if call != 0
        && let Some(last) = find(event).or_else(vacant)
    {
        last.key.store(event, Relaxed);
        last.gpu.store(UNKNOWN_GPU, Relaxed);
        last.returned.store(stream.returned.load(Relaxed), Relaxed);
        last.call.store(call, SeqCst);
        // The work may have been reported meanwhile.
        if stream.call.load(SeqCst) != call {
            last.call.store(0, Relaxed);
        }
    }
}

/// Work of `call` is in a ring now.
pub fn note_reported(call: u64) {
    for last in STREAMS.iter().filter(|last| call != 0 && last.call.load(Relaxed) == call) {
        let _ = last.call.compare_exchange(call, 0, SeqCst, Relaxed);
        REPORTS.notify();
    }
}

/// A wait or a query begins, and is known by the number that this returns.
pub fn begin_wait() -> u64 {
    WAITS.fetch_add(1, Relaxed) + 1
}

/// What the program has seen to be done.
#[derive(Clone, Copy)]
pub enum Done {
    /// It has waited for the stream or the event with this key.
    Awaited(u64),
    /// It has asked whether the stream or the event with this key is done.
    Queried(u64),
    /// It has waited for every stream of the GPU with this number.
    Gpu(u32),
    /// The call with this correlation id has waited for its own work.
    Call(u64),
}

/// Waits for the report of what is `done`, as far as that was queued before the wait number `began`.
pub fn await_reports(done: Done, began: u64) {
    for last in &STREAMS {
        let call = last.call.load(Acquire);
        if call == 0 || last.returned.load(Relaxed) >= began {
            continue;
        }
        let is_covered = match done {
            Done::Awaited(key) => last.key.load(Relaxed) == key,
            Done::Queried(key) => {
                last.key.load(Relaxed) == key && !last.is_behind_event.load(Relaxed)
            }
            Done::Gpu(gpu) => last.gpu.load(Relaxed) == gpu,
            Done::Call(own_call) => call == own_call,
        };
        if is_covered {
            REPORTS.until(|| last.call.load(SeqCst) != call, || {});
            let _ = last.call.compare_exchange(call, 0, Relaxed, Relaxed);
        }
    }
}
