//! Software counters, read without a system call while their thread stays on its CPU.
//!
//! After one real read, a clock advances as the wall clock does, switches do not advance, and each
//! page fault adds a sample to a ring. The counter's page tells when the thread has been off the
//! CPU, and then the next read is a real one again.

use super::Counter;
use super::group::Group;
use super::owner::Owner;
use super::page::Page;
use crate::{MISSING, Unavailable};

/// NTP may slew the wall clock by 0.05% against the kernel's own, which in this time is 5 µs.
const LONGEST_EXTRAPOLATION_NS: u64 = 10_000_000;

#[inline]
fn now() -> u64 {
    let mut time = libc::timespec::default();
    // SAFETY: the pointer is to a timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// What a count keeps pace with between switches.
enum Pace {
    Clock,
    Ring(Page),
    Still,
}

impl Pace {
    #[inline]
    fn position(&self, now: u64) -> u64 {
        match self {
            Self::Clock => now,
            Self::Ring(page) => page.samples(),
            Self::Still => 0,
        }
    }
}

struct Shortcut {
    /// For each counter, with its count less the pace's position at the last real read.
    paces: Vec<(Pace, u64)>,
    /// Where no counter has a ring, whose page would serve.
    sentinel: Option<Page>,
    has_clock: bool,
    /// The page's generation and the time at the last real read, if it can be built upon.
    anchor: Option<(u32, u64)>,
}

impl Shortcut {
    fn map(counters: &[Counter], group: &Group, owner: Owner) -> Option<Self> {
        let pace = |(counter, descriptor): (&Counter, _)| match counter {
            _ if counter.is_clock() => Some((Pace::Clock, 0)),
            _ if counter.counts_switches() => Some((Pace::Still, 0)),
            _ if counter.counts_faults() => {
                Some((Pace::Ring(Page::map(descriptor, true, owner)?), 0))
            }
            _ => None,
        };
        let paces = counters.iter().zip(&group.descriptors).map(pace).collect::<Option<_>>()?;
        let sentinel = match counters.iter().any(Counter::counts_faults) {
            true => None,
            false => Some(Page::map(group.descriptors.first()?, false, owner)?),
        };
        let has_clock = counters.iter().any(Counter::is_clock);
        Some(Self { paces, sentinel, has_clock, anchor: None })
    }

    #[inline]
    fn generation(&self) -> Option<u32> {
        let ring = || {
            self.paces.iter().find_map(|(pace, _)| match pace {
                Pace::Ring(page) => Some(page),
                _ => None,
            })
        };
        Some(self.sentinel.as_ref().or_else(ring)?.generation())
    }

    fn samples(&self) -> u64 {
        self.paces.iter().map(|(pace, _)| pace.position(0)).sum()
    }

    /// False if the counts are not to be trusted.
    #[inline]
    fn extrapolate(&self, counts: &mut [i64]) -> bool {
        let Some((generation, time)) = self.anchor else { return false };
        let now = if self.has_clock { now() } else { time };
        for (count, (pace, base)) in counts.iter_mut().zip(&self.paces) {
            *count = base.wrapping_add(pace.position(now)) as i64;
        }
        now.wrapping_sub(time) < LONGEST_EXTRAPOLATION_NS && self.generation() == Some(generation)
    }
}

pub struct Software {
    group: Group,
    /// None where a counter has no pace, or its pages could not be mapped.
    shortcut: Option<Shortcut>,
    counting: bool,
}

impl Software {
    /// Opens them stopped.
    pub fn open(counters: &[Counter], owner: Owner) -> Result<Self, Unavailable> {
        if let Ok(group) = Group::open(counters, Counter::counts_faults)
            && let shortcut @ Some(_) = Shortcut::map(counters, &group, owner)
        {
            return Ok(Self { group, shortcut, counting: false });
        }
        // Without a ring, sampling would slow each fault for nothing.
        Ok(Self { group: Group::open(counters, |_| false)?, shortcut: None, counting: false })
    }

    /// Only the owner's process may call this.
    pub fn set_counting(&mut self, counting: bool) {
        self.group.set_counting(counting);
        self.counting = counting;
        if let Some(shortcut) = &mut self.shortcut {
            shortcut.anchor = None;
        }
    }

    #[inline]
    pub fn read(&mut self, counts: &mut [i64], by_owner: bool) {
        if !(by_owner && self.shortcut.as_ref().is_some_and(|short| short.extrapolate(counts))) {
            self.read_from_kernel(counts, by_owner);
        }
    }

    #[inline(never)]
    fn read_from_kernel(&mut self, counts: &mut [i64], by_owner: bool) {
        let shortcut = self.shortcut.as_mut().filter(|_| by_owner && self.counting);
        let before = shortcut.as_ref().map(|shortcut| (shortcut.generation(), shortcut.samples()));
        let Some(reading) = self.group.read() else { return counts.fill(MISSING) };
        counts.iter_mut().zip(reading.counts).for_each(|(count, &read)| *count = read as i64);
        let Some(shortcut) = shortcut else { return };
        // Later than the kernel's own reading, so a clock lags a little and is never ahead.
        let now = now();
        for ((pace, base), count) in shortcut.paces.iter_mut().zip(reading.counts) {
            *base = count.wrapping_sub(pace.position(now));
        }
        let after @ (generation, _) = (shortcut.generation(), shortcut.samples());
        shortcut.anchor = generation.filter(|_| before == Some(after)).map(|same| (same, now));
    }
}
