//! The callers of the functions that `--callers` matches.

use std::cmp::Reverse;

use latchprof_analysis::{Caller, Summary};
use latchprof_text::file_name;
use serde_json::{Value, json};

use super::doubts;
use crate::document::{Block, Cell, Length, Row, Section, Table};

/// The heaviest `most` of `all`, in their order. A caller is never heavier than its callee, and of
/// equals the nearer is kept, so they are still a tree.
fn heaviest<'a>(all: impl Iterator<Item = &'a Caller>, most: usize) -> Vec<&'a Caller> {
    let mut rows = Vec::from_iter(all.enumerate());
    rows.sort_by_key(|(_, row)| (Reverse(row.total_ns()), row.depth));
    rows.truncate(most);
    rows.sort_by_key(|&(place, _)| place);
    rows.into_iter().map(|(_, row)| row).collect()
}

/// Unless all are asked for, a long chain of callers must not crowd out the other direct ones.
fn shown(all: &[Caller], length: Length) -> Vec<&Caller> {
    const BRIEF_DEPTH: usize = 6;
    let deepest = if matches!(length, Length::Brief) { BRIEF_DEPTH } else { usize::MAX };
    heaviest(all.iter().filter(|row| row.depth <= deepest), length.choose(30, 500))
}

pub fn section(summary: &Summary, length: Length) -> Section<'_> {
    let Some(callers) = &summary.callers else { return Section::empty() };
    let (shown, mut whole_ns) = (shown(&callers.rows, length), 0);
    let row = |caller: &&Caller| {
        if caller.depth == 0 {
            whole_ns = caller.total_ns();
        }
        let cells = [
            Cell::Share(caller.total_ns(), whole_ns),
            Cell::nanoseconds(caller.cpu_ns),
            Cell::nanoseconds(caller.wait_ns),
        ];
        let line = caller.source.as_ref().map(|(file, line)| format!("{}:{line}", file_name(file)));
        Row { depth: caller.depth, ..Row::named(&caller.function, cells).with_aside(line) }
    };
    let subject = "function, and below it its callers";
    let table = Table::new(subject, &["share", "running", "waiting"], shown.iter().map(row));
    let table = table.out_of(callers.rows.len());
    let title = format!("Callers of {}", callers.pattern);
    doubts::marked_for_losses(summary, Section::new("Callers", [Block::Table(table)]).titled(title))
}

pub fn json(summary: &Summary, top: usize) -> Value {
    let row = |caller: &Caller| {
        json!({
            "name": caller.function,
            "depth": caller.depth,
            "source": caller.source.as_ref().map(|(file, line)| format!("{file}:{line}")),
            "is_python": caller.is_python,
            "cpu_ns": caller.cpu_ns,
            "wait_ns": caller.wait_ns,
        })
    };
    let rows = summary.callers.as_ref().map(|callers| heaviest(callers.rows.iter(), top));
    rows.map_or(Value::Null, |rows| rows.into_iter().map(row).collect())
}
