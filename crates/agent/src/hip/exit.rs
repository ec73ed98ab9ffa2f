//! Keeping the runtime from freeing its streams, as the process exits, while it is still reporting
//! their work.
//!
//! HIP reports from the thread on which ROCr runs handlers, and HIP 7 does not wait for that thread.
//! A report reads its stream, so with a tracer in the hook the process could crash in its last moment.
//! So once it is exiting, a thread that has seen work end also waits until that thread is idle.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use core::time::Duration;

use crate::lock::AGENT_LOCK;
use crate::{hsa_table, libraries, threads};

type RunLater = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void) -> u32;

/// The first turn may only end the handler that was running, and the second may have begun too early.
const QUIET_TURNS: u32 = 3;
/// Other threads of the program's may go on launching.
const MAX_TURNS: u32 = 30;
/// A thread that reports nothing for this long is held up, perhaps by the one that waits for it.
const PATIENCE: Duration = Duration::from_millis(500);

/// It is less than a recorder waits for its agent.
const LONGEST_EXIT: Duration = Duration::from_millis(1500);

static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
/// Whether this process has had work timed in any recording.
static HAS_WORK: AtomicBool = AtomicBool::new(false);
/// The address of `hsa_amd_async_function` once the process is exiting, and else 0.
static RUN_LATER: AtomicU64 = AtomicU64::new(0);
/// Whether a doorbell has been rung since the last wait.
static HAS_RUNG: AtomicBool = AtomicBool::new(false);
static REPORTING_THREAD: AtomicU64 = AtomicU64::new(0);
static TURNS: AtomicU32 = AtomicU32::new(0);
/// Only the reporting thread writes this, so it has a cache line of its own.
static REPORTS: Apart = Apart(AtomicU32::new(0));

#[repr(align(64))]
struct Apart(AtomicU32);

/// The runtime is making a command that it is going to report.
#[inline]
pub fn note_work() {
    #[cold]
    fn prepare() {
        HAS_WORK.store(true, Relaxed);
        if !IS_REGISTERED.swap(true, Relaxed) {
            // SAFETY: the handler is in a library that is never unloaded. It is registered after the
            // runtime's own, and so runs before them.
            threads::keeping_errno(|| unsafe { libc::atexit(at_exit) });
        }
    }
    if !HAS_WORK.load(Relaxed) {
        prepare();
    }
}

pub fn note_report() {
    REPORTS.0.store(REPORTS.0.load(Relaxed).wrapping_add(1), Relaxed);
}

/// The runtime has rung a doorbell.
#[inline]
pub fn note_doorbell() {
    if is_exiting() {
        HAS_RUNG.store(true, Relaxed);
    }
}

/// Keeps a detach from taking the hooks out while the process exits, which would end its waiting.
pub fn outlast() {
    threads::poll_until(LONGEST_EXIT, Duration::from_millis(1), || !is_exiting());
}

/// A forked child has no reporting thread to wait for. After a detach, a report may still be under way.
pub fn forget() {
    HAS_WORK.store(false, Relaxed);
    RUN_LATER.store(0, Relaxed);
}

#[inline]
pub fn is_exiting() -> bool {
    RUN_LATER.load(Relaxed) != 0
}

extern "C" fn at_exit() {
    if HAS_WORK.load(Relaxed) {
        let locked = AGENT_LOCK.lock_unless_held_here();
        let function =
            libraries::find_in(hsa_table::LIBRARY, |image| image.symbol(c"hsa_amd_async_function"));
        drop(locked);
        RUN_LATER.store(function.unwrap_or_default().0, Relaxed);
        after_completion(true);
    }
}

/// An exiting process has seen a signal complete. Unless it `has_waited`, that may be old news.
#[cold]
pub fn after_completion(has_waited: bool) {
    if REPORTING_THREAD.load(Relaxed) == threads::handle() {
        return;
    }
    if HAS_RUNG.swap(false, Relaxed) || has_waited {
        threads::keeping_errno(|| {
            if await_idle_thread().is_none() {
                RUN_LATER.store(0, Relaxed);
            }
        });
    }
}

/// Returns `None` if the reporting thread does not answer.
fn await_idle_thread() -> Option<()> {
    extern "C" fn take_turn(_: *mut c_void) {
        REPORTING_THREAD.store(threads::handle(), Relaxed);
        TURNS.fetch_add(1, Release);
    }
    // SAFETY: the address is 0, or that of the function with this signature.
    let run_later =
        unsafe { core::mem::transmute::<u64, Option<RunLater>>(RUN_LATER.load(Relaxed)) }?;
    let mut quiet_turns = 0;
    for _ in 0..MAX_TURNS {
        let (turns, reports) = (TURNS.load(Acquire), REPORTS.0.load(Relaxed));
        // SAFETY: the function is in a library that is never unloaded, and ignores its argument.
        (unsafe { run_later(take_turn, ptr::null_mut()) } == 0).then_some(())?;
        let mut seen = reports;
        while !threads::poll_until(PATIENCE, Duration::from_micros(20), || {
            TURNS.load(Acquire) != turns
        }) {
            let earlier = core::mem::replace(&mut seen, REPORTS.0.load(Relaxed));
            (seen != earlier).then_some(())?;
        }
        quiet_turns = if REPORTS.0.load(Relaxed) == reports { quiet_turns + 1 } else { 0 };
        if quiet_turns == QUIET_TURNS {
            break;
        }
    }
    Some(())
}
