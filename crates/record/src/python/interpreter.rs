//! One process's interpreter, and choosing which of its threads to read.
//!
//! Threads that run are *watched*, and read at every wakeup. The others are *visited* in turn, in a
//! fixed share of the reader's time, so that idle threads take no readings from the rest.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use latchprof_inject::Process;
use latchprof_run::tables::PythonSample;

use super::callers::{Callers, Line};
use super::spy::{Spy, ThreadState};
use super::thread::{Thread, Wakeup};
use crate::clock::now_ns;

/// This many threads are watched whether they run or not.
const FEW_THREADS: usize = 8;
/// Beyond those, a thread is watched for this long after it ran.
const WATCH_NS: i64 = 2_000_000_000;
/// A new thread is visited at every wakeup for this long, or until it has a stack.
const STARTING_NS: i64 = 100_000_000;
/// Threads that end leave the list without changing its head, so it is followed again this often.
const RELIST_NS: i64 = 250_000_000;
/// Watching takes locked memory, and is not tried again for this long if there was none.
const RETRY_NS: i64 = 200_000_000;

pub struct Interpreter {
    process: Process,
    spy: Spy,
    callers: Callers,
    /// Newest first.
    threads: Vec<Thread>,
    listed_ns: i64,
    /// The place of the thread whose turn it is to be visited.
    turn: usize,
    next_watch_ns: i64,
    /// Why a thread that ran could not be watched.
    pub watch_failure: Option<io::Error>,
}

impl Interpreter {
    /// Fails with the cause.
    pub fn find(process: Process) -> Result<Self, String> {
        Ok(Self {
            process,
            spy: Spy::find(process)?,
            callers: Callers::default(),
            threads: Vec::new(),
            listed_ns: 0,
            turn: 0,
            next_watch_ns: 0,
            watch_failure: None,
        })
    }

    pub fn version(&self) -> String {
        self.spy.version()
    }

    /// Call this as soon as the reader has woken.
    pub fn read_watched(&mut self, wakeup: Wakeup) {
        // A new thread takes the link of the one that was newest.
        if self.spy.newest() != self.threads.first().map(|thread| thread.state.address) {
            self.list_new_threads();
        }
        for thread in &mut self.threads {
            thread.read(self.process, &mut self.spy, &mut self.callers, wakeup);
        }
    }

    /// Follows the list only until it goes on as it did before, since threads join it at its head.
    fn list_new_threads(&mut self) {
        let place_of = |state: &ThreadState| {
            let is_it = |known: &Thread| {
                (known.state.address, known.state.next) == (state.address, state.next)
            };
            self.threads.iter().take(FEW_THREADS).position(is_it)
        };
        let Some(states) = self.spy.thread_states(|state| place_of(state).is_some()) else {
            return;
        };
        let replaced =
            states.last().and_then(place_of).map_or(self.threads.len(), |place| place + 1);
        self.replace_threads(replaced, states);
    }

    fn list_threads(&mut self) {
        if let Some(states) = self.spy.thread_states(|_| false) {
            self.replace_threads(self.threads.len(), states);
            self.listed_ns = now_ns();
        }
    }

    /// Puts the threads of `states` in place of the first `count`, and keeps what is known of them.
    fn replace_threads(&mut self, count: usize, states: Vec<ThreadState>) {
        let mut known: HashMap<_, _> =
            self.threads.drain(..count).map(|thread| (thread.state.address, thread)).collect();
        let now = now_ns();
        let thread = |state: ThreadState| {
            let mut thread =
                known.remove(&state.address).unwrap_or_else(|| Thread::new(state, now));
            thread.state = state;
            thread
        };
        self.threads.splice(..0, states.into_iter().map(thread));
    }

    /// Notes that the kernel has sampled the thread `id`.
    pub fn ran(&mut self, id: Process) {
        // Before Python 3.11, the state of a thread that is starting has its creator's id.
        if let Some(place) = self.threads.iter().rposition(|thread| thread.id == Some(id)) {
            self.threads[place].ran_ns = now_ns();
            self.watch(place, true);
        }
    }

    fn watch(&mut self, place: usize, has_run: bool) {
        let thread = &mut self.threads[place];
        if thread.switches.is_none()
            && now_ns() >= self.next_watch_ns
            && let Err(error) = thread.watch()
            && error.raw_os_error() != Some(libc::ESRCH)
            && has_run
        {
            self.next_watch_ns = now_ns() + RETRY_NS;
            self.watch_failure = Some(error);
            // Threads that only wait may have the memory.
            let idle = self.threads.iter_mut().filter(|thread| thread.switches.is_some());
            if let Some(idlest) = idle.min_by_key(|thread| thread.ran_ns) {
                idlest.switches =
                    idlest.switches.take().filter(|_| now_ns() - idlest.ran_ns < RETRY_NS);
            }
        }
    }

    fn visit(&mut self, place: usize, watched: &mut usize) {
        let thread = &mut self.threads[place];
        if thread.switches.is_some()
            && *watched > FEW_THREADS
            && now_ns() - thread.ran_ns > WATCH_NS
        {
            thread.switches = None;
            *watched -= 1;
        }
        thread.visit(self.process, &mut self.spy, &mut self.callers);
        let has_run = thread.was_seen_running();
        if thread.switches.is_none() && thread.has_stack() && (has_run || *watched < FEW_THREADS) {
            self.watch(place, has_run);
            *watched += 1;
        }
    }

    /// Visits new threads, and then others in turn: one at least, and more until `deadline`.
    pub fn visit_others(&mut self, deadline: Instant) {
        let now = now_ns();
        let is_unlinked = |thread: &Thread| {
            thread.switches.is_some() && !thread.was_read() && !self.spy.is_linked(thread.state)
        };
        if now - self.listed_ns > RELIST_NS || self.threads.iter().any(is_unlinked) {
            self.list_threads();
        }
        let mut watched = self.threads.iter().filter(|thread| thread.switches.is_some()).count();
        for place in 0..self.threads.len() {
            let thread = &self.threads[place];
            let is_starting = now - thread.since_ns < STARTING_NS;
            if is_starting && !thread.has_stack() && !thread.was_read() {
                self.visit(place, &mut watched);
            }
        }
        for _ in 0..self.threads.len() {
            self.turn = (self.turn + 1) % self.threads.len();
            self.visit(self.turn, &mut watched);
            if Instant::now() >= deadline {
                break;
            }
        }
    }

    /// Makes the next rows store their stacks anew.
    pub fn store_afresh(&mut self) {
        self.threads.iter_mut().for_each(Thread::store_afresh);
    }

    /// The rows for the readings since the last call. `store` gives a stack its id.
    pub fn take_samples(&mut self, mut store: impl FnMut(&[Line]) -> i64) -> Vec<PythonSample> {
        self.threads.iter_mut().filter_map(|thread| thread.take_sample(&mut store)).collect()
    }
}
