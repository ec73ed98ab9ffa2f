//! Which ranks the others wait for, when, and why. `docs/report.md` gives the rules.
//!
//! `matching` takes the collectives that held all ranks together from [`crate::collectives`], and
//! `phases` finds those to which the same ranks keep coming late. Where that finds none, the ranks'
//! total waits are compared, and last of all their `work`.

mod job;
mod matching;
mod phases;
pub mod work;

use latchprof_run::Names;

use self::job::Job;
use crate::collectives::{Matching, Transport};
use crate::{Doubt, Excess, Spread};

/// A rank is late only if its time is this many times the mean of all ranks.
pub const MIN_MAX_OVER_MEAN: f64 = 1.1;
/// Lateness matters from this share of the run, if it is steady or is in kernels.
pub const MIN_STEADY_SHARE: f64 = 0.02;
/// A difference in other totals matters from this share of the run.
pub const MIN_SHARE: f64 = 0.05;
/// The scheduler alone can hold up a process for this long, so less lateness on a host is noise.
pub const MIN_HOST_NS: f64 = 20e6;

/// Some ranks for which the others wait.
#[derive(Clone, Debug)]
pub struct Delay {
    /// The time of the latest of them, against that of all ranks.
    pub spread: Spread,
    /// All of them, the latest first.
    pub ranks: Vec<u32>,
    /// How much later they were than the other ranks, in all.
    pub late_ns: u64,
    /// The collectives to which they came late. Missing where only totals show it.
    pub collectives: Option<Collectives>,
    /// On what the latest spent more time than the ranks that were not late.
    pub causes: Vec<Excess>,
    /// With one of these, it is not a finding.
    pub doubt: Option<Doubt>,
}

/// The collectives of a [`Delay`].
#[derive(Clone, Debug)]
pub struct Collectives {
    /// Their kernel or call, if they all have one name.
    pub name: Option<String>,
    /// How many there are on each rank.
    pub count: u64,
    /// Whether the delay's figures are scaled up from a sample of them.
    pub is_sampled: bool,
}

/// How well the input shows who waited for whom.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Waiting {
    /// It has no waits, or none in collectives.
    #[default]
    Unknown,
    /// The ranks' collectives do not pair up.
    Unmatched,
    /// The ranks poll, and the time in a loop that polls cannot be told from work.
    Polling,
    /// The ranks' collectives pair up.
    Matched {
        /// How much of their time the ranks spent waiting for later ones, from 0 to 1.
        share: f64,
        /// The further share that even the last rank spent in other MPI calls, such as `MPI_Wait`.
        /// Such time may have been transfers, or the ranks taking turns to wait for each other.
        unpaired_share: f64,
    },
}

/// The ranks that are well above the mean in some time. Ranks are counted by their places.
pub struct Lateness {
    pub latest: usize,
    /// The latest first.
    pub ranks: Vec<usize>,
    /// Their mean, less that of the others.
    pub ns: f64,
}

impl Lateness {
    /// Only ranks that `qualifies` takes are listed beside the latest.
    pub fn of(times_ns: &[f64], qualifies: impl Fn(usize) -> bool) -> Option<Self> {
        let mean_ns = mean(times_ns.iter().copied());
        let mut ranks: Vec<_> = (0..times_ns.len()).collect();
        ranks.sort_by(|&a, &b| times_ns[b].total_cmp(&times_ns[a]));
        let latest = ranks[0];
        let threshold_ns = mean_ns + (times_ns[latest] - mean_ns) / 3.0;
        let is_late =
            |&rank: &usize| times_ns[rank] > threshold_ns && (rank == latest || qualifies(rank));
        let (ranks, others): (Vec<_>, Vec<_>) = ranks.into_iter().partition(is_late);
        let mean_of = |ranks: &[usize]| mean(ranks.iter().map(|&rank| times_ns[rank]));
        let ns = mean_of(&ranks) - mean_of(&others);
        (!ranks.is_empty() && !others.is_empty()).then_some(Self { latest, ranks, ns })
    }
}

/// 0 if there are no values.
pub fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (count, sum) = values.fold((0_u32, 0.0), |(count, sum), value| (count + 1, sum + value));
    sum / f64::from(count.max(1))
}

/// What the ranks' waits show.
#[derive(Default)]
pub struct Verdict {
    pub waiting: Waiting,
    /// The delays, with those without a doubt first, and then the longest.
    pub delays: Vec<Delay>,
}

/// Judges the waits of a job. `ranks` are all its ranks, in order.
pub fn judge(matchings: &[Matching], ranks: &[u32], names: &Names) -> Verdict {
    let mut all = Verdict::default();
    for transport in [Transport::Gpu, Transport::Host] {
        let has_waits = |it: &&Matching| it.records.iter().any(|record| record.waits.is_some());
        let repeats = matchings.iter().filter(|it| it.transport == transport).filter(has_waits);
        let repeats = Vec::from_iter(repeats);
        if repeats.is_empty() {
            continue;
        }
        let unmatched = || Verdict { waiting: Waiting::Unmatched, delays: Vec::new() };
        let verdict = Job::of(repeats, ranks, names).map_or_else(unmatched, |job| job.judge());
        all.waiting = match (all.waiting, verdict.waiting) {
            (known, Waiting::Unknown) | (Waiting::Unknown, known) => known,
            (Waiting::Matched { share: gpu, .. }, Waiting::Matched { share, unpaired_share }) => {
                Waiting::Matched { share: gpu.max(share), unpaired_share }
            }
            _ => Waiting::Unmatched,
        };
        all.delays.extend(verdict.delays);
    }
    all.delays.sort_by_key(|delay| (delay.doubt.is_some(), std::cmp::Reverse(delay.late_ns)));
    all
}
