//! The data of the timeline and the flame graph, and the places where scripts draw them.

use std::collections::HashMap;

use latchprof_analysis::{Clock, Flame, Lane, OnThread, Track, Tracks};
use latchprof_run::PartInfo;
use latchprof_symbols::demangle;
use latchprof_text::file_name;
use maud::{Markup, PreEscaped, html};
use serde_json::{Value, json};

use crate::names::{printable, shorten};
use crate::units::count;

const MAX_FLAME_NODES: usize = 10_000;
const MAX_NAMES: usize = 5_000;
const NAME_WIDTH: usize = 120;

/// No text in it can end the element.
fn data(value: &Value) -> Markup {
    html! { script type="application/json" { (PreEscaped(value.to_string().replace('<', "\\u003c"))) } }
}

/// Numbers the names that are used.
#[derive(Default)]
struct Numbering<'a> {
    numbers: HashMap<&'a str, usize>,
    shown: Vec<String>,
}

impl<'a> Numbering<'a> {
    fn of(&mut self, name: &'a str) -> usize {
        let is_kept = self.shown.len() < MAX_NAMES || self.numbers.contains_key(name);
        let name = if is_kept { name } else { "(one of very many names)" };
        *self.numbers.entry(name).or_insert_with(|| {
            let name = demangle(name);
            self.shown.push(shorten(name.strip_prefix("void ").unwrap_or(&name), NAME_WIDTH));
            self.shown.len() - 1
        })
    }
}

fn process_label(info: &PartInfo) -> String {
    let program = info.command.first().map(|path| file_name(path).into());
    let words = [
        info.rank.map(|rank| format!("rank {rank}")),
        program,
        info.pid.map(|pid| format!("pid {pid}")),
    ];
    shorten(&Vec::from_iter(words.into_iter().flatten()).join(" · "), 60)
}

fn track_label(track: &Track) -> [String; 2] {
    let numbered =
        |word: &str, number: Option<i64>| number.map_or(word.into(), |n| format!("{word} {n}"));
    match track.lane {
        Lane::Queue(gpu, None) => [numbered("GPU", gpu), "kernels".into()],
        Lane::Queue(gpu, queue) => [numbered("GPU", gpu), numbered("queue", queue)],
        Lane::Copies(gpu) => [numbered("GPU", gpu), "copies".into()],
        Lane::Thread(thread, what) => {
            let name = track.thread_name.as_deref().map_or("thread".into(), printable);
            let what = match what {
                OnThread::Regions => "regions",
                OnThread::Calls => "calls",
                OnThread::Samples => "on CPU",
            };
            [numbered(&name, thread), what.into()]
        }
    }
}

/// `side` names it in a comparison.
pub fn timeline(all: &Tracks, side: Option<&str>) -> Markup {
    if all.tracks.is_empty() {
        return html! {};
    }
    let (mut names, mut tracks) = (Numbering::default(), Vec::new());
    for track in &all.tracks {
        // Four numbers each: the time since the last start, the duration, the name, and for merged
        // events their count, which their total time then follows.
        let (mut numbers, mut last_ns) = (Vec::new(), 0);
        for stretch in &track.stretches {
            let name = names.of(&all.names[stretch.name]) as u64;
            numbers.extend([stretch.start_ns - last_ns, stretch.duration_ns, name]);
            numbers.extend(stretch.merged.map_or(vec![0], |(count, ns)| vec![count, ns]));
            last_ns = stretch.start_ns;
        }
        let is_sampled = matches!(track.lane, Lane::Thread(_, OnThread::Samples));
        tracks.push(json!({ "process": track.process, "label": track_label(track), "sampled": is_sampled, "numbers": numbers }));
    }
    let processes: Vec<_> = all.processes.iter().map(process_label).collect();
    let is_merged = all
        .tracks
        .iter()
        .flat_map(|track| &track.stretches)
        .any(|stretch| stretch.merged.is_some());
    let (other_processes, other_tracks) = all.left_out;
    html! {
        figure.timeline {
            @if let Some(side) = side { h3 { (printable(side)) } }
            div.tools {
                button type="button" data-key="+" aria-label="Zoom in" { "+" }
                button type="button" data-key="-" aria-label="Zoom out" { "−" }
                button type="button" data-key="0" { "Reset" }
                span.note { "Drag or ← → to pan · Ctrl+wheel or + − to zoom · ↑ ↓ [ ] to choose · Enter to fit" }
            }
            div.frame { canvas tabindex="0" role="application" aria-label="Timeline" {} }
            figcaption aria-live="polite" {}
            @if is_merged { p.note {
                "On crowded tracks, short events are merged into slices, whose height is the share of \
                time that they take. " code { "latchprof export --to perfetto" } " keeps every event."
            } }
            @if all.has_cuts { p.note { "Some processes were recorded long after the others, and the time between is cut out." } }
            @if other_processes > 0 { p.note { (count(other_processes as u64)) " more processes are not drawn." } }
            @if other_tracks > 0 { p.note { (count(other_tracks as u64)) " quieter tracks are not drawn." } }
            (data(&json!({ "duration": all.duration_ns, "names": names.shown, "processes": processes, "tracks": tracks })))
        }
    }
}

/// In a comparison, `against` is the side that is coloured against the baseline, and its label.
pub fn flame(flame: &Flame, against: Option<&(usize, String)>) -> Markup {
    let (nodes, mut names) = (flame.nodes(MAX_FLAME_NODES), Numbering::default());
    if nodes.is_empty() {
        return html! {};
    }
    let is_wall = flame.clock == Clock::Wall;
    let sides = [0].into_iter().chain(against.map(|&(side, _)| side));
    let nodes: Vec<_> = (nodes.iter())
        .map(|node| {
            let ns = sides.clone().map(|side| node.ns[side].round() as u64);
            Vec::from_iter(
                [node.depth as u64, names.of(node.function) as u64].into_iter().chain(ns),
            )
        })
        .collect();
    html! {
        figure.flame.wall[is_wall] {
            @if is_wall { h3 { "Wall clock" } }
            @if let Some((_, label)) = against { h3 { (printable(label)) } }
            div.tools {
                input type="search" placeholder="Find a function" aria-label="Find a function";
                span.note { "Click or Enter to zoom · arrows to move · Escape to reset" }
            }
            div.frame { canvas tabindex="0" role="application" aria-label="Flame graph" {} }
            figcaption aria-live="polite" {}
            p.note {
                @if is_wall { "Threads' time, running or waiting," } @else { "CPU time" }
                " by call stack, callers above. "
                @if against.is_some() {
                    "Widths are both sides' together. " span.bad { "Red" } " grew and "
                    span.good { "blue" } " shrank, by the samples alone: the verdicts are in the table."
                }
            }
            (data(&json!({ "names": names.shown, "nodes": nodes })))
        }
    }
}
