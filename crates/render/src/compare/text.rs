//! A comparison for a terminal: for each side, the totals and then the rows that moved most.

use latchprof_analysis::compare::{Change, Comparison, Row as Compared};
use unicode_width::UnicodeWidthStr;

use super::words::{self, added, change, interval};
use super::{findings, metrics};
use crate::names::{printable, shorten, without_middle};
use crate::table::{Row, paragraph, table};
use crate::units::count;
use crate::{DEFAULT_ROWS, WIDTH};

const LABEL_WIDTH: usize = 16;
/// Longer labels would leave the totals no room for their names.
const TOTAL_LABEL_WIDTH: usize = 10;
/// What the verdict, the kind and a row's number leave.
const NAME_WIDTH: usize = WIDTH - 23;

/// With `top` rows for each side.
pub fn compare_text(comparison: &Comparison, top: Option<usize>) -> String {
    let top = top.unwrap_or(DEFAULT_ROWS);
    let mut sections: Vec<_> =
        (0..comparison.sides.len() - 1).map(|side| overview(comparison, side)).collect();
    sections.extend(gate(comparison));
    sections
        .push(comparison.warnings.iter().map(|warning| paragraph("Warning: ", warning)).collect());
    sections.extend((0..comparison.sides.len() - 1).map(|side| rows(comparison, side, top)));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn labels(comparison: &Comparison, side: usize) -> [String; 2] {
    let short = [0, side + 1]
        .map(|side| without_middle(&printable(&comparison.sides[side].0), LABEL_WIDTH));
    if short[0] == short[1] { ["baseline", "new"].map(String::from) } else { short }
}

fn overview(comparison: &Comparison, side: usize) -> String {
    let mut text = paragraph("", &findings::headline(comparison, side));
    let mut totals = Vec::new();
    for (total, judged) in comparison.totals_of(side) {
        let mut figures = vec![words::verdict(judged.judgement.verdict).into()];
        figures.extend(findings::figures(total, judged, side));
        let name = words::total_name(total.measure).trim_start_matches("time in ").into();
        totals.push(Row { figures, name, aside: None });
    }
    if !totals.is_empty() {
        let [mut old, mut new] = labels(comparison, side);
        if old.width().max(new.width()) > TOTAL_LABEL_WIDTH {
            [old, new] = ["baseline", "new"].map(String::from);
        }
        text += &table(&["", &old, &new, "change", "95% interval"], "total", &totals);
    }
    text.extend(findings::sentences(comparison, side).iter().map(|line| paragraph("", line)));
    text
}

fn gate(comparison: &Comparison) -> Option<String> {
    let findings::Gate { outcome, failures } = findings::gate(comparison)?;
    let failure = |failure: &findings::Failure| Row {
        figures: vec![failure.amount.clone()],
        name: failure.name.into(),
        aside: (comparison.sides.len() > 2)
            .then(|| format!("in {}", without_middle(failure.label, LABEL_WIDTH))),
    };
    let shown: Vec<_> = failures.iter().take(DEFAULT_ROWS).map(failure).collect();
    let mut text = paragraph("", &outcome) + &table(&[], "", &shown);
    if failures.len() > shown.len() {
        text += &format!("  … and {} more\n", count((failures.len() - shown.len()) as u64));
    }
    Some(text)
}

/// Each row has a line for its name, and one for its figures.
fn rows(comparison: &Comparison, side: usize, top: usize) -> String {
    let mut rows: Vec<_> = words::shown_for(comparison, side).collect();
    rows.sort_by(|a, b| {
        b.1.added_ns.unwrap_or(0.0).abs().total_cmp(&a.1.added_ns.unwrap_or(0.0).abs())
    });
    let [old, new] = labels(comparison, side);
    let widths = [old.width().max(8), new.width().max(8), 8, 18, 9];
    let line = |cells: [String; 5]| {
        let padded = cells.iter().zip(widths).map(|(cell, width)| {
            format!("{}{cell}", " ".repeat(2 + width.saturating_sub(cell.width())))
        });
        format!("  {}\n", padded.collect::<String>())
    };
    let short: Vec<_> =
        rows.iter().take(top).map(|(row, _)| shorten(&row.name, NAME_WIDTH)).collect();
    let row = |(place, &(row, own)): (usize, &(&Compared, &Change))| {
        // Instances of one template can shorten alike.
        let is_ambiguous = short.iter().filter(|name| **name == short[place]).count() > 1;
        let number = if is_ambiguous && short[place] != row.name {
            format!(" #{}", place + 1)
        } else {
            String::new()
        };
        let lead =
            format!("{:6}  {} ", words::verdict(own.judgement.verdict), words::kind(row.kind));
        let [before, after] = words::compared(row, own);
        let figures = line([
            before,
            after,
            change(own.judgement.change),
            interval(own.judgement.interval),
            added(own.added_ns),
        ]);
        let notes: String = words::notes(row, own, comparison.basis, |name| shorten(name, 58))
            .iter()
            .map(|note| paragraph("        ", note))
            .collect();
        let metrics = metrics::text(row, side);
        format!("{lead}{}{number}\n{figures}{notes}{metrics}", short[place])
    };
    let mut text: String = rows.iter().take(top).enumerate().map(row).collect();
    if rows.len() > top {
        text += &format!(
            "… and {} more (--top {} shows all)\n",
            count((rows.len() - top) as u64),
            rows.len()
        );
    }
    let heading =
        line([old.clone(), new.clone(), "change".into(), "95% interval".into(), "in all".into()]);
    if rows.is_empty() {
        text
    } else {
        paragraph("", &findings::rows_title(comparison, side)) + &heading + &text
    }
}
