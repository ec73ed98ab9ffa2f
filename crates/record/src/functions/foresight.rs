//! Saying why a probe cannot go in, where possible before the job is touched.

use std::ffi::OsString;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use latchprof_inject::Process;
use object::Object;

use super::finder::Finder;
use crate::code::linked_binaries;

/// How long the search for a better message may take.
const PATIENCE: Duration = Duration::from_secs(2);
/// How many words of a command are looked at for programs.
const MOST_WORDS: usize = 32;

impl Finder {
    /// Why the probe with this `number` has a place in no file that was searched, if it has none.
    fn obstacle(&self, number: usize) -> Option<String> {
        let (probe, files) = (&self.probes[number], self.files());
        let plans = || files.iter().flat_map(|found| &found.plans);
        if plans().flat_map(|plan| &plan.uses).any(|it| it.probe == number) {
            return None;
        }
        let refusal = plans()
            .find_map(|plan| Some((plan, &plan.refusals.iter().find(|it| it.0 == number)?.1)));
        if let Some((plan, reason)) = refusal {
            return Some(format!(
                "'{}' cannot go into {}: {reason}",
                probe.written.text, plan.name
            ));
        }
        let (deadline, text) = (Instant::now() + PATIENCE, &probe.written.text);
        let files = Vec::from_iter(files.iter().filter(|found| probe.applies_to(&found.binary)));
        let programs = || files.iter().filter(|found| found.is_program() || files.len() == 1);
        let mut inlined =
            programs().flat_map(|it| self.inlined(&it.binary, deadline - PATIENCE / 2));
        let stripped = programs().find(|it| it.binary.elf().symbols().next().is_none());
        let hint = if files.is_empty() {
            match probe.file {
                Some(_) => "The job has no file of that name".into(),
                None => {
                    "No process could be entered, as one that is linked statically cannot".into()
                }
            }
        } else if let Some((_, name, host)) = inlined.find(|it| it.0 == number) {
            format!(
                "Every call of {name} is inlined, as into {host}; probe that, or compile with -fno-inline"
            )
        } else if let Some(name) = self.nearest(probe, deadline) {
            format!("Did you mean {name}?")
        } else if let Some(found) = stripped {
            format!(
                "{} is stripped, so only the functions that it exports have names",
                found.binary.path.display()
            )
        } else {
            "`nm -C` lists a file's functions, and one that is always inlined is not among them"
                .into()
        };
        Some(format!("'{text}' matches no function. {hint}"))
    }

    /// Whether every launched process has to ask for its functions to be patched. Only the recorder reads symbol tables.
    pub(crate) fn is_needed_by_launch(&self) -> bool {
        self.has_probes() || self.files().iter().any(|found| !found.plans.is_empty())
    }

    fn check(&self) -> Result<(), String> {
        (0..self.probes.len()).find_map(|number| self.obstacle(number)).map_or(Ok(()), Err)
    }

    /// A sentence for each probe that has matched nothing by the end of a recording.
    pub(crate) fn unmatched(&self) -> impl Iterator<Item = String> {
        let numbers =
            (0..self.probes.len()).filter(|&it| !self.probes[it].has_matched.load(Relaxed));
        numbers
            .filter_map(|it| self.obstacle(it))
            .map(|it| if it.ends_with('?') { it } else { it + "." })
    }
}

/// Fails with a sentence for the user if some probe has no place in the process `pid`, or in its `children`.
pub fn check_before_attach(finder: &Finder, pid: u32, children: bool) -> Result<(), String> {
    let mut processes = Vec::from_iter(finder.has_probes().then_some(Process(pid)));
    while let Some(process) = processes.pop() {
        let mappings = process.living().mappings().unwrap_or_default();
        mappings
            .iter()
            .filter(|it| it.executable)
            .for_each(|it| _ = finder.in_mapping(process, it));
        processes.extend(
            children
                .then(|| process.children())
                .into_iter()
                .flatten()
                .filter(|&it| it != Process::own()),
        );
    }
    // The attach itself says why a process cannot be looked into.
    if finder.files().is_empty() { Ok(()) } else { finder.check() }
}

/// Like [`check_before_attach`], for a `command` that has yet to start. One that can load or start other code passes.
pub fn check_before_launch(finder: &Finder, command: &[OsString]) -> Result<(), String> {
    let Some(program) = command.first().filter(|_| finder.is_wanted()) else { return Ok(()) };
    if !finder.has_probes() {
        // The program may be an argument of a wrapper, such as `numactl`.
        let binaries = command.iter().take(MOST_WORDS).flat_map(|word| linked_binaries(word));
        binaries.for_each(|binary| _ = finder.in_binary(binary));
        return Ok(());
    }
    let binaries = linked_binaries(program);
    if binaries.is_empty() || binaries.iter().any(|binary| binary.brings_more()) {
        return Ok(());
    }
    binaries.into_iter().for_each(|binary| _ = finder.in_binary(binary));
    finder.check()
}
