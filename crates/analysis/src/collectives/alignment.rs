//! Finding which of one rank's collectives are which of another's.
//!
//! All members take part in a group's collectives in one order, so their ordinals differ by a
//! constant. That is 0 if both were recorded from their start. Otherwise the times have to show it:
//! no rank leaves a barrier or an all-reduce before the last has entered, and all leave at about once.

use std::cmp::Reverse;

use latchprof_run::Origin;
use rustc_hash::FxHashMap;

use super::record::{Operation, Record, Transport};
use crate::stragglers::mean;

/// The share of collectives that must fit for a pairing to be believed.
pub const MIN_FITTING: f64 = 0.9;
/// Each recorder converts its times apart, so those of one host can be this far out.
pub const ONE_HOST_SLACK_NS: i64 = 5_000;
/// How many collectives suggest an offset, and on how many pairs each offset is tried.
const VOTERS: usize = 32;
const MAX_PAIRS: usize = 256;
/// Offsets this far from the likeliest are tried too.
const REACH: i64 = 4;
/// Clocks that disagree are overruled only by this many pairs.
const MIN_PAIRS_FOR_RHYTHM: usize = 8;

/// One rank's collectives in one group.
pub struct Side<'a> {
    pub record: &'a Record,
    /// How many there were, kept or not.
    pub count: u32,
    /// The collectives that the sample kept, by ordinal.
    pub collectives: Vec<&'a Operation>,
}

impl Side<'_> {
    fn at(&self, ordinal: i64) -> Option<&Operation> {
        let place = self.collectives.binary_search_by_key(&ordinal, |it| it.ordinal.into());
        Some(self.collectives[place.ok()?])
    }

    fn end_ns(&self, operation: &Operation) -> i64 {
        self.record.on_system_clock(operation.end_ns)
    }

    /// At most `count` of them, in a few runs of neighbours that are spread over all.
    fn some(&self, count: usize) -> impl Iterator<Item = &Operation> {
        const RUN: usize = 8;
        let stride = self.collectives.len().div_ceil(count).max(1);
        self.collectives.chunks(RUN).step_by(stride).flatten().copied()
    }
}

/// Whether kernels whose ends are `spread_ns` apart can be one collective. A process may have to
/// wait for a core before it can leave a call, but a kernel does not.
pub fn end_together(spread_ns: u64, shortest_ns: u64, longest_ns: u64) -> bool {
    spread_ns <= shortest_ns.saturating_add(longest_ns / 100)
}

/// How well one offset pairs two sides.
#[derive(Default)]
struct Trial {
    offset: i64,
    pairs: usize,
    same_names: usize,
    same_sizes: usize,
    /// For each pair that holds all together, how much later the second side's ended.
    lags_ns: Vec<f64>,
    /// How many of those can be one collective if the clocks agree.
    fitting: usize,
}

impl Trial {
    fn of(first: &Side, second: &Side, offset: i64) -> Self {
        let mut trial = Self { offset, ..Self::default() };
        for ours in first.some(MAX_PAIRS) {
            let Some(theirs) = second.at(i64::from(ours.ordinal) + offset) else { continue };
            trial.pairs += 1;
            let is_same_name = first.record.name_of(ours) == second.record.name_of(theirs);
            let are_held = ours.holds_all_together() && theirs.holds_all_together();
            // Ranks may end the same non-blocking collective with different calls.
            trial.same_names += usize::from(is_same_name || ours.posted_ns < ours.start_ns);
            trial.same_sizes += usize::from(ours.bytes == theirs.bytes);
            if are_held {
                let ends = [first.end_ns(ours), second.end_ns(theirs)];
                let last_start_ns = (first.record.on_system_clock(ours.posted_ns))
                    .max(second.record.on_system_clock(theirs.posted_ns));
                let overlaps =
                    last_start_ns <= ends[0].min(ends[1]).saturating_add(ONE_HOST_SLACK_NS);
                let [a_ns, b_ns] = [ours, theirs].map(Operation::duration_ns);
                let is_close = first.record.transport == Transport::Host
                    || end_together(ends[0].abs_diff(ends[1]), a_ns.min(b_ns), a_ns.max(b_ns));
                trial.fitting += usize::from(overlaps && is_close);
                trial.lags_ns.push(ends[1].saturating_sub(ends[0]) as f64);
            }
        }
        trial
    }

    fn names_agree(&self) -> bool {
        self.pairs > 0 && self.same_names as f64 >= MIN_FITTING * self.pairs as f64
    }

    fn fits_clocks(&self) -> bool {
        self.fitting > 0 && self.fitting as f64 >= MIN_FITTING * self.lags_ns.len() as f64
    }

    fn share_of_same_sizes(&self) -> f64 {
        self.same_sizes as f64 / self.pairs as f64
    }

    /// How far apart the ends are.
    fn distance_ns(&self) -> f64 {
        mean(self.lags_ns.iter().map(|ns| ns.abs()))
    }

    /// How much that changes from one pair to the next, which does not depend on the clocks.
    fn jitter_ns(&self) -> f64 {
        mean(self.lags_ns.windows(2).map(|pair| (pair[1] - pair[0]).abs()))
    }
}

/// The offset that pairs most of `first`'s collectives with the one of `second` that ended nearest.
fn nearest_offset(first: &Side, second: &Side) -> Option<i64> {
    let span = second.collectives.first().zip(second.collectives.last())?;
    let from = first.collectives.partition_point(|it| first.end_ns(it) < second.end_ns(span.0));
    let to = first.collectives.partition_point(|it| first.end_ns(it) < second.end_ns(span.1));
    let shared =
        first.collectives.get(from.saturating_sub(1)..first.collectives.len().min(to + 1))?;
    let voters = Vec::from_iter(shared.iter().filter(|it| it.holds_all_together()));
    let mut votes = FxHashMap::<i64, u32>::default();
    for ours in voters.iter().step_by(voters.len().div_ceil(VOTERS).max(1)) {
        let end_ns = first.end_ns(ours);
        let next = second.collectives.partition_point(|it| second.end_ns(it) < end_ns);
        let neighbours = second.collectives.iter().skip(next.saturating_sub(1)).take(2);
        let nearest = neighbours.min_by_key(|it| second.end_ns(it).abs_diff(end_ns))?;
        *votes.entry(i64::from(nearest.ordinal) - i64::from(ours.ordinal)).or_default() += 1;
    }
    votes.into_iter().max_by_key(|&(offset, votes)| (votes, Reverse(offset))).map(|(it, _)| it)
}

/// The trial whose `cost` is under that of every other by `factor`.
fn clear_winner<'a>(
    trials: impl Iterator<Item = &'a Trial>,
    cost: fn(&Trial) -> f64,
    factor: f64,
) -> Option<&'a Trial> {
    let mut trials = Vec::from_iter(trials);
    trials.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
    let is_clear = trials.get(1).is_none_or(|next| factor * cost(trials[0]) < cost(next));
    trials.first().copied().filter(|_| is_clear)
}

/// What to add to an ordinal of `first` to get that of the same collective in `second`, if that is
/// sure. Unless `is_group_known`, the two may not be in one group at all.
pub fn offset(first: &Side, second: &Side, is_group_known: bool) -> Option<i64> {
    let are_both = |origin| [first, second].iter().all(|side| side.record.origin == origin);
    let at_zero = Trial::of(first, second, 0);
    if are_both(Origin::Launch) && is_group_known && at_zero.names_agree() {
        return Some(0);
    }
    let likeliest = nearest_offset(first, second).unwrap_or(0);
    let offsets = (likeliest - REACH..=likeliest + REACH).filter(|&offset| offset != 0);
    let mut trials = Vec::from_iter(offsets.map(|offset| Trial::of(first, second, offset)));
    // Recordings that seem to begin together were not timed by clocks that are far apart.
    let [first_ns, second_ns] =
        [first.record, second.record].map(|record| record.on_system_clock(record.recorded_ns.0));
    let began_together = (first_ns.abs_diff(second_ns) as f64) < at_zero.distance_ns() / 4.0;
    let are_whole = (are_both(Origin::Launch) || are_both(Origin::Import))
        && first.count == second.count
        && at_zero.names_agree()
        && (at_zero.lags_ns.len() >= 2 && !began_together
            || at_zero.lags_ns.is_empty() && is_group_known);
    trials.push(at_zero);
    trials.retain(Trial::names_agree);
    let most_fitting = trials.iter().map(|trial| trial.fitting).max()?;
    let fitting = || trials.iter().filter(|it| it.fits_clocks() && 2 * it.fitting >= most_fitting);
    let best_sizes = fitting().map(Trial::share_of_same_sizes).fold(0.0, f64::max);
    let alike = fitting().filter(|it| it.share_of_same_sizes() >= MIN_FITTING * best_sizes);
    let by_clock = clear_winner(alike, Trial::distance_ns, 2.0).map(|trial| trial.offset);
    // Each GPU has a clock of its own, which its runtime converts only roughly.
    let may_differ = first.record.transport == Transport::Gpu && is_group_known;
    if first.record.shares_clock_with(second.record) && !may_differ {
        let has_no_times = trials.iter().all(|trial| trial.lags_ns.is_empty());
        return by_clock.or((are_whole && has_no_times).then_some(0));
    }
    // Clocks that are a step apart would make the wrong offset fit, but not keep its rhythm.
    let long = || trials.iter().filter(|trial| trial.lags_ns.len() >= MIN_PAIRS_FOR_RHYTHM);
    let by_rhythm = clear_winner(long(), Trial::jitter_ns, 4.0);
    let by_rhythm = by_rhythm.filter(|_| is_group_known && long().count() > 1);
    by_rhythm.map(|trial| trial.offset).or(by_clock).or(are_whole.then_some(0))
}
