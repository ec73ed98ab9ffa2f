//! The rows for what a program's region journal holds.

use std::io;
use std::ops::Range;

use latchprof_region_journal::papi_json::key;
use latchprof_region_journal::{MISSING, Measurement, Piece, Reader};
use rustc_hash::FxHashMap;

use crate::tables::{Region, RegionValue, TableRow};
use crate::{Cpu, Event, MemoryPart, PartWriter};

/// A region's id is its thread's number in the part, and then its own.
const ID_BITS: u32 = 40;

/// Where rows go.
pub trait Rows {
    /// The writer that has the part's description and names.
    fn writer(&mut self) -> &mut PartWriter;

    /// Adds a row.
    fn add(&mut self, row: impl TableRow);
}

impl Rows for PartWriter {
    fn writer(&mut self) -> &mut PartWriter {
        self
    }

    fn add(&mut self, row: impl TableRow) {
        self.push(row);
    }
}

impl Rows for MemoryPart {
    fn writer(&mut self) -> &mut PartWriter {
        &mut self.writer
    }

    fn add(&mut self, row: impl TableRow) {
        self.push(row);
    }
}

struct Thread {
    /// The id of the thread's first region.
    base: i64,
    /// The thread's id in the part.
    id: Option<i64>,
    /// For each open region, innermost last: its id, and the time that its children span.
    spans: Vec<(u64, Range<i64>)>,
}

impl Thread {
    /// The clocks' relation is known better as time passes, which must not put a region's children
    /// outside it.
    fn span(&mut self, seen: &Measurement) -> Range<i64> {
        let joined = |a: &Range<i64>, b: &Range<i64>| a.start.min(b.start)..a.end.max(b.end);
        let mut span = seen.start_ns..seen.start_ns.saturating_add(seen.elapsed_ns);
        while let Some((id, children)) = self.spans.pop_if(|(id, _)| *id >= seen.mark.id) {
            if id == seen.mark.id {
                span = joined(&span, &children);
            }
        }
        match (self.spans.last_mut(), seen.mark.parent) {
            (Some((id, siblings)), Some(parent)) if *id == parent => {
                *siblings = joined(siblings, &span)
            }
            (_, parent) => self.spans.extend(parent.map(|parent| (parent, span.clone()))),
        }
        span
    }
}

/// Turns one region journal into rows of `regions` and `region_values`.
pub struct RegionRows {
    /// The journal that the rows come from.
    pub reader: Reader,
    /// Regions that are not wholly within these times are left out.
    pub window_ns: Range<i64>,
    threads: FxHashMap<(u32, u32), Thread>,
}

impl RegionRows {
    /// Begins to read a journal, and describes its process to `writer`.
    pub fn new(reader: Reader, writer: &mut PartWriter) -> Self {
        let (process, info) = (&reader.description, &mut writer.info);
        let known = |mhz| Some(mhz).filter(|&mhz| mhz > 0);
        let (max_mhz, min_mhz) = (known(process.cpu.max_mhz), known(process.cpu.min_mhz));
        info.cpu = Cpu { name: Some(process.cpu.name.clone()), max_mhz, min_mhz };
        info.rank = info.rank.or(process.rank);
        for event in &process.events {
            let (name, component) = (event.name.clone(), Some(event.component.clone()));
            let event = Event { name, component, instant: event.instant };
            info.events.extend((!info.events.contains(&event)).then_some(event));
        }
        Self { reader, window_ns: i64::MIN..i64::MAX, threads: FxHashMap::default() }
    }

    /// Adds a piece, and returns how many regions it had. `new_thread` is given the id that a
    /// thread has in its process. It returns a number that no thread of the part has had, and the
    /// thread's id in the part.
    pub fn add(
        &mut self,
        piece: &Piece,
        rows: &mut impl Rows,
        new_thread: impl FnOnce(u32) -> (u32, Option<i64>),
    ) -> io::Result<u64> {
        let thread = self.threads.entry(piece.thread()).or_insert_with(|| {
            let (number, id) = new_thread(piece.thread().0);
            Thread { base: i64::from(number) << ID_BITS, id, spans: Vec::new() }
        });
        let base = thread.base;
        let [cycles, real_time] =
            [key::CYCLES, key::REAL_TIME].map(|name| rows.writer().name(name));
        let events = self.reader.description.events.iter();
        let events: Vec<_> = events.map(|event| rows.writer().name(&event.name)).collect();
        let mut count = 0;
        self.reader.read(piece, |seen| {
            let is_late = seen.start_ns.saturating_add(seen.elapsed_ns) > self.window_ns.end;
            if seen.start_ns < self.window_ns.start || is_late {
                return;
            }
            let mark = &seen.mark;
            let id = |in_thread: u64| base.wrapping_add(in_thread as i64);
            let (name, region_id) = (rows.writer().name(seen.name), id(mark.id));
            let read = (mark.read > 0).then_some(mark.read as i64);
            let mut add =
                |event, read, value| rows.add(RegionValue { name, region_id, event, read, value });
            add(cycles, read, seen.cycles);
            if read.is_some() {
                add(real_time, read, seen.elapsed_ns);
            }
            for ((&event, value), &at_begin) in events.iter().zip(seen.values()).zip(mark.at_begin)
            {
                value.into_iter().for_each(|value| add(event, read, value));
                if read.is_none() && at_begin != MISSING {
                    add(event, Some(0), at_begin);
                }
            }
            if read.is_none() {
                let span = thread.span(seen);
                count += 1;
                rows.add(Region {
                    name,
                    start_ns: Some(span.start),
                    duration_ns: span.end.saturating_sub(span.start),
                    thread: thread.id,
                    region_id: Some(region_id),
                    parent_id: mark.parent.map(id),
                    ..Default::default()
                });
            }
        })?;
        Ok(count)
    }

    /// Hands on the program's warnings.
    pub fn pass_warnings(&mut self, writer: &mut PartWriter) {
        self.reader.notes.drain(..).for_each(|note| writer.warn(note));
    }
}
