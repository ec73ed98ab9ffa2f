//! Where threads wait, from readings of `/proc` and of their stacks. No thread is stopped, and none
//! does any work for it, so a program that switches often is slowed no more than one that does not.

mod ledger;
mod proc_file;
mod reader;
mod thread;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use latchprof_inject::Process;
use latchprof_loaded_elf::ProcessAddress;

use self::reader::Reader;
use crate::blocked::Blocked;
use crate::python::Line;
use crate::store::Part;
use crate::workers::Periodic;

/// What has become of a process or thread.
pub enum News {
    /// The process was running already, or records of it have been lost.
    Exists {
        has_python: bool,
    },
    Started {
        parent: Process,
    },
    MappedPython,
    ReplacedProgram,
    Exited,
}

/// What has become of a thread's waiting.
pub enum Change {
    /// It began to wait at this time.
    Began(i64, Box<WaitingAt>),
    /// It ended its wait at this time.
    Ended(i64),
    /// It has been ready to run for this much longer, with no core.
    HadNoCore(i64),
}

/// Where a thread waits.
pub struct WaitingAt {
    pub blocked: Blocked,
    /// The top of its stack, unless it woke while that was read.
    pub stack: Option<Box<[u8]>>,
    /// Outermost first.
    pub python: Option<Vec<Line>>,
    /// How many turns on a processor the thread had had.
    pub turns: u64,
    /// How much of the thread's stack is copied.
    copy_bytes: Arc<AtomicUsize>,
}

impl WaitingAt {
    /// The copied word of the stack at `address`.
    pub fn word(&self, address: u64) -> Option<u64> {
        let ProcessAddress(top) = self.blocked.stack_pointer;
        let bytes = self.stack.as_ref()?.get(address.checked_sub(top)? as usize..)?;
        Some(u64::from_le_bytes(*bytes.first_chunk()?))
    }

    /// Makes the next copies of this thread's stack larger, if this one was as large as any.
    pub fn ask_for_more(&self) {
        const MOST_BYTES: usize = 2 << 20;
        let copied = self.stack.as_ref().map_or(0, |stack| stack.len());
        let _ =
            self.copy_bytes.compare_exchange(copied, MOST_BYTES.min(4 * copied), Relaxed, Relaxed);
    }

    /// Whether `thread` has not run since.
    pub fn still_holds(&self, thread: Process) -> bool {
        let text = std::fs::read(thread.path("schedstat")).unwrap_or_default();
        ledger::Usage::parse(&text).is_some_and(|usage| usage.turns == self.turns)
    }
}

/// A piece of [`News`] or a [`Change`], with its thread and the moment that it was seen.
pub struct About<T> {
    pub time_ns: i64,
    pub process: Process,
    pub thread: Process,
    pub what: T,
}

/// The way to and from the thread that reads waits.
pub struct Link {
    pub news: Sender<About<News>>,
    pub changes: Receiver<About<Change>>,
}

/// That thread.
pub struct WaitSampler(Periodic<Reader>);

impl WaitSampler {
    /// Reads from `start_ns` on, and no more often than each `period`. Warnings go to `root`.
    pub fn start(
        start_ns: i64,
        period: Duration,
        reads_python: bool,
        root: Arc<Part>,
    ) -> io::Result<(Self, Link)> {
        let ((news, arriving), (sender, changes)) = (mpsc::channel(), mpsc::channel());
        let reader = Reader::new(start_ns, period, reads_python, root, (arriving, sender));
        Ok((Self(Periodic::start("waits", reader, Reader::step)?), Link { news, changes }))
    }

    /// Reads every thread once more.
    pub fn finish(self) {
        self.0.finish().finish();
    }
}
