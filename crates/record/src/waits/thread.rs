//! Reading one thread, and saying when its waits begin and end.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use latchprof_inject::Process;
use rustc_hash::FxBuildHasher;

use super::ledger::{Ledger, Usage};
use super::proc_file::{ProcFile, Text};
use super::{Change, WaitingAt};
use crate::blocked::Blocked;
use crate::clock::now_ns;
use crate::python::ThreadStacks;

/// Copying more would take so long that many brief waits would end meanwhile.
const FIRST_COPY_BYTES: usize = 8 << 10;
/// As much as a CPU sample has, until a stack turns out to be deeper.
const COPY_BYTES: usize = 32 << 10;
/// Readings are further apart than this only if the reader was held up, or the thread had lain idle.
const LONG_STRETCH_NS: i64 = 40_000_000;
const REMEMBERED_PYTHON_STACKS: usize = 16;
/// Time with no core is passed on once there is this much, or else once it is this old.
const READY_BATCH_NS: i64 = 5_000_000;
const READY_AGE_NS: i64 = 1_000_000_000;

/// A wait that has begun and not ended.
#[derive(Clone, Copy)]
struct Open {
    blocked: Blocked,
    since_ns: i64,
    /// Whether it was read as well as it ever will be.
    is_placed: bool,
}

pub struct Thread {
    pub id: Process,
    syscall: ProcFile,
    schedstat: ProcFile,
    /// The time of the last reading, and the thread's usage then if that is known.
    read_ns: i64,
    usage: Option<Usage>,
    was_read: bool,
    ledger: Ledger,
    open: Option<Open>,
    copy_bytes: Arc<AtomicUsize>,
    /// Stand for the Python stacks in which it has lately waited.
    python_hashes: VecDeque<u64>,
    /// The time with no core that has not been passed on, and when some last was.
    ready_ns: i64,
    ready_passed_ns: i64,
}

impl Thread {
    /// A thread that is followed from `since_ns`, when it began if it `is_new`.
    pub fn new(
        process: Process,
        id: Process,
        since_ns: i64,
        is_new: bool,
        keeps_files: bool,
    ) -> Self {
        let file = |name| ProcFile::new(process.path(&format!("task/{id}/{name}")), keeps_files);
        Self {
            id,
            syscall: file("syscall"),
            schedstat: file("schedstat"),
            read_ns: since_ns,
            usage: is_new.then(Usage::default),
            was_read: false,
            ledger: Ledger::default(),
            open: None,
            copy_bytes: Arc::new(COPY_BYTES.into()),
            python_hashes: VecDeque::new(),
            ready_ns: 0,
            ready_passed_ns: since_ns,
        }
    }

    /// How long it had been in its wait when it was last read.
    pub fn waited_ns(&self) -> i64 {
        self.open.map_or(0, |open| self.read_ns - open.since_ns)
    }

    /// Whether it was waiting when it was last read, or was there first and has not been read yet.
    pub fn may_wait(&self) -> bool {
        self.open.is_some() || !self.was_read && self.usage.is_none()
    }

    /// Ends its wait at the last reading, since there will be no more.
    pub fn end_wait(&mut self, mut send: impl FnMut(Change)) {
        self.open.take().into_iter().for_each(|_| send(Change::Ended(self.read_ns)));
    }

    /// Makes the next reading take its stack anew.
    pub fn read_anew(&mut self) {
        self.open.iter_mut().for_each(|open| open.is_placed = false);
    }

    fn usage_now(&self, text: &mut Text) -> Option<Usage> {
        self.schedstat.read(text).ok().and_then(Usage::parse).filter(|usage| usage.turns > 0)
    }

    /// Fails if the thread has ended or may not be read.
    pub fn read(
        &mut self,
        python: Option<&mut ThreadStacks>,
        mut send: impl FnMut(Change),
    ) -> io::Result<()> {
        let text = &mut [0; _];
        let (time_ns, usage) = (now_ns(), self.usage_now(text));
        let has_not_run = usage.is_some() && usage == self.usage;
        let unchanged = self.open.filter(|_| has_not_run);
        let blocked = match unchanged {
            Some(open) if open.is_placed => Some(open.blocked),
            _ => Blocked::parse(self.syscall.read(text)?),
        };
        let is_same = self.open.is_some_and(|open| {
            Some(open.blocked) == blocked && open.is_placed && (has_not_run || usage.is_none())
        });
        let place = blocked.filter(|_| !is_same).map(|blocked| self.place(blocked, usage, python));

        let (earlier_ns, wall_ns) = (self.read_ns, time_ns - self.read_ns);
        let (before, after) = self.usage.zip(usage).unwrap_or_default();
        self.ledger.add(wall_ns, before, after);
        (self.read_ns, self.usage) = (time_ns, usage);
        let is_first = !std::mem::replace(&mut self.was_read, true);
        self.ready_ns += after.ready_ns - before.ready_ns;
        if self.ready_ns >= READY_BATCH_NS || time_ns - self.ready_passed_ns >= READY_AGE_NS {
            self.pass_on_ready_time(&mut send);
        }
        if is_same {
            self.ledger.give(wall_ns);
            return Ok(());
        }
        // A reading stands for half the time to each neighbour. Across a long stretch, the
        // scheduler's count says better how much of it a lone wait had.
        let old = self.open.take();
        let is_shared = old.is_some() && place.is_some() || wall_ns < LONG_STRETCH_NS && !is_first;
        let share_ns = if is_shared { wall_ns / 2 } else { wall_ns };
        if old.is_some() {
            send(Change::Ended(earlier_ns + self.ledger.give(share_ns)));
        }
        if let Some((place, is_placed)) = place {
            let since_ns = time_ns - self.ledger.give(share_ns);
            self.open = Some(Open { blocked: place.blocked, since_ns, is_placed });
            send(Change::Began(since_ns, place.into()));
        }
        Ok(())
    }

    pub fn pass_on_ready_time(&mut self, mut send: impl FnMut(Change)) {
        self.ready_passed_ns = self.read_ns;
        if let ns @ 1.. = std::mem::take(&mut self.ready_ns) {
            send(Change::HadNoCore(ns));
        }
    }

    /// Reads its stacks, and returns whether it stood still for all that.
    fn place(
        &mut self,
        blocked: Blocked,
        usage: Option<Usage>,
        python: Option<&mut ThreadStacks>,
    ) -> (WaitingAt, bool) {
        let text = &mut [0; _];
        let mut has_stood_still = || match usage {
            Some(usage) => self.usage_now(text).is_some_and(|now| now.turns == usage.turns),
            None => self.syscall.read(text).ok().and_then(Blocked::parse) == Some(blocked),
        };
        let turns = usage.map_or(0, |usage| usage.turns);
        let copy_bytes = self.copy_bytes.clone();
        let mut place = WaitingAt { blocked, stack: None, python: None, turns, copy_bytes };

        let mut stack = vec![0; FIRST_COPY_BYTES];
        let mut length = self.id.read(blocked.stack_pointer, &mut stack).unwrap_or(0);
        if !has_stood_still() {
            return (place, false);
        }
        let mut is_still = true;
        if length == FIRST_COPY_BYTES {
            stack.resize(self.copy_bytes.load(Relaxed), 0);
            let rest = &mut stack[length..];
            let more = self.id.read(blocked.stack_pointer + length as u64, rest).unwrap_or(0);
            is_still = has_stood_still();
            length += if is_still { more } else { 0 };
        }
        stack.truncate(length);
        place.stack = Some(stack.into());
        if is_still && let Some(python) = python {
            let frames = python.of(self.id);
            is_still = has_stood_still();
            // A stack that was read as its thread woke is believed if it has waited there before.
            let hash = FxBuildHasher.hash_one(&frames);
            let is_known = self.python_hashes.contains(&hash);
            if is_still && !is_known {
                self.python_hashes.truncate(REMEMBERED_PYTHON_STACKS - 1);
                self.python_hashes.push_front(hash);
            }
            place.python = frames.filter(|_| is_still || is_known);
        }
        (place, is_still)
    }
}
