//! Looking at where a job's threads and GPU queues are now, without entering or stopping it.
//!
//! The kernel shows where a blocked thread is, and its stack stands still while we read it. A running
//! thread is caught by one perf sample.

mod capture;
mod locks;
mod names;
mod native;
mod process;
mod python_frames;
mod stop;
mod task;

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use latchprof_inject::Process;
use latchprof_run::snapshot::Snapshot;

use self::capture::Running;
use self::names::Names;
use self::process::Inspected;
use crate::code::{Binaries, UnwindCache};

/// What the processes of a job share, since they mostly map the same files.
#[derive(Default)]
struct Shared {
    binaries: Binaries,
    names: Names,
    unwind_cache: UnwindCache,
}

/// Takes snapshots of one job. Later ones cost little, since only threads that ran are read again.
pub struct Inspector {
    roots: Vec<Process>,
    running: Running,
    processes: HashMap<Process, Inspected>,
    shared: Shared,
}

impl Inspector {
    /// For these processes and their descendants. With `may_stop`, a running thread that perf cannot
    /// sample is stopped for a moment.
    pub fn new(pids: &[u32], may_stop: bool) -> Result<Self> {
        let process_of = |&pid: &u32| {
            let status = Process(pid).status().ok();
            let Some(group) = status.and_then(|status| status.numbers("Tgid").next()) else {
                bail!("there is no process {pid}");
            };
            Ok(Process(group))
        };
        let roots = pids.iter().map(process_of).collect::<Result<_>>()?;
        // Each library stays open, as does each process's memory.
        let _ = crate::session::raise_descriptor_limit();
        let running = Running::new(may_stop);
        Ok(Self { roots, running, processes: HashMap::new(), shared: Shared::default() })
    }

    fn family(&self) -> Vec<Process> {
        let (mut family, mut seen) = (Vec::new(), HashSet::from([Process::own()]));
        let mut pending = Vec::from_iter(self.roots.iter().rev().copied());
        while let Some(process) = pending.pop() {
            if seen.insert(process) {
                family.push(process);
                pending.extend(process.children().into_iter().rev());
            }
        }
        family
    }

    /// Fails if no process of the job can be read.
    pub fn look(&mut self) -> Result<Snapshot> {
        let (mut snapshot, mut refused) = (Snapshot::default(), Vec::new());
        let mut family = self.family();
        family.retain(|&process| {
            let inspected =
                self.processes.entry(process).or_insert_with(|| Inspected::new(process));
            let begun = inspected.begin_look(&mut self.shared);
            begun.unwrap_or_else(|cause| {
                refused.push((process, cause));
                false
            })
        });
        if let ([], [(process, cause), ..]) = (&family[..], &refused[..]) {
            bail!("cannot read process {process}: {cause}");
        }
        ensure!(!family.is_empty(), "the job has ended, or has no thread outside the kernel");

        let running = family.iter().flat_map(|process| self.processes[process].running());
        let running = Vec::from_iter(running);
        let missed = self.running.catch(running, |process, thread, capture| {
            if let Some(inspected) = self.processes.get_mut(&process) {
                inspected.take(thread, capture, &mut self.shared);
            }
        });
        snapshot.warnings.extend(missed);
        for process in family {
            let Some(inspected) = self.processes.get_mut(&process) else { continue };
            snapshot.processes.push(inspected.end_look(&mut snapshot.warnings));
        }
        let left_out = |(process, cause)| format!("Process {process} is left out: {cause}.");
        snapshot.warnings.extend(refused.into_iter().map(left_out));
        snapshot.warnings.extend(self.shared.names.warnings());
        let mut seen = HashSet::new();
        snapshot.warnings.retain(|warning| seen.insert(warning.clone()));
        Ok(snapshot)
    }
}
