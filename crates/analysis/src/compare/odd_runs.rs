//! Leaving out a run that something else on the machine disturbed.

use super::estimate::median;
use super::kind::Kind;
use super::profile::Profile;
use super::side::Side;

/// A side needs this many runs for one of them to stand out.
const MIN_RUNS: usize = 4;
/// A run is odd if it is this many median deviations above its side's median, and 5% at least.
const SLOW_DEVIATIONS: f64 = 4.0;
const SLOW_DISTANCE: f64 = 0.05;
/// Other work on a machine only ever slows a run, so a quick one has to be this much farther out.
const QUICK_FACTOR: f64 = 2.5;
/// With fewer samples, CPU time is too coarse to tell.
const MIN_SAMPLES: u64 = 100;

/// The figures by which a run can be odd.
const FIGURES: [fn(&Profile) -> Option<f64>; 4] = [
    |run| Some(run.steps.as_ref()?.times().mean()),
    |run| run.wall_ns.or(Some(run.in_regions.0 as f64)).filter(|_| !run.is_window),
    |run| Some(run.sum(Kind::Kernel)?.ns).filter(|_| !run.is_window),
    |run| {
        Some(run.sum(Kind::Function)?.ns).filter(|_| !run.is_window && run.samples >= MIN_SAMPLES)
    },
];

/// How far each of a side's runs is above their median, as logarithms.
fn distances(side: &Side, figure: fn(&Profile) -> Option<f64>) -> Option<Vec<f64>> {
    let logarithm = |run| figure(run).filter(|&value| value > 0.0).map(f64::ln);
    let logarithms: Vec<_> = side.profiles.iter().map(logarithm).collect::<Option<_>>()?;
    let middle = median(logarithms.clone()).filter(|_| side.runs() >= MIN_RUNS)?;
    Some(logarithms.iter().map(|value| value - middle).collect())
}

/// Leaves out at most one run of each side, whole, so that its rows still add up to its totals.
pub fn leave_out(sides: &mut [Side]) {
    let mut odd_runs = vec![None; sides.len()];
    for figure in FIGURES {
        let by_side: Vec<_> = sides.iter().map(|side| distances(side, figure)).collect();
        // The sides share one measure of noise, as a few runs alone can agree closely by luck.
        let all = by_side.iter().flatten().flatten().map(|gap| gap.abs()).filter(|&gap| gap > 0.0);
        let all: Vec<_> = all.collect();
        let usual = if all.len() < MIN_RUNS - 1 { None } else { median(all) };
        let limit = (SLOW_DEVIATIONS * usual.unwrap_or(0.0)).max(SLOW_DISTANCE);
        for (odd_run, distances) in odd_runs.iter_mut().zip(by_side) {
            let weighed = distances.into_iter().flatten().map(|gap| gap.max(-gap / QUICK_FACTOR));
            let farthest = weighed.enumerate().max_by(|a, b| a.1.total_cmp(&b.1));
            if let Some((run, _)) = farthest.filter(|&(_, distance)| distance > limit) {
                odd_run.get_or_insert(run);
            }
        }
    }
    for (side, odd_run) in sides.iter_mut().zip(odd_runs) {
        if let Some(run) = odd_run {
            side.profiles.remove(run);
            side.left_out += 1;
        }
    }
}
