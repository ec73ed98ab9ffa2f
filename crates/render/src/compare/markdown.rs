//! A comparison for a pull request's comment.

use latchprof_analysis::compare::{Change, Comparison, Judgement, Row};

use super::words::{self, added, change, interval};
use super::{findings, metrics};
use crate::DEFAULT_ROWS;
use crate::grid::{code, markdown_table, prose};
use crate::names::shorten;

const NAME_WIDTH: usize = 70;

pub fn name(name: &str) -> String {
    code(&shorten(name, NAME_WIDTH))
}

fn verdict(judgement: &Judgement) -> String {
    let verdict = words::verdict(judgement.verdict);
    if judgement.is_shown() { format!("**{verdict}**") } else { verdict.into() }
}

/// With `top` rows for each side.
pub fn compare_markdown(comparison: &Comparison, top: Option<usize>) -> String {
    let mut blocks = Vec::new();
    if let Some(gate) = findings::gate(comparison) {
        blocks.push(format!("**{}**\n", prose(&gate.outcome)));
        let failure = |failure: &findings::Failure| {
            let subject = if failure.is_row { name(failure.name) } else { failure.name.into() };
            format!("- {subject} in {}: {}\n", prose(failure.label), failure.amount)
        };
        blocks.push(gate.failures.iter().map(failure).collect());
    }
    for side in 0..comparison.sides.len() - 1 {
        blocks.extend(side_blocks(comparison, side, top.unwrap_or(2 * DEFAULT_ROWS)));
    }
    blocks.extend(comparison.warnings.iter().map(|warning| format!("> {}\n", prose(warning))));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

fn side_blocks(comparison: &Comparison, side: usize, top: usize) -> Vec<String> {
    let [old, new] = [0, side + 1].map(|side| prose(&comparison.sides[side].0));
    let mut blocks = vec![format!("### {}\n", prose(&findings::headline(comparison, side)))];

    let mut totals = Vec::new();
    for (total, judged) in comparison.totals_of(side) {
        let mut cells = vec![verdict(&judged.judgement), words::total_name(total.measure).into()];
        cells.extend(findings::figures(total, judged, side));
        totals.push(cells);
    }
    if !totals.is_empty() {
        let headings = ["verdict", "total", &old, &new, "change", "95% interval"];
        blocks.push(markdown_table(&headings.map(String::from), 2, totals));
    }
    let sentences = findings::sentences(comparison, side);
    blocks.push(sentences.iter().map(|sentence| format!("- {}\n", prose(sentence))).collect());

    let line = |(row, judged): (&Row, &Change)| {
        let notes = words::notes(row, judged, comparison.basis, name);
        let notes: String = notes.iter().map(|note| format!("<br>{note}")).collect();
        let mut cells = vec![
            verdict(&judged.judgement),
            words::kind(row.kind).into(),
            name(&row.name) + &notes,
        ];
        cells.extend(words::compared(row, judged));
        cells.push(change(judged.judgement.change));
        cells.push(interval(judged.judgement.interval));
        cells.push(added(judged.added_ns));
        cells
    };
    let rows = words::shown_for(comparison, side).count();
    if rows > 0 {
        blocks.push(format!("{}\n", findings::rows_title(comparison, side)));
        let headings = ["verdict", "kind", "name", &old, &new, "change", "95% interval", "in all"];
        let lines = words::shown_for(comparison, side).take(top).map(line);
        blocks.push(markdown_table(&headings.map(String::from), 3, lines));
    }
    blocks.extend((rows > top).then(|| format!("{} more rows moved less.\n", rows - top)));
    let shown = words::shown_for(comparison, side).take(top);
    blocks.extend(shown.map(|(row, _)| metrics::markdown(row, side, [&old, &new])));
    blocks
}
