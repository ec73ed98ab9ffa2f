//! The ring buffer into which the kernel writes a perf event's records.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::budget::stack_bytes;
use super::records::{self, Record};

pub const PAGE_BYTES: usize = 4096;
/// With less room than this, a buffer may have dropped the record of a mapping or of a new thread.
const SMALL_RECORD_BYTES: usize = 512;
/// A sample without its stack.
const SAMPLE_BYTES: usize = 88;

/// What has been taken out of some buffers.
pub struct Drained {
    pub records: Vec<Record>,
    /// Later records are left where they are.
    pub until_ns: i64,
    /// From when on records other than samples may be missing.
    pub overflow_ns: Option<i64>,
}

impl Drained {
    pub fn until(until_ns: i64) -> Self {
        Self { records: Vec::new(), until_ns, overflow_ns: None }
    }
}

/// It keeps its event alive, even if the event's descriptor is closed.
pub struct Buffer {
    map: MmapRaw,
    /// When it last had records, it had no room for another sample.
    was_full: Cell<bool>,
}

impl Buffer {
    /// `bytes` is a power of two, and does not count the page that heads the buffer.
    pub fn map(event: &File, bytes: usize) -> io::Result<Self> {
        let map = MmapOptions::new().len(PAGE_BYTES + bytes).map_raw(event);
        // The kernel says EPERM when the limit on locked memory is reached.
        let map = map.map_err(|_| io::ErrorKind::OutOfMemory)?;
        Ok(Self { map, was_full: Cell::new(false) })
    }

    pub fn bytes(&self) -> usize {
        self.map.len() - PAGE_BYTES
    }

    fn sample_bytes(&self) -> usize {
        SAMPLE_BYTES + stack_bytes(self.bytes())
    }

    /// Whether it may have dropped samples that it has not told of. The kernel gives their number
    /// only with the buffer's next record, and there is none if the job has left its processor.
    pub fn may_hide_a_loss(&self) -> bool {
        self.was_full.get()
    }

    /// How soon samples that come each `period` fill a quarter of it.
    pub fn quarter_full_after(&self, period: Duration) -> Duration {
        let samples = self.bytes() / self.sample_bytes();
        period * samples as u32 / 4
    }

    /// Moves its records to `out`. `number` is its place among the processors' buffers.
    pub fn drain(&self, number: Option<usize>, out: &mut Drained) {
        let (head, start) = (self.head().load(Acquire), self.tail().load(Acquire));
        if head == start {
            return;
        }
        let (mut position, mut latest_ns, mut joined) = (start, i64::MIN, Vec::new());
        while position < head {
            let (length, time_ns) = records::length_and_time(|offset| self.word(position + offset));
            if time_ns > out.until_ns || length == 0 {
                break;
            }
            let bytes = self.slice(position, length as usize, &mut joined);
            out.records.extend(Record::parse(bytes, time_ns, number));
            (position, latest_ns) = (position + length, time_ns);
        }
        let most_used = self.head().load(Acquire) - start;
        self.tail().store(position, Release);
        self.was_full.set(most_used as usize + self.sample_bytes() > self.bytes());
        if most_used as usize + SMALL_RECORD_BYTES > self.bytes() {
            out.overflow_ns = Some(out.overflow_ns.map_or(latest_ns, |ns| ns.min(latest_ns)));
        }
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the first page holds the kernel's aligned 64-bit positions.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    fn head(&self) -> &AtomicU64 {
        self.control(std::mem::offset_of!(perf_event_mmap_page, data_head))
    }

    fn tail(&self) -> &AtomicU64 {
        self.control(std::mem::offset_of!(perf_event_mmap_page, data_tail))
    }

    /// Bytes between the tail and the head, put together in `joined` if they wrap around.
    fn slice<'a>(&'a self, position: u64, length: usize, joined: &'a mut Vec<u8>) -> &'a [u8] {
        let capacity = self.bytes();
        let start = position as usize % capacity;
        // SAFETY: the range is inside the mapping, and the kernel leaves it until the tail passes.
        let piece = |start, length| unsafe {
            std::slice::from_raw_parts(self.map.as_ptr().add(PAGE_BYTES + start), length)
        };
        if start + length <= capacity {
            return piece(start, length);
        }
        joined.clear();
        joined.extend_from_slice(piece(start, capacity - start));
        joined.extend_from_slice(piece(0, start + length - capacity));
        joined
    }

    fn word(&self, position: u64) -> u64 {
        self.slice(position, 8, &mut Vec::new())
            .first_chunk()
            .map_or(0, |word| u64::from_le_bytes(*word))
    }
}
