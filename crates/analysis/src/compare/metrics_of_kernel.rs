//! A kernel's metrics, to compare. They are paired by id, so across GPUs too.

use latchprof_metrics::Metric;

use super::metrics::{Gathered, MetricsOfRow, Subject};
use super::side::Side;
use crate::metrics::{KernelMetrics, Metrics, Value};

/// A move of less than this share of a metric's peak says little, however large in itself.
const SLIGHT_SHARE_OF_PEAK: f64 = 0.01;
/// A count that moves by less than this in each wave says little.
const SLIGHT_COUNT_IN_WAVE: f64 = 1.0;

fn slight(metrics: &Metrics, kernel: &KernelMetrics, metric: &Metric, value: Value) -> f64 {
    match value.peak.or((metric.unit == "%").then_some(100.0)) {
        Some(peak) => SLIGHT_SHARE_OF_PEAK * peak,
        None if metric.is_count => {
            SLIGHT_COUNT_IN_WAVE * metrics.one_for_each_wave(kernel).unwrap_or(0.0)
        }
        None => 0.0,
    }
}

/// `names` are the kernel's on each side.
pub fn of(sides: &[Side], names: &[Option<&str>], noise_floor: f64) -> Option<MetricsOfRow> {
    let found: Vec<Vec<_>> = (sides.iter().zip(names))
        .map(|(side, &name)| {
            side.metrics.iter().filter_map(|run| Some((run, run.kernel(name?)?))).collect()
        })
        .collect();
    let are_selected = found[0].first()?.0.selection.is_given();
    found[1..].iter().flatten().next()?;

    let mut gathered = Gathered::new(sides.len());
    for (side, &(metrics, kernel)) in
        found.iter().enumerate().flat_map(|(side, runs)| runs.iter().map(move |run| (side, run)))
    {
        for line in metrics.lines().iter().filter(|line| !line.is_repeated) {
            let (metric, value) = (metrics.metric(line), kernel.value(line));
            if value.avg.is_some() && (are_selected || !metric.is_rounded && line.channel.is_none())
            {
                let (name, unit, better) = (&*metric.name, &*metric.unit, metric.better);
                let slight = slight(metrics, kernel, metric, value);
                gathered.add(side, Subject { id: &line.id, name, unit, better }, value, slight);
            }
        }
    }
    let bounds = found.iter().map(|runs| Some(runs.first()?.1.diagnosis.bound)).collect();
    Some(MetricsOfRow { bounds, rows: gathered.rows(noise_floor), are_selected })
}
