//! Samples counted by function.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use latchprof_run::Name;
use latchprof_run::tables::UNREAD_PYTHON;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::call_tree::{CallTree, Entry};
use crate::python::Precision;

/// One function's share of the samples. An inlined function counts as a function of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    /// Demangled, or its module and address if it has no name.
    pub name: String,
    /// Samples in its own code.
    pub self_samples: u64,
    /// Samples with it anywhere on the stack, each counted once.
    pub total_samples: u64,
    /// Where Python's stacks were read too seldom to give the share of `self_samples` to 5 points:
    /// the fractions of all samples between which it lies.
    pub self_range: Option<(f64, f64)>,
    /// Where the share of `total_samples` is as uncertain: the fractions between which it lies.
    pub total_range: Option<(f64, f64)>,
    /// The file and line with most of its own samples.
    pub hottest_line: Option<(String, i64)>,
    /// A sample of a thread that runs Python counts once among these, and once among the others.
    pub is_python: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Counts {
    own: u64,
    total: u64,
    lines: BTreeMap<(String, i64), u64>,
}

/// A name and, for a Python function, its file: many have one name, such as `forward`.
type Key = (String, Option<String>);

fn unread_key() -> Key {
    (UNREAD_PYTHON.into(), Some(String::new()))
}

#[derive(Default, Serialize, Deserialize)]
pub struct Functions(FxHashMap<Key, Counts>);

impl Functions {
    /// Adds a part's `samples` by stack, which are all Python's or all native.
    pub fn add(&mut self, samples: &FxHashMap<i64, u64>, tree: &CallTree, is_python: bool) {
        let id = |entry: &Entry| {
            (entry.function, entry.source.filter(|_| is_python).map(|(file, _)| file))
        };
        let key = |(function, file): (Name, Option<Name>)| -> Key {
            let file = is_python.then(|| file.map_or("", |file| &tree.names[file]).into());
            (tree.names[function].into(), file)
        };
        // Per function: its total, and the last stack counted in it, so that recursion counts once.
        let mut totals = FxHashMap::<_, (u64, Option<i64>)>::default();
        for (&stack_id, &count) in samples {
            for entry in tree.stack(stack_id) {
                let (total, last) = totals.entry(id(entry)).or_default();
                if last.replace(stack_id) != Some(stack_id) {
                    *total += count;
                }
            }
            if let Some(entry) = tree.stack(stack_id).next() {
                let counts = self.0.entry(key(id(entry))).or_default();
                counts.own += count;
                if let Some((file, line)) = entry.source {
                    *counts.lines.entry((tree.names[file].into(), line)).or_default() += count;
                }
            }
        }
        for (function, (total, _)) in totals {
            self.0.entry(key(function)).or_default().total += total;
        }
    }

    /// Adds samples of Python whose functions are not known.
    pub fn add_unread(&mut self, samples: u64) {
        let counts = self.0.entry(unread_key()).or_default();
        counts.own += samples;
        counts.total += samples;
    }

    pub fn merge(&mut self, other: Self) {
        for (key, counts) in other.0 {
            let sum = self.0.entry(key).or_default();
            sum.own += counts.own;
            sum.total += counts.total;
            counts
                .lines
                .into_iter()
                .for_each(|(line, count)| *sum.lines.entry(line).or_default() += count);
        }
    }

    /// Most samples of their own first. `squared_weights` are those of Python's readings.
    pub fn into_rows(self, squared_weights: f64, all_samples: u64) -> Vec<Function> {
        let was_read = |(name, file): &Key| file.is_some() && name != UNREAD_PYTHON;
        let read = self.0.iter().filter(|(key, _)| was_read(key));
        let read_samples = read.map(|(_, counts)| counts.own).sum();
        let unread_samples = self.0.get(&unread_key()).map_or(0, |counts| counts.own);
        let precision = Precision { squared_weights, read_samples, unread_samples, all_samples };
        let row = |(key, counts): (Key, Counts)| {
            let range = |samples| precision.wide_range(samples).filter(|_| was_read(&key));
            let (self_range, total_range) = (range(counts.own), range(counts.total));
            let (name, file) = key;
            let hottest_line = counts
                .lines
                .into_iter()
                .min_by_key(|&(_, count)| Reverse(count))
                .map(|(line, _)| line);
            Function {
                name,
                self_samples: counts.own,
                total_samples: counts.total,
                self_range,
                total_range,
                hottest_line,
                is_python: file.is_some(),
            }
        };
        let mut rows: Vec<_> = self.0.into_iter().map(row).collect();
        rows.sort_by(|a, b| {
            (b.self_samples, b.total_samples, &a.name, &a.hottest_line, a.is_python).cmp(&(
                a.self_samples,
                a.total_samples,
                &b.name,
                &b.hottest_line,
                b.is_python,
            ))
        });
        rows
    }
}
