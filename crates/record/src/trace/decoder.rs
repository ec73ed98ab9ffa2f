//! Passing each of a process's events to what makes rows of it.

use std::sync::atomic::Ordering::Relaxed;

use latchprof_inject::Process;
use latchprof_run::{Name, PartWriter};
use latchprof_symbols::demangle_type;
use latchprof_wire::{
    Arena, Correlation, Corrupt, Event, FUNCTION_COUNT, GpuEvent, Header, Marker,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::allocations::Allocations;
use super::calls::{Calls, OpenCall};
use super::gpu::{Context, Correlator};
use super::labels::Change;
use super::messages::{Messages, Returned};
use super::operators::Operators;
use super::ranges::Ranges;
use super::rows::{Now, Rows};
use super::threads::our_thread_id;
use super::warnings::text_of;
use crate::clock::{AgentClock, now_ns};
use crate::edges::{EnteredCall, Traced};
use crate::functions::Hits;

/// A limit on what a target, which is not trusted, can make the recorder hold.
const MAX_NAMES: usize = 3_000_000;

#[derive(Default)]
struct RingState {
    thread: Option<i64>,
    calls: Calls,
    /// The call that returned last, whose arguments may follow.
    returned: Option<Returned>,
    /// How many events the ring had dropped when it was last read.
    lost: u64,
}

/// Decodes the rings of one arena.
pub struct Decoder {
    process: Process,
    rings: Vec<RingState>,
    /// The names of the operations of short call events, and those of rebound functions.
    operation_names: Vec<Option<Name>>,
    function_names: Vec<Option<Name>>,
    /// The names that events refer to by their keys.
    names: FxHashMap<u64, Name>,
    /// The keys in `names` that are known to be labels, whose names are now as they are shown.
    label_keys: FxHashSet<u64>,
    /// Probes know kernels by their symbols, so a process that has had any gets no labels.
    was_probed: bool,
    ranges: Ranges,
    pub messages: Messages,
    pub operators: Operators,
    pub gpu: Correlator,
    pub allocations: Allocations,
    /// It is there if functions are patched.
    pub hits: Option<Hits>,
    pub rows: Rows,
}

impl Decoder {
    /// A decoder that leaves out whatever began before `start_ns`.
    pub fn new(process: Process, start_ns: i64) -> Self {
        Self {
            process,
            rings: Vec::new(),
            operation_names: vec![None; Header::OPERATIONS],
            function_names: vec![None; FUNCTION_COUNT],
            names: FxHashMap::default(),
            label_keys: FxHashSet::default(),
            was_probed: false,
            ranges: Ranges::default(),
            messages: Messages::default(),
            operators: Operators::default(),
            gpu: Correlator::default(),
            allocations: Allocations::default(),
            hits: None,
            rows: Rows::new(start_ns),
        }
    }

    /// Takes the `words` that have been drained from ring number `ring`.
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
        }
        let (state, rows, header) = (&mut self.rings[ring], &mut self.rows, arena.header());
        let process = self.process;
        if header.hip_version.load(Relaxed) != 0 {
            rows.devices.learn_nodes(process);
        }
        self.was_probed |= arena.mailbox().is_wanted.load(Relaxed) == 1;
        while !words.is_empty() {
            match Event::decode(&mut words).ok_or(Corrupt)? {
                Event::Call { operation, sequence, begin, end } => {
                    let name =
                        self.operation_names.get_mut(usize::from(operation)).ok_or(Corrupt)?;
                    let name = *name
                        .get_or_insert_with(|| writer.name(&text_of(header.call_name(operation))));
                    let id = Correlation::new(ring, sequence);
                    state.finish_call(name, id, clock.ns(begin), clock.ns(end), rows, writer);
                }
                Event::Enter { function, sequence, frame, is_jumped_to, time } => {
                    let patched = u32::from(function).checked_sub(FUNCTION_COUNT as u32);
                    if self.function_names.len() <= function.into() {
                        self.function_names.resize(usize::from(function) + 1, None);
                    }
                    let name = match (&mut self.function_names[usize::from(function)], patched) {
                        (Some(name), _) => *name,
                        (name, None) => {
                            *name.insert(writer.name(&text_of(arena.calls().name(function.into()))))
                        }
                        (name, Some(number)) => {
                            let text = self.hits.as_mut().and_then(|hits| hits.call_name(number));
                            *name.insert(writer.name(text.ok_or(Corrupt)?))
                        }
                    };
                    let (start_ns, is_patched) = (clock.ns(time), patched.is_some());
                    state.calls.open.enter(
                        frame,
                        is_jumped_to,
                        OpenCall { name, sequence, start_ns, is_patched },
                    );
                }
                Event::Leave { frame, time } => {
                    state.returned = None;
                    state.leave((ring, frame), false, clock.ns(time), rows, writer);
                }
                Event::Hit(hit) => {
                    let hits = self.hits.as_mut().ok_or(Corrupt)?;
                    hits.enter(hit, clock.ns(hit.time), ring, state.thread).ok_or(Corrupt)?;
                }
                // A call may return long after the recording in which it began.
                Event::Return { frame, time, result } => {
                    if let Some(hits) = &mut self.hits {
                        hits.leave(frame, clock.ns(time), result, ring);
                        state.leave((ring, frame), true, clock.ns(time), rows, writer);
                    }
                }
                Event::Marker { marker: Marker::Label { sequence, name_key }, time } => {
                    let label = self.names.get_mut(&name_key).map(|name| {
                        if self.label_keys.insert(name_key) {
                            *name = shown_label(*name, writer);
                        }
                        *name
                    });
                    if let Some(thread) = state.thread.filter(|_| !self.was_probed) {
                        let change = Change { sequence, time_ns: clock.ns(time), label };
                        rows.labels.change(thread, change);
                    }
                }
                Event::Marker { marker, time } => {
                    let place = (ring, state.thread);
                    if let Some(region) =
                        self.ranges.take(marker, place, clock.ns(time), &self.names)
                    {
                        rows.region(region, writer);
                    }
                }
                Event::Gpu(event) => {
                    let names = &self.names;
                    if let GpuEvent::Code { number, name_key, .. } = event
                        && let Some((counted, &name)) =
                            rows.counted.as_ref().zip(names.get(&name_key))
                    {
                        arena.counters().judge(number, counted.plans.verdict(&writer.text(name)));
                    }
                    let context = Context { process, ring, names };
                    if self.gpu.add(event, context, rows, writer).is_none() {
                        rows.tally.unusable += 1;
                    }
                }
                Event::Counts(counts) => {
                    let counted = rows.counted.as_mut();
                    if counted.and_then(|counted| counted.add_counts(counts, writer)).is_none() {
                        rows.tally.unusable += 1;
                    }
                }
                Event::Memory(event) => {
                    let context = Context { process, ring, names: &self.names };
                    if self.allocations.add(event, (context, state.thread), rows, writer).is_none()
                    {
                        rows.tally.unusable += 1;
                    }
                }
                Event::Message(event) => {
                    let origin = (Context { process, ring, names: &self.names }, state.returned);
                    if self.messages.add(event, origin, rows, writer).is_none() {
                        rows.tally.unusable += 1;
                    }
                }
                Event::Operator(event) => {
                    let origin = (Context { process, ring, names: &self.names }, state.thread);
                    if self.operators.add(event, origin, clock, rows, writer).is_none() {
                        rows.tally.unusable += 1;
                    }
                }
                Event::Thread { tid, sequence } => {
                    state.calls.change_thread();
                    self.ranges.change_thread(ring);
                    self.hits.iter_mut().for_each(|hits| hits.change_thread(ring));
                    state.thread = our_thread_id(process, tid);
                    self.gpu.change_thread(ring, sequence, state.thread);
                }
                Event::Name { key, length, words } => {
                    if !self.names.contains_key(&key) && self.names.len() < MAX_NAMES {
                        let bytes = words.iter().flat_map(|word| word.to_le_bytes());
                        self.names.insert(key, writer.name(&text_of(bytes.take(length.into()))));
                    }
                }
            }
        }
        let lost = arena.ring(ring).map_or(0, |ring| ring.lost());
        if std::mem::replace(&mut state.lost, lost) != lost
            && let Some(thread) = state.thread
        {
            rows.labels.note_loss(thread);
        }
        Ok(())
    }

    /// Writes what need wait no longer. Call this after each pass over all the rings.
    pub fn end_pass(&mut self, now: Now, writer: &mut PartWriter) {
        self.gpu.end_pass(now, &mut self.rows, writer);
        self.ranges.end_pass();
        self.rows.tally.unusable += std::mem::take(&mut self.ranges.dropped);
    }

    /// Answers the agent about hardware counters, and writes the launches that have been counted.
    /// Call this after each [`Self::end_pass`], and after [`Self::finish`] with `is_last`.
    pub fn keep_counting(
        &mut self,
        arena: Arena,
        has_lost_events: bool,
        is_last: bool,
        writer: &mut PartWriter,
    ) {
        let Some(counted) = &mut self.rows.counted else { return };
        counted.plans.answer(arena.counters(), &mut self.rows.devices, writer);
        let known_until_ns = if has_lost_events || !counted.awaits_other_work() {
            i64::MIN
        } else {
            let oldest_ns = self.gpu.unreported(false, 1).map(|launch| launch.time_ns).min();
            oldest_ns.unwrap_or(if is_last { i64::MAX } else { now_ns() })
        };
        self.rows.settle_counted(known_until_ns, is_last, writer);
    }

    /// What tells which calls crossed the edges of a recording that ended at `end_ns`.
    pub fn traced(&mut self, arena: Arena, end_ns: i64, has_lost_events: bool) -> Traced {
        let entered = |ring: &RingState| {
            let call = ring.calls.open.outermost().filter(|_| ring.lost == 0)?;
            Some(EnteredCall { thread: ring.thread?, name: call.name, start_ns: call.start_ns })
        };
        let names = (0..FUNCTION_COUNT).map(|function| text_of(arena.calls().name(function)));
        Traced {
            start_ns: self.rows.start_ns,
            end_ns,
            has_died: false,
            launches: self.gpu.unreported(has_lost_events, usize::MAX).collect(),
            entered: self.rings.iter().filter_map(entered).collect(),
            whole: Some(std::mem::take(&mut self.rows.whole_calls)).filter(|_| !has_lost_events),
            rebound: names.take_while(|name| !name.is_empty()).collect(),
        }
    }

    /// Writes all that waits, and warns of what was left unfinished. Call this after the last pass.
    pub fn finish(&mut self, now: Now, has_lost_events: bool, writer: &mut PartWriter) {
        self.gpu.finish(now, has_lost_events, &mut self.rows, writer);
        // A runtime's records come after the call around its calls has been written.
        if self.gpu.has_runtime_calls() && self.function_names.iter().any(Option::is_some) {
            writer.warn(
                "A CUDA call inside a traced library call, such as NCCL's, counts in the shares \
                of both. Counts and times are not affected.",
            );
        }
        if let abandoned @ 1.. =
            self.rings.iter().map(|ring| ring.calls.open.abandoned()).sum::<u64>()
        {
            writer.warn(format!(
                "Library calls that were not seen to return, as after an exception or longjmp, \
                are left out: {abandoned}."
            ));
        }
        if let open @ 1.. = self.ranges.open() {
            writer.warn(format!("Marked ranges that were not seen to end are left out: {open}."));
        }
    }
}

/// Where the programmer gave no label, Kokkos before 4.5 gives the mangled types of functor and tag.
fn shown_label(label: Name, writer: &mut PartWriter) -> Name {
    let text = writer.text(label).to_string();
    let types: Option<Vec<_>> = text.split('/').map(demangle_type).collect();
    types.map_or(label, |types| writer.name(&types.join("/")))
}

impl RingState {
    /// Ends the call with this frame in this ring, and any that jumped to it.
    #[inline]
    fn leave(
        &mut self,
        (ring, frame): (usize, u32),
        is_patched: bool,
        end_ns: i64,
        rows: &mut Rows,
        writer: &mut PartWriter,
    ) {
        while let Some((call, is_jumped_to)) =
            self.calls.open.leave(frame, |call| call.is_patched == is_patched)
        {
            let id = Correlation::new(ring, call.sequence);
            self.finish_call(call.name, id, call.start_ns, end_ns, rows, writer);
            if !is_jumped_to {
                break;
            }
        }
    }

    #[inline]
    fn finish_call(
        &mut self,
        name: Name,
        id: Correlation,
        start_ns: i64,
        end_ns: i64,
        rows: &mut Rows,
        writer: &mut PartWriter,
    ) {
        let end_ns = end_ns.max(start_ns);
        let nested_ns = self.calls.finish(id.sequence(), end_ns.saturating_sub(start_ns));
        self.returned = Some(Returned { name, id: id.0, thread: self.thread, start_ns, end_ns });
        rows.call(name, start_ns..end_ns, (id.0, self.thread), nested_ns, writer);
    }
}
