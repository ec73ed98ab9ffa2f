//! Holding a recording's hardware counters against what the test kernel is known to execute.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use latchprof_amdgpu::{Reference, Target};
use latchprof_metrics::groups::{WITNESS, rotation};
use latchprof_metrics::{Arch, Catalogue, Selection};
use latchprof_run::tables::Counter;
use latchprof_wire::MAX_GROUPS;

use crate::answers::{expect, rows};
use crate::feature::Feature;
use crate::protocol::Order;
use crate::trial::{Recorded, Trials, Way};

/// The counters whose values are known, with what each wave adds to them.
const FOR_EACH_WAVE: [(&str, u32); 3] =
    [("SQ_WAVES", 1), ("SQ_INSTS_LDS", 2), ("SQ_INSTS_SMEM", 1)];

/// Whether every group of counters can be collected while two streams launch, with right results
/// and exact counts. It fails with [`Absent`](crate::protocol::Absent) where the GPU or its runtime has no counters.
pub fn check(trials: &Trials, way: Way, model: u64) -> Result<()> {
    let order = Order::Alternate(MAX_GROUPS as u32);
    let Recorded { run, gpu, .. } = &trials.record(way, model, order, Some(Feature::Counters))?;
    let warnings = Vec::from_iter(run.infos()?.into_iter().flat_map(|info| info.warnings));
    let values = |counter: &str| -> Result<Vec<i64>> {
        let found = rows::<Counter>(run, |row, names| names[row.counter] == *counter)?;
        Ok(found.iter().map(|row| row.value as i64).collect())
    };
    let arch: Arch = gpu.architecture.parse().map_err(anyhow::Error::msg)?;
    for group in rotation(arch, &Catalogue::built_in().on(arch), &Selection::default()) {
        let last = &group.0.last().context("a group is empty")?.name;
        let is_last = |name: &str| name.split('[').next() == Some(last);
        let is_read = !rows::<Counter>(run, |row, names| is_last(&names[row.counter]))?.is_empty();
        ensure!(is_read, "{last} was not counted. {}", warnings.join(" "));
    }
    let target = Target::named(&gpu.architecture).context("an unknown GPU")?;
    let waves = i64::from(gpu.workgroups() * Reference::new(target).waves());
    for (counter, each) in FOR_EACH_WAVE {
        let found = BTreeSet::from_iter(values(counter)?);
        expect(counter, found, BTreeSet::from([waves * i64::from(each)]))?;
    }
    let instructions = BTreeSet::from_iter(values(WITNESS)?);
    ensure!(
        instructions.len() == 1 && instructions.first() > Some(&waves),
        "equal launches had these values of {WITNESS}: {instructions:?}"
    );
    Ok(())
}
