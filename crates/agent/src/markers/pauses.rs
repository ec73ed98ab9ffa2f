//! Whether the program has paused the profiler, for all its threads or for some.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use latchprof_wire::Arena;

use crate::writer::Writer;
use crate::{recording, session};

const MAX_EXCEPTIONS: usize = 64;
const PAUSED: &str = "The program paused the profiler. Calls, markers and GPU work that began in a \
    pause are left out, so the GPU appears idle there. CPU samples went on.";

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
/// All that the hot path reads, until the program first pauses.
static WAS_EVER_PAUSED: AtomicBool = AtomicBool::new(false);
static IS_PAUSED: AtomicBool = AtomicBool::new(false);
/// The threads for which the opposite holds, among zeros.
static EXCEPTIONS: [AtomicU32; MAX_EXCEPTIONS] = [const { AtomicU32::new(0) }; MAX_EXCEPTIONS];

/// Begins with a pause, if the user asked for that.
pub fn begin(arena: Arena) {
    if !HAS_BEGUN.swap(true, Relaxed) && arena.calls().starts_paused.load(Relaxed) == 1 {
        WAS_EVER_PAUSED.store(true, Relaxed);
        set_for_all(true);
    }
}

/// Ends all pauses, for the next recording.
pub fn forget() {
    HAS_BEGUN.store(false, Relaxed);
    WAS_EVER_PAUSED.store(false, Relaxed);
    set_for_all(false);
}

fn set_for_all(is_paused: bool) {
    IS_PAUSED.store(is_paused, Relaxed);
    EXCEPTIONS.iter().for_each(|cell| cell.store(0, Relaxed));
}

/// Pauses or resumes thread `tid`, or all threads if that is 0.
pub fn set(tid: u32, is_paused: bool) {
    let Some(recording) = session::is_recording().then(recording::current).flatten() else {
        return;
    };
    if is_paused {
        WAS_EVER_PAUSED.store(true, Relaxed);
        recording.arena().warn(PAUSED);
    }
    if tid == 0 {
        return set_for_all(is_paused);
    }
    let replace = |old, new| {
        EXCEPTIONS.iter().any(|cell| cell.compare_exchange(old, new, Relaxed, Relaxed).is_ok())
    };
    replace(tid, 0);
    if is_paused != IS_PAUSED.load(Relaxed) {
        replace(0, tid);
    }
}

#[inline(always)]
pub fn was_ever_paused() -> bool {
    WAS_EVER_PAUSED.load(Relaxed)
}

/// Whether the events of `writer`'s thread are to be left out.
#[inline(always)]
pub fn is_paused_for(writer: &Writer) -> bool {
    was_ever_paused()
        && IS_PAUSED.load(Relaxed)
            != EXCEPTIONS.iter().any(|cell| cell.load(Relaxed) == writer.tid())
}
