//! When the time in a flame graph's nodes was spent, so that a page can draw it for any stretch.

use latchprof_run::tables::{PythonSample, Sample};
use latchprof_run::{Error, Names, Part, Table};
use rustc_hash::FxHashMap;

use crate::slices::Slices;

/// With more samples and waits than this, only their sums over slices of time are kept.
const MAX_SPELLS: usize = 40_000;

/// A sample or a wait, in one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spell {
    /// When a sample was taken or a wait began, from the start of the run.
    pub start_ns: i64,
    /// The [`super::FlameNode::id`] of its innermost frame.
    pub node: usize,
    /// The time that it stands for.
    pub ns: u64,
    /// Whether it lasts for `ns`, so that a window can cut it. A sample is in or out as a whole.
    pub is_wait: bool,
}

/// The samples and waits of a flame graph, against time.
#[derive(Default)]
pub struct FlameTimes {
    /// Empty once there are `slices`.
    pub spells: Vec<Spell>,
    /// The time of each node in each slice, if there are too many spells to keep.
    pub slices: Option<Slices<usize>>,
    /// Whether some samples have the stack of a nearby reading of Python's, which makes the shares
    /// in a stretch estimates.
    pub has_python: bool,
}

impl FlameTimes {
    pub(super) fn add(&mut self, spell: Spell) {
        if let Some(slices) = &mut self.slices {
            let Spell { start_ns, node, ns, is_wait } = spell;
            return match is_wait {
                true => slices.add_interval(node, start_ns, start_ns.saturating_add_unsigned(ns)),
                false => slices.add_moment(node, start_ns, ns),
            };
        }
        self.spells.push(spell);
        if self.spells.len() > MAX_SPELLS {
            let last_ns = self.spells.iter().map(|spell| spell.start_ns.unsigned_abs()).max();
            self.slices = Some(Slices::new(last_ns.unwrap_or(0), MAX_SPELLS));
            std::mem::take(&mut self.spells).into_iter().for_each(|spell| self.add(spell));
        }
    }
}

/// The moments at which one thread's Python stack was read.
#[derive(Default)]
struct Readings {
    watched_ns: Option<(i64, i64)>,
    /// The time and the stack of each reading on a processor, in order.
    running: Vec<(i64, i64)>,
}

impl Readings {
    /// A reading stands for the time before it.
    fn stack_at(&self, time_ns: i64) -> Option<i64> {
        self.watched_ns.filter(|&(first_ns, last_ns)| (first_ns..=last_ns).contains(&time_ns))?;
        let next = self.running.partition_point(|&(read_ns, _)| read_ns < time_ns);
        self.running.get(next).or(self.running.last()).map(|&(_, stack_id)| stack_id)
    }
}

/// Shows `each` every sample's time and stack, which is Python's where that is known. Returns whether
/// it was for any.
pub(super) fn scan_samples(part: &Part, mut each: impl FnMut(i64, i64)) -> Result<bool, Error> {
    let mut threads = FxHashMap::<i64, Readings>::default();
    part.scan(Table::PythonSamples, &mut Names::default(), |row: PythonSample, _| {
        let thread = threads.entry(row.thread).or_default();
        let from_ns = row.time_ns.saturating_sub(row.duration_ns);
        let (first_ns, last_ns) = thread.watched_ns.unwrap_or((from_ns, row.time_ns));
        thread.watched_ns = Some((first_ns.min(from_ns), last_ns.max(row.time_ns)));
        if row.is_on_cpu.unwrap_or(row.is_running) != 0 && row.duration_ns > 0 {
            thread.running.push((row.time_ns, row.stack_id));
        }
    })?;
    threads.values_mut().for_each(|thread| thread.running.sort_unstable());
    let mut has_python = false;
    part.scan(Table::Samples, &mut Names::default(), |row: Sample, _| {
        let python = threads.get(&row.thread).and_then(|thread| thread.stack_at(row.time_ns));
        has_python |= python.is_some();
        each(row.time_ns, python.unwrap_or(row.stack_id));
    })?;
    Ok(has_python)
}
