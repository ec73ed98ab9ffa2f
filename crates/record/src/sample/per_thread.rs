//! An event and a buffer for each thread, whose cost does not depend on the number of processors.
//!
//! Such events cannot be inherited, so a new thread gets one when its creator's record is read. Most
//! threads of a large job are idle. Each has a buffer of one page and no descriptor, and its samples
//! copy no stack. When one of those arrives, the thread gets a large buffer.

use std::fs::{self, File};
use std::io;
use std::time::Duration;

use latchprof_inject::Process;
use rustc_hash::{FxHashMap, FxHashSet};

use super::budget::{Budget, stack_bytes};
use super::buffer::{Buffer, Drained, PAGE_BYTES};
use super::clock_event::{ANY_PROCESSOR, ClockEvent, count_of, open_event};
use super::records::{Body, Record};
use crate::clock::now_ns;

/// A new thread goes unsampled for as long as this.
const LONGEST_REST: Duration = Duration::from_millis(3);
/// A smaller buffer would hold too little of the stack to be worth having.
const SMALLEST_LARGE_BYTES: usize = 32 << 10;
/// A thread that has had no sample for this long gives up its large buffer to one that needs it.
const IDLE_NS: i64 = 100_000_000;

struct Thread {
    process: Process,
    buffer: Buffer,
    /// Kept only with a large buffer, to read the thread's CPU time from.
    event: Option<File>,
    sampled_ns: i64,
}

impl Thread {
    fn is_large(&self) -> bool {
        self.event.is_some()
    }
}

pub struct PerThread {
    budget: Budget,
    threads: FxHashMap<Process, Thread>,
    /// The locked memory in large buffers, and how many there are.
    large_bytes: usize,
    large_buffers: usize,
    /// The records of buffers that were replaced, and those that we made, for the next reading.
    held: Drained,
    /// Counted by events that have been closed.
    closed_ns: u64,
    unsampled: FxHashSet<Process>,
    /// The error number with which the last of those failed, if it was not for lack of memory.
    failure: Option<i32>,
    /// The kernel has refused a large buffer, and is not asked again before this.
    next_growth_ns: i64,
}

impl PerThread {
    pub fn new(budget: Budget) -> Self {
        Self {
            budget,
            threads: FxHashMap::default(),
            large_bytes: 0,
            large_buffers: 0,
            held: Drained::until(i64::MAX),
            closed_ns: 0,
            unsampled: FxHashSet::default(),
            failure: None,
            next_growth_ns: 0,
        }
    }

    /// Gives `thread` a buffer of `bytes`, in place of any that it has.
    fn open(
        &mut self,
        clock: &ClockEvent,
        process: Process,
        thread: Process,
        bytes: usize,
    ) -> io::Result<()> {
        let event = open_event(clock.attributes(stack_bytes(bytes)), thread, ANY_PROCESSOR)?;
        let buffer = Buffer::map(&event, bytes)?;
        self.close(thread);
        let event = (bytes > PAGE_BYTES).then_some(event);
        if event.is_some() {
            self.large_bytes += PAGE_BYTES + bytes;
            self.large_buffers += 1;
        }
        self.threads.insert(thread, Thread { process, buffer, event, sampled_ns: now_ns() });
        Ok(())
    }

    fn close(&mut self, thread: Process) {
        let Some(old) = self.threads.remove(&thread) else { return };
        old.buffer.drain(None, &mut self.held);
        if let Some(event) = &old.event {
            self.closed_ns += count_of(event);
            self.large_bytes -= PAGE_BYTES + old.buffer.bytes();
            self.large_buffers -= 1;
        }
    }

    fn free_bytes(&self) -> usize {
        self.budget.locked_bytes.saturating_sub(self.large_bytes)
    }

    /// Gives a large buffer to a thread that has been seen to run, if one can be had.
    fn grow(&mut self, clock: &ClockEvent, thread: Process) {
        let (Some(known), now) = (self.threads.get(&thread), now_ns()) else { return };
        if known.is_large() || now < self.next_growth_ns {
            return;
        }
        let process = known.process;
        let usual_bytes = self.budget.for_running_thread(self.budget.locked_bytes);
        let is_short = |events: &Self| {
            events.budget.for_running_thread(events.free_bytes()) < usual_bytes
                || events.large_buffers >= events.budget.descriptors
        };
        if is_short(self) {
            self.shrink_idlest(clock, now - IDLE_NS);
        }
        let mut bytes = self.budget.for_running_thread(self.free_bytes());
        while bytes >= SMALLEST_LARGE_BYTES && self.large_buffers < self.budget.descriptors {
            match self.open(clock, process, thread, bytes) {
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory => bytes /= 2,
                _ => return,
            }
        }
        self.next_growth_ns = now + IDLE_NS / 10;
    }

    fn shrink_idlest(&mut self, clock: &ClockEvent, before_ns: i64) {
        let idle = self.threads.iter().filter(|(_, known)| known.is_large());
        let idle = idle.filter(|(_, known)| known.sampled_ns < before_ns);
        if let Some((&thread, known)) = idle.min_by_key(|(_, known)| known.sampled_ns) {
            let _ = self.open(clock, known.process, thread, PAGE_BYTES);
        }
    }

    /// Adds the threads of `process` that have no event, and returns them.
    fn add_threads(&mut self, clock: &ClockEvent, process: Process) -> io::Result<Vec<Process>> {
        let mut added = Vec::new();
        for thread in process.threads()? {
            if self.threads.contains_key(&thread) || self.unsampled.contains(&thread) {
                continue;
            }
            match self.open(clock, process, thread, PAGE_BYTES) {
                Ok(()) => added.push(thread),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
                Err(error) => {
                    self.failure = error.raw_os_error();
                    self.unsampled.insert(thread);
                }
            }
        }
        Ok(added)
    }

    /// Samples a process that was there before the recording.
    pub fn add_process(&mut self, clock: &ClockEvent, process: Process) -> io::Result<()> {
        // The second pass catches threads that were started by one not yet covered.
        self.add_threads(clock, process)?;
        self.add_threads(clock, process)?;
        if !self.threads.is_empty() {
            return Ok(());
        }
        Err(self.unsampled().map_or(io::Error::from_raw_os_error(libc::ESRCH), |(_, error)| error))
    }

    /// Samples a process that may be new or have new threads, and all that those have started.
    pub fn add_newcomer(&mut self, clock: &ClockEvent, process: Process) {
        let mut pending = vec![process];
        while let Some(process) = pending.pop() {
            let is_new = !self.threads.values().any(|known| known.process == process);
            let added = self.add_threads(clock, process).unwrap_or_default();
            let time_ns = now_ns();
            if is_new && !added.is_empty() {
                self.held.records.push(Record { time_ns, ..Record::survey(process) });
            }
            for thread in added {
                // It may have taken a name and started processes before it had an event.
                let read = |file| fs::read(process.path(&format!("task/{thread}/{file}")));
                if let Ok(name) = read("comm") {
                    let name = String::from_utf8_lossy(name.trim_ascii_end()).into();
                    let body = Body::Named { name, exec: false };
                    self.held.records.push(Record { time_ns, process, thread: thread.0, body });
                }
                let children = read("children").unwrap_or_default();
                let children = String::from_utf8_lossy(&children);
                pending.extend(children.split(' ').filter_map(|id| id.parse().ok().map(Process)));
            }
        }
    }

    /// How many threads have no event, and why.
    pub fn unsampled(&self) -> Option<(usize, io::Error)> {
        let error =
            self.failure.map_or(io::ErrorKind::OutOfMemory.into(), io::Error::from_raw_os_error);
        (!self.unsampled.is_empty()).then_some((self.unsampled.len(), error))
    }

    pub fn used_ns(&self) -> u64 {
        let events = self.threads.values().filter_map(|thread| thread.event.as_ref());
        self.closed_ns + events.map(count_of).sum::<u64>()
    }

    pub fn may_hide_a_loss(&self) -> bool {
        self.threads.values().any(|thread| thread.is_large() && thread.buffer.may_hide_a_loss())
    }

    pub fn rest(&self, period: Duration) -> Duration {
        let rests = self.threads.values().map(|thread| thread.buffer.quarter_full_after(period));
        rests.fold(LONGEST_REST, Duration::min)
    }

    pub fn drain(&mut self, clock: &ClockEvent, out: &mut Drained) {
        let held = std::mem::replace(&mut self.held, Drained::until(i64::MAX));
        (out.records, out.overflow_ns) = (held.records, held.overflow_ns);
        self.threads.values().for_each(|thread| thread.buffer.drain(None, out));

        let (mut running, mut changed) = (FxHashSet::default(), FxHashSet::default());
        for record in &out.records {
            let thread = Process(record.thread);
            match record.body {
                Body::Sample(_) => _ = running.insert(thread),
                Body::Started { .. } => _ = changed.insert(record.process),
                Body::Exited => self.close(thread),
                _ => {}
            }
        }
        if out.overflow_ns.is_some() {
            // The records of threads that began or ended may have been dropped.
            let processes: FxHashSet<_> =
                self.threads.values().map(|known| known.process).collect();
            changed.extend(processes.iter().flat_map(|process| process.children()));
            changed.extend(processes);
            let ended = self.threads.keys().filter(|thread| !thread.path("stat").exists());
            Vec::from_iter(ended.copied()).into_iter().for_each(|thread| self.close(thread));
        }
        changed.into_iter().for_each(|process| self.add_newcomer(clock, process));
        for thread in &running {
            self.threads.entry(*thread).and_modify(|known| known.sampled_ns = out.until_ns);
        }
        running.into_iter().for_each(|thread| self.grow(clock, thread));
    }
}
