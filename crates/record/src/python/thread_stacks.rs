//! The Python stack of a given thread, for a reader that knows the thread to stand still.

use latchprof_inject::Process;
use latchprof_loaded_elf::ProcessAddress;
use rustc_hash::FxHashMap;

use super::callers::Line;
use super::locks::PythonThread;
use super::spy::{Spy, ThreadState};
use super::thread::{claimed_ids, id_among};
use crate::clock::now_ns;

/// Listing the threads takes no more than this part of the reader's time.
const LISTING_SHARE: i64 = 20;

/// The threads of one interpreter.
pub struct ThreadStacks {
    process: Process,
    spy: Spy,
    /// Each thread's state, and the ids that the state claimed when it was listed.
    states: FxHashMap<Process, (ThreadState, [Option<u32>; 2])>,
    /// The head of the list as it was then, or `None` if some thread may have been missed.
    newest: Option<u64>,
    next_listing_ns: i64,
}

impl ThreadStacks {
    /// Fails with the cause.
    pub fn find(process: Process) -> Result<Self, String> {
        let (spy, states) = (Spy::find(process)?, FxHashMap::default());
        Ok(Self { process, spy, states, newest: None, next_listing_ns: 0 })
    }

    /// The frames of `thread`, outermost first. It is `None` for a thread that is not in Python.
    pub fn of(&mut self, thread: Process) -> Option<Vec<Line>> {
        let frames = self.listed(thread).or_else(|| {
            let may_be_new = self.states.contains_key(&thread) || self.newest != self.spy.newest();
            if may_be_new && now_ns() >= self.next_listing_ns {
                self.list();
            }
            self.listed(thread)
        });
        frames.filter(|frames| !frames.is_empty())
    }

    /// Every thread that the interpreter has now.
    pub fn all(&mut self) -> FxHashMap<Process, PythonThread> {
        // The stack of a thread that runs may change too much while it is read.
        const ATTEMPTS: usize = 3;
        let states = self.spy.thread_states(|_| false).unwrap_or_default();
        let read = |state: ThreadState| {
            let trace = (0..ATTEMPTS).find_map(|_| self.spy.trace(state))?;
            let thread = id_among(self.process, claimed_ids(self.process, &trace))?;
            Some((thread, PythonThread { state: ProcessAddress(state.address), trace }))
        };
        states.into_iter().filter_map(read).collect()
    }

    fn listed(&mut self, thread: Process) -> Option<Vec<Line>> {
        let &(state, ids) = self.states.get(&thread)?;
        let trace = self.spy.trace(state)?;
        (claimed_ids(self.process, &trace) == ids).then_some(trace.frames)
    }

    fn list(&mut self) {
        let began_ns = now_ns();
        self.newest = self.spy.newest();
        self.states.clear();
        let states = self.spy.thread_states(|_| false);
        self.newest = self.newest.filter(|_| states.is_some());
        for state in states.unwrap_or_default() {
            let ids = self.spy.trace(state).map(|trace| claimed_ids(self.process, &trace));
            let thread = ids.and_then(|ids| id_among(self.process, ids));
            // The state of a thread that is starting has no id, or its creator's, which comes later.
            let is_sure = thread
                .zip(ids)
                .is_some_and(|(thread, ids)| self.states.insert(thread, (state, ids)).is_none());
            self.newest = self.newest.filter(|_| is_sure);
        }
        self.next_listing_ns = now_ns() + LISTING_SHARE * (now_ns() - began_ns);
    }
}
