//! Joining each bracket's counts to the rows of its kernels, which may come before or after them.

use std::collections::BTreeMap;
use std::ops::Range;

use latchprof_gpu_events::layout;
use latchprof_metrics::groups::WAVES;
use latchprof_run::counter_matrix::COUNTING_MARGIN_NS;
use latchprof_run::tables::{CountedLaunch, Counter, Kernel};
use latchprof_run::{Name, PartWriter};
use latchprof_symbols::demangle;
use latchprof_wire::{Counts, Isolation};

use super::Plans;
use super::overlaps::{Place, RecentWork};

/// Work is written this long after it was launched or reported, at the most.
const SETTLING_NS: i64 = 100_000_000;
/// The agent's numbers have 16 bits, so a bracket that is this many behind the latest is given up.
const MAX_BEHIND: u16 = 1 << 15;

/// Queues that have just been let go start at once, and how long a bracket's own packets then take
/// beside them is not known.
const LAPSED_MARGIN_NS: i64 = SETTLING_NS / 2;
/// All the GPUs that have counters have waves of this size.
const WAVE_SIZE: i64 = 64;

/// The waves of a `kernel` whose workgroups are all whole.
fn waves_of(kernel: &Kernel) -> Option<i64> {
    let (grid, workgroup) = kernel.grid_size().zip(kernel.workgroup_size())?;
    let sides = [
        (kernel.grid_x, kernel.workgroup_x),
        (kernel.grid_y, kernel.workgroup_y),
        (kernel.grid_z, kernel.workgroup_z),
    ];
    let is_whole = |(all, one): (Option<i64>, Option<i64>)| Some(all?.checked_rem(one?)? == 0);
    let is_whole = sides.into_iter().all(|side| is_whole(side) == Some(true));
    is_whole.then(|| (grid / workgroup).saturating_mul((workgroup - 1) / WAVE_SIZE + 1))
}

struct Values {
    counters: Vec<(Name, f64)>,
    kernels: u32,
    isolation: Isolation,
    /// The waves that were counted, if the group has them.
    waves: Option<f64>,
}

/// What has come of one bracket so far.
#[derive(Default)]
struct Bracket {
    /// The first of its kernels to have been launched, and how many have been written.
    first: Option<Kernel>,
    kernels: u32,
    /// When they ran, unless one has no times.
    span_ns: Option<Range<i64>>,
    values: Option<Values>,
}

impl Bracket {
    /// Its values, once they and all its kernels have come.
    fn whole_values(&self) -> Option<&Values> {
        self.values.as_ref().filter(|values| values.kernels == self.kernels)
    }
}

/// The launches of one process that are being counted.
pub struct CountedLaunches {
    pub plans: Plans,
    brackets: BTreeMap<u16, Bracket>,
    latest: u16,
    recent: RecentWork,
}

impl CountedLaunches {
    pub fn new(plans: Plans) -> Self {
        Self { plans, brackets: BTreeMap::new(), latest: 0, recent: RecentWork::default() }
    }

    /// Takes note of a kernel's `row`, whose times are `span_ns`, inside this `bracket` or 0.
    pub fn add_kernel(&mut self, row: &Kernel, span_ns: Option<Range<i64>>, bracket: u16) {
        self.recent.add((row.gpu, row.queue), span_ns.clone());
        if bracket == 0 {
            return;
        }
        let bracket = self.brackets.entry(bracket).or_default();
        bracket.span_ns = match bracket.first {
            None => span_ns,
            Some(_) => (bracket.span_ns.take().zip(span_ns))
                .map(|(all, one)| all.start.min(one.start)..all.end.max(one.end)),
        };
        if bracket.first.is_none_or(|first| row.dispatch_id < first.dispatch_id) {
            bracket.first = Some(*row);
        }
        bracket.kernels = bracket.kernels.saturating_add(1);
    }

    /// Takes note of a copy or a fill that a kernel of the runtime's may have made.
    pub fn add_copy(&mut self, gpu: Option<i64>, span_ns: Range<i64>) {
        self.recent.add((gpu, None), Some(span_ns));
    }

    /// Takes what a bracket counted, and returns `None` if that makes no sense.
    pub fn add_counts(&mut self, counts: Counts, writer: &mut PartWriter) -> Option<()> {
        let Counts { bracket, gpu, group, kernels, isolation, values } = counts;
        let counters =
            layout::counters(self.plans.group(gpu, group)?, values, |it| writer.name(it))?;
        let waves_name = writer.name(WAVES);
        let waves = counters.iter().find(|(name, _)| *name == waves_name).map(|&(_, waves)| waves);
        self.brackets.entry(bracket).or_default().values =
            Some(Values { counters, kernels, isolation, waves });
        self.latest = bracket;
        Some(())
    }

    /// Whether a launch waits for the times of the work that may have run beside it.
    pub fn awaits_other_work(&self) -> bool {
        self.brackets
            .values()
            .filter_map(Bracket::whole_values)
            .any(|it| it.isolation != Isolation::Certain)
    }

    /// Writes the launches that can be judged, or at the end all of them. All work that was launched
    /// before `known_until_ns` has been written.
    pub fn settle(&mut self, known_until_ns: i64, is_last: bool, writer: &mut PartWriter) {
        let is_known =
            |span_ns: &Range<i64>| span_ns.end < known_until_ns.saturating_sub(SETTLING_NS);
        let latest = self.latest;
        let is_due = |number: &u16, bracket: &mut Bracket| {
            let is_judged = bracket.whole_values().is_some_and(|values| {
                values.isolation == Isolation::Certain
                    || bracket.span_ns.as_ref().is_none_or(is_known)
            });
            let is_stale = (MAX_BEHIND / 2..MAX_BEHIND).contains(&latest.wrapping_sub(*number));
            is_last || is_judged || is_stale
        };
        for (_, bracket) in self.brackets.extract_if(.., is_due) {
            let Some(first) = bracket.first else { continue };
            let place: Place = (first.gpu, first.queue);
            let ran_alone = |values: &Values, margin_ns| {
                let is_clear = |span_ns| {
                    is_known(span_ns) && !self.recent.may_overlap(place, span_ns, margin_ns)
                };
                let waves = values.waves.zip(waves_of(&first).filter(|_| bracket.kernels == 1));
                bracket.span_ns.as_ref().is_some_and(is_clear)
                    && waves.is_none_or(|(counted, launched)| counted == launched as f64)
            };
            let values = bracket.whole_values();
            let kept = values.filter(|values| match values.isolation {
                Isolation::Certain => true,
                Isolation::Lapsed => ran_alone(values, LAPSED_MARGIN_NS),
                Isolation::Ungated => ran_alone(values, COUNTING_MARGIN_NS),
            });
            let mut row = CountedLaunch::of(&first, bracket.span_ns.clone());
            row.is_spoiled = (values.is_some() && kept.is_none()).into();
            row.kernels = bracket.kernels.into();
            if bracket.kernels > 1 {
                let first_name = demangle(&writer.text(first.name)).into_owned();
                let name = format!("a graph of {} kernels, with {first_name}", bracket.kernels);
                row = row.as_graph(writer.name(&name));
            }
            let CountedLaunch { name, dispatch_id, gpu, .. } = row;
            for &(counter, value) in kept.iter().flat_map(|values| &values.counters) {
                writer.push(Counter { name, dispatch_id, gpu, counter, value });
            }
            writer.push(row);
        }
    }
}
