//! Advice on kernels, with the headroom that probes or hardware counters show.

use rustc_hash::FxHashMap;

use super::{Advice, Fault, Waste};
use crate::metrics::{Bound, KernelMetrics, Level, Metrics, Resource};
use crate::{ProbedKernel, Summary, Timed};

/// Edges and remainders waste some of any kernel's lanes and accesses, so less than this is no fault.
const LEAST_HEADROOM: f64 = 0.3;
/// Counters also show how busy the wasted unit was, so a smaller share of theirs is surer.
const LEAST_COUNTED_HEADROOM: f64 = 0.15;
/// A grid is too small only if each wave has enough work to share out, in instructions or in time.
const LONG_WAVE_INSTRUCTIONS: u64 = 2000;
const LONG_KERNEL_NS: f64 = 20_000.0;
/// The range of the GPUs that can be probed, for a run that does not say which it had.
const FEWEST_CUS: f64 = 32.0;
const MOST_CUS: f64 = 304.0;
const SIMDS_IN_CU: f64 = 4.0;

/// One kind of waste, the share of the kernel's time that it may take, and its line.
type Found = (Waste, f64, Option<String>);

pub fn advise(summary: &Summary) -> Vec<Advice> {
    let mut all = Vec::new();
    let mut add = |name: &str, [kernel_ns, whole_ns]: [f64; 2], found: Found, is_probed| {
        let (waste, headroom, source) = found;
        let is_same = |known: &&mut Advice| {
            matches!(&known.fault, Fault::Kernel { name: its_name, waste: its_waste, .. }
                if its_name == name && *its_waste == waste)
        };
        let same = all.iter_mut().find(is_same);
        let fault = Fault::Kernel { name: name.into(), waste, source, headroom, is_probed };
        let gain_ns = (headroom * kernel_ns) as u64;
        // A kernel's launches may be judged in several sets, with the same result.
        match same {
            Some(known) => {
                (known.cost_ns, known.gain_ns) = (known.cost_ns + gain_ns, known.gain_ns + gain_ns)
            }
            None => {
                all.push(Advice { fault, cost_ns: gain_ns, gain_ns, whole_ns: whole_ns as u64 })
            }
        }
    };
    let ns = |row: &Timed| row.timed_ns.unwrap_or(0) as f64;
    let whole_ns = summary.kernels().iter().map(ns).sum();
    for row in summary.kernels() {
        let Some(kernel) = summary.probes.0.get(&row.name) else { continue };
        for found in from_probes(kernel, row, summary) {
            add(&row.name, [ns(row), whole_ns], found, true);
        }
    }
    if let Some(metrics) = &summary.metrics {
        let weights = metrics.kernels.iter().map(KernelMetrics::weight_ns);
        let mut counted_ns = FxHashMap::<&str, f64>::default();
        for (kernel, weight_ns) in metrics.kernels.iter().zip(weights) {
            *counted_ns.entry(&kernel.name).or_default() += weight_ns;
        }
        // An import may have counters for only some of a kernel's dispatches. Repeats may be passes.
        let mut all_ns = counted_ns.clone();
        for row in summary.kernels().iter().filter(|_| summary.repeats <= 1) {
            let total_ns = all_ns.entry(&row.name).or_default();
            *total_ns = total_ns.max(ns(row));
        }
        let is_recording = metrics.kernels.iter().any(|kernel| kernel.rotated.is_some());
        let whole_ns = match is_recording {
            true => whole_ns,
            false => all_ns.values().sum(),
        };
        for kernel in metrics.kernels.iter().filter(|kernel| kernel.diagnosis.doubt.is_none()) {
            for found in from_counters(kernel, metrics) {
                let sampled = counted_ns[&*kernel.name] / all_ns[&*kernel.name];
                let scale =
                    if is_recording || !sampled.is_normal() { 1.0 } else { sampled.recip() };
                add(&kernel.name, [scale * kernel.weight_ns(), whole_ns], found, false);
            }
        }
    }
    all
}

fn from_probes(kernel: &ProbedKernel, row: &Timed, summary: &Summary) -> Vec<Found> {
    let accesses = |is_lds: bool, waste: fn(f64) -> Waste| {
        let ratio = kernel.waste(is_lds)?;
        let worst = kernel.accesses().into_iter().find(|access| access.is_lds == is_lds)?;
        Some((waste(ratio), 1.0 - ratio.recip(), worst.source.clone()))
    };
    let divergence = || {
        let branches = kernel.divergences();
        let idled: f64 = branches.iter().map(|branch| branch.idled).sum();
        let (active, all) = (kernel.active_lanes()?, kernel.executed() * kernel.wave_size);
        let headroom = (idled / all as f64).min(1.0 - active / 100.0);
        Some((Waste::Divergence(active), headroom, branches.first()?.source.map(String::from)))
    };
    let small_grid = || {
        let (all_waves, cus) = (kernel.launched_waves()?, summary.gpus.first()?.compute_units);
        let waves = all_waves as f64 / row.figures.calls as f64;
        let hottest = kernel.blocks().max_by_key(|block| block.executed())?;
        let is_long = kernel.executed() / all_waves >= LONG_WAVE_INSTRUCTIONS;
        let is_small = waves <= cus.unwrap_or(FEWEST_CUS) / 2.0;
        let headroom = 1.0 - waves / (cus.unwrap_or(MOST_CUS) * SIMDS_IN_CU);
        (is_long && is_small)
            .then(|| (Waste::SmallGrid { waves, cus }, headroom, hottest.source.clone()))
    };
    let all = [
        accesses(false, Waste::Uncoalesced),
        accesses(true, Waste::BankConflicts),
        divergence(),
        small_grid(),
    ];
    all.into_iter().flatten().filter(|&(_, headroom, _)| headroom >= LEAST_HEADROOM).collect()
}

/// The waste of a unit can cost no more time than that unit was busy.
fn from_counters(kernel: &KernelMetrics, metrics: &Metrics) -> Vec<Found> {
    let (diagnosis, machine) = (&kernel.diagnosis, &metrics.machine);
    let busy = |resource| Some(diagnosis.share(resource)? / 100.0);
    // More waves help only until the busiest unit is full.
    let busiest = diagnosis.loads.first().map_or(0.0, |load| load.share / 100.0);
    let by_diagnosis = || match diagnosis.bound {
        Bound::LdsConflicts => {
            let ratio = 1.0 + diagnosis.conflicts?;
            let headroom = (1.0 - ratio.recip()) * busy(Resource::Bandwidth(Level::Lds))?;
            Some((Waste::BankConflicts(ratio), headroom))
        }
        Bound::Occupancy => {
            let [by_registers, by_lds] = diagnosis.allowed_waves.map(|it| it.unwrap_or(f64::MAX));
            let (waves, is_by_registers) = (by_registers.min(by_lds), by_registers <= by_lds);
            let filled = waves / machine.value("waves_per_cu")?;
            Some((Waste::Occupancy { waves, is_by_registers }, 1.0 - busiest.max(filled)))
        }
        Bound::SmallGrid if kernel.mean_ns() >= Some(LONG_KERNEL_NS) => {
            let (waves, cus) = (diagnosis.waves?, machine.value("cus")?);
            let filled = waves / (cus * machine.value("waves_per_cu")?);
            Some((Waste::SmallGrid { waves, cus: Some(cus) }, 1.0 - busiest.max(filled)))
        }
        _ => None,
    };
    let divergence = || {
        let active = metrics.named(kernel, "valu.active_lanes").percent_of_peak()?;
        let idle = Some(1.0 - active / 100.0).filter(|&idle| idle >= LEAST_HEADROOM)?;
        Some((Waste::Divergence(active), idle * busy(Resource::Vector)?))
    };
    let all = [by_diagnosis(), divergence()].into_iter().flatten();
    let notable = all.filter(|&(_, headroom)| headroom >= LEAST_COUNTED_HEADROOM);
    notable.map(|(waste, headroom)| (waste, headroom, None)).collect()
}
