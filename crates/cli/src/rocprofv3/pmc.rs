//! `--pmc` and its filters, and `-L`.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use latchprof_formats::rocprofv3::CounterValues;
use latchprof_metrics::pmc::{Pass, derived};
use latchprof_metrics::{Arch, events};
use latchprof_record::{Admission, Choice, Counting};
use latchprof_render::count;
use latchprof_run::tables::{Counter, Kernel};
use latchprof_run::{Names, Part, Table};
use latchprof_symbols::demangle;
use regex::Regex;

use super::given::Given;
use crate::counters::for_some_gpu;
use crate::output::Warned;

/// The counters of one job, and the dispatches that they are wanted for.
pub struct Pmc {
    names: Vec<String>,
    choice: Choice,
    /// The places of the wanted dispatches among those of their kernel, from 1. None means all.
    iterations: Vec<RangeInclusive<u64>>,
}

/// rocprofv3's examples write these like `[1, 2, [5-8]]`.
fn iterations(words: &[String]) -> Result<Vec<RangeInclusive<u64>>> {
    let parts = words.iter().flat_map(|word| word.split([',', ' ', '[', ']']));
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
        range.filter(|range| !range.is_empty()).with_context(|| {
            format!("--kernel-iteration-range takes numbers like 1 or 5-8, not `{part}`")
        })
    };
    parts.filter(|part| !part.is_empty()).map(range).collect()
}

impl Pmc {
    /// What `given` asks for, if it has `--pmc`.
    pub fn of(given: &Given) -> Result<Option<Self>> {
        let names = given.list("--pmc").iter().flat_map(|word| word.split([',', ' ']));
        let names = Vec::from_iter(names.filter(|name| !name.is_empty()).map(String::from));
        if names.is_empty() {
            return Ok(None);
        }
        for_some_gpu(|arch| Pass::new(arch, &names)).map_err(|why| anyhow!("--pmc: {why}"))?;
        let pattern =
            |flag: &str| given.text(flag).map(Regex::new).transpose().context(flag.to_owned());
        let (included, excluded) =
            (pattern("--kernel-include-regex")?, pattern("--kernel-exclude-regex")?);
        let choice = Arc::new(move |symbol: &str| {
            let matches = |pattern: &Regex| pattern.is_match(&demangle(symbol));
            included.as_ref().is_none_or(matches) && !excluded.as_ref().is_some_and(matches)
        });
        Ok(Some(Self {
            names,
            choice,
            iterations: iterations(given.list("--kernel-iteration-range"))?,
        }))
    }

    /// As in rocprofv3, every dispatch is counted.
    pub fn counting(&self, admission: Option<Arc<dyn Admission>>) -> Counting {
        let names = self.names.clone();
        Counting {
            grouping: Arc::new(move |arch| Ok(vec![Pass::new(arch, &names)?.group])),
            choice: Some(self.choice.clone()),
            counts_every_launch: true,
            admission,
        }
    }

    /// The values of the wanted dispatches of `part`. It warns of those that have none.
    pub fn values(&self, part: &Part, warned: &mut Warned) -> Result<CounterValues> {
        let (mut names, mut counted) = (Names::default(), HashMap::<_, BTreeMap<_, _>>::new());
        part.scan(Table::Counters, &mut names, |row: Counter, names| {
            counted
                .entry(row.dispatch_id)
                .or_default()
                .insert(names[row.counter].to_owned(), row.value);
        })?;
        let mut kernels = Vec::new();
        part.scan(Table::Kernels, &mut names, |kernel: Kernel, _| {
            kernels.push((kernel.start_ns, kernel.name, kernel.dispatch_id, kernel.gpu));
        })?;
        kernels.sort_unstable();
        let pass_on =
            |name: &Option<String>| Pass::new(name.as_ref()?.parse().ok()?, &self.names).ok();
        let passes = HashMap::<_, _>::from_iter(
            part.info
                .gpus
                .iter()
                .filter_map(|gpu| Some((Some(gpu.id), (pass_on(&gpu.name)?, gpu)))),
        );
        let (mut values, mut seen, mut missed) = (CounterValues::new(), HashMap::new(), 0);
        for (_, name, id, gpu) in kernels {
            let (is_chosen, iteration) =
                seen.entry(name).or_insert_with(|| ((self.choice)(&names[name]), 0));
            *iteration += 1;
            let is_in_range = self.iterations.iter().any(|range| range.contains(iteration));
            if !*is_chosen || !(is_in_range || self.iterations.is_empty()) {
                continue;
            }
            match id.zip(counted.get(&id)).zip(passes.get(&gpu)) {
                Some(((id, counted), (pass, gpu))) => {
                    _ = values.insert(id, pass.values(counted, &gpu.hardware))
                }
                None => missed += 1,
            }
        }
        warned.say((missed > 0).then(|| {
            format!(
                "{} dispatches have no counters. Those of communication have none, nor have those that \
                ran beside other work or came in one batch of a graph.",
                count(missed)
            )
        }));
        Ok(values)
    }
}

/// What `-L` prints: the counters of each of this machine's GPUs.
pub fn available() -> Result<String> {
    let gpus = latchprof_record::amd_gpus();
    ensure!(
        !gpus.is_empty(),
        "this machine has no AMD GPU. See `latchprof list metrics --arch gfx942`"
    );
    let field = |key: &str, value: &str| format!("{key:20}:\t{value}\n");
    let mut text = String::new();
    for (number, gpu) in gpus.iter().enumerate() {
        let name = gpu.name.as_deref().unwrap_or_default();
        text += &(field("GPU", &number.to_string()) + &field("Name", name));
        let Ok(arch) = name.parse::<Arch>() else {
            text += "latchprof has no counters for this GPU.\n\n";
            continue;
        };
        text += "An event also has the counters NAME_sum, NAME_avr, NAME_min and NAME_max.\n\n";
        for (name, event) in events::events(arch) {
            text += &(field("Counter_Name", name) + &field("Block", event.block) + "\n");
        }
        for metric in derived(arch) {
            let about = format!("{} In {}.", metric.about, metric.unit);
            text += &(field("Counter_Name", &metric.name) + &field("Description", &about) + "\n");
        }
    }
    Ok(text)
}
