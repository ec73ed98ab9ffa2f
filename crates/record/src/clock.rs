//! The run's clock, `CLOCK_BOOTTIME`, which the GPU runtime and perf events can both use.

use std::sync::LazyLock;
use std::time::Duration;

use latchprof_wire::Clock;
use nix::time::{ClockId, clock_gettime};

const LONGEST_BETWEEN_READINGS_NS: i64 = 1_000_000_000;

fn read(clock: ClockId) -> i64 {
    clock_gettime(clock).map_or(0, |time| nanoseconds(time.into()))
}

pub fn nanoseconds(duration: Duration) -> i64 {
    duration.as_nanos().min(i64::MAX as u128 / 2) as i64
}

pub fn now_ns() -> i64 {
    read(ClockId::CLOCK_BOOTTIME)
}

/// How far `CLOCK_MONOTONIC` is behind the run's clock.
pub fn suspended_ns() -> i64 {
    (now_ns() - read(ClockId::CLOCK_MONOTONIC)).max(0)
}

/// How long the calling thread has run.
pub fn own_cpu_time() -> Duration {
    Duration::from_nanos(read(ClockId::CLOCK_THREAD_CPUTIME_ID) as u64)
}

/// Any time up to `longest`.
pub fn by_chance(longest: Duration) -> Duration {
    longest.mul_f64(f64::from(crc32fast::hash(&now_ns().to_le_bytes())) / f64::from(u32::MAX))
}

/// What to add to the run's clock to get Unix time.
pub fn unix_offset_ns() -> i64 {
    let attempts = (0..8).map(|_| (now_ns(), read(ClockId::CLOCK_REALTIME), now_ns()));
    // Hosts are aligned by this, so an attempt that was interrupted will not do.
    let best = attempts.min_by_key(|&(before, _, after)| after - before);
    best.map_or(0, |(before, unix_ns, after)| unix_ns - before.midpoint(after))
}

/// Both clocks at one moment.
#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    ns: i64,
}

impl Reading {
    fn take() -> Self {
        // SAFETY: every x86-64 processor has the instruction.
        let ticks = || unsafe { std::arch::x86_64::_rdtsc() };
        let attempts = (0..8).map(|_| (ticks(), now_ns(), ticks()));
        // The quickest attempt is one that nothing interrupted.
        let (before, ns, after) = attempts
            .min_by_key(|&(before, _, after)| after.wrapping_sub(before))
            .unwrap_or_default();
        Self { ticks: before.midpoint(after), ns }
    }
}

/// Converts the agent's time stamps, following the system clock as it is slewed.
pub struct AgentClock {
    pub source: Clock,
    last: Reading,
    ns_per_tick: f64,
    next_reading_after_ns: i64,
}

impl AgentClock {
    /// The clock that agents are to use.
    pub fn choose() -> Clock {
        // The kernel keeps to the counter only while it is steady and the same on all processors.
        static IS_STEADY: LazyLock<bool> = LazyLock::new(|| {
            let source =
                std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
            source.is_ok_and(|source| source.trim_ascii() == b"tsc")
        });
        if *IS_STEADY { Clock::Tsc } else { Clock::Boottime }
    }

    pub fn new() -> Self {
        if Self::choose() == Clock::Boottime {
            let last = Reading { ticks: 0, ns: 0 };
            return Self {
                source: Clock::Boottime,
                last,
                ns_per_tick: 1.0,
                next_reading_after_ns: i64::MAX,
            };
        }
        let mut clock = Self {
            source: Clock::Tsc,
            last: Reading::take(),
            ns_per_tick: 0.0,
            next_reading_after_ns: 0,
        };
        std::thread::sleep(Duration::from_micros(500));
        clock.refresh();
        clock
    }

    /// Call this before converting. A rate is used for at most twice as long as it was measured over.
    pub fn refresh(&mut self) {
        if now_ns() - self.last.ns >= self.next_reading_after_ns {
            let reading = Reading::take();
            let elapsed = reading.ns - self.last.ns;
            self.ns_per_tick = elapsed as f64 / reading.ticks.wrapping_sub(self.last.ticks) as f64;
            self.next_reading_after_ns = (2 * elapsed).min(LONGEST_BETWEEN_READINGS_NS);
            self.last = reading;
        }
    }

    #[inline]
    pub fn ns(&self, stamp: u64) -> i64 {
        match self.source {
            Clock::Boottime => stamp as i64,
            Clock::Tsc => {
                let ticks = stamp.wrapping_sub(self.last.ticks) as i64;
                self.last.ns.saturating_add((ticks as f64 * self.ns_per_tick) as i64)
            }
        }
    }
}
