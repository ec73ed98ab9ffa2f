//! Turning the events of any GPU runtime into rows, each tied to the call that caused it.
//!
//! Work is reported on another thread than launched it, whose ring may have been read already. So it
//! waits for one more pass over the rings, and longer for a call that the runtime has yet to hand over.

mod captures;
mod requests;
mod runtime_calls;
mod streams;
mod submissions;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use latchprof_inject::Process;
use latchprof_run::{Name, PartWriter};
use latchprof_wire::{Correlation, Direction, GpuEvent, GpuId, GpuWork, StreamKey, UNNAMED_KERNEL};
use rustc_hash::FxHashMap;

use self::captures::Captures;
use self::requests::{Requests, StandIn};
use self::runtime_calls::RuntimeCalls;
use self::streams::Streams;
use self::submissions::{Submission, Submissions};
use super::packet::{Code, Packet};
use super::rows::{Arguments, Cause, Now, Rows, WorkKind, count_unreported, valid_span};
use crate::edges::Launch;

/// Work can come a batch before its call, or have none if that began before the attach.
const CALL_TIMEOUT_NS: i64 = 500_000_000;
/// A limit on what a target, which is not trusted, can make the recorder hold.
const MAX_WAITING_WORK: usize = 1 << 16;
const MAX_CODES: usize = 3_000_000;

const UNWATCHED_GRAPH: &str = "The packets of some HIP graphs were not seen, and HIP's own account of a \
    graph can lose kernels or give them one another's times. So they have no times, and may be too few.";
const CUT_SHORT: &str = "The process ended, or was stopped, before its GPU runtime had handed over \
    its last records. Calls and kernels from the last moments are missing.";

/// Where a GPU event comes from.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The process that sent the event.
    pub process: Process,
    /// The number of the event's ring.
    pub ring: usize,
    /// What the keys in events stand for.
    pub names: &'a FxHashMap<u64, Name>,
}

#[derive(Clone, Copy)]
enum Work {
    /// A runtime has reported it. A kernel that `is_batched` may have another's times.
    Reported { work: GpuWork, kind: WorkKind, is_batched: bool },
    /// The agent has read the signal of a packet that was submitted.
    Completed { ticket: u64, begin_ns: u64, end_ns: u64 },
}

struct Waiting {
    work: Work,
    /// The end of the pass in which it was read, once that has ended.
    since_ns: Option<i64>,
}

/// The GPU events of one program of one process.
#[derive(Default)]
pub struct Correlator {
    rings: Vec<Requests>,
    runtime_calls: RuntimeCalls,
    /// The kernels that packets name by number.
    codes: FxHashMap<u32, Code>,
    submissions: Submissions,
    /// The call and the GPU of each part of a HIP copy that is running, by its ticket.
    copy_parts: FxHashMap<u64, (Correlation, GpuId)>,
    streams: Streams,
    captures: Captures,
    waiting: VecDeque<Waiting>,
    /// Whether a runtime is making records that it has yet to hand over.
    is_runtime_recording: bool,
    /// When the latest work ended.
    latest_ns: u64,
    /// When the last pass over the rings ended.
    pass_ns: i64,
}

impl Correlator {
    fn ring(&mut self, ring: usize) -> &mut Requests {
        if self.rings.len() <= ring {
            self.rings.resize_with(ring + 1, Requests::default);
        }
        self.rings[ring].now_ns = self.pass_ns;
        &mut self.rings[ring]
    }

    /// From call number `sequence` on, `thread` has `ring`.
    pub fn change_thread(&mut self, ring: usize, sequence: u64, thread: Option<i64>) {
        self.ring(ring).change_thread(sequence, thread);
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
        let requests = self.ring(context.ring);
        match event {
            GpuEvent::Launch { sequence, size } => {
                requests.add(sequence, Some(Arguments::Launch(size)), StreamKey::UNKNOWN)
            }
            GpuEvent::Launched { sequence, stream, dispatch } => {
                let packet = Packet::new(dispatch, rows.next_dispatch_id(), None);
                requests.add(sequence, Some(Arguments::Packet(packet)), stream)
            }
            GpuEvent::CopyRequest { sequence, direction, bytes, stream } => {
                requests.add(sequence, Some(Arguments::Copy(direction, bytes, None)), stream)
            }
            GpuEvent::CopiedMemory { sequence, is_pageable } => {
                requests.note_pageable(sequence, is_pageable)
            }
            GpuEvent::Queued { sequence, name_key } => {
                requests.note_queued(sequence, name(name_key)?)
            }
            GpuEvent::Code { number, name_key, code } => {
                rows.devices.learn_nodes(context.process);
                (self.codes.len() < MAX_CODES).then_some(())?;
                self.codes.insert(number, Code::new(name(name_key)?, &code));
            }
            GpuEvent::Submitted { ticket, time_ns, by, dispatch } => {
                if by.stream != StreamKey::UNKNOWN {
                    requests.note_watched(by.cause.sequence(), by.stream);
                }
                if let Some((node, code)) = by.graph_node.zip(self.codes.get(&dispatch.code)) {
                    self.captures.add_packet(by.cause, node, code.name);
                }
                let submission = Submission { dispatch, id: rows.next_dispatch_id(), time_ns, by };
                if let Some(ticket) = self.submissions.add(ticket, submission) {
                    self.hold(Work::Completed { ticket, begin_ns: 0, end_ns: 0 });
                }
            }
            GpuEvent::CopyPart { ticket, sequence, gpu } => {
                requests.note_part(sequence);
                if ticket != 0 && self.copy_parts.len() < MAX_WAITING_WORK {
                    let call = Correlation::new(context.ring, sequence);
                    self.copy_parts.insert(ticket, (call, GpuId::KfdNode(gpu)));
                }
            }
            // A part goes ahead of the report of its copy, which may be waiting already.
            GpuEvent::Completed { ticket, begin_ns, end_ns }
                if self.copy_parts.contains_key(&ticket) =>
            {
                self.note_part_done(ticket, begin_ns, end_ns)
            }
            GpuEvent::Completed { ticket, begin_ns, end_ns } => {
                self.hold(Work::Completed { ticket, begin_ns, end_ns })
            }
            GpuEvent::Kernel { work, name_key, is_batched, details } => {
                let kind = WorkKind::Kernel(name(name_key)?, details);
                self.before_work(context.process, &work, rows);
                self.hold(Work::Reported { work, kind, is_batched });
            }
            GpuEvent::Capture { number, step } => self.captures.add_step(number, step, context)?,
            GpuEvent::GraphLaunched { sequence, executable, steps } => self.captures.end_launch(
                Correlation::new(context.ring, sequence),
                executable,
                steps,
            ),
            GpuEvent::Copy { work, direction, bytes }
            | GpuEvent::HostCopy { work, direction, bytes, .. } => {
                let is_pageable = match event {
                    GpuEvent::HostCopy { is_pageable, .. } => Some(is_pageable),
                    _ => None,
                };
                let kind = WorkKind::Copy(direction, bytes, is_pageable);
                self.before_work(context.process, &work, rows);
                self.hold(Work::Reported { work, kind, is_batched: false });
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

    fn before_work(&mut self, process: Process, work: &GpuWork, rows: &mut Rows) {
        if let GpuId::KfdNode(_) = work.gpu {
            rows.devices.learn_nodes(process);
        }
        self.latest_ns = self.latest_ns.max(work.end_ns);
    }

    fn note_part_done(&mut self, ticket: u64, begin_ns: u64, end_ns: u64) {
        if let Some((correlation, gpu)) = self.copy_parts.remove(&ticket)
            && let Some(ring) =
                correlation.ring().filter(|_| valid_span(begin_ns, end_ns).is_some())
        {
            let queue = GpuWork::NO_QUEUE;
            self.ring(ring).note_part_done(GpuWork { correlation, begin_ns, end_ns, gpu, queue });
        }
    }

    fn hold(&mut self, work: Work) {
        self.waiting.push_back(Waiting { work, since_ns: None });
    }

    /// What is known of the call whose `work` has been reported.
    fn cause_of(&mut self, work: &GpuWork, kind: WorkKind) -> Cause {
        let call = work.correlation;
        if let Some(id) = call.runtime_id() {
            let thread = self.runtime_calls.thread_of(id);
            let id = Some(self.runtime_calls.unwrapped(id));
            return Cause { id, thread, ..Cause::default() };
        }
        let Some(ring) = call.ring().and_then(|ring| self.rings.get_mut(ring)) else {
            return Cause::default();
        };
        let thread = ring.thread_of(call.sequence());
        // No HIP call has a request for a copy that was asked of ROCr itself.
        if work.queue == GpuWork::NO_QUEUE && !ring.has_request(call.sequence()) {
            return Cause { id: call.call_id(), thread, ..Cause::default() };
        }
        let code_of = |packet: &Packet| self.codes.get(&packet.dispatch.code).copied();
        let fits = |arguments: &Arguments| match (arguments, kind) {
            (Arguments::Packet(packet), WorkKind::Kernel(name, _)) => {
                code_of(packet).is_none_or(|code| code.name == name && code.gpu == Some(work.gpu))
            }
            _ => true,
        };
        let (mut arguments, stream) =
            ring.note_reported(call.sequence(), fits).unwrap_or((None, StreamKey::UNKNOWN));
        if let Some(Arguments::Packet(packet)) = &mut arguments {
            packet.resources = code_of(packet).and_then(|code| code.resources);
        }
        let stream = self.streams.number(
            stream,
            Some((work.gpu, work.queue)).filter(|_| work.queue != GpuWork::NO_QUEUE),
        );
        Cause { id: Some(call.0), thread, arguments, stream, captured_by: None }
    }

    /// Whether the call of `waiting` has been read by now, or is not going to be.
    fn is_due(&self, waiting: &Waiting, now: Now) -> bool {
        let Some(since_ns) = waiting.since_ns else { return false };
        let lacks_call = match waiting.work {
            Work::Reported { work, .. } => work.correlation.runtime_id().is_some_and(|id| {
                self.is_runtime_recording && self.runtime_calls.thread_of(id).is_none()
            }),
            // A graph's first kernels can end while its launch is still queuing the last.
            Work::Completed { ticket, .. } => {
                self.submissions.get(ticket).is_some_and(|it| self.captures.is_pending(it.by.cause))
            }
        };
        !lacks_call
            || now.ns - since_ns >= CALL_TIMEOUT_NS
            || self.waiting.len() >= MAX_WAITING_WORK
    }

    fn write_first(&mut self, now: Now, rows: &mut Rows, writer: &mut PartWriter) {
        match self.waiting.pop_front().map(|waiting| waiting.work) {
            Some(Work::Reported { work, kind, is_batched }) => {
                self.write_reported((work, kind), is_batched, now, rows, writer)
            }
            Some(Work::Completed { ticket, begin_ns, end_ns }) => {
                if let Some(submission) = self.submissions.take(ticket) {
                    self.write_submitted(submission, (begin_ns, end_ns), now, rows, writer);
                } else {
                    self.note_part_done(ticket, begin_ns, end_ns);
                }
            }
            None => {}
        }
    }

    fn write_reported(
        &mut self,
        (mut work, kind): (GpuWork, WorkKind),
        is_batched: bool,
        now: Now,
        rows: &mut Rows,
        writer: &mut PartWriter,
    ) {
        let (sequence, mut is_watched) = (work.correlation.sequence(), false);
        if let Some(ring) = work.correlation.ring().and_then(|ring| self.rings.get_mut(ring)) {
            is_watched = ring.is_watched(sequence);
            if is_watched && !is_batched && matches!(kind, WorkKind::Kernel(..)) {
                ring.keep_report(work);
            }
            if let (WorkKind::Copy(..), Some(parts)) = (kind, ring.times_of_parts(sequence)) {
                (work.begin_ns, work.end_ns) = (parts.begin_ns, parts.end_ns);
            }
        }
        match kind {
            WorkKind::Kernel(..) if is_watched => _ = self.cause_of(&work, kind),
            WorkKind::Kernel(name, _) if is_batched => {
                let cause = self.cause_of(&work, kind);
                if work.begin_ns as i64 >= rows.start_ns {
                    writer.warn(UNWATCHED_GRAPH);
                    let is_named = !writer.text(name).is_empty();
                    let name = if is_named { name } else { writer.name(UNNAMED_KERNEL) };
                    rows.untimed((name, Some(work.gpu)), None, cause, writer);
                }
            }
            _ => rows.work((work, kind), self.cause_of(&work, kind), now, writer),
        }
    }

    fn write_submitted(
        &mut self,
        Submission { dispatch, id: dispatch_id, time_ns, by }: Submission,
        (mut begin_ns, mut end_ns): (u64, u64),
        now: Now,
        rows: &mut Rows,
        writer: &mut PartWriter,
    ) {
        // The event that described the kernel has been counted as lost.
        let Some(code) = self.codes.get(&dispatch.code) else { return };
        let ring = by.cause.ring().and_then(|ring| self.rings.get(ring));
        let (id, thread) =
            (by.cause.call_id(), ring.and_then(|it| it.thread_of(by.cause.sequence())));
        let stream = self.streams.number(by.stream, None);
        let packet = Packet {
            resources: code.resources,
            ..Packet::new(dispatch, dispatch_id, by.graph_node)
        };
        let captured_by = by.graph_node.and_then(|node| self.captures.captured_by(by.cause, node));
        let cause =
            Cause { id, thread, arguments: Some(Arguments::Packet(packet)), stream, captured_by };
        if valid_span(begin_ns, end_ns).is_none() && by.graph_node.is_none() {
            let ring = by.cause.ring().and_then(|ring| self.rings.get_mut(ring));
            match ring
                .and_then(|ring| ring.stand_in(by.cause.sequence(), Arguments::Packet(packet)))
            {
                Some(StandIn::Report(work)) => (begin_ns, end_ns) = (work.begin_ns, work.end_ns),
                Some(StandIn::LaterReport) => return,
                None => {}
            }
        }
        match code.gpu.filter(|_| valid_span(begin_ns, end_ns).is_some()) {
            Some(gpu) => {
                let (correlation, queue) = (Correlation(0), dispatch.queue);
                let work = GpuWork { correlation, begin_ns, end_ns, gpu, queue };
                rows.work((work, WorkKind::Kernel(code.name, None)), cause, now, writer);
            }
            None => rows.untimed((code.name, code.gpu), Some(time_ns as i64), cause, writer),
        }
    }

    /// Writes the work that need wait no longer. Call this after each pass over all the rings.
    pub fn end_pass(&mut self, now: Now, rows: &mut Rows, writer: &mut PartWriter) {
        self.pass_ns = now.ns;
        self.captures.end_pass(writer);
        while self.waiting.front().is_some_and(|first| self.is_due(first, now)) {
            self.write_first(now, rows, writer);
        }
        for new in self.waiting.iter_mut().rev().take_while(|work| work.since_ns.is_none()) {
            new.since_ns = Some(now.ns);
        }
        // The target is not trusted to give times within the recording.
        let info = &mut writer.info;
        for time_ns in [&mut info.gpu_start_ns, &mut info.gpu_end_ns].into_iter().flatten() {
            *time_ns = (*time_ns).min(now.ns).max(info.start_ns);
        }
    }

    /// The launches that no runtime has reported, with no more than the first `most` of each thread.
    pub fn unreported(&self, has_lost_events: bool, most: usize) -> impl Iterator<Item = Launch> {
        let name_of = |code: u32| self.codes.get(&code).map(|code| code.name);
        let of_ring = move |ring| Requests::unreported(ring, has_lost_events, name_of).take(most);
        let submitted = self.submissions.remaining().filter_map(move |submission| {
            let kernel = name_of(submission.dispatch.code)?;
            Some(Launch { kernel, time_ns: submission.time_ns as i64, thread: None })
        });
        self.rings.iter().flat_map(of_ring).chain(submitted)
    }

    /// Writes all that waits, and counts the launches that were never reported.
    pub fn finish(
        &mut self,
        now: Now,
        has_lost_events: bool,
        rows: &mut Rows,
        writer: &mut PartWriter,
    ) {
        self.captures.finish(writer);
        while !self.waiting.is_empty() {
            self.write_first(now, rows, writer);
        }
        for launch in self.unreported(has_lost_events, usize::MAX) {
            count_unreported(launch.kernel, writer);
        }
        let copies: usize = self.rings.iter().map(Requests::unreported_copies).sum();
        for work in Vec::from_iter(self.rings.iter().flat_map(Requests::copies_from_parts)) {
            let kind = WorkKind::Copy(Direction::Unknown, 0, None);
            rows.work((work, kind), self.cause_of(&work, kind), now, writer);
        }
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
        self.rings.iter_mut().for_each(Requests::await_reports);
    }

    /// Whether work from before [`Self::await_reports`] has yet to be reported.
    pub fn is_waiting(&self) -> bool {
        self.rings.iter().any(Requests::is_waiting)
    }

    /// Whether a runtime has handed over its own records of calls.
    pub fn has_runtime_calls(&self) -> bool {
        self.runtime_calls.has_any()
    }
}
