//! Writing Perfetto's tracks, on which slices have to nest.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::rc::Rc;

use latchprof_run::Name;

use super::description::Description;
use super::interning::Interned;
use super::messages::*;

/// Past this, overlapping slices share the last track, where Perfetto may cut them.
const MAX_LANES: usize = 256;
/// Perfetto drops a slice that is 512 deep on its track, and gives its end to another.
const MAX_DEPTH: usize = 500;

pub struct Slice {
    pub name: Name,
    pub start_ns: i64,
    pub end_ns: i64,
    pub arrows_out: Vec<u64>,
    pub arrow_in: Option<u64>,
    pub correlation_id: Option<i64>,
    pub dispatch_id: Option<i64>,
    /// Many slices have the same one.
    pub description: Rc<Description>,
}

pub struct Trace {
    /// Added to every time.
    pub shift_ns: i64,
    pub interned: Interned,
    out: BufWriter<File>,
    encoded: Vec<u8>,
    has_begun: bool,
    last_id: u64,
    events: u64,
}

fn event_on(track: u64, kind: i32) -> TrackEvent {
    TrackEvent { r#type: Some(kind), track_uuid: Some(track), ..Default::default() }
}

/// One track of those that hold a set of slices, with the ends of the slices open on it.
struct Lane {
    uuid: u64,
    open: Vec<i64>,
}

impl Trace {
    pub fn create(path: &Path) -> io::Result<Self> {
        let out = BufWriter::new(File::create(path)?);
        Ok(Self {
            shift_ns: 0,
            out,
            encoded: Vec::new(),
            has_begun: false,
            last_id: 0,
            events: 0,
            interned: Interned::default(),
        })
    }

    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn packet(&mut self, mut packet: TracePacket) -> io::Result<()> {
        packet.trusted_packet_sequence_id = Some(1);
        if !std::mem::replace(&mut self.has_begun, true) {
            packet.sequence_flags = Some(INCREMENTAL_STATE_CLEARED);
        }
        self.encoded.clear();
        // A trace is a message whose field 1 is repeated, so its packets can be written one by one.
        prost::encoding::message::encode(1, &packet, &mut self.encoded);
        self.out.write_all(&self.encoded)
    }

    /// Adds a track, and returns its id.
    pub fn track(&mut self, track: TrackDescriptor) -> io::Result<u64> {
        let uuid = self.new_id();
        let track_descriptor = Some(TrackDescriptor { uuid: Some(uuid), ..track });
        self.packet(TracePacket { track_descriptor, ..Default::default() })?;
        Ok(uuid)
    }

    /// Writes a packet that has a time, with the definitions of all that it is the first to use.
    fn timed(&mut self, time_ns: i64, packet: TracePacket) -> io::Result<()> {
        self.events += 1;
        let (timestamp, interned_data) =
            (Some(time_ns.saturating_add(self.shift_ns).max(0) as u64), self.interned.take_new());
        let sequence_flags = Some(NEEDS_INCREMENTAL_STATE);
        self.packet(TracePacket { timestamp, interned_data, sequence_flags, ..packet })
    }

    fn event(&mut self, time_ns: i64, event: TrackEvent) -> io::Result<()> {
        self.timed(time_ns, TracePacket { track_event: Some(event), ..Default::default() })
    }

    pub fn sample(&mut self, time_ns: i64, sample: PerfSample) -> io::Result<()> {
        self.timed(time_ns, TracePacket { perf_sample: Some(sample), ..Default::default() })
    }

    /// The arguments of `slice`, under rocprofv3's names.
    fn annotations(&mut self, slice: &Slice) -> Vec<DebugAnnotation> {
        let shifted = |ns: i64| Some(ns.saturating_add(self.shift_ns));
        let own = [
            ("begin_ns", shifted(slice.start_ns)),
            ("end_ns", shifted(slice.end_ns)),
            ("delta_ns", slice.end_ns.checked_sub(slice.start_ns)),
            ("corr_id", slice.correlation_id),
            ("dispatch_id", slice.dispatch_id),
        ];
        let numbers = own.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let mut annotations = Vec::new();
        for (name, value) in numbers.chain(slice.description.numbers.iter().copied()) {
            let name_iid = Some(self.interned.annotation_name(name));
            annotations.push(DebugAnnotation {
                name_iid,
                int_value: Some(value),
                string_value_iid: None,
            });
        }
        for (name, text) in &slice.description.texts {
            annotations.push(DebugAnnotation {
                name_iid: Some(self.interned.annotation_name(name)),
                int_value: None,
                string_value_iid: Some(self.interned.annotation_text(text)),
            });
        }
        annotations
    }

    fn close(&mut self, lane: &mut Lane, until_ns: i64) -> io::Result<()> {
        while let Some(end_ns) = lane.open.pop_if(|end_ns| *end_ns <= until_ns) {
            self.event(end_ns, event_on(lane.uuid, SLICE_END))?;
        }
        Ok(())
    }

    /// A slice that overlaps another goes on a further track, unless it `nests` and lies within it.
    /// So does one that would be too deep.
    pub fn slices(
        &mut self,
        track: TrackDescriptor,
        mut slices: Vec<Slice>,
        nests: bool,
        names: &[Cow<str>],
    ) -> io::Result<()> {
        slices.sort_by_key(|slice| (slice.start_ns, Reverse(slice.end_ns)));
        let mut lanes = vec![Lane { uuid: self.track(track.clone())?, open: Vec::new() }];
        for slice in slices {
            let mut place = 0;
            loop {
                self.close(&mut lanes[place], slice.start_ns)?;
                let open = &lanes[place].open;
                let may_nest = nests && open.len() < MAX_DEPTH;
                let fits = open.last().is_none_or(|&end| may_nest && slice.end_ns <= end);
                if fits || place + 1 == MAX_LANES {
                    break;
                }
                place += 1;
                if place == lanes.len() {
                    let name = track.name.as_ref().map(|name| format!("{name} (overlap {place})"));
                    let further = TrackDescriptor { name, thread: None, ..track.clone() };
                    lanes.push(Lane { uuid: self.track(further)?, open: Vec::new() });
                }
            }
            let is_instant = nests && slice.start_ns == slice.end_ns;
            let event = TrackEvent {
                name_iid: Some(self.interned.event_name(&names[slice.name.index()])),
                category_iids: vec![self.interned.category(slice.description.category)],
                debug_annotations: self.annotations(&slice),
                flow_ids: slice.arrows_out,
                terminating_flow_ids: slice.arrow_in.into_iter().collect(),
                ..event_on(lanes[place].uuid, if is_instant { INSTANT } else { SLICE_BEGIN })
            };
            lanes[place].open.extend((!is_instant).then_some(slice.end_ns));
            self.event(slice.start_ns, event)?;
        }
        lanes.iter_mut().try_for_each(|lane| self.close(lane, i64::MAX))
    }

    /// Adds a counter's track. `steps` are when the value changes, and by how much.
    pub fn counter(
        &mut self,
        track: TrackDescriptor,
        mut steps: Vec<(i64, f64)>,
    ) -> io::Result<()> {
        let uuid = self.track(track)?;
        let mut value = 0.0;
        steps.sort_by_key(|&(time_ns, _)| time_ns);
        for together in steps.chunk_by(|a, b| a.0 == b.0) {
            value = together.iter().fold(value, |value, (_, step)| value + step);
            let event = TrackEvent { double_counter_value: Some(value), ..event_on(uuid, COUNTER) };
            self.event(together[0].0, event)?;
        }
        Ok(())
    }

    /// Returns how many events it has.
    pub fn finish(mut self) -> io::Result<u64> {
        self.out.flush().map(|()| self.events)
    }
}
