//! Making runs that cover unlike stretches of their programs comparable.

use std::collections::BTreeMap;

use super::entry::Entry;
use super::kind::Kind;
use super::profile::Profile;
use super::side::Side;
use crate::steps::Series;

/// A window needs this many calls for their pace to mean something.
const MIN_CALLS: u64 = 20;
/// Two windows do the same kind of work if each name's share of the calls agrees this closely.
const MIX_TOLERANCE: f64 = 0.1;
/// Names with less of the calls, and less of the time, do not count in that.
const MAJOR_SHARE: f64 = 0.02;

/// What the times of a comparison are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// Each run is all of its program.
    WholeRun,
    /// One step, as the runs are windows with steps in them.
    Step,
    /// As many calls of this kind as the baseline made, as the windows make the same mix of them.
    Calls(Kind),
    /// One second, as nothing in the windows shows how much work they did.
    Second,
}

/// A basis, and how far the edges of the windows can have moved a figure on it.
#[derive(Clone, Copy, Debug)]
pub struct Footing {
    pub basis: Basis,
    pub bias: f64,
}

fn calls(run: &Profile, kind: Kind) -> u64 {
    run.of_kind(kind).values().map(Entry::calls).fold(0, u64::saturating_add)
}

/// The counts of the names that matter in a run.
fn major_calls(run: &Profile, kind: Kind) -> BTreeMap<&str, u64> {
    let (all_calls, all_ns) = (calls(run, kind) as f64, run.sum(kind).unwrap_or_default().ns);
    let is_major = |entry: &Entry| {
        entry.calls() as f64 >= MAJOR_SHARE * all_calls
            || entry.own_ns() >= Some(MAJOR_SHARE * all_ns)
    };
    let major = run.of_kind(kind).iter().filter(|(_, entry)| is_major(entry));
    major.map(|(name, entry)| (name.as_str(), entry.calls())).collect()
}

/// Whether `other` calls each of `run`'s major names as often, for its number of calls.
fn has_mix_of(other: &Profile, run: &Profile, kind: Kind) -> bool {
    let scale = calls(other, kind) as f64 / calls(run, kind) as f64;
    major_calls(run, kind).into_iter().all(|(name, count)| {
        let expected = count as f64 * scale;
        let found = other.of_kind(kind).get(name).map_or(0, Entry::calls) as f64;
        // A window can gain or lose one call at an edge.
        (found - expected).abs() <= MIX_TOLERANCE * expected + scale.max(1.0)
    })
}

/// How many steps a run covers, and the error of that as a fraction.
fn steps_covered(run: &Profile) -> Option<(f64, f64)> {
    let (steps, wall_ns) = (run.steps.as_ref()?, run.wall_ns?);
    let count = steps.durations.count() as f64;
    let period_ns = if count > 1.0 { steps.periods.mean() } else { steps.durations.mean() };
    let fitting = Some(wall_ns / period_ns).filter(|fitting| fitting.is_finite())?;
    if run.is_window {
        // An attach cuts a step at each edge, whose work is in the run though the step is not.
        Some((fitting.clamp(count, count + 2.0), 1.0 / count))
    } else {
        // What a run did before and after its steps is shared out among them.
        Some((count, (1.0 - count / fitting).max(0.0)))
    }
}

fn by_step(runs: &[&Profile]) -> Option<(Footing, Vec<f64>)> {
    let name = &runs.first()?.steps.as_ref()?.name;
    // A step of several kinds is no measure of work: one prefill can be worth a hundred decodes.
    let is_alike = |steps: &Series| steps.name == *name && steps.kinds.is_empty();
    if !runs.iter().all(|run| run.steps.as_ref().is_some_and(is_alike)) {
        return None;
    }
    let covered: Vec<_> = runs.iter().map(|run| steps_covered(run)).collect::<Option<_>>()?;
    let bias = covered.iter().map(|&(_, error)| error).fold(0.0, f64::max);
    Some((Footing { basis: Basis::Step, bias }, covered.iter().map(|&(count, _)| count).collect()))
}

fn by_calls(runs: &[&Profile], baseline: &Side) -> Option<(Footing, Vec<f64>)> {
    // Only the first kind that is there counts: a job that polls makes more calls the longer it waits.
    let kinds = [Kind::Kernel, Kind::Region, Kind::ApiCall];
    let kind = kinds.into_iter().find(|&kind| runs.iter().any(|run| calls(run, kind) > 0))?;
    let is_alike = |run: &&Profile| {
        calls(run, kind) >= MIN_CALLS
            && has_mix_of(run, runs[0], kind)
            && has_mix_of(runs[0], run, kind)
    };
    if !runs.iter().all(is_alike) {
        return None;
    }
    let rarest = runs.iter().flat_map(|run| major_calls(run, kind).into_values()).min()?;
    let usual = baseline.mean(|run| Some(calls(run, kind) as f64))?;
    let divisors = runs.iter().map(|run| calls(run, kind) as f64 / usual).collect();
    Some((Footing { basis: Basis::Calls(kind), bias: 1.0 / rarest as f64 }, divisors))
}

fn by_second(runs: &[&Profile]) -> (Footing, Vec<f64>) {
    let seconds = runs.iter().map(|run| run.wall_ns.map_or(1.0, |ns| ns / 1e9));
    (Footing { basis: Basis::Second, bias: 0.0 }, seconds.collect())
}

/// Chooses the basis, and gives each run its divisor.
pub fn settle(sides: &mut [Side]) -> Footing {
    let runs: Vec<_> = sides.iter().flat_map(|side| &side.profiles).collect();
    let step_count = |run: &&Profile| run.steps.as_ref().map(|steps| steps.durations.count());
    let chosen = if runs.iter().any(|run| run.is_window) {
        let by_work = by_step(&runs).or_else(|| by_calls(&runs, &sides[0]));
        Some(by_work.unwrap_or_else(|| by_second(&runs)))
    } else if sides.iter().any(Side::is_import)
        && runs.iter().any(|run| step_count(run) != step_count(&runs[0]))
    {
        // Other tools do not say whether they watched all of a program, and PyTorch's seldom does.
        by_step(&runs)
    } else {
        None
    };
    let Some((footing, divisors)) = chosen else {
        return Footing { basis: Basis::WholeRun, bias: 0.0 };
    };
    for (run, divisor) in sides.iter_mut().flat_map(|side| &mut side.profiles).zip(divisors) {
        run.divisor = divisor;
    }
    footing
}
