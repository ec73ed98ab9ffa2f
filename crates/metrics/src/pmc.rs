//! The counters that rocprofv3's `--pmc` names: hardware events, and figures derived from them.

use std::collections::BTreeMap;

use crate::events::Collected;
use crate::groups::Group;
use crate::{Arch, Catalogue, Formula, Input, Metric, Program, Source, Stack};

const DERIVED: &str = include_str!("../catalogue/rocprofv3.derived");

/// The derived counters that `arch` has. A metric's `name` is the counter's.
pub fn derived(arch: Arch) -> Vec<Metric> {
    let catalogue = Catalogue::built_in().with_file("rocprofv3.derived", DERIVED);
    let mut metrics = catalogue.expect("a test reads this file").on(arch).metrics;
    metrics.retain(|metric| metric.id.starts_with("derived.") && metric.value.is_some());
    metrics
}

/// The counters of one pass, on one kind of GPU.
pub struct Pass {
    arch: Arch,
    /// Each name as it was given, with its formula if it is derived.
    asked: Vec<(String, Option<Formula>)>,
    /// What the hardware has to count for them.
    pub group: Group,
}

impl Pass {
    /// It fails with a sentence for the user if a name is not known, or they do not fit one pass.
    pub fn new(arch: Arch, names: &[String]) -> Result<Self, String> {
        let (derived, gpu) = (derived(arch), arch.name());
        let (mut asked, mut needed) = (Vec::new(), Vec::new());
        for name in names {
            let metric = derived.iter().find(|metric| metric.name == *name);
            let counters = match metric {
                Some(metric) => {
                    let counters = metric.inputs().filter(|it| matches!(it, Input::Counter(_)));
                    counters.map(Input::to_string).collect()
                }
                None => vec![name.clone()],
            };
            for counter in counters {
                let known = Collected::named(arch, &counter).filter(|_| !counter.contains('['));
                needed.push(known.ok_or_else(|| {
                    format!("latchprof has no counter {name} on {gpu}; `latchprof rocprofv3 -L` lists them")
                })?);
            }
            if asked.iter().all(|(known, _)| known != name) {
                asked.push((name.clone(), metric.and_then(|metric| metric.value.clone())));
            }
        }
        let group = Group::of(needed).map_err(|counter| {
            let (name, block) = (counter.name, counter.event.block);
            format!("{name} does not fit one pass with the other counters of {block}; give it a --pmc of its own")
        })?;
        Ok(Self { arch, asked, group })
    }

    /// Each counter that was asked for, from what was `counted` in a launch on a GPU with this
    /// `hardware`. One that would divide by zero is left out.
    pub fn values(
        &self,
        counted: &BTreeMap<String, f64>,
        hardware: &BTreeMap<String, f64>,
    ) -> Vec<(String, f64)> {
        let counter = |name: &str| counted.get(&Collected::named(self.arch, name)?.name).copied();
        let find = |input: &Input| match input {
            Input::Machine(name) => hardware.get(*name).copied().map(Source::Constant),
            _ => counter(&input.to_string()).map(Source::Constant),
        };
        let value = |(name, formula): &(String, Option<Formula>)| {
            let value = match formula {
                Some(formula) => {
                    Program::new(formula, find)?.run(1, &mut Stack::default(), |_, _| {})[0]
                }
                None => counter(name)?,
            };
            value.is_finite().then(|| (name.clone(), value))
        };
        self.asked.iter().filter_map(value).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_derived_counter_fits_a_pass() {
        for arch in Arch::ALL {
            assert!(derived(arch).len() >= 20);
            for metric in derived(arch) {
                assert_eq!(Pass::new(arch, &[metric.name]).err(), None);
            }
        }
    }
}
