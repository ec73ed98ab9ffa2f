//! XPlane, the protobuf format of the profiler in JAX and TensorFlow. The messages and their
//! fields' numbers are those of `xplane.proto`, and [`xla`] says what the events mean.

use std::fs::File;
use std::path::Path;

use latchprof_run::Gpu;
use prost::Message;
use prost::encoding::decode_varint;
use rustc_hash::FxHashMap;

use super::error::{Problem, Result};
use super::omissions::Reason;
use super::protobuf::{Extent, ProtobufFile, Value};
use super::sink::Sink;
use super::text::Progress;
use super::xla::{self, Line, Plane, Stats};

/// A line that starts later than this counts from 1970, and any other from the profile's start.
const UNIX_TIMES_FROM_NS: i64 = 1_000_000_000_000_000_000;

#[derive(Message)]
struct XEvent {
    #[prost(int64, tag = 1)]
    metadata_id: i64,
    #[prost(int64, tag = 2)]
    offset_ps: i64,
    #[prost(int64, tag = 3)]
    duration_ps: i64,
    #[prost(message, repeated, tag = 4)]
    stats: Vec<XStat>,
    #[prost(int64, optional, tag = 5)]
    num_occurrences: Option<i64>,
}

/// Strings are taken as bytes here and below, since a name need not be UTF-8.
#[derive(Message)]
struct XStat {
    #[prost(int64, tag = 1)]
    metadata_id: i64,
    #[prost(uint64, optional, tag = 3)]
    uint64_value: Option<u64>,
    #[prost(int64, optional, tag = 4)]
    int64_value: Option<i64>,
    #[prost(bytes = "vec", tag = 5)]
    str_value: Vec<u8>,
    /// The id of the stat metadata whose name is the value.
    #[prost(uint64, optional, tag = 7)]
    ref_value: Option<u64>,
}

/// The fields of `XEventMetadata` that we read. `XStatMetadata` has its name in the same place.
#[derive(Message)]
struct XMetadata {
    #[prost(bytes = "vec", tag = 2)]
    name: Vec<u8>,
    #[prost(bytes = "vec", tag = 4)]
    display_name: Vec<u8>,
    #[prost(message, repeated, tag = 5)]
    stats: Vec<XStat>,
}

#[derive(Message)]
struct MapEntry {
    #[prost(int64, tag = 1)]
    key: i64,
    #[prost(message, required, tag = 2)]
    value: XMetadata,
}

/// A plane, with the places of its lines and of its events' metadata.
#[derive(Default)]
struct XPlane {
    name: String,
    lines: Vec<Extent>,
    event_metadata: Vec<Extent>,
    stat_names: FxHashMap<i64, String>,
    stats: Vec<XStat>,
}

impl XStat {
    fn number(&self) -> Option<i64> {
        self.int64_value.or(self.uint64_value.map(|number| number as i64))
    }
}

impl XPlane {
    fn read(file: &mut ProtobufFile, mut extent: Extent) -> Result<Self> {
        let mut plane = Self::default();
        while let Some(field) = file.field(&mut extent)? {
            match field {
                (2, Value::Bytes(name)) => plane.name = file.text(&name)?,
                (3, Value::Bytes(line)) => plane.lines.push(line),
                (4, Value::Bytes(entry)) => plane.event_metadata.push(entry),
                (5, Value::Bytes(entry)) => {
                    let MapEntry { key, value } = file.decode(&entry)?;
                    plane.stat_names.insert(key, String::from_utf8_lossy(&value.name).into());
                }
                (6, Value::Bytes(stat)) => plane.stats.push(file.decode(&stat)?),
                _ => {}
            }
        }
        Ok(plane)
    }

    fn stat_name(&self, id: i64) -> &str {
        self.stat_names.get(&id).map_or("", String::as_str)
    }

    fn text<'a>(&'a self, stat: &'a XStat) -> &'a str {
        let own = || str::from_utf8(&stat.str_value).unwrap_or_default();
        stat.ref_value.map_or_else(own, |id| self.stat_name(id as i64))
    }

    fn stat(&self, name: &str) -> Option<&XStat> {
        self.stats.iter().find(|stat| self.stat_name(stat.metadata_id) == name)
    }

    fn number(&self, name: &str) -> Option<i64> {
        self.stat(name)?.number()
    }

    /// Takes what the plane says of the process or of its GPU.
    fn describe(&self, sink: &mut Sink) {
        let info = sink.info();
        info.pid = info.pid.or(self.number("process_id").and_then(|pid| pid.try_into().ok()));
        if let Plane::Gpu(id) = Plane::named(&self.name) {
            let name = self.stat("gpu_device_name").map(|stat| self.text(stat).into());
            let clock_mhz = self.number("clock_rate").and_then(|khz| (khz / 1000).try_into().ok());
            sink.gpus.push(Gpu { id, name, clock_mhz, ..Gpu::default() });
        }
    }
}

/// A line's fields other than its events, some of which come after those.
#[derive(Default)]
struct XLine {
    id: i64,
    display_id: i64,
    name: String,
    timestamp_ns: i64,
}

impl XLine {
    fn read(file: &mut ProtobufFile, mut extent: Extent) -> Result<Self> {
        let mut line = Self::default();
        while let Some(field) = file.field(&mut extent)? {
            match field {
                (1, Value::Varint(id)) => line.id = id as i64,
                (2, Value::Bytes(name)) => line.name = file.text(&name)?,
                (3, Value::Varint(ns)) => line.timestamp_ns = ns as i64,
                (10, Value::Varint(id)) => line.display_id = id as i64,
                _ => {}
            }
        }
        Ok(line)
    }

    /// The line's number in XLA's Chrome trace, which keeps 32 bits of it.
    fn shown_id(&self) -> i64 {
        i64::from(if self.display_id == 0 { self.id } else { self.display_id } as u32)
    }

    fn span_ns(&self, event: &XEvent) -> [Option<i64>; 2] {
        let rounded_ns = |ps: i64| ps.saturating_add(500).div_euclid(1000);
        let start_ns = self.timestamp_ns.checked_add(rounded_ns(event.offset_ps));
        [start_ns, start_ns.and_then(|ns| ns.checked_add(rounded_ns(event.duration_ps)))]
    }
}

/// Whether a file that begins with `start` is an `XSpace`, to judge by its first plane's name.
pub fn recognises(start: &[u8]) -> bool {
    // Passes a field's key, and the length or number after it.
    fn after(key: u8, bytes: &[u8]) -> Option<&[u8]> {
        let mut rest = bytes.strip_prefix(&[key])?;
        decode_varint(&mut rest).ok().map(|_| rest)
    }
    let after_id = after(0x0a, start).map(|plane| after(0x08, plane).unwrap_or(plane));
    after_id.and_then(|rest| after(0x12, rest)).is_some_and(|name| {
        ["/host:", "/device:", "Task Environment"].iter().any(|it| name.starts_with(it.as_bytes()))
    })
}

/// `start_ns` is when the profile began in Unix time, or 0 if that is not known.
fn read_events(
    file: &mut ProtobufFile,
    plane: &XPlane,
    start_ns: i64,
    reader: &mut xla::Reader,
    advance: &mut impl FnMut(&Extent),
    sink: &mut Sink,
) -> Result<()> {
    let mut metadata = FxHashMap::default();
    for entry in &plane.event_metadata {
        let MapEntry { key, value } = file.decode(entry)?;
        let name = if value.display_name.is_empty() { &value.name } else { &value.display_name };
        metadata.insert(key, (String::from_utf8_lossy(name).into_owned(), value.stats));
    }
    let kind = Plane::named(&plane.name);
    for extent in &plane.lines {
        let mut header = XLine::read(file, extent.clone())?;
        // Unix time is the one clock that the profiles of a job's processes have in common.
        if header.timestamp_ns <= UNIX_TIMES_FROM_NS {
            header.timestamp_ns = header.timestamp_ns.saturating_add(start_ns);
        }
        if header.timestamp_ns > UNIX_TIMES_FROM_NS {
            sink.info().clock_offset_ns = Some(0);
        }
        let (line, mut rest) =
            (Line::new(&kind, header.shown_id(), &header.name, sink), extent.clone());
        while let Some(field) = file.field(&mut rest)? {
            let (4, Value::Bytes(event)) = field else { continue };
            advance(&event);
            let event: XEvent = file.decode(&event)?;
            let Some((name, shared)) = metadata.get(&event.metadata_id) else {
                sink.omissions.add(Reason::UnreadRecord, "events with no name", 1);
                continue;
            };
            if event.num_occurrences.is_some() {
                sink.omissions.add(Reason::UnreadRecord, "sums of events", 1);
                continue;
            }
            let mut stats = Stats::default();
            for stat in shared.iter().chain(&event.stats) {
                stats.set(plane.stat_name(stat.metadata_id), plane.text(stat), stat.number());
            }
            reader.add(&line, name, header.span_ns(&event), &stats, sink);
        }
    }
    Ok(())
}

/// Finds the planes that are whole, and takes the host's name and the profiler's own complaints.
fn read_space(file: &mut ProtobufFile, planes: &mut Vec<XPlane>, sink: &mut Sink) -> Result<()> {
    let mut space = 0..file.length;
    while let Some(field) = file.field(&mut space)? {
        match field {
            (1, Value::Bytes(plane)) => planes.push(XPlane::read(file, plane)?),
            (2 | 3, Value::Bytes(complaint)) => {
                sink.warn(format!("XLA's profiler said: {}", file.text(&complaint)?));
            }
            (4, Value::Bytes(host)) => sink.info().host = file.text(&host)?,
            _ => {}
        }
    }
    Ok(())
}

pub fn read(path: &Path, progress: Progress, sink: &mut Sink) -> Result<()> {
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    if file_name.ends_with(".gz") {
        return Err(Problem::new(
            "XPlane cannot be read while it is gzipped; unpack it with gunzip",
        ));
    }
    if let Some(host) = file_name.strip_suffix(".xplane.pb") {
        sink.info().host = host.into();
    }
    let (mut file, mut planes) = (ProtobufFile::new(File::open(path)?)?, Vec::new());
    let result = read_space(&mut file, &mut planes, sink);
    planes.iter().for_each(|plane| plane.describe(sink));
    let [start_ns, stop_ns] = ["profile_start_time", "profile_stop_time"]
        .map(|name| planes.iter().find_map(|plane| plane.number(name)));
    sink.recorded_span(start_ns, stop_ns);
    let start_ns = start_ns.unwrap_or(0);
    planes.retain(|plane| !plane.lines.is_empty());
    if planes.is_empty() {
        return Err(match result {
            Ok(()) => Problem::Foreign(
                "it is an XPlane profile with no events. Profile a stretch in which the program works"
                    .into(),
            ),
            Err(Problem::CutShort) => Problem::new(
                "it is cut short or damaged within its first plane of events, whose names are at \
                the plane's end. Copy the file again from the original, as binary data",
            ),
            Err(problem) => problem,
        });
    }
    // The host's calls go first, which gives the GPUs' work its threads.
    planes.sort_by_key(|plane| !matches!(Plane::named(&plane.name), Plane::Host));
    let (mut reader, mut done, length) = (xla::Reader::default(), 0, file.length);
    let mut advance = |event: &Extent| {
        let before: u64 = done;
        done += event.end - event.start;
        if done >> 20 != before >> 20 {
            progress(done as f64 / length as f64);
        }
    };
    for plane in &planes {
        read_events(&mut file, plane, start_ns, &mut reader, &mut advance, sink)?;
    }
    reader.finish(sink);
    result
}
