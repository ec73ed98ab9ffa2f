//! Each thread over all looks, and whether it only idles.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use latchprof_run::snapshot::{Frame, Process, Snapshot, State, Thread};
use latchprof_symbols::WaitReason;

use super::frames::{self, Author, Call, Place, author};

/// Python's `multiprocessing` starts a process in this file, which waits until the job ends.
const RESOURCE_TRACKER: &str = "multiprocessing/resource_tracker.py";

/// Which thread of the job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadId {
    /// Its process.
    pub pid: u32,
    /// The thread's id, which for a main thread equals its process's.
    pub tid: u32,
    /// The rank that it works for.
    pub rank: Option<u32>,
    /// Its name in the kernel.
    pub name: String,
}

impl ThreadId {
    /// Whether it is its process's main thread.
    pub fn is_main(&self) -> bool {
        self.pid == self.tid
    }
}

/// A thread of the last look.
pub struct Watched<'a> {
    pub id: ThreadId,
    pub process: &'a Process,
    pub now: &'a Thread,
    /// The thread at each look, or at none if it was not there at all of them.
    pub looks: Vec<&'a Thread>,
    pub call: Option<Call>,
    /// Whether it is a launcher's, or waits in a library for work.
    pub is_idle: bool,
}

impl Watched<'_> {
    /// Whether it has not run since the first look.
    pub fn has_slept(&self) -> bool {
        self.now.state != State::Running && self.was_always(|then| (&then.state, then.switches))
    }

    /// Whether `property` was at every look as it is now.
    pub fn was_always<'b, T: PartialEq>(&'b self, property: impl Fn(&'b Thread) -> T) -> bool {
        let now = property(self.now);
        !self.looks.is_empty() && self.looks.iter().all(|then| property(then) == now)
    }

    /// Whether it was in the same call, from the same line, at every look.
    pub fn has_stayed_in_call(&self) -> bool {
        self.call.is_some() && self.was_always(|then| from_call(then, self.id.is_main()))
    }

    /// Where it was at every look at which it was caught.
    pub fn place(&self) -> Place {
        let looks = self.looks.iter().chain([&self.now]).filter(|look| !look.frames.is_empty());
        Place::of(&frames::common(looks.map(|look| &look.frames[..])), self.id.is_main())
    }
}

/// The frames of `thread` from its call outwards.
fn from_call(thread: &Thread, is_main: bool) -> Option<&[Arc<Frame>]> {
    frames::call(&thread.frames, is_main).map(|call| &thread.frames[call.depth..])
}

/// The threads of the last of `looks`, by process.
pub fn watch(looks: &[Snapshot]) -> Vec<Watched<'_>> {
    let Some(last) = looks.last() else { return Vec::new() };
    let mut history = HashMap::<_, Vec<_>>::new();
    for process in looks.iter().flat_map(|look| &look.processes) {
        for thread in &process.threads {
            history.entry((process.pid, thread.tid)).or_default().push(thread);
        }
    }
    let launchers = launchers(last);
    let mut watched = Vec::new();
    for process in &last.processes {
        let is_launcher = launchers.contains(&process.pid);
        let rank = process.rank.filter(|_| !is_launcher);
        for now in &process.threads {
            let id = ThreadId { pid: process.pid, tid: now.tid, rank, name: now.name.clone() };
            let all = history.remove(&(id.pid, id.tid)).filter(|all| all.len() == looks.len());
            let all = without_misses(all.unwrap_or_default());
            let now = all.last().copied().unwrap_or(now);
            let call = frames::call(&now.frames, id.is_main());
            let is_idle = call.is_none() && (is_launcher || idles(now, id.is_main()));
            watched.push(Watched { id, process, now, looks: all, call, is_idle });
        }
    }
    watched
}

/// A running thread is now and then not caught, or caught where it cannot be unwound. That does not
/// show that it has moved, so such `looks` are dropped if they are fewer than the rest.
fn without_misses(mut looks: Vec<&Thread>) -> Vec<&Thread> {
    let is_miss =
        |look: &Thread| look.state == State::Running && (look.is_cut || look.frames.is_empty());
    if 2 * looks.iter().filter(|look| is_miss(look)).count() < looks.len() {
        looks.retain(|look| !is_miss(look));
    }
    looks
}

/// The first thread of each process, which is its main one unless that has ended.
pub fn firsts<'a, 'b>(threads: &'a [Watched<'b>]) -> impl Iterator<Item = &'a Watched<'b>> {
    let processes = threads.chunk_by(|one, other| one.id.pid == other.id.pid);
    processes.map(|all| all.iter().find(|thread| thread.id.is_main()).unwrap_or(&all[0]))
}

/// The processes that have given a descendant its rank. One may have a rank itself, from Slurm.
fn launchers(look: &Snapshot) -> HashSet<u32> {
    let by_pid: HashMap<_, _> = look.processes.iter().map(|it| (it.pid, it)).collect();
    let mut launchers = HashSet::new();
    for ranked in look.processes.iter().filter(|process| process.rank.is_some()) {
        let parent = |process: &&Process| by_pid.get(&process.parent).copied();
        let line = std::iter::successors(Some(ranked), parent).take(by_pid.len());
        launchers.extend(line.skip_while(|it| it.rank == ranked.rank).map(|it| it.pid));
    }
    launchers
}

fn idles(thread: &Thread, is_main: bool) -> bool {
    let Some(most_telling) = thread.frames.iter().map(|frame| author(frame)).min() else {
        return false;
    };
    if is_main {
        let has_source =
            |frame: &Arc<Frame>| author(frame) == Author::Program && frame.file.is_some();
        let is_shell = thread.reason == Some(WaitReason::Child)
            && thread.state == State::Sleeping
            && !thread.frames.iter().any(has_source);
        let mut files = thread.frames.iter().filter_map(|frame| frame.file.as_deref());
        return is_shell || files.any(|file| file.ends_with(RESOURCE_TRACKER));
    }
    // What was lost of a cut stack may be the program's.
    match most_telling {
        Author::Program => false,
        Author::Library => thread.state != State::Running && !thread.is_cut,
        Author::Runtime => !thread.is_cut,
    }
}
