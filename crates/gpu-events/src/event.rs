//! A counter by PAPI's name for it, and its value from the hardware's sums.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use latchprof_metrics::events::{Collected, Reduction, events};
use latchprof_metrics::models::shader_engines;
use latchprof_metrics::{Arch, Formula, Input, Metric, Program, Source, Stack, pmc};

use crate::topology::{Machine, machine};

/// Counters' values by the names under which they are collected.
pub type Sums = BTreeMap<String, f64>;

const ONE_INSTANCE: [&str; 5] = ["SQ", "SPI", "GRBM", "CPC", "CPF"];
const ENDINGS: [&str; 4] = ["_sum", "_avr", "_min", "_max"];

struct Known {
    machine: Machine,
    derived: Vec<Metric>,
}

fn known() -> Result<&'static Known, String> {
    static KNOWN: OnceLock<Result<Known, String>> = OnceLock::new();
    let find = || machine().map(|machine| Known { machine, derived: pmc::derived(machine.arch) });
    KNOWN.get_or_init(find).as_ref().map_err(String::clone)
}

#[derive(Clone, Debug)]
enum Value {
    /// The sum of the counters with these names.
    Sum(Vec<String>),
    /// A formula, and the name of the counter for each of its inputs that is one.
    Derived(&'static Formula, Vec<(String, String)>),
}

/// One counter, on one of a process's GPUs or on all of them.
#[derive(Clone, Debug)]
pub struct Event {
    /// Its name without a component, and with its qualifiers.
    pub name: String,
    /// What it counts, in a few words.
    pub about: String,
    /// Empty for a plain count.
    pub unit: &'static str,
    /// Whether it is a ratio, which is made from the sums over all kernels and cannot itself be added up.
    pub is_ratio: bool,
    pub(crate) device: Option<u32>,
    /// What the hardware has to count.
    pub(crate) needs: Vec<Collected>,
    pub(crate) machine: Machine,
    value: Value,
}

/// The numbers after a name.
#[derive(Default)]
struct Qualifiers {
    device: Option<u32>,
    instance: Option<u32>,
    chiplet: Option<u32>,
}

impl Qualifiers {
    fn parse<'a>(words: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let mut all = Self::default();
        for word in words {
            let (key, number) = word.split_once('=').unwrap_or((word, ""));
            let cell = match &*key.to_ascii_lowercase() {
                "device" => &mut all.device,
                "instance" | "dimension_instance" => &mut all.instance,
                "dimension_xcc" => &mut all.chiplet,
                _ => {
                    return Err(format!(
                        "there is no count for each `{key}`; leave that out for the sum"
                    ));
                }
            };
            *cell =
                Some(number.parse().map_err(|_| format!("`{key}` needs a number, as in {key}=0"))?);
        }
        Ok(all)
    }

    /// The channels of L2 that they choose, if they choose some.
    fn channels(&self, machine: Machine) -> Option<Vec<u32>> {
        self.instance.or(self.chiplet)?;
        let each = if matches!(machine.arch, Arch::Gfx908 | Arch::Gfx90a) { 32 } else { 16 };
        let is_chosen = |channel: &u32| {
            self.instance.is_none_or(|instance| instance == channel % each)
                && self.chiplet.is_none_or(|chiplet| chiplet == channel / each)
        };
        Some((0..machine.chiplets.saturating_mul(each)).filter(is_chosen).collect())
    }
}

/// A hardware counter's `name` in any letter case, as AMD spells it.
fn respelt(name: &str) -> String {
    let lower = name.to_ascii_lowercase();
    let split = ENDINGS.into_iter().find_map(|ending| Some((lower.strip_suffix(ending)?, ending)));
    let (stem, ending) = split.unwrap_or((&lower, ""));
    stem.to_ascii_uppercase() + ending
}

impl Event {
    /// The names of all that this machine's GPUs have. It fails with a sentence for the user.
    pub fn names() -> Result<Vec<&'static str>, String> {
        let Known { machine, derived } = known()?;
        let hardware = events(machine.arch).map(|(name, _)| name);
        // A program that takes the first event gets one that every kernel moves.
        let mut names = Vec::from_iter(hardware.chain(derived.iter().map(|metric| &*metric.name)));
        names.sort_by_key(|name| !name.starts_with("SQ_WAVES"));
        Ok(names)
    }

    /// The event that is written like `SQ_WAVES` or `TCC_HIT:device=1:instance=3`. It fails with a
    /// sentence for the user.
    pub fn named(text: &str) -> Result<Self, String> {
        let Known { machine, derived } = known()?;
        let mut words = text.split(':');
        let name = words.next().unwrap_or_default();
        let metric = derived.iter().find(|metric| metric.name.eq_ignore_ascii_case(name));
        let event = match metric {
            Some(metric) => Self::derived(metric, *machine),
            None => Self::of_hardware(name, *machine),
        };
        let mut event = event.ok_or_else(|| {
            format!(
                "a {} has no such counter; `latchprof list events` shows the names",
                machine.arch.name()
            )
        })?;
        let mut qualifiers = Qualifiers::parse(words)?;
        // PAPI's own examples name instance 0 of blocks that have no other.
        if event.needs.iter().all(|it| ONE_INSTANCE.contains(&it.event.block)) {
            qualifiers.instance.take_if(|instance| *instance == 0);
        }
        if let Some(device) = qualifiers.device.filter(|&device| device >= machine.devices) {
            return Err(format!(
                "there is no device {device}: they are numbered from 0 to {}",
                machine.devices.saturating_sub(1)
            ));
        }
        if let Some(channels) = qualifiers.channels(*machine) {
            event.keep_only(&channels)?;
        }
        event.name += text.get(name.len()..).unwrap_or_default();
        Ok(Self { device: qualifiers.device, ..event })
    }

    fn of_hardware(name: &str, machine: Machine) -> Option<Self> {
        let named = |name: String| Some((Collected::named(machine.arch, &name)?, name));
        let (counter, name) = named(respelt(name)).or_else(|| named(name.to_ascii_uppercase()))?;
        (counter.reduction != Reduction::Channels).then(|| Self {
            name,
            about: format!("A hardware counter of the block {}", counter.event.block),
            unit: "",
            is_ratio: false,
            device: None,
            value: Value::Sum(vec![counter.name.clone()]),
            needs: vec![counter],
            machine,
        })
    }

    fn derived(metric: &'static Metric, machine: Machine) -> Option<Self> {
        let inputs = metric.inputs().filter(|input| matches!(input, Input::Counter(_)));
        let inputs = Vec::from_iter(inputs.map(Input::to_string));
        let needs = inputs.iter().map(|input| Collected::named(machine.arch, input));
        let needs: Vec<_> = needs.collect::<Option<_>>()?;
        let names = inputs.into_iter().zip(needs.iter().map(|counter| counter.name.clone()));
        let mut event = Self {
            name: metric.name.clone(),
            about: metric.about.trim_end_matches('.').into(),
            unit: &metric.unit,
            is_ratio: false,
            device: None,
            value: Value::Derived(metric.value.as_ref()?, names.collect()),
            needs,
            machine,
        };
        event.is_ratio = !event.grows_with_its_counters();
        Some(event)
    }

    /// Whether twice the work gives twice the value.
    fn grows_with_its_counters(&self) -> bool {
        let at = |scale: f64| {
            let sums =
                self.needs.iter().zip(1..).map(|(counter, place)| {
                    (counter.name.clone(), scale * 1024.0 * f64::from(place))
                });
            self.value(&sums.collect())
        };
        2.0 * at(1.0) == at(2.0) && at(1.0) != 0.0
    }

    fn keep_only(&mut self, channels: &[u32]) -> Result<(), String> {
        let counter = match (&self.value, &mut self.needs[..]) {
            (Value::Sum(_), [it]) if it.event.block == "TCC" && it.reduction == Reduction::Sum => it,
            _ => return Err("only L2's own counters, TCC_*, are kept for each instance; leave that out for the sum".into()),
        };
        if channels.is_empty() {
            return Err("the GPU has no such instance".into());
        }
        let stem = counter.name.trim_end_matches("_sum").to_owned();
        self.value =
            Value::Sum(channels.iter().map(|channel| format!("{stem}[{channel}]")).collect());
        *counter = Collected { name: stem, event: counter.event, reduction: Reduction::Channels };
        Ok(())
    }

    /// The hardware's counters that it is made from.
    pub fn counters(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(self.needs.iter().map(|counter| &*counter.name));
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Whether it counts kernels on this `device`.
    pub(crate) fn is_on(&self, device: u32) -> bool {
        self.device.is_none_or(|own| own == device)
    }

    /// Whether one launch's `counted` values have all that it is made from.
    pub(crate) fn is_among(&self, counted: &Sums) -> bool {
        match &self.value {
            Value::Sum(names) => names.iter().all(|name| counted.contains_key(name)),
            Value::Derived(_, names) => names.iter().all(|(_, name)| counted.contains_key(name)),
        }
    }

    /// Its value for kernels that have these `sums`. A ratio of nothing is 0.
    pub(crate) fn value(&self, sums: &Sums) -> f64 {
        let sum = |name: &String| sums.get(name).copied().unwrap_or(0.0);
        match &self.value {
            Value::Sum(names) => names.iter().map(sum).sum(),
            Value::Derived(formula, names) => {
                let find = |input: &Input| match input {
                    Input::Machine("cus") => Some(Source::Constant(self.machine.cus.into())),
                    Input::Machine("shader_engines") => Some(Source::Constant(
                        shader_engines(self.machine.arch, self.machine.chiplets).into(),
                    )),
                    _ => {
                        let (_, name) = names.iter().find(|(it, _)| *it == input.to_string())?;
                        Some(Source::Constant(sum(name)))
                    }
                };
                let run =
                    |it: Program| it.run(1, &mut Stack::default(), |_, _| {}).first().copied();
                Program::new(formula, find).and_then(run).filter(|it| it.is_finite()).unwrap_or(0.0)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_operations_add_up_and_shares_do_not() {
        for arch in Arch::ALL {
            let machine = Machine { arch, cus: 4, chiplets: 1, devices: 1 };
            for metric in pmc::derived(arch).leak() {
                let event = Event::derived(metric, machine).unwrap();
                let is_total = ["KiB", "FLOP", "waves"].contains(&event.unit)
                    && !event.name.starts_with("Mean");
                assert_eq!(event.is_ratio, !is_total, "{} in {}", event.name, event.unit);
                let sums = event.needs.iter().zip(2..).map(|(it, n)| (it.name.clone(), n.into()));
                assert_ne!(event.value(&sums.collect()), 0.0, "{}", event.name);
            }
        }
    }
}
