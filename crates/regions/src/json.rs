//! Turning a journal into the JSON of PAPI 7, in memory that does not grow with its length.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};

use latchprof_region_journal::{Description, Measurement, Piece, Reader};

/// Regions are kept as they end, and written as they began. One that holds more than this many
/// others is found beforehand, so that no more than these wait for it.
const MOST_WAITING: u64 = 4096;
const ALWAYS_COUNTED: [&str; 2] = ["cycles", "real_time_nsec"];

fn text(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn values<'a>(seen: &'a Measurement) -> impl Iterator<Item = Option<i64>> + 'a {
    [Some(seen.cycles), Some(seen.elapsed_ns)].into_iter().chain(seen.values())
}

/// Its number, and its values.
type Read = (u64, Vec<Option<i64>>);

/// Writes one thread's regions.
struct Regions<'a> {
    /// Each event's key, ready to write.
    keys: &'a [String],
    /// For each open region.
    reads: BTreeMap<u64, Vec<Read>>,
}

impl Regions<'_> {
    /// A region's member of the JSON, once it has ended.
    fn member(&mut self, seen: &Measurement, is_wanted: bool, out: &mut Vec<u8>) -> bool {
        let (id, mut number) = (seen.mark.id, itoa::Buffer::new());
        if seen.mark.read > 0 {
            self.reads.entry(id).or_default().push((seen.mark.read, values(seen).collect()));
            return false;
        }
        let reads = self.reads.remove(&id);
        if !is_wanted {
            return false;
        }
        let mut put = |out: &mut Vec<u8>, before: &str, value: i64| {
            [before, "\"", number.format(value), "\""]
                .iter()
                .for_each(|part| out.extend(part.as_bytes()));
        };
        put(out, "\n        ", id as i64);
        out.extend(b":{\n          \"name\":");
        let _ = serde_json::to_writer(&mut *out, seen.name);
        put(out, ",\n          \"parent_region_id\":", seen.mark.parent.map_or(-1, |id| id as i64));
        for (place, (key, value)) in self.keys.iter().zip(values(seen)).enumerate() {
            match (value, &reads) {
                (None, _) => {}
                (Some(value), None) => put(out, key, value),
                (Some(value), Some(reads)) => {
                    put(out, &format!("{key}{{\n            \"region_value\":"), value);
                    for (read, value) in
                        reads.iter().filter_map(|(read, all)| Some((read, all[place]?)))
                    {
                        put(out, &format!(",\n            \"read_{read}\":"), value);
                    }
                    out.extend(b"\n          }");
                }
            }
        }
        out.extend(b"\n        }");
        true
    }
}

fn thread(
    reader: &Reader,
    pieces: &[Piece],
    keys: &[String],
    out: &mut impl Write,
) -> io::Result<()> {
    let mut regions = Regions { keys, reads: BTreeMap::new() };
    let (mut early, mut newest) = (BTreeMap::new(), 0);
    let is_large = |id: u64, newest: &mut u64| {
        *newest = id.max(*newest);
        *newest - id >= MOST_WAITING
    };
    for piece in pieces {
        reader.read(piece, |seen| {
            let (is_wanted, mut member) = (is_large(seen.mark.id, &mut newest), Vec::new());
            if regions.member(seen, is_wanted, &mut member) {
                early.insert(seen.mark.id, member);
            }
        })?;
    }

    let (mut result, mut separator) = (Ok(()), "");
    let mut write = |member: &[u8]| {
        if result.is_ok() && !member.is_empty() {
            result = out
                .write_all(std::mem::replace(&mut separator, ",").as_bytes())
                .and(out.write_all(member));
        }
    };
    // The members from `first` on. An empty one is early, still open, or never ended.
    let (mut waiting, mut first) = (VecDeque::<Vec<u8>>::new(), 0);
    let mut write_below = |end: u64, waiting: &mut VecDeque<Vec<u8>>, first: &mut u64| {
        let mut spare = Vec::new();
        while *first < end {
            spare = waiting.pop_front().unwrap_or_default();
            write(early.remove(first).as_ref().unwrap_or(&spare));
            *first += 1;
        }
        spare.clear();
        spare
    };
    (regions.reads, newest) = (BTreeMap::new(), 0);
    for piece in pieces {
        reader.read(piece, |seen| {
            let is_wanted = !is_large(seen.mark.id, &mut newest);
            let end = (newest + 1).saturating_sub(MOST_WAITING);
            let mut member = write_below(end, &mut waiting, &mut first);
            if regions.member(seen, is_wanted, &mut member) {
                let place = (seen.mark.id - first) as usize;
                waiting.resize_with(waiting.len().max(place + 1), Vec::new);
                waiting[place] = member;
            }
        })?;
    }
    write_below(newest + 1, &mut waiting, &mut first);
    result
}

fn opening(Description { cpu, events, .. }: &Description) -> String {
    let definitions = events.iter().map(|event| {
        format!(
            "\n    {}:{{\n      \"component\":{},\n      \"type\":\"{}\"\n    }}",
            text(&event.name),
            text(&event.component),
            if event.instant { "instant" } else { "delta" }
        )
    });
    format!(
        "{{\n  \"papi_version\":\"7.2.0.0\",\n  \"cpu_info\":{},\n  \"max_cpu_rate_mhz\":\"{}\",\n  \
        \"min_cpu_rate_mhz\":\"{}\",\n  \"event_definitions\":{{{}\n  }},\n  \"threads\":{{",
        text(&cpu.name),
        cpu.max_mhz,
        cpu.min_mhz,
        definitions.collect::<Vec<_>>().join(",")
    )
}

/// PAPI has no key for warnings, and its script passes over ours.
pub fn write(mut reader: Reader, out: &mut impl Write) -> io::Result<()> {
    let mut pieces = reader.pieces(u64::MAX)?;
    pieces.sort_by_key(Piece::thread);
    let events = reader.description.events.iter().map(|event| &*event.name);
    let keys: Vec<_> = ALWAYS_COUNTED
        .into_iter()
        .chain(events)
        .map(|key| format!(",\n          {}:", text(key)))
        .collect();
    out.write_all(opening(&reader.description).as_bytes())?;
    for (number, pieces) in pieces.chunk_by(|a, b| a.thread() == b.thread()).enumerate() {
        let separator = if number == 0 { "" } else { "," };
        write!(out, "{separator}\n    \"{number}\":{{\n      \"regions\":{{")?;
        thread(&reader, pieces, &keys, out)?;
        out.write_all(b"\n      }\n    }")?;
    }
    out.write_all(b"\n  }")?;
    if !reader.notes.is_empty() {
        write!(out, ",\n  \"latchprof_warnings\":{}", serde_json::to_string(&reader.notes)?)?;
    }
    if let lost @ 1.. = reader.lost()? {
        write!(out, ",\n  \"latchprof_lost\":\"{lost}\"")?;
    }
    out.write_all(b"\n}\n")?;
    out.flush()
}
