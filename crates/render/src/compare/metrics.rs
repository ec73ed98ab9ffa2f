//! A kernel's or region's metrics in a comparison, in every form.

use latchprof_analysis::compare::{
    Comparison, Kind, MetricChange, MetricRow, MetricVerdict, MetricsOfRow, Row,
};
use serde_json::{Value, json};

use super::markdown::name;
use super::words::{change, interval};
use crate::WIDTH;
use crate::grid::{Cell, csv_line, markdown_table, prose};
use crate::metrics::words::{bound, known, with_unit};
use crate::names::{printable, without_middle};
use crate::table::paragraph;

const DEFAULT_METRICS: usize = 8;
/// A kernel with less of the time is shown with its metrics only if its own time changed.
const MAJOR_SHARE: f64 = 0.1;

pub fn verdict(verdict: MetricVerdict) -> &'static str {
    match verdict {
        MetricVerdict::Better => "better",
        MetricVerdict::Worse => "worse",
        MetricVerdict::Changed => "changed",
        MetricVerdict::Same => "same",
        MetricVerdict::Unsure => "unsure",
        MetricVerdict::New => "new",
        MetricVerdict::Gone => "gone",
    }
}

fn first(row: &Row, top: Option<usize>) -> impl Iterator<Item = &MetricRow> {
    row.metrics.iter().flat_map(|metrics| &metrics.rows).take(top.unwrap_or(usize::MAX))
}

fn name_if(owner: &Row, kind: Kind) -> Option<&str> {
    (owner.kind == kind).then_some(&owner.name)
}

/// The change and the ends of its interval.
fn percents(own: &MetricChange) -> [Option<f64>; 3] {
    let (low, high) = own.interval.unzip();
    [own.change, low, high].map(|fraction| Some(100.0 * fraction?))
}

pub fn json_rows(owner: &Row, top: Option<usize>) -> impl Iterator<Item = Value> {
    let against = |own: &MetricChange| {
        let [change, low, high] = percents(own);
        json!({
            "value": own.value,
            "change_percent": change,
            "interval_percent": low.zip(high),
            "verdict": verdict(own.verdict),
            "fails_gate": false,
        })
    };
    first(owner, top).map(move |row| {
        json!({
            "kind": "metric",
            "name": row.id,
            "kernel": name_if(owner, Kind::Kernel),
            "region": name_if(owner, Kind::Region),
            "unit": row.unit,
            "baseline": { "value": row.baseline },
            "against": row.against.iter().map(against).collect::<Value>(),
        })
    })
}

pub fn csv_lines(comparison: &Comparison, owner: &Row, top: Option<usize>) -> String {
    let [kernel, region] =
        [Kind::Kernel, Kind::Region].map(|kind| name_if(owner, kind).unwrap_or(""));
    let mut text = String::new();
    for row in first(owner, top) {
        for (own, (label, _)) in row.against.iter().zip(&comparison.sides[1..]) {
            let mut cells = Vec::from(
                ["metric", &row.id, &comparison.sides[0].0, label, verdict(own.verdict)]
                    .map(Cell::Text),
            );
            cells.extend(
                percents(own).into_iter().chain([None; 6]).chain([Some(0.0)]).map(Cell::Number),
            );
            cells.extend(["", kernel, &row.unit].map(Cell::Text));
            cells.extend([row.baseline, own.value].map(Cell::Number));
            cells.push(Cell::Text(region));
            text += &csv_line(&cells);
        }
    }
    text
}

/// For people: a sentence, and the metrics to show below it.
pub fn shown(owner: &Row, side: usize) -> Option<(String, Vec<(&MetricRow, &MetricChange)>)> {
    let MetricsOfRow { bounds, rows, are_selected } = owner.metrics.as_ref()?;
    let mut rows: Vec<_> = rows.iter().map(|row| (row, &row.against[side])).collect();
    rows.retain(
        |(row, own)| {
            if *are_selected { row.baseline.or(own.value).is_some() } else { own.is_notable }
        },
    );
    if owner.kind == Kind::Region {
        return (!rows.is_empty()).then(|| ("counters that moved".into(), rows));
    }
    if bounds.iter().all(Option::is_none) {
        return (!rows.is_empty()).then(|| ("figures that moved".into(), rows));
    }
    let (time, (old, new)) = (&owner.against[side], bounds[0].zip(bounds[side + 1])?);
    let has_changed = time.judgement.is_shown();
    (has_changed || *are_selected || time.share >= MAJOR_SHARE).then_some(())?;
    let mut sentence = if old == new {
        format!("{} in both", bound(old))
    } else {
        format!("was {}, now {}", bound(old), bound(new))
    };
    if rows.is_empty() {
        sentence += "; no metric is shown to have moved much";
    } else if !are_selected && rows.len() > DEFAULT_METRICS {
        sentence +=
            &format!("; of {} metrics that moved, these moved most (-b shows others)", rows.len());
        rows.truncate(DEFAULT_METRICS);
    }
    Some((sentence, rows))
}

pub fn text(owner: &Row, side: usize) -> String {
    let Some((sentence, rows)) = shown(owner, side) else { return String::new() };
    let line = |(row, own): (&MetricRow, &MetricChange)| {
        let (old, new) = (known(row.baseline), known(own.value));
        let lead = format!(
            "    {old:>8}  {new:>8}  {:>8}  {:7}  ",
            change(own.change),
            verdict(own.verdict)
        );
        format!(
            "{lead}{}\n",
            without_middle(
                &printable(&with_unit(&row.name, &row.unit)),
                WIDTH.saturating_sub(lead.len())
            )
        )
    };
    paragraph("        ", &sentence) + &rows.into_iter().map(line).collect::<String>()
}

/// `labels` are Markdown already.
pub fn markdown(owner: &Row, side: usize, [old, new]: [&str; 2]) -> String {
    let Some((sentence, rows)) = shown(owner, side) else { return String::new() };
    let line = |&(row, own): &(&MetricRow, &MetricChange)| {
        let figures =
            [known(row.baseline), known(own.value), change(own.change), interval(own.interval)];
        [verdict(own.verdict).into(), prose(&with_unit(&row.name, &row.unit))]
            .into_iter()
            .chain(figures)
            .collect()
    };
    let headings = ["verdict", "metric", old, new, "change", "95% interval"].map(String::from);
    let table = (!rows.is_empty())
        .then(|| format!("\n{}", markdown_table(&headings, 2, rows.iter().map(line))));
    format!("{}: {sentence}\n{}", name(&owner.name), table.unwrap_or_default())
}
