//! Turning a journal into the JSON of PAPI 7, in memory that does not grow with its length.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};

use latchprof_region_journal::papi_json::{Document, Style, Text, key};
use latchprof_region_journal::{Measurement, Piece, Reader};

/// Regions are kept as they end, and written as they began. One that holds more than this many
/// others is found beforehand, so that no more than these wait for it.
const MOST_WAITING: u64 = 4096;

fn values<'a>(seen: &'a Measurement) -> impl Iterator<Item = Option<i64>> + 'a {
    [Some(seen.cycles), Some(seen.elapsed_ns)].into_iter().chain(seen.values())
}

/// The number of a read within a region, and its values.
type Read = (u64, Vec<Option<i64>>);

/// Writes one thread's regions.
struct Regions<'a> {
    /// The name of each of a measurement's [`values`].
    keys: &'a [&'a str],
    /// The reads so far in each open region.
    reads: BTreeMap<u64, Vec<Read>>,
}

impl Regions<'_> {
    /// Appends a region's text to `out` if it `is_wanted` and has ended, and returns whether it did.
    fn member(&mut self, seen: &Measurement, is_wanted: bool, out: &mut Vec<u8>) -> bool {
        let id = seen.mark.id;
        if seen.mark.read > 0 {
            self.reads.entry(id).or_default().push((seen.mark.read, values(seen).collect()));
            return false;
        }
        let reads = self.reads.remove(&id);
        if !is_wanted {
            return false;
        }
        let mut text = Text::region(out, Style::Papi, id, seen.name, seen.mark.parent);
        for (place, (key, value)) in self.keys.iter().zip(values(seen)).enumerate() {
            let Some(value) = value else { continue };
            let of_event = |(number, values): &Read| Some((*number, values[place]?));
            text.count(key, value, reads.as_ref().map(|reads| reads.iter().filter_map(of_event)));
        }
        text.close();
        true
    }
}

fn thread(
    reader: &Reader,
    pieces: &[Piece],
    keys: &[&str],
    document: &mut Document<impl Write>,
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

    let mut result = Ok(());
    let mut write = |member: &[u8]| {
        if result.is_ok() && !member.is_empty() {
            result = document.region(member);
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

pub fn write(mut reader: Reader, out: &mut impl Write) -> io::Result<()> {
    let mut pieces = reader.pieces(u64::MAX)?;
    pieces.sort_by_key(Piece::thread);
    let description = &reader.description;
    let mut keys = vec![key::CYCLES, key::REAL_TIME];
    keys.extend(description.events.iter().map(|event| &*event.name));
    let mut document = Document::begin(out, Style::Papi, &description.cpu, &description.events)?;
    for pieces in pieces.chunk_by(|a, b| a.thread() == b.thread()) {
        document.thread(|document| thread(&reader, pieces, &keys, document))?;
    }
    document.finish(&reader.notes, reader.lost()?)
}
