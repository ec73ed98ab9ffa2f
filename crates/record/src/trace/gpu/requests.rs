//! Tying GPU work to the calls that the agent numbered itself, as it does HIP's.

use std::collections::VecDeque;

use latchprof_run::Name;
use latchprof_wire::{GpuWork, StreamKey};

use crate::edges::Launch;
use crate::trace::rows::Arguments;

/// More than the runtime lets a thread get ahead of the GPU.
const MAX_WAITING: usize = 1 << 17;
/// One call can cause several copies, so a request is kept a little past its first report.
const KEPT_REPORTED: usize = 64;
const KEPT_THREADS: usize = 1024;

/// What a call asked the GPU for. A call that launches several kernels has one for each.
struct Request {
    sequence: u64,
    /// When the recorder heard of it, to within one pass over the rings.
    time_ns: i64,
    arguments: Option<Arguments>,
    stream: StreamKey,
    /// The name of its work, once the runtime has accepted the call, unless its packet gives that.
    queued: Option<Name>,
    is_reported: bool,
    parts: Parts,
    /// How many of its kernels are being timed from their signals.
    watched_kernels: u32,
    /// HIP's report of such a kernel, in case its signal gives no time.
    report: Option<GpuWork>,
}

/// What stands in for the signal of a kernel, if that gave no time.
pub enum StandIn {
    /// HIP's report, which has come.
    Report(GpuWork),
    /// HIP's report, when it comes.
    LaterReport,
}

/// What the signals of a copy's parts have said, which is surer than HIP's report, if that comes.
#[derive(Clone, Copy, Default)]
struct Parts {
    /// How many have no times, or none yet.
    untimed: u32,
    /// From the first start to the last end.
    whole: Option<GpuWork>,
}

impl Request {
    fn is_copy(&self) -> bool {
        matches!(self.arguments, Some(Arguments::Copy(..)))
    }
}

/// The requests that were made on one ring.
#[derive(Default)]
pub struct Requests {
    /// Each thread that has had the ring, with the number of its first call.
    threads: VecDeque<(u64, Option<i64>)>,
    requests: VecDeque<Request>,
    /// The calls whose kernels are timed from their signals.
    watched: VecDeque<u64>,
    /// The latest call whose work has been reported.
    last_reported: u64,
    /// The call whose work the end of the recording waits for.
    awaited: u64,
    /// The time that new requests are given.
    pub now_ns: i64,
}

impl Requests {
    /// From call number `sequence` on, `thread` has the ring.
    pub fn change_thread(&mut self, sequence: u64, thread: Option<i64>) {
        if self.threads.len() == KEPT_THREADS {
            self.threads.pop_front();
        }
        self.threads.push_back((sequence, thread));
    }

    /// Call number `sequence` asks for work.
    pub fn add(&mut self, sequence: u64, arguments: Option<Arguments>, stream: StreamKey) {
        // A packet says more than the call's arguments have.
        self.requests.pop_back_if(|last| {
            last.sequence == sequence && matches!(last.arguments, Some(Arguments::Launch(_)))
        });
        // Some launches are heard of only as they return, which may be after their report.
        let is_reported = arguments.is_none() && sequence <= self.last_reported;
        self.requests.push_back(Request {
            sequence,
            time_ns: self.now_ns,
            arguments,
            stream,
            queued: None,
            is_reported,
            parts: Parts::default(),
            watched_kernels: 0,
            report: None,
        });
        while self.requests.len() > MAX_WAITING
            || self.requests.len() > KEPT_REPORTED && self.requests[0].is_reported
        {
            self.requests.pop_front();
        }
    }

    /// Call number `sequence` has queued `kernel`.
    pub fn note_queued(&mut self, sequence: u64, kernel: Name) {
        if self.requests.back().is_none_or(|request| request.sequence < sequence) {
            self.add(sequence, None, StreamKey::UNKNOWN);
        }
        if let Some(request) = self.find(sequence) {
            request.queued = Some(kernel);
        }
    }

    fn find(&mut self, sequence: u64) -> Option<&mut Request> {
        let place = self.place_of(sequence);
        self.requests.get_mut(place).filter(|request| request.sequence == sequence)
    }

    pub fn has_request(&mut self, sequence: u64) -> bool {
        self.find(sequence).is_some()
    }

    /// The copy that call number `sequence` asked for has memory of the host's that is pageable, or not.
    pub fn note_pageable(&mut self, sequence: u64, is_pageable: bool) {
        if let Some(Request { arguments: Some(Arguments::Copy(_, _, known)), .. }) =
            self.find(sequence)
        {
            *known = Some(is_pageable);
        }
    }

    /// Call number `sequence` has given a GPU one more part of its copy.
    pub fn note_part(&mut self, sequence: u64) {
        if let Some(Request { parts, .. }) = self.find(sequence) {
            parts.untimed = parts.untimed.saturating_add(1);
        }
    }

    /// Such a `part` has run.
    pub fn note_part_done(&mut self, part: GpuWork) {
        if let Some(Request { parts, .. }) = self.find(part.correlation.sequence()) {
            let whole = parts.whole.get_or_insert(part);
            whole.begin_ns = whole.begin_ns.min(part.begin_ns);
            whole.end_ns = whole.end_ns.max(part.end_ns);
            parts.untimed = parts.untimed.saturating_sub(1);
        }
    }

    /// When the copy of call number `sequence` ran, if all its parts say and it has not been reported.
    pub fn times_of_parts(&mut self, sequence: u64) -> Option<GpuWork> {
        self.find(sequence).filter(|it| !it.is_reported && it.parts.untimed == 0)?.parts.whole
    }

    /// The copies that were never reported, and of which every part has a time.
    pub fn copies_from_parts(&self) -> impl Iterator<Item = GpuWork> {
        let queued = self.requests.iter().filter(|it| !it.is_reported && it.queued.is_some());
        queued
            .filter(|request| request.parts.untimed == 0)
            .filter_map(|request| request.parts.whole)
    }

    /// A kernel that call number `sequence` launches on `stream` is being timed from its signal.
    pub fn note_watched(&mut self, sequence: u64, stream: StreamKey) {
        if self.watched.back() != Some(&sequence) {
            if self.watched.len() == MAX_WAITING {
                self.watched.pop_front();
            }
            self.watched.push_back(sequence);
            self.add(sequence, None, stream);
        }
        if let Some(request) = self.find(sequence) {
            request.watched_kernels = request.watched_kernels.saturating_add(1);
        }
    }

    /// Keeps HIP's `report` of a kernel that is being timed from its signal.
    pub fn keep_report(&mut self, report: GpuWork) {
        if let Some(request) = self.find(report.correlation.sequence()) {
            request.report = Some(report);
        }
    }

    /// The signal of the kernel that call number `sequence` launched as `packet` gave no time. That
    /// happens if the kernel has begun by the time that its doorbell is rung.
    pub fn stand_in(&mut self, sequence: u64, packet: Arguments) -> Option<StandIn> {
        let request = self.find(sequence).filter(|request| request.watched_kernels == 1)?;
        if request.is_reported {
            return request.report.map(StandIn::Report);
        }
        request.arguments = Some(packet);
        self.watched.remove(self.watched.binary_search(&sequence).ok()?);
        Some(StandIn::LaterReport)
    }

    /// Whether the kernels of call number `sequence` are known from their packets and signals.
    pub fn is_watched(&self, sequence: u64) -> bool {
        self.watched.binary_search(&sequence).is_ok()
    }

    fn place_of(&self, sequence: u64) -> usize {
        self.requests.partition_point(|request| request.sequence < sequence)
    }

    /// Notes a report of work of call number `sequence`, and returns the request that `fits` it.
    pub fn note_reported(
        &mut self,
        sequence: u64,
        fits: impl Fn(&Arguments) -> bool,
    ) -> Option<(Option<Arguments>, StreamKey)> {
        self.last_reported = self.last_reported.max(sequence);
        let later = self.requests.range_mut(self.place_of(sequence)..);
        let of_call = later.take_while(|request| request.sequence == sequence);
        let fitting = |request: &Request| request.arguments.as_ref().is_none_or(&fits);
        let request = of_call.min_by_key(|request| (!fitting(request), request.is_reported))?;
        request.is_reported = true;
        fitting(request).then_some((request.arguments, request.stream))
    }

    /// The thread that made call number `sequence`.
    pub fn thread_of(&self, sequence: u64) -> Option<i64> {
        self.threads.iter().rfind(|&&(first, _)| first <= sequence)?.1
    }

    /// Makes [`Self::is_waiting`] about the requests so far.
    pub fn await_reports(&mut self) {
        self.awaited = self.requests.back().map_or(0, |request| request.sequence);
    }

    /// Whether the last request before [`Self::await_reports`] has yet to be reported.
    pub fn is_waiting(&self) -> bool {
        self.last_reported < self.awaited
    }

    /// The kernels that were queued and never reported. If events were lost, a report may be among
    /// those, and a graph may hold nothing to report. Such launches count only after the last report.
    pub fn unreported(
        &self,
        has_lost_events: bool,
        name_of_code: impl Fn(u32) -> Option<Name>,
    ) -> impl Iterator<Item = Launch> {
        let is_certain = move |request: &&Request| {
            request.sequence > self.last_reported || !has_lost_events && request.arguments.is_some()
        };
        let unreported =
            self.requests.iter().filter(|request| !request.is_reported && !request.is_copy());
        unreported.filter(is_certain).filter_map(move |request| {
            let kernel = match request.arguments {
                Some(Arguments::Packet(packet)) => name_of_code(packet.dispatch.code),
                _ => request.queued,
            };
            let thread = self.thread_of(request.sequence);
            Some(Launch { kernel: kernel?, time_ns: request.time_ns, thread })
        })
    }

    /// How many copies were queued after the last work that was reported, and have no times.
    pub fn unreported_copies(&self) -> usize {
        let last = self.requests.iter().filter(|request| request.sequence > self.last_reported);
        let lacks_times = |Parts { untimed, whole }| untimed > 0 || whole.is_none();
        last.filter(|it| it.is_copy() && it.queued.is_some() && lacks_times(it.parts)).count()
    }
}
