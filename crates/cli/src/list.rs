//! `latchprof list`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Subcommand, ValueEnum};
use latchprof_metrics::{Arch, Listed, passes};
use latchprof_render::{
    event_list_json, event_list_text, metric_list_json, metric_list_text, shell_word,
};

use crate::{metric_options, output};

/// Whatever else is chosen, these let counts be normalised, and the GPU's description be checked.
const ALWAYS_COLLECTED: [&str; 2] = ["GRBM_GUI_ACTIVE", "SQ_WAVES"];

#[derive(Subcommand)]
pub enum Subject {
    /// The events that regions can count here, and why the others cannot be counted
    #[command(after_help = "Example:
  latchprof list events --format json")]
    Events {
        /// How to write the results
        #[arg(long, default_value = "text", ignore_case = true)]
        format: Format,
    },
    /// The metrics, their formulas and the counters that they need
    #[command(after_help = "Examples:
  latchprof list metrics --arch gfx90a -b l2
  latchprof list metrics --arch gfx942 -b 2 4 limit --rocprofv3-input counters.json")]
    Metrics(Metrics),
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Metrics {
    /// The GPU's architecture [default: gfx942]
    #[arg(long)]
    arch: Option<Arch>,
    /// Only these: rocprof-compute's numbers like 2 or 17.2, or ids like l2 or l2.hit_rate
    #[arg(short, long, value_name = "BLOCK", num_args = 1..)]
    block: Vec<String>,
    /// Add the metrics that this file defines
    #[arg(long, value_name = "FILE")]
    metrics: Vec<PathBuf>,
    /// Instead, write a file with which rocprofv3 collects their counters in the fewest passes
    #[arg(long, value_name = "FILE.json", requires = "arch")]
    rocprofv3_input: Option<PathBuf>,
    /// How to write the results
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
}

fn write_input(path: &Path, arch: Arch, metrics: &[Listed]) -> Result<()> {
    if path.extension().is_none_or(|extension| extension != passes::EXTENSION) {
        output::wrong_usage("rocprofv3 tells a file's format by its name, so end it in .json");
    }
    let mut counters: BTreeSet<_> = metrics.iter().flat_map(Listed::counters).collect();
    ensure!(!counters.is_empty(), "those metrics need no counters on {}", arch.name());
    counters.extend(ALWAYS_COLLECTED.map(String::from));
    let planned = passes::passes(&counters);
    let files = passes::input_files(arch, &planned);
    let (count, noun) = (planned.len(), if planned.len() == 1 { "pass" } else { "passes" });
    let mut advice = format!("{} counters in {count} {noun}. Collect them with:\n", counters.len());
    for (text, number) in files.iter().zip(1..) {
        let (path, directory) = match files.len() {
            1 => (path.into(), "counters".into()),
            _ => (path.with_extension(format!("{number}.json")), format!("counters/pmc_{number}")),
        };
        output::deliver(text, Some(&path))?;
        let usage = passes::USAGE.replace("DIRECTORY", &directory);
        advice += &format!("  {}\n", usage.replace("FILE", &shell_word(&path.to_string_lossy())));
    }
    output::say(&(advice + "  latchprof report counters\n"));
    Ok(())
}

fn events(format: Format) -> Result<()> {
    let render = if format == Format::Json { event_list_json } else { event_list_text };
    output::deliver(&render(&latchprof_host_counters::survey()), None)
}

fn metrics(arguments: Metrics) -> Result<()> {
    let Metrics { arch, block, metrics, rocprofv3_input, format } = arguments;
    let (arch, selection) = (arch.unwrap_or(Arch::Gfx942), metric_options::selection(&block));
    let listing = metric_options::catalogue(&metrics)?.on(arch);
    selection.check(arch, &listing)?;
    let listed = selection.list(&listing);
    match (rocprofv3_input, format) {
        (Some(path), _) => write_input(&path, arch, &listed),
        (None, Format::Text) => output::deliver(&metric_list_text(arch, &listed), None),
        (None, Format::Json) => output::deliver(&metric_list_json(arch, &listed), None),
    }
}

pub fn run(subject: Subject) -> Result<()> {
    match subject {
        Subject::Events { format } => events(format),
        Subject::Metrics(arguments) => metrics(arguments),
    }
}
