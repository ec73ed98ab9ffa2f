//! Naming a straggler by how much work each rank did, where its waits name none.

use super::{
    Delay, Lateness, MIN_HOST_NS, MIN_MAX_OVER_MEAN, MIN_SHARE, MIN_STEADY_SHARE, Waiting, mean,
};
use crate::doubt::{MIN_DEVIATIONS, MIN_RANKED_SAMPLES};
use crate::{Doubt, Measure, RankUse, Spread};

/// A rank that waited this many times as long as the others was not holding them up.
const MAX_WAIT_RATIO: f64 = 1.05;
/// Work below this many times the mean makes a straggler only if the others waited for it.
const CLEAR_MAX_OVER_MEAN: f64 = 1.25;
/// They did if they waited longer by this share of the extra work.
const MIN_SHARE_WAITED: f64 = 0.5;

/// What is known of a job, beside its ranks' totals.
pub struct Circumstances {
    pub waiting: Waiting,
    pub waits_name_nobody: bool,
    pub has_mpi_calls: bool,
    /// Whether the ranks' recordings may cover different stretches of the run.
    pub has_windows: bool,
    /// The longest time that a sample stands for.
    pub sample_period_ns: Option<i64>,
}

/// The delay that `spread` shows, if it is large enough and the waits do not contradict it.
pub fn delay(spread: &Spread, ranks: &[RankUse], job: &Circumstances) -> Option<Delay> {
    let is_superseded = match spread.measure {
        Measure::Gpu => false,
        Measure::Cpu => job.has_mpi_calls && job.waiting != Waiting::Unmatched,
        _ => job.has_mpi_calls,
    };
    let wall_ns = mean(ranks.iter().map(|rank| rank.wall_ns as f64));
    let min_excess_ns = match spread.measure {
        Measure::Gpu => MIN_STEADY_SHARE * wall_ns,
        _ => MIN_HOST_NS.max(MIN_SHARE * wall_ns),
    };
    if is_superseded
        || spread.max_over_mean() < MIN_MAX_OVER_MEAN
        || spread.excess_ns() < min_excess_ns
    {
        return None;
    }
    let times_ns: Vec<_> =
        ranks.iter().map(|rank| rank.measured(spread.measure).unwrap_or(0) as f64).collect();
    let lateness = Lateness::of(&times_ns, |_| true)?;
    let latest = &ranks[lateness.latest];

    // A rank that was merely recorded for longer has more of everything.
    let longer_by = (latest.wall_ns as f64 / wall_ns).max(1.0);
    if job.has_windows && spread.max_over_mean() / longer_by < MIN_MAX_OVER_MEAN {
        return None;
    }
    let waited_ns = |rank: &RankUse| {
        rank.communication_ns.unwrap_or(0) as f64 + rank.mpi_ns.unwrap_or(0) as f64
    };
    let others = ranks.iter().filter(|rank| rank.rank != latest.rank);
    let others_waited_ns = mean(others.map(waited_ns));
    let has_waits = job.waiting != Waiting::Unknown;
    if has_waits && waited_ns(latest) > MAX_WAIT_RATIO * others_waited_ns {
        return None;
    }
    let is_slight = has_waits && spread.max_over_mean() < CLEAR_MAX_OVER_MEAN;
    // Collectives that pair up have been judged already, and against the ranks' jitter.
    if is_slight && job.waiting != Waiting::Unmatched && job.waits_name_nobody {
        return None;
    }
    let is_unconfirmed =
        is_slight && others_waited_ns - waited_ns(latest) < MIN_SHARE_WAITED * lateness.ns;
    // Several ranks with more work may be a group of their own, for which nobody waits.
    let may_be_group = lateness.ranks.len() > 1 && has_waits;
    let doubt = if has_few_samples(spread, ranks, job) {
        Some(Doubt::FewSamples)
    } else {
        (may_be_group || is_unconfirmed).then_some(Doubt::UnmatchedWaits)
    };
    Some(Delay {
        spread: *spread,
        ranks: lateness.ranks.iter().map(|&place| ranks[place].rank).collect(),
        late_ns: lateness.ns as u64,
        collectives: None,
        causes: Vec::new(),
        doubt,
    })
}

fn has_few_samples(spread: &Spread, ranks: &[RankUse], job: &Circumstances) -> bool {
    let sampled_ns = match spread.measure {
        Measure::Cpu => Some(spread.max_ns),
        Measure::OutsideMpi => ranks.iter().filter_map(|rank| rank.mpi_ns).max(),
        _ => None,
    };
    let Some((ns, period_ns)) = sampled_ns.zip(job.sample_period_ns) else { return false };
    let samples = ns as f64 / period_ns as f64;
    let is_too_few = spread.measure == Measure::Cpu && samples < MIN_RANKED_SAMPLES as f64;
    is_too_few || spread.excess_ns() / (period_ns as f64) < MIN_DEVIATIONS * samples.sqrt()
}
