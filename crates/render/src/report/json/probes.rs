//! What probes found, for programs.

use std::cmp::Reverse;

use latchprof_analysis::{Access, CLASSES, Divergence, Loop, ProbedKernel, Summary};
use serde_json::{Value, json};

use crate::report::probes::{measured, relevant};

/// The key `blocks`.
pub fn blocks(summary: &Summary, top: usize) -> Value {
    let mut blocks = Vec::new();
    for (name, kernel) in measured(summary) {
        blocks.extend(kernel.blocks().map(|block| (name, block)));
    }
    if blocks.len() > top {
        blocks.sort_by_key(|(_, block)| Reverse(block.executed()));
    }
    let rows = blocks.into_iter().take(top).map(|(name, block)| {
        json!({
            "kernel": name,
            "offset": block.offset,
            "instructions": block.instructions,
            "waves": block.waves,
            "lanes": block.lanes,
            "source": block.source,
        })
    });
    rows.collect()
}

/// The key `probes`.
pub fn kernels(summary: &Summary, top: usize) -> Value {
    relevant(summary).take(top).map(|(name, probed)| kernel(name, probed, top)).collect()
}

fn kernel(name: &str, kernel: &ProbedKernel, top: usize) -> Value {
    let lives = kernel.waves().map(|(lives, compute_units)| {
        json!({
            "waves": lives.calls,
            "min_ns": lives.min,
            "median_ns": lives.median,
            "mean_ns": lives.mean(),
            "max_ns": lives.max,
            "cus": compute_units,
        })
    });
    json!({
        "kernel": name,
        "probe": kernel.probe,
        "reason": kernel.reason,
        "has_unprobed_calls": kernel.has_unprobed_calls,
        "mix": (kernel.executed() > 0).then(|| CLASSES.into_iter().zip(kernel.mix()).collect::<Value>()),
        "loops": kernel.loops().into_iter().take(top).map(hot_loop).collect::<Value>(),
        "branches": kernel.divergences().into_iter().take(top).map(branch).collect::<Value>(),
        "accesses": kernel.accesses().into_iter().take(top).map(access).collect::<Value>(),
        "wave_lives": lives,
    })
}

fn hot_loop(Loop { offset, source, passes, executed, .. }: Loop) -> Value {
    json!({ "offset": offset, "source": source, "passes": passes, "instructions": executed })
}

fn branch(Divergence { offset, source, lanes: [before, after], idled, .. }: Divergence) -> Value {
    json!({ "offset": offset, "source": source, "lanes_before": before, "lanes_after": after, "idled": idled })
}

fn access(access: &Access) -> Value {
    json!({
        "offset": access.offset,
        "source": access.source,
        "instruction": access.instruction,
        "space": if access.is_lds { "lds" } else { "memory" },
        "executions": access.executions,
        "transactions": access.transactions,
        "least_transactions": access.least,
    })
}
