//! A part's processor time by Python stack.
//!
//! Python's stacks are read less often than the kernel takes samples, and at other moments. So each
//! thread's samples are shared out between the stacks in which it was found on a processor.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use latchprof_run::tables::{PythonSample, Sample};
use latchprof_run::{Error, Names, Part, Table};
use rustc_hash::FxHashMap;

use crate::CallTree;

/// A thread's share of a processor changes as the machine's load does, so its time is shared out a
/// stretch at a time. Each has this many readings, lest brief bursts go to their neighbours.
const READINGS_PER_STRETCH: usize = 16;

#[derive(Default)]
struct Stretch {
    end_ns: i64,
    /// The stack of each reading in which the thread ran, and its weight.
    running: Vec<(i64, f64)>,
    samples: u64,
}

struct Thread {
    /// When its stacks were being read.
    watched_ns: RangeInclusive<i64>,
    /// In order of time.
    stretches: Vec<Stretch>,
}

impl Thread {
    fn add_running(&mut self, row: &PythonSample) {
        if self.stretches.last().is_none_or(|last| last.running.len() == READINGS_PER_STRETCH) {
            self.stretches.push(Stretch::default());
        }
        if let Some(last) = self.stretches.last_mut() {
            last.end_ns = row.time_ns;
            // Costly stacks are read less often, so each reading stands for the time since the last.
            last.running.push((row.stack_id, row.duration_ns as f64));
        }
    }

    fn stretch_at(&mut self, time_ns: i64) -> Option<&mut Stretch> {
        let last =
            self.stretches.len().checked_sub(1).filter(|_| self.watched_ns.contains(&time_ns))?;
        let place = self.stretches.partition_point(|stretch| stretch.end_ns < time_ns);
        self.stretches.get_mut(place.min(last))
    }
}

/// A part's samples by stack.
#[derive(Default)]
pub struct Sampled {
    /// All of them.
    pub native: FxHashMap<i64, u64>,
    /// Those of threads that ran Python, once more.
    pub python: FxHashMap<i64, u64>,
    /// Those that are not in `python`.
    pub without_python: FxHashMap<i64, u64>,
    /// How many readings `python` rests on.
    pub readings: u64,
    /// The sum of the squares of the samples that each reading stands for. The variance of a
    /// function's samples is in proportion to it.
    pub squared_weights: f64,
    /// Whether any stack was read at all, even of a thread that was not on a processor.
    was_read: bool,
}

impl Sampled {
    /// How many samples are of Python code whose stack was not read, as in a thread that ended between
    /// two readings. Every program has a few before the first reading, which are left out.
    pub fn unread(&self, tree: &CallTree) -> Option<u64> {
        const READ_FOR_EACH_UNREAD: u64 = 20;
        const MIN_WITHOUT_READINGS: u64 = 200;
        let is_interpreting = |stack_id: i64| {
            tree.stack(stack_id)
                .any(|entry| tree.names[entry.function].contains("PyEval_EvalFrame"))
        };
        let least = match self.python.values().sum::<u64>() {
            0 if self.was_read => MIN_WITHOUT_READINGS,
            0 => return None,
            read => read / READ_FOR_EACH_UNREAD,
        };
        let unread = self.without_python.iter().filter(|&(&stack_id, _)| is_interpreting(stack_id));
        Some(unread.map(|(_, count)| count).sum()).filter(|&unread| unread > least)
    }

    pub fn of(part: &Part) -> Result<Self, Error> {
        let (mut sampled, mut threads) = (Self::default(), FxHashMap::<i64, Thread>::default());
        part.scan(Table::PythonSamples, &mut Names::default(), |row: PythonSample, _| {
            let (from_ns, to_ns) = (row.time_ns.saturating_sub(row.duration_ns), row.time_ns);
            let new = || Thread { watched_ns: from_ns..=to_ns, stretches: Vec::new() };
            let thread = threads.entry(row.thread).or_insert_with(new);
            let (start, end) = thread.watched_ns.clone().into_inner();
            thread.watched_ns = start.min(from_ns)..=end.max(to_ns);
            if row.is_on_cpu.unwrap_or(row.is_running) != 0 && row.duration_ns > 0 {
                thread.add_running(&row);
                sampled.readings += 1;
            }
        })?;
        sampled.was_read = !threads.is_empty();
        part.scan(Table::Samples, &mut Names::default(), |row: Sample, _| {
            *sampled.native.entry(row.stack_id).or_default() += 1;
            match threads.get_mut(&row.thread).and_then(|thread| thread.stretch_at(row.time_ns)) {
                Some(stretch) => stretch.samples += 1,
                None => *sampled.without_python.entry(row.stack_id).or_default() += 1,
            }
        })?;
        let mut shares = BTreeMap::<i64, f64>::new();
        for stretch in threads.into_values().flat_map(|thread| thread.stretches) {
            let whole_ns: f64 = stretch.running.iter().map(|(_, ns)| ns).sum();
            for (stack_id, ns) in stretch.running {
                let weight = stretch.samples as f64 * ns / whole_ns;
                *shares.entry(stack_id).or_default() += weight;
                sampled.squared_weights += weight * weight;
            }
        }
        // Rounding the running sum keeps the total exact.
        let (mut sum, mut given) = (0.0, 0);
        for (stack_id, share) in shares {
            sum += share;
            let due = sum.round() as u64;
            if due > given {
                sampled.python.insert(stack_id, due - given);
                given = due;
            }
        }
        Ok(sampled)
    }
}

/// How well a run's Python functions are known. A deep stack takes long to read, and a loaded host
/// gives few fair readings, so there can be far fewer of those than of samples.
pub struct Precision {
    /// As [`Sampled::squared_weights`], over the whole run.
    pub squared_weights: f64,
    /// The samples that were shared out between the readings.
    pub read_samples: u64,
    /// The samples in Python that no reading covers, which may belong to any function.
    pub unread_samples: u64,
    pub all_samples: u64,
}

impl Precision {
    /// The 95% interval of the share of all samples that `samples` of a Python function are, if it
    /// reaches more than 5 points from that share, or much of the time was not read.
    pub fn wide_range(&self, samples: u64) -> Option<(f64, f64)> {
        const DEVIATIONS: f64 = 1.96;
        const MAX_ERROR: f64 = 0.05;
        const MAX_UNREAD: f64 = 0.1;
        if self.read_samples == 0 {
            return None;
        }
        // This is Wilson's interval, which also holds for a function that had none or all of them.
        let seen = (samples as f64 / self.read_samples as f64).min(1.0);
        let equal_readings = (self.read_samples as f64).powi(2) / self.squared_weights;
        let prior = DEVIATIONS.powi(2) / equal_readings;
        let middle = (seen + prior / 2.0) / (1.0 + prior);
        let reach = (prior * seen * (1.0 - seen) + prior.powi(2) / 4.0).sqrt() / (1.0 + prior);
        let weight = self.read_samples as f64 / self.all_samples as f64;
        let (low, high) = ((middle - reach).max(0.0), (middle + reach).min(1.0));
        let error = weight * (seen - low).max(high - seen);
        let unread = self.unread_samples as f64 / self.all_samples as f64;
        (error > MAX_ERROR || unread > MAX_UNREAD).then_some((weight * low, weight * high + unread))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_from_few_readings_has_wilson_s_interval() {
        // SciPy's `binomtest(81, 263).proportion_ci(method="wilson")` gives these ends.
        let precision = Precision {
            squared_weights: 263.0 * 100.0,
            read_samples: 2630,
            unread_samples: 0,
            all_samples: 2630,
        };
        let (low, high) = precision.wide_range(810).unwrap();
        assert!((low - 0.2553).abs() < 1e-4 && (high - 0.3662).abs() < 1e-4, "{low} {high}");
        assert_eq!(
            Precision { squared_weights: 2630.0 * 2630.0 / 400.0, ..precision }.wide_range(1315),
            None
        );
        assert_eq!(Precision { all_samples: 5260, ..precision }.wide_range(810), None);
    }
}
