//! Turning the events of any GPU runtime into rows, each tied to the call that caused it.
//!
//! Work is reported on another thread than launched it, whose ring may have been read already. So it
//! waits for one more pass over the rings, and longer for a call that the runtime has yet to hand over.

mod graphs;
mod requests;
mod runtime_calls;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use latchprof_inject::Process;
use latchprof_run::{Name, PartWriter};
use latchprof_wire::{Correlation, GpuEvent, GpuId, GpuWork};
use rustc_hash::FxHashMap;

use self::graphs::{GraphLaunch, Untimed};
use self::requests::Requests;
use self::runtime_calls::RuntimeCalls;
use super::rows::{Arguments, Cause, Now, Rows, WorkKind, count_unreported, valid_span};

/// Work can come a batch before its call, or have none if that began before the attach.
const CALL_TIMEOUT_NS: i64 = 500_000_000;
/// A limit on what a target, which is not trusted, can make the recorder hold.
const MAX_WAITING_WORK: usize = 1 << 16;
const COUNT_UNTIMED_EVERY_NS: i64 = 1_000_000_000;

const CUT_SHORT: &str = "The process ended, or was stopped, before its GPU runtime had handed over \
    its last records. Calls and kernels from the last moments are missing.";

/// Where a GPU event comes from.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The process that sent the event.
    pub process: Process,
    /// The number of the event's ring.
    pub ring: usize,
    /// Whether that ring has ever dropped an event.
    pub has_lost_events: bool,
    /// What `hipRuntimeGetVersion` answered, or 0.
    pub hip_version: u32,
    /// What the keys in events stand for.
    pub names: &'a FxHashMap<u64, Name>,
}

struct Waiting {
    work: (GpuWork, WorkKind),
    /// The end of the pass in which it was read, once that has ended.
    since_ns: Option<i64>,
}

#[derive(Default)]
struct RingState {
    requests: Requests,
    /// The graph launch that the ring's thread is reporting.
    graph: GraphLaunch,
}

/// The GPU events of one program of one process.
#[derive(Default)]
pub struct Correlator {
    rings: Vec<RingState>,
    runtime_calls: RuntimeCalls,
    waiting: VecDeque<Waiting>,
    untimed: Untimed,
    untimed_written_ns: i64,
    /// Whether a runtime is making records that it has yet to hand over.
    is_runtime_recording: bool,
    /// When the latest work ended.
    latest_ns: u64,
}

impl Correlator {
    fn ring(&mut self, ring: usize) -> &mut RingState {
        if self.rings.len() <= ring {
            self.rings.resize_with(ring + 1, RingState::default);
        }
        &mut self.rings[ring]
    }

    /// From call number `sequence` on, `thread` has `ring`.
    pub fn change_thread(&mut self, ring: usize, sequence: u64, thread: Option<i64>) {
        self.ring(ring).requests.change_thread(sequence, thread);
    }

    /// Takes one event, and returns `None` if it makes no sense.
    pub fn add(
        &mut self,
        event: GpuEvent,
        context: Context,
        rows: &mut Rows,
        writer: &mut PartWriter,
    ) -> Option<()> {
        let name = |key| context.names.get(&key).copied();
        let requests = &mut self.ring(context.ring).requests;
        match event {
            GpuEvent::Launch { sequence, size } => {
                requests.add(sequence, Some(Arguments::Launch(size)))
            }
            GpuEvent::CopyRequest { sequence, direction, bytes } => {
                requests.add(sequence, Some(Arguments::Copy(direction, bytes)))
            }
            GpuEvent::Queued { sequence, name_key } => {
                requests.note_queued(sequence, name(name_key)?)
            }
            GpuEvent::Kernel { work, name_key, is_batched, details } => {
                let name = name(name_key)?;
                self.before_work(context, &work, rows, writer);
                if is_batched && graphs::is_affected(context.hip_version) {
                    // The launch may not end until the recording does, but its work has been reported.
                    self.cause_of(work.correlation);
                    let graph = &mut self.rings[context.ring].graph;
                    graph.push(work, name, context.hip_version, context.has_lost_events);
                } else {
                    self.hold(work, WorkKind::Kernel(name, details));
                }
            }
            GpuEvent::Copy { work, direction, bytes } => {
                self.before_work(context, &work, rows, writer);
                self.hold(work, WorkKind::Copy(direction, bytes));
            }
            GpuEvent::Unfinished { name_key } => count_unreported(name(name_key)?, writer),
            GpuEvent::RuntimeCall { name_key, id, tid, begin_ns, end_ns } => {
                self.runtime_calls.add(id, tid, context.process);
                let thread = self.runtime_calls.thread_of(id);
                let id = self.runtime_calls.unwrapped(id);
                rows.call(
                    name(name_key)?,
                    valid_span(begin_ns, end_ns)?,
                    (id, thread),
                    None,
                    writer,
                );
            }
            GpuEvent::Device { name_key, ordinal, pci, clock_mhz, instance } => rows
                .devices
                .describe(ordinal, &writer.text(name(name_key)?), pci, clock_mhz, instance),
            GpuEvent::Began { time_ns } => {
                writer.info.gpu_start_ns.get_or_insert(time_ns as i64);
                writer.info.gpu_end_ns = None;
                self.is_runtime_recording = true;
            }
            GpuEvent::Ended { time_ns } => {
                writer.info.gpu_end_ns = Some(time_ns as i64);
                self.is_runtime_recording = false;
            }
        }
        Some(())
    }

    fn before_work(
        &mut self,
        Context { process, ring, .. }: Context,
        work: &GpuWork,
        rows: &mut Rows,
        writer: &mut PartWriter,
    ) {
        if let GpuId::KfdNode(_) = work.gpu {
            rows.devices.learn_nodes(process);
        }
        self.latest_ns = self.latest_ns.max(work.end_ns);
        if self.rings[ring].graph.ends_before(work) {
            self.end_graph(ring, rows, writer);
        }
    }

    fn hold(&mut self, work: GpuWork, kind: WorkKind) {
        self.waiting.push_back(Waiting { work: (work, kind), since_ns: None });
    }

    fn end_graph(&mut self, ring: usize, rows: &Rows, writer: &mut PartWriter) {
        let launch = std::mem::take(&mut self.rings[ring].graph);
        for (work, name) in self.untimed.sift(launch, rows.start_ns, writer) {
            self.hold(work, WorkKind::Kernel(name, None));
        }
    }

    /// What is known of a call whose work has been reported.
    fn cause_of(&mut self, call: Correlation) -> Cause {
        if let Some(id) = call.runtime_id() {
            let thread = self.runtime_calls.thread_of(id);
            return Cause { id: Some(self.runtime_calls.unwrapped(id)), thread, arguments: None };
        }
        let Some(ring) = call.ring().and_then(|ring| self.rings.get_mut(ring)) else {
            return Cause::default();
        };
        let arguments = ring.requests.note_reported(call.sequence());
        Cause { id: Some(call.0), thread: ring.requests.thread_of(call.sequence()), arguments }
    }

    /// Whether the call of `waiting` has been read by now, or is not going to be.
    fn is_due(&self, waiting: &Waiting, now: Now) -> bool {
        let Some(since_ns) = waiting.since_ns else { return false };
        let Some(id) = waiting.work.0.correlation.runtime_id() else { return true };
        self.runtime_calls.thread_of(id).is_some()
            || !self.is_runtime_recording
            || now.ns - since_ns >= CALL_TIMEOUT_NS
            || self.waiting.len() >= MAX_WAITING_WORK
    }

    fn write_first(&mut self, now: Now, rows: &mut Rows, writer: &mut PartWriter) {
        if let Some(Waiting { work, .. }) = self.waiting.pop_front() {
            rows.work(work, self.cause_of(work.0.correlation), now, writer);
        }
    }

    /// Writes the work that need wait no longer. Call this after each pass over all the rings.
    pub fn end_pass(&mut self, now: Now, rows: &mut Rows, writer: &mut PartWriter) {
        while self.waiting.front().is_some_and(|first| self.is_due(first, now)) {
            self.write_first(now, rows, writer);
        }
        for new in self.waiting.iter_mut().rev().take_while(|work| work.since_ns.is_none()) {
            new.since_ns = Some(now.ns);
        }
        if now.ns - self.untimed_written_ns > COUNT_UNTIMED_EVERY_NS {
            self.untimed_written_ns = now.ns;
            self.untimed.write(writer);
        }
        // The target is not trusted to give times within the recording.
        let info = &mut writer.info;
        for time_ns in [&mut info.gpu_start_ns, &mut info.gpu_end_ns].into_iter().flatten() {
            *time_ns = (*time_ns).min(now.ns).max(info.start_ns);
        }
    }

    /// Writes all that waits, and counts the launches that were never reported.
    pub fn finish(
        &mut self,
        now: Now,
        has_lost_events: bool,
        rows: &mut Rows,
        writer: &mut PartWriter,
    ) {
        (0..self.rings.len()).for_each(|ring| self.end_graph(ring, rows, writer));
        while !self.waiting.is_empty() {
            self.write_first(now, rows, writer);
        }
        self.untimed.write(writer);
        for kernel in self.rings.iter().flat_map(|ring| ring.requests.unreported(has_lost_events)) {
            count_unreported(kernel, writer);
        }
        let copies: usize = self.rings.iter().map(|ring| ring.requests.unreported_copies()).sum();
        if copies > 0 {
            writer.warn(format!(
                "Copies are missing: the program had queued {copies} that the runtime had not \
                reported when the recording ended."
            ));
        }
        if self.is_runtime_recording {
            writer.warn(CUT_SHORT);
            writer.info.gpu_end_ns = Some((self.latest_ns as i64).min(now.ns).max(rows.start_ns));
        }
    }

    /// Makes [`Self::is_waiting`] about the launches and copies so far.
    pub fn await_reports(&mut self) {
        self.rings.iter_mut().for_each(|ring| ring.requests.await_reports());
    }

    /// Whether work from before [`Self::await_reports`] has yet to be reported.
    pub fn is_waiting(&self) -> bool {
        self.rings.iter().any(|ring| ring.requests.is_waiting())
    }

    /// Whether a runtime has handed over its own records of calls.
    pub fn has_runtime_calls(&self) -> bool {
        self.runtime_calls.has_any()
    }
}
