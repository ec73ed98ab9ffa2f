//! Explaining kernels from their hardware counters. `docs/metrics.md` gives the method.

mod columns;
mod diagnosis;
mod launches;
mod lines;
mod machine;
mod matrices;
mod passes;
mod recorded;
mod roofline;
mod screening;
mod tally;
mod warnings;

use std::collections::BTreeSet;

use latchprof_metrics::{Catalogue, Metric, Normalisation, Selection, UnknownBlock};
use latchprof_run::Run;
use rustc_hash::FxHashMap;

use self::columns::Columns;
pub use self::diagnosis::{Bound, Diagnosis, Doubt, Load, Resource};
pub use self::launches::{Launch, Ranked, launches, rank};
pub use self::lines::Line;
use self::lines::Plan;
pub use self::machine::{Machine, Overrides};
pub use self::passes::join_passes;
pub use self::recorded::Launches;
pub use self::roofline::{Level, LevelUse, Point, Roof};
use self::tally::Tally;
use crate::Filter;

/// Which metrics to give, and how.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The built-in one, unless the user has added to it.
    pub catalogue: Option<std::sync::Arc<Catalogue>>,
    /// Those to show.
    pub selection: Selection,
    /// What counts are divided by.
    pub normalisation: Normalisation,
    /// Whether to take all kernels as one.
    pub pool: bool,
    /// If given, only these of the [`launches()`], by their rows.
    pub rows: Option<BTreeSet<usize>>,
    /// What the user knows better about the GPU.
    pub overrides: Overrides,
    /// Whether the selection was checked on another GPU, so may name what this one lacks.
    pub is_checked: bool,
}

impl Request {
    /// Makes it ask other runs for what `baseline` shows, since a metric's number differs by GPU.
    pub fn follow(&mut self, baseline: &Metrics) {
        let ids = |word: String| {
            let is_there =
                |line: &&Line| line.place.as_ref().is_some_and(|place| place.number() == word);
            let ids: Vec<_> =
                baseline.lines().iter().filter(is_there).map(|line| line.id.clone()).collect();
            if ids.is_empty() { vec![word] } else { ids }
        };
        if !std::mem::replace(&mut self.is_checked, true) {
            self.selection.0 = self.selection.0.drain(..).flat_map(ids).collect();
        }
    }
}

/// Why there are no metrics.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs)]
pub enum MetricsError {
    #[error(transparent)]
    Run(#[from] latchprof_run::Error),
    #[error(transparent)]
    UnknownBlock(#[from] UnknownBlock),
    #[error("{0}")]
    UnknownGpu(String),
    #[error(
        "the input has no hardware counters, so no metrics. Collect them with `latchprof record \
        --counters`"
    )]
    NoCounters,
    #[error(
        "the input has no counts of {0}. Collect them with `latchprof record --counters -b {0}`"
    )]
    NotCounted(String),
}

/// One metric of one kernel. What cannot be known is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Value {
    /// The formula on the mean counts, which for a ratio is the ratio of sums.
    pub avg: Option<f64>,
    /// The least of any dispatch.
    pub min: Option<f64>,
    /// The most of any dispatch.
    pub max: Option<f64>,
    /// The most that it could be.
    pub peak: Option<f64>,
    /// How many dispatches have it.
    pub dispatches: u64,
    /// The sample standard deviation over those.
    pub deviation: Option<f64>,
    /// How many dispatches its average rests on: those that have it, or else the fewest that have
    /// any one of its counters.
    pub launches: u64,
}

impl Value {
    /// Its average against its peak.
    pub fn percent_of_peak(&self) -> Option<f64> {
        Some(100.0 * self.avg? / self.peak.filter(|&peak| peak > 0.0)?)
    }

    /// Whether it is impossible, by more than a rounding error.
    pub fn is_above_peak(&self) -> bool {
        self.percent_of_peak() > Some(100.5)
    }
}

/// What is known of a kernel at one size whose counters took turns in a recording.
#[derive(Clone, Copy, Debug)]
pub struct Rotated {
    /// The work-items of its grid, if the kernel was counted with other grids too.
    pub grid: Option<i64>,
    /// The work-items of a workgroup, if the kernel was counted with other workgroups too.
    pub workgroup: Option<i64>,
    /// Its LDS, if the kernel was counted with other amounts too.
    pub lds_bytes: Option<i64>,
    /// Its launches at this size that were not counted.
    pub uncounted: Launches,
}

/// All that the counters show of one kernel, or of some of its dispatches if they are not all alike.
#[derive(Clone, Debug)]
pub struct KernelMetrics {
    /// Demangled.
    pub name: String,
    /// How many were counted.
    pub dispatches: u64,
    /// How long they took.
    pub total_ns: f64,
    /// Whether other dispatches of the kernel took a very different time, and are judged apart.
    pub is_split: bool,
    /// In a recording, which counts only some launches, what tells these apart and what was not counted.
    pub rotated: Option<Rotated>,
    /// What limits it.
    pub diagnosis: Diagnosis,
    /// Its place on the roofline.
    pub point: Point,
    /// Its row among the mean counts.
    row: usize,
    /// One for each of the plan's instances.
    values: Vec<Value>,
}

impl KernelMetrics {
    /// How long a dispatch took, if they were timed.
    pub fn mean_ns(&self) -> Option<f64> {
        (self.total_ns > 0.0).then(|| self.total_ns / self.dispatches as f64)
    }

    /// How long all its launches took, counted or not, which is how much it matters.
    pub fn weight_ns(&self) -> f64 {
        self.total_ns + self.rotated.map_or(0.0, |rotated| rotated.uncounted.total_ns)
    }

    /// Its value for one line.
    pub fn value(&self, line: &Line) -> Value {
        self.values[line.instance]
    }
}

/// The metrics of a run.
#[derive(Clone, Debug)]
pub struct Metrics {
    /// The GPU, as it was taken to be.
    pub machine: Machine,
    /// The metrics that were asked for.
    pub selection: Selection,
    /// What counts are divided by, as it was asked for.
    pub normalisation: Normalisation,
    /// Longest first.
    pub kernels: Vec<KernelMetrics>,
    by_name: FxHashMap<String, usize>,
    plan: Plan,
    means: Columns<'static>,
}

impl Metrics {
    /// Those that were asked for, in the order of rocprof-compute's tables.
    pub fn lines(&self) -> &[Line] {
        &self.plan.lines
    }

    /// The definition behind a line, with its unit as normalised.
    pub fn metric(&self, line: &Line) -> &Metric {
        self.plan.metric(line.instance)
    }

    /// The counters and other figures that a line needs, and that the input lacks for this kernel.
    pub fn lacks(&self, kernel: &KernelMetrics, line: &Line) -> Vec<String> {
        let lacks = || self.plan.lacks(line.instance, &self.means, kernel.row, &self.machine);
        if kernel.value(line).avg.is_some() { Vec::new() } else { lacks() }
    }

    /// By its demangled name. Of a kernel that is split, it is the entry with the most time.
    pub fn kernel(&self, name: &str) -> Option<&KernelMetrics> {
        self.by_name.get(name).map(|&place| &self.kernels[place])
    }

    /// What a count is shown as if it is 1 in each of the kernel's waves.
    pub(crate) fn one_for_each_wave(&self, kernel: &KernelMetrics) -> Option<f64> {
        let avg = |id| self.named(kernel, id).avg;
        match self.normalisation {
            Normalisation::PerKernel => kernel.diagnosis.waves,
            Normalisation::PerWave => Some(1.0),
            Normalisation::PerCycle => Some(kernel.diagnosis.waves? / avg("kernel.cycles")?),
            Normalisation::PerSecond => {
                Some(1e9 * kernel.diagnosis.waves? / avg("kernel.duration")?)
            }
        }
    }

    /// A kernel's metric by its id, whether or not it was asked for.
    pub fn named(&self, kernel: &KernelMetrics, id: &str) -> Value {
        self.plan.find(id).map(|instance| kernel.values[instance]).unwrap_or_default()
    }
}

/// The metrics of `run`, if any kernel that passes `filter` has counters.
pub fn explain(
    run: &Run,
    filter: &Filter,
    request: &Request,
    warnings: &mut Vec<String>,
) -> Result<Option<Metrics>, MetricsError> {
    let matrices = matrices::of(run, filter, warnings)?;
    if matrices.is_empty() && request.selection.is_given() {
        return Err(MetricsError::NoCounters);
    }
    let mut tally = Tally::new(&matrices, filter, request, warnings);
    let Some(gpu) = tally.gpu.take() else { return Ok(None) };
    let mut means = tally.means();
    let machine = Machine::settle(&gpu, &matrices, &request.overrides, warnings);
    let plan = Plan::new(request, &machine, &means, warnings)?;
    let values = tally.values(&plan, &machine, &mut means);

    let mut kernels = Vec::new();
    for (row, (group, values)) in tally.groups.drain(..).zip(values).enumerate() {
        let named = |id: &str| plan.find(id).map(|instance| values[instance]).unwrap_or_default();
        let lacks =
            |id: &str| plan.find(id).map(|metric| plan.lacks(metric, &means, row, &machine));
        let point = Point::of(&named, &machine);
        let doubt = group.doubt();
        let tally::Group { name, dispatches, total_ns, is_split, rotated, .. } = group;
        let diagnosis = Diagnosis::of(&named, &lacks, &point, &machine, doubt);
        kernels.push(KernelMetrics {
            name,
            dispatches,
            total_ns,
            is_split,
            rotated,
            diagnosis,
            point,
            row,
            values,
        });
    }
    kernels
        .sort_by(|a, b| b.weight_ns().total_cmp(&a.weight_ns()).then_with(|| a.name.cmp(&b.name)));
    let mut by_name = FxHashMap::default();
    for (place, kernel) in kernels.iter().enumerate() {
        by_name.entry(kernel.name.clone()).or_insert(place);
    }
    let (selection, normalisation) = (request.selection.clone(), request.normalisation);
    let metrics = Metrics { machine, selection, normalisation, kernels, by_name, plan, means };
    // A recording has its witness to say whether launches are alike.
    let is_imported = matrices.iter().any(|counted| counted.uncounted.is_none());
    warnings.extend(warnings::about(&metrics, tally.has_gaps && is_imported));
    Ok(Some(metrics))
}
