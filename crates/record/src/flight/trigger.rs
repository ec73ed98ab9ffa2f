//! What ends a flight recording.

use std::collections::BTreeMap;

use latchprof_inject::Process;
use latchprof_run::{PartWriter, Table};
use rustc_hash::FxHashMap;

use super::gaps::Gaps;
use super::steps::Steps;
use super::{Flight, StepNaming};
use crate::clock::nanoseconds;

/// What to wait for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Until {
    /// A GPU is idle for more than this many nanoseconds.
    Gap(i64),
    /// A step is too slow.
    Step(StepLimit),
}

/// How long a step may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepLimit {
    /// This long.
    Nanoseconds(i64),
    /// This many times the median of those just before it.
    Times(f64),
}

/// Watches a recording's rows for what [`Until`] says.
pub struct Trigger {
    until: Until,
    naming: StepNaming,
    /// A stall that goes on is recorded for this long, which leaves as much of the usual work.
    patience_ns: i64,
    gpus: BTreeMap<i64, Gaps>,
    steps: FxHashMap<Process, Steps>,
    was_armed: bool,
}

impl Trigger {
    pub fn of(flight: &Flight) -> Option<Self> {
        Some(Self {
            until: flight.until?,
            naming: flight.step_naming,
            patience_ns: nanoseconds(flight.last / 2),
            gpus: BTreeMap::new(),
            steps: FxHashMap::default(),
            was_armed: false,
        })
    }

    /// Takes the rows of `process` that `writer` has written since the last call.
    pub fn take(&mut self, process: Process, writer: &mut PartWriter, now_ns: i64) {
        let mut spans = writer.take_spans();
        spans.sort_by_key(|span| span.start_ns);
        let (regions, work): (Vec<_>, Vec<_>) =
            spans.into_iter().partition(|span| span.table == Table::Regions);
        match self.until {
            Until::Gap(limit_ns) => {
                for (gpu, span) in work.iter().filter_map(|span| Some((span.gpu?, span))) {
                    let times = span.start_ns..span.start_ns.saturating_add(span.duration_ns);
                    self.gpus.entry(gpu).or_default().add(times, limit_ns);
                }
            }
            Until::Step(limit) if !regions.is_empty() => {
                let steps = self.steps.entry(process).or_default();
                regions.iter().for_each(|pass| steps.add(pass, writer, self.naming));
                steps.choose(now_ns, limit);
            }
            Until::Step(_) => {}
        }
        self.was_armed |= self.gpus.values().any(Gaps::is_armed)
            || self.steps.get(&process).is_some_and(Steps::is_armed);
    }

    /// A process that has ended has no next step.
    pub fn forget(&mut self, process: Process) {
        self.steps.remove(&process);
    }

    /// What has happened, if anything has. The oldest launch that no runtime has reported was made
    /// at `launched_ns`.
    pub fn fired(&self, now_ns: i64, launched_ns: i64) -> Option<String> {
        let patience_ns = self.patience_ns;
        match self.until {
            Until::Gap(limit_ns) => {
                let has_fired =
                    |gaps: &Gaps| gaps.has_fired(now_ns, launched_ns, limit_ns, patience_ns);
                let (gpu, _) = self.gpus.iter().find(|(_, gaps)| has_fired(gaps))?;
                Some(format!("a gap on GPU {gpu}"))
            }
            Until::Step(_) => self.steps.iter().find_map(|(process, steps)| {
                Some(format!("{} in process {process}", steps.fired(now_ns, patience_ns)?))
            }),
        }
    }

    /// Whether it has ever seen enough to be able to fire.
    pub fn was_armed(&self) -> bool {
        self.was_armed
    }
}

impl Until {
    /// The warning for a trigger that never could have fired.
    pub(crate) fn never_armed(self) -> &'static str {
        match self {
            Self::Gap(_) => "--until saw too little GPU work to watch for a gap in it.",
            Self::Step(_) => {
                "--until saw no steps. Mark each pass of the main loop as a region, with ROCTx, \
                NVTX or latchprof's own."
            }
        }
    }
}
