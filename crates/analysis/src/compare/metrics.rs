//! How the metrics of a kernel or a region moved.

use std::collections::BTreeMap;

use latchprof_metrics::Better;

use super::estimate::{Estimate, Spread};
use super::judgement::{ERROR_RATE, SMALLEST_CHANGE, reach};
use crate::metrics::{Bound, Value};

/// What the evidence shows of a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricVerdict {
    /// It moved, in the direction that is good.
    Better,
    /// In the other.
    Worse,
    /// It moved, and neither direction is good in itself.
    Changed,
    /// Any change is within the noise floor.
    Same,
    /// None of those can be said.
    Unsure,
    /// The baseline does not have it.
    New,
    /// Only the baseline has it.
    Gone,
}

/// One side's metric against the baseline's.
#[derive(Clone, Debug)]
pub struct MetricChange {
    /// Its average on that side.
    pub value: Option<f64>,
    /// `None` also if the baseline's is zero and this is not.
    pub change: Option<f64>,
    /// The 95% intervals of one row's metrics hold together.
    pub interval: Option<(f64, f64)>,
    /// What follows from the interval.
    pub verdict: MetricVerdict,
    /// Whether it moved by more than noise, or may have, and by enough to matter.
    pub is_notable: bool,
}

/// One metric of one kernel or region.
#[derive(Clone, Debug)]
pub struct MetricRow {
    /// The metric's id, which does not depend on the GPU.
    pub id: String,
    /// For people.
    pub name: String,
    /// As normalised.
    pub unit: String,
    /// Its average in the baseline.
    pub baseline: Option<f64>,
    /// One for each other side.
    pub against: Vec<MetricChange>,
}

/// What the counters say of one kernel or region on every side.
#[derive(Clone, Debug)]
pub struct MetricsOfRow {
    /// What limits a kernel on each side, the baseline first.
    pub bounds: Vec<Option<Bound>>,
    /// The notable ones first, and those that moved most before the rest.
    pub rows: Vec<MetricRow>,
    /// Whether the user chose them.
    pub are_selected: bool,
}

/// A metric in each of a side's runs.
#[derive(Clone, Default)]
struct Sample {
    runs: Vec<Value>,
    /// The least move that matters.
    slight: f64,
}

impl Sample {
    fn has_negative(&self) -> bool {
        self.runs.iter().any(|run| run.min.or(run.avg).is_some_and(|least| least < 0.0))
    }

    /// With repeats the run is the unit, and without them the dispatch or the pass.
    fn estimate(&self) -> Option<Estimate> {
        let averages: Vec<_> = self.runs.iter().filter_map(|run| run.avg).collect();
        let mean = averages.iter().copied().reduce(|a, b| a + b)? / averages.len() as f64;
        let (variance, count) = match self.runs[..] {
            [only] => (only.deviation.map(|deviation| deviation.powi(2)), only.dispatches as f64),
            _ => {
                let squares: f64 = averages.iter().map(|value| (value - mean).powi(2)).sum();
                (Some(squares / (averages.len() - 1) as f64), averages.len() as f64)
            }
        };
        let spread =
            |variance| Spread { variance: variance / count, degrees_of_freedom: count - 1.0 };
        Some(Estimate { value: mean, spread: variance.map(spread) })
    }
}

fn judge(
    better: Option<Better>,
    [old, new]: [&Sample; 2],
    tested: usize,
    noise_floor: f64,
) -> MetricChange {
    let (before, after) = (old.estimate(), new.estimate());
    let value = after.map(|after| after.value);
    let mut compared = MetricChange {
        value,
        change: None,
        interval: None,
        verdict: MetricVerdict::Unsure,
        is_notable: false,
    };
    let (before, after) = match (before, after) {
        (Some(before), Some(after)) => (before, after),
        (None, Some(_)) => return MetricChange { verdict: MetricVerdict::New, ..compared },
        (Some(_), None) => return MetricChange { verdict: MetricVerdict::Gone, ..compared },
        (None, None) => return compared,
    };
    let (difference, size) = (after.minus(before), before.value.abs());
    let relative =
        |amount: f64| if amount == 0.0 { Some(0.0) } else { (size > 0.0).then(|| amount / size) };
    let (distance, floor) = (difference.value.abs(), noise_floor.max(SMALLEST_CHANGE) * size);
    compared.change = relative(difference.value);
    let sampling =
        difference.spread.map(|Spread { variance, degrees_of_freedom }| match variance {
            0.0 => 0.0,
            _ => variance.sqrt() * reach(ERROR_RATE / 2.0 / tested as f64, degrees_of_freedom),
        });
    let unseen = if old.runs.len() > 1 && new.runs.len() > 1 { 0.0 } else { noise_floor * size };
    let margin = sampling.map(|sampling| sampling.hypot(unseen));
    // A quantity that is never negative cannot fall by more than all of itself.
    let largest_fall = if old.has_negative() || new.has_negative() { f64::INFINITY } else { size };
    compared.interval = margin.and_then(|margin| {
        relative((difference.value - margin).max(-largest_fall))
            .zip(relative(difference.value + margin))
    });
    compared.verdict = match (better, difference.value > 0.0) {
        _ if distance == 0.0 && sampling.is_none() => MetricVerdict::Same,
        _ if margin.is_none_or(|margin| distance <= margin.max(SMALLEST_CHANGE * size)) => {
            let is_same = sampling.is_some_and(|sampling| distance + sampling <= floor);
            if is_same { MetricVerdict::Same } else { MetricVerdict::Unsure }
        }
        (Some(Better::Higher), true) | (Some(Better::Lower), false) => MetricVerdict::Better,
        (Some(_), _) => MetricVerdict::Worse,
        (None, _) => MetricVerdict::Changed,
    };
    // One dispatch shows no noise, so a large move is worth showing though it proves nothing.
    let stands_out = margin.map_or(distance > 2.0 * floor, |margin| distance > margin.max(floor));
    compared.is_notable = stands_out && distance > old.slight.max(new.slight);
    compared
}

/// What a metric is.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub unit: &'a str,
    pub better: Option<Better>,
}

/// The metrics of one row, as they are gathered from the runs of all sides.
pub struct Gathered<'a> {
    sides: usize,
    /// Each metric, with a sample for each side.
    by_id: BTreeMap<&'a str, (Subject<'a>, Vec<Sample>)>,
}

impl<'a> Gathered<'a> {
    pub fn new(sides: usize) -> Self {
        Self { sides, by_id: BTreeMap::new() }
    }

    /// Adds a metric's value in one run of `side`. A smaller move than `slight` does not matter.
    pub fn add(&mut self, side: usize, metric: Subject<'a>, value: Value, slight: f64) {
        let unseen = || (metric, vec![Sample::default(); self.sides]);
        let (_, samples) = self.by_id.entry(metric.id).or_insert_with(unseen);
        samples[side].runs.push(value);
        samples[side].slight = slight;
    }

    /// The metrics of a row that has no diagnosis, if the baseline and another side have any.
    pub fn without_bounds(self, noise_floor: f64) -> Option<MetricsOfRow> {
        let has_any = |side: usize| self.by_id.values().any(|(_, all)| !all[side].runs.is_empty());
        (has_any(0) && (1..self.sides).any(has_any)).then(|| MetricsOfRow {
            bounds: vec![None; self.sides],
            rows: self.rows(noise_floor),
            are_selected: false,
        })
    }

    /// The notable ones first, and those that moved most before the rest.
    pub fn rows(self, noise_floor: f64) -> Vec<MetricRow> {
        let tested = self.by_id.len();
        let row = |(id, (metric, samples)): (&str, (Subject, Vec<Sample>))| MetricRow {
            id: id.into(),
            name: metric.name.into(),
            unit: metric.unit.into(),
            baseline: samples[0].estimate().map(|estimate| estimate.value),
            against: samples[1..]
                .iter()
                .map(|other| judge(metric.better, [&samples[0], other], tested, noise_floor))
                .collect(),
        };
        let mut rows: Vec<_> = self.by_id.into_iter().map(row).collect();
        // Halving is as large a move as doubling, and a move from zero is no larger than one to it.
        let moved = |row: &MetricRow| {
            let each = row.against.iter().filter_map(|other| {
                let (old, new) = row.baseline.zip(other.value)?;
                let share = (new - old).abs() / old.abs().max(new.abs()).max(f64::MIN_POSITIVE);
                Some(share + if other.is_notable { 4.0 } else { 1.0 })
            });
            each.fold(0.0, f64::max)
        };
        rows.sort_by(|a, b| moved(b).total_cmp(&moved(a)));
        rows
    }
}
