//! What a reader must know before trusting a comparison.

use std::collections::BTreeSet;

use super::kind::Kind;
use super::side::Side;
use super::{Comparison, PYTHON_FILE, Steadiness};

fn listed(values: &BTreeSet<String>) -> String {
    values.iter().map(String::as_str).collect::<Vec<_>>().join(", ")
}

pub fn about(sides: &[Side]) -> Vec<String> {
    let mut warnings = Vec::new();
    let baseline = &sides[0];
    for side in &sides[1..] {
        let gpus = [baseline, side].map(|side| side.infos.iter().flat_map(|info| &info.gpus));
        let names = gpus
            .clone()
            .map(|gpus| gpus.filter_map(|gpu| gpu.name.clone()).collect::<BTreeSet<_>>());
        let clocks = gpus.map(|gpus| {
            gpus.filter_map(|gpu| Some(format!("{} MHz", gpu.clock_mhz?))).collect::<BTreeSet<_>>()
        });
        for (what, [old, new]) in [("GPUs", names), ("GPUs' clocks", clocks)] {
            if old != new && !old.is_empty() && !new.is_empty() {
                warnings.push(format!(
                    "The {what} differ: {} in {}, and {} in {}.",
                    listed(&old),
                    baseline.label,
                    listed(&new),
                    side.label
                ));
            }
        }
        if baseline.metrics.is_empty() != side.metrics.is_empty() {
            let without = if side.metrics.is_empty() { side } else { baseline };
            warnings.push(format!(
                "{} has no hardware counters, so no metrics were compared with it.",
                without.label
            ));
        }
        let has_python =
            |side: &Side| side.names(Kind::Function).iter().any(|name| name.contains(PYTHON_FILE));
        if has_python(baseline) != has_python(side)
            && baseline.has_any(Kind::Function)
            && side.has_any(Kind::Function)
        {
            warnings.push(format!(
                "Only one of {} and {} has Python's stacks, so their functions do not pair.",
                baseline.label, side.label
            ));
        }
        if baseline.step() != side.step() {
            let step = |side: &Side| {
                side.step().map_or("no step".into(), |name| format!("the step {name}"))
            };
            warnings.push(format!(
                "{} has {} and {} has {}, so steps were not compared. Name one with --step.",
                baseline.label,
                step(baseline),
                side.label,
                step(side)
            ));
        }
        for kind in Kind::ALL {
            for (with, without) in [(baseline, side), (side, baseline)] {
                if with.has_any(kind) && !without.records(kind) {
                    warnings.push(format!(
                        "{} has no record of {}, so those of {} were not compared with it.",
                        without.label,
                        kind.plural(),
                        with.label
                    ));
                }
            }
        }
    }
    for side in sides {
        if side.profiles.iter().any(|run| run.untimed_kernels > 0) {
            warnings.push(format!(
                "{} has kernels with no time, so neither they nor the GPU time were judged.",
                side.label
            ));
        }
        if side.has_probes() {
            warnings.push(format!("{} has probed kernels. What their probes found is compared, but not their times, nor the host's.", side.label));
        }
        if side.has_counted_launches() {
            warnings.push(format!(
                "{} was recorded with hardware counters, which hold a job up. Its kernels are \
                compared, but not its wall time, its steps or the host.",
                side.label
            ));
        }
        if side.left_out > 0 {
            warnings.push(format!(
                "{}: One run was far from its others, and was left out.",
                side.label
            ));
        }
        if let Some(status) = side.failure() {
            warnings.push(format!(
                "{}: The program failed with status {status}, so it \
                may not have done all its work.",
                side.label
            ));
        }
    }
    let of_side =
        |side: &Side| [crate::warnings::about_parts(&side.infos), side.warnings.clone()].concat();
    let each: Vec<_> = sides.iter().map(of_side).collect();
    for (side, found) in sides.iter().zip(&each) {
        warnings.extend(found.iter().map(|warning| {
            let is_shared = each.iter().all(|other| other.contains(warning));
            format!("{}: {warning}", if is_shared { "On each side" } else { &side.label })
        }));
    }
    warnings
}

/// Adds those that depend on the result.
pub fn conclude(comparison: &mut Comparison) {
    let mut first = Vec::new();
    for (side, (label, _)) in comparison.sides[1..].iter().enumerate() {
        let shares_rows = comparison
            .rows
            .iter()
            .any(|row| row.baseline.is_some() && row.against[side].amount.is_some());
        if comparison.is_unpaired(side)
            || !shares_rows && comparison.totals_of(side).next().is_none()
        {
            first.push(format!(
                "Nothing in {label} could be paired with the baseline. Check the inputs and \
                filters, or use --pair."
            ));
        }
    }
    if comparison.sides[0].1 <= 1 && comparison.sides[1..].iter().any(|&(_, runs)| runs <= 1) {
        let percent = |steadiness: Steadiness| {
            (comparison.settings.noise_floor * f64::from(steadiness as u8) * 1e6).round() / 1e4
        };
        first.push(format!(
            "Single runs do not show the noise between runs, so a noise floor of {}% is assumed \
            for kernels, {}% for steps and regions, and {}% for wall and CPU time. Repeats \
            measure it: use --commands, or record with --repeat 5.",
            percent(Steadiness::Gpu),
            percent(Steadiness::Loop),
            percent(Steadiness::Host)
        ));
    }
    let mut seen = BTreeSet::new();
    comparison.warnings = first
        .into_iter()
        .chain(comparison.warnings.drain(..))
        .filter(|warning| seen.insert(warning.clone()))
        .collect();
}
