//! Whether to time work from its signals, because HIP may not report it.
//!
//! HIP reports work when the program waits for a stream or a GPU, and after about 1,000 commands. It
//! stays silent when the program waits for an event, and in HIP 7 for a copy. Reading the signal costs
//! a launch a little more, so it stops once a program has shown that it does not wait in those ways.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

/// A program has shown its ways after this many launches.
const TRIAL_LAUNCHES: u32 = 2000;
/// From this version on, as `major * 100 + minor`, recording an event no longer makes the runtime
/// report what came before it (`kBatchFlush` in `hip_event.cpp`).
const FIRST_VERSION_WITH_SILENT_EVENTS: u32 = 603;
const FIRST_VERSION_WITH_SILENT_COPIES: u32 = 700;

static VERSION: AtomicU32 = AtomicU32::new(0);
static LAUNCHES: AtomicU32 = AtomicU32::new(0);
static HAS_WAITED_SILENTLY: AtomicBool = AtomicBool::new(false);
static RELIES_ON_REPORTS: AtomicBool = AtomicBool::new(false);

/// Takes note of what `hipRuntimeGetVersion` gave, as a recording begins.
pub fn begin(version: u32) {
    VERSION.store(version / 100_000, Relaxed);
    LAUNCHES.store(0, Relaxed);
    HAS_WAITED_SILENTLY.store(false, Relaxed);
    RELIES_ON_REPORTS.store(false, Relaxed);
}

pub fn are_events_silent() -> bool {
    VERSION.load(Relaxed) >= FIRST_VERSION_WITH_SILENT_EVENTS
}

pub fn are_copies_silent() -> bool {
    VERSION.load(Relaxed) >= FIRST_VERSION_WITH_SILENT_COPIES
}

/// The program has waited for work, in a way that `is_silent` or in one that has it reported.
pub fn note_wait(is_silent: bool) {
    if is_silent {
        HAS_WAITED_SILENTLY.store(true, Relaxed);
    }
    let relies = !HAS_WAITED_SILENTLY.load(Relaxed) && LAUNCHES.load(Relaxed) >= TRIAL_LAUNCHES;
    if RELIES_ON_REPORTS.load(Relaxed) != relies {
        RELIES_ON_REPORTS.store(relies, Relaxed);
    }
}

/// Whether the parts of a copy are to be timed from their signals. HIP 7 also has some copies end
/// before they begin.
pub fn watches_copies() -> bool {
    !RELIES_ON_REPORTS.load(Relaxed) || are_copies_silent()
}

/// Counts a launch, and returns whether it is to be timed from its signal.
#[inline]
pub fn watches_launch() -> bool {
    if RELIES_ON_REPORTS.load(Relaxed) {
        return false;
    }
    if let launches @ ..TRIAL_LAUNCHES = LAUNCHES.load(Relaxed) {
        LAUNCHES.store(launches + 1, Relaxed);
    }
    true
}
