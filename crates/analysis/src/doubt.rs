//! When a figure has too little behind it, or is tainted, and so must not be a finding.

use serde::{Deserialize, Serialize};

/// With fewer samples or readings than this, a share of time may be mere chance.
pub const MIN_SAMPLES: u64 = 5;
/// With fewer in all, functions and ranks are not ranked by them.
pub const MIN_RANKED_SAMPLES: u64 = 20;
/// A difference in sampled time stands out from chance at this many standard deviations.
pub const MIN_DEVIATIONS: f64 = 3.0;

/// Whether so few kernels are `untimed`, beside those that are `timed`, that the rest tell the story.
pub(crate) fn are_few_untimed(untimed: u64, timed: u64) -> bool {
    untimed <= timed / 100
}

/// Why a figure cannot be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Doubt {
    /// It rests on a handful of samples or readings.
    FewSamples,
    /// Some of the events that it should count may have been dropped.
    LostEvents,
    /// Some of the events that it should count came while recording was paused.
    Pauses,
    /// Probes slowed kernels that it counts, or that it waited for.
    Probes,
    /// Launches were held back for hardware counters, so the GPU and the host waited more than they would.
    Counters,
    /// It leaves out the work of processes or threads that were not selected.
    OtherWork,
    /// It leaves out kernels that have no time.
    UntimedKernels,
    /// It compares the waits of ranks that may not have been waiting for each other.
    UnmatchedWaits,
}
