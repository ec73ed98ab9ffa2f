//! The processes of an attached job: finding them as they start, and entering each that has
//! something to trace, again after every `exec`.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use latchprof_inject::Process;
use parking_lot::Mutex;

use super::injector::{self, Agent, Refusal};
use super::scanner::{Scanner, Subject};
use crate::code::is_gpu_runtime;
use crate::functions::ENTERED_LATE;
use crate::session::Session;
use crate::store::{Part, command_of, has_ended};
use crate::trace::note_exec;
use crate::workers::spawn;
use crate::{Options, Tracing};

const LOOK_EVERY: Duration = Duration::from_millis(10);
/// Looking for processes takes no more than this part of a processor.
const LOOK_SHARE: u32 = 50;
/// A new program with no sign of GPU work or MPI is left alone for this long, as most end sooner.
const GRACE: Duration = Duration::from_millis(250);
/// A child that has only just been forked is most likely about to `exec`.
const FORK_GRACE: Duration = Duration::from_millis(30);
const ENTERED_AT_ONCE: usize = 4;
/// A process may spend many seconds in the loader, where it cannot be entered.
const MAX_ATTEMPTS: u32 = 12;
/// How long the start or the end of a recording waits while no attempt to enter comes to an end.
const TIMEOUT: Duration = Duration::from_secs(2);

/// The job's living processes, each after its parent.
pub type Members = Arc<Mutex<Vec<Process>>>;

/// Tells when a process has replaced its program: this file stays with the memory that it had.
struct Program(Option<File>);

impl Program {
    fn of(process: Process) -> Self {
        Self(File::open(process.living().path("mem")).ok())
    }

    fn is_gone(&self) -> bool {
        // Nothing is mapped at 0, so this fails for as long as the memory is in use.
        self.0.as_ref().is_some_and(|memory| matches!(memory.read_at(&mut [0], 0), Ok(0)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// It is watched from outside.
    Waiting,
    Entering,
    Settled,
}

struct Member {
    program: Program,
    stage: Stage,
    /// When its program was first seen, unless that was running before the recording.
    arrived: Option<Instant>,
    scanner: Scanner,
    /// Whether it was seen to have nothing to trace, so that what it has is new.
    was_idle: bool,
    attempts: u32,
    /// Whether the agent has been in this process, under any of its programs.
    was_entered: bool,
    /// Held so that the process keeps one part through an `exec`.
    part: Option<Arc<Part>>,
}

impl Member {
    fn new(process: Process, arrived: Option<Instant>) -> Self {
        let (scanner, was_idle, attempts, was_entered, part) = Default::default();
        let (program, stage) = (Program::of(process), Stage::Waiting);
        Self { program, stage, arrived, scanner, was_idle, attempts, was_entered, part }
    }

    fn is_due(&mut self, process: Process, tracing: &Tracing) -> bool {
        let age = self.arrived.map_or(Duration::MAX, |arrived| arrived.elapsed());
        if self.stage != Stage::Waiting || age < FORK_GRACE && !process.has_own_program() {
            return false;
        }
        let subject = self.scanner.look(process, tracing);
        self.was_idle |= subject.is_none();
        subject.is_some_and(|subject| subject == Subject::Known || age >= GRACE)
            && !process.is_in_vfork()
    }
}

type Outcome = (Process, Result<Agent, Refusal>);

pub struct Family {
    root: Process,
    wants_children: bool,
    wants_agents: bool,
    tracing: Tracing,
    pub list: Members,
    members: BTreeMap<Process, Member>,
    outcomes: (Sender<Outcome>, Receiver<Outcome>),
    entering: usize,
    next_look: Instant,
}

fn has_gpu_runtime(process: Process) -> bool {
    process.living().mappings().is_ok_and(|mappings| mappings.iter().any(is_gpu_runtime))
}

impl Family {
    pub fn new(root: Process, options: &Options) -> Self {
        Self {
            root,
            wants_children: options.children,
            wants_agents: options.agent.is_some(),
            tracing: options.tracing.clone(),
            list: Arc::new(Mutex::new(vec![root])),
            members: BTreeMap::from([(root, Member::new(root, None))]),
            outcomes: mpsc::channel(),
            entering: 0,
            next_look: Instant::now(),
        }
    }

    /// Enters the root before the recording begins, if it has something to trace.
    pub fn enter_root(&mut self) -> Option<Result<Agent, Refusal>> {
        let member = self.members.get_mut(&self.root).filter(|_| self.wants_agents)?;
        member.was_idle = member.scanner.look(self.root, &self.tracing).is_none();
        if member.scanner.was_blind {
            std::thread::sleep(LOOK_EVERY);
            member.was_idle = member.scanner.look(self.root, &self.tracing).is_none();
        }
        if member.was_idle {
            return None;
        }
        let outcome = injector::inject(self.root);
        (member.stage, member.was_entered) = (Stage::Settled, outcome.is_ok());
        Some(outcome)
    }

    /// Finds the processes that run already. `each` sees one before its children are listed.
    pub fn find_existing(&mut self, each: impl FnMut(Process)) {
        self.find(None, each);
    }

    fn find(&mut self, arrived: Option<Instant>, mut each: impl FnMut(Process)) {
        let mut list = self.list.lock().clone();
        list.retain(|&process| !has_ended(process));
        let living: HashSet<_> = list.iter().collect();
        self.members.retain(|process, _| living.contains(process));
        let mut next = 0;
        while let Some(&parent) = list.get(next).filter(|_| self.wants_children) {
            next += 1;
            for child in parent.children() {
                if child == Process::own() || self.members.contains_key(&child) || has_ended(child)
                {
                    continue;
                }
                each(child);
                self.members.insert(child, Member::new(child, arrived));
                list.push(child);
            }
        }
        *self.list.lock() = list;
    }

    /// Enters the processes that ran already, and waits until they are traced.
    pub fn enter_existing(&mut self, session: &Session) {
        self.start_entering();
        self.list_watched(session);
        let mut agents = Vec::new();
        while let Some(outcome) = self.await_outcome() {
            agents.extend(self.settle(outcome, session));
            self.start_entering();
        }
        agents.iter().for_each(|(process, agent)| agent.wait_for_hooks(*process));
    }

    /// Does what is due, and returns how long until more is.
    pub fn step(&mut self, session: &Session) -> Duration {
        while let Ok(outcome) = self.outcomes.1.try_recv() {
            self.settle(outcome, session);
        }
        let began = Instant::now();
        if began >= self.next_look {
            self.find(Some(began), drop);
            self.notice_execs(session);
            self.start_entering();
            self.list_watched(session);
            self.next_look = began + LOOK_EVERY.max(LOOK_SHARE * began.elapsed());
        }
        if self.entering > 0 { Duration::from_millis(2) } else { self.next_look - began }
    }

    /// An agent that nobody takes up would wait for seconds, in the way of the next attach.
    pub fn finish(mut self, session: &Session) {
        self.members.values_mut().for_each(|member| member.attempts = MAX_ATTEMPTS);
        while let Some(outcome) = self.await_outcome() {
            self.settle(outcome, session);
        }
    }

    fn await_outcome(&self) -> Option<Outcome> {
        (self.entering > 0).then(|| self.outcomes.1.recv_timeout(TIMEOUT).ok())?
    }

    fn notice_execs(&mut self, session: &Session) {
        for (&process, member) in &mut self.members {
            if member.stage == Stage::Entering || !member.program.is_gone() {
                continue;
            }
            let program = Program::of(process);
            if program.is_gone() || process.is_ending() {
                continue;
            }
            let (was_entered, part) = (member.was_entered, member.part.take());
            *member =
                Member { program, was_entered, part, ..Member::new(process, Some(Instant::now())) };
            if process == self.root && was_entered {
                session.root.writer().warn(
                    "The process replaced its program (exec), and had to be entered again, so \
                    the new program's first GPU work may be missing.",
                );
            }
        }
    }

    /// A process that sleeps has no samples, but is still one of the job's.
    fn list_watched(&mut self, session: &Session) {
        for (&process, member) in self.members.iter_mut().filter(|_| self.wants_agents) {
            let has_lasted = member.arrived.is_none_or(|arrived| arrived.elapsed() >= GRACE);
            if member.part.is_none()
                && member.stage == Stage::Waiting
                && has_lasted
                && !process.is_ending()
            {
                member.part = Some(session.part(process, member.arrived.is_none()));
            }
        }
    }

    fn start_entering(&mut self) {
        for (&process, member) in self.members.iter_mut().filter(|_| self.wants_agents) {
            if self.entering >= ENTERED_AT_ONCE {
                break;
            }
            if !member.is_due(process, &self.tracing) {
                continue;
            }
            member.program = Program::of(process);
            let sender = self.outcomes.0.clone();
            if spawn("enter", move || sender.send((process, injector::inject(process))).is_ok())
                .is_ok()
            {
                member.stage = Stage::Entering;
                self.entering += 1;
            }
        }
    }

    fn settle(
        &mut self,
        (process, outcome): Outcome,
        session: &Session,
    ) -> Option<(Process, Agent)> {
        self.entering -= 1;
        let member = self.members.get_mut(&process)?;
        member.stage = Stage::Settled;
        if process.is_ending() || member.program.is_gone() {
            return None;
        }
        member.attempts += 1;
        let may_pass = outcome.as_ref().is_err_and(|refusal| refusal.may_pass);
        if may_pass && member.attempts < MAX_ATTEMPTS {
            member.stage = Stage::Waiting;
            return None;
        }
        let part = member.part.insert(session.part(process, member.arrived.is_none()));
        let command = command_of(process);
        let name = command.first().map_or("", |path| path.rsplit('/').next().unwrap_or(path));
        let outcome = outcome.map_err(|refusal| refusal.text).and_then(|agent| {
            let added = session.tracer.add(process, &agent.arena);
            added.map(|()| agent).map_err(|error| error.to_string())
        });
        let is_new = member.was_idle || member.arrived.is_some() && process != self.root;
        let is_late = is_new && has_gpu_runtime(process);
        let mut writer = part.writer();
        if outcome.is_err() && member.was_entered {
            note_exec(&mut writer);
        }
        if self.tracing.functions.has_probes() && member.arrived.is_some() {
            writer.warn(ENTERED_LATE);
        }
        member.was_entered |= outcome.is_ok();
        writer.info.gpu_traced = member.was_entered;
        match &outcome {
            Err(cause) => writer.warn(format!(
                "No GPU data for {name}, since latchprof could not enter that process: {cause}."
            )),
            Ok(_) if is_late => writer.warn(format!(
                "{name} loaded its GPU runtime during the recording, and was entered after \
                that, so its first GPU work may be missing. Recording by launch misses none."
            )),
            Ok(_) => {}
        }
        drop(writer);
        if process != self.root {
            part.describe(process);
        }
        Some((process, outcome.ok()?))
    }
}
