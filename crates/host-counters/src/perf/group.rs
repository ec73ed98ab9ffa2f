//! Counters that the kernel schedules, and reads, as one.

use std::os::fd::{AsRawFd, OwnedFd};

use perf_event_open_sys::ioctls;

use super::Counter;
use crate::{Unavailable, own_reads};

/// The number of counters and two times precede the counts.
const HEADER_WORDS: usize = 3;

pub struct Reading<'a> {
    /// How long the group has been meant to count, in nanoseconds of its thread's CPU time.
    pub enabled: u64,
    /// How much of that it has spent on the PMU.
    pub running: u64,
    pub counts: &'a [u64],
}

pub struct Group {
    /// The first is the leader.
    pub descriptors: Vec<OwnedFd>,
    buffer: Vec<u64>,
}

impl Group {
    /// Opens them stopped, with a sample for each occurrence of those that `sampled` picks.
    pub fn open(counters: &[Counter], sampled: fn(&Counter) -> bool) -> Result<Self, Unavailable> {
        let mut descriptors = Vec::new();
        for counter in counters {
            descriptors.push(counter.open(descriptors.first(), sampled(counter))?);
        }
        Ok(Self { descriptors, buffer: vec![0; HEADER_WORDS + counters.len()] })
    }

    pub fn set_counting(&self, counting: bool) {
        let request = if counting { ioctls::ENABLE } else { ioctls::DISABLE };
        if let Some(leader) = self.descriptors.first() {
            // SAFETY: the descriptor is a perf event's.
            unsafe { request(leader.as_raw_fd(), 0) };
        }
    }

    pub fn read(&mut self) -> Option<Reading<'_>> {
        let leader = self.descriptors.first()?.as_raw_fd();
        let bytes = size_of_val(&self.buffer[..]);
        let buffer = self.buffer.as_mut_ptr().cast();
        // SAFETY: the buffer is writable for its length.
        let (length, _) = own_reads::tallied(|| unsafe { libc::read(leader, buffer, bytes) });
        let (&[_, enabled, running], counts) = self.buffer.split_first_chunk()?;
        (length? == bytes).then_some(Reading { enabled, running, counts })
    }
}
