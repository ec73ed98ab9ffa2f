//! What `report` shows. Each module makes the sections on one topic, and [`report`] lists them.

mod advice;
mod bars;
mod callers;
mod calls;
mod causes;
mod collectives;
pub mod csv;
mod doubts;
mod functions;
mod gpus;
pub mod json;
mod limits;
pub(crate) mod measures;
mod memory;
mod opening;
mod operators;
mod outliers;
mod pc_samples;
mod probes;
mod processes;
mod ranks;
mod regions;
mod stragglers;
mod teams;
mod timed;
mod unfinished;
mod waits;
mod work;

use latchprof_analysis::Summary;
use latchprof_run::EventKind;

use crate::document::{Block, Document, Length, Picture, Pictures, Section, Timeline};
use crate::names::command_line;

/// The report on the run at `path`: the answers first, and then the tables behind them.
pub fn report<'a>(
    path: &str,
    summary: &'a Summary,
    pictures: &'a Pictures,
    length: Length,
) -> Document<'a> {
    let timelines = pictures.timelines.iter().map(|tracks| {
        let gaps = outliers::explained_gaps(summary);
        Picture::Timeline(Timeline { tracks, label: None, gaps, has_losses: summary.has_losses })
    });
    let steps = summary.steps.as_ref().map(|steps| Picture::Steps(steps, &pictures.steps));
    let has_waits = summary.wall_time.waits().next().is_some();
    let flames = [&pictures.flame].into_iter().chain(has_waits.then_some(&pictures.wall_flame));
    let flames = flames.map(|flame| Picture::Flame { flame, against: None });
    let mut sections = vec![
        opening::findings(summary),
        Section::new("Findings", summary.warnings.iter().cloned().map(Block::Warning)),
        measures::section(summary, length),
        callers::section(summary, length),
        advice::section(summary),
        Section::new("Steps", steps.map(Block::Picture)),
        Section::new("Timeline", timelines.map(Block::Picture)),
        Section::new("Flame graph", flames.map(Block::Picture)),
        Section::new(
            "GPUs",
            if unfinished::kernel_dominates(summary) {
                gpus::findings(summary)
            } else {
                Vec::new()
            },
        ),
        gpus::unsure(summary),
        gpus::all(summary, length),
        unfinished::section(summary, length),
        outliers::step_section(summary, length),
        outliers::gap_section(summary, length),
        ranks::section(summary, length),
        collectives::section(summary, length),
        collectives::traffic(summary, length),
        teams::section(summary, length),
        limits::section(summary, length),
        limits::roofline(summary),
        work::roofline(summary, length),
        work::cost(summary, length),
        pc_samples::section(summary, pictures, length),
        probes::section(summary, pictures, length),
        operators::by_name(summary, length),
        operators::by_shape(summary, length),
        timed::section(summary, EventKind::Kernel, length),
        regions::tree(summary, length),
        regions::by_name(summary, length),
        regions::imbalance(summary, length),
        regions::counters(summary, length),
        calls::section(summary, length),
    ];
    let is_shown = |kind: &&EventKind| matches!(kind, EventKind::Kernel | EventKind::ApiCall);
    let other_kinds = EventKind::ALL.iter().filter(|kind| !is_shown(kind));
    sections.extend(other_kinds.map(|&kind| timed::section(summary, kind, length)));
    sections.extend([
        memory::section(summary, length),
        waits::thread_times(summary),
        waits::section(summary, length),
        functions::section(summary, functions::Language::Python, length),
        functions::section(summary, functions::Language::Native, length),
        processes::section(summary, length),
    ]);
    Document::new(path.into(), command(summary), sections)
}

/// What `record` says when it has finished.
pub fn overview(summary: &Summary) -> Document<'_> {
    let sections = [
        opening::findings(summary),
        measures::section(summary, Length::Brief),
        work::roofline(summary, Length::Brief),
        processes::section(summary, Length::Brief),
    ];
    Document::new(String::new(), command(summary), sections)
}

fn command(summary: &Summary) -> Option<String> {
    (!summary.command.is_empty()).then(|| command_line(summary.command.iter().map(String::as_str)))
}
