//! Ranks against time: when each waited, and for whom.

use std::collections::BTreeMap;

use latchprof_analysis::{WaitingRanks, WaitsOverTime};
use maud::{Markup, html};

use super::plot::{LEFT, Plot, RIGHT, TOP};
use crate::units::{duration, moment};

/// This many of the ranks that were waited for longest have a colour of their own.
const COLOURED: usize = 6;
/// A cell with a smaller share of waiting would be too low to see.
const LEAST_SHARE: f64 = 0.02;

fn label(row: &WaitingRanks) -> String {
    match row.ranks {
        (first, last) if first == last => format!("rank {first}"),
        (first, last) => format!("{first}-{last}"),
    }
}

fn longest_first(waits: &BTreeMap<Option<u32>, f64>) -> Vec<(Option<u32>, f64)> {
    let mut all = Vec::from_iter(waits.iter().map(|(&rank, &ns)| (rank, ns)));
    all.sort_by(|a, b| b.1.total_cmp(&a.1));
    all
}

pub fn chart(waits: &WaitsOverTime) -> Markup {
    let mut caused = BTreeMap::<Option<u32>, f64>::new();
    for (&rank, ns) in waits.rows.iter().flat_map(|row| &row.columns).flatten() {
        *caused.entry(rank).or_default() += ns;
    }
    let late = Vec::from_iter(
        longest_first(&caused).into_iter().filter_map(|(rank, _)| rank).take(COLOURED),
    );
    let class = |rank: Option<u32>| match late.iter().position(|&it| Some(it) == rank) {
        Some(place) => format!("c{place}"),
        None if rank.is_some() => format!("c{COLOURED}"),
        None => "rest".into(),
    };
    let time_ns = |column: usize| {
        waits.start_ns.saturating_add(waits.column_ns.saturating_mul(column as i64))
    };
    let pitch = if waits.rows.len() > 8 { 16.0 } else { 30.0 };
    let columns = waits.rows.first().map_or(0, |row| row.columns.len());
    let plot = Plot {
        span_ns: waits.start_ns as f64..time_ns(columns) as f64,
        bottom: TOP + pitch * waits.rows.len() as f64,
    };
    let (width, full) = (format!("{:.1}", (RIGHT - LEFT) / columns as f64), pitch - 3.0);
    let cell = |top: f64, column: usize, by_rank: &BTreeMap<Option<u32>, f64>| {
        let share = (by_rank.values().sum::<f64>() / waits.column_ns as f64).min(1.0);
        let (rank, _) = *longest_first(by_rank).first().filter(|_| share >= LEAST_SHARE)?;
        let height = (full * share).round().max(1.0);
        Some(html! {
            rect class=(class(rank)) x=(plot.x(time_ns(column) as f64)) y=(top + full - height) width=(width)
                height=(height) data-from=(time_ns(column)) data-to=(time_ns(column + 1)) {
                title {
                    "At " (moment(time_ns(column))) ": " @if waits.is_sampled { "about " } (format!("{:.0}%", 100.0 * share))
                    @if by_rank.len() > 1 { ", most of it" }
                    @match rank { Some(rank) => { " waiting for rank " (rank) }, None => { " in operations that could not be matched" } }
                }
            }
        })
    };
    html! { figure.picture {
        ul.legend {
            @for &rank in &late { li class=(class(Some(rank))) { "waiting for rank " (rank) } }
            @if caused.keys().flatten().count() > late.len() { li class={ "c" (COLOURED) } { "for another" } }
            @if caused.contains_key(&None) { li.rest { "waiting or transferring, which cannot be told apart" } }
        }
        svg.plot.ranks role="img" aria-label="When each rank waited, and for whom" viewBox=(plot.view_box()) {
            (plot.time_axis())
            @for (place, row) in waits.rows.iter().enumerate() { g {
                @let top = TOP + pitch * place as f64;
                text x=(LEFT - 8.0) y=(top + full / 2.0 + 4.0) text-anchor="end" { (label(row)) }
                rect.lane x=(LEFT) y=(top) width=(RIGHT - LEFT) height=(full) {}
                @for (column, by_rank) in row.columns.iter().enumerate() {
                    (cell(top, column, by_rank).unwrap_or_default())
                }
            } }
        }
        p.note {
            "A bar's height is the share of " (duration(waits.column_ns as f64)) " in which the rank waited "
            (if waits.is_on_gpu { "in a communication kernel" } else { "in a call" })
            ", and its colour is the rank with which most of that delay began. Of several repeats, \
            it shows the first. Click a bar to see it on the timeline."
            @if waits.rows.iter().any(|row| row.ranks.0 != row.ranks.1) { " A row is the mean of its ranks." }
            @if waits.is_sampled { " Heights are rough: they are scaled up from a sample of the calls, so an empty place may have had waits." }
        }
    } }
}
