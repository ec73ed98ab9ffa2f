//! A group of counters on the PMU, read with `rdpmc` where that is allowed and exact.

use super::Counter;
use super::group::Group;
use super::owner::Owner;
use super::page::Page;
use crate::{MISSING, Unavailable};

fn rdpmc(register: u32) -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: the counter's page has just said that this process may read this register.
    unsafe {
        std::arch::asm!("rdpmc", in("ecx") register, out("eax") low, out("edx") high, options(nostack));
    }
    u64::from(high) << 32 | u64::from(low)
}

/// What a counter would have reached, had it been on the PMU all the time.
#[derive(Clone, Copy, Default)]
struct Estimate {
    count: u64,
    running: u64,
    /// How much of the time off the PMU `unseen` covers.
    covered: u64,
    unseen: u64,
}

impl Estimate {
    /// Each new stretch off the PMU is filled at the latest rate. Scaling the whole count afresh
    /// would revise the past, and make it go backwards.
    fn advance(&mut self, count: u64, enabled: u64, running: u64) -> u64 {
        let (events, time) = match running.saturating_sub(self.running) {
            0 => (count, running),
            time => (count.saturating_sub(self.count), time),
        };
        let uncovered = enabled.saturating_sub(running).saturating_sub(self.covered);
        let filled = (u128::from(events) * u128::from(uncovered)).checked_div(time.into());
        if let Some(filled) = filled {
            self.unseen = self.unseen.saturating_add(filled as u64);
            self.covered += uncovered;
        }
        (self.count, self.running) = (count, running);
        count.saturating_add(self.unseen)
    }
}

pub struct Hardware {
    group: Group,
    /// One for each counter, if `rdpmc` is allowed.
    pages: Option<Vec<Page>>,
    estimates: Vec<Estimate>,
    pub was_scaled: bool,
}

impl Hardware {
    /// Opens them stopped.
    pub fn open(counters: &[Counter], owner: Owner) -> Result<Self, Unavailable> {
        let group = Group::open(counters, |_| false)?;
        let map = |descriptor| Page::map(descriptor, false, owner).filter(Page::allows_rdpmc);
        let pages = group.descriptors.iter().map(map).collect();
        let estimates = vec![Estimate::default(); counters.len()];
        Ok(Self { group, pages, estimates, was_scaled: false })
    }

    pub fn len(&self) -> usize {
        self.estimates.len()
    }

    pub fn set_counting(&self, counting: bool) {
        self.group.set_counting(counting);
    }

    /// The kernel accepts a group that would fit an empty PMU, though the NMI watchdog may hold a
    /// register for good. Such a group never runs.
    pub fn is_shut_out(&mut self) -> bool {
        self.group.read().is_some_and(|reading| reading.running == 0 && reading.enabled > 0)
    }

    fn read_registers(&self, counts: &mut [i64]) -> Option<()> {
        for (count, page) in counts.iter_mut().zip(self.pages.as_ref()?) {
            *count = page.exact_count(rdpmc)? as i64;
        }
        Some(())
    }

    pub fn read(&mut self, counts: &mut [i64], by_owner: bool) {
        if by_owner && !self.was_scaled && self.read_registers(counts).is_some() {
            return;
        }
        let Some(reading) = self.group.read() else { return counts.fill(MISSING) };
        self.was_scaled |= reading.running < reading.enabled;
        for ((count, estimate), &read) in
            counts.iter_mut().zip(&mut self.estimates).zip(reading.counts)
        {
            *count = estimate.advance(read, reading.enabled, reading.running) as i64;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimates<const N: usize>(readings: [(u64, u64, u64); N]) -> [u64; N] {
        let mut estimate = Estimate::default();
        readings.map(|(count, enabled, running)| estimate.advance(count, enabled, running))
    }

    #[test]
    fn a_counter_that_always_ran_is_exact() {
        assert_eq!(estimates([(0, 0, 0), (7, 10, 10), (1 << 60, 30, 30)]), [0, 7, 1 << 60]);
    }

    #[test]
    fn a_steady_rate_is_recovered_whenever_it_is_read() {
        // Three events a nanosecond, and on the PMU from 10 to 20 and from 40 to 50.
        let readings = [(0, 10, 0), (30, 20, 10), (30, 30, 10), (45, 45, 15), (60, 70, 20)];
        assert_eq!(estimates(readings), [0, 60, 90, 135, 210]);
    }

    #[test]
    fn a_quiet_phase_does_not_undo_a_busy_one() {
        // Scaling the whole count would give 4000 and then 1333.
        assert_eq!(estimates([(1000, 40, 10), (1000, 120, 90)]), [4000, 4000]);
    }
}
