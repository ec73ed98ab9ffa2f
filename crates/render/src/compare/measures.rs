//! How the results of the user's own probes changed.

use latchprof_analysis::compare::{Comparison, MeasureChanges, MetricRow};
use serde_json::{Value, json};

use super::metrics::verdict;
use super::{Pair, metrics_data};
use crate::document::{Block, Cell, Length, Row, Section, Table};
use crate::report::measures::cell;

pub(super) fn section<'a>(pair: &Pair<'a>, length: Length) -> Section<'a> {
    let [old, new] = pair.headings(10);
    let row = |row: &MetricRow| {
        let other = &row.against[pair.side];
        let [old, new] =
            [row.baseline, other.value].map(|it| Cell::known(it, |it| cell(&row.name, it)));
        let subject = if row.name == "time" {
            row.id.replacen("time", "time each", 1)
        } else {
            row.id.clone()
        };
        let cells = [old, new, Cell::known(other.change, Cell::Change)];
        Row { verdict: Some(verdict(other.verdict)), ..Row::about(subject, cells) }
    };
    let blocks = |probe: &MeasureChanges| {
        let rows = probe.rows.iter().take(length.rows()).map(row);
        let table = Table::new("result", &[&old, &new, "change"], rows).out_of(probe.rows.len());
        [Block::Finding(format!("{}{}", probe.probe, pair.which())), Block::Table(table)]
    };
    Section::new("Your probes", pair.comparison.measures.iter().flat_map(blocks))
}

pub fn json(comparison: &Comparison, top: Option<usize>) -> Value {
    let rows = comparison.measures.iter().flat_map(|probe| {
        probe.rows.iter().take(top.unwrap_or(usize::MAX)).map(move |row| {
            json!({
                "probe": probe.probe,
                "action": row.name,
                "key": probe.keys.get(&row.id),
                "baseline": { "value": row.baseline },
                "against": row.against.iter().map(metrics_data::against).collect::<Value>(),
            })
        })
    });
    rows.collect()
}
