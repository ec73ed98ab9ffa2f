//! Putting all ranks' times on one clock.
//!
//! The processes of one host share a clock. Between hosts the system's clocks differ and drift, so
//! they are set by the collectives that all ranks leave at about the same moment. So are those of
//! GPUs, whose times are only roughly on their host's clock.

use latchprof_run::Origin;
use rustc_hash::FxHashMap;

use super::alignment::ONE_HOST_SLACK_NS;
use super::record::{Record, Transport};

/// Hosts' clocks that collectives have set can still be out by the time of a small message.
const SET_SLACK_NS: i64 = 100_000;
/// A clock is set anew at up to this many moments, each time from at least so many collectives.
const MAX_SETTINGS: usize = 64;
const MIN_READINGS: usize = 9;

/// One host's clock.
struct Clock {
    /// The number of the clock that it has been set by, through any others, or its own.
    master: usize,
    /// At some of its times, in order, what to add to them. Between those it changes evenly.
    shifts: Vec<(i64, i64)>,
}

impl Clock {
    fn shift_ns(&self, ns: i64) -> i64 {
        let last = self.shifts.len() - 1;
        let next = self.shifts.partition_point(|&(at_ns, _)| at_ns < ns).max(1).min(last);
        let ((from_ns, from), (to_ns, to)) =
            (self.shifts[next.saturating_sub(1)], self.shifts[next]);
        if from_ns == to_ns || from == to {
            return from;
        }
        let fraction = ns.saturating_sub(from_ns) as f64 / to_ns.abs_diff(from_ns) as f64;
        from.saturating_add((fraction.clamp(-1.0, 2.0) * to.saturating_sub(from) as f64) as i64)
    }
}

/// The clocks of some records, which are known by their places.
pub struct Clocks {
    clock_of: Vec<usize>,
    clocks: Vec<Clock>,
    /// For each clock, whether it has set another or has been set.
    is_fixed: Vec<bool>,
}

impl Clocks {
    /// Each host's own, as its system has it.
    pub fn of(records: &[&Record]) -> Self {
        let (mut by_host, mut clocks) = (FxHashMap::default(), Vec::new());
        let mut clock_of = Vec::new();
        for record in records {
            // A recorder measures its offset anew, but an import's times count from its offset.
            let base_ns = if record.origin == Origin::Import { record.clock_offset_ns } else { 0 };
            let new = (clocks.len(), record.clock_offset_ns);
            let (master, offset_ns) = match &*record.host {
                "" => new,
                host => *by_host.entry((host, base_ns)).or_insert(new),
            };
            let has_own = master == clocks.len() || record.transport == Transport::Gpu;
            clock_of.push(if has_own { clocks.len() } else { master });
            clocks.extend(has_own.then(|| Clock { master, shifts: vec![(0, offset_ns)] }));
        }
        Self { clock_of, is_fixed: vec![false; clocks.len()], clocks }
    }

    /// A time of `record` on the common clock.
    pub fn common(&self, record: usize, ns: i64) -> i64 {
        ns.saturating_add(self.clocks[self.clock_of[record]].shift_ns(ns))
    }

    /// A time of the common clock on that of `record`.
    pub fn own(&self, record: usize, ns: i64) -> i64 {
        let clock = &self.clocks[self.clock_of[record]];
        ns.saturating_sub(clock.shift_ns(ns.saturating_sub(clock.shifts[0].1)))
    }

    pub fn is_fixed(&self, record: usize) -> bool {
        self.is_fixed[self.clock_of[record]]
    }

    /// How far apart two records' common times can be at one moment, if that is known.
    pub fn slack_ns(&self, first: usize, second: usize) -> Option<i64> {
        let [first, second] = [first, second].map(|record| self.clock_of[record]);
        if first == second {
            return Some(ONE_HOST_SLACK_NS);
        }
        (self.clocks[first].master == self.clocks[second].master).then_some(SET_SLACK_NS)
    }

    /// Sets the clock of `record`, unless it is fixed, by that of `reference`. Each of `ends` has
    /// the end of one collective on the first and on the second, and they are in order.
    pub fn set(&mut self, record: usize, reference: usize, ends: &[(i64, i64)]) {
        let [ours, theirs] = [record, reference].map(|record| self.clock_of[record]);
        if self.is_fixed[ours] || ours == theirs || ends.is_empty() {
            return;
        }
        let median = |some: &[(i64, i64)]| {
            let shift =
                |&(own_ns, ns): &(i64, i64)| self.common(reference, ns).saturating_sub(own_ns);
            let mut shifts = Vec::from_iter(some.iter().map(shift));
            (some[some.len() / 2].0, *shifts.select_nth_unstable(some.len() / 2).1)
        };
        let settings = (ends.len() / MIN_READINGS).clamp(1, MAX_SETTINGS);
        let shifts = ends.chunks(ends.len().div_ceil(settings)).map(median).collect();
        self.clocks[ours] = Clock { master: self.clocks[theirs].master, shifts };
        self.is_fixed[ours] = true;
        self.is_fixed[theirs] = true;
    }
}
