//! The slowest steps, and what took longer in them than in the usual ones.

use std::cmp::Reverse;
use std::collections::VecDeque;

use latchprof_run::{Error, Names, Origin, Part, Window};
use latchprof_symbols::{MpiCall, is_collective};
use serde::{Deserialize, Serialize};

use super::Series;
use crate::Durations;
use crate::busy::length;
use crate::outliers::{KEPT, Place, is_long};
use crate::spending::{self, Contrast, Difference, Excess, Ledgers, Scope};

/// The usual steps are those among this many before the slowest, or else the first of the run.
const NEIGHBOURS: usize = 16;
/// A step is slow from this many times the median. Only then are its causes looked for.
const SLOW: f64 = 1.25;
/// A step stands out from this many times the median, if its excess is this many times that of the
/// steps that are merely on the slow side.
const OUTSTANDING: f64 = 1.5;
const MIN_LEAD: f64 = 3.0;
/// A brief excess stands out only if the step took twice as long as any other.
const LONE_LEAD: u64 = 2;
const MIN_LONE_NS: u64 = 5_000_000;
/// With fewer steps, none is usual.
const MIN_STEPS: u64 = 4;

/// One of the longest steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlowStep {
    /// When it began, and in which process.
    pub place: Place,
    /// How long it took.
    pub duration_ns: u64,
    /// The median step of its process.
    pub usual_ns: f64,
    /// Whether it is the first of a launched program.
    pub is_warm_up: bool,
    /// Whether it is one of a few that took far longer than the rest.
    pub stands_out: bool,
    /// What explains its time beyond the usual, if it is slow and that is known.
    pub causes: Vec<Excess>,
    /// All that took much longer in it than in the usual ones, the largest excess first.
    pub differences: Vec<Difference>,
}

impl SlowStep {
    /// Whether it took enough longer than the usual step to have a cause.
    pub fn is_slow(&self) -> bool {
        self.duration_ns as f64 >= SLOW * self.usual_ns
    }

    /// Whether it and `other` are one step of the job, as two processes saw it.
    fn coincides_with(&self, other: &Self) -> bool {
        let end_ns = |step: &Self| step.place.start_ns.saturating_add_unsigned(step.duration_ns);
        let shared_ns =
            length(self.place.start_ns.max(other.place.start_ns), end_ns(self).min(end_ns(other)));
        self.place.repeat == other.place.repeat
            && shared_ns > self.duration_ns.max(other.duration_ns) / 2
    }

    /// Whether its cause is in its own process, and not a wait for others.
    fn has_own_cause(&self) -> bool {
        let communicates = |name: &str| is_collective(name) || MpiCall::of(name).is_some();
        self.causes.first().is_some_and(|cause| !cause.name.as_deref().is_some_and(communicates))
    }
}

/// Adds `more` to the `slowest` of a job. A step that held up all ranks is kept once, from the rank
/// that had a cause of its own.
pub fn merge(slowest: &mut Vec<SlowStep>, more: Vec<SlowStep>) {
    let mut all = [std::mem::take(slowest), more].concat();
    all.sort_by_key(|step| (Reverse((step.has_own_cause(), step.duration_ns)), step.place));
    for step in all {
        if !slowest.iter().any(|kept| kept.coincides_with(&step)) {
            slowest.push(step);
        }
    }
    slowest.sort_by_key(|step| (Reverse(step.duration_ns), step.place));
    slowest.truncate(KEPT);
}

/// Keeps those of `steps`, which are of several kinds, that took most beyond their kind's usual time.
pub fn rank_by_excess(steps: &mut Vec<SlowStep>) {
    let excess_ns = |step: &SlowStep| (step.duration_ns as f64 - step.usual_ns) as i64;
    steps.sort_by_key(|step| (Reverse((step.stands_out, excess_ns(step))), step.place));
    steps.truncate(KEPT);
}

fn ns(step: &Window) -> u64 {
    length(step.from_ns, step.to_ns)
}

/// Takes one process's steps, nearly in order of time.
#[derive(Clone, Debug, Default)]
pub struct StepSieve {
    /// Longest first.
    longest: Vec<Window>,
    first: Vec<Window>,
    recent: VecDeque<Window>,
    before_longest: Vec<Window>,
}

impl StepSieve {
    pub fn offer(&mut self, step: Window) {
        let place = self.longest.partition_point(|longer| ns(longer) >= ns(&step));
        if place == 0 {
            self.before_longest = self.recent.iter().copied().collect();
        }
        if place < KEPT {
            self.longest.insert(place, step);
            self.longest.truncate(KEPT);
        }
        if self.first.len() < NEIGHBOURS {
            self.first.push(step);
        }
        if self.recent.len() == NEIGHBOURS {
            self.recent.pop_front();
        }
        self.recent.push_back(step);
    }

    /// Some steps that took about `median_ns`, near the slowest if there are any.
    fn usual(&self, median_ns: f64) -> Vec<Window> {
        let is_usual = |step: &Window| (1.0 / SLOW..SLOW).contains(&(ns(step) as f64 / median_ns));
        let near = Some(&self.before_longest[..]).filter(|steps| steps.len() == NEIGHBOURS);
        let groups = near.into_iter().chain([&self.first[..], &self.before_longest]);
        let groups = groups.map(|steps| Vec::from_iter(steps.iter().copied().filter(is_usual)));
        let last = Vec::from_iter(self.recent.iter().copied().filter(is_usual));
        groups.chain([last]).find(|steps| !steps.is_empty()).unwrap_or_default()
    }
}

/// Whether a step of `step_ns` is one of a few that took far longer than the other `times`, of
/// which the second longest is `runner_up_ns`.
fn stands_out(step_ns: u64, times: &Durations, runner_up_ns: u64) -> bool {
    let median_ns = times.median();
    let slow_side_ns = times.percentile(if times.count() < 10 { 75 } else { 90 });
    let excess_ns = step_ns as f64 - median_ns;
    let is_lone = step_ns / LONE_LEAD >= runner_up_ns && excess_ns as u64 >= MIN_LONE_NS;
    times.count() >= MIN_STEPS
        && step_ns as f64 >= OUTSTANDING * median_ns
        && excess_ns >= MIN_LEAD * (slow_side_ns - median_ns)
        && (is_lone || is_long(excess_ns as u64, times.total()))
}

/// The longest steps of `series`, which are those of `part`, with the causes of the slow ones.
pub fn slowest(part: &Part, series: &Series, run_start_ns: i64) -> Result<Vec<SlowStep>, Error> {
    let (info, times, sieve) = (&part.info, series.times(), &series.sieve);
    let usual_ns = times.median();
    let first_ns = sieve.first.iter().map(|step| step.from_ns).min();
    let is_launched = info.origin == Origin::Launch && !info.excerpt.lacks_start;
    let is_warm_up = |step: &Window| is_launched && Some(step.from_ns) == first_ns;
    let runner_up_ns = sieve.longest.iter().filter(|step| !is_warm_up(step)).nth(1).map_or(0, ns);
    let row = |step: &Window| SlowStep {
        place: Place::new(info, step.from_ns, run_start_ns),
        duration_ns: ns(step),
        usual_ns,
        is_warm_up: is_warm_up(step),
        stands_out: !is_warm_up(step) && stands_out(ns(step), times, runner_up_ns),
        causes: Vec::new(),
        differences: Vec::new(),
    };
    let mut rows = Vec::from_iter(sieve.longest.iter().map(row));
    let slow = &sieve.longest[..rows.partition_point(SlowStep::is_slow)];
    let usual = sieve.usual(usual_ns);
    if slow.is_empty() || usual.is_empty() {
        return Ok(rows);
    }

    let mut stretches = [slow, &usual].concat();
    stretches.sort_by_key(|step| (step.from_ns, step.to_ns));
    let mut names = Names::default();
    let scope = Scope::Steps { thread: series.thread, name: &series.name };
    let spent = Ledgers::read(part, None, &stretches, scope, &mut names)?.into_spendings();
    let spent_in = |step: &Window| Some(&spent[stretches.iter().position(|other| other == step)?]);
    for (row, late) in rows.iter_mut().zip(slow.iter().filter_map(spent_in)) {
        let others = usual.iter().filter_map(spent_in).collect();
        let contrast = [Contrast { late, others, weight: 1.0 }];
        let excess_ns = row.duration_ns as f64 - usual_ns;
        row.causes = spending::causes(&contrast, excess_ns, &names);
        row.differences = spending::differences(&contrast, excess_ns, &names);
    }
    Ok(rows)
}
