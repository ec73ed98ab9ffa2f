//! `latchprof rocprofv3`: a recording into a temporary run, and then that tool's files from it.

mod files;
mod flags;
mod given;
mod input;
mod job;
mod pc_sampling;
mod periods;
mod placeholders;
mod pmc;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use latchprof_record::{Admission, Options, PcSampling, Probing, Signals, Tracing};
use latchprof_run::RunDirectory;
use latchprof_selftest::Gate;

use self::given::Given;
use self::job::Job;
use self::placeholders::Placeholders;
use crate::output::{self, say};
use crate::plain_recording::{Console, record};
use crate::record::{gate_of, was_unavailable};

/// All are checked before the first is run.
fn jobs(given: Given, has_command: bool) -> Result<Vec<Job>> {
    let Some(path) = given.text("--input") else {
        let passes = given.passes();
        let are_several = passes.len() > 1;
        let job = |(pass, number): (Given, u32)| {
            let mut job = Job::new(pass, has_command)?;
            job.directory.extend(are_several.then(|| format!("/pass_{number}")));
            Ok(job)
        };
        return passes.into_iter().zip(1..).map(job).collect();
    };
    let job = |((listed, subdirectory), number): ((Given, String), u32)| {
        let job = given.joined(listed).and_then(|given| Job::new(given, has_command));
        let mut job = job.with_context(|| format!("{path}: job {number}"))?;
        job.directory += &subdirectory;
        Ok(job)
    };
    input::read(path)?.into_iter().zip(1..).map(job).collect()
}

fn options(job: &Job, gate: Option<&Arc<Gate>>) -> Options {
    let tracing = Tracing {
        functions: Default::default(),
        calls: Vec::new(),
        omits_known_libraries: !job.selection.has_library_calls(),
        omits_kokkos: !job.traces_kokkos,
        omits_operators: true,
        starts_paused: job.starts_paused,
    };
    let (agent, duration, children) = (Some(crate::AGENT), job.duration, job.children);
    let admission = gate.map(|gate| gate.clone() as Arc<dyn Admission>);
    let counting = job.pmc.as_ref().map(|pmc| pmc.counting(admission.clone()));
    let pc_sampling = job.pc_sampling.clone().map(|asked| PcSampling { admission, ..asked });
    let probing = Probing { pc_sampling, ..Default::default() };
    Options { agent, tracing, probing, counting, duration, children, ..Default::default() }
}

/// The exit status, and whether the user asked to stop.
fn perform(
    job: &Job,
    command: &[OsString],
    gate: Option<&Arc<Gate>>,
    signals: &Signals,
    console: &mut Console,
) -> Result<(u8, bool)> {
    console.pid = job.pid;
    console.warned.say(&job.warnings);
    let placeholders = Placeholders::of(job.pid);
    let scratch = tempfile::TempDir::with_prefix("latchprof-")
        .context("cannot make a temporary directory. Set TMPDIR to a place with room")?;
    let run = RunDirectory::create(&scratch.path().join("run"))?;
    let end = record(command, &run, &options(job, gate), signals, console);
    let is_refused = gate.is_some_and(|gate| gate.has_refused() || was_unavailable(run.path()));
    if !run.remove_if_unused() {
        files::write(job, run.path(), &placeholders, &mut console.warned).inspect_err(|_| {
            say(&format!(
                "The recording is kept in {}/run, for `latchprof export`.\n",
                scratch.keep().display()
            ))
        })?;
    }
    end.map(|(status, is_stopped)| (status.max(is_refused.into()), is_stopped))
}

pub fn run(words: Vec<OsString>) -> Result<ExitCode> {
    let mut halves = words.splitn(2, |word| word == "--");
    let (options, command) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
    let options: Vec<String> = options.iter().map(|word| word.to_string_lossy().into()).collect();
    let has = |spellings: [&str; 2]| options.iter().any(|word| spellings.contains(&&**word));
    if words.is_empty() || has(["-h", "--help"]) {
        return output::deliver(&flags::help(), None).map(|()| ExitCode::SUCCESS);
    }
    if has(["-v", "--version"]) {
        let version = format!("latchprof {}\n", env!("CARGO_PKG_VERSION"));
        return output::deliver(&version, None).map(|()| ExitCode::SUCCESS);
    }
    let usage = |error: anyhow::Error| -> ! { output::wrong_usage(&format!("{error:#}")) };
    let given = Given::from_words(&options).unwrap_or_else(|error| usage(error));
    if given.is_on("--list-avail") {
        return output::deliver(&pmc::available()?, None).map(|()| ExitCode::SUCCESS);
    }
    let jobs = jobs(given, !command.is_empty()).unwrap_or_else(|error| usage(error));
    let gates = Vec::from_iter(jobs.iter().map(|job| job.feature().map(gate_of)));
    for (job, gate) in jobs.iter().zip(&gates) {
        if let Some((gate, pid)) = gate.as_ref().zip(job.pid) {
            Signals::before_taking_over(|| gate.before_attach(pid, job.children))
                .map_err(anyhow::Error::msg)?;
        }
    }
    let (signals, mut console, mut worst) = (Signals::take_over()?, Console::new(None), 0);
    for (job, gate) in jobs.iter().zip(&gates) {
        let (status, is_stopped) = perform(job, command, gate.as_ref(), &signals, &mut console)?;
        worst = worst.max(status);
        if is_stopped {
            break;
        }
    }
    Ok(worst.into())
}
