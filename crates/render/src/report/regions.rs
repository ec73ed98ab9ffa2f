//! Regions: their tree, their names, their imbalance and their counters.

use std::collections::HashSet;

use latchprof_analysis::{Branch, Counts, Imbalance, Member, RateValue, RegionUse, Summary};

use super::doubts::marked_for_losses;
use super::timed::{self, Column, SHARE_AND_TOTAL, Whole};
use crate::WIDTH;
use crate::document::{Block, Cell, Length, Row, Section, Table};
use crate::names::shorten;
use crate::phrases::counted;
use crate::units::{count, duration, figure};

const NAME: &str = "Regions";
/// The slowest has to be this far above the mean to be worth a row.
const NOTABLE_IMBALANCE: f64 = 1.05;

/// Whether the tree says more than the table by name.
fn shows_tree(summary: &Summary) -> bool {
    summary.region_tree.is_nested() || summary.region_tree.has_gpu_times()
}

/// The regions that the program marked. PyTorch's operators have tables of their own.
fn marked(summary: &Summary) -> impl Iterator<Item = &RegionUse> {
    let operators = HashSet::<&str>::from_iter(summary.operators.each.iter().map(|it| &*it.name));
    summary.regions.iter().filter(move |region| !operators.contains(&*region.timed.name))
}

pub fn tree(summary: &Summary, length: Length) -> Section<'_> {
    if !shows_tree(summary) {
        return Section::empty();
    }
    let tree = &summary.region_tree;
    let whole_ns = tree.total_ns();
    let row = |Branch { path, depth, .. }: Branch| {
        let mut cells = vec![
            Cell::Share(path.total_ns, whole_ns),
            Cell::nanoseconds(path.total_ns),
            Cell::nanoseconds(path.self_ns),
            Cell::Count(path.calls),
        ];
        if tree.has_gpu_times() {
            cells.push(Cell::nanoseconds(path.gpu_ns));
        }
        Row { depth, ..Row::named(&path.name, cells) }
    };
    let mut headings = vec!["share", "total", "self", "calls"];
    headings.extend(tree.has_gpu_times().then_some("GPU"));
    let rows = tree.listing(length.choose(20, 500)).into_iter().map(row);
    let table = Table::new("region", &headings, rows).without_slivers(length).out_of(tree.size());
    let highlight = Some(table.excerpt(SHARE_AND_TOTAL, |_| true));
    let on_threads_ns = whole_ns.saturating_sub(tree.asynchronous_ns());
    let mut title = format!("Regions: {} over all threads", duration(on_threads_ns as f64));
    if tree.asynchronous_ns() > 0 {
        title += &format!(", and {} asynchronous", duration(tree.asynchronous_ns() as f64));
    }
    let section = Section::new(NAME, [Block::Table(table)]).titled(title);
    marked_for_losses(summary, section.with_highlight(highlight))
}

pub fn by_name(summary: &Summary, length: Length) -> Section<'_> {
    // A tree in which each name comes once has said it all.
    if shows_tree(summary) && summary.region_tree.size() == summary.regions.len() {
        return Section::empty();
    }
    let regions = Vec::from_iter(marked(summary).map(|region| &region.timed));
    // Regions nest, so their sum means nothing.
    let whole = match summary.wall_ns {
        Some(ns) => Whole { heading: "of wall", ns: Some(ns) },
        None => Whole { heading: "of top", ns: regions.first().and_then(|top| top.figures.total) },
    };
    let table = timed::table("region", &regions, whole, &[Column::Typical, Column::Max], length);
    let highlight = (!shows_tree(summary)).then(|| table.excerpt(SHARE_AND_TOTAL, |_| true));
    let by_name = if shows_tree(summary) { " by name" } else { "" };
    let title = format!(
        "Regions{by_name}: {}",
        counted(timed::all_calls(&regions) as usize, ["pass", "passes"])
    );
    let section = Section::new(NAME, [Block::Table(table)]).titled(title);
    marked_for_losses(summary, section.with_highlight(highlight))
}

pub fn imbalance(summary: &Summary, length: Length) -> Section<'_> {
    let mut all = Vec::new();
    for region in marked(summary) {
        let name = &region.timed.name;
        all.extend(region.across_ranks.map(|imbalance| (name, "ranks", imbalance)));
        all.extend(region.across_threads.map(|imbalance| (name, "threads", imbalance)));
    }
    if all.is_empty() {
        return Section::empty();
    }
    all.retain(|(.., imbalance)| imbalance.max_over_mean() >= NOTABLE_IMBALANCE);
    if all.is_empty() {
        let balanced = format!(
            "No rank or thread spends {:.0}% longer in a region than the mean.{}",
            100.0 * (NOTABLE_IMBALANCE - 1.0),
            super::doubts::of_totals(summary)
        );
        return Section::new(NAME, [Block::Paragraph(balanced)]);
    }
    all.sort_by(|a, b| b.2.excess_ns().total_cmp(&a.2.excess_ns()));
    let row = |&(name, members, imbalance): &(&String, &str, Imbalance)| {
        let cells = [
            Cell::Ratio(imbalance.max_over_mean()),
            Cell::Duration(imbalance.mean_ns),
            Cell::Duration(imbalance.max_ns),
            Cell::Words(format!("{} {members}", count(imbalance.members))),
            Cell::Words(member(imbalance.slowest)),
        ];
        Row::named(name, cells)
    };
    let headings = ["max/mean", "mean", "max", "across", "slowest"];
    let table = Table::new("region", &headings, all.iter().take(length.rows()).map(row));
    let section = Section::new(NAME, [Block::Table(table.out_of(all.len()))]);
    marked_for_losses(
        summary,
        section.titled("Imbalance, by the time that an even share would save"),
    )
}

fn member(Member { rank, thread }: Member) -> String {
    let rank = rank.map(|id| format!("rank {id}"));
    let thread = thread.map(|id| format!("thread {id}"));
    Vec::from_iter(rank.into_iter().chain(thread)).join(" ")
}

pub fn counters(summary: &Summary, length: Length) -> Section<'_> {
    let listing = summary.region_tree.listing(length.rows());
    let mut rows = Vec::new();
    for (place, Branch { path, parent, .. }) in listing.iter().enumerate() {
        let mut label = shorten(&path.name, WIDTH / 2);
        if let Some(parent) = *parent {
            label += &format!(" (in {})", shorten(&listing[parent].path.name, WIDTH / 4));
        }
        if !path.counted.rates.is_empty() {
            label +=
                &format!(": {}", Vec::from_iter(path.counted.rates.iter().map(rate)).join(", "));
        }
        for (event, counts) in path.counted.events().filter(|(event, _)| !event.is_timestamp()) {
            rows.push(Row { group: Some((place, label.clone())), ..counter(&event.name, counts) });
        }
    }
    let section =
        Section::new(NAME, [Block::Table(Table::new("event", &["total", "each pass"], rows))]);
    marked_for_losses(summary, section.titled("Counters in regions, with all that is inside them"))
}

fn counter(event: &str, counts: &Counts) -> Row {
    let total = Cell::known(counts.total().filter(|_| !counts.instant), Cell::SignedCount);
    let mean = match counts.mean() {
        mean if mean.abs() < 100.0 => Cell::Number(mean),
        mean => Cell::SignedCount(mean.round() as i64),
    };
    let aside = match counts.missed {
        _ if counts.instant => Some("(a reading)".into()),
        0 => None,
        missed => Some(format!(
            "(in {} of {} passes)",
            count(counts.passes),
            count(counts.passes + missed)
        )),
    };
    Row::named(event, [total, mean]).with_aside(aside)
}

fn rate(&RateValue { rate, value, .. }: &RateValue) -> String {
    match rate.unit {
        "" => format!("{} {value:.2}", rate.name),
        "%" => format!("{value:.1}% {}", rate.name),
        unit => format!("{} {} {unit}", rate.name, figure(value)),
    }
}
