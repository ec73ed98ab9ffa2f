//! Tables that can be sorted and searched.

use maud::{Markup, html};

use super::{charts, named};
use crate::document::{Cell, Layout, Row, Subject, Table};
use crate::names::{printable, without_middle};
use crate::namesakes::shorten_apart;
use crate::units::count;

/// The rest wait for a search, a sort or a click.
const FIRST_ROWS: usize = 12;

/// Names in the table take at most `name_width` columns.
pub fn table(table: &Table, name_width: usize) -> Markup {
    let rows = &table.rows;
    let names =
        shorten_apart(&Vec::from_iter(rows.iter().map(|row| row.subject.as_str())), name_width);
    let is_headed = table.layout != Layout::Unheaded;
    let sorting = |heading: &str| html! { button type="button" { (printable(heading)) } };
    let charts = rows.iter().map(|row| &row.charts[..]).max_by_key(|charts| charts.len());
    let charts = charts.unwrap_or_default();
    html! {
        div.table data-first=(FIRST_ROWS) {
            @if is_headed && rows.len() > 3 { input type="search" placeholder="Search" aria-label="Search this table"; }
            div.scroll { table {
                thead hidden[!is_headed] { tr {
                    @if table.has_groups() { th.words scope="col" { (sorting("in")) } }
                    @if table.has_verdicts() { th.words scope="col" { (sorting("verdict")) } }
                    th.words scope="col" { (sorting(&table.subject)) }
                    @for heading in &table.headings { th scope="col" { (sorting(heading)) } }
                    @for chart in charts { th.chart scope="col" { (charts::heading(chart)) } }
                } }
                tbody { @for (place, row) in rows.iter().enumerate() { tr hidden[place >= FIRST_ROWS]
                    data-depth=[Some(row.depth).filter(|&depth| depth > 0)]
                    data-from=[row.span_ns.as_ref().map(|span| span.start)]
                    data-to=[row.span_ns.as_ref().map(|span| span.end)] {
                    @if let Some((_, label)) = &row.group { td.words { (printable(label)) } }
                    @if let Some(badge) = row.verdict {
                        td.words.verdict { span class={ "badge " (charts::class(badge.tone)) } { (badge.word) } }
                    }
                    td.words.subject style=[(row.depth > 0).then(|| format!("--depth:{}", row.depth))] { (subject(row, &names[place])) }
                    @for cell in &row.cells { (figure(cell)) }
                    @for _ in row.cells.len()..table.headings.len() { td {} }
                    @for chart in &row.charts { td.chart { (charts::draw(chart)) } }
                } } }
            } }
            button.more type="button" hidden[rows.len() <= FIRST_ROWS] { "Show all " (count(rows.len() as u64)) }
            @if let Some(line) = &table.left_out { p.note { (line) } }
            @for caption in charts.iter().filter_map(charts::caption) { p.note.caption { (caption) } }
        }
    }
}

fn subject(row: &Row, short_name: &str) -> Markup {
    html! {
        @if let Some(prefix) = &row.prefix { small { (printable(prefix)) } " " }
        @match &row.subject {
            Subject::Name(text) => (named(text, short_name)),
            Subject::Words(text) => (without_middle(&printable(text), 200)),
        }
        @if let Some(aside) = &row.aside { " " small { (printable(aside)) } }
        @for note in &row.notes { small.below { (printable(note)) } }
    }
}

/// The script sorts by `data-value`, so it never has to read a figure back from its words.
fn figure(cell: &Cell) -> Markup {
    let is_share = matches!(cell, Cell::Share(..));
    html! { td data-value=[cell.value()] {
        @if let Some(fraction) = cell.value().filter(|_| is_share) {
            span.share { (charts::bar(fraction, None)) span { (cell) } }
        } @else { (printable(&cell.to_string())) }
    } }
}
