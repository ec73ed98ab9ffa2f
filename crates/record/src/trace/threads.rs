//! The recorder's numbers for a target's threads.

use latchprof_inject::Process;

/// Our id for the thread that `process` calls `inner`. Samples number threads as our namespace does,
/// and the agent as the target's does.
pub fn our_thread_id(process: Process, inner: u32) -> Option<i64> {
    if process.shares_namespace("pid") {
        return Some(inner.into());
    }
    let is_it = |thread: &Process| {
        thread.status().is_ok_and(|status| status.numbers("NSpid").last() == Some(inner))
    };
    process.threads().ok()?.into_iter().find(is_it).map(|thread| thread.0.into())
}
