//! The report's opening: what ran, for how long, and what it was waiting for.

use latchprof_analysis::{Steps, Summary, Unfinished, UnfinishedKind};
use latchprof_run::Origin;

use super::{advice, gpus, outliers, stragglers, teams, unfinished, waits};
use crate::document::{Block, Section};
use crate::names::shorten;
use crate::selection;
use crate::units::{count, duration};

const NAME_WIDTH: usize = 40;

pub fn findings(summary: &Summary) -> Section<'_> {
    let mut blocks = vec![Block::Paragraph(facts(summary))];
    blocks.extend(selection::sentence(&summary.selection).map(Block::Paragraph));
    blocks.extend(unfinished::findings(summary).into_iter().map(Block::Finding));
    // A job that is stuck has no time to save.
    if !unfinished::dominates(summary) {
        blocks.extend(advice::findings(summary));
    }
    if let Some(all) = &summary.steps {
        let each = if all.kinds.is_empty() { std::slice::from_ref(all) } else { &all.kinds };
        blocks.extend(each.iter().map(steps).map(Block::Finding));
    }
    // Totals cannot show that a rank never came, and must not be heard to deny it.
    if !unfinished::dominates(summary) || !summary.ranks.findings().is_empty() {
        blocks.extend(stragglers::opening(summary).into_iter().map(Block::Finding));
    }
    blocks.extend(teams::finding(summary).map(Block::Finding));
    blocks.extend(outliers::findings(summary));
    if !unfinished::kernel_dominates(summary) {
        blocks.extend(gpus::findings(summary));
    }
    blocks.extend(waits::findings(summary));
    let is_kernel = |row: &Unfinished| row.kind != UnfinishedKind::Call;
    let has_gpu_work = !summary.gpus.is_empty()
        || !summary.kernels().is_empty()
        || summary.wall_time.unfinished.iter().any(is_kernel);
    if !has_gpu_work && summary.origin != Origin::Import {
        let why =
            if summary.gpu_traced { "No GPU work was seen" } else { "The GPU was not traced" };
        blocks.push(Block::Note(why.into()));
    }
    Section::new("Findings", blocks)
}

/// How the job was recorded, and for how long.
fn facts(summary: &Summary) -> String {
    let wall = summary.wall_ns.map_or("not recorded".into(), |ns| duration(ns as f64));
    let mut text = format!("Wall time {wall}");
    if summary.dropped_ns > 0 {
        text += &format!(
            ", the last of {}",
            duration(summary.dropped_ns as f64 + summary.wall_ns.unwrap_or(0) as f64)
        );
    }
    if summary.origin == Origin::Attach {
        text += ", attached";
    }
    if summary.repeats > 1 {
        text += &format!(", summed over {} repeats", summary.repeats);
    }
    if summary.each_process.len() > summary.repeats {
        text += &format!(", {} processes", summary.each_process.len());
    }
    if summary.samples > 0 {
        text += &format!(", CPU time {}", duration(summary.sampled_ns as f64));
    }
    if let Some(signal) = &summary.exit_signal {
        text += &format!(", died of {signal}");
    }
    if let Some(cause) = &summary.trigger {
        text += &format!("; --until stopped it at {cause}");
    }
    text
}

/// Like `200 steps of ProfilerStep: median 10.0 ms, p99 12.1 ms, longest 31.0 ms`.
fn steps(steps: &Steps) -> String {
    let name = shorten(&steps.name, NAME_WIDTH);
    let what =
        if steps.is_marker { format!("from one {name} to the next") } else { format!("of {name}") };
    let [median, p99, longest] = [steps.median_ns, steps.p99_ns, steps.max_ns as f64].map(duration);
    match steps.count {
        1 => format!("1 step {what}: {median}"),
        many => {
            format!("{} steps {what}: median {median}, p99 {p99}, longest {longest}", count(many))
        }
    }
}
