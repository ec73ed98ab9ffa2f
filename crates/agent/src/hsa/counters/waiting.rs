//! How a thread that launches waits for the collector or the recorder, and when it gives up.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};
use core::time::Duration;

use latchprof_wire::futex;

use crate::{recording, threads};

const STEP: Duration = Duration::from_micros(300);
/// The first use of a GPU may wait for the recorder's self-test.
const LONGEST: Duration = Duration::from_secs(20);

/// It goes on while both the collector and the recorder do.
pub static PULSE: Progress = Progress::new();
/// It goes on while brackets are made or come back.
pub static TURNOVER: Progress = Progress::new();
/// Set while counting ends, so that no thread goes on waiting.
pub static IS_CLOSING: AtomicBool = AtomicBool::new(false);

/// A count of steps that another thread has made.
pub struct Progress {
    steps: AtomicU32,
    /// One more than the steps at which a thread last gave up. None waits again until there are more.
    given_up_at: AtomicU32,
}

/// Has the collector run now.
pub fn wake_collector() {
    if let Some(recording) = recording::current() {
        futex::wake(&recording.arena().header().lease);
    }
}

impl Progress {
    const fn new() -> Self {
        Self { steps: AtomicU32::new(0), given_up_at: AtomicU32::new(0) }
    }

    pub fn step(&self) {
        self.steps.fetch_add(1, Relaxed);
    }

    /// Waits until `find` finds something, but for no longer than `patience` after the last step.
    pub fn wait_for<T>(
        &self,
        patience: Duration,
        mut find: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let (mut found, mut steps) = (find(), self.steps.load(Relaxed));
        if found.is_some() || self.given_up_at.load(Relaxed) == steps.wrapping_add(1) {
            return found;
        }
        let mut stepped_ns = threads::boot_time_ns();
        let is_over = || {
            found = find();
            let now_ns = threads::boot_time_ns();
            let latest = self.steps.load(Relaxed);
            if core::mem::replace(&mut steps, latest) != latest {
                stepped_ns = now_ns;
            }
            let is_over = found.is_some()
                || IS_CLOSING.load(SeqCst)
                || Duration::from_nanos(now_ns.saturating_sub(stepped_ns)) > patience;
            if !is_over {
                wake_collector();
            }
            is_over
        };
        threads::keeping_errno(|| threads::poll_until(LONGEST, STEP, is_over));
        if found.is_none() {
            self.given_up_at.store(steps.wrapping_add(1), Relaxed);
        }
        found
    }
}
