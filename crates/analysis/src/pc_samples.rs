//! Where the waves of each kernel were sampled.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use latchprof_run::tables::{ISSUED, NamedDuration, PcSample, UNKNOWN_KERNEL};
use latchprof_run::{Error, Name, Names, Part, Table};
use latchprof_symbols::demangle;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::Filter;

/// The samples of an instruction, a line or a kernel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SampleCounts {
    /// How many there are.
    pub samples: u64,
    /// How many say which lanes were active, and the sum of those lanes.
    with_lanes: u64,
    lanes: u64,
    /// How many found their wave in each state. Only stochastic samples have one.
    states: BTreeMap<String, u64>,
}

impl SampleCounts {
    fn add(&mut self, other: &Self) {
        self.samples += other.samples;
        self.with_lanes += other.with_lanes;
        self.lanes += other.lanes;
        for (state, count) in &other.states {
            *self.states.entry(state.clone()).or_default() += count;
        }
    }

    /// The mean number of active lanes, if every sample gives it. The masks that a spreadsheet spoils
    /// are the fullest, so the others would not stand for them.
    pub fn mean_lanes(&self) -> Option<f64> {
        (self.with_lanes == self.samples && self.samples > 0)
            .then(|| self.lanes as f64 / self.with_lanes as f64)
    }

    /// How many samples say whether their wave was stalled.
    pub fn with_state(&self) -> u64 {
        self.states.values().sum()
    }

    /// How many of those say that it was not.
    pub fn issued(&self) -> u64 {
        self.states.get(ISSUED).copied().unwrap_or(0)
    }

    /// The samples for each reason of a stall, the commonest first.
    pub fn stalls(&self) -> Vec<(&str, u64)> {
        let stalled = self.states.iter().filter(|(state, _)| *state != ISSUED);
        let mut stalls = Vec::from_iter(stalled.map(|(reason, &count)| (reason.as_str(), count)));
        stalls.sort_by_key(|&(_, count)| Reverse(count));
        stalls
    }
}

/// An instruction, by what is known of it. Some files give no offset, and then instructions with the
/// same text and line are one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SampledInstruction {
    /// Its distance in bytes from the kernel's entry.
    pub offset: Option<i64>,
    /// The instruction as text.
    pub text: Option<String>,
    /// Its file and line.
    pub source: Option<String>,
}

/// The samples of one kernel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SampledKernel {
    /// All its samples.
    pub counts: SampleCounts,
    /// The samples of each instruction, by offset.
    pub instructions: Vec<(SampledInstruction, SampleCounts)>,
}

impl SampledKernel {
    fn extend(&mut self, more: Vec<(SampledInstruction, SampleCounts)>) {
        more.iter().for_each(|(_, counts)| self.counts.add(counts));
        self.instructions.extend(more);
        self.instructions.sort_by(|a, b| a.0.cmp(&b.0));
        self.instructions.dedup_by(|later, first| {
            let is_same = later.0 == first.0;
            if is_same {
                first.1.add(&later.1);
            }
            is_same
        });
    }

    /// The samples of each source line, the most first.
    pub fn lines(&self) -> Vec<(&str, SampleCounts)> {
        let mut lines = BTreeMap::<&str, SampleCounts>::new();
        for (instruction, counts) in &self.instructions {
            if let Some(source) = &instruction.source {
                lines.entry(source).or_default().add(counts);
            }
        }
        let mut lines = Vec::from_iter(lines);
        lines.sort_by_key(|(_, counts)| Reverse(counts.samples));
        lines
    }
}

/// The PC samples of a run, by kernels' demangled names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PcSamples {
    kernels: BTreeMap<String, SampledKernel>,
    /// How many a filter of kernels has left out that are in functions, which any kernel may have called.
    pub in_other_functions: u64,
}

impl PcSamples {
    pub(crate) fn add(&mut self, part: &Part, filter: &Filter) -> Result<(), Error> {
        let mut names = Names::default();
        let mut tallies = FxHashMap::<_, SampleCounts>::default();
        part.scan(Table::PcSamples, &mut names, |row: PcSample, _| {
            if filter.keeps_gpu(row.gpu) && filter.keeps_dispatch(row.dispatch_id) {
                let key = (row.name, row.offset, [row.instruction, row.source, row.state]);
                let counts = tallies.entry(key).or_default();
                counts.samples += 1;
                if let Some(exec) = row.exec() {
                    counts.with_lanes += 1;
                    counts.lanes += u64::from(exec.count_ones());
                }
            }
        })?;
        let mut by_symbol = FxHashMap::<Name, Vec<_>>::default();
        for ((symbol, offset, texts), mut counts) in tallies {
            let [text, source, state] = texts.map(|name| name.map(|name| names[name].to_owned()));
            counts.states.extend(state.map(|state| (state, counts.samples)));
            let instruction = SampledInstruction { offset, text, source };
            by_symbol.entry(symbol).or_default().push((instruction, counts));
        }
        let mut left_out = BTreeMap::<String, u64>::new();
        for (symbol, instructions) in by_symbol {
            let name = demangle(&names[symbol]).into_owned();
            if filter.keeps_kernel(&name) {
                self.kernels.entry(name).or_default().extend(instructions);
            } else if name != UNKNOWN_KERNEL && !name.starts_with("__amd_rocclr_") {
                left_out.insert(name, instructions.iter().map(|(_, it)| it.samples).sum());
            }
        }
        if !left_out.is_empty() && part.has(Table::Kernels) {
            let mut launched = Names::default();
            part.scan(Table::Kernels, &mut launched, |_: NamedDuration, _| {})?;
            launched.texts().for_each(|kernel| _ = left_out.remove(&*demangle(kernel)));
            self.in_other_functions += left_out.values().sum::<u64>();
        }
        Ok(())
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.in_other_functions += other.in_other_functions;
        for (name, kernel) in other.kernels {
            self.kernels.entry(name).or_default().extend(kernel.instructions);
        }
    }

    /// How many samples there are.
    pub fn total(&self) -> u64 {
        self.kernels.values().map(|kernel| kernel.counts.samples).sum()
    }

    /// The kernels, with the most samples first.
    pub fn kernels(&self) -> Vec<(&str, &SampledKernel)> {
        let mut all =
            Vec::from_iter(self.kernels.iter().map(|(name, kernel)| (name.as_str(), kernel)));
        all.sort_by_key(|(_, kernel)| Reverse(kernel.counts.samples));
        all
    }
}
