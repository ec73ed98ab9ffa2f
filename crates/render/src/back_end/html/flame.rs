//! The flame graph's data, and the place where the script draws it.

use std::collections::{BTreeMap, HashMap};

use latchprof_analysis::{Clock, Flame, FlameNode, FlameTimes};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::numbering::Numbering;
use super::{finder, script};
use crate::names::printable;

const MAX_NODES: usize = 10_000;

/// The time in a node that is not shown goes to its nearest caller that is.
fn encode_times(flame: &Flame, times: &FlameTimes, shown: &[FlameNode]) -> Option<Value> {
    let places = HashMap::<usize, i64>::from_iter(shown.iter().map(|node| node.id).zip(0..));
    let mut lacks_frames = false;
    let mut place_of = |id: usize| {
        lacks_frames |= !places.contains_key(&id);
        let mut outwards = std::iter::successors(Some(id), |&id| Some(flame.parent(id)));
        outwards.find_map(|id| places.get(&id).copied()).unwrap_or(0)
    };
    let mut sums = BTreeMap::<_, u64>::new();
    let mut waits = Vec::new();
    for spell in &times.spells {
        match spell.is_wait {
            true => waits.push(((spell.start_ns, place_of(spell.node)), spell.ns)),
            false => *sums.entry((spell.start_ns, place_of(spell.node))).or_default() += spell.ns,
        }
    }
    if let Some(slices) = &times.slices {
        for (slice, node, sum) in slices.rows()? {
            let total = sums.entry((slice * slices.width_ns(), place_of(node))).or_default();
            *total = total.saturating_add(sum.ns);
        }
    }
    waits.sort_unstable();
    let flatten = |rows: Vec<((i64, i64), u64)>| {
        let mut last_ns = 0;
        Vec::from_iter(rows.into_iter().flat_map(|((time_ns, place), ns)| {
            [time_ns.saturating_sub(std::mem::replace(&mut last_ns, time_ns)), place, ns as i64]
        }))
    };
    Some(json!({
        "width": times.slices.as_ref().map_or(1, |slices| slices.width_ns()),
        "moments": flatten(Vec::from_iter(sums)), "waits": flatten(waits),
        "hasPython": times.has_python, "lacksFrames": lacks_frames,
    }))
}

/// In a comparison, `against` is the side that is coloured against the baseline, and its label.
pub fn figure(flame: &Flame, against: Option<&(usize, String)>) -> Markup {
    let (shown, mut names) = (flame.nodes(MAX_NODES), Numbering::default());
    if shown.is_empty() {
        return html! {};
    }
    let is_wall = flame.clock == Clock::Wall;
    let sides = [0].into_iter().chain(against.map(|&(side, _)| side));
    let nodes = Vec::from_iter(shown.iter().map(|node| {
        let ns = sides.clone().map(|side| node.ns[side].round() as u64);
        Vec::from_iter([node.depth as u64, names.of(node.function) as u64].into_iter().chain(ns))
    }));
    let times = flame.times.as_ref().and_then(|times| encode_times(flame, times, &shown));
    html! {
        figure.flame.wall[is_wall] {
            div.stage {
                div.tools {
                    h3 { @match against {
                        Some((_, label)) => (printable(label)),
                        None => (if is_wall { "Wall clock" } else { "CPU time" }),
                    } }
                    (finder("Find a function"))
                    span.note { "Click or Enter to zoom · arrows to move · Escape to reset" }
                }
                div.frame { canvas tabindex="0" role="application" aria-label="Flame graph" {} div.spacer {} }
                figcaption aria-live="polite" {}
            }
            p.note {
                @if is_wall { "Threads' time, running or waiting," } @else { "CPU time" }
                " by call stack, callers above. "
                @if against.is_some() {
                    "Widths are both sides' together. " span.bad { "Red" } " grew and "
                    span.good { "blue" } " shrank, by the samples alone: the verdicts are in the table."
                }
            }
            (script::data(&json!({ "names": names.into_json(), "nodes": nodes, "times": times })))
        }
    }
}
