//! Which line of the program is behind most of the time in each traced function.

use std::collections::BTreeMap;

use latchprof_run::tables::{Caller, Sample};
use latchprof_run::{Error, Names, Part, Table};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::operators::tree::OperatorTree;
use crate::waits::ProcessTime;
use crate::weights::Weights;
use crate::{CallTree, CodePlace, Doing};

/// A process's table of callers, to which its operators refer.
#[derive(Default)]
pub struct PythonLines(FxHashMap<i64, CodePlace>);

impl PythonLines {
    pub fn of(part: &Part) -> Result<Self, Error> {
        let mut lines = FxHashMap::default();
        part.scan(Table::Callers, &mut Names::default(), |row: Caller, names| {
            let source = row.file.zip(row.line).map(|(file, line)| (names[file].into(), line));
            let function = names[row.function].into();
            lines.insert(row.caller_id, CodePlace { function, source, is_own: true });
        })?;
        Ok(Self(lines))
    }

    pub fn get(&self, caller_id: Option<i64>) -> Option<&CodePlace> {
        self.0.get(&caller_id?)
    }
}

/// From where a program calls a traced function. At least one of the two is known.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallSite {
    /// The line of the program.
    pub code: Option<CodePlace>,
    /// The operator of PyTorch that the line called.
    pub operator: Option<String>,
}

/// The time at each site, by the function that it calls.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallSites(BTreeMap<String, Weights<CallSite>>);

impl CallSites {
    fn add(&mut self, call: &str, site: CallSite, ns: u64) {
        if site.code.is_some() || site.operator.is_some() {
            self.0.entry(call.into()).or_default().add(&site, ns);
        }
    }

    /// Adds the calls of a process that has operators. Its native stacks end in PyTorch's libraries.
    pub(crate) fn add_operators(&mut self, tree: &OperatorTree, lines: &PythonLines) {
        for (&(call, place, caller_id), &ns) in &tree.calls {
            let is_aten = |name: &&str| name.starts_with("aten::");
            let names = || tree.outwards(place).map(|node| &tree.names[node.key.name]);
            let operator = names().filter(is_aten).last().or(names().next()).map(String::from);
            let of_operator = tree.outwards(place).next().and_then(|node| node.key.caller_id);
            let code = lines.get(caller_id.or(of_operator)).cloned();
            self.add(&tree.names[call], CallSite { code, operator }, ns);
        }
    }

    /// Adds the calls in which a process was sampled, or was seen to wait.
    pub(crate) fn add_stacks(
        &mut self,
        part: &Part,
        time: &ProcessTime,
        tree: &CallTree,
    ) -> Result<(), Error> {
        // Whichever call comes first also starts the runtime, and can outweigh those of the loop.
        let kernels = part.chunks(Table::Kernels);
        let first_ns = kernels.first().map(|chunk| chunk.lower_bound("start_ns"));
        let mut samples = FxHashMap::<i64, u64>::default();
        if let Some(first_ns) = first_ns.filter(|_| !tree.has_python) {
            part.scan(Table::Samples, &mut Names::default(), |sample: Sample, _| {
                *samples.entry(sample.stack_id).or_default() +=
                    u64::from(sample.time_ns >= first_ns);
            })?;
        }
        let period_ns = part.info.sample_period_ns.unwrap_or(0).max(0) as u64;
        let site =
            |code: &CodePlace| CallSite { code: code.is_own.then(|| code.clone()), operator: None };
        for (stack_id, count) in samples.into_iter().filter(|&(_, count)| count > 0) {
            if let Some((call, code)) = tree.runtime_call_site(stack_id) {
                self.add(call, site(&code), count.saturating_mul(period_ns));
            }
        }
        for ((_, doing), spent) in &time.spent {
            if let Doing::Waiting(place) = doing
                && let Some(call) = &place.call
            {
                self.add(call, site(&place.code), spent.total_ns);
            }
        }
        Ok(())
    }

    pub(crate) fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(call, sites)| self.0.entry(call).or_default().merge(sites));
    }

    /// The site with most of the time in `call`.
    pub fn of(&self, call: &str) -> Option<&CallSite> {
        self.0.get(call)?.heaviest()
    }
}
