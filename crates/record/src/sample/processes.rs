//! Following the sampled processes as they start, map code, exec and end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;

use latchprof_inject::Process;
use latchprof_run::Origin;
use latchprof_run::tables::{Sample, Thread};
use latchprof_wire::{AGENT_THREAD, ProcessAddress};
use rustc_hash::FxHashMap;

use super::namer::Unnamed;
use super::records::{Body, Record};
use super::stacks::Stacks;
use crate::clock::now_ns;
use crate::code::{AddressSpace, Binaries, UnwindCache, is_gpu_runtime};
use crate::python::News;
use crate::store::{Part, Store, has_ended};
use crate::trace::returns_of;

/// How long a process is kept after it ends, for records that are still on their way.
const LINGER_NS: i64 = 100_000_000;

#[derive(Default)]
struct ThreadState {
    name: Option<String>,
    written: bool,
    /// Per processor, the event that is believed. A thread that started while the events were
    /// being opened has an inherited one as well as its own.
    events: FxHashMap<usize, u64>,
}

#[derive(Default)]
struct ProcessState {
    since_ns: i64,
    space: AddressSpace,
    stacks: Stacks,
    threads: FxHashMap<u32, ThreadState>,
    /// Made at the first sample, so that a script's many brief commands leave no empty parts.
    part: Option<Arc<Part>>,
    last_exit_ns: Option<i64>,
    /// Whether the reader of Python stacks has been told of it.
    is_python: bool,
    loaded_gpu_runtime: bool,
}

impl ProcessState {
    /// Call this when no more will be recorded of it.
    fn own_up_if_untraced(&self, root: &Part) {
        let had_agent = |part: &Part| part.had_agent.load(std::sync::atomic::Ordering::Relaxed);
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

pub struct Processes {
    target: Process,
    root: Arc<Part>,
    store: Arc<Store>,
    to_name: Sender<Unnamed>,
    pub to_python: Option<Sender<News>>,
    states: FxHashMap<Process, ProcessState>,
    binaries: Binaries,
    cache: UnwindCache,
    frames: Vec<ProcessAddress>,
    /// All that the kernel took, kept or not.
    samples: u64,
}

impl Processes {
    pub fn new(
        target: Process,
        root: Arc<Part>,
        store: Arc<Store>,
        to_name: Sender<Unnamed>,
        to_python: Option<Sender<News>>,
    ) -> Self {
        let state =
            ProcessState { since_ns: i64::MIN, part: Some(root.clone()), ..Default::default() };
        let states = FxHashMap::from_iter([(target, state)]);
        Self {
            target,
            root,
            store,
            to_name,
            to_python,
            states,
            binaries: Binaries::default(),
            cache: UnwindCache::new(),
            frames: Vec::new(),
            samples: 0,
        }
    }

    /// Follows a process that has mapped code already, which no record will tell of.
    pub fn add_running(&mut self, process: Process) {
        let new = || ProcessState { since_ns: i64::MIN, ..Default::default() };
        let state = self.states.entry(process).or_insert_with(new);
        let mappings = process.living().mappings().unwrap_or_default();
        for mapping in mappings.into_iter().filter(|mapping| mapping.executable) {
            state.space.map(process, mapping, &mut self.binaries);
        }
    }

    pub fn take(&mut self, processor: usize, record: Record) {
        let Record { time_ns, process, thread, body } = record;
        self.samples += match body {
            Body::Sample { .. } => 1,
            Body::Lost(count) => count,
            _ => 0,
        };
        match body {
            Body::Lost(count) => {
                let store = self.store.clone();
                return self
                    .root
                    .write_later(move |writer| store.count_lost_samples(writer, count));
            }
            Body::Throttled => {
                return self.root.write_later(|writer| {
                    writer.warn(
                        "The kernel throttled sampling, so CPU \
                        times are too low. Record with a lower --frequency.",
                    );
                });
            }
            _ if !self.store.wants(process) => return,
            Body::Started { parent, parent_thread } => {
                return self.start(process, thread, parent, parent_thread, time_ns);
            }
            _ => {}
        }
        let Some(state) = self.states.get_mut(&process) else { return };
        match body {
            Body::Mapped(mapping) => {
                state.loaded_gpu_runtime |= is_gpu_runtime(&mapping);
                if state.space.map(process, mapping, &mut self.binaries) {
                    state.stacks.forget();
                }
            }
            Body::Named { name, exec } => {
                if exec {
                    (state.space, state.threads) = Default::default();
                    state.stacks.forget();
                    if let Some(to_python) = self.to_python.as_ref().filter(|_| state.is_python) {
                        let _ = to_python.send(News::ReplacedProgram(process));
                    }
                    state.is_python = false;
                    if let Some(part) = state.part.as_ref().filter(|_| process != self.target) {
                        part.describe(process);
                    }
                }
                let known = state.threads.entry(thread).or_default();
                (known.name, known.written) = (Some(String::from_utf8_lossy(name).into()), false);
            }
            Body::Exited => {
                state.threads.remove(&thread);
                if thread == process.0 || state.last_exit_ns.is_some() {
                    state.last_exit_ns = Some(time_ns);
                }
            }
            Body::Sample { event_id, stack } => {
                let known = state.threads.entry(thread).or_default();
                known.name = known
                    .name
                    .take()
                    .or_else(|| Some(Process(thread).status().ok()?.field("Name")?.into()));
                if time_ns < self.store.template.start_ns
                    || known.name.as_deref().map(str::as_bytes) == Some(AGENT_THREAD.to_bytes())
                    || *known.events.entry(processor).or_insert(event_id) != event_id
                {
                    return;
                }
                let returns = returns_of(process);
                state.space.unwind(
                    &stack,
                    |word| returns.restore(word),
                    &mut self.cache,
                    &mut self.frames,
                );
                let part =
                    state.part.get_or_insert_with(|| self.store.part(process, state.since_ns));
                if let Some(to_python) = self.to_python.as_ref().filter(|_| state.space.has_python)
                    && !std::mem::replace(&mut state.is_python, true)
                {
                    let _ = to_python.send(News::RunsPython(process, part.clone()));
                }
                let stack_id = state.stacks.intern(&self.frames, &state.space, part, &self.to_name);
                if !std::mem::replace(&mut known.written, true)
                    && let Some(name) = known.name.clone()
                {
                    part.write_later(move |writer| {
                        if writer.info.command.is_empty() {
                            writer.info.command.push(name.clone());
                        }
                        let name = writer.name(&name);
                        writer.push(Thread { thread: thread.into(), name });
                    });
                }
                let sample = Sample { time_ns, thread: thread.into(), stack_id };
                part.write_later(move |writer| writer.push(sample));
                self.store.events.fetch_add(1, Relaxed);
            }
            Body::Lost(_) | Body::Throttled | Body::Started { .. } => {}
        }
    }

    fn start(
        &mut self,
        process: Process,
        thread: u32,
        parent: Process,
        parent_thread: u32,
        time_ns: i64,
    ) {
        let Some(creator) = self.states.get(&parent) else { return };
        let name = creator.threads.get(&parent_thread).and_then(|known| known.name.clone());
        if process != parent {
            let state = ProcessState {
                since_ns: time_ns,
                space: creator.space.clone(),
                ..Default::default()
            };
            if let Some(ProcessState { part: Some(part), last_exit_ns, .. }) =
                self.states.insert(process, state)
            {
                part.ended_by(last_exit_ns.unwrap_or(time_ns));
            }
        }
        if let Some(state) = self.states.get_mut(&process) {
            state.threads.insert(thread, ThreadState { name, ..Default::default() });
        }
    }

    pub fn check_coverage(&self, used_ns: u64) {
        self.states.values().for_each(|state| state.own_up_if_untraced(&self.root));
        let info = &self.store.template;
        let sampled_ns = self.samples * info.sample_period_ns.unwrap_or(0) as u64;
        if let Some(warning) =
            super::coverage::shortfall(used_ns, sampled_ns, info.samples_include_kernel)
        {
            self.root.writer().warn(warning);
        }
    }

    pub fn forget_ended(&mut self) {
        let now = now_ns();
        self.states.retain(|&process, state| {
            let Some(exit_ns) = state.last_exit_ns.filter(|_| has_ended(process)) else {
                return true;
            };
            state.part.iter().for_each(|part| part.ended_by(exit_ns));
            state.own_up_if_untraced(&self.root);
            now - exit_ns < LINGER_NS
        });
    }
}
