//! The tables of `rocprof-compute analyze`, under that tool's numbers, titles and headings.

mod frame;
mod metrics;
mod stats;

use std::collections::BTreeSet;
use std::sync::Arc;

use latchprof_analysis::metrics::{Launch, Metrics, Ranked};
use serde_json::{Value, json};

pub use self::frame::Frame;
pub use self::metrics::catalogue;
use crate::back_end::text::paragraph;
use crate::metrics::words::diagnosis;
use crate::names::shorten;

/// What was chosen from one `-p`.
pub struct Workload {
    /// Its path.
    pub label: String,
    /// All of its kernels, in the order that `-k` counts them.
    pub ranks: Vec<Arc<str>>,
    /// The kernels of the dispatches that `-d` and `--gpu-id` leave.
    pub kernels: Vec<Ranked>,
    /// Those of them that `-k` names.
    pub marked: BTreeSet<Arc<str>>,
    /// Those that every filter leaves.
    pub launches: Vec<Launch>,
    /// Of those together.
    pub metrics: Option<Metrics>,
}

/// How figures are written.
#[derive(Clone, Copy)]
pub struct Style {
    /// After the point.
    pub decimals: usize,
    /// The unit of time, and the nanoseconds in it.
    pub time: (&'static str, f64),
    /// Of the lists of kernels and dispatches.
    pub rows: usize,
}

/// The first workload is the baseline.
pub fn frames(workloads: &[Workload], style: Style) -> Vec<Frame> {
    let mut frames = vec![stats::kernels(workloads, style), stats::dispatches(workloads, style)];
    let all: Option<Vec<_>> = workloads.iter().map(|workload| workload.metrics.as_ref()).collect();
    frames.extend(all.iter().flat_map(|all| metrics::frames(all, style)));
    frames
}

/// For people.
pub fn text(workloads: &[Workload], frames: &[Frame]) -> String {
    let mut text = String::new();
    for (workload, number) in workloads.iter().zip(1..) {
        text += &paragraph(&format!("[{number}] "), &workload.label);
        if let Some((metrics, [only])) = workload.metrics.as_ref().map(|all| (all, &*all.kernels))
            && workload.launches.iter().all(|launch| launch.kernel == workload.launches[0].kernel)
        {
            text += &paragraph("    ", &shorten(&workload.launches[0].kernel, 76));
            text.extend(diagnosis(metrics, only).iter().map(|line| paragraph("    ", line)));
        }
    }
    text.extend(frames.iter().map(|frame| format!("\n{}", frame.text())));
    text
}

/// For programs.
pub fn json(workloads: &[Workload], frames: &[Frame], warnings: &[String]) -> String {
    let runs: Vec<_> = workloads.iter().map(|workload| &workload.label).collect();
    let tables: Value = frames.iter().map(Frame::json).collect();
    format!("{}\n", json!({ "schema": 1, "warnings": warnings, "runs": runs, "tables": tables }))
}
