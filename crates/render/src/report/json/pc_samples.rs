//! PC samples, by kernel, source line and instruction.

use std::cmp::Reverse;

use latchprof_analysis::{Doubt, PcSamples, SampleCounts, SampledKernel};
use serde_json::{Map, Value, json};

use crate::report::doubts;
use crate::report::pc_samples::ENOUGH_SAMPLES;

/// Adds the keys of `counts` to `row`.
fn with_counts(mut row: Value, counts: &SampleCounts, kernel: &SampledKernel) -> Value {
    let has_states = counts.with_state() > 0;
    let stalls = counts.stalls().into_iter().map(|(reason, count)| (reason.into(), count.into()));
    row["samples"] = counts.samples.into();
    row["mean_lanes"] = counts.mean_lanes().into();
    row["issued"] = has_states.then(|| counts.issued()).into();
    row["stalls"] = has_states.then(|| Map::from_iter(stalls)).into();
    let is_few = kernel.counts.samples < ENOUGH_SAMPLES;
    row["doubt"] = is_few.then(|| doubts::key(Doubt::FewSamples)).into();
    row
}

/// The first `top` of `rows`, with the most samples first.
fn most_sampled(rows: impl Iterator<Item = Value>, top: usize) -> Value {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_cached_key(|row| Reverse(row["samples"].as_u64()));
    rows.into_iter().take(top).collect()
}

pub fn kernels(samples: &PcSamples, top: usize) -> Value {
    let all = samples.kernels().into_iter().take(top);
    all.map(|(name, kernel)| with_counts(json!({ "kernel": name }), &kernel.counts, kernel))
        .collect()
}

pub fn lines(samples: &PcSamples, top: usize) -> Value {
    let rows = samples.kernels().into_iter().flat_map(|(name, kernel)| {
        kernel.lines().into_iter().map(move |(source, counts)| {
            with_counts(json!({ "kernel": name, "source": source }), &counts, kernel)
        })
    });
    most_sampled(rows, top)
}

pub fn instructions(samples: &PcSamples, top: usize) -> Value {
    let rows = samples.kernels().into_iter().flat_map(|(name, kernel)| {
        kernel.instructions.iter().map(move |(it, counts)| {
            let row = json!({ "kernel": name, "offset": it.offset, "text": it.text, "source": it.source });
            with_counts(row, counts, kernel)
        })
    });
    most_sampled(rows, top)
}
