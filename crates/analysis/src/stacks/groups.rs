//! Threads whose stacks are equal.

use std::collections::HashSet;
use std::sync::Arc;

use latchprof_run::snapshot::{Frame, State};
use latchprof_symbols::WaitReason;

use super::frames::{self, Author, Place, author, lineless};
use super::gathered;
use super::threads::{ThreadId, Watched};

/// Threads that are at the same place.
pub struct Group {
    /// In order of rank and id.
    pub threads: Vec<ThreadId>,
    /// If some run and others sleep, as in a wait that polls, it is running.
    pub state: State,
    /// What they wait for, if they are asleep.
    pub reason: Option<WaitReason>,
    /// The frames that all of them have, innermost first.
    pub frames: Vec<Arc<Frame>>,
    /// Where the threads are, in a few words that stand for their frames.
    pub place: Place,
    /// Whether the frames end before the threads' first function.
    pub is_cut: bool,
    /// Whether they belong to a launcher, or wait in a library for work.
    pub is_idle: bool,
}

/// What the threads of a group have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key<'a> {
    is_idle: bool,
    /// A thread in a call may be caught running or asleep.
    state: Option<&'a State>,
    /// The function in which a running thread moves from line to line.
    moving_in: Option<Frame>,
    frames: &'a [Arc<Frame>],
}

impl<'a> Key<'a> {
    fn of(thread: &Watched<'a>, is_idle: bool) -> Self {
        let (frames, state) = (&thread.now.frames[..], &thread.now.state);
        if let Some(call) = thread.call {
            let state = Some(state).filter(|it| !matches!(it, State::Running | State::Sleeping));
            return Self { is_idle, state, moving_in: None, frames: &frames[call.depth..] };
        }
        if *state != State::Running {
            return Self { is_idle, state: Some(state), moving_in: None, frames };
        }
        // Where a thread spins inside a runtime is chance. One that is only there keeps its entry.
        let outside = frames.iter().position(|frame| author(frame) != Author::Runtime);
        let outside = outside.or_else(|| frames.iter().rposition(|it| !frames::is_system(it)));
        let (moving_in, frames) = match frames[outside.unwrap_or(0)..].split_first() {
            Some((innermost, callers)) => (Some(lineless(innermost)), callers),
            None => (None, frames),
        };
        Self { is_idle, state: Some(state), moving_in, frames }
    }
}

impl Group {
    fn of(members: &[&Watched], is_idle: bool) -> Self {
        let first = members[0];
        let runs = members.iter().any(|member| member.now.state == State::Running);
        let frames = frames::common(members.iter().map(|member| &member.now.frames[..]));
        let in_call = |is_for_gpu| if is_for_gpu { WaitReason::Gpu } else { WaitReason::Mpi };
        let mut threads = Vec::from_iter(members.iter().map(|member| member.id.clone()));
        threads.sort_by_key(|thread| (thread.rank, thread.pid, thread.tid));
        Self {
            threads,
            state: if runs { State::Running } else { first.now.state.clone() },
            reason: match first.call {
                Some(call) if !runs => Some(in_call(call.is_for_gpu)),
                _ => first.now.reason.filter(|_| !runs),
            },
            place: Place::of(&frames, first.id.is_main()),
            frames,
            is_cut: members.iter().any(|member| member.now.is_cut),
            is_idle,
        }
    }
}

/// Findings name the threads that are `blamed` or `waiting`, which come first in that order.
pub fn of(threads: &[Watched], blamed: &HashSet<u32>, waiting: &HashSet<u32>) -> Vec<Group> {
    let keyed = threads.iter().map(|thread| {
        let is_named = blamed.contains(&thread.id.tid) || waiting.contains(&thread.id.tid);
        (Key::of(thread, thread.is_idle && !is_named), thread)
    });
    let gathered = gathered(keyed).into_iter();
    let mut groups = Vec::from_iter(gathered.map(|(key, all)| Group::of(&all, key.is_idle)));
    groups.sort_by_cached_key(|group| {
        let lacks = |ids: &HashSet<u32>| !group.threads.iter().any(|it| ids.contains(&it.tid));
        let is_library = group.frames.iter().all(|frame| author(frame) != Author::Program);
        // A thread that waits for its own workers says less than they do.
        let defers = matches!(group.reason, Some(WaitReason::Thread | WaitReason::Child));
        (group.is_idle, lacks(blamed), lacks(waiting), is_library, group.threads.len(), defers)
    });
    groups
}
