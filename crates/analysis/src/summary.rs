//! Where a run's time went.

use latchprof_run::{Error, EventKind, Origin, PerKind, Run, Selection};
use rayon::prelude::*;

use crate::metrics::Metrics;
use crate::{
    Activity, BusySplit, CallSites, Callers, Doubt, Filter, Function, HostCopies, IdleCause,
    KernelResources, LongGap, MemoryUse, Operators, Probes, ProcessUse, Ranks, RegionTree,
    RegionUse, Share, SharedCores, Steps, Timed, Totals, UnevenTeam, WallTime,
};

/// Everything that a report shows.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// What the first process ran.
    pub command: Vec<String>,
    /// The part of the run that the figures are of.
    pub selection: Selection,
    /// How it was recorded.
    pub origin: Origin,
    /// The signal that a launched program died of.
    pub exit_signal: Option<String>,
    /// How long a flight recorder had run before the stretch that it kept.
    pub dropped_ns: u64,
    /// What ended a flight recording, such as `a gap on GPU 2`.
    pub trigger: Option<String>,
    /// Whether GPU work would have been seen.
    pub gpu_traced: bool,
    /// What each process did.
    pub each_process: Vec<ProcessUse>,
    /// How the job's ranks compare.
    pub ranks: Ranks,
    /// Each place that communicates with other ranks, with the longest total first.
    pub collectives: Vec<crate::CollectiveUse>,
    /// When each rank waited at those places, and for whom.
    pub waits_over_time: Option<crate::WaitsOverTime>,
    /// The messages between each pair of ranks, with the most bytes first.
    pub traffic: Vec<crate::Traffic>,
    /// How many times the command was run.
    pub repeats: usize,
    /// The time recorded, summed over repeats. Summaries and PAPI's files do not have it.
    pub wall_ns: Option<u64>,
    /// The passes of the job's main loop, if it has one.
    pub steps: Option<Steps>,
    /// Those that did any work.
    pub gpus: Vec<GpuUse>,
    /// For each kind of event, its rows by name, with the largest total first.
    pub events: PerKind<Vec<Timed>>,
    /// What its kernels take of a GPU.
    pub resources: KernelResources,
    /// The GPU memory of each process on each GPU, with the highest peak first.
    pub memory: Vec<MemoryUse>,
    /// The regions by name, with the largest total first.
    pub regions: Vec<RegionUse>,
    /// Regions by path, without those of which only statistics are known.
    pub region_tree: RegionTree,
    /// PyTorch's operators, which are among the regions too.
    pub operators: Operators,
    /// From where the traced functions are called.
    pub call_sites: CallSites,
    /// What hardware counters show. [`summarize`] leaves it to [`crate::metrics::explain`].
    pub metrics: Option<Metrics>,
    /// What probes found in kernels.
    pub probes: Probes,
    /// The roofline that probes gave, and what they cost.
    pub probed_work: crate::ProbedWork,
    /// Where the GPUs' waves were sampled.
    pub pc_samples: crate::PcSamples,
    /// What the user's own probes found.
    pub measures: crate::Measures,
    /// Where its threads ran and waited, and what had not ended.
    pub wall_time: WallTime,
    /// Most samples of their own first.
    pub functions: Vec<Function>,
    /// Who calls the functions that were asked for. [`summarize`] leaves it to [`Callers::of`].
    pub callers: Option<Callers>,
    /// The teams of threads whose work is uneven, the costliest first.
    pub uneven_teams: Vec<UnevenTeam>,
    /// Threads that take turns on the cores to which they are bound.
    pub shared_cores: Option<SharedCores>,
    /// The large copies between hosts and their GPUs.
    pub host_copies: HostCopies,
    /// How many samples there are.
    pub samples: u64,
    /// How many readings of Python's stacks the figures of its functions rest on.
    pub python_readings: u64,
    /// The processor time that they stand for.
    pub sampled_ns: u64,
    /// Events and samples that were dropped.
    pub lost_events: u64,
    /// Whether those are enough to change counts and totals.
    pub has_losses: bool,
    /// What qualifies the figures, or explains why some are missing.
    pub warnings: Vec<String>,
}

impl Summary {
    /// The kernels by name, with the largest total first.
    pub fn kernels(&self) -> &[Timed] {
        &self.events[EventKind::Kernel]
    }
}

/// How one GPU spent the time in which it was watched.
#[derive(Clone, Debug)]
pub struct GpuUse {
    /// The machine that it is in.
    pub host: String,
    /// Its number there.
    pub id: i64,
    /// Its architecture.
    pub name: Option<String>,
    /// How many CUs it has.
    pub compute_units: Option<f64>,
    /// With at least one kernel or copy running.
    pub busy_ns: u64,
    /// What it was busy with.
    pub split: BusySplit,
    /// With none.
    pub idle_ns: u64,
    /// The part of that before the first work after an attach. Work queued earlier is never seen,
    /// so may have been running.
    pub unsure_ns: u64,
    /// How many of its kernels have no time, and so count as idle time.
    pub untimed_kernels: u64,
    /// They add up to the idle time, unless many kernels have no time. Longest first.
    pub idle_causes: Vec<IdleCause>,
    /// The part of those from before its first work, and from after the last of a program that exited.
    pub(crate) causes_at_edges: Vec<IdleCause>,
    /// Each length that the gaps between its work have, with their number, the shortest first.
    pub(crate) gap_lengths: Vec<(f64, u64)>,
    /// The length of the usual gap between its work.
    pub median_gap_ns: Option<f64>,
    /// Longest first. There are none where the idle time is not explained.
    pub longest_gaps: Vec<LongGap>,
    /// What taints all these figures.
    pub doubt: Option<Doubt>,
}

impl GpuUse {
    /// The time in which it was watched.
    pub fn watched_ns(&self) -> u64 {
        self.busy_ns.saturating_add(self.idle_ns)
    }

    /// The part of that time in which it was busy, from 0 to 1.
    pub fn busy_fraction(&self) -> f64 {
        self.busy_ns as f64 / self.watched_ns().max(1) as f64
    }

    /// Another tool's trace lacks the work that was queued before it began. A long gap at its very
    /// start, through which later work stood in the queue, is most likely that work.
    pub(crate) fn allow_for_earlier_work(&mut self) {
        let watched_ns = self.watched_ns();
        let is_behind_earlier_work = |gap: &mut LongGap| {
            let is_queued = |cause: &IdleCause| {
                cause.activity == Activity::Queued && cause.duration_ns >= gap.duration_ns / 10 * 9
            };
            gap.place.start_ns < (gap.duration_ns / 20) as i64
                && gap.duration_ns > watched_ns / 10
                && gap.causes.first().is_some_and(is_queued)
        };
        for gap in self.longest_gaps.extract_if(.., is_behind_earlier_work) {
            self.unsure_ns = self.unsure_ns.saturating_add(gap.duration_ns);
        }
    }

    /// Whether enough of its idle time is unsure to change the picture.
    pub fn may_have_been_busier(&self) -> bool {
        self.unsure_ns > self.watched_ns() / 20
    }
}

/// Reads all of `run`.
pub fn summarize(run: &Run, filter: &Filter) -> Result<Summary, Error> {
    let mut totals = Totals::default();
    for shares in Share::side_by_side(&Share::plan(run)?) {
        let each = Vec::from_par_iter(shares.par_iter().map(|it| Totals::of(run, it, filter)));
        for own in each {
            totals.merge(own?);
        }
    }
    Ok(Summary { selection: run.selection().clone(), ..totals.finish(filter) })
}
