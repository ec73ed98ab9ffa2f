//! Holding a thread that has waited for the GPU until the runtime has reported that work too, so
//! that the work is in the run even if the program is killed the next moment.
//!
//! The report comes from another thread of the process, and never from the recorder. Such waits may
//! take a hundredth of the program's time, and [`MAX_SAVED_NS`] of it at once.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};
use core::time::Duration;

use latchprof_wire::futex;

use crate::recording;
use crate::threads::{self, boot_time_ns};

/// A report often comes sooner than a sleeping thread would wake.
const SPIN_NS: u64 = 30_000;
const SLEEP: Duration = Duration::from_micros(200);
/// The program has to run this many times as long as it is held.
const RUN_PER_WAIT: u64 = 100;
/// A wait begins only if the budget has this much left.
const MIN_SAVED_NS: u64 = 1_000_000;
const MAX_SAVED_NS: u64 = 50_000_000;

/// The threads that wait for one runtime's reports, and their budget of time.
pub struct ReportWait {
    /// A wait that is shorter than this is not taken from the budget.
    free_ns: u64,
    /// The moment up to which the budget has been used.
    spent_until_ns: AtomicU64,
    /// A futex, which is 1 while a thread may be asleep until the next report.
    has_sleeper: AtomicU32,
}

impl ReportWait {
    /// Only waits of `free_ns` or more will be taken from the budget.
    pub const fn new(free_ns: u64) -> Self {
        Self { free_ns, spent_until_ns: AtomicU64::new(0), has_sleeper: AtomicU32::new(0) }
    }

    /// Returns once `is_reported`, or the budget is spent. `ask` runs first and after each sleep.
    #[cold]
    pub fn until(&self, is_reported: impl Fn() -> bool, ask: impl Fn()) {
        let began_ns = boot_time_ns();
        let earliest_ns = began_ns.saturating_sub(MAX_SAVED_NS * RUN_PER_WAIT);
        let spent_until_ns = self.spent_until_ns.load(Relaxed).max(earliest_ns);
        let saved_ns = began_ns.saturating_sub(spent_until_ns) / RUN_PER_WAIT;
        if saved_ns < MIN_SAVED_NS {
            return;
        }
        let mut waited_ns = 0;
        threads::keeping_errno(|| {
            ask();
            while !is_reported() && waited_ns < saved_ns && recording::is_active() {
                if waited_ns < SPIN_NS {
                    core::hint::spin_loop();
                } else if self.has_sleeper.swap(1, SeqCst) == 1 {
                    // The flag was set before the last look, so no report goes unnoticed.
                    futex::wait(&self.has_sleeper, 1, SLEEP);
                    if !is_reported() {
                        ask();
                    }
                }
                waited_ns = boot_time_ns().saturating_sub(began_ns);
            }
        });
        if waited_ns >= self.free_ns {
            self.spent_until_ns.fetch_max(spent_until_ns + waited_ns * RUN_PER_WAIT, Relaxed);
        }
    }

    /// Wakes the waiting threads. What they look at must have been stored with `SeqCst`.
    pub fn notify(&self) {
        if self.has_sleeper.swap(0, SeqCst) == 1 {
            threads::keeping_errno(|| futex::wake(&self.has_sleeper));
        }
    }
}
