//! The tables of events by name: kernels, calls, copies and allocations.

use latchprof_analysis::{Summary, Timed};

use super::doubts;
use crate::document::{Block, Cell, Chart, Length, Row, Section, Table};
use crate::units::{count, duration};

/// The columns of a [`table`] that say the most: a row's share and its total.
pub const SHARE_AND_TOTAL: &[usize] = &[0, 1];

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

pub fn kernels(summary: &Summary, length: Length) -> Section<'_> {
    let rows = Vec::from_iter(&summary.kernels);
    let mut table = summed_table("kernel", &rows, [Column::Typical, Column::Max], length);
    for row in &mut table.rows {
        row.prefix = summary.probes.probe_of(row.subject.as_str()).map(|_| "probed:".into());
    }
    // A probe slows its kernel, which changes the share of every other.
    let has_probes = rows.iter().any(|row| summary.probes.probe_of(&row.name).is_some());
    section(summary, ["Kernels", "Kernels"], &rows, table, !has_probes)
}

pub fn calls(summary: &Summary, length: Length) -> Section<'_> {
    let rows = summary.calls_by_share();
    let table = summed_table("call", &rows, [Column::Typical, Column::Max], length);
    // With a GPU, the opening already names the calls that kept it waiting.
    section(summary, ["Calls", "API calls"], &rows, table, summary.gpus.is_empty())
}

pub fn copies(summary: &Summary, length: Length) -> Section<'_> {
    let rows = Vec::from_iter(&summary.copies);
    let table = summed_table("direction", &rows, [Column::Size, Column::Rate], length);
    section(summary, ["Copies", "Copies"], &rows, table, false)
}

pub fn allocations(summary: &Summary, length: Length) -> Section<'_> {
    let rows = Vec::from_iter(&summary.allocations);
    let table = summed_table("operation", &rows, [Column::Size, Column::Max], length);
    section(summary, ["Allocations", "Allocations"], &rows, table, false)
}

pub fn all_calls(rows: &[&Timed]) -> u64 {
    rows.iter().map(|row| row.figures.calls).fold(0, u64::saturating_add)
}

/// The rows' time without what is nested in them, if all have times.
fn all_ns(rows: &[&Timed]) -> Option<u64> {
    rows.iter().try_fold(0_u64, |sum, row| Some(sum.saturating_add(row.own_ns()?)))
}

fn section<'a>(
    summary: &Summary,
    [name, title]: [&'static str; 2],
    rows: &[&Timed],
    table: Table,
    is_highlighted: bool,
) -> Section<'a> {
    let taking = all_ns(rows).map(|ns| format!(" taking {}", duration(ns as f64)));
    let title = format!("{title}: {}{}", count(all_calls(rows)), taking.unwrap_or_default());
    let highlight = is_highlighted.then(|| table.excerpt(SHARE_AND_TOTAL, |_| true));
    let section = Section::new(name, [Block::Table(table)]).titled(title).with_highlight(highlight);
    doubts::marked_for_losses(summary, section)
}

/// A table whose shares are of the sum of its rows.
fn summed_table(subject: &str, rows: &[&Timed], columns: [Column; 2], length: Length) -> Table {
    table(subject, rows, Whole { heading: "share", ns: all_ns(rows) }, columns, length)
}

pub fn table(
    subject: &str,
    rows: &[&Timed],
    whole: Whole,
    columns: [Column; 2],
    length: Length,
) -> Table {
    let has_medians = rows.iter().all(|row| row.figures.median.is_some());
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
        let sums =
            [share, Cell::nanoseconds(timed.figures.total), Cell::Count(timed.figures.calls)];
        let mut row = Row::named(&timed.name, sums);
        row.cells.extend(columns.map(|column| cell(timed, column)));
        if has_histograms {
            row.charts.push(Chart::Durations(Vec::from_iter(timed.histogram.as_deref().cloned())));
        }
        row
    };
    let headings = [whole.heading, "total", "calls", heading(columns[0]), heading(columns[1])];
    Table::new(subject, &headings, rows.iter().take(length.rows()).map(row)).out_of(rows.len())
}
