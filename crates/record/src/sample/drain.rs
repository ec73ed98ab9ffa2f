//! The thread that empties the kernel's buffers. They hold only a few dozen samples, and opening or
//! unwinding through a large library can take far longer than those last, so it does nothing else.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use latchprof_inject::{Process, ask_for_prompt_wakeups};

use super::Events;
use super::records::Record;
use crate::clock::now_ns;
use crate::waits::Link;
use crate::workers::spawn;

/// While this much waits to be unwound, further samples are counted as lost.
const MAX_QUEUED_BYTES: usize = 32 << 20;
const SHORTEST_HURRIED_REST: Duration = Duration::from_millis(1);
const HURRY_NS: i64 = 100_000_000;

/// The records of one pass over the buffers, in order of time.
pub struct Batch {
    pub records: Vec<Record>,
    /// No later batch has a record of the kernel's from before this.
    pub until_ns: i64,
}

impl Batch {
    fn bytes(&self) -> usize {
        self.records.iter().map(Record::bytes).sum()
    }
}

#[derive(Default)]
struct Shared {
    queued_bytes: AtomicUsize,
    hurry_until_ns: AtomicI64,
    must_stop: AtomicBool,
}

pub struct Drain {
    shared: Arc<Shared>,
    thread: JoinHandle<Events>,
}

/// The other end of a [`Drain`].
pub struct Batches {
    shared: Arc<Shared>,
    drain: Thread,
    queue: Receiver<Batch>,
}

impl Drain {
    /// Tells the reader of `waits` of new threads, of `only` that process if one is given, and
    /// puts what it finds among the records.
    pub fn start(
        mut events: Events,
        waits: Link,
        only: Option<Process>,
    ) -> io::Result<(Self, Batches)> {
        let (sender, queue) = mpsc::channel();
        let shared = Arc::<Shared>::default();
        let state = shared.clone();
        let thread = spawn("sample", move || {
            ask_for_prompt_wakeups();
            loop {
                let is_last = state.must_stop.load(Relaxed);
                // These are taken first, so that the code which they are in has its records.
                let changes = Vec::from_iter(waits.changes.try_iter().map(Record::of_wait));
                let (mut records, until_ns) = events.read();
                let news = records.iter().filter_map(Record::news);
                let wanted = news.filter(|news| only.is_none_or(|only| only == news.process));
                wanted.for_each(|news| _ = waits.news.send(news));
                if !changes.is_empty() {
                    records.extend(changes);
                    records.sort_by_key(|record| record.time_ns);
                }
                let mut batch = Batch { records, until_ns };
                if state.queued_bytes.load(Relaxed) > MAX_QUEUED_BYTES {
                    batch.records.iter_mut().for_each(Record::lose_sample);
                }
                state.queued_bytes.fetch_add(batch.bytes(), Relaxed);
                if sender.send(batch).is_err() || is_last {
                    return events;
                }
                let mut rest = events.rest();
                if until_ns < state.hurry_until_ns.load(Relaxed) {
                    rest = rest.min(events.period().max(SHORTEST_HURRIED_REST));
                }
                thread::park_timeout(rest);
            }
        })?;
        let batches = Batches { shared: shared.clone(), drain: thread.thread().clone(), queue };
        Ok((Self { shared, thread }, batches))
    }

    /// Sends one more batch, and returns the events.
    pub fn finish(self) -> Events {
        self.shared.must_stop.store(true, Relaxed);
        self.thread.thread().unpark();
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Batches {
    /// Waits for the next, or returns `None` after the last.
    pub fn next(&self) -> Option<Batch> {
        let batch = self.queue.recv().ok()?;
        self.shared.queued_bytes.fetch_sub(batch.bytes(), Relaxed);
        Some(batch)
    }

    /// Whether no more records are waiting.
    pub fn is_caught_up(&self) -> bool {
        self.shared.queued_bytes.load(Relaxed) == 0
    }

    /// Asks for each sample as soon as it is taken, for a while.
    pub fn hurry(&self) {
        let now = now_ns();
        if self.shared.hurry_until_ns.swap(now + HURRY_NS, Relaxed) < now {
            self.drain.unpark();
        }
    }
}
