//! How the GPU time of each of PyTorch's operators changed.

use latchprof_analysis::compare::OperatorChange;

use super::{Pair, words};
use crate::document::{Block, Cell, Length, Row, Section, Table};

pub(super) fn section<'a>(pair: &Pair, length: Length) -> Section<'a> {
    let all = &pair.comparison.operators[pair.side];
    let row = |operator: &OperatorChange| {
        let [old, new] =
            operator.gpu_ns.map(|ns| Cell::known((ns > 0.0).then_some(ns), Cell::Duration));
        let change = Cell::known(operator.judgement.change, Cell::Change);
        let cells = [old, new, change, Cell::DurationChange(operator.added_ns())];
        Row {
            verdict: Some(words::verdict(operator.judgement.verdict)),
            ..Row::named(&operator.name, cells)
        }
    };
    let [old, new] = pair.headings(10);
    let rows = all.iter().take(length.rows()).map(row);
    let table = Table::new("operator", &[&old, &new, "change", "in all"], rows).out_of(all.len());
    let basis = words::on_basis(pair.comparison.basis);
    let title = format!("Operators{}, by their kernels' time{basis}", pair.which());
    Section::new("Operators", [Block::Table(table)]).titled(title)
}
