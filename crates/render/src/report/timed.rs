//! A table for each kind of event, by name.

use latchprof_analysis::{Summary, Timed};
use latchprof_run::{Bytes, EventKind, KindDescription};

use super::{doubts, operators};
use crate::document::{Block, Cell, Chart, Length, Row, Section, Table};
use crate::units::{count, duration};

/// The columns of a [`table`] that say the most: a row's share and its total.
pub const SHARE_AND_TOTAL: &[usize] = &[0, 1];
/// The name of a kernel's operator leaves the rest of a line to the kernel's.
const OPERATOR_WIDTH: usize = 24;

/// What a table shows after each row's share, total and calls.
#[derive(Clone, Copy)]
pub enum Column {
    /// The median, or the mean where an input has only statistics.
    Typical,
    Max,
    Size,
    Rate,
}

/// The time that a table's shares are of.
pub struct Whole {
    pub heading: &'static str,
    pub ns: Option<u64>,
}

pub fn section(summary: &Summary, kind: EventKind, length: Length) -> Section<'_> {
    let KindDescription { title, name_heading, bytes, .. } = kind.description();
    let rows = Vec::from_iter(&summary.events[kind]);
    let all_ns = rows.iter().try_fold(0_u64, |sum, row| Some(sum.saturating_add(row.own_ns()?)));
    let all_ns = all_ns.filter(|_| !rows.iter().any(|row| row.lacks_times()));
    let columns: &[Column] = match bytes {
        // A line has no room for both the longest launch and the operator.
        None if summary.operators.gpu_ns() > 0 => &[Column::Typical],
        None => &[Column::Typical, Column::Max],
        Some(Bytes::Moved) => &[Column::Size, Column::Rate],
        Some(Bytes::Held) => &[Column::Size, Column::Max],
    };
    let mut table =
        table(name_heading, &rows, Whole { heading: "share", ns: all_ns }, columns, length);

    let is_probed =
        |name: &str| kind == EventKind::Kernel && summary.probes.probe_of(name).is_some();
    for row in table.rows.iter_mut().filter(|_| kind == EventKind::Kernel) {
        let operator = summary.operators.of_kernel(row.subject.as_str()).map(|launchers| {
            let others = if launchers.is_only { "" } else { ", …" };
            format!("[{}{others}]", operators::brief_name(&launchers.operator, OPERATOR_WIDTH))
        });
        let probed = is_probed(row.subject.as_str()).then(|| "probed:".into());
        row.prefix = probed.into_iter().chain(operator).reduce(|a, b| format!("{a} {b}"));
    }
    // A probe slows its kernel, which changes the share of every other. So does a missing time.
    let is_highlighted = kind == EventKind::Kernel
        && !rows.iter().any(|row| is_probed(&row.name) || row.lacks_times());
    let highlight = is_highlighted.then(|| table.excerpt(SHARE_AND_TOTAL, |_| true));
    let bound = if rows.iter().any(|row| row.untimed > 0) { "at least " } else { "" };
    let taking = |ns| format!(" taking {bound}{}", duration(ns as f64));
    let taking = all_ns.map(taking).unwrap_or_default();
    let section = Section::new(title, [Block::Table(table)])
        .titled(format!("{title}: {}{taking}", count(all_calls(&rows))));
    doubts::marked_for_losses(summary, section.with_highlight(highlight))
}

pub fn all_calls(rows: &[&Timed]) -> u64 {
    rows.iter().map(|row| row.figures.calls).fold(0, u64::saturating_add)
}

pub fn table(
    subject: &str,
    rows: &[&Timed],
    whole: Whole,
    columns: &[Column],
    length: Length,
) -> Table {
    let has_medians = rows.iter().all(|row| row.figures.median.is_some() || row.untimed > 0);
    let has_histograms = rows.iter().any(|row| row.histogram.is_some() && row.figures.calls > 1);
    let heading = |column| match column {
        Column::Typical if has_medians => "median",
        Column::Typical => "mean",
        Column::Max => "max",
        Column::Size => "size",
        Column::Rate => "rate",
    };
    let cell = |Timed { figures, bytes, .. }: &Timed, column| match column {
        Column::Typical if has_medians => Cell::known(figures.median, Cell::Duration),
        Column::Typical => Cell::known(figures.mean(), Cell::Duration),
        Column::Max => Cell::nanoseconds(figures.max),
        Column::Size => Cell::known(*bytes, |bytes| Cell::Bytes(bytes as f64)),
        Column::Rate => match (*bytes, figures.total) {
            (Some(bytes), Some(ns @ 1..)) => Cell::BytesPerSecond(bytes as f64 * 1e9 / ns as f64),
            _ => Cell::Missing,
        },
    };
    let row = |&timed: &&Timed| {
        let share = Cell::known(timed.own_ns().zip(whole.ns), |(ns, whole)| Cell::Share(ns, whole));
        let total = match Cell::nanoseconds(timed.timed_ns) {
            total @ Cell::Duration(_) if timed.untimed > 0 => Cell::Marked("≥", total.into(), ""),
            total => total,
        };
        let sums = [share, total, Cell::Count(timed.figures.calls)];
        let mut row = Row::named(&timed.name, sums);
        row.cells.extend(columns.iter().map(|&column| cell(timed, column)));
        if has_histograms {
            row.charts.push(Chart::Durations(Vec::from_iter(timed.histogram.as_deref().cloned())));
        }
        row
    };
    let mut headings = vec![whole.heading, "total", "calls"];
    headings.extend(columns.iter().copied().map(heading));
    Table::new(subject, &headings, rows.iter().take(length.rows()).map(row))
        .without_slivers(length)
        .out_of(rows.len())
}
