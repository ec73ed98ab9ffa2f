//! Whether a comparison passed `--fail-above`, and what failed it.

use latchprof_analysis::compare::{
    Basis, Comparison, Gating, Judgement, Measure, Obstacle, Outcome,
};

use super::words::total_name;
use crate::document::{Block, Cell, Layout, Length, Row, Section, Table};
use crate::names::without_middle;
use crate::units::change;

pub(super) fn section(comparison: &Comparison, length: Length) -> Section<'_> {
    let (Some(limit), Some(outcome)) = (comparison.settings.fail_above, &comparison.outcome) else {
        return Section::empty();
    };
    let percent = (limit * 1e6).round() / 1e4;
    let sentence = match outcome {
        Outcome::Failed => format!("The gate FAILED. Over {percent}% slower:"),
        Outcome::Undecided(label, obstacle) => {
            format!("The gate cannot pass: {}.", why_undecided(label, obstacle))
        }
        Outcome::Passed => format!(
            "The gate passed: nothing that it judges is shown to be over {percent}% slower.{}",
            blind_spots(comparison, limit)
        ),
    };
    let mut failures = failures(comparison);
    let all = failures.len();
    failures.truncate(length.rows());
    let table = Table::new("what failed", &["by"], failures).out_of(all);
    Section::new(
        "Findings",
        [Block::Finding(sentence), Block::Table(table.with_layout(Layout::Unheaded))],
    )
}

/// Sentences on what a gate that passed could not have seen.
fn blind_spots(comparison: &Comparison, limit: f64) -> String {
    let mut text = String::new();
    if comparison.basis == Basis::Second {
        text += " But with no step, it cannot see how fast the job gets on.";
    }
    let totals = (0..comparison.sides.len() - 1).flat_map(|side| comparison.totals_of(side));
    let job_totals = totals.filter(|(total, judged)| {
        matches!(total.measure, Measure::Wall | Measure::Step)
            && judged.gating == Gating::Passes
            && comparison.settings.gate.covers(total.measure)
    });
    let worst_cases = job_totals
        .filter_map(|(total, judged)| Some((judged.judgement.interval?.1, total.measure)));
    if let Some((high, measure)) = worst_cases.min_by(|a, b| a.0.total_cmp(&b.0))
        && high > 2.0 * limit
    {
        let (high, name) = (change(high), total_name(measure));
        text += &format!(" But these runs cannot rule out {high} in {name}; more repeats can.");
    }
    text
}

/// The totals and the rows that failed, side by side.
fn failures(comparison: &Comparison) -> Vec<Row> {
    let amount = |judgement: &Judgement| match judgement.at_least() {
        Some(low) => [Cell::Marked("at least ", Cell::Change(low).into(), "")],
        None => [Cell::words("new")],
    };
    let mut failures = Vec::new();
    for (side, (label, _)) in comparison.sides[1..].iter().enumerate() {
        let which =
            (comparison.sides.len() > 2).then(|| format!("in {}", without_middle(label, 16)));
        for (total, judged) in comparison.totals_of(side) {
            if judged.gating == Gating::Fails {
                let row = Row::about(total_name(total.measure), amount(&judged.judgement));
                failures.push(row.with_aside(which.clone()));
            }
        }
        for row in comparison.rows.iter().filter(|row| row.against[side].gating == Gating::Fails) {
            let row = Row::named(&row.name, amount(&row.against[side].judgement));
            failures.push(row.with_aside(which.clone()));
        }
    }
    failures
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
