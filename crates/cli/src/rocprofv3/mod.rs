//! `latchprof rocprofv3`: a recording into a temporary run, and then that tool's files from it.

mod files;
mod flags;
mod given;
mod input;
mod job;
mod pc_sampling;
mod periods;
mod placeholders;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use latchprof_record::{
    CannotStart, Observer, Options, Probing, Progress, Signals, Tracing, attach, launch,
};
use latchprof_run::RunDirectory;

use self::given::Given;
use self::job::Job;
use self::placeholders::Placeholders;
use crate::output::{self, Warned, say};
use crate::record::status_of_failed_start;

struct Console {
    pid: Option<u32>,
    warned: Warned,
}

impl Observer for Console {
    fn started(&mut self, warnings: &[String], _: Option<Duration>) {
        self.warned.say(warnings);
        self.pid.inspect(|pid| say(&format!("Attached to {pid}. Enter or Ctrl-C detaches.\n")));
    }

    fn progress(&mut self, _: Progress) {}

    fn stopped(&mut self, failure: Option<&anyhow::Error>) {
        failure.into_iter().for_each(output::error);
    }
}

/// All are checked before the first is run.
fn jobs(words: &[String], has_command: bool) -> Result<Vec<Job>> {
    let given = Given::from_words(words)?;
    let Some(path) = given.text("--input") else { return Ok(vec![Job::new(given, has_command)?]) };
    let listed = input::read(path)?;
    let are_several = listed.len() > 1;
    let job = |(listed, number): (Given, u32)| {
        let job = given.joined(listed).and_then(|given| Job::new(given, has_command));
        let mut job = job.with_context(|| format!("{path}: job {number}"))?;
        job.directory.extend(are_several.then(|| format!("/pass_{number}")));
        Ok(job)
    };
    listed.into_iter().zip(1..).map(job).collect()
}

/// The exit status, and whether the user asked to stop.
fn record(
    job: &Job,
    command: &[OsString],
    run: &RunDirectory,
    signals: &Signals,
    console: &mut Console,
) -> Result<(u8, bool)> {
    let tracing = Tracing {
        calls: Vec::new(),
        omits_known_libraries: !job.selection.has_library_calls(),
        omits_kokkos: !job.traces_kokkos,
        omits_operators: true,
        starts_paused: job.starts_paused,
    };
    let (agent, duration, children) = (Some(crate::AGENT), job.duration, job.children);
    let probing = Probing { pc_sampling: job.pc_sampling.clone(), ..Default::default() };
    let options = Options { agent, tracing, probing, duration, children, ..Default::default() };
    if let Some(pid) = job.pid {
        return Ok((0, attach(pid, run, &options, signals, console)?.is_break()));
    }
    match launch(command, run, &options, signals, console) {
        Ok(end) if end.status == 0 => Ok((end.failed.into(), end.interrupted)),
        Ok(end) => Ok((end.status as u8, end.interrupted)),
        Err(error) => {
            let Some(CannotStart { cause, .. }) = error.downcast_ref() else { return Err(error) };
            output::error(&error);
            Ok((status_of_failed_start(cause), true))
        }
    }
}

fn perform(
    job: &Job,
    command: &[OsString],
    signals: &Signals,
    console: &mut Console,
) -> Result<(u8, bool)> {
    console.pid = job.pid;
    console.warned.say(&job.warnings);
    let placeholders = Placeholders::of(job.pid);
    let scratch = tempfile::TempDir::with_prefix("latchprof-")
        .context("cannot make a temporary directory. Set TMPDIR to a place with room")?;
    let run = RunDirectory::create(&scratch.path().join("run"))?;
    let end = record(job, command, &run, signals, console);
    if !run.remove_if_unused() {
        files::write(job, run.path(), &placeholders, &mut console.warned).inspect_err(|_| {
            say(&format!(
                "The recording is kept in {}/run, for `latchprof export`.\n",
                scratch.keep().display()
            ))
        })?;
    }
    end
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
    let jobs = jobs(&options, !command.is_empty())
        .unwrap_or_else(|error| output::wrong_usage(&format!("{error:#}")));
    let (signals, mut worst) = (Signals::take_over()?, 0);
    let mut console = Console { pid: None, warned: Warned::default() };
    for job in &jobs {
        let (status, is_stopped) = perform(job, command, &signals, &mut console)?;
        worst = worst.max(status);
        if is_stopped {
            break;
        }
    }
    Ok(worst.into())
}
