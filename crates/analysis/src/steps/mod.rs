//! Steps: the passes of a job's main loop. `docs/report.md` says how they are found.

mod history;
mod kinds;
mod names;
mod slow;
mod survey;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use latchprof_run::{Error, Part, Table, Window};
use regex::Regex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub(crate) use self::history::{history, unnumbered};
pub use self::names::step_naming;
pub(crate) use self::names::without_step_number;
pub use self::slow::SlowStep;
use self::slow::StepSieve;
use self::survey::{Choice, Reason, Survey};
use crate::Durations;
use crate::busy::length;
use crate::innermost::{Interval, Pass};

/// Rows come nearly in order of time, so this many starts are sorted at once.
const STARTS_IN_BATCH: usize = 1 << 16;
/// Steps with more names than this are not kept apart by them.
const MAX_KINDS: usize = 8;

/// The steps of a whole run.
#[derive(Clone, Debug)]
pub struct Steps {
    /// The region, call or kernel, without the steps' numbers.
    pub name: String,
    /// How many the job made. Those of its ranks count once.
    pub count: u64,
    /// Whether a step lasts from one `name` to the next, and not for the length of one.
    pub is_marker: bool,
    /// The middle one, over all ranks.
    pub median_ns: f64,
    /// The time that 99 in 100 steps kept to.
    pub p99_ns: f64,
    /// The longest.
    pub max_ns: u64,
    /// The longest few, the longest first.
    pub slowest: Vec<SlowStep>,
    /// If they are of several kinds, those of each, with the most time first. A step is then slow
    /// only beside others of its kind.
    pub kinds: Vec<Self>,
}

/// The steps of one process.
#[derive(Clone, Debug)]
pub(crate) struct Series {
    pub name: String,
    reason: Reason,
    pub is_marker: bool,
    /// How long each pass took.
    pub durations: Durations,
    /// The time from each pass's start to the next one's.
    pub periods: Durations,
    thread: Option<i64>,
    sieve: StepSieve,
    /// The steps of each kind, if there are several kinds.
    pub kinds: Vec<Self>,
    /// Whether `name` is that of their kind, and not one that their regions have.
    pub is_named_by_kind: bool,
}

/// What a process's regions, calls and kernels say about steps.
pub(crate) struct Found {
    /// For each region with its step's number in its name, the name without.
    pub unnumbered: FxHashMap<String, String>,
    pub series: Option<Series>,
}

/// The rows that are a process's steps, before they are read.
struct Chosen {
    survey: Survey,
    choice: Option<Choice>,
    unnumbered: FxHashMap<String, String>,
}

fn choose(part: &Part, asked: Option<&Regex>) -> Result<Chosen, Error> {
    let mut survey = Survey::of(part, Table::Regions)?;
    let mut unnumbered = survey.unnumbered(asked);
    let has_timeline = survey.has_timeline();
    let process_ns = length(part.info.start_ns, part.info.end_ns) as f64;
    let mut choice = match asked {
        Some(pattern) => survey.asked(pattern, &unnumbered),
        None => survey.likeliest(process_ns, &unnumbered),
    };
    for table in [Table::ApiCalls, Table::Kernels] {
        if let (None, Some(pattern)) = (&choice, asked) {
            survey = Survey::of(part, table)?;
            choice = survey.asked(pattern, &unnumbered);
        }
    }
    // PAPI's files have no start times. Their regions keep their names, as in PAPI's own summary.
    if !has_timeline {
        unnumbered.clear();
    }
    Ok(Chosen { survey, choice, unnumbered })
}

/// Looks for the step that `asked` matches, or else for the likeliest.
pub(crate) fn find(part: &Part, asked: Option<&Regex>) -> Result<Found, Error> {
    let Chosen { mut survey, choice, unnumbered } = choose(part, asked)?;
    // A step that crosses the edge of a window would count as a short one.
    let uncut = part.without_cut_rows();
    let series = choice.map(|choice| Series::read(&uncut, &mut survey, choice)).transpose()?;
    Ok(Found { unnumbered, series: series.filter(|series| series.times().count() > 0) })
}

impl Series {
    fn read(part: &Part, survey: &mut Survey, choice: Choice) -> Result<Self, Error> {
        let (mut durations, mut periods) = (Durations::default(), Durations::default());
        let mut starts = Vec::new();
        let (mut passes, mut between_starts) = (StepSieve::default(), StepSieve::default());
        let mut measure = |starts: &mut Vec<i64>, kept: usize| {
            starts.sort_unstable();
            let settled = starts.len().saturating_sub(kept);
            for pair in starts.windows(2).take(settled) {
                periods.add(length(pair[0], pair[1]));
                if choice.is_marker {
                    between_starts.offer(Window { from_ns: pair[0], to_ns: pair[1] });
                }
            }
            starts.drain(..settled);
        };
        part.scan(survey.table, &mut survey.names, |pass: Pass, _| {
            let is_step = pass.thread == choice.thread && choice.names.contains(&pass.name);
            if is_step && pass.instances.is_none() {
                durations.add(pass.duration_ns.max(0) as u64);
                starts.extend(pass.start_ns);
                if pass.has_times() && !choice.is_marker {
                    let Interval { start_ns, end_ns, .. } = pass.interval();
                    passes.offer(Window { from_ns: start_ns, to_ns: end_ns });
                }
                if starts.len() == STARTS_IN_BATCH {
                    measure(&mut starts, STARTS_IN_BATCH / 2);
                }
            }
        })?;
        measure(&mut starts, 0);
        let Choice { title: name, reason, is_marker, thread, kinds, .. } = choice;
        let is_named_by_kind = !kinds.is_empty();
        let has_kinds = (2..=MAX_KINDS).contains(&kinds.len());
        let of_kind = |(title, names)| {
            let kinds = BTreeMap::new();
            Self::read(part, survey, Choice { title, reason, names, thread, is_marker, kinds })
        };
        let kinds = kinds.into_iter().filter(|_| has_kinds).map(of_kind);
        let mut kinds = kinds.collect::<Result<Vec<_>, _>>()?;
        kinds.retain(|kind| kind.durations.count() > 0);
        let sieve = if is_marker { between_starts } else { passes };
        Ok(Self {
            name,
            reason,
            is_marker,
            durations,
            periods,
            thread,
            sieve,
            kinds,
            is_named_by_kind,
        })
    }

    /// How long each step took.
    pub fn times(&self) -> &Durations {
        if self.is_marker { &self.periods } else { &self.durations }
    }

    /// The steps of the kind with this name, or all of them if they have that name.
    pub fn named(&self, name: &str) -> Option<&Self> {
        self.kinds.iter().chain([self]).find(|series| series.name == name)
    }

    /// The kind of step that comes most often, or all the steps if they are of one kind.
    pub fn commonest_kind(&self) -> &Self {
        self.kinds.iter().max_by_key(|kind| kind.durations.count()).unwrap_or(self)
    }

    /// Whether it, and not another process's `other`, stands for the job: the surer, then the slower.
    pub fn outranks(&self, other: &Self) -> bool {
        let rank = |series: &Self| (series.reason, series.times().total());
        rank(self) > rank(other)
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Sums {
    times: Durations,
    /// For each repeat, the most steps that one process made.
    counts: BTreeMap<u32, u64>,
    slowest: Vec<SlowStep>,
    kinds: BTreeMap<String, Self>,
}

impl Sums {
    fn of(series: &Series, part: &Part, run_start_ns: i64) -> Result<Self, Error> {
        let times = series.times().clone();
        let mut sums =
            Self { counts: [(part.info.repeat, times.count())].into(), times, ..Self::default() };
        if series.kinds.is_empty() {
            sums.slowest = slow::slowest(part, series, run_start_ns)?;
        }
        for kind in &series.kinds {
            sums.kinds.insert(kind.name.clone(), Self::of(kind, part, run_start_ns)?);
        }
        Ok(sums)
    }

    fn merge(&mut self, other: Self) {
        self.times.merge(&other.times);
        slow::merge(&mut self.slowest, other.slowest);
        for (repeat, count) in other.counts {
            let most = self.counts.entry(repeat).or_default();
            *most = count.max(*most);
        }
        other
            .kinds
            .into_iter()
            .for_each(|(name, it)| self.kinds.entry(name).or_default().merge(it));
    }

    fn finish(self, name: String, is_marker: bool) -> Steps {
        let Self { times, counts, mut slowest, kinds } = self;
        let mut kinds = Vec::from_iter(kinds);
        kinds.sort_by_key(|(_, sums)| Reverse(sums.times.total()));
        let finish = |(name, sums): (String, Self)| sums.finish(name, is_marker);
        let kinds = Vec::from_iter(kinds.into_iter().map(finish));
        if !kinds.is_empty() {
            slowest.extend(kinds.iter().flat_map(|kind| kind.slowest.clone()));
            slow::rank_by_excess(&mut slowest);
        }
        Steps {
            name,
            count: counts.values().sum(),
            is_marker,
            median_ns: times.median(),
            p99_ns: times.percentile(99),
            max_ns: times.extremes().1,
            slowest,
            kinds,
        }
    }
}

/// The steps of many processes, by why they were chosen, their name, and whether they are markers.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct StepTotals(BTreeMap<(Reason, String, bool), Sums>);

impl StepTotals {
    /// `run_start_ns` is on the clock of `part`.
    pub fn add(&mut self, series: &Series, part: &Part, run_start_ns: i64) -> Result<(), Error> {
        let key = (series.reason, series.name.clone(), series.is_marker);
        self.0.entry(key).or_default().merge(Sums::of(series, part, run_start_ns)?);
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, sums)| self.0.entry(key).or_default().merge(sums));
    }

    pub fn finish(self) -> Option<Steps> {
        let all = self.0.into_iter();
        let ((_, name, is_marker), sums) =
            all.max_by_key(|((reason, ..), sums)| (*reason, sums.times.total()))?;
        Some(sums.finish(name, is_marker))
    }
}
