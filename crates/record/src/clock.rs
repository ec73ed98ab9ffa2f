//! The run's clock, `CLOCK_BOOTTIME`, which the GPU runtime and perf events can both use.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::Duration;

use latchprof_wire::Clock;
use nix::time::{ClockId, clock_gettime};

const LONGEST_BETWEEN_READINGS_NS: i64 = 1_000_000_000;
const LARGEST_STEP_BACK_NS: i64 = 1000;
/// Stamps are converted alike for so many readings, which is more than a day.
const KEPT_STRETCHES: usize = 100_000;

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

/// How stamps are converted from one reading until the next.
#[derive(Clone, Copy)]
struct Stretch {
    from: Reading,
    ns_per_tick: f64,
    /// Where the stretch before ended, so that a later stamp never gets an earlier time.
    least_ns: i64,
}

impl Stretch {
    fn first(from: Reading) -> Self {
        Self { from, ns_per_tick: 0.0, least_ns: i64::MIN }
    }

    #[inline]
    fn ns(&self, stamp: u64) -> i64 {
        let ticks = stamp.wrapping_sub(self.from.ticks) as i64;
        self.from.ns.saturating_add((ticks as f64 * self.ns_per_tick) as i64).max(self.least_ns)
    }
}

/// Converts the agent's time stamps, following the system clock as it is slewed.
///
/// A stamp gets the same time whenever it is converted. An operator's start is read only with its
/// end, long after the calls inside it, and still has to come before them.
pub struct AgentClock {
    pub source: Clock,
    current: Stretch,
    earlier: VecDeque<Stretch>,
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
        let mut clock = Self {
            source: Self::choose(),
            current: Stretch::first(Reading::take()),
            earlier: VecDeque::new(),
            next_reading_after_ns: i64::MAX,
        };
        if clock.source == Clock::Tsc {
            std::thread::sleep(Duration::from_micros(500));
            clock.follow(Reading::take());
            // The first reading had no rate yet.
            clock.earlier.clear();
            clock.current.least_ns = i64::MIN;
        }
        clock
    }

    /// Call this before converting. A rate is used for at most twice as long as it was measured over.
    pub fn refresh(&mut self) {
        if now_ns() - self.current.from.ns >= self.next_reading_after_ns {
            self.follow(Reading::take());
        }
    }

    fn follow(&mut self, reading: Reading) {
        let last = self.current;
        let elapsed = reading.ns - last.from.ns;
        let ns_per_tick = elapsed as f64 / reading.ticks.wrapping_sub(last.from.ticks) as f64;
        // A larger step back is a rate that was wrong, as after a suspend, and is not carried on.
        let least_ns = last.ns(reading.ticks).min(reading.ns + LARGEST_STEP_BACK_NS);
        self.current = Stretch { from: reading, ns_per_tick, least_ns };
        self.next_reading_after_ns = (2 * elapsed).min(LONGEST_BETWEEN_READINGS_NS);
        if self.earlier.len() == KEPT_STRETCHES {
            self.earlier.pop_front();
        }
        self.earlier.push_back(last);
    }

    #[inline]
    pub fn ns(&self, stamp: u64) -> i64 {
        match self.source {
            Clock::Boottime => stamp as i64,
            Clock::Tsc if stamp >= self.current.from.ticks => self.current.ns(stamp),
            Clock::Tsc => self.earlier_ns(stamp),
        }
    }

    #[cold]
    fn earlier_ns(&self, stamp: u64) -> i64 {
        match self.earlier.partition_point(|stretch| stretch.from.ticks <= stamp).checked_sub(1) {
            Some(index) => self.earlier[index].ns(stamp),
            None => {
                let oldest = *self.earlier.front().unwrap_or(&self.current);
                Stretch { least_ns: i64::MIN, ..oldest }.ns(stamp)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_keep_their_times_and_their_order_while_the_clock_is_slewed() {
        let current = Stretch { ns_per_tick: 1.0, ..Stretch::first(Reading { ticks: 0, ns: 0 }) };
        let earlier = VecDeque::new();
        let mut clock =
            AgentClock { source: Clock::Tsc, current, earlier, next_reading_after_ns: 0 };
        let mut times = Vec::new();
        for (ticks, ns) in [(1000, 990), (2000, 2020), (3000, 2980)] {
            times.extend((ticks - 1000..ticks).map(|stamp| clock.ns(stamp)));
            clock.follow(Reading { ticks, ns });
        }
        assert!(times.is_sorted());
        assert_eq!(Vec::from_iter((0..3000).map(|stamp| clock.ns(stamp))), times);
    }
}
