//! The JSON of PAPI 7's high-level API. A program's journal becomes this when the program ends,
//! `latchprof export --to papi` writes it too, and the importer reads it by the same keys.
//!
//! ```text
//! { papi_version, cpu_info, max_cpu_rate_mhz, min_cpu_rate_mhz,
//!   event_definitions: { EVENT: { component, type } },
//!   threads: { NUMBER: { regions: { ID: { name, parent_region_id, EVENT: COUNT } } } } }
//! ```
//!
//! Every number is in quotes. A count that was also read within its region is an object:
//! `{ region_value, read_1, read_2 }`.

use std::io::{self, Write};

use crate::{Cpu, Event};

/// The keys of the JSON.
#[expect(missing_docs)]
pub mod key {
    pub const VERSION: &str = "papi_version";
    pub const CPU_NAME: &str = "cpu_info";
    pub const MAX_MHZ: &str = "max_cpu_rate_mhz";
    pub const MIN_MHZ: &str = "min_cpu_rate_mhz";
    pub const EVENTS: &str = "event_definitions";
    pub const COMPONENT: &str = "component";
    pub const TYPE: &str = "type";
    pub const THREADS: &str = "threads";
    pub const REGIONS: &str = "regions";
    pub const NAME: &str = "name";
    pub const PARENT: &str = "parent_region_id";
    pub const CYCLES: &str = "cycles";
    pub const REAL_TIME: &str = "real_time_nsec";
    pub const FINAL_VALUE: &str = "region_value";
    pub const READ_PREFIX: &str = "read_";
    /// PAPI has no keys for warnings and losses, and its script passes over these of ours.
    pub const WARNINGS: &str = "latchprof_warnings";
    pub const LOST: &str = "latchprof_lost";
    /// PAPI 6.0 has these keys. It keeps only sums, and its threads and regions are in arrays.
    pub const V6_MHZ: &str = "cpu in mhz";
    pub const V6_THREAD_ID: &str = "id";
    pub const V6_PASSES: &str = "region_count";
    pub const V6_FINAL_VALUE: &str = "total";
}

/// The type of an event whose value is its change over the region, and not a reading.
pub const DELTA: &str = "delta";

/// Where the text has white space.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// As PAPI itself writes it.
    Papi,
    /// With a space after each colon, and nothing inside an empty object.
    Pretty,
}

/// A piece of the JSON's text. Pieces can be made in any order, and written in the right one.
pub struct Text<'a> {
    bytes: &'a mut Vec<u8>,
    style: Style,
    /// How many objects are open around the next member.
    depth: usize,
    is_first_member: bool,
}

impl<'a> Text<'a> {
    /// How many objects are around a region: the document, its threads, a thread and its regions.
    const REGION_DEPTH: usize = 4;

    /// Appends the start of a region to `bytes`. Add its counts, and then [`Self::close`] it.
    pub fn region(
        bytes: &'a mut Vec<u8>,
        style: Style,
        id: u64,
        name: &str,
        parent: Option<u64>,
    ) -> Self {
        let mut text = Self { bytes, style, depth: Self::REGION_DEPTH, is_first_member: true };
        text.open(itoa::Buffer::new().format(id));
        text.string(key::NAME, name);
        text.number(key::PARENT, parent.map_or(-1, |parent| parent as i64));
        text
    }

    /// Adds an event's final value to a region, and the numbers and values of any reads within it.
    pub fn count(
        &mut self,
        event: &str,
        value: i64,
        reads: Option<impl Iterator<Item = (u64, i64)>>,
    ) {
        let Some(reads) = reads else { return self.number(event, value) };
        self.open(event);
        self.number(key::FINAL_VALUE, value);
        reads.for_each(|(read, value)| self.number(&format!("{}{read}", key::READ_PREFIX), value));
        self.close();
    }

    /// Ends the innermost open object.
    pub fn close(&mut self) {
        self.depth -= 1;
        if !self.is_first_member || self.style == Style::Papi {
            self.new_line();
        }
        self.bytes.push(b'}');
        self.is_first_member = false;
    }

    #[inline(always)]
    fn new_line(&mut self) {
        // A copy of a fixed size takes no call, so the deepest indent is written and then cut.
        let end = self.bytes.len() + 1 + 2 * self.depth;
        self.bytes.extend_from_slice(b"\n               ");
        self.bytes.truncate(end);
    }

    fn json(&mut self, value: &(impl serde::Serialize + ?Sized)) {
        // Writing text to memory cannot fail.
        let _ = serde_json::to_writer(&mut *self.bytes, value);
    }

    /// Appends a text that needs no escapes, in quotes.
    #[inline(always)]
    fn plain(&mut self, text: &str) {
        self.bytes.push(b'"');
        self.bytes.extend_from_slice(text.as_bytes());
        self.bytes.push(b'"');
    }

    /// A program waits at its exit while millions of keys are written, and serde is slow for each.
    #[inline(always)]
    fn quoted(&mut self, text: &str) {
        let needs_escape = |byte: u8| byte < b' ' || byte == b'"' || byte == b'\\';
        if text.bytes().any(needs_escape) { self.json(text) } else { self.plain(text) }
    }

    #[inline(always)]
    fn key(&mut self, key: &str) {
        if !std::mem::take(&mut self.is_first_member) {
            self.bytes.push(b',');
        }
        self.new_line();
        self.quoted(key);
        self.bytes.push(b':');
        if self.style == Style::Pretty {
            self.bytes.push(b' ');
        }
    }

    #[inline(always)]
    fn string(&mut self, key: &str, value: &str) {
        self.key(key);
        self.quoted(value);
    }

    #[inline(always)]
    fn number(&mut self, key: &str, value: impl itoa::Integer) {
        self.key(key);
        self.plain(itoa::Buffer::new().format(value));
    }

    #[inline(always)]
    fn open(&mut self, key: &str) {
        self.key(key);
        self.bytes.push(b'{');
        self.depth += 1;
        self.is_first_member = true;
    }
}

/// One process's file, which is written as its threads and regions are added.
pub struct Document<W> {
    out: W,
    style: Style,
    threads: usize,
    has_region_in_thread: bool,
}

impl<W: Write> Document<W> {
    /// Writes what `make` adds at a place within `depth` objects.
    fn write(
        &mut self,
        depth: usize,
        is_first_member: bool,
        make: impl FnOnce(&mut Text),
    ) -> io::Result<()> {
        let mut bytes = Vec::new();
        make(&mut Text { bytes: &mut bytes, style: self.style, depth, is_first_member });
        self.out.write_all(&bytes)
    }

    /// Writes all that comes before the threads.
    pub fn begin(mut out: W, style: Style, cpu: &Cpu, events: &[Event]) -> io::Result<Self> {
        out.write_all(b"{")?;
        let mut document = Self { out, style, threads: 0, has_region_in_thread: false };
        document.write(1, true, |text| {
            text.string(key::VERSION, "7.2.0.0");
            text.string(key::CPU_NAME, &cpu.name);
            text.number(key::MAX_MHZ, cpu.max_mhz);
            text.number(key::MIN_MHZ, cpu.min_mhz);
            text.open(key::EVENTS);
            for event in events {
                text.open(&event.name);
                text.string(key::COMPONENT, &event.component);
                text.string(key::TYPE, if event.instant { "instant" } else { DELTA });
                text.close();
            }
            text.close();
            text.open(key::THREADS);
        })?;
        Ok(document)
    }

    /// Writes the next thread, whose regions `add_regions` gives to [`Self::region`].
    pub fn thread(
        &mut self,
        add_regions: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        let number = self.threads;
        self.threads += 1;
        self.has_region_in_thread = false;
        self.write(2, number == 0, |text| {
            text.open(&number.to_string());
            text.open(key::REGIONS);
        })?;
        add_regions(self)?;
        self.write(Text::REGION_DEPTH, false, |text| (0..2).for_each(|_| text.close()))
    }

    /// Writes the bytes of a [`Text::region`] that has been closed.
    pub fn region(&mut self, bytes: &[u8]) -> io::Result<()> {
        if std::mem::replace(&mut self.has_region_in_thread, true) {
            self.out.write_all(b",")?;
        }
        self.out.write_all(bytes)
    }

    /// Writes all that comes after the threads. `lost` is how many records were dropped.
    pub fn finish(mut self, warnings: &[String], lost: u64) -> io::Result<()> {
        self.write(2, false, |text| {
            text.close();
            if !warnings.is_empty() {
                text.key(key::WARNINGS);
                text.json(warnings);
            }
            if lost > 0 {
                text.number(key::LOST, lost);
            }
            text.close();
        })?;
        self.out.write_all(b"\n")?;
        self.out.flush()
    }
}
