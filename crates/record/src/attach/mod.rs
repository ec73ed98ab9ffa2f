//! Recording a process that is already running.

mod enter_key;
mod family;
mod injector;
mod safe_points;
mod scanner;

use std::ops::ControlFlow;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use latchprof_inject::Process;
use latchprof_run::{Origin, RunDirectory};

use self::enter_key::EnterKey;
pub use self::enter_key::is_in_foreground;
use self::family::Family;
pub use self::family::Members;
pub use self::injector::{INJECTOR_ARGUMENT, check_entering, run_injector};
use crate::clock::now_ns;
use crate::sample::Events;
use crate::session::{Session, Target, raise_descriptor_limit};
use crate::store::has_ended;
use crate::{Observer, Options, Signals, regions};

/// `top -H` shows threads' ids, which stand for their process.
pub fn process_of(pid: u32) -> Result<Process> {
    let status =
        Process(pid).status().ok().with_context(|| format!("there is no process {pid}"))?;
    Ok(Process(status.numbers("Tgid").next().unwrap_or(pid)))
}

/// Records process `pid` and its descendants until the duration is up, the user asks to stop, or the process ends.
/// Only the first leaves reason to attach again.
pub fn attach(
    pid: u32,
    run: &RunDirectory,
    options: &Options,
    signals: &Signals,
    observer: &mut dyn Observer,
) -> Result<ControlFlow<()>> {
    let process = process_of(pid)?;
    let mut enter = EnterKey::new(options.duration.is_some());
    let began = Instant::now();
    while let Some(left) =
        options.delay.checked_sub(began.elapsed()).filter(|_| !has_ended(process))
    {
        signals.wait(None, left);
        if signals.received().next().is_some() {
            bail!("interrupted before recording began");
        }
    }

    raise_descriptor_limit()?;
    let mut warnings = Vec::new();
    let mut family = Family::new(process, options);
    let mut is_refused = false;
    let agent = family.enter_root().and_then(|outcome| {
        let refusal =
            |cause| format!("No GPU data, since latchprof could not enter the process: {cause}.");
        is_refused = outcome.is_err();
        outcome.map_err(|cause| warnings.push(refusal(cause.text))).ok()
    });
    let is_watched = options.agent.is_some() && !is_refused;
    let mut events = options.sample_period.and_then(|period| {
        Events::for_process(process, period).map_err(|warning| warnings.push(warning)).ok()
    });
    // Every other cause would be a wrong guess.
    if agent.is_none() && process.is_ending() {
        bail!("process {process} has ended");
    }
    if !is_watched && events.is_none() {
        bail!("cannot record process {process}.\n{}", warnings.join("\n"));
    }
    let mut others = Vec::new();
    family.find_existing(|child| match events.as_mut().map(|events| events.add_process(child)) {
        Some(Err(warning)) if !child.is_ending() => {
            warnings.push(format!("Process {child}: {warning}"))
        }
        _ => others.push(child),
    });
    warnings.extend(events.as_ref().and_then(Events::unsampled_warning));

    let target = Target {
        process,
        others,
        origin: Origin::Attach,
        start_ns: now_ns(),
        events,
        regions: Some(regions::Origin::Found(family.list.clone())),
        gpu_traced: is_watched,
        warnings: warnings.clone(),
    };
    let mut session = Session::start(run, options, target)?;
    if let Some(agent) = &agent {
        session.tracer.add(process, &agent.arena).context("cannot share memory with the agent")?;
    }
    session.prepare(|session| {
        agent.iter().for_each(|agent| agent.wait_for_hooks(process));
        family.enter_existing(session);
        session.tracer.wait_for_probes();
    });
    observer.started(&warnings, agent.map(|agent| agent.pause));
    while !session.must_end() && signals.received().next().is_none() {
        if has_ended(process) {
            session.root.ended_by(now_ns());
            break;
        }
        observer.progress(session.progress());
        let rest = family.step(&session).min(session.time_left());
        if signals.wait(enter.input(), rest) && enter.was_pressed() {
            break;
        }
    }
    let time_was_up = session.must_end();
    family.finish(&session);
    let finished = session.finish(observer);
    observer.stopped(None);
    finished.map(|()| if time_was_up { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
}
