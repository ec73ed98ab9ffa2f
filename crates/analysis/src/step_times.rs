//! A job's steps against time, cut down to what a chart can hold.

use latchprof_run::{Error, Run, Window};

use crate::busy::length;
use crate::steps::history;
use crate::tracks::choose_processes;
use crate::{Filter, Place};

const MAX_STEPS: usize = 1600;

/// The steps of the processes that a timeline shows.
#[derive(Default)]
pub struct StepTimes {
    /// When each step began, and how many nanoseconds it took.
    pub steps: Vec<(Place, u64)>,
    /// Whether each short stretch has only its fastest and its slowest step.
    pub is_thinned: bool,
    /// How many processes are left out.
    pub other_processes: usize,
}

impl StepTimes {
    /// Reads the steps that are called `name`. The rank `straggler` is never left out.
    pub fn of(
        run: &Run,
        filter: &Filter,
        name: &str,
        straggler: Option<u32>,
    ) -> Result<Self, Error> {
        let (processes, other_processes) = choose_processes(run, straggler)?;
        let mut times = Self { other_processes, ..Self::default() };
        let room = MAX_STEPS / processes.len().max(1);
        let ns = |step: &&Window| length(step.from_ns, step.to_ns);
        for process in &processes {
            let found = history(&process.part, filter.step.as_ref())?;
            let Some(found) = found.filter(|found| found.name == name) else { continue };
            let together =
                if found.steps.len() > room { found.steps.len().div_ceil(room / 2) } else { 1 };
            times.is_thinned |= together > 1;
            for neighbours in found.steps.chunks(together) {
                let extremes = [neighbours.iter().min_by_key(ns), neighbours.iter().max_by_key(ns)];
                times.steps.extend(extremes.into_iter().flatten().map(|step| {
                    (Place::new(&process.part.info, step.from_ns, process.run_start_ns), ns(&step))
                }));
            }
        }
        times.steps.dedup();
        Ok(times)
    }
}
