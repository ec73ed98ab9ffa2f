//! The runs that stand for one version of a program.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use latchprof_run::{Error, Origin, PartInfo, Run, Selection};

use super::entry::Entry;
use super::folding::Folding;
use super::kind::Kind;
use super::profile::Profile;
use crate::metrics::{KernelMetrics, Metrics};
use crate::wall::wall_times;
use crate::{Filter, Histogram};

/// With more of its events lost than this share, a run's sums are too low to be judged.
const MAX_LOST_SHARE: f64 = 0.01;

/// The runs that stand for one version of a program.
pub struct Side {
    pub(super) label: String,
    pub(super) profiles: Vec<Profile>,
    pub(super) infos: Vec<PartInfo>,
    pub(super) metrics: Vec<Metrics>,
    pub(super) warnings: Vec<String>,
    /// How many runs it had that were disturbed, and are no longer among the profiles.
    pub(super) left_out: usize,
    pub(super) only_kernels: bool,
    pub(super) selection: Selection,
    folding: Arc<Folding>,
}

impl Side {
    /// A side with no runs yet. A filter leaves out all but kernels.
    pub fn new(label: String, filter: &Filter) -> Self {
        Self {
            label,
            profiles: Vec::new(),
            infos: Vec::new(),
            metrics: Vec::new(),
            warnings: Vec::new(),
            left_out: 0,
            only_kernels: filter.narrows(),
            selection: Selection::default(),
            folding: Arc::default(),
        }
    }

    /// Folds the names of the runs that are added from now on.
    pub fn fold(&mut self, folding: &Arc<Folding>) {
        self.warnings.extend(folding.warnings());
        self.folding = folding.clone();
    }

    /// What the counters show of the kernel `name`, in the first run that has it.
    pub fn counted(&self, name: &str) -> Option<(&Metrics, &KernelMetrics)> {
        self.metrics.iter().find_map(|run| Some((run, run.kernel(name)?)))
    }

    /// The durations of a row on two sides, in the same bins.
    pub fn histograms(kind: Kind, sides: [(&Self, &str); 2]) -> Option<[Histogram; 2]> {
        let all = sides.map(|(side, name)| {
            Vec::from_iter(side.entries(kind, name).into_iter().flat_map(Entry::durations))
        });
        let extremes = all.iter().flatten().map(|durations| durations.extremes());
        let range = extremes.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
        Some(all.map(|of_side| {
            let mut histogram = Histogram::over(range);
            of_side.into_iter().for_each(|durations| histogram.add(durations));
            histogram
        }))
    }

    /// Adds what the counters of one of its runs show.
    pub fn add_metrics(&mut self, metrics: Metrics, warnings: Vec<String>) {
        self.warnings.extend(warnings);
        self.metrics.push(metrics);
    }

    /// Adds each of `run`'s repeats as a run of its own.
    pub fn add(&mut self, run: &Run, filter: &Filter) -> Result<(), Error> {
        let (mut repeats, mut infos) = (BTreeMap::<u32, Profile>::new(), Vec::new());
        for part in run.parts() {
            let part = part?;
            let new = || Profile { folding: self.folding.clone(), ..Profile::default() };
            repeats.entry(part.info.repeat).or_insert_with(new).add(&part, filter)?;
            infos.push(part.info);
        }
        self.selection = run.selection().clone();
        let wall_ns = wall_times(&infos).by_repeat;
        for (repeat, profile) in &mut repeats {
            let infos = || infos.iter().filter(|info| info.repeat == *repeat);
            // A launched program has no status if it outlived the recording.
            profile.is_window |= infos()
                .all(|info| info.origin == Origin::Launch && info.exit_status.is_none())
                && infos().any(|info| info.pid.is_some() && !info.command.is_empty());
            profile.wall_ns = wall_ns.get(repeat).filter(|&&ns| ns > 0).map(|&ns| ns as f64);
            profile.divisor = 1.0;
            profile.entries[Kind::Region as usize].values_mut().for_each(Entry::finish_counts);
        }
        if repeats.values().any(|profile| profile.is_window) {
            for part in run.parts() {
                let part = part?;
                repeats.entry(part.info.repeat).or_default().add_activity(&part)?;
            }
        }
        self.profiles.extend(repeats.into_values());
        self.infos.extend(infos);
        Ok(())
    }

    /// Says that its runs were recorded in turns with those of the other `sides - 1` sides, and
    /// that its own turn was number `place` in each round.
    pub fn took_turns(&mut self, place: usize, sides: usize) {
        for (round, profile) in self.profiles.iter_mut().enumerate() {
            profile.turn = Some(round * sides + place);
        }
    }

    /// The name of the step in its first run. Of several kinds of step, it is the commonest.
    pub fn step(&self) -> Option<&str> {
        Some(&self.profiles.first()?.steps.as_ref()?.commonest_kind().name)
    }

    /// The name by which other runs can be asked for the same step, if its regions have that name.
    pub fn step_to_follow(&self) -> Option<&str> {
        let steps = self.profiles.first()?.steps.as_ref()?;
        (!steps.is_named_by_kind).then_some(&steps.name)
    }

    pub(super) fn runs(&self) -> usize {
        self.profiles.len()
    }

    pub(super) fn is_import(&self) -> bool {
        self.infos.iter().any(|info| info.origin == Origin::Import)
    }

    /// The status of a program that failed.
    pub(super) fn failure(&self) -> Option<i32> {
        self.infos.iter().filter_map(|info| info.exit_status).find(|&status| status != 0)
    }

    /// Whether a run lost so much that its sums of this kind are too low.
    pub(super) fn has_lost(&self, kind: Kind) -> bool {
        self.profiles.iter().any(|run| {
            let calls = || {
                let entries = run.entries.iter().flat_map(BTreeMap::values);
                entries.map(Entry::calls).fold(0, u64::saturating_add)
            };
            match kind {
                Kind::Function => run.lost_samples as f64 > MAX_LOST_SHARE * run.samples as f64,
                _ => {
                    run.lost_events > 0 && run.lost_events as f64 > MAX_LOST_SHARE * calls() as f64
                }
            }
        })
    }

    /// Whether any of its kernels was launched by an operator of PyTorch's.
    pub(super) fn has_operators(&self) -> bool {
        self.profiles.iter().any(|run| run.operators.launching().next().is_some())
    }

    /// Whether a kernel that ran had a probe.
    pub fn has_probes(&self) -> bool {
        self.profiles.iter().any(|profile| {
            profile.probes.0.iter().any(|(name, kernel)| {
                kernel.probe.is_some() && profile.of_kind(Kind::Kernel).contains_key(name)
            })
        })
    }

    /// Whether it was recorded with hardware counters, which make the host and other queues wait.
    pub(super) fn has_counted_launches(&self) -> bool {
        self.profiles.iter().any(|profile| profile.has_counted_launches)
    }

    /// Whether a row's time includes that of probes or counters. The host may have waited for any kernel.
    pub(super) fn is_probed(&self, kind: Kind, name: &str) -> bool {
        match kind {
            Kind::Kernel => self.profiles.iter().any(|run| run.probes.probe_of(name).is_some()),
            Kind::Copy => false,
            Kind::ApiCall | Kind::Region | Kind::Function => {
                self.has_probes() || self.has_counted_launches()
            }
        }
    }

    pub(super) fn names(&self, kind: Kind) -> BTreeSet<&str> {
        let names = self.profiles.iter().flat_map(|profile| profile.of_kind(kind).keys());
        names.map(String::as_str).collect()
    }

    pub(super) fn has_any(&self, kind: Kind) -> bool {
        self.profiles.iter().any(|profile| !profile.of_kind(kind).is_empty())
    }

    /// From each run that has it.
    pub(super) fn entries(&self, kind: Kind, name: &str) -> Vec<&Entry> {
        self.profiles.iter().filter_map(|profile| profile.of_kind(kind).get(name)).collect()
    }

    /// Whether it would have rows of this kind if the program had made any.
    pub(super) fn records(&self, kind: Kind) -> bool {
        let mut recorded = self.infos.iter().filter(|info| info.origin != Origin::Import);
        let is_watched = match kind {
            _ if self.only_kernels && kind != Kind::Kernel => false,
            Kind::Kernel | Kind::ApiCall | Kind::Copy => recorded.any(|info| info.gpu_traced),
            Kind::Function => recorded.any(|info| info.sample_period_ns.is_some()),
            Kind::Region => false,
        };
        is_watched || self.has_any(kind)
    }

    /// The mean of a figure over its runs, if all have it.
    pub(super) fn mean(&self, figure: impl Fn(&Profile) -> Option<f64>) -> Option<f64> {
        let sum: f64 = self.profiles.iter().map(figure).sum::<Option<f64>>()?;
        // The sum of nothing is -0.0.
        (self.runs() > 0).then(|| sum / self.runs() as f64 + 0.0)
    }

    /// The time of all rows of a kind in one run.
    pub(super) fn mean_ns(&self, kind: Kind) -> f64 {
        self.mean(|profile| Some(profile.sum(kind)?.ns)).unwrap_or(0.0)
    }
}
