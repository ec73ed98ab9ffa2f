//! How long the program may wait for the recorder.
//!
//! A wait is useful while the recorder works on what is awaited. Any other waiting is a stall, and
//! all the stalls of a recording share one allowance. Once that is spent, the program never waits.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::threads::boot_time_ns;

const ALLOWANCE_NS: u64 = 130_000_000;
/// A recorder that gets a quarter of a core is slow, but not starved.
const WAIT_PER_WORK: u64 = 4;
/// Work that is done excuses only so much waiting ahead, since the recorder may stop right after it.
const MAX_CREDIT_NS: u64 = 20_000_000;

static STALLED_NS: AtomicU64 = AtomicU64::new(0);
static HELD_THREADS: AtomicU32 = AtomicU32::new(0);

/// Gives the next recording its allowance.
pub fn renew() {
    STALLED_NS.store(0, Relaxed);
}

/// Runs `work`, in which a thread of the program sends events or waits for a thread that does.
pub fn holding_program(work: impl FnOnce()) {
    HELD_THREADS.fetch_add(1, Relaxed);
    work();
    HELD_THREADS.fetch_sub(1, Relaxed);
}

/// Whether a thread of the program's is in [`holding_program`].
pub fn is_program_held() -> bool {
    HELD_THREADS.load(Relaxed) > 0
}

/// One wait for the recorder.
pub struct RecorderWait {
    checked_ns: u64,
    credit_ns: u64,
}

impl RecorderWait {
    /// Begins a wait now.
    pub fn begin() -> Self {
        Self { checked_ns: boot_time_ns(), credit_ns: 0 }
    }

    /// Whether the wait may go on, given how long the recorder has worked since the last call.
    pub fn may_go_on(&mut self, worked_ns: u64) -> bool {
        let now_ns = boot_time_ns();
        let waited_ns = now_ns.saturating_sub(self.checked_ns);
        let credit_ns = self.credit_ns.saturating_add(worked_ns.saturating_mul(WAIT_PER_WORK));
        self.checked_ns = now_ns;
        self.credit_ns = credit_ns.saturating_sub(waited_ns).min(MAX_CREDIT_NS);
        let stall_ns = waited_ns.saturating_sub(credit_ns);
        STALLED_NS.fetch_add(stall_ns, Relaxed) + stall_ns < ALLOWANCE_NS
    }
}
