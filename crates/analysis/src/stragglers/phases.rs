//! Finding the collectives to which the same ranks keep coming late.
//!
//! Some rank is last at every collective, even in a balanced job. So the collectives are grouped in
//! several ways that do not look at who was late, and a group is a phase only if its late ranks
//! are too steady to be chance.

use std::collections::BTreeMap;

use latchprof_run::Name;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::matching::Collective;
use super::{Lateness, MIN_MAX_OVER_MEAN, mean};

/// The chance that one grouping makes a phase out of noise.
const FALSE_ALARMS: f64 = 1e-4;
/// Once one rank is surely late, others are listed beside it at this level.
const COMPANION_LEVEL: f64 = 0.01;
const MIN_COLLECTIVES: usize = 3;
/// A t-test is too hopeful about fewer collectives than this, if lateness comes in rare pauses.
const FEW_COLLECTIVES: usize = 8;
/// A step with up to this many collectives of one name is taken apart.
const MAX_PERIOD: u64 = 32;
/// A busy machine slows one rank for a while, so a stretch of the run needs more to be a phase.
const MIN_MAX_OVER_MEAN_OF_STRETCH: f64 = 1.5;

/// Some collectives, and the ranks that come late to them.
pub struct Phase<'a> {
    pub collectives: Vec<&'a Collective>,
    pub lateness: Lateness,
    /// Each rank's time before them that was not spent waiting.
    pub work_ns: Vec<f64>,
}

impl<'a> Phase<'a> {
    /// The name that all its collectives have, if they have one.
    pub fn name(&self) -> Option<Name> {
        let name = self.collectives[0].arrivals[0].name;
        self.collectives.iter().all(|other| other.arrivals[0].name == name).then_some(name)
    }

    /// `level` is the chance of a false alarm that is allowed for each rank.
    fn among(collectives: Vec<&'a Collective>, level: f64) -> Option<Self> {
        if collectives.len() < MIN_COLLECTIVES {
            return None;
        }
        let sums = |value: &dyn Fn(&Collective, usize) -> f64| -> Vec<f64> {
            let of_rank =
                |rank| collectives.iter().map(|each| each.weight * value(each, rank)).sum();
            (0..collectives[0].arrivals.len()).map(of_rank).collect()
        };
        let mean_waits: Vec<_> = collectives.iter().map(|each| each.mean_wait_ns()).collect();
        let chance = |rank: usize| {
            let each = collectives.iter().zip(&mean_waits);
            let late_ns = Vec::from_iter(each.map(|(each, mean)| mean - each.waits_ns[rank]));
            Scatter::default().with_group(&late_ns).chance_of_mean(&late_ns)
        };
        let behind_ns = sums(&|each, rank| -each.waits_ns[rank]);
        let lateness = Lateness::of(&behind_ns, |rank| chance(rank) < COMPANION_LEVEL)?;
        if chance(lateness.latest) >= level {
            return None;
        }
        let work_ns = sums(&|each, rank| each.arrivals[rank].work_ns as f64);
        Some(Self { collectives, lateness, work_ns })
    }

    fn max_over_mean(&self) -> f64 {
        self.work_ns[self.lateness.latest] / mean(self.work_ns.iter().copied())
    }
}

/// How much later than the mean `rank` came to each of `collectives`.
fn lateness_ns(collectives: &[&Collective], rank: usize) -> Vec<f64> {
    collectives.iter().map(|each| each.mean_wait_ns() - each.waits_ns[rank]).collect()
}

/// How much values vary about the means of their groups.
#[derive(Clone, Copy, Default)]
struct Scatter {
    sum_of_squares: f64,
    degrees_of_freedom: f64,
    largest_deviation: f64,
}

impl Scatter {
    fn with_group(self, values: &[f64]) -> Self {
        let mean = mean(values.iter().copied());
        let deviations = || values.iter().map(|value| (value - mean).abs());
        Self {
            sum_of_squares: self.sum_of_squares + deviations().map(|ns| ns * ns).sum::<f64>(),
            largest_deviation: deviations().fold(self.largest_deviation, f64::max),
            degrees_of_freedom: self.degrees_of_freedom + values.len() as f64 - 1.0,
        }
    }

    /// The chance that the mean of `values` is this far above 0 if the true one is 0, by Student's
    /// t-test.
    fn chance_of_mean(self, values: &[f64]) -> f64 {
        let mean = mean(values.iter().copied());
        let variance = self.sum_of_squares / self.degrees_of_freedom;
        if mean <= 0.0 {
            return 1.0;
        }
        if variance == 0.0 {
            return 0.0;
        }
        let t = mean / (variance / values.len() as f64).sqrt();
        StudentsT::new(0.0, 1.0, self.degrees_of_freedom).map_or(1.0, |students| students.sf(t))
    }
}

/// The phases that stand out when collectives are grouped by `key`.
fn grouped<'a, K: Ord>(
    all: &'a [Collective],
    key: impl Fn(&Collective) -> K,
    min_max_over_mean: f64,
    min_late_ns: f64,
) -> Vec<Phase<'a>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    all.iter().for_each(|collective| groups.entry(key(collective)).or_default().push(collective));
    let level = FALSE_ALARMS / (groups.len() * all[0].arrivals.len()) as f64;
    // A pause of fixed length can strike one rank three times in a row, and so look steady. The
    // rank must therefore also stand out from the scatter of its lateness in all the groups.
    let mut scatters = BTreeMap::new();
    let mut stands_out = |phase: &Phase| {
        let rank = phase.lateness.latest;
        let scatter = scatters.entry(rank).or_insert_with(|| {
            let each = groups.values().map(|group| lateness_ns(group, rank));
            each.fold(Scatter::default(), |all, group| all.with_group(&group))
        });
        let late_ns = lateness_ns(&phase.collectives, rank);
        let pauses_elsewhere = scatter.largest_deviation > mean(late_ns.iter().copied()) / 2.0;
        scatter.chance_of_mean(&late_ns) < level
            && (late_ns.len() >= FEW_COLLECTIVES || !pauses_elsewhere)
    };
    // Groups with one name and the same late ranks are one phase.
    let mut joined = BTreeMap::<_, Vec<_>>::new();
    for phase in groups.values().filter_map(|group| Phase::among(group.clone(), level)) {
        if phase.max_over_mean() >= min_max_over_mean && stands_out(&phase) {
            let mut ranks = phase.lateness.ranks.clone();
            ranks.sort_unstable();
            joined.entry((phase.name(), ranks)).or_default().extend(phase.collectives);
        }
    }
    let phases = joined.into_values().filter_map(|group| Phase::among(group, COMPANION_LEVEL));
    phases.filter(|phase| phase.lateness.ns >= min_late_ns).collect()
}

/// Whether `finer` explains clearly more waiting, or as much with clearly fewer collectives.
fn says_more(finer: &[Phase], coarser: &[Phase]) -> bool {
    let late_ns = |phases: &[Phase]| phases.iter().map(|phase| phase.lateness.ns).sum::<f64>();
    let size =
        |phases: &[Phase]| phases.iter().map(|phase| phase.collectives.len()).sum::<usize>() as f64;
    let is_sharper = late_ns(finer) > 0.9 * late_ns(coarser) && size(finer) < 0.7 * size(coarser);
    late_ns(finer) > 1.25 * late_ns(coarser) || is_sharper
}

/// The phases in which some ranks are late by `min_late_ns` in all.
pub fn find<'a>(all: &'a [Collective], min_late_ns: f64) -> Vec<Phase<'a>> {
    if all.is_empty() {
        return Vec::new();
    }
    let mut best = grouped(all, |_| (), MIN_MAX_OVER_MEAN, min_late_ns);
    let mut offer = |phases: Vec<Phase<'a>>| {
        if says_more(&phases, &best) {
            best = phases;
        }
    };
    for period in 1..=MAX_PERIOD {
        let place_in_step =
            |each: &Collective| (each.arrivals[0].name, each.arrivals[0].ordinal % period);
        offer(grouped(all, place_in_step, MIN_MAX_OVER_MEAN, min_late_ns));
    }
    let preceding_work =
        |each: &Collective| (each.arrivals[0].name, each.last_to_arrive().spending.largest());
    offer(grouped(all, preceding_work, MIN_MAX_OVER_MEAN, min_late_ns));
    for stretches in [2.0, 3.0, 4.0, 8.0] {
        let stretch = |each: &Collective| (each.progress * stretches) as u8;
        offer(grouped(all, stretch, MIN_MAX_OVER_MEAN_OF_STRETCH, min_late_ns));
    }
    best
}
