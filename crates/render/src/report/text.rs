//! A report for a terminal: the answer first, then the tables behind it.

use latchprof_analysis::Summary;
use latchprof_run::Origin;

use super::tables::sections;
use super::{gpus, probes, processes, steps, stragglers};
use crate::WIDTH;
use crate::metrics::tables as metric_tables;
use crate::names::{printable, shell_word, without_middle};
use crate::table::paragraph;
use crate::units::duration;

/// The whole report, with `top` rows in each table.
pub fn report_text(summary: &Summary, top: Option<usize>) -> String {
    let warnings = summary.warnings.iter().map(|warning| paragraph("Warning: ", warning)).collect();
    let counted = summary.metrics.iter().flat_map(|metrics| metric_tables::text(metrics, top));
    let all = [overview_text(summary), warnings]
        .into_iter()
        .chain([gpus::unsure_text(summary), processes::ranks_text(summary, top)])
        .chain(counted)
        .chain(probes::text(summary, top))
        .chain(sections(summary, top))
        .chain([processes::processes_text(summary, top)]);
    all.filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

/// The report's opening: what ran, for how long, and what each GPU was waiting for.
pub fn overview_text(summary: &Summary) -> String {
    let command: Vec<_> = summary.command.iter().map(|word| shell_word(word)).collect();
    let mut text = if command.is_empty() {
        String::new()
    } else {
        without_middle(&command.join(" "), WIDTH) + "\n"
    };
    text += &paragraph("", &facts(summary).join(", "));
    text.extend(summary.steps.iter().map(|all| paragraph("", &steps::sentence(all))));
    text.extend(stragglers::opening(summary).iter().map(|sentence| paragraph("", sentence)));
    text += &gpus::opening_text(summary);
    if summary.gpus.is_empty() && summary.kernels().is_empty() && summary.origin != Origin::Import {
        text +=
            if summary.gpu_traced { "No GPU work was seen\n" } else { "The GPU was not traced\n" };
    }
    text
}

/// How it was recorded, and for how long.
pub fn facts(summary: &Summary) -> Vec<String> {
    let mut facts = vec![format!(
        "Wall time {}",
        summary.wall_ns.map_or("not recorded".into(), |ns| duration(ns as f64))
    )];
    facts.extend((summary.origin == Origin::Attach).then(|| "attached".into()));
    facts.extend((summary.repeats > 1).then(|| format!("summed over {} repeats", summary.repeats)));
    facts.extend(
        (summary.processes > summary.repeats).then(|| format!("{} processes", summary.processes)),
    );
    facts.extend(
        (summary.samples > 0).then(|| format!("CPU time {}", duration(summary.sampled_ns as f64))),
    );
    facts.extend(summary.exit_signal.iter().map(|signal| format!("died of {}", printable(signal))));
    facts
}
