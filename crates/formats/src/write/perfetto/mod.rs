//! A timeline for ui.perfetto.dev: a track for each thread and GPU queue, arrows from calls to the
//! work that they caused, counters, and samples with their stacks.

mod description;
mod interning;
mod messages;
mod tracks;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::rc::Rc;

use latchprof_analysis::{CallTree, Entry, MemoryChange, memory_changes};
use latchprof_run::tables::{
    Allocation, ApiCall, Counter, Kernel, MemoryCopy, Region, Sample, Thread,
};
use latchprof_run::{Name, Names, Origin, Part, PartInfo, Run, Table};
use latchprof_text::file_name;
use rustc_hash::{FxHashMap, FxHashSet};

use self::description::Description;
use self::messages::{
    CounterDescriptor, PerfSample, ProcessDescriptor, ThreadDescriptor, TrackDescriptor,
};
use self::tracks::{Slice, Trace};
use super::event::Event;
use super::{Naming, Notes, Result, UNTIMED_REGIONS, WriteError};
use crate::vocabulary::cpu_agent;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Track {
    Thread(i64),
    Samples(i64),
    Queue { gpu: Option<i64>, queue: Option<i64> },
    Copies { gpu: Option<i64> },
    Memory,
}

type GpuCounter = (Option<i64>, Name);

/// One process's events, held until they can be put in order.
#[derive(Default)]
struct Timeline {
    names: Names,
    slices: BTreeMap<Track, Vec<Slice>>,
    /// For each counter, when it changes and by how much.
    steps: BTreeMap<GpuCounter, Vec<(i64, f64)>>,
    /// By correlation id, the call's track and its place there.
    calls: FxHashMap<i64, (Track, usize)>,
    descriptions: FxHashSet<Rc<Description>>,
    /// Each sample, with the id of its stack in the trace.
    samples: Vec<(Sample, u64)>,
}

impl Timeline {
    fn add(&mut self, track: Track, event: Event, description: Description) -> &mut Slice {
        let Event { name, start_ns, correlation_id, .. } = event;
        let end_ns = event.end_ns().max(start_ns);
        let description = self.descriptions.get(&description).cloned().unwrap_or_else(|| {
            let new = Rc::new(description);
            self.descriptions.insert(new.clone());
            new
        });
        let slice = Slice {
            name,
            start_ns,
            end_ns,
            arrows_out: Vec::new(),
            arrow_in: None,
            correlation_id,
            dispatch_id: None,
            description,
        };
        self.slices.entry(track).or_default().push_mut(slice)
    }

    /// Adds a kernel or copy, with an arrow from the call that caused it, if that was traced.
    fn add_work(
        &mut self,
        track: Track,
        event: Event,
        description: Description,
        trace: &mut Trace,
    ) -> &mut Slice {
        let call = event.correlation_id.and_then(|id| self.calls.get(&id));
        let call = call.and_then(|&(track, place)| self.slices.get_mut(&track)?.get_mut(place));
        let arrow_in = call.map(|call| *call.arrows_out.push_mut(trace.new_id()));
        let slice = self.add(track, event, description);
        slice.arrow_in = arrow_in;
        slice
    }

    /// Raises `counter` by `value` for as long as `event` lasts.
    fn hold(&mut self, counter: GpuCounter, value: f64, event: Event) {
        let steps = self.steps.entry(counter).or_default();
        steps.extend([(event.start_ns, value), (event.end_ns(), -value)]);
    }

    fn load(part: &Part, trace: &mut Trace, notes: &mut Notes) -> Result<Self> {
        let (mut timeline, mut names) = (Self::default(), Names::default());
        let running = names.intern("kernels running");
        let copying = names.intern("bytes being copied");
        let allocated = names.intern("bytes allocated");
        part.scan(Table::Regions, &mut names, |row: Region, _| {
            let Some(event) = Event::of_region(row) else { return notes.add(UNTIMED_REGIONS) };
            timeline.add(
                Track::Thread(row.thread.unwrap_or(0)),
                event,
                Description::of_region(&row),
            );
        })?;
        part.scan(Table::ApiCalls, &mut names, |row: ApiCall, names| {
            let track = Track::Thread(row.thread.unwrap_or(0));
            timeline.add(track, row.into(), Description::of_call(&row, &names[row.name]));
            if let Some(id) = row.correlation_id {
                timeline.calls.insert(id, (track, timeline.slices[&track].len() - 1));
            }
        })?;
        let has_counters = part.has(Table::Counters);
        let mut dispatches = FxHashMap::default();
        part.scan(Table::Kernels, &mut names, |row: Kernel, _| {
            let track = Track::Queue { gpu: row.gpu, queue: row.queue };
            let slice = timeline.add_work(track, row.into(), Description::of_kernel(&row), trace);
            slice.dispatch_id = row.dispatch_id;
            timeline.hold((row.gpu, running), 1.0, row.into());
            dispatches.extend(has_counters.then_some((row.dispatch_id, Event::from(row))));
        })?;
        part.scan(Table::Counters, &mut names, |row: Counter, _| {
            if let Some(&kernel) =
                dispatches.get(&row.dispatch_id).filter(|_| row.value.is_finite())
            {
                timeline.hold((row.gpu, row.counter), row.value, kernel);
            }
        })?;
        let cpu = cpu_agent(&part.info);
        part.scan(Table::Copies, &mut names, |row: MemoryCopy, names| {
            let track = Track::Copies { gpu: row.gpu };
            timeline.add_work(
                track,
                row.into(),
                Description::of_copy(&row, &names[row.name], cpu),
                trace,
            );
            if let Some(bytes) = row.bytes {
                timeline.hold((row.gpu, copying), bytes as f64, row.into());
            }
        })?;

        part.scan(Table::Allocations, &mut names, |row: Allocation, _| {
            timeline.add(Track::Memory, row.into(), Description::of_allocation(&row));
        })?;
        memory_changes(part, |MemoryChange { time_ns, is_taken, block }| {
            let bytes = if is_taken { block.bytes as f64 } else { -(block.bytes as f64) };
            timeline.steps.entry((block.gpu, allocated)).or_default().push((time_ns, bytes));
        })?;

        let tree = CallTree::load(part)?;
        let mut callstacks = FxHashMap::default();
        part.scan(Table::Samples, &mut Names::default(), |row: Sample, _| {
            let Some(innermost) = tree.stack(row.stack_id).next() else { return };
            let name = names.intern(&tree.names[innermost.function]);
            let event = Event { name, start_ns: row.time_ns, ..Default::default() };
            timeline.add(Track::Samples(row.thread), event, Description::of_sample(row.thread));
            let callstack = *callstacks.entry(row.stack_id).or_insert_with(|| {
                let module = |entry: &Entry| entry.module.map_or("", |name| &tree.names[name]);
                let frames = tree.stack(row.stack_id);
                trace.interned.callstack(frames.map(|it| (module(it), &tree.names[it.function])))
            });
            timeline.samples.push((row, callstack));
        })?;
        Ok(Self { names, ..timeline })
    }

    fn write(mut self, part: &Part, pid: i32, trace: &mut Trace, naming: Naming) -> Result<()> {
        let mut thread_names = FxHashMap::default();
        part.scan(Table::Threads, &mut Names::default(), |row: Thread, names| {
            thread_names.insert(row.thread, names[row.name].to_owned());
        })?;
        let program = part.info.command.first().map_or("process", |path| file_name(path));
        let rank = part.info.rank.map_or(String::new(), |rank| format!("rank {rank}: "));
        let process_name = Some(match &*part.info.host {
            "" => format!("{rank}{program}"),
            host => format!("{rank}{program} on {host}"),
        });
        let process = Some(ProcessDescriptor { pid: Some(pid), process_name });
        let parent_uuid = Some(trace.track(TrackDescriptor { process, ..Default::default() })?);
        let child = |name| TrackDescriptor { name: Some(name), parent_uuid, ..Default::default() };
        let device = |gpu: Option<i64>| gpu.map_or("Host".into(), |gpu| format!("GPU {gpu}"));

        // A thread that has only samples gets a track too, since that is what names it.
        let sampled = self.slices.keys().filter_map(|track| match *track {
            Track::Samples(tid) => Some(Track::Thread(tid)),
            _ => None,
        });
        for track in Vec::from_iter(sampled) {
            self.slices.entry(track).or_default();
        }
        let shown: Vec<_> = self.names.texts().map(naming).collect();
        for (track, slices) in self.slices {
            let mut descriptor = child(match track {
                Track::Thread(tid) => format!("Thread {tid}"),
                Track::Samples(tid) => format!("Thread {tid} samples"),
                Track::Queue { gpu, queue } => {
                    format!("{} queue {}", device(gpu), queue.unwrap_or(0))
                }
                Track::Copies { gpu } => format!("{} copies", device(gpu)),
                Track::Memory => "Allocations".into(),
            });
            if let Track::Thread(tid) = track {
                let thread_name = thread_names.remove(&tid);
                descriptor.thread =
                    Some(ThreadDescriptor { pid: Some(pid), tid: Some(tid), thread_name });
            }
            let nests = matches!(track, Track::Thread(_) | Track::Samples(_));
            trace.slices(descriptor, slices, nests, &shown)?;
        }
        for (Sample { time_ns, thread, .. }, callstack) in self.samples {
            let (pid, tid) = (pid.try_into().ok(), thread.try_into().ok());
            trace.sample(time_ns, PerfSample { pid, tid, callstack_iid: Some(callstack) })?;
        }
        for ((gpu, name), steps) in self.steps {
            let mut descriptor = child(format!("{} {}", device(gpu), &self.names[name]));
            descriptor.counter = Some(CounterDescriptor {});
            trace.counter(descriptor, steps)?;
        }
        Ok(())
    }
}

pub fn write(run: &Run, path: &Path, naming: Naming, notes: &mut Notes) -> Result<()> {
    // A host has one clock, but each imported file may count from a base of its own.
    let clock = |info: &PartInfo| {
        (info.host.clone(), info.clock_offset_ns.filter(|_| info.origin == Origin::Import))
    };
    let mut offsets = BTreeMap::new();
    for info in run.infos()? {
        offsets.entry(clock(&info)).or_insert(info.clock_offset_ns);
    }
    // `None` is less than any offset, so one clock without an offset leaves this unknown.
    let earliest_boot_ns = offsets.values().copied().min().flatten();
    if earliest_boot_ns.is_none() && offsets.len() > 1 {
        notes.add(
            "The input does not say how its hosts' clocks relate, so each host \
            keeps its own times.",
        );
    }
    let mut trace = Trace::create(path)?;
    let mut pids = HashSet::new();
    for part in run.parts() {
        let part = part?;
        let boots = offsets.get(&clock(&part.info)).copied().flatten().zip(earliest_boot_ns);
        trace.shift_ns = boots.map_or(0, |(boot, earliest)| boot.saturating_sub(earliest));
        // Perfetto would merge processes of different hosts that share an id.
        let real = part.info.pid.and_then(|pid| i32::try_from(pid).ok()).filter(|&pid| pid > 0);
        let mut candidates = real.into_iter().chain((1 << 23) + pids.len() as i32..);
        let pid = candidates.find(|&pid| pids.insert(pid)).unwrap_or_default();
        Timeline::load(&part, &mut trace, notes)?.write(&part, pid, &mut trace, naming)?;
    }
    if trace.finish()? == 0 {
        return Err(WriteError::Nothing("events with timestamps".into()));
    }
    Ok(())
}
