//! What probes found, against the lines that it is from.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use latchprof_analysis::ProbedKernel;
use maud::{Markup, html};

use super::charts::bar;
use crate::names::{printable, without_middle};
use crate::units::{figure, percent};

const MAX_FILES: usize = 3;
const HOTTEST_LINES: usize = 25;
const CONTEXT_LINES: usize = 2;

#[derive(Clone, Copy, Default)]
struct Heat {
    executed: u64,
    waves: u64,
    lanes: Option<u64>,
}

fn heat_by_file(kernel: &ProbedKernel) -> Vec<(&str, BTreeMap<usize, Heat>)> {
    let mut files = BTreeMap::<_, BTreeMap<_, Heat>>::new();
    for block in kernel.blocks().filter(|block| block.waves > 0) {
        let Some((file, line)) = block.source.as_deref().and_then(|source| source.rsplit_once(':'))
        else {
            continue;
        };
        let Ok(line @ 1..) = line.parse::<u32>() else { continue };
        let heat = files.entry(file).or_default().entry(line as usize).or_default();
        heat.executed = heat.executed.saturating_add(block.executed());
        heat.waves = heat.waves.saturating_add(block.waves);
        heat.lanes = block.lanes.map(|lanes| lanes.saturating_add(heat.lanes.unwrap_or(0)));
    }
    let mut files = Vec::from_iter(files);
    files.sort_by_key(|(_, lines)| {
        Reverse(lines.values().map(|heat| heat.executed).fold(0, u64::saturating_add))
    });
    files
}

fn listing(path: &str, text: &str, heats: &BTreeMap<usize, Heat>, executed: u64) -> Markup {
    let (lines, mut hottest) = (Vec::from_iter(text.lines()), Vec::from_iter(heats));
    hottest.sort_by_key(|(_, heat)| Reverse(heat.executed));
    let around = |&(&line, _): &(&usize, _)| {
        line.saturating_sub(CONTEXT_LINES).max(1)..=(line + CONTEXT_LINES).min(lines.len())
    };
    let shown: BTreeSet<_> = hottest.iter().take(HOTTEST_LINES).flat_map(around).collect();
    let has_lanes = heats.values().any(|heat| heat.lanes.is_some());
    html! {
        h4.caption { (printable(path)) " " small { "as the file is now; a block counts on the line that most of it is from" } }
        div.scroll { table.source {
            thead { tr { th { "instructions" } th {} @if has_lanes { th { "lanes" } } th { "line" } th {} } }
            tbody { @for &line in &shown {
                @let heat = heats.get(&line);
                @let share = heat.map_or(0.0, |heat| heat.executed as f64 / executed as f64);
                tr.gap[line > 1 && !shown.contains(&(line - 1))] style=(format!("--heat:{:.0}%", 45.0 * share.sqrt())) {
                    td { @if let Some(heat) = heat { (percent(heat.executed, executed)) } }
                    td.chart { @if heat.is_some() { (bar(share, Some("idle"))) } }
                    @if has_lanes { td { @if let Some(&Heat { lanes: Some(lanes), waves, .. }) = heat { (figure(lanes as f64 / waves as f64)) } } }
                    td.line { (line) }
                    td.words { code { (without_middle(&printable(&lines[line - 1].replace('\t', "    ")), 160)) } }
                }
            } }
        } }
    }
}

pub fn listings(kernel: &ProbedKernel, read: fn(&str) -> Option<String>) -> Markup {
    html! { @for (path, heats) in heat_by_file(kernel).iter().take(MAX_FILES) {
        @if let Some(text) = read(path) { (listing(path, &text, heats, kernel.executed())) }
        @else { p.note.caption { (printable(path)) " cannot be read here, so it is not quoted." } }
    } }
}
