//! What is kept of one sampled process: its code, its threads, and the rows that are not written yet.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::mpsc::Sender;

use latchprof_inject::Process;
use latchprof_run::Origin;
use latchprof_run::tables::{Sample, Thread};
use latchprof_wire::AGENT_THREAD;
use rustc_hash::FxHashMap;

use super::lasting::Lasting;
use super::namer::Unnamed;
use super::stacks::Stacks;
use super::thread_samples::ThreadSamples;
use super::waiting::{self, Destination, Waiting};
use crate::code::{AddressSpace, UnwindCache};
use crate::store::{Part, Store};
use crate::waits::Change;

/// A process that has had no sample gets a part once it has waited for this long.
const WORTH_A_PART_NS: i64 = 100_000_000;

#[derive(Default)]
pub struct ThreadState {
    pub name: Option<String>,
    pub is_name_written: bool,
    /// Per processor, the event that is believed. A thread that started while the events were
    /// being opened has an inherited one as well as its own.
    pub events: FxHashMap<usize, u64>,
    /// When the reader of Python stacks is next told that it runs.
    pub next_news_ns: i64,
    pub lasting: Lasting,
    is_waiting: bool,
}

impl ThreadState {
    /// One whose start has a record. It `is_new` if that is within the recording.
    pub fn started(name: Option<String>, is_new: bool) -> Self {
        let lasting = if is_new { Lasting::of_new_thread() } else { Lasting::default() };
        Self { name, lasting, ..Self::default() }
    }

    /// Whether it is the agent's. Its name is looked up if no record has given it.
    pub fn is_agent(&mut self, id: u32) -> bool {
        if self.name.is_none() {
            let status = Process(id).status().ok();
            self.name = status.and_then(|status| status.field("Name").map(String::from));
        }
        self.name.as_deref().map(str::as_bytes) == Some(AGENT_THREAD.to_bytes())
    }

    pub fn write_name(&mut self, id: u32, part: &Part) {
        if !std::mem::replace(&mut self.is_name_written, true)
            && let Some(name) = self.name.clone()
        {
            part.write_later(move |writer| {
                if writer.info.command.is_empty() {
                    writer.info.command.push(name.clone());
                }
                let name = writer.name(&name);
                writer.push(Thread { thread: id.into(), name });
            });
        }
    }
}

#[derive(Default)]
pub struct ProcessState {
    pub since_ns: i64,
    /// Its nearest ancestor that had a part when it started.
    pub parent: Option<Process>,
    pub space: AddressSpace,
    stacks: Stacks,
    pub threads: FxHashMap<u32, ThreadState>,
    /// The threads whose samples are not all written yet.
    pub sampled: FxHashMap<u32, ThreadSamples>,
    waiting: Waiting,
    /// Made at the first sample or long wait, so that a script's brief commands leave no empty parts.
    pub part: Option<Arc<Part>>,
    pub last_exit_ns: Option<i64>,
    /// While the kernel loads a new program, samples still have the old one's registers.
    pub is_in_exec: bool,
    /// Whether the reader of Python stacks has been told of it.
    pub is_python: bool,
    pub loaded_gpu_runtime: bool,
}

impl ProcessState {
    pub fn new(since_ns: i64, space: AddressSpace, part: Option<Arc<Part>>) -> Self {
        Self { since_ns, space, part, ..Self::default() }
    }

    /// Its part, which is made if need be. `/proc` no longer has the parent of a brief process.
    pub fn part(&mut self, process: Process, store: &Store) -> Arc<Part> {
        let new = || {
            let part = store.part(process, self.since_ns);
            if let Some(Process(pid)) = self.parent {
                part.write_later(move |writer| writer.info.parent_pid = Some(pid));
            }
            part
        };
        self.part.get_or_insert_with(new).clone()
    }

    /// Writes the samples that need not wait beyond `now_ns` for their callers.
    pub fn write_samples(&mut self, now_ns: i64, to_name: &Sender<Unnamed>) {
        let Some(part) = &self.part else { return };
        self.sampled.retain(|&thread, samples| {
            while let Some((time_ns, frames)) = samples.next(now_ns, &self.space) {
                let stack_id = self.stacks.intern(&frames, &self.space, part, to_name);
                let sample = Sample { time_ns, thread: thread.into(), stack_id };
                part.write_later(move |writer| writer.push(sample));
            }
            samples.is_in_use()
        });
    }

    /// Call this before any address changes its meaning.
    pub fn close_stacks(&mut self, to_name: &Sender<Unnamed>) {
        self.write_samples(i64::MAX, to_name);
        self.stacks.forget();
        self.waiting.forget();
    }

    /// Stores stacks and threads' names once more, since a flight recorder will drop the old rows.
    pub fn store_afresh(&mut self) {
        self.stacks.forget();
        self.waiting.store_afresh();
        for (&id, thread) in self.threads.iter_mut().filter(|(_, thread)| thread.is_name_written) {
            thread.is_name_written = false;
            self.part.iter().for_each(|part| thread.write_name(id, part));
        }
    }

    fn with_waits(
        &mut self,
        to_name: &Sender<Unnamed>,
        write: impl FnOnce(&mut Waiting, Option<&mut Destination>),
    ) {
        let (stacks, space) = (&mut self.stacks, &self.space);
        let mut to = self.part.as_ref().map(|part| Destination { part, stacks, space, to_name });
        write(&mut self.waiting, to.as_mut());
    }

    /// Takes what the reader of waits saw at `time_ns` in the thread `id` of `process`.
    pub fn change_wait(
        &mut self,
        (process, id): (Process, u32),
        (time_ns, change): (i64, Change),
        store: &Store,
        cache: &mut UnwindCache,
        to_name: &Sender<Unnamed>,
    ) {
        // A reading can come just after the record of its thread's end, and that wait would never end.
        let is_gone = || !process.path(&format!("task/{id}")).exists() || process.is_ending();
        if matches!(change, Change::Began(..)) && !self.threads.contains_key(&id) && is_gone() {
            return;
        }
        let is_traced = time_ns < store.tracing_end_ns.load(Acquire);
        match change {
            Change::Began(since_ns, place) => {
                let thread = self.threads.entry(id).or_default();
                if thread.is_agent(id) || self.is_in_exec {
                    return;
                }
                let walked = waiting::walk((process, Process(id)), &place, &self.space, cache);
                let is_borrowed =
                    |(frames, _): &(Vec<_>, _)| waiting::is_borrowed(frames, &self.space);
                if walked.as_ref().is_some_and(is_borrowed) {
                    return;
                }
                if let Some((frames, _)) = walked.as_ref().filter(|_| is_traced) {
                    thread.lasting.add(since_ns, frames);
                    thread.is_waiting = true;
                }
                self.part.iter().for_each(|part| thread.write_name(id, part));
                store.events.fetch_add(1, Relaxed);
                self.waiting.begin(id, since_ns, *place, walked.as_ref());
            }
            Change::Ended(end_ns) => {
                if let Some(thread) = self.threads.get_mut(&id)
                    && std::mem::take(&mut thread.is_waiting)
                {
                    thread.lasting.last_until(end_ns);
                }
                self.with_waits(to_name, |waiting, to| waiting.end(id, end_ns, to));
            }
            Change::HadNoCore(ns) => {
                let is_agent = self.threads.get_mut(&id).is_some_and(|thread| thread.is_agent(id));
                if let Some(part) = self.part.as_ref().filter(|_| !is_agent) {
                    self.waiting.write_ready_time(part, process, id, time_ns - ns..time_ns);
                }
            }
        }
    }

    /// Writes what is due by `now_ns` of the waits that go on.
    pub fn write_waits(
        &mut self,
        process: Process,
        now_ns: i64,
        store: &Store,
        to_name: &Sender<Unnamed>,
    ) {
        let since_ns = self.since_ns.max(store.template.start_ns);
        if self.part.is_none() && self.waiting.has_any() && now_ns - since_ns >= WORTH_A_PART_NS {
            let part = self.part(process, store);
            let threads = self.threads.iter_mut().filter(|(_, thread)| thread.is_waiting);
            threads.for_each(|(&id, thread)| thread.write_name(id, &part));
        }
        self.with_waits(to_name, |waiting, to| {
            to.into_iter().for_each(|to| waiting.write_pieces(now_ns, to))
        });
    }

    /// The thread `id` has ended at `end_ns`, or the recording has.
    pub fn end_thread(&mut self, id: u32, end_ns: i64, to_name: &Sender<Unnamed>) {
        self.with_waits(to_name, |waiting, to| waiting.end(id, end_ns, to));
        let Some(mut thread) = self.threads.remove(&id) else { return };
        if let Some(part) = self.part.as_ref().filter(|part| part.had_agent.load(Relaxed)) {
            if thread.is_waiting {
                thread.lasting.last_until(end_ns);
            }
            part.edges.lock().add_seen(thread.lasting.calls(id, end_ns, &self.space), end_ns);
        }
    }

    /// Its program has ended at `end_ns`, or the recording has.
    pub fn end_program(&mut self, end_ns: i64, to_name: &Sender<Unnamed>) {
        for id in Vec::from_iter(self.threads.keys().copied()) {
            self.end_thread(id, end_ns, to_name);
        }
        self.close_stacks(to_name);
    }

    /// Call this when no more will be recorded of it.
    pub fn own_up_if_untraced(&self, root: &Part) {
        let had_agent = |part: &Part| part.had_agent.load(Relaxed);
        let wanted_agents = || {
            let info = &root.writer().info;
            info.origin == Origin::Attach && info.gpu_traced
        };
        if self.loaded_gpu_runtime
            && wanted_agents()
            && !self.part.as_deref().is_some_and(had_agent)
        {
            if let Some(part) = self.part.as_deref().filter(|&part| !std::ptr::eq(part, root)) {
                part.writer().info.gpu_traced = false;
            }
            root.writer().warn(
                "Some processes loaded a GPU runtime but were not entered, so their GPU work is \
                missing. For processes that end within moments, record by launch.",
            );
        }
    }
}
