//! Which slowdowns fail the gate. `docs/compare.md` gives the rules.

use std::str::FromStr;

use regex::Regex;

use super::basis::Basis;
use super::gating::{Excuse, Gating};
use super::judgement::Verdict;
use super::kind::Kind;
use super::note::Note;
use super::row::{Change, Row};
use super::side::Side;
use super::totals::{Measure, Total, TotalChange};
use super::{Comparison, Settings};

/// A row with less of the time than this fails the gate only through its total.
pub const GATED_SHARE: f64 = 0.01;
/// Time has merely moved if other rows lost this share of what the slower ones gained.
const MOVED_SHARE: f64 = 0.9;

/// Something that `--gate` narrows the gate to.
#[derive(Clone, Debug)]
pub enum Subject {
    /// One total.
    Total(Measure),
    /// The rows whose names match.
    Rows(Regex),
}

impl FromStr for Subject {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Self, regex::Error> {
        Ok(match &*text.to_ascii_lowercase() {
            "wall" => Self::Total(Measure::Wall),
            "step" => Self::Total(Measure::Step),
            "gpu" => Self::Total(Measure::Rows(Kind::Kernel)),
            "cpu" => Self::Total(Measure::Rows(Kind::Function)),
            _ => Self::Rows(text.parse()?),
        })
    }
}

/// What the gate is narrowed to. Empty for the usual gate.
#[derive(Clone, Debug, Default)]
pub struct Scope(pub Vec<Subject>);

impl Subject {
    fn is_row(&self, name: &str) -> bool {
        // A name that was pasted, with its brackets, is seldom a pattern that matches itself.
        matches!(self, Self::Rows(pattern) if pattern.is_match(name) || name == pattern.as_str())
    }

    fn is_total(&self, measure: Measure) -> bool {
        // In PAPI's files the regions stand in for the wall time.
        let stands_in = |named| named == Measure::Wall && measure == Measure::Rows(Kind::Region);
        matches!(*self, Self::Total(named) if named == measure || stands_in(named))
    }
}

impl Scope {
    pub(super) fn names_row(&self, name: &str) -> bool {
        let bare = name.split_once(super::PYTHON_FILE).map_or(name, |(bare, _)| bare);
        self.0.iter().any(|subject| subject.is_row(name) || subject.is_row(bare))
    }

    /// Whether the gate is not narrowed to other things.
    pub fn covers(&self, measure: Measure) -> bool {
        self.0.is_empty() || self.names_total(measure)
    }

    pub(super) fn names_total(&self, measure: Measure) -> bool {
        self.0.iter().any(|subject| subject.is_total(measure))
    }
}

/// Why the gate can neither pass nor fail a side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Its program failed with this status, unlike the baseline's, or the other way round.
    ProgramFailed(i32),
    /// It and the baseline have kernels, but not one row in common.
    NothingPaired,
    /// Nothing that the gate looks at has an interval.
    NothingJudged,
    /// This subject of `--gate` has no interval.
    NoSubject(String),
}

/// What the gate says of the whole comparison.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Nothing fails it.
    Passed,
    /// A total or a row fails it.
    Failed,
    /// The side with this label cannot be judged.
    Undecided(String, Obstacle),
}

fn total_change(totals: &[Total], measure: Measure, side: usize) -> Option<&TotalChange> {
    totals.iter().find(|total| total.measure == measure)?.against[side].as_ref()
}

fn is_faster(totals: &[Total], measure: Measure, side: usize) -> bool {
    total_change(totals, measure, side)
        .is_some_and(|total| total.judgement.verdict == Verdict::Faster)
}

/// Where there are steps they decide, since a quicker start makes up for nothing in a long job.
fn is_job_faster(totals: &[Total], side: usize) -> bool {
    let measures = [Measure::Step, Measure::Wall, Measure::Rows(Kind::Region)];
    let changes = measures.iter().filter_map(|&measure| total_change(totals, measure, side));
    let mut verdicts = changes
        .filter(|total| total.judgement.interval.is_some())
        .map(|total| total.judgement.verdict);
    verdicts.next() == Some(Verdict::Faster) && verdicts.all(|other| other != Verdict::Slower)
}

/// Whether the rows of `kinds` that are shown to have lost time make up for those that gained it.
fn has_time_moved(comparison: &Comparison, kinds: &[Kind], side: usize) -> bool {
    let (mut gained_ns, mut lost_ns) = (0.0, 0.0);
    for row in comparison.rows.iter().filter(|row| kinds.contains(&row.kind)) {
        let change = &row.against[side];
        let Some(split) = change.split else { continue };
        // What a few outliers add to a row is chance, and must not excuse another row.
        let per_call_ns = match change.judgement.verdict {
            Verdict::Slower if !change.is_by_gpu_time() => split.per_call_ns.max(0.0),
            Verdict::Faster if !change.is_by_gpu_time() => split.per_call_ns.min(0.0),
            _ => 0.0,
        };
        // In a window of a fixed length, slower calls are fewer.
        let calls_ns = if comparison.basis == Basis::Second { 0.0 } else { split.calls_ns };
        match per_call_ns + calls_ns + split.new_ns + split.gone_ns {
            ns if ns > 0.0 => gained_ns += ns,
            ns => lost_ns -= ns,
        }
    }
    let is_large = lost_ns > 0.0 && lost_ns >= MOVED_SHARE * gained_ns;
    is_large || is_faster(&comparison.totals, Measure::Rows(kinds[0]), side)
}

/// What the gate knows of one side before it looks at each total and row.
struct Rules<'a> {
    settings: &'a Settings,
    limit: f64,
    counts_calls: bool,
    is_job_faster: bool,
    has_gpu_time_moved: bool,
    has_region_time_moved: bool,
    kernels_ns: f64,
}

impl Rules<'_> {
    fn total(&self, measure: Measure, change: &TotalChange) -> Gating {
        let Some(at_least) = change.judgement.at_least().filter(|&low| low > self.limit) else {
            return Gating::Passes;
        };
        let before_ns = change.judgement.values_ns.unwrap_or_default()[0];
        let is_small = at_least * before_ns <= self.limit * (before_ns + self.kernels_ns);
        Gating::Excused(match measure {
            _ if self.settings.gate.names_total(measure) => return Gating::Fails,
            _ if !measure.judges() => Excuse::OnlyExplains,
            _ if !self.settings.gate.0.is_empty() => Excuse::NotNamed,
            Measure::Rows(_) if self.is_job_faster => Excuse::JobIsFaster,
            Measure::Rows(Kind::Copy) if self.has_gpu_time_moved => Excuse::TimeMoved,
            Measure::Rows(Kind::Copy) if is_small => Excuse::TooSmall,
            _ => return Gating::Fails,
        })
    }

    fn row(&self, kind: Kind, name: &str, change: &Change) -> Gating {
        let is_named = self.settings.gate.names_row(name);
        if is_named && change.judgement.verdict == Verdict::New && change.share >= GATED_SHARE {
            return Gating::Fails;
        }
        let Some(at_least) = change.judgement.at_least().filter(|&low| low > self.limit) else {
            return Gating::Passes;
        };
        let has_moved = if kind == Kind::Region && !change.is_by_gpu_time() {
            self.has_region_time_moved
        } else {
            self.has_gpu_time_moved
        };
        let has_fewer_calls =
            self.counts_calls && (1.0 + at_least) * change.calls_ratio.min(1.0) <= 1.0 + self.limit;
        Gating::Excused(match kind {
            _ if is_named => return Gating::Fails,
            _ if !self.settings.gate.0.is_empty() => Excuse::NotNamed,
            Kind::ApiCall | Kind::Function => Excuse::OnlyExplains,
            _ if self.settings.only_pairs => return Gating::Fails,
            _ if change.share < GATED_SHARE => Excuse::TooSmall,
            _ if has_fewer_calls => Excuse::FewerCalls,
            _ if has_moved => Excuse::TimeMoved,
            _ if self.is_job_faster => Excuse::JobIsFaster,
            _ => return Gating::Fails,
        })
    }
}

fn obstacle(comparison: &Comparison, sides: [&Side; 2], side: usize) -> Option<Obstacle> {
    if sides[0].failure() != sides[1].failure() {
        return sides[1].failure().or(sides[0].failure()).map(Obstacle::ProgramFailed);
    }
    if comparison.is_unpaired(side) {
        return Some(Obstacle::NothingPaired);
    }
    let is_judged = |interval: Option<_>, notes: &[Note]| {
        interval.is_some() && !notes.contains(&Note::RateOnly)
    };
    let totals = comparison.totals.iter().filter(|total| {
        let change = total.against[side].as_ref();
        change.is_some_and(|change| is_judged(change.judgement.interval, &change.notes))
    });
    let rows = comparison.rows.iter().filter(|row| {
        let Change { judgement, notes, .. } = &row.against[side];
        is_judged(judgement.interval, notes)
            || matches!(judgement.verdict, Verdict::New | Verdict::Gone)
    });
    for subject in &comparison.settings.gate.0 {
        if !totals.clone().any(|total| subject.is_total(total.measure))
            && !rows.clone().any(|row| subject.is_row(&row.name))
        {
            return Some(Obstacle::NoSubject(match subject {
                Subject::Total(Measure::Wall) => "wall".into(),
                Subject::Total(Measure::Step) => "step".into(),
                Subject::Total(Measure::Rows(Kind::Kernel)) => "gpu".into(),
                Subject::Total(_) => "cpu".into(),
                Subject::Rows(pattern) => pattern.to_string(),
            }));
        }
    }
    // With the same CPU time in each second, a job can still get on more slowly.
    let has_other_rates = comparison.rows.iter().any(|row| {
        let change = &row.against[side];
        change.notes.contains(&Note::RateOnly) && change.share >= GATED_SHARE
    });
    let is_measure =
        |measure: Measure| measure.judges() && !(has_other_rates && measure != Measure::Step);
    let can_fail = |row: &Row| {
        let change = &row.against[side];
        let is_gated = !matches!(row.kind, Kind::ApiCall | Kind::Function);
        is_gated && change.judgement.interval.is_some() && change.share >= GATED_SHARE
    };
    let has_subject = !comparison.settings.gate.0.is_empty()
        || totals.into_iter().any(|total| is_measure(total.measure))
        || rows.into_iter().any(can_fail);
    (!has_subject).then_some(Obstacle::NothingJudged)
}

/// Marks each total and row, and gives the outcome.
pub fn apply(comparison: &mut Comparison, sides: &[Side], settings: &Settings) -> Option<Outcome> {
    let limit = settings.fail_above?;
    let (mut has_failed, mut undecided) = (false, None);
    for (side, other) in sides[1..].iter().enumerate() {
        let kernels = total_change(&comparison.totals, Measure::Rows(Kind::Kernel), side);
        let rules = Rules {
            settings,
            limit,
            counts_calls: comparison.basis != Basis::Second,
            is_job_faster: is_job_faster(&comparison.totals, side),
            has_gpu_time_moved: has_time_moved(comparison, &[Kind::Kernel, Kind::Copy], side),
            has_region_time_moved: has_time_moved(comparison, &[Kind::Region], side),
            kernels_ns: kernels.and_then(|total| total.judgement.values_ns).unwrap_or_default()[0],
        };
        for total in &mut comparison.totals {
            if let Some(change) = &mut total.against[side] {
                change.gating = rules.total(total.measure, change);
                has_failed |= change.gating == Gating::Fails;
            }
        }
        for row in &mut comparison.rows {
            row.against[side].gating = rules.row(row.kind, &row.name, &row.against[side]);
            has_failed |= row.against[side].gating == Gating::Fails;
        }
        let obstacle = obstacle(comparison, [&sides[0], other], side);
        undecided = undecided.or(obstacle.map(|why| Outcome::Undecided(other.label.clone(), why)));
    }
    Some(if has_failed { Outcome::Failed } else { undecided.unwrap_or(Outcome::Passed) })
}
