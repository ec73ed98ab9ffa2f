//! A kernel's or region's metrics in a comparison, for programs.

use latchprof_analysis::compare::{Comparison, Kind, MetricChange, MetricRow, Row};
use serde_json::{Value, json};

use super::metrics::verdict;
use crate::back_end::csv;
use crate::document::Cell;

fn first(row: &Row, top: Option<usize>) -> impl Iterator<Item = &MetricRow> {
    row.metrics.iter().flat_map(|metrics| &metrics.rows).take(top.unwrap_or(usize::MAX))
}

fn name_if(owner: &Row, kind: Kind) -> Option<&str> {
    (owner.kind == kind).then_some(&owner.name)
}

/// The change and the ends of its interval.
fn percents(other: &MetricChange) -> [Option<f64>; 3] {
    let (low, high) = other.interval.unzip();
    [other.change, low, high].map(|fraction| Some(100.0 * fraction?))
}

pub fn against(other: &MetricChange) -> Value {
    let [change, low, high] = percents(other);
    json!({
        "value": other.value,
        "change_percent": change,
        "interval_percent": low.zip(high),
        "verdict": verdict(other.verdict).word,
        "fails_gate": false,
    })
}

pub fn json_rows(owner: &Row, top: Option<usize>) -> impl Iterator<Item = Value> {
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
        for (other, (label, _)) in row.against.iter().zip(&comparison.sides[1..]) {
            let mut cells = Vec::from(
                ["metric", &row.id, &comparison.sides[0].0, label, verdict(other.verdict).word]
                    .map(Cell::words),
            );
            cells.extend(
                percents(other).into_iter().chain([None; 6]).chain([Some(0.0)]).map(csv::number),
            );
            cells.extend(["", kernel, &row.unit].map(Cell::words));
            cells.extend([row.baseline, other.value].map(csv::number));
            cells.push(Cell::words(region));
            text += &csv::line(cells);
        }
    }
    text
}
