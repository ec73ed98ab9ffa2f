//! `latchprof report`.

use std::path::PathBuf;

use anyhow::Result;
use latchprof_analysis::metrics::{Request, explain};
use latchprof_analysis::{Callers, StepTimes, Tracks, summarize};
use latchprof_render::{Pictures, metrics_csv, report, report_csv, report_json};
use regex::Regex;

use crate::metric_options::{METRICS_HEADING, MetricOptions};
use crate::view::View;
use crate::{input, output, sources};

#[derive(clap::Args)]
#[command(override_usage = "latchprof report [OPTIONS] <INPUT>")]
pub struct Arguments {
    /// A run, or a file or directory from rocprofv3, rocprof, rocprof-compute, rpd, Nsight
    /// Systems, PyTorch, JAX or PAPI, or any Chrome trace
    #[arg(required_unless_present = "block")]
    input: Option<PathBuf>,
    /// Show who calls the functions that match this pattern, where they run and where they wait
    #[arg(long, value_name = "REGEX")]
    callers: Option<Regex>,
    #[command(flatten)]
    view: View,
    /// Give the metrics of all selected dispatches together, not of each kernel
    #[arg(long, help_heading = METRICS_HEADING)]
    pool: bool,
    #[command(flatten)]
    metrics: MetricOptions,
}

pub fn run(Arguments { input, callers, view, pool, mut metrics }: Arguments) -> Result<()> {
    let Some(input) = input.or_else(|| metrics.take_inputs().pop()) else {
        output::wrong_usage("give the INPUT to report on")
    };
    view.protect(&input)?;
    let (request, filter) = (Request { pool, ..metrics.request()? }, view.filter());
    let (summary, pictures) = input::read_afresh(|| {
        let run = input::open_narrowed(&input, &view.selection())?;
        let mut summary = summarize(&run, &filter)?;
        summary.metrics = explain(&run, &filter, &request, &mut summary.warnings)?;
        summary.callers = callers.as_ref().map(|pattern| Callers::of(&run, pattern)).transpose()?;
        summary.warnings.extend(summary.callers.as_ref().and_then(Callers::warning));
        let mut pictures = Pictures::new(1, sources::read);
        if view.has_pictures() {
            let straggler = summary.ranks.findings().first().map(|delay| delay.spread.slowest);
            pictures.timelines.push(Tracks::of(
                &run,
                &filter,
                straggler,
                Pictures::TIMELINE_STRETCHES,
            )?);
            if let Some(steps) = &summary.steps {
                pictures.steps = StepTimes::of(&run, &filter, &steps.name, straggler)?;
            }
            pictures.flame.add(0, &run)?;
            pictures.wall_flame.add(0, &run)?;
        }
        Ok((summary, pictures))
    })?;
    let csv = |top| {
        if request.selection.is_given() {
            metrics_csv(summary.metrics.as_ref(), top)
        } else {
            report_csv(&summary, top)
        }
    };
    let document = |length| report(&input.to_string_lossy(), &summary, &pictures, length);
    view.show(&summary.warnings, document, |top| report_json(&summary, top), csv)
}
