//! A timeline for ui.perfetto.dev: a track for each thread and GPU queue, arrows from calls to the
//! work that they caused, and counters.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use latchprof_analysis::{CallTree, MemoryChange, memory_changes};
use latchprof_run::tables::{
    Allocation, ApiCall, Counter, Kernel, MemoryCopy, Region, Sample, Thread,
};
use latchprof_run::{Name, Names, Part, Run, Table};
use latchprof_text::file_name;
use rustc_hash::FxHashMap;

use super::event::Event;
use super::perfetto_messages::{
    CounterDescriptor, ProcessDescriptor, ThreadDescriptor, TrackDescriptor,
};
use super::perfetto_tracks::{Slice, Trace};
use super::{Naming, Notes, Result, UNTIMED_REGIONS, WriteError};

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
}

impl Timeline {
    fn add(&mut self, track: Track, event: Event) -> &mut Slice {
        let Event { name, start_ns, .. } = event;
        let end_ns = event.end_ns().max(start_ns);
        let slices = self.slices.entry(track).or_default();
        slices.push_mut(Slice { name, start_ns, end_ns, ..Default::default() })
    }

    /// Adds a kernel or copy, with an arrow from the call that caused it, if that was traced.
    fn add_work(&mut self, track: Track, event: Event, trace: &mut Trace) -> &mut Slice {
        let call = event.correlation_id.and_then(|id| self.calls.get(&id));
        let call = call.and_then(|&(track, place)| self.slices.get_mut(&track)?.get_mut(place));
        let arrow_in = call.map(|call| *call.arrows_out.push_mut(trace.new_id()));
        let slice = self.add(track, event);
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
        part.scan(Table::Regions, &mut names, |row: Region, _| match Event::of_region(row) {
            Some(event) => _ = timeline.add(Track::Thread(row.thread.unwrap_or(0)), event),
            None => notes.add(UNTIMED_REGIONS),
        })?;
        part.scan(Table::ApiCalls, &mut names, |row: ApiCall, _| {
            let track = Track::Thread(row.thread.unwrap_or(0));
            timeline.add(track, row.into());
            if let Some(id) = row.correlation_id {
                timeline.calls.insert(id, (track, timeline.slices[&track].len() - 1));
            }
        })?;
        let has_counters = part.has(Table::Counters);
        let mut dispatches = FxHashMap::default();
        part.scan(Table::Kernels, &mut names, |row: Kernel, _| {
            let track = Track::Queue { gpu: row.gpu, queue: row.queue };
            timeline.add_work(track, row.into(), trace).describe([
                ("dispatch_id", row.dispatch_id),
                ("grid_size", row.grid_size()),
                ("workgroup_size", row.workgroup_size()),
            ]);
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
        part.scan(Table::Copies, &mut names, |row: MemoryCopy, _| {
            let track = Track::Copies { gpu: row.gpu };
            timeline.add_work(track, row.into(), trace).describe([("bytes", row.bytes)]);
            if let Some(bytes) = row.bytes {
                timeline.hold((row.gpu, copying), bytes as f64, row.into());
            }
        })?;

        part.scan(Table::Allocations, &mut names, |row: Allocation, _| {
            timeline.add(Track::Memory, row.into()).describe([("bytes", row.bytes)]);
        })?;
        memory_changes(part, |MemoryChange { time_ns, is_taken, block }| {
            let bytes = if is_taken { block.bytes as f64 } else { -(block.bytes as f64) };
            timeline.steps.entry((block.gpu, allocated)).or_default().push((time_ns, bytes));
        })?;

        let tree = CallTree::load(part)?;
        part.scan(Table::Samples, &mut Names::default(), |row: Sample, _| {
            if let Some(innermost) = tree.stack(row.stack_id).next() {
                let name = names.intern(&tree.names[innermost.function]);
                let event = Event { name, start_ns: row.time_ns, ..Default::default() };
                timeline.add(Track::Samples(row.thread), event);
            }
        })?;
        Ok(Self { names, ..timeline })
    }

    fn write(self, part: &Part, pid: i32, trace: &mut Trace, naming: Naming) -> Result<()> {
        let mut thread_names = FxHashMap::default();
        part.scan(Table::Threads, &mut Names::default(), |row: Thread, names| {
            thread_names.insert(row.thread, names[row.name].to_owned());
        })?;
        let program = part.info.command.first().map_or("process", |path| file_name(path));
        let process_name = Some(match &*part.info.host {
            "" => program.into(),
            host => format!("{program} on {host}"),
        });
        let process = Some(ProcessDescriptor { pid: Some(pid), process_name });
        let parent_uuid = Some(trace.track(TrackDescriptor { process, ..Default::default() })?);
        let child = |name| TrackDescriptor { name: Some(name), parent_uuid, ..Default::default() };
        let device = |gpu: Option<i64>| gpu.map_or("Host".into(), |gpu| format!("GPU {gpu}"));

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
        for ((gpu, name), steps) in self.steps {
            let mut descriptor = child(format!("{} {}", device(gpu), &self.names[name]));
            descriptor.counter = Some(CounterDescriptor {});
            trace.counter(descriptor, steps)?;
        }
        Ok(())
    }
}

pub fn write(run: &Run, path: &Path, naming: Naming, notes: &mut Notes) -> Result<()> {
    let mut offsets = BTreeMap::new();
    for info in run.infos()? {
        offsets.entry(info.host).or_insert(info.clock_offset_ns);
    }
    // `None` is less than any offset, so one host without an offset leaves this unknown.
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
        let boots = offsets.get(&part.info.host).copied().flatten().zip(earliest_boot_ns);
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
