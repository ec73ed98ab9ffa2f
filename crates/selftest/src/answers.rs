//! Holding a recording of the test program against what the program is known to do.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use anyhow::{Context, Result, anyhow, bail, ensure};
use latchprof_amdgpu::manifest::Probe;
use latchprof_amdgpu::{Reference, Target};
use latchprof_analysis::{Filter, summarize};
use latchprof_run::tables::{
    AccessSite, ApiCall, Block, CopyDirection, Kernel, MemoryCopy, TableRow, Wave,
};
use latchprof_run::{Names, Run};

use crate::feature::Feature;
use crate::protocol::{GRAPH, KERNEL, Order};
use crate::trial::{Recorded, Trials, Way};
use crate::{counters, pc_samples};

pub const LAUNCHES: u32 = 3;
/// Some runtimes pair a graph's names and times rightly only for its first few dozen kernels.
pub const GRAPH_LAUNCHES: u32 = 40;

/// A table's rows that `keep` takes.
pub fn rows<R: TableRow>(run: &Run, keep: impl Fn(&R, &Names) -> bool) -> Result<Vec<R>> {
    let mut all = Vec::new();
    for part in run.parts() {
        part?.scan(R::TABLE, &mut Names::default(), |row: R, names| {
            all.extend(keep(&row, names).then_some(row));
        })?;
    }
    Ok(all)
}

/// Fails unless `what` was `found` to be `right`.
pub fn expect<T: PartialEq + Debug>(what: &str, found: T, right: T) -> Result<()> {
    ensure!(found == right, "{what}: {found:?} instead of {right:?}");
    Ok(())
}

/// The kernels have to be counted and named as the report would show them.
fn check_counts(run: &Run, order: Order) -> Result<()> {
    let summary = summarize(run, &Filter::default())?;
    let (names, count) = match order {
        Order::Launch(count) | Order::Alternate(count) => (&[KERNEL][..], count),
        Order::Graph(count) => (&GRAPH[..], count),
        Order::Busy { .. } => bail!("the number of launches is not known"),
    };
    let mut right = BTreeMap::new();
    names.iter().for_each(|&name| *right.entry(name).or_insert(0) += u64::from(count));
    // A runtime may add kernels of its own, for copies.
    let ours = summary.kernels().iter().filter(|row| row.name.starts_with("selftest_"));
    let found = ours.map(|row| (row.name.as_str(), row.figures.calls)).collect();
    expect("kernels", found, right).map_err(|fault| match summary.warnings.first() {
        Some(warning) => anyhow!("{fault}. The report says: {warning}"),
        None => fault,
    })
}

fn check_tracing(Recorded { run, gpu, .. }: &Recorded) -> Result<()> {
    let kernels = rows::<Kernel>(run, |row, names| names[row.name] == *KERNEL)?;
    let calls = rows::<ApiCall>(run, |row, names| names[row.name].ends_with("LaunchKernel"))?;
    expect("kernels with times", kernels.len(), LAUNCHES as usize)?;
    expect("calls that launch", calls.len(), LAUNCHES as usize)?;
    let workgroup = i64::from(Reference::WORKGROUP);
    for kernel in &kernels {
        let sizes = [kernel.grid_size(), kernel.workgroup_size()].map(Option::unwrap_or_default);
        expect(
            "a grid and its workgroup",
            sizes,
            [workgroup * i64::from(gpu.workgroups()), workgroup],
        )?;
        ensure!(kernel.duration_ns > 0, "a kernel took no time");
        let is_its_call = |call: &ApiCall| call.correlation_id == kernel.correlation_id;
        let is_tied = kernel.correlation_id.is_some() && calls.iter().any(is_its_call);
        ensure!(is_tied, "a kernel is not tied to the call that launched it");
    }
    let bytes = workgroup * Reference::STRIDE as i64;
    for direction in
        [CopyDirection::HostToDevice, CopyDirection::DeviceToHost].map(CopyDirection::name)
    {
        let copies = rows::<MemoryCopy>(run, |row, names| names[row.name] == *direction)?;
        let found = copies.iter().filter(|copy| copy.bytes == Some(bytes)).count();
        expect(&format!("copies {direction} of {bytes} bytes"), found, 1)?;
    }
    Ok(())
}

fn check_blocks(run: &Run, reference: &Reference, workgroups: i64, probe: Probe) -> Result<()> {
    let blocks = rows::<Block>(run, |_, _| true)?;
    let offsets: BTreeSet<_> = blocks.iter().map(|block| block.offset).collect();
    if let Some(offset) = reference.block_offsets().iter().find(|offset| !offsets.contains(offset))
    {
        bail!("the block at {offset} has no count");
    }
    for block in blocks {
        let [waves, lanes] =
            reference.executions(block.offset).map(|each| workgroups * i64::from(each));
        expect(&format!("waves through the block at {}", block.offset), block.waves, waves)?;
        if probe == Probe::Lanes {
            let what = format!("lanes through the block at {}", block.offset);
            expect(&what, block.lanes.unwrap_or(0), lanes)?;
        }
    }
    Ok(())
}

fn check_probe(Recorded { run, gpu, .. }: &Recorded, probe: Probe) -> Result<()> {
    let summary = summarize(run, &Filter::default())?;
    let probed = summary.probes.0.get(KERNEL).with_context(|| {
        let warning = summary.warnings.first().map_or("", String::as_str);
        format!("the kernel was not probed. {warning}")
    })?;
    if let Some(reason) = &probed.reason {
        bail!("the kernel was not probed: {reason}");
    }
    let reference = Reference::new(Target::named(&gpu.architecture).context("an unknown GPU")?);
    let workgroups = i64::from(LAUNCHES * gpu.workgroups());
    let waves = workgroups * i64::from(reference.waves());
    match probe {
        Probe::None | Probe::Custom => Ok(()),
        Probe::Blocks | Probe::Lanes => check_blocks(run, &reference, workgroups, probe),
        Probe::Waves => {
            let lives = rows::<Wave>(run, |_, _| true)?;
            expect("waves", lives.len() as i64, waves)?;
            ensure!(lives.iter().any(|wave| wave.duration_ns > 0), "no wave took any time");
            Ok(())
        }
        Probe::Memory => {
            let sites = rows::<AccessSite>(run, |_, _| true)?;
            expect("instructions that access memory or LDS", sites.len(), Reference::ACCESSES)?;
            // Each lane takes a sector of memory, or a cycle of LDS, of its own.
            let lanes = workgroups * i64::from(Reference::WORKGROUP);
            sites.iter().try_for_each(|site| {
                let what = format!("executions, lanes and transactions at {}", site.offset);
                expect(
                    &what,
                    [site.executions, site.lanes, site.transactions],
                    [waves, lanes, lanes],
                )
            })
        }
    }
}

/// Whether launches, their sizes, times and calls, and copies are all traced.
pub fn tracing(trials: &Trials, way: Way, model: u64) -> Result<()> {
    let order = Order::Launch(LAUNCHES);
    let recorded = trials.record(way, model, order, None)?;
    check_counts(&recorded.run, order).and_then(|()| check_tracing(&recorded))
}

/// Whether a graph's kernels are counted and named. Their times may be missing.
pub fn graphs(trials: &Trials, way: Way, model: u64) -> Result<()> {
    let order = Order::Graph(GRAPH_LAUNCHES);
    check_counts(&trials.record(way, model, order, None)?.run, order)
}

/// Whether `feature` leaves the kernel's results right, and has its own right.
pub fn feature(trials: &Trials, way: Way, model: u64, feature: Feature) -> Result<()> {
    match feature {
        Feature::Probe(probe) => {
            check_probe(&trials.record(way, model, Order::Launch(LAUNCHES), Some(feature))?, probe)
        }
        Feature::Counters => counters::check(trials, way, model),
        Feature::PcSamples => pc_samples::check(trials, way, model),
    }
}
