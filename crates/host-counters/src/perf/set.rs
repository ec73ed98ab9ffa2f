//! One thread's perf events: the counters that they need, and the sums that they are.

use super::hardware::Hardware;
use super::owner::Owner;
use super::software::Software;
use super::{Counter, Term};
use crate::{MISSING, Unavailable};

struct Sum {
    /// Among the values that a read fills.
    place: usize,
    /// Weights, and indices into the counts.
    terms: Vec<(i64, usize)>,
    highest: i64,
}

pub struct Set {
    pub owner: Owner,
    pub overflowed_pmu: bool,
    /// A group of their own, so that they stay exact while hardware counters take turns.
    software: Option<Software>,
    hardware: Vec<Hardware>,
    /// The software counters', and then each hardware group's.
    counts: Vec<i64>,
    software_counts: usize,
    sums: Vec<Sum>,
}

fn start_together(counters: &[Counter], owner: Owner) -> Option<Hardware> {
    let mut group = Hardware::open(counters, owner).ok()?;
    group.set_counting(true);
    (!group.is_shut_out()).then_some(group)
}

fn start_apart(counters: &[Counter], owner: Owner) -> Result<Vec<Hardware>, Unavailable> {
    let start =
        |&counter| Hardware::open(&[counter], owner).inspect(|group| group.set_counting(true));
    counters.iter().map(start).collect()
}

impl Set {
    pub fn start(events: &[(usize, &[Term])], multiplex: bool) -> Result<Self, Unavailable> {
        Self::start_split_by(events, multiplex, Counter::is_software)
    }

    fn start_split_by(
        events: &[(usize, &[Term])],
        multiplex: bool,
        is_software: fn(&Counter) -> bool,
    ) -> Result<Self, Unavailable> {
        let mut counters = Vec::new();
        for term in events.iter().flat_map(|(_, terms)| *terms) {
            if !counters.contains(&term.counter) {
                counters.push(term.counter);
            }
        }
        let (soft, hard): (Vec<_>, Vec<_>) = counters.into_iter().partition(is_software);
        let sum = |&(place, terms): &(usize, &[Term])| {
            let index = |term: &Term| soft.iter().chain(&hard).position(|&one| one == term.counter);
            let terms = terms.iter().filter_map(|term| Some((term.weight, index(term)?))).collect();
            Sum { place, terms, highest: 0 }
        };
        let (sums, counts) =
            (events.iter().map(sum).collect(), vec![MISSING; soft.len() + hard.len()]);

        let owner = Owner::caller();
        let mut software = (!soft.is_empty()).then(|| Software::open(&soft, owner)).transpose()?;
        let together = (hard.len() > 1 && !multiplex).then(|| start_together(&hard, owner));
        let overflowed_pmu = matches!(together, Some(None));
        let hardware = match together.flatten() {
            Some(group) => vec![group],
            None => start_apart(&hard, owner)?,
        };
        software.iter_mut().for_each(|software| software.set_counting(true));
        let software_counts = soft.len();
        let mut set =
            Self { owner, overflowed_pmu, software, hardware, counts, software_counts, sums };
        // The first read of all is a real one. The next takes the shortcut, and touches its code.
        set.read(&mut []);
        Ok(set)
    }

    pub fn set_counting(&mut self, counting: bool) {
        // A forked child's descriptors are its parent's counters.
        if self.owner.is_this_process() {
            self.hardware.iter().for_each(|group| group.set_counting(counting));
            self.software.iter_mut().for_each(|software| software.set_counting(counting));
        }
    }

    pub fn was_scaled(&self) -> bool {
        self.hardware.iter().any(|group| group.was_scaled)
    }

    #[inline]
    pub fn read(&mut self, values: &mut [i64]) {
        let by_owner = self.owner.is_caller();
        let mut start = self.software_counts;
        for group in &mut self.hardware {
            let end = start + group.len();
            group.read(self.counts.get_mut(start..end).unwrap_or_default(), by_owner);
            start = end;
        }
        if let Some(software) = &mut self.software {
            software
                .read(self.counts.get_mut(..self.software_counts).unwrap_or_default(), by_owner);
        }
        for Sum { place, terms, highest } in &mut self.sums {
            let sum = terms.iter().try_fold(0i64, |sum, &(weight, index)| {
                let count = self.counts.get(index).filter(|&&count| count != MISSING)?;
                Some(sum.wrapping_add(count.wrapping_mul(weight)))
            });
            // A difference of two counters, or an extrapolated clock, can dip.
            *highest = sum.unwrap_or(0).max(*highest);
            if let Some(value) = values.get_mut(*place) {
                *value = sum.map_or(MISSING, |_| *highest);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Modes;
    use crate::perf::generic;

    /// Page faults stand in for hardware events, so that this runs without a PMU.
    #[test]
    fn weighted_sums_are_the_same_together_and_apart() {
        let term = |weight, name| Term {
            weight,
            counter: generic::lookup(name, Modes::USER).unwrap().1,
            name: None,
        };
        let (derived, plain) = ([term(4, "faults"), term(-1, "minor-faults")], [term(1, "faults")]);
        if let Err(reason) = plain[0].counter.check() {
            return eprintln!("skipped: {reason}");
        }
        for multiplex in [false, true] {
            let events = [(1, &derived[..]), (0, &plain[..])];
            let mut set = Set::start_split_by(&events, multiplex, |_| false).unwrap();
            assert_eq!(set.hardware.len(), if multiplex { 2 } else { 1 });
            let mut values = [0; 2];
            std::hint::black_box(vec![1u8; 64 << 20]);
            set.read(&mut values);
            assert!(values[0] > 0 && values[1] == 3 * values[0], "{values:?}");
            assert!(!set.was_scaled());
        }
    }
}
