//! Each finding as a sentence or two.

use std::collections::HashSet;
use std::slice;

use latchprof_analysis::stacks::{
    Contention, Finding, LockWait, Party, Place, RanksApart, Stacks, StillQueues, ThreadId,
};
use latchprof_run::snapshot::{Awaited, AwaitedKind, Owner, Position, State};

use super::words::{self, capitalised, joined, numbered, place, verb};

/// A sentence names this many places or waits, and counts the rest.
const MAX_CLAUSES: usize = 6;
/// Absent ranks are listed from among this many.
const MAX_ABSENT: usize = 1 << 16;

pub fn sentences(stacks: &Stacks) -> Vec<String> {
    let wording = Wording { is_one_process: stacks.processes == 1 };
    let sentence = |finding: &Finding| match finding {
        Finding::Cycle(waits) => wording.cycle(waits),
        Finding::Halted { threads, state, place } => wording.halted(threads, state, place.as_ref()),
        Finding::Ranks(ranks) => apart(ranks),
        Finding::Gpu(still) => wording.gpu(still),
        Finding::Lock(lock) => wording.contention(lock),
    };
    stacks.findings.iter().map(|finding| capitalised(&sentence(finding))).collect()
}

struct Wording {
    is_one_process: bool,
}

fn clauses(mut clauses: Vec<String>, rest: &str) -> String {
    let more = clauses.len().saturating_sub(MAX_CLAUSES);
    clauses.truncate(MAX_CLAUSES);
    clauses.extend((more > 0).then(|| format!("and {more} more {rest}")));
    clauses.join("; ")
}

fn lock(awaited: &Awaited) -> String {
    let kind = match awaited.kind {
        AwaitedKind::Mutex => "mutex",
        AwaitedKind::RwLock => "read-write lock",
        AwaitedKind::PythonLock => "Python lock",
        AwaitedKind::Gil => return "the GIL".into(),
        AwaitedKind::Join => return "a thread's end".into(),
    };
    match &awaited.name {
        Some(name) => format!("the {kind} `{}`", words::function(name)),
        None => format!("the {kind} at {:#x}", awaited.address),
    }
}

impl Wording {
    fn thread(&self, thread: &ThreadId) -> String {
        words::threads(slice::from_ref(thread), self.is_one_process)
    }

    fn cycle(&self, waits: &[LockWait]) -> String {
        let clause = |(wait, next): (&LockWait, &LockWait)| {
            let owner = format!("thread {}", next.thread.tid);
            let what = match wait.awaited.kind {
                AwaitedKind::Join => format!("{owner} to end"),
                _ if waits.len() == 1 => format!("{}, which it holds itself", lock(&wait.awaited)),
                _ => format!("{}, which {owner} holds", lock(&wait.awaited)),
            };
            format!("{} waits {} for {what}", self.thread(&wait.thread), place(&wait.place))
        };
        let each = waits.iter().zip(waits.iter().cycle().skip(1)).map(clause).collect();
        let is_timed = waits.iter().any(|wait| wait.awaited.has_timeout);
        let verdict = if is_timed { "A cycle of waits, until a timeout" } else { "Deadlock" };
        format!("{verdict}: {}.", clauses(each, "threads are in the cycle"))
    }

    fn contention(&self, Contention { waits, holder }: &Contention) -> String {
        let LockWait { awaited, place: first_place, .. } = &waits[0];
        let threads = Vec::from_iter(waits.iter().map(|wait| wait.thread.clone()));
        let is_one_place = waits.iter().all(|wait| wait.place == *first_place);
        let at = if is_one_place { format!(" {}", place(first_place)) } else { String::new() };
        let owner = match (holder, awaited.owner, awaited.kind) {
            (Some((thread, at)), ..) => {
                format!("{} holds it, and is {}", self.thread(thread), place(at))
            }
            (None, Owner::Thread(tid), _) => format!("thread {tid} holds it, outside this job"),
            (None, Owner::Gone(tid), _) => {
                format!("thread {tid} locked it, and has ended or was left behind by a fork")
            }
            (None, Owner::Unknown, AwaitedKind::RwLock) => {
                "no writer holds it, and it does not record its readers".into()
            }
            (None, Owner::Unknown, _) => "its holder is not known".into(),
        };
        let (who, wait) = (words::threads(&threads, self.is_one_process), ["waits", "wait"]);
        let (wait, lock) = (verb(threads.len(), wait), lock(awaited));
        format!("{who} {wait}{at} for {lock}. {}.", capitalised(&owner))
    }

    fn halted(&self, threads: &[ThreadId], state: &State, at: Option<&Place>) -> String {
        let (is, processes) = (verb(threads.len(), ["is", "are"]), words::processes(threads));
        match state {
            State::Stopped { tracer: Some(tracer) } => {
                format!("{processes} {is} stopped under a debugger, which is process {tracer}.")
            }
            State::Uninterruptible { wchan } => format!(
                "{} {is} in an uninterruptible wait{} {}. A file system or a driver is the usual \
                cause, and `dmesg` may name it.",
                words::threads(threads, self.is_one_process),
                wchan.as_ref().map_or(String::new(), |name| format!(" (the kernel's {name})")),
                at.map_or(String::new(), place),
            ),
            _ => {
                let pids = Vec::from_iter(threads.iter().map(|thread| thread.pid.to_string()));
                let pids = if pids.len() > MAX_CLAUSES { "PID".into() } else { pids.join(" ") };
                format!("{processes} {is} stopped by a signal. `kill -CONT {pids}` ends that.")
            }
        }
    }

    fn gpu(&self, StillQueues { threads, place: at, positions, gpus }: &StillQueues) -> String {
        let gpus = match gpus[..] {
            [] => "the GPU".into(),
            _ => numbered(["GPU", "GPUs"], gpus.iter().copied(), 0),
        };
        let mut seen = HashSet::new();
        let distinct = positions.iter().filter(|position| seen.insert(*position));
        let stays = joined(distinct.take(MAX_CLAUSES).map(stay).collect());
        let queues = verb(positions.len() * threads.len(), ["a queue stayed", "queues stayed"]);
        let Some(at) = at else {
            return format!("On {gpus}, {queues} {stays}, for {}.", words::processes(threads));
        };
        let who = words::threads(threads, self.is_one_process);
        let waits = format!("{who} {} {}", verb(threads.len(), ["waits", "wait"]), place(at));
        match &positions[..] {
            [Position::Kernel(name)] => {
                format!(
                    "{waits} for the kernel {}, which is running on {gpus}.",
                    words::function(name)
                )
            }
            _ => format!("{waits}. On {gpus}, {queues} {stays}."),
        }
    }
}

/// Words that can follow "the queue is".
pub fn stay(position: &Position) -> String {
    match position {
        Position::Empty => "empty".into(),
        Position::Kernel(name) => format!("in the kernel {}", words::function(name)),
        Position::Barrier => "at a barrier that waits for another queue, a copy or the host".into(),
        Position::After(None) => "at a barrier that waits for earlier work".into(),
        Position::After(Some(name)) => {
            format!("at a barrier after {}, which may still be running", words::function(name))
        }
    }
}

fn apart(RanksApart { elsewhere, waiting, size }: &RanksApart) -> String {
    let said = |parties: &[Party], forms| {
        let clause = |Party { threads, place: at }: &Party| {
            format!("{} {} {}", words::processes(threads), verb(threads.len(), forms), place(at))
        };
        clauses(parties.iter().map(clause).collect(), "places have others")
    };
    let mut halves = vec![said(elsewhere, ["is", "are"]), said(waiting, ["waits", "wait"])];
    halves.retain(|half| !half.is_empty());
    let mut sentence = halves.join("; ") + ".";

    let threads = elsewhere.iter().chain(waiting).flat_map(|party| &party.threads);
    let present = HashSet::<u32>::from_iter(threads.filter_map(|thread| thread.rank));
    let size = size.unwrap_or(0);
    let absent = size as usize - present.iter().filter(|&&rank| rank < size).count();
    if absent > 0 {
        let first = (0..size).filter(|rank| !present.contains(rank)).take(MAX_ABSENT);
        let more = absent.saturating_sub(MAX_ABSENT) as u64;
        sentence += &format!(
            " {} of {size} {} not here: ended, not started, or on another host or under another PID.",
            numbered(["Rank", "Ranks"], first.map(i64::from), more),
            verb(absent, ["is", "are"]),
        );
    }
    sentence
}
