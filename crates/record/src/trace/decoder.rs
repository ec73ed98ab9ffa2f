//! Turning one process's events into rows.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use latchprof_inject::Process;
use latchprof_run::tables::ApiCall;
use latchprof_run::{Name, PartWriter};
use latchprof_wire::{Arena, Correlation, Corrupt, Event, FUNCTION_COUNT, Header, Reported};
use rustc_hash::FxHashMap;

use super::calls::{Calls, OpenCall};
use super::graphs;
use super::hip_work::{Asked, HipWork, Work};
use super::limits::MAX_NAMES;
use super::ranges::Ranges;
use super::reported::Batches;
use super::rows::{Tally, count_unreported, our_thread_id, stored_id};
use crate::clock::AgentClock;

#[derive(Default)]
struct RingState {
    thread: Option<i64>,
    calls: Calls,
}

pub struct Decoder {
    process: Process,
    start_ns: i64,
    rings: Vec<RingState>,
    call_names: Vec<Option<Name>>,
    function_names: Vec<Option<Name>>,
    /// Of kernels and markers.
    names: FxHashMap<u64, Name>,
    ranges: Ranges,
    hip: HipWork,
    batches: Batches,
    dispatches: i64,
    programs_before: u64,
    tally: Tally,
}

impl Decoder {
    pub fn new(process: Process, start_ns: i64) -> Self {
        Self {
            process,
            start_ns,
            rings: Vec::new(),
            call_names: vec![None; Header::OPERATIONS],
            function_names: vec![None; FUNCTION_COUNT],
            names: FxHashMap::default(),
            ranges: Ranges::default(),
            hip: HipWork::new(start_ns),
            batches: Batches::new(process, start_ns),
            dispatches: 0,
            programs_before: 0,
            tally: Tally::default(),
        }
    }

    pub fn continue_from(&mut self, old: &Self) {
        (self.dispatches, self.programs_before) = (old.dispatches, old.programs_before + 1);
        self.hip.number_after(self.programs_before);
        self.batches.number_from(stored_id(Correlation(0), self.programs_before));
    }

    pub fn gpus(&self) -> &BTreeSet<i64> {
        self.hip.gpus()
    }

    pub fn decode(
        &mut self,
        ring: usize,
        mut words: &[u64],
        arena: Arena,
        clock: &AgentClock,
        writer: &mut PartWriter,
    ) -> Result<(), Corrupt> {
        if self.rings.len() <= ring {
            self.rings.resize_with(ring + 1, RingState::default);
            self.hip.grow_to(ring + 1);
        }
        let (state, header) = (&mut self.rings[ring], arena.header());
        let hip_version = header.hip_version.load(Relaxed);
        let has_lost_events = arena.ring(ring).is_some_and(|ring| ring.lost() > 0);
        while !words.is_empty() {
            match Event::decode(&mut words).ok_or(Corrupt)? {
                Event::Call { operation, sequence, begin, end } => {
                    let start_ns = clock.ns(begin);
                    if start_ns < self.start_ns {
                        continue;
                    }
                    let name = *self
                        .call_names
                        .get_mut(usize::from(operation))
                        .ok_or(Corrupt)?
                        .get_or_insert_with(|| {
                            let name: Vec<_> = header.call_name(operation).collect();
                            writer.name(&String::from_utf8_lossy(&name))
                        });
                    let (id, span) = (Correlation::new(ring, sequence), start_ns..clock.ns(end));
                    writer.push(state.finish_call(name, span, id, self.programs_before));
                    self.tally.kept += 1;
                }
                Event::Enter { function, sequence, frame, is_jumped_to, time } => {
                    let name = self.function_names.get_mut(usize::from(function)).ok_or(Corrupt)?;
                    let name = *name.get_or_insert_with(|| {
                        let name: Vec<_> = arena.calls().name(function.into()).collect();
                        writer.name(&String::from_utf8_lossy(&name))
                    });
                    let start_ns = clock.ns(time);
                    state.calls.enter(OpenCall { name, sequence, start_ns, frame, is_jumped_to });
                }
                Event::Leave { frame, time } => {
                    while let Some(call) = state.calls.leave(frame) {
                        if call.start_ns >= self.start_ns {
                            let id = Correlation::new(ring, call.sequence);
                            let span = call.start_ns..clock.ns(time);
                            writer.push(state.finish_call(
                                call.name,
                                span,
                                id,
                                self.programs_before,
                            ));
                            self.tally.kept += 1;
                        }
                        if !call.is_jumped_to {
                            break;
                        }
                    }
                }
                Event::Marker { marker, time } => {
                    let place = (ring, state.thread);
                    let region = self.ranges.take(marker, place, clock.ns(time), &self.names);
                    if let Some(region) = region.filter(|own| own.start_ns >= Some(self.start_ns)) {
                        writer.push(region);
                        self.tally.kept += 1;
                    }
                }
                Event::Reported { words } => {
                    let event = Reported::decode(words).ok_or(Corrupt)?;
                    let added = self.batches.add(event, &self.names, &mut self.tally, writer);
                    self.tally.unusable += u64::from(added.is_none());
                }
                Event::Thread { tid, sequence } => {
                    state.calls.change_thread();
                    self.ranges.change_thread(ring);
                    state.thread = our_thread_id(self.process, tid);
                    self.hip.change_thread(ring, sequence, state.thread);
                }
                Event::Launch { sequence, size } => {
                    self.hip.request(ring, sequence, Asked::Launch(size))
                }
                Event::Queued { sequence, name_key } => {
                    if let Some(&name) = self.names.get(&name_key) {
                        self.hip.queued(ring, sequence, name);
                    }
                }
                Event::CopyRequest { sequence, direction, bytes } => {
                    self.hip.request(ring, sequence, Asked::Copy(direction, bytes))
                }
                Event::Name { key, length, words } => {
                    if !self.names.contains_key(&key) && self.names.len() < MAX_NAMES {
                        let bytes: Vec<_> = words
                            .iter()
                            .flat_map(|word| word.to_le_bytes())
                            .take(length.into())
                            .collect();
                        self.names.insert(key, writer.name(&String::from_utf8_lossy(&bytes)));
                    }
                }
                Event::Kernel { work, name_key, is_batched } => match self.names.get(&name_key) {
                    Some(&name) if is_batched && graphs::is_affected(hip_version) => {
                        let launch = self.hip.graph_of(ring, &work, writer);
                        launch.push(work, name, hip_version, has_lost_events);
                    }
                    Some(&name) => self.hip.add(ring, work, Work::Kernel(name), writer),
                    None => self.tally.unusable += 1,
                },
                Event::Copy { work, direction, bytes } => {
                    self.hip.add(ring, work, Work::Copy(direction, bytes), writer)
                }
            }
        }
        if hip_version != 0 || self.hip.has_new_work() {
            self.hip.learn_nodes(self.process);
        }
        Ok(())
    }

    /// Call this after each pass over all the rings.
    pub fn end_pass(&mut self, writer: &mut PartWriter) -> Tally {
        self.hip.settle(&mut self.dispatches, &mut self.tally, writer);
        self.batches.settle(&mut self.dispatches, &mut self.tally, writer);
        self.ranges.end_pass();
        self.tally.unusable += std::mem::take(&mut self.ranges.dropped);
        std::mem::take(&mut self.tally)
    }

    /// Call this before the last pass.
    pub fn close(&mut self, writer: &mut PartWriter) {
        self.hip.close(writer);
        self.batches.close(writer);
    }

    pub fn warn_of_gaps(&self, writer: &mut PartWriter) {
        // A batch comes after the call around its calls has been written.
        if self.batches.has_calls() && self.function_names.iter().any(Option::is_some) {
            writer.warn(
                "A CUDA call inside a traced library call, such as NCCL's, counts in the shares \
                of both. Counts and times are not affected.",
            );
        }
        if let abandoned @ 1.. = self.rings.iter().map(|ring| ring.calls.abandoned()).sum::<u64>() {
            writer.warn(format!(
                "Library calls that were not seen to return, as after an exception or longjmp, \
                are left out: {abandoned}."
            ));
        }
        if let open @ 1.. = self.ranges.open() {
            writer.warn(format!("Marked ranges that were not seen to end are left out: {open}."));
        }
    }

    /// Makes [`Self::is_waiting`] about the launches and copies so far.
    pub fn await_requests(&mut self) {
        self.hip.await_requests();
    }

    pub fn is_waiting(&self) -> bool {
        self.hip.is_waiting()
    }

    pub fn count_unreported(&self, has_lost_events: bool, writer: &mut PartWriter) {
        self.hip.unreported(has_lost_events).for_each(|kernel| count_unreported(kernel, writer));
    }
}

impl RingState {
    #[inline]
    fn finish_call(
        &mut self,
        name: Name,
        span_ns: Range<i64>,
        id: Correlation,
        programs_before: u64,
    ) -> ApiCall {
        let (start_ns, duration_ns) =
            (span_ns.start, span_ns.end.saturating_sub(span_ns.start).max(0));
        let (thread, correlation_id) = (self.thread, Some(stored_id(id, programs_before)));
        let nested_ns = self.calls.finish(id.sequence(), duration_ns);
        ApiCall { name, start_ns, duration_ns, thread, correlation_id, nested_ns }
    }
}
