//! What the agent tells the recorder, and how each event is laid out in words.
//!
//! An event's first word is `sequence:40 | small:16 | tag:8`. The tag fixes what follows.

use core::sync::atomic::Ordering::Relaxed;

use crate::Ring;

const SEQUENCE_BITS: u32 = 40;
const SEQUENCE_MASK: u64 = (1 << SEQUENCE_BITS) - 1;

/// Longer names are cut, so that one always fits the smallest ring.
const MAX_NAME_BYTES: usize = u16::MAX as usize;

/// The name that stands for all the kernels of one launch of a HIP graph.
pub const GRAPH_LAUNCH_NAME: &str = "(HIP graph)";

mod tag {
    pub const THREAD: u8 = 1;
    pub const CALL: u8 = 2;
    pub const LAUNCH: u8 = 3;
    pub const COPY_REQUEST: u8 = 4;
    pub const NAME: u8 = 5;
    pub const KERNEL: u8 = 6;
    pub const COPY: u8 = 7;
    pub const ENTER: u8 = 8;
    pub const JUMP: u8 = 9;
    pub const LEAVE: u8 = 10;
    pub const PUSH: u8 = 11;
    pub const POP: u8 = 12;
    pub const START: u8 = 13;
    pub const STOP: u8 = 14;
    pub const MARK: u8 = 15;
    pub const REPORTED: u8 = 16;
    pub const QUEUED: u8 = 17;
}

/// Ties GPU work to the call that caused it: a ring's number and a count of that ring's calls, so
/// that threads share no counter. Zero means that no traced call did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Correlation(pub u64);

impl Correlation {
    /// The id of call number `sequence` on `ring`.
    #[inline]
    pub fn new(ring: usize, sequence: u64) -> Self {
        Self((ring as u64 + 1) << SEQUENCE_BITS | sequence & SEQUENCE_MASK)
    }

    /// The ring on which the call was made.
    pub fn ring(self) -> Option<usize> {
        ((self.0 >> SEQUENCE_BITS) as usize).checked_sub(1)
    }

    /// The call's place on that ring.
    #[inline]
    pub fn sequence(self) -> u64 {
        self.0 & SEQUENCE_MASK
    }
}

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Direction {
    /// Neither the call nor the runtime said.
    Unknown,
    HostToHost,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    /// Memory set to a value.
    Fill,
}

impl Direction {
    pub(crate) fn from_code(code: u16) -> Self {
        match code {
            1 => Self::HostToHost,
            2 => Self::HostToDevice,
            3 => Self::DeviceToHost,
            4 => Self::DeviceToDevice,
            5 => Self::Fill,
            _ => Self::Unknown,
        }
    }
}

/// The sizes that a launch call asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchSize {
    /// Work-items in each dimension.
    pub grid: [u64; 3],
    /// Work-items in a workgroup.
    pub workgroup: [u32; 3],
    /// Shared memory beyond what the kernel declares.
    pub dynamic_lds_bytes: u32,
}

/// What kernels and copies have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuWork {
    /// The call that caused it.
    pub correlation: Correlation,
    /// Nanoseconds of `CLOCK_BOOTTIME`.
    pub begin_ns: u64,
    /// On the same clock.
    pub end_ns: u64,
    /// The driver's number for the GPU.
    pub gpu: u32,
    /// The runtime's number for the queue.
    pub queue: u64,
}

/// What a program says of its own progress. An earlier event on the ring gave the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Marker {
    /// Opens a range inside `depth` others of its thread.
    Push { depth: u32, name_key: u64 },
    /// Closes the one that was opened at `depth`.
    Pop { depth: u32 },
    /// Opens a range that any thread may close.
    Start { id: u64, name_key: u64 },
    /// Closes it.
    Stop { id: u64 },
    /// A moment.
    Mark { name_key: u64 },
}

/// One entry in a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Event<'a> {
    /// Calls from `sequence` on are made by thread `tid`, as the target numbers its threads.
    Thread { tid: u32, sequence: u64 },
    /// A finished call, timed on the arena's [`Clock`](crate::Clock).
    Call { operation: u16, sequence: u64, begin: u64, end: u64 },
    /// A call is about to launch a kernel.
    Launch { sequence: u64, size: LaunchSize },
    /// A call has queued the kernel with this name, which the runtime has yet to report.
    Queued { sequence: u64, name_key: u64 },
    /// A call is about to copy, and says which way and how much.
    CopyRequest { sequence: u64, direction: Direction, bytes: u64 },
    /// Gives `key` a meaning: the first `length` bytes of `words`.
    Name { key: u64, length: u16, words: &'a [u64] },
    /// A finished kernel. An earlier event on this ring gave its name. If it `is_batched`, the
    /// runtime took the name and the times from two lists of a graph's, which may not match.
    Kernel { work: GpuWork, name_key: u64, is_batched: bool },
    /// A finished copy.
    Copy { work: GpuWork, direction: Direction, bytes: u64 },
    /// A rebound function begins, with its return address at `frame`. If it `is_jumped_to`, the
    /// function that had the frame ends when this one does.
    Enter { function: u16, sequence: u64, frame: u32, is_jumped_to: bool, time: u64 },
    /// The function with this frame has returned.
    Leave { frame: u32, time: u64 },
    /// Timed like a call.
    Marker { marker: Marker, time: u64 },
    /// The words of a [`Reported`](crate::Reported).
    Reported { words: &'a [u64] },
}

#[inline]
fn first_word(tag: u8, small: u16, sequence: u64) -> u64 {
    u64::from(tag) | u64::from(small) << 8 | sequence << 24
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

fn name_words(name: &[u8]) -> impl Iterator<Item = u64> {
    let (whole, rest) = name.as_chunks::<8>();
    let last = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    whole.iter().map(|&bytes| u64::from_le_bytes(bytes)).chain((!rest.is_empty()).then_some(last))
}

/// A hash that stands for a name, never 0. The address of a name will not do: HIP passes the names
/// of a graph's kernels in temporary strings.
pub fn name_key(name: &[u8]) -> u64 {
    let mix = |state: u64, word: u64| {
        let product = u128::from(state ^ word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    name_words(name).fold(mix(1 << 63, name.len() as u64), mix).max(1)
}

impl Ring<'_> {
    #[inline]
    fn push_words<const N: usize>(&self, words: [u64; N]) -> bool {
        self.push(N, words)
    }

    fn push_work(&self, tag: u8, small: u16, work: GpuWork, last: u64) -> bool {
        let GpuWork { correlation, begin_ns, end_ns, gpu, queue } = work;
        let first = first_word(tag, small, gpu.into());
        self.push_words([first, correlation.0, begin_ns, end_ns, queue, last])
    }

    /// Appends an [`Event::Name`] made from `name`'s bytes.
    pub fn push_name(&self, key: u64, name: &[u8]) -> bool {
        let name = name.get(..MAX_NAME_BYTES).unwrap_or(name);
        let start = [first_word(tag::NAME, name.len() as u16, 0), key];
        self.push(2 + name.len().div_ceil(8), start.into_iter().chain(name_words(name)))
    }

    /// The same, unless the ring has carried it lately. Returns whether the recorder has it.
    #[inline]
    pub fn push_name_once(&self, key: u64, name: &[u8]) -> bool {
        let Some(sent) = self.sent_name(key) else { return false };
        if sent.load(Relaxed) != key && self.push_name(key, name) {
            sent.store(key, Relaxed);
        }
        sent.load(Relaxed) == key
    }

    /// Appends `event`, or returns false if there is no room.
    #[inline(always)]
    pub fn push_event(&self, event: Event) -> bool {
        match event {
            Event::Thread { tid, sequence } => {
                self.push_words([first_word(tag::THREAD, 0, sequence), tid.into()])
            }
            Event::Call { operation, sequence, begin, end } => {
                self.push_words([first_word(tag::CALL, operation, sequence), begin, end])
            }
            Event::Launch { sequence, size } => {
                let ([x, y, z], [a, b, c]) = (size.grid, size.workgroup);
                let first = first_word(tag::LAUNCH, 0, sequence);
                self.push_words([first, x, y, z, pair(a, b), pair(c, size.dynamic_lds_bytes)])
            }
            Event::Queued { sequence, name_key } => {
                self.push_words([first_word(tag::QUEUED, 0, sequence), name_key])
            }
            Event::CopyRequest { sequence, direction, bytes } => {
                self.push_words([first_word(tag::COPY_REQUEST, direction as u16, sequence), bytes])
            }
            Event::Name { key, length, words } => {
                let start = [first_word(tag::NAME, length, 0), key];
                self.push(2 + words.len(), start.into_iter().chain(words.iter().copied()))
            }
            Event::Kernel { work, name_key, is_batched } => {
                self.push_work(tag::KERNEL, is_batched.into(), work, name_key)
            }
            Event::Copy { work, direction, bytes } => {
                self.push_work(tag::COPY, direction as u16, work, bytes)
            }
            Event::Enter { function, sequence, frame, is_jumped_to, time } => {
                let tag = if is_jumped_to { tag::JUMP } else { tag::ENTER };
                self.push_words([first_word(tag, function, sequence), frame.into(), time])
            }
            Event::Leave { frame, time } => {
                self.push_words([first_word(tag::LEAVE, 0, frame.into()), time])
            }
            Event::Reported { words } => {
                let first = first_word(tag::REPORTED, words.len() as u16, 0);
                self.push(1 + words.len(), [first].into_iter().chain(words.iter().copied()))
            }
            Event::Marker { marker, time } => {
                let (tag, number, name_key) = match marker {
                    Marker::Push { depth, name_key } => (tag::PUSH, depth.into(), name_key),
                    Marker::Pop { depth } => (tag::POP, depth.into(), 0),
                    Marker::Start { id, name_key } => (tag::START, id, name_key),
                    Marker::Stop { id } => (tag::STOP, id, 0),
                    Marker::Mark { name_key } => (tag::MARK, 0, name_key),
                };
                self.push_words([first_word(tag, 0, 0), number, name_key, time])
            }
        }
    }
}

fn take<const N: usize>(words: &mut &[u64]) -> Option<[u64; N]> {
    let (taken, rest) = words.split_first_chunk()?;
    *words = rest;
    Some(*taken)
}

impl<'a> Event<'a> {
    /// Takes one event off the front of `words`. `None` if no event starts there.
    #[inline]
    pub fn decode(words: &mut &'a [u64]) -> Option<Self> {
        let [first] = take(words)?;
        let (tag, small, sequence) = (first as u8, (first >> 8) as u16, first >> 24);
        Some(match tag {
            tag::THREAD => take(words).map(|[tid]| Self::Thread { tid: tid as u32, sequence })?,
            tag::CALL => {
                let [begin, end] = take(words)?;
                Self::Call { operation: small, sequence, begin, end }
            }
            tag::LAUNCH => {
                let [x, y, z, ab, c_and_lds] = take(words)?;
                let size = LaunchSize {
                    grid: [x, y, z],
                    workgroup: [ab as u32, (ab >> 32) as u32, c_and_lds as u32],
                    dynamic_lds_bytes: (c_and_lds >> 32) as u32,
                };
                Self::Launch { sequence, size }
            }
            tag::QUEUED => take(words).map(|[name_key]| Self::Queued { sequence, name_key })?,
            tag::COPY_REQUEST => take(words).map(|[bytes]| Self::CopyRequest {
                sequence,
                direction: Direction::from_code(small),
                bytes,
            })?,
            tag::NAME => {
                let [key] = take(words)?;
                let words = words.split_off(..usize::from(small).div_ceil(8))?;
                Self::Name { key, length: small, words }
            }
            tag::KERNEL | tag::COPY => {
                let [correlation, begin_ns, end_ns, queue, last] = take(words)?;
                let (correlation, gpu) = (Correlation(correlation), sequence as u32);
                let work = GpuWork { correlation, begin_ns, end_ns, gpu, queue };
                match tag {
                    tag::KERNEL => Self::Kernel { work, name_key: last, is_batched: small != 0 },
                    _ => Self::Copy { work, direction: Direction::from_code(small), bytes: last },
                }
            }
            tag::ENTER | tag::JUMP => {
                let ([frame, time], is_jumped_to) = (take(words)?, tag == tag::JUMP);
                Self::Enter { function: small, sequence, frame: frame as u32, is_jumped_to, time }
            }
            tag::LEAVE => take(words).map(|[time]| Self::Leave { frame: sequence as u32, time })?,
            tag::REPORTED => Self::Reported { words: words.split_off(..usize::from(small))? },
            tag::PUSH..=tag::MARK => {
                let [number, name_key, time] = take(words)?;
                let marker = match tag {
                    tag::PUSH => Marker::Push { depth: number as u32, name_key },
                    tag::POP => Marker::Pop { depth: number as u32 },
                    tag::START => Marker::Start { id: number, name_key },
                    tag::STOP => Marker::Stop { id: number },
                    _ => Marker::Mark { name_key },
                };
                Self::Marker { marker, time }
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use core::ptr::NonNull;
    use std::alloc::{Layout, alloc_zeroed, dealloc};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Arena, RING_COUNT, Size};

    fn words_written(write: impl FnOnce(Ring)) -> Vec<u64> {
        let layout = Layout::from_size_align(Size::Full.bytes(), 4096).unwrap();
        let mut words = Vec::new();
        // SAFETY: the memory has an arena's size and alignment, and is freed after its last use.
        unsafe {
            let base = NonNull::new(alloc_zeroed(layout)).unwrap();
            assert!(Arena::at(base, Size::Full).ring(RING_COUNT).is_none());
            let ring = Arena::at(base, Size::Full).ring(RING_COUNT - 1).unwrap();
            write(ring);
            ring.drain(&mut words).unwrap();
            dealloc(base.as_ptr(), layout);
        }
        words
    }

    #[test]
    fn every_event_reads_back_as_written() {
        let correlation = Correlation::new(1023, 77);
        let work = GpuWork { correlation, begin_ns: 5, end_ns: u64::MAX, gpu: 9, queue: 3 };
        let size = LaunchSize { grid: [1 << 33, 2, 3], workgroup: [4, 5, 6], dynamic_lds_bytes: 7 };
        let events = [
            Event::Thread { tid: 4_000_000, sequence: SEQUENCE_MASK },
            Event::Call { operation: 1023, sequence: 8, begin: 1, end: 2 },
            Event::Launch { sequence: 9, size },
            Event::CopyRequest { sequence: 10, direction: Direction::DeviceToHost, bytes: 12 },
            Event::Name { key: 11, length: 9, words: &[1, 2] },
            Event::Kernel { work, name_key: 11, is_batched: true },
            Event::Copy { work, direction: Direction::Fill, bytes: 1 << 40 },
            Event::Enter { function: 4095, sequence: 3, frame: !0, is_jumped_to: true, time: 4 },
            Event::Leave { frame: !0, time: 5 },
            Event::Reported { words: &[3, 4] },
            Event::Marker { marker: Marker::Push { depth: 2, name_key: 11 }, time: 6 },
            Event::Marker { marker: Marker::Stop { id: u64::MAX }, time: 7 },
        ];
        let words = words_written(|ring| assert!(events.iter().all(|&e| ring.push_event(e))));
        let mut rest = &words[..];
        assert_eq!(std::iter::from_fn(|| Event::decode(&mut rest)).collect::<Vec<_>>(), events);
        assert_eq!((correlation.ring(), correlation.sequence()), (Some(1023), 77));
    }

    #[test]
    fn an_endless_name_is_cut_to_fit_the_smallest_ring() {
        let words = words_written(|ring| assert!(ring.push_name(1, &vec![b'k'; 1 << 20])));
        assert!(matches!(
            Event::decode(&mut &words[..]),
            Some(Event::Name { length: u16::MAX, .. })
        ));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn garbage_always_makes_progress(words in prop::collection::vec(0..4096_u64, 1..40)) {
            let mut rest = &words[..];
            Event::decode(&mut rest);
            prop_assert!(rest.len() < words.len());
        }
    }
}
