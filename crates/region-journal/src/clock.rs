//! The cheapest steady clock, and its relation to `CLOCK_BOOTTIME`.

use serde::{Deserialize, Serialize};

/// What time stamps count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    /// Nanoseconds of `CLOCK_BOOTTIME`.
    #[default]
    Boottime,
    /// Ticks of the processor's time-stamp counter.
    Tsc,
}

/// Both at one moment.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Anchor {
    /// On the journal's clock.
    pub ticks: u64,
    /// On `CLOCK_BOOTTIME`.
    pub ns: u64,
}

#[inline(never)]
fn boot_time_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Clock {
    /// The kernel keeps to the counter only while it is steady and the same on all processors.
    pub fn of_this_machine() -> Self {
        match std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource") {
            Ok(source) if source.trim_ascii() == b"tsc" => Self::Tsc,
            _ => Self::Boottime,
        }
    }

    /// Now.
    #[inline]
    pub fn ticks(self) -> u64 {
        match self {
            // SAFETY: every x86-64 processor has the instruction.
            Self::Tsc => unsafe { std::arch::x86_64::_rdtsc() },
            Self::Boottime => boot_time_ns(),
        }
    }

    /// Now. The quickest of a few attempts is one that nothing interrupted.
    pub fn anchor(self) -> Anchor {
        let attempts = (0..3).map(|_| (self.ticks(), boot_time_ns(), self.ticks()));
        let (before, ns, after) = attempts
            .min_by_key(|&(before, _, after)| after.wrapping_sub(before))
            .unwrap_or_default();
        Anchor { ticks: if self == Self::Tsc { before.midpoint(after) } else { ns }, ns }
    }
}
