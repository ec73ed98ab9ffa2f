//! Following the sampled processes as they start, map code, exec and end.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::mpsc::Sender;
use std::time::Duration;

use latchprof_inject::{Mapping, Process};
use rustc_hash::{FxHashMap, FxHashSet};

use super::namer::Unnamed;
use super::process_state::{ProcessState, ThreadState};
use super::records::{self, Body, Record};
use crate::clock::now_ns;
use crate::code::{AddressSpace, Binaries, StackFrame, UnwindCache, is_gpu_runtime, is_python};
use crate::python::{News, RUNNING_NEWS_EVERY_NS};
use crate::store::{Part, Store, has_ended};

/// How long a process is kept after it ends, for records that are still on their way.
const LINGER_NS: i64 = 100_000_000;
const WRITE_WAITS_EVERY_NS: i64 = 30_000_000;

pub struct Processes {
    target: Process,
    root: Arc<Part>,
    store: Arc<Store>,
    to_name: Sender<Unnamed>,
    pub to_python: Option<Sender<News>>,
    states: FxHashMap<Process, ProcessState>,
    binaries: Binaries,
    cache: UnwindCache,
    /// The processes with samples that are not written yet.
    sampled: FxHashSet<Process>,
    /// All that the kernel took, kept or not.
    samples: u64,
    next_waits_ns: i64,
    generation: i64,
}

impl Processes {
    pub fn new(
        target: Process,
        root: Arc<Part>,
        store: Arc<Store>,
        to_name: Sender<Unnamed>,
        to_python: Option<Sender<News>>,
    ) -> Self {
        let state = ProcessState::new(i64::MIN, AddressSpace::default(), Some(root.clone()));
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
            sampled: FxHashSet::default(),
            samples: 0,
            next_waits_ns: 0,
            generation: 0,
        }
    }

    pub fn take(&mut self, record: Record) {
        let Record { time_ns, process, thread, body } = record;
        self.samples += match body {
            Body::Sample(_) => 1,
            Body::Lost(count) => count,
            _ => 0,
        };
        match body {
            Body::Lost(count) => {
                let store = self.store.clone();
                self.root.write_later(move |writer| store.count_lost_samples(writer, count));
            }
            Body::Throttled => self.root.write_later(|writer| {
                writer.warn(
                    "The kernel throttled sampling, so CPU times are too low. Record with a lower \
                    --frequency.",
                );
            }),
            _ if !self.store.wants(process) => {}
            Body::Started { parent, parent_thread } => {
                self.start(process, thread, parent, parent_thread, time_ns);
            }
            Body::Surveyed(mappings) => self.survey(process, mappings, time_ns),
            Body::Mapped(mapping) => self.map(process, mapping, time_ns),
            Body::Named { name, exec } => {
                if exec {
                    self.exec(process, time_ns);
                }
                let Some(state) = self.states.get_mut(&process) else { return };
                let known = state.threads.entry(thread).or_default();
                (known.name, known.is_name_written) = (Some(name), false);
            }
            Body::Exited => {
                let Some(state) = self.states.get_mut(&process) else { return };
                state.end_thread(thread, time_ns, &self.to_name);
                if thread == process.0 || state.last_exit_ns.is_some() {
                    state.last_exit_ns = Some(time_ns);
                }
            }
            Body::Sample(sample) => self.add_sample(process, thread, time_ns, &sample),
            Body::Waited(change) => {
                let Some(state) = self.states.get_mut(&process) else { return };
                let (store, cache, to_name) = (&self.store, &mut self.cache, &self.to_name);
                state.change_wait((process, thread), (time_ns, change), store, cache, to_name);
            }
        }
    }

    /// Follows a process that has mapped code of which no record tells.
    fn survey(&mut self, process: Process, mut mappings: Vec<Mapping>, time_ns: i64) {
        let new = || ProcessState::new(time_ns, AddressSpace::default(), None);
        let state = self.states.entry(process).or_insert_with(new);
        mappings.retain(|mapping| !state.space.has(mapping));
        state.close_stacks(&self.to_name);
        state.is_in_exec = false;
        for mapping in mappings {
            state.space.map(process, mapping, &mut self.binaries);
        }
    }

    fn map(&mut self, process: Process, mapping: Mapping, time_ns: i64) {
        let Some(state) = self.states.get_mut(&process) else { return };
        state.loaded_gpu_runtime |= is_gpu_runtime(&mapping);
        // The vDSO is the last thing that `exec` maps.
        state.is_in_exec &= mapping.path != Path::new("[vdso]");
        let age = Duration::from_nanos((now_ns() - time_ns).max(0) as u64);
        let binary = self.binaries.open_past(process, &mapping, age);
        if state.space.would_change(&mapping, binary.as_ref()) {
            state.close_stacks(&self.to_name);
        }
        state.space.map_file(mapping, binary);
    }

    fn exec(&mut self, process: Process, time_ns: i64) {
        let Some(state) = self.states.get_mut(&process) else { return };
        state.end_program(time_ns, &self.to_name);
        state.space = AddressSpace::default();
        state.is_in_exec = true;
        if let Some(to_python) = self.to_python.as_ref().filter(|_| state.is_python) {
            let _ = to_python.send(News::ReplacedProgram(process));
        }
        state.is_python = false;
        if let Some(part) = state.part.as_ref().filter(|_| process != self.target) {
            part.describe(process);
        }
    }

    fn add_sample(
        &mut self,
        process: Process,
        thread: u32,
        time_ns: i64,
        sample: &records::Sample,
    ) {
        let Some(state) = self.states.get_mut(&process) else { return };
        let known = state.threads.entry(thread).or_default();
        let is_agent = known.is_agent(thread);
        let is_duplicate = sample.source.is_some_and(|(processor, event)| {
            *known.events.entry(processor).or_insert(event) != event
        });
        if time_ns < self.store.template.start_ns || is_agent || is_duplicate {
            return;
        }
        let part = state.part(process, &self.store);
        let known = state.threads.entry(thread).or_default();
        known.write_name(thread, &part);
        self.store.events.fetch_add(1, Relaxed);
        self.sampled.insert(process);
        let samples = state.sampled.entry(thread).or_default();
        state.is_in_exec &= sample.is_in_kernel;
        if state.is_in_exec {
            return samples.add_unknown(time_ns);
        }

        let space = &state.space;
        let is_traced = time_ns < self.store.tracing_end_ns.load(Acquire);
        let inspect = |frames: &[StackFrame]| {
            if is_traced {
                known.lasting.add(time_ns, &space.with_tail_calls(frames));
            }
            let Some(to_python) = self.to_python.as_ref().filter(|_| space.has_python) else {
                return;
            };
            if !std::mem::replace(&mut state.is_python, true) {
                let _ = to_python.send(News::HasPython(process, part.clone()));
            }
            if time_ns >= known.next_news_ns {
                known.next_news_ns = time_ns + RUNNING_NEWS_EVERY_NS;
                let mut places = frames.iter().filter_map(|frame| space.place(frame.address));
                let in_interpreter = places.any(|place| is_python(place.mapping));
                let _ =
                    to_python.send(News::Ran { process, thread: Process(thread), in_interpreter });
            }
        };
        samples.add(process, time_ns, &sample.stack(), space, &mut self.cache, inspect);
    }

    /// Looks for the callers of each thread's latest sample, if that was cut. Returns whether it
    /// found any.
    pub fn read_further(&mut self) -> bool {
        let mut has_found = false;
        for &process in &self.sampled {
            let Some(state) = self.states.get_mut(&process) else { continue };
            for (&thread, samples) in &mut state.sampled {
                has_found |=
                    samples.read_further(process, Process(thread), &state.space, &mut self.cache);
            }
        }
        has_found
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
            let mut state = ProcessState::new(time_ns, creator.space.clone(), None);
            state.parent = if creator.part.is_some() { Some(parent) } else { creator.parent };
            if let Some(mut old) = self.states.insert(process, state) {
                old.end_program(old.last_exit_ns.unwrap_or(time_ns), &self.to_name);
                old.part.iter().for_each(|part| part.ended_by(old.last_exit_ns.unwrap_or(time_ns)));
            }
        }
        if let Some(state) = self.states.get_mut(&process) {
            state.threads.insert(
                thread,
                ThreadState::started(name, time_ns >= self.store.template.start_ns),
            );
        }
    }

    /// Counts as lost the samples that `used_ns` of CPU time should have given, and did not.
    pub fn count_the_rest_as_lost(&mut self, used_ns: u64) {
        let period_ns = self.store.template.sample_period_ns.unwrap_or(0) as u64;
        let lost = used_ns.checked_div(period_ns).unwrap_or(0).saturating_sub(self.samples);
        self.samples += lost;
        self.store.count_lost_samples(&mut self.root.writer(), lost);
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

    fn write_samples(&mut self, now_ns: i64) {
        self.sampled.retain(|process| {
            let Some(state) = self.states.get_mut(process) else { return false };
            state.write_samples(now_ns, &self.to_name);
            !state.sampled.is_empty()
        });
    }

    /// Call this after the last record.
    pub fn write_all(&mut self) {
        let end_ns = now_ns();
        self.catch_up(i64::MAX);
        self.states.values_mut().for_each(|state| state.end_program(end_ns, &self.to_name));
    }

    /// Call this once all the records up to `now_ns` have been taken.
    pub fn catch_up(&mut self, now_ns: i64) {
        let generation = self.store.flight.map_or(0, |flight| flight.generation());
        if std::mem::replace(&mut self.generation, generation) != generation {
            self.states.values_mut().for_each(ProcessState::store_afresh);
        }
        self.write_samples(now_ns);
        let writes_waits = (self.next_waits_ns..i64::MAX).contains(&now_ns);
        if writes_waits {
            self.next_waits_ns = now_ns + WRITE_WAITS_EVERY_NS;
        }
        self.states.retain(|&process, state| {
            if writes_waits {
                state.write_waits(process, now_ns, &self.store, &self.to_name);
            }
            let is_due = |exit_ns: &i64| now_ns >= exit_ns + LINGER_NS;
            let Some(exit_ns) = state.last_exit_ns.filter(|ns| is_due(ns) && has_ended(process))
            else {
                return true;
            };
            state.end_program(exit_ns, &self.to_name);
            state.part.iter().for_each(|part| part.ended_by(exit_ns));
            state.own_up_if_untraced(&self.root);
            false
        });
    }
}
