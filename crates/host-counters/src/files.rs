//! Events whose values are in files of /proc and /sys.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::own_reads::{self, Tally};
use crate::total::Total;
use crate::wraps::{Counter, Range};
use crate::{MISSING, Unavailable};

/// Room for /proc/self/status, in which the list of groups precedes what we want.
const BUFFER_BYTES: usize = 16 << 10;

/// Where a number is in a file.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    /// The file is one decimal number.
    Whole,
    /// The number after this label, which begins a line.
    Labelled(&'static str),
    /// Eight bytes at this offset, which are all ones where the value is unknown.
    Binary(usize),
}

impl Field {
    pub fn parse(self, content: &[u8]) -> Option<i64> {
        let decimal =
            |text: &[u8]| str::from_utf8(text).ok()?.split_ascii_whitespace().next()?.parse().ok();
        match self {
            Self::Whole => decimal(content),
            Self::Labelled(label) => {
                let mut lines = content.split(|&byte| byte == b'\n');
                decimal(lines.find_map(|line| line.strip_prefix(label.as_bytes()))?)
            }
            Self::Binary(offset) => {
                u64::from_le_bytes(*content.get(offset..)?.first_chunk()?).try_into().ok()
            }
        }
    }
}

/// The part of a number that our own reads caused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnShare {
    None,
    Calls,
    Bytes,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub path: PathBuf,
    pub field: Field,
    /// None for a gauge.
    pub total: Option<Total>,
    /// Where a total wraps, if it does.
    pub range: Option<Range>,
    /// From the file's unit to the event's: a factor and a divisor.
    pub scale: (i128, i128),
    pub own_share: OwnShare,
}

impl Source {
    pub fn gauge(path: impl Into<PathBuf>, field: Field) -> Self {
        Self {
            path: path.into(),
            field,
            total: None,
            range: None,
            scale: (1, 1),
            own_share: OwnShare::None,
        }
    }

    pub fn total(path: impl Into<PathBuf>, field: Field, range: Option<Range>) -> Self {
        Self { total: Some(Total::new()), range, ..Self::gauge(path, field) }
    }

    fn value(&mut self, reading: i64, own_tally: Tally) -> Option<i64> {
        let reading = reading.saturating_sub(match self.own_share {
            OwnShare::None => 0,
            OwnShare::Calls => own_tally.calls,
            OwnShare::Bytes => own_tally.bytes,
        });
        let value = self.total.as_mut().map_or(Some(reading), |total| total.advance(reading))?;
        (i128::from(value) * self.scale.0).checked_div(self.scale.1)?.try_into().ok()
    }
}

/// An event that is being read.
struct Reader {
    /// Its place among the values.
    place: usize,
    source: Source,
    wrapping: Option<Arc<Counter>>,
    /// What a counter that wraps had reached just before the file was read.
    earlier: i64,
}

impl Reader {
    fn new(place: usize, source: &Source) -> Self {
        let wrapping = source.range.map(|range| Counter::follow(&source.path, source.field, range));
        Self { place, source: source.clone(), wrapping, earlier: 0 }
    }

    fn value(&mut self, content: &[u8], own_tally: Tally) -> Option<i64> {
        let mut reading = self.source.field.parse(content)?;
        if let Some(counter) = &self.wrapping {
            reading = counter.unwrapped(self.earlier, reading);
        }
        self.source.value(reading, own_tally)
    }
}

/// A file, and the events in it.
struct Opened {
    file: File,
    events: Vec<Reader>,
}

/// Reads each file once for all its events.
pub struct Set {
    files: Vec<Opened>,
    buffer: Vec<u8>,
}

impl Set {
    pub fn open(events: &[(usize, &Source)]) -> Result<Self, Unavailable> {
        let mut paths: Vec<&Path> = events.iter().map(|(_, source)| &*source.path).collect();
        paths.sort_unstable();
        paths.dedup();
        let open = |path: &Path| {
            let file = File::open(path).map_err(|error| Unavailable::unreadable(path, &error))?;
            let events = events.iter().filter(|(_, source)| source.path == path);
            let events = events.map(|&(place, source)| Reader::new(place, source)).collect();
            Ok(Opened { file, events })
        };
        let files: Vec<_> = paths.into_iter().map(open).collect::<Result<_, _>>()?;
        if events.iter().any(|(_, source)| source.own_share != OwnShare::None) {
            own_reads::keep_tally();
        }
        // Not zeros, which would leave its pages to be faulted in by a later read.
        let buffer = vec![b' '; if files.is_empty() { 0 } else { BUFFER_BYTES }];
        Ok(Self { files, buffer })
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn read(&mut self, values: &mut [i64]) {
        let buffer = &mut self.buffer;
        for Opened { file, events } in &mut self.files {
            for event in events.iter_mut() {
                event.earlier = event.wrapping.as_deref().map_or(0, Counter::latest);
            }
            // SAFETY: the buffer is writable for its length.
            let (length, own_tally) = own_reads::tallied(|| unsafe {
                libc::pread(file.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len(), 0)
            });
            let content = length.and_then(|length| buffer.get(..length));
            for event in events {
                let value = content.and_then(|content| event.value(content, own_tally));
                if let Some(slot) = values.get_mut(event.place) {
                    *slot = value.unwrap_or(MISSING);
                }
            }
        }
    }
}
