//! A kernel's source lines beside their sampled instructions, with what probes found there.

use std::collections::BTreeMap;

use latchprof_analysis::{ProbedKernel, SampleCounts, SampledInstruction, SampledKernel};
use latchprof_text::file_name;
use maud::{Markup, html};

use super::charts::bar;
use crate::names::{printable, without_middle};
use crate::units::{count, figure, percent};

const HOTTEST_LINES: usize = 25;
const INSTRUCTIONS_OF_LINE: usize = 24;

/// What probes know of one instruction.
#[derive(Default)]
struct Probed {
    executions: Option<u64>,
    /// For an access: the sectors or cycles that each execution takes, and the least that it could.
    cost: Option<[f64; 2]>,
}

fn probed_at(kernel: &ProbedKernel, offset: i64) -> Probed {
    if let Some(access) = kernel.access_at(offset) {
        let cost =
            [access.transactions, access.least].map(|all| all as f64 / access.executions as f64);
        return Probed { executions: Some(access.executions), cost: Some(cost) };
    }
    // Blocks cover all of a kernel that can run, so the last one to begin by the offset holds it.
    let block = kernel.blocks().take_while(|block| block.offset <= offset).last();
    Probed { executions: block.map(|block| block.waves), cost: None }
}

struct Line<'a> {
    source: &'a str,
    counts: SampleCounts,
    instructions: Vec<&'a (SampledInstruction, SampleCounts)>,
}

/// The lines with the most samples, in the order of their files.
fn hottest_lines(kernel: &SampledKernel) -> BTreeMap<(&str, usize), Line<'_>> {
    let line = |(source, counts)| {
        let (file, number) = str::rsplit_once(source, ':')?;
        let is_of_line = |(it, _): &&(SampledInstruction, _)| it.source.as_deref() == Some(source);
        let mut instructions = Vec::from_iter(kernel.instructions.iter().filter(is_of_line));
        instructions.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.samples));
        instructions.truncate(INSTRUCTIONS_OF_LINE);
        instructions.sort_by_key(|(it, _)| it.offset);
        Some(((file, number.parse().ok()?), Line { source, counts, instructions }))
    };
    kernel.lines().into_iter().take(HOTTEST_LINES).filter_map(line).collect()
}

pub fn listing(
    kernel: &SampledKernel,
    probed: Option<&ProbedKernel>,
    read: fn(&str) -> Option<String>,
) -> Markup {
    let (lines, total) = (hottest_lines(kernel), kernel.counts.samples);
    if lines.is_empty() {
        return html! {};
    }
    let mut files = BTreeMap::new();
    for &(file, _) in lines.keys() {
        files.entry(file).or_insert_with(|| read(file));
    }
    let quoted = |(file, number): (&str, usize)| {
        let text = files.get(file)?.as_deref()?.lines().nth(number.checked_sub(1)?)?;
        Some(without_middle(&printable(text.replace('\t', " ").trim()), 100))
    };
    let has_states = kernel.counts.with_state() > 0;
    let has_accesses = probed.is_some_and(|probed| !probed.accesses().is_empty());
    let heat =
        |samples: u64| format!("--heat:{:.0}%", 45.0 * (samples as f64 / total as f64).sqrt());
    html! {
        h4.caption { "Source and instructions " small { "the files as they are now, and the instructions with most samples" } }
        div.scroll { table.listing {
            thead { tr {
                th { "line's share" } th.words { "source" } th { "share" } th {} th.words { "instruction" } th { "lanes" }
                @if has_states { th.words { "stalls" } }
                @if probed.is_some() { th { "executions" } }
                @if has_accesses { th { "each takes" } th { "least" } }
            } }
            @for (&place, line) in &lines { tbody { @for (row, (instruction, counts)) in line.instructions.iter().enumerate() {
                @let found = probed.zip(instruction.offset).map(|(probed, offset)| probed_at(probed, offset)).unwrap_or_default();
                tr style=(heat(counts.samples)) {
                    @if row == 0 {
                        td.of-line rowspan=(line.instructions.len()) style=(heat(line.counts.samples)) { (percent(line.counts.samples, total)) }
                        td.of-line.words rowspan=(line.instructions.len()) style=(heat(line.counts.samples)) {
                            small title=(printable(line.source)) { (printable(file_name(line.source))) }
                            @if let Some(text) = quoted(place) { br; code { (text) } }
                        }
                    }
                    td { (percent(counts.samples, total)) }
                    td.chart { (bar(counts.samples as f64 / total as f64, Some("idle"))) }
                    td.words {
                        @if let Some(offset) = instruction.offset { small { (format!("{offset:+#x}")) } " " }
                        code { (without_middle(&printable(instruction.text.as_deref().unwrap_or_default()), 100)) }
                    }
                    td { @if let Some(lanes) = counts.mean_lanes() { (figure(lanes)) } }
                    @if has_states { td.words { @for (reason, samples) in counts.stalls().into_iter().take(2) {
                        (percent(samples, counts.with_state())) " " (printable(reason)) " "
                    } } }
                    @if probed.is_some() { td { @if let Some(executions) = found.executions { (count(executions)) } } }
                    @if has_accesses { @for column in 0..2 { td { @if let Some(cost) = found.cost { (figure(cost[column])) } } } }
                }
            } } }
        } }
        @for (file, _) in files.iter().filter(|(_, text)| text.is_none()) {
            p.note.caption { (printable(file)) " cannot be read here, so it is not quoted." }
        }
    }
}
