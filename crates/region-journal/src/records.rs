//! The records in a block or a tail. Each block can be read alone.
//!
//! A record is LEB128 numbers, and the first is `number:.. | tag:2`. A signed one, marked ±, is in
//! zigzag form, and is relative to the record before where it is marked Δ.
//!
//! | tag | number | then |
//! |---|---|---|
//! | end | its name's | Δid, id less the parent's or 0, Δbegin, ticks, and for each event Δreading at begin and ±change |
//! | read | likewise | the same, with the read's number in place of the parent |
//! | name | its length | its bytes. Names are numbered from 0 in each block. |
//! | anchor | 0 | ticks and nanoseconds |
//! | anchor | 1 | the end of the last region's next sibling, with no events: its name in one byte, and Δbegin and ticks in three each |

use crate::clock::{Anchor, Clock};
use crate::varint::{take_number, take_signed};
use crate::{Description, MISSING};

const END: u64 = 0;
const READ: u64 = 1;
const NAME: u64 = 2;
const ANCHOR: u64 = 3;
const SIBLING: u64 = 1 << 2 | ANCHOR;
const NUMBER_BYTES: usize = 10;

/// The end of a region, or a read within it, as its thread saw it.
#[derive(Clone, Copy)]
pub struct Mark<'a> {
    /// Counts the thread's regions from 0, as they begin.
    pub id: u64,
    /// The id of the region around this one. A read has none.
    pub parent: Option<u64>,
    /// Which read this is, from 1, or 0 for the end.
    pub read: u64,
    /// When the region began, on the journal's clock.
    pub begin: u64,
    /// When the region ended or was read, on the journal's clock.
    pub now: u64,
    /// Each event's reading when the region began.
    pub at_begin: &'a [i64],
    /// Each event's reading at `now`.
    pub readings: &'a [i64],
}

/// A [`Mark`] as a reader sees it.
pub struct Measurement<'a> {
    /// The region's name.
    pub name: &'a str,
    /// The record as its thread wrote it.
    pub mark: Mark<'a>,
    /// When the region began, on `CLOCK_BOOTTIME`.
    pub start_ns: i64,
    /// The time from the region's beginning to its end, or to the read.
    pub elapsed_ns: i64,
    /// The elapsed time in cycles of the processor's nominal clock.
    pub cycles: i64,
    description: &'a Description,
}

impl Measurement<'_> {
    /// For each event: its change, or its reading if it is instant.
    pub fn values(&self) -> impl Iterator<Item = Option<i64>> {
        let readings = self.mark.at_begin.iter().zip(self.mark.readings);
        self.description.events.iter().zip(readings).map(|(event, (&then, &now))| {
            let base = if event.instant { 0 } else { then };
            (base != MISSING && now != MISSING).then(|| now.wrapping_sub(base))
        })
    }
}

/// What the next record is relative to.
#[derive(Default)]
pub struct Last {
    id: u64,
    /// As the last record that stated it has it.
    parent: Option<u64>,
    begin: u64,
    at_begin: Vec<i64>,
}

impl Last {
    pub fn reset(&mut self, events: usize) {
        (self.id, self.parent, self.begin) = (0, None, 0);
        self.at_begin.clear();
        self.at_begin.resize(events, 0);
    }
}

/// The most that a mark takes.
pub fn mark_bytes(events: usize) -> usize {
    (5 + 2 * events) * NUMBER_BYTES
}

/// The most that a name and an anchor take.
pub fn preface_bytes(name: &[u8]) -> usize {
    name.len() + 4 * NUMBER_BYTES
}

pub struct Encoder<'a> {
    pub bytes: &'a mut [u8],
    pub used: usize,
}

impl Encoder<'_> {
    #[inline(always)]
    fn put(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.bytes[self.used] = number as u8 | 0x80;
            (self.used, number) = (self.used + 1, number >> 7);
        }
        self.bytes[self.used] = number as u8;
        self.used += 1;
    }

    #[inline(always)]
    fn put_signed(&mut self, number: i64) {
        self.put((number << 1 ^ number >> 63) as u64);
    }

    pub fn name(&mut self, name: &[u8]) {
        self.put((name.len() as u64) << 2 | NAME);
        self.bytes[self.used..][..name.len()].copy_from_slice(name);
        self.used += name.len();
    }

    pub fn anchor(&mut self, Anchor { ticks, ns }: Anchor) {
        [ANCHOR, ticks, ns].into_iter().for_each(|number| self.put(number));
    }

    /// The usual case of a tight loop takes one store.
    #[inline(always)]
    pub fn mark(&mut self, name: u32, mark: &Mark, last: &mut Last) {
        let (gap, ticks) = (mark.begin.wrapping_sub(last.begin), mark.now.wrapping_sub(mark.begin));
        let is_next =
            mark.read == 0 && mark.id == last.id.wrapping_add(1) && mark.parent == last.parent;
        if !(is_next && mark.readings.is_empty() && name < 1 << 8 && (gap | ticks) < 1 << 24) {
            return self.any_mark(name, &{ *mark }, last);
        }
        let word = SIBLING | u64::from(name) << 8 | gap << 16 | ticks << 40;
        self.bytes[self.used..][..8].copy_from_slice(&word.to_le_bytes());
        (self.used, last.id, last.begin) = (self.used + 8, mark.id, mark.begin);
    }

    #[inline(never)]
    fn any_mark(&mut self, name: u32, mark: &Mark, last: &mut Last) {
        let (tag, link) = match mark.read {
            0 => (END, mark.parent.map_or(0, |parent| mark.id - parent)),
            read => (READ, read),
        };
        self.put(u64::from(name) << 2 | tag);
        self.put_signed(mark.id.wrapping_sub(last.id) as i64);
        self.put(link);
        self.put_signed(mark.begin.wrapping_sub(last.begin) as i64);
        self.put(mark.now.saturating_sub(mark.begin));
        (last.id, last.begin) = (mark.id, mark.begin);
        last.parent = mark.parent.filter(|_| mark.read == 0);
        for ((last, &then), &now) in last.at_begin.iter_mut().zip(mark.at_begin).zip(mark.readings)
        {
            self.put_signed(then.wrapping_sub(std::mem::replace(last, then)));
            self.put_signed(now.wrapping_sub(then));
        }
    }
}

#[inline]
/// Shows `each` the marks that end after `skip` bytes. `None` if the records are damaged.
pub fn decode(
    all: &[u8],
    skip: usize,
    description: &Description,
    mut each: impl FnMut(&Measurement),
) -> Option<()> {
    let (mut last, mut names, rest) = (Last::default(), Vec::new(), &mut &*all);
    last.reset(description.events.len());
    let (mut readings, mut scale) = (last.at_begin.clone(), None);
    while !rest.is_empty() {
        let first = take_number(rest)?;
        let (mut number, tag) = ((first >> 2) as usize, first & 3);
        if tag == NAME {
            names.push(String::from_utf8_lossy(rest.split_off(..number)?));
            continue;
        } else if first == ANCHOR {
            let now = Anchor { ticks: take_number(rest)?, ns: take_number(rest)? };
            let start = description.start;
            let ticks = now.ticks.wrapping_sub(start.ticks).max(1);
            scale = Some((now, now.ns.wrapping_sub(start.ns) as f64 / ticks as f64));
            continue;
        }
        let (ticks, read) = if first == SIBLING {
            let &[name, a, b, c, d, e, f] = rest.split_off(..7)? else { return None };
            (number, last.id) = (name.into(), last.id.wrapping_add(1));
            last.begin = last.begin.wrapping_add(u32::from_le_bytes([a, b, c, 0]).into());
            (u32::from_le_bytes([d, e, f, 0]).into(), 0)
        } else {
            last.id = last.id.wrapping_add_signed(take_signed(rest)?);
            let link = take_number(rest)?;
            last.parent =
                if tag == END && link > 0 { Some(last.id.checked_sub(link)?) } else { None };
            last.begin = last.begin.wrapping_add_signed(take_signed(rest)?);
            (take_number(rest)?, if tag == READ { link } else { 0 })
        };
        for (then, now) in last.at_begin.iter_mut().zip(&mut readings) {
            *then = then.wrapping_add(take_signed(rest)?);
            *now = then.wrapping_add(take_signed(rest)?);
        }
        let (anchor, ns_per_tick) = scale?;
        let in_ns = |ticks: f64| (ticks * ns_per_tick).round() as i64;
        let mark = Mark {
            id: last.id,
            parent: last.parent,
            read,
            begin: last.begin,
            now: last.begin.wrapping_add(ticks),
            at_begin: &last.at_begin,
            readings: &readings,
        };
        let since_anchor = in_ns(last.begin.wrapping_sub(anchor.ticks) as i64 as f64);
        let cycles = match description.clock {
            Clock::Tsc => ticks as i64,
            Clock::Boottime => (ticks as f64 * description.cpu.max_mhz as f64 / 1000.0) as i64,
        };
        let start_ns = (anchor.ns as i64).saturating_add(since_anchor);
        let elapsed_ns = in_ns(ticks as f64);
        let name = names.get(number)?;
        if all.len() - rest.len() > skip {
            each(&Measurement { name, mark, start_ns, elapsed_ns, cycles, description });
        }
    }
    Some(())
}
