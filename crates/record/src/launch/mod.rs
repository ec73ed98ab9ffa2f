//! Starting a program and recording it.

mod attachable;
mod cache;
mod preload;

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use latchprof_inject::Process;
use latchprof_run::{Origin, RunDirectory};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, kill};

pub use self::attachable::become_attachable;
pub use self::cache::{cache_directory, install};
pub use self::preload::AGENT_NAME;
use self::preload::Preload;
use crate::clock::{nanoseconds, now_ns};
use crate::sample::Events;
use crate::session::{Session, Target, raise_descriptor_limit};
use crate::store::shorten_command;
use crate::{Observer, Options, Signals, regions};

/// The program was not started.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {}: {cause}", program.display())]
pub struct CannotStart {
    program: OsString,
    /// Why.
    pub cause: io::Error,
}

/// How a launch ended.
pub struct Launched {
    /// The program's own, as a shell gives it.
    pub status: i32,
    /// Recording ended early, as the observer was told. The program was left to finish.
    pub failed: bool,
    /// A signal asked for the job to end.
    pub interrupted: bool,
}

/// Runs `command` to its end, and records it.
pub fn launch(
    command: &[OsString],
    run: &RunDirectory,
    options: &Options,
    signals: &Signals,
    observer: &mut dyn Observer,
) -> Result<Launched> {
    let (program, arguments) = command.split_first().context("no program was given")?;
    let (soft_limit, hard_limit) = raise_descriptor_limit()?;
    let mut warnings = Vec::new();
    let mut preload = options.agent.and_then(|agent| {
        Preload::new(agent, options).map_err(|warning| warnings.push(warning)).ok()
    });
    let events = options.sample_period.and_then(|period| {
        Events::for_next_program(period).map_err(|warning| warnings.push(warning)).ok()
    });

    let listening = regions::Origin::listening().map_err(|error| {
        warnings.push(format!("No regions: cannot open a local socket for them: {error}."))
    });
    let (regions, regions_variable) = listening.ok().unzip();

    let mut child = Command::new(program);
    child.envs(regions_variable);
    match options.tracing.variable() {
        (name, patterns) if patterns.is_empty() => child.env_remove(name),
        (name, patterns) => child.env(name, patterns),
    };
    child.args(arguments).envs(preload.iter().flat_map(Preload::variables));
    let inherited = signals.inherited;
    let restore = move || {
        Ok(setrlimit(Resource::RLIMIT_NOFILE, soft_limit, hard_limit)
            .and_then(|()| inherited.restore())?)
    };
    let start_ns = now_ns() + nanoseconds(options.delay);
    // SAFETY: both calls are safe between fork and exec.
    let child = unsafe { child.pre_exec(restore) }.spawn();
    let child = child.map_err(|cause| CannotStart { program: program.clone(), cause })?;

    let process = Process(child.id());
    let mut job = Job { child, signals, interrupted: false };
    observer.started(&warnings, None);
    let origin = if options.delay.is_zero() { Origin::Launch } else { Origin::DelayedLaunch };
    let target = Target {
        process,
        others: Vec::new(),
        origin,
        start_ns,
        events,
        regions,
        gpu_traced: preload.is_some(),
        warnings,
    };
    let recorded = Session::start(run, options, target).and_then(|session| {
        session.root.writer().info.command =
            shorten_command(command.iter().map(|word| word.to_string_lossy().into()));
        let watermark = session.watermark();
        while !session.must_end() {
            if let Some(status) = job.poll()? {
                session.root.writer().info.exit_status = Some(shell_status(status));
                session.root.ended_by(now_ns());
                session.root.writer().info.exit_signal = status.signal().map(signal_name);
                break;
            }
            observer.progress(session.progress());
            let is_greeted = preload.as_ref().is_some_and(Preload::expects_more);
            let rest = if is_greeted { Duration::ZERO } else { session.time_left() };
            signals.wait(preload.as_ref().map(AsFd::as_fd), rest);
            let began_ns = now_ns();
            if !preload.as_mut().is_some_and(|preload| preload.serve(&session)) {
                watermark.advance(began_ns);
            }
        }
        // Processes may have come and gone while this recorder had no turn.
        while preload.as_mut().is_some_and(|preload| preload.serve(&session)) {}
        drop((preload, watermark));
        session.finish(observer)
    });
    observer.stopped(recorded.as_ref().err());
    loop {
        if let Some(status) = job.poll()? {
            return Ok(Launched {
                status: shell_status(status),
                failed: recorded.is_err(),
                interrupted: job.interrupted,
            });
        }
        signals.wait(None, Duration::MAX);
    }
}

fn shell_status(status: ExitStatus) -> i32 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)
}

fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string())
}

struct Job<'a> {
    child: Child,
    signals: &'a Signals,
    interrupted: bool,
}

impl Job<'_> {
    /// Passes on the signals that were sent to us in the program's stead, and sees if it has ended.
    fn poll(&mut self) -> io::Result<Option<ExitStatus>> {
        // Read first, so that the program's end cannot slip between this look and the next wait.
        let arrived: Vec<_> = self.signals.received().collect();
        let status = self.child.try_wait()?;
        for received in arrived {
            self.interrupted |= !matches!(received.signal, Signal::SIGUSR1 | Signal::SIGUSR2);
            if status.is_none() && !received.from_terminal {
                let _ = kill(Process(self.child.id()).pid(), received.signal);
            }
        }
        Ok(status)
    }
}
