//! Holding a recording's PC samples against where the test program's waves can be.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use latchprof_run::tables::PcSample;

use crate::answers::{expect, rows};
use crate::feature::Feature;
use crate::protocol::{Absent, GRAPH, KERNEL, Order};
use crate::trial::{Recorded, Trials, Way};

/// A host trap visits one of a CU's wave slots at a time, so a short run may by chance get too few.
const ORDERS: [Order; 2] =
    [Order::Busy { milliseconds: 50, scale: 1 }, Order::Busy { milliseconds: 2000, scale: 16 }];
const ENOUGH: usize = 20;

/// Returns whether the samples were stochastic.
fn check_method(trials: &Trials, way: Way, model: u64, method: &[&str]) -> Result<bool> {
    let options = [&Feature::PcSamples.options(), method].concat();
    let mut shortage = String::new();
    for order in ORDERS {
        let Recorded { run, .. } = &trials.record_with(way, model, order, &options)?;
        let warnings = Vec::from_iter(run.infos()?.into_iter().flat_map(|info| info.warnings));
        // These kernels have the same code and lie next to the launched one, but never run.
        let strays = rows::<PcSample>(run, |row, names| GRAPH.contains(&&names[row.name]))?;
        expect("samples in kernels that were not launched", strays.len(), 0)?;
        let samples = rows::<PcSample>(run, |row, names| names[row.name] == *KERNEL)?;
        let between = samples.iter().filter(|sample| sample.instruction.is_none());
        expect("samples that are at no instruction", between.count(), 0)?;
        if samples.len() >= ENOUGH {
            let offsets = BTreeSet::from_iter(samples.iter().map(|sample| sample.offset));
            ensure!(offsets.len() > 1, "all {} samples are at one instruction", samples.len());
            return Ok(samples.iter().any(|sample| sample.state.is_some()));
        }
        shortage = format!("the kernel has {} samples. {}", samples.len(), warnings.join(" "));
    }
    Err(anyhow::Error::msg(shortage.trim_end().to_owned()))
}

/// Whether each method that the GPU offers leaves the results right, and finds the waves at the
/// instructions of the kernel that runs. It fails with [`Absent`] where none is offered.
pub fn check(trials: &Trials, way: Way, model: u64) -> Result<()> {
    if !check_method(trials, way, model, &[])? {
        return Ok(());
    }
    match check_method(trials, way, model, &["--pc-method", "host-trap"]) {
        Err(error) if !error.is::<Absent>() => Err(error.context("with host traps")),
        _ => Ok(()),
    }
}
