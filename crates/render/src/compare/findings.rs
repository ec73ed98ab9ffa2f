//! The opening of a comparison, in the same sentences for every form: the verdict, its causes and
//! the gate.

use latchprof_analysis::compare::{
    Basis, Comparison, Excuse, Gating, Judgement, Kind, Measure, Obstacle, Outcome, Split, Total,
    TotalChange, Verdict, Worker,
};

use super::words::{self, added, change, interval, on_basis, time, total_name};
use crate::names::shorten;

const NAMED_ROWS: usize = 2;
const NAME_WIDTH: usize = 40;
/// A smaller part of a change is not worth its words.
const NOTABLE_PART: f64 = 0.02;

/// Like `new (5 runs) is slower than old (5 runs): wall time +20.0%`.
pub fn headline(comparison: &Comparison, side: usize) -> String {
    let [old, new] = [0, side + 1].map(|side| words::described(&comparison.sides[side]));
    let rows = || words::shown_for(comparison, side);
    let failing_rows = rows().filter(|(_, row)| row.gating == Gating::Fails).count();
    let leading = comparison.leading_total(side);
    if let Some((total, judged)) = leading {
        let (name, verdict) = (total_name(total.measure), words::verdict(judged.judgement.verdict));
        let amount = change(judged.judgement.change);
        let but = judged.judgement.verdict == Verdict::Faster && failing_rows > 0;
        let but = if but { ", but rows that --gate names are slower" } else { "" };
        return match total.measure {
            Measure::Wall | Measure::Step | Measure::Rows(Kind::Region) => {
                format!("{new} is {verdict} than {old}: {name} {amount}{but}")
            }
            Measure::Rows(_) | Measure::ExposedCommunication => {
                format!("{new} against {old}: {name} is {verdict}, {amount}{but}")
            }
        };
    }
    let has_totals =
        comparison.totals_of(side).any(|(_, total)| total.judgement.interval.is_some());
    let counted = |verdict| {
        let count = rows().filter(|(_, row)| row.judgement.verdict == verdict).count();
        let noun = if count == 1 { "row is" } else { "rows are" };
        (count > 0).then(|| format!("{count} {noun} {}", words::verdict(verdict)))
    };
    let moved = Vec::from_iter([Verdict::Slower, Verdict::Faster].into_iter().filter_map(counted));
    let has_rows = rows().any(|(_, row)| row.judgement.interval.is_some());
    let finding = match (has_totals, moved.join(" and ")) {
        (true, moved) if moved.is_empty() => "no change is shown".into(),
        (true, moved) => format!("{moved}, but no total is shown to have changed"),
        (false, moved) if !moved.is_empty() => moved,
        (false, _) if has_rows => "no row is shown to have changed".into(),
        (false, _) => "no time could be judged".into(),
    };
    format!("{new} against {old}: {finding}")
}

/// The baseline's figure, the other side's, the change and its interval.
pub fn figures(total: &Total, judged: &TotalChange, side: usize) -> [String; 4] {
    let Judgement { values_ns, .. } = judged.judgement;
    let values = values_ns.map(|values| values.map(Some));
    let [before, after] = values.unwrap_or([total.ns[0], total.ns[side + 1]]).map(time);
    [before, after, change(judged.judgement.change), interval(judged.judgement.interval)]
}

fn worker(Worker { rank, host, gpu }: &Worker) -> String {
    let gpu = gpu.map(|gpu| format!("GPU {gpu}"));
    let place = rank.map(|rank| format!("rank {rank}")).or(host.clone());
    Vec::from_iter(gpu.into_iter().chain(place)).join(" of ")
}

/// All that qualifies one side's total.
pub fn notes(total: &Total, judged: &TotalChange, basis: Basis) -> Vec<String> {
    let mut notes = Vec::new();
    let kind = match total.measure {
        Measure::Rows(kind) => Some(kind),
        _ => None,
    };
    if let Some((slowest, count)) = &judged.slowest {
        let slowest = worker(slowest);
        notes.push(match kind {
            Some(Kind::Kernel) => format!("the slowest of {count} GPUs counts, and is {slowest}"),
            Some(_) => format!("the slowest of {count} ranks counts, and is {slowest}"),
            None => format!("the others of the {count} ranks wait for {slowest}"),
        });
    }
    notes.extend(judged.notes.iter().map(|note| words::note(note, kind, basis)));
    match judged.gating {
        Gating::Excused(Excuse::OnlyExplains) => {
            notes.push("it only explains, and does not fail the gate".into())
        }
        Gating::Excused(why) => {
            notes.push(format!("does not fail the gate: {}", words::excuse(why)))
        }
        Gating::Passes | Gating::Fails => {}
    }
    notes
}

/// Like `its rows add up to +4 ms (+5 ms more calls, -1 ms gone), most in gemm (+5 ms)`.
fn causes(comparison: &Comparison, kind: Kind, side: usize, split: Split) -> String {
    let per_call =
        if kind == Kind::Function { "in the same functions" } else { "from time per call" };
    let parts = [
        (split.per_call_ns, per_call),
        (split.calls_ns, "from the number of calls"),
        (split.new_ns, "new"),
        (split.gone_ns, "gone"),
    ];
    let size_ns: f64 = parts.iter().map(|(ns, _)| ns.abs()).sum();
    let notable = parts.iter().filter(|(ns, _)| ns.abs() > NOTABLE_PART * size_ns);
    let parts = match Vec::from_iter(notable)[..] {
        [(_, only)] => format!("all {only}"),
        ref several => {
            let each = several.iter().map(|&&(ns, what)| format!("{} {what}", added(Some(ns))));
            format!("with {}", Vec::from_iter(each).join(", "))
        }
    };
    let sum = format!("{}{}", added(Some(split.sum())), on_basis(comparison.basis));
    let mut text = format!("the rows add up to {sum}, {parts}");
    let main = comparison.main_rows(kind, side, split.sum());
    let named = main
        .iter()
        .take(NAMED_ROWS)
        .map(|&(row, ns)| format!("{} ({})", shorten(&row.name, NAME_WIDTH), added(Some(ns))));
    if !main.is_empty() {
        text += &format!("; mainly {}", Vec::from_iter(named).join(" and "));
    }
    text
}

fn about_basis(comparison: &Comparison) -> Option<String> {
    let step = shorten(comparison.step.as_deref().unwrap_or_default(), NAME_WIDTH);
    let has_step = comparison.totals.iter().any(|total| total.measure == Measure::Step);
    Some(match comparison.basis {
        Basis::WholeRun if has_step => format!("The step is {step}."),
        Basis::WholeRun => return None,
        Basis::Step => format!("The runs are windows, so all times are for one step, {step}."),
        Basis::Calls(kind) => format!(
            "The runs are windows with the same mix of {}, so all times are for as many of those as \
            the baseline has.",
            kind.plural()
        ),
        Basis::Second => {
            "The runs are windows with no step, so all times are for one second. That \
            shows where the time goes, but not how fast the job gets on: name a step with --step."
                .into()
        }
    })
}

/// What the table of totals needs said, and where their changes came from.
pub fn sentences(comparison: &Comparison, side: usize) -> Vec<String> {
    let mut sentences = Vec::from_iter(about_basis(comparison));
    for (total, judged) in comparison.totals_of(side) {
        let mut notes = notes(total, judged, comparison.basis);
        let has_moved = judged.judgement.is_shown() || judged.judgement.verdict == Verdict::New;
        if let (Measure::Rows(kind), Some(split)) = (total.measure, judged.split)
            && has_moved
            && split != Split::default()
        {
            notes.push(causes(comparison, kind, side, split));
        }
        if !notes.is_empty() {
            let name = total_name(total.measure);
            sentences.push(format!(
                "{}{}: {}.",
                name[..1].to_uppercase(),
                &name[1..],
                notes.join("; ")
            ));
        }
    }
    sentences
}

/// What stands above the table of rows.
pub fn rows_title(comparison: &Comparison, side: usize) -> String {
    format!(
        "Rows, by the time gained or lost in all{}: {}. A verdict is for the time of one call, or \
        for all of a function's CPU time.",
        on_basis(comparison.basis),
        words::tally(comparison, side)
    )
}

/// A total or a row that failed the gate.
pub struct Failure<'a> {
    pub name: &'a str,
    pub is_row: bool,
    /// Its side's.
    pub label: &'a str,
    /// Like `at least +12.0%`.
    pub amount: String,
}

pub struct Gate<'a> {
    pub outcome: String,
    pub failures: Vec<Failure<'a>>,
}

/// Why the gate can neither pass nor fail the side with this label, and what to do about it.
pub fn why_undecided(label: &str, obstacle: &Obstacle) -> String {
    match obstacle {
        Obstacle::ProgramFailed(status) => format!(
            "only one of {label} and the baseline ended with status {status}, so they did not do \
            the same work"
        ),
        Obstacle::NothingPaired => format!(
            "nothing in {label} could be paired with the baseline; check the inputs and filters, or \
            use --pair"
        ),
        Obstacle::NothingJudged => format!(
            "nothing in {label} could be judged; check the inputs and filters, record whole runs \
            without probes, or name a step with --step"
        ),
        Obstacle::NoSubject(subject) => format!(
            "--gate {subject} names nothing in {label} that could be judged; choose a total or a \
            row that has an interval"
        ),
    }
}

pub fn gate(comparison: &Comparison) -> Option<Gate<'_>> {
    let limit = comparison.settings.fail_above?;
    let (mut failures, mut may_be_slower) = (Vec::new(), None::<(f64, Measure)>);
    for (side, (label, _)) in comparison.sides[1..].iter().enumerate() {
        let mut add = |name, is_row, judgement: &Judgement| {
            let at_least =
                judgement.at_least().map(|low| format!("at least {}", change(Some(low))));
            failures.push(Failure {
                name,
                is_row,
                label,
                amount: at_least.unwrap_or("new".into()),
            });
        };
        for (total, judged) in comparison.totals_of(side) {
            if judged.gating == Gating::Fails {
                add(total_name(total.measure), false, &judged.judgement);
            }
            if let (Measure::Wall | Measure::Step, Some((_, high)), Gating::Passes) =
                (total.measure, judged.judgement.interval, judged.gating)
                && comparison.settings.gate.covers(total.measure)
                && may_be_slower.is_none_or(|(least, _)| high < least)
            {
                may_be_slower = Some((high, total.measure));
            }
        }
        for row in comparison.rows.iter().filter(|row| row.against[side].gating == Gating::Fails) {
            add(&row.name, true, &row.against[side].judgement);
        }
    }
    let percent = (limit * 1e6).round() / 1e4;
    let outcome = match comparison.outcome.as_ref()? {
        Outcome::Failed => format!("The gate FAILED. Over {percent}% slower:"),
        Outcome::Undecided(label, obstacle) => {
            format!("The gate cannot pass: {}.", why_undecided(label, obstacle))
        }
        Outcome::Passed => {
            let mut text = format!(
                "The gate passed: nothing that it judges is shown to be over {percent}% slower."
            );
            if comparison.basis == Basis::Second {
                text += " But with no step, it cannot see how fast the job gets on.";
            }
            if let Some((high, measure)) = may_be_slower.filter(|&(high, _)| high > 2.0 * limit) {
                let (name, high) = (total_name(measure), change(Some(high)));
                text +=
                    &format!(" But these runs cannot rule out {high} in {name}; more repeats can.");
            }
            text
        }
    };
    Some(Gate { outcome, failures })
}
