//! What the agent tells the recorder, and how each event is laid out in words.
//!
//! An event's first word is `sequence:40 | small:16 | tag:8`. The tag fixes what follows.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::functions::Hit;
use crate::message::MessageEvent;
use crate::{Counts, GpuEvent, MemoryEvent, OperatorEvent, Ring};

/// Longer names are cut, so that one always fits the smallest ring.
const MAX_NAME_BYTES: usize = u16::MAX as usize;

mod tag {
    pub const THREAD: u8 = 1;
    pub const CALL: u8 = 2;
    pub const NAME: u8 = 3;
    pub const ENTER: u8 = 4;
    pub const JUMP: u8 = 5;
    pub const LEAVE: u8 = 6;
    pub const PUSH: u8 = 7;
    pub const POP: u8 = 8;
    pub const START: u8 = 9;
    pub const STOP: u8 = 10;
    pub const MARK: u8 = 11;
    pub const LABEL: u8 = 12;
    /// `small` is the event's length.
    pub const OPERATOR: u8 = 13;
    /// `small` is the event's length.
    pub const MESSAGE: u8 = 14;
    pub const MEMORY: u8 = 15;
    /// The kind of a GPU event is added to this, and `small` is its length.
    pub const GPU: u8 = 16;
    /// `small` is the event's length. It leaves room for more kinds of GPU event.
    pub const COUNTS: u8 = 64;
    /// `small` is the event's length.
    pub const HIT: u8 = 65;
    pub const RETURN: u8 = 66;
}

/// What a program says of its own progress. An earlier event on the ring gave the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Marker {
    /// Opens a range inside `depth` others of its thread.
    Push { depth: u32, name_key: u64 },
    /// Closes the range that was opened at `depth`.
    Pop { depth: u32 },
    /// Opens a range that any thread may close.
    Start { id: u64, name_key: u64 },
    /// Closes the range that was started with this `id`.
    Stop { id: u64 },
    /// Names a moment.
    Mark { name_key: u64 },
    /// Names the kernels of the thread's calls after number `sequence`. The key 0 ends that.
    Label { sequence: u64, name_key: u64 },
}

/// One entry in a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Event<'a> {
    /// Calls from `sequence` on are made by thread `tid`, as the target numbers its threads.
    Thread { tid: u32, sequence: u64 },
    /// A finished call, timed on the arena's [`Clock`](crate::Clock).
    Call { operation: u16, sequence: u64, begin: u64, end: u64 },
    /// Gives `key` a meaning: the first `length` bytes of `words`.
    Name { key: u64, length: u16, words: &'a [u64] },
    /// A rebound function begins, with its return address at `frame`. If it `is_jumped_to`, the
    /// function that had the frame ends when this one does.
    Enter { function: u16, sequence: u64, frame: u32, is_jumped_to: bool, time: u64 },
    /// The function with this frame has returned.
    Leave { frame: u32, time: u64 },
    /// A mark, or one end of a range, timed on the arena's [`Clock`](crate::Clock).
    Marker { marker: Marker, time: u64 },
    /// Something that a GPU runtime is asked to do, or has done.
    Gpu(GpuEvent),
    /// GPU memory has been taken or given back.
    Memory(MemoryEvent),
    /// A call of one of PyTorch's operators, or something that such calls refer to.
    Operator(OperatorEvent<'a>),
    /// What a call of MPI, RCCL or NCCL did, or something that such calls refer to.
    Message(MessageEvent<'a>),
    /// What a GPU's hardware counted in one launch.
    Counts(Counts<'a>),
    /// A probed function has been called.
    Hit(Hit<'a>),
    /// The probed function with this frame has returned, with these words in its two registers for results.
    Return { frame: u32, time: u64, result: [u64; 2] },
}

#[inline]
fn first_word(tag: u8, small: u16, sequence: u64) -> u64 {
    u64::from(tag) | u64::from(small) << 8 | sequence << 24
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
    #[inline(always)]
    fn push_words<const N: usize>(&self, words: [u64; N]) -> bool {
        self.push(N, words)
    }

    /// Appends an [`Event::Name`] made from `name`'s bytes.
    fn push_name(&self, key: u64, name: &[u8]) -> bool {
        let name = name.get(..MAX_NAME_BYTES).unwrap_or(name);
        let start = [first_word(tag::NAME, name.len() as u16, 0), key];
        self.push(2 + name.len().div_ceil(8), start.into_iter().chain(name_words(name)))
    }

    /// Appends `name` unless the ring has carried it lately. Returns whether the recorder has it.
    #[inline]
    pub fn push_name_once(&self, key: u64, name: &[u8]) -> bool {
        let Some(sent) = self.sent_name(key) else { return false };
        if sent.load(Relaxed) != key && self.push_name(key, name) {
            sent.store(key, Relaxed);
        }
        sent.load(Relaxed) == key
    }

    /// Appends a `hit` whose words go on with those of `stack`.
    #[inline(always)]
    pub fn push_hit(&self, hit: Hit, stack: &[AtomicU64]) -> bool {
        let (number, [frame, time, caller]) = hit.head();
        let length = 3 + hit.words.len() + stack.len();
        let head = [first_word(tag::HIT, length as u16, number), frame, time, caller];
        if stack.is_empty() {
            return self.push_parts([&head, hit.words, &[]]);
        }
        let stack = stack.iter().map(|word| word.load(Relaxed));
        self.push(1 + length, head.into_iter().chain(hit.words.iter().copied()).chain(stack))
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
            Event::Name { key, length, words } => {
                let start = [first_word(tag::NAME, length, 0), key];
                self.push(2 + words.len(), start.into_iter().chain(words.iter().copied()))
            }
            Event::Enter { function, sequence, frame, is_jumped_to, time } => {
                let tag = if is_jumped_to { tag::JUMP } else { tag::ENTER };
                self.push_words([first_word(tag, function, sequence), frame.into(), time])
            }
            Event::Leave { frame, time } => {
                self.push_words([first_word(tag::LEAVE, 0, frame.into()), time])
            }
            Event::Hit(hit) => self.push_hit(hit, &[]),
            Event::Return { frame, time, result: [integer, vector] } => {
                self.push_words([first_word(tag::RETURN, 0, frame.into()), time, integer, vector])
            }
            Event::Gpu(event) => event.encode(
                #[inline(always)]
                |kind, number, words, more| {
                    let length = (words.len() + more.len()) as u16;
                    self.push_parts([&[first_word(tag::GPU + kind, length, number)], words, more])
                },
            ),
            Event::Message(event) => event.encode(
                #[inline(always)]
                |number, words, more| {
                    let length = (words.len() + more.len()) as u16;
                    self.push_parts([&[first_word(tag::MESSAGE, length, number)], words, more])
                },
            ),
            Event::Operator(event) => event.encode(
                #[inline(always)]
                |number, words, more| {
                    let length = (words.len() + more.len()) as u16;
                    self.push_parts([&[first_word(tag::OPERATOR, length, number)], words, more])
                },
            ),
            Event::Counts(counts) => {
                let (number, word) = counts.encode();
                let first = first_word(tag::COUNTS, 1 + counts.values.len() as u16, number);
                self.push_parts([&[first], &[word], counts.values])
            }
            Event::Memory(event) => {
                let words = [first_word(tag::MEMORY, 0, 0)].into_iter().chain(event.encode());
                self.push(1 + MemoryEvent::WORDS, words)
            }
            Event::Marker { marker, time } => {
                let (tag, number, name_key) = match marker {
                    Marker::Push { depth, name_key } => (tag::PUSH, depth.into(), name_key),
                    Marker::Pop { depth } => (tag::POP, depth.into(), 0),
                    Marker::Start { id, name_key } => (tag::START, id, name_key),
                    Marker::Stop { id } => (tag::STOP, id, 0),
                    Marker::Mark { name_key } => (tag::MARK, 0, name_key),
                    Marker::Label { sequence, name_key } => (tag::LABEL, sequence, name_key),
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
            tag::NAME => {
                let [key] = take(words)?;
                let words = words.split_off(..usize::from(small).div_ceil(8))?;
                Self::Name { key, length: small, words }
            }
            tag::ENTER | tag::JUMP => {
                let [frame, time] = take(words)?;
                let is_jumped_to = tag == tag::JUMP;
                Self::Enter { function: small, sequence, frame: frame as u32, is_jumped_to, time }
            }
            tag::LEAVE => take(words).map(|[time]| Self::Leave { frame: sequence as u32, time })?,
            tag::MEMORY => Self::Memory(MemoryEvent::decode(take(words)?)?),
            tag::MESSAGE => {
                let words = words.split_off(..usize::from(small))?;
                Self::Message(MessageEvent::decode(sequence, words)?)
            }
            tag::OPERATOR => {
                let words = words.split_off(..usize::from(small))?;
                Self::Operator(OperatorEvent::decode(sequence, words)?)
            }
            tag::COUNTS => {
                Self::Counts(Counts::decode(sequence, words.split_off(..usize::from(small))?)?)
            }
            tag::HIT => Self::Hit(Hit::decode(sequence, words.split_off(..usize::from(small))?)?),
            tag::RETURN => {
                let [time, result @ ..] = take::<3>(words)?;
                Self::Return { frame: sequence as u32, time, result }
            }
            tag::GPU.. => {
                let words = words.split_off(..usize::from(small))?;
                Self::Gpu(GpuEvent::decode(tag - tag::GPU, sequence, words)?)
            }
            tag::PUSH..=tag::LABEL => {
                let [number, name_key, time] = take(words)?;
                let marker = match tag {
                    tag::PUSH => Marker::Push { depth: number as u32, name_key },
                    tag::POP => Marker::Pop { depth: number as u32 },
                    tag::START => Marker::Start { id: number, name_key },
                    tag::STOP => Marker::Stop { id: number },
                    tag::MARK => Marker::Mark { name_key },
                    _ => Marker::Label { sequence: number, name_key },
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
    use crate::*;

    fn words_written(write: impl FnOnce(Ring)) -> Vec<u64> {
        let layout = Layout::from_size_align(ArenaSize::Full.bytes(), 4096).unwrap();
        let mut words = Vec::new();
        // SAFETY: the memory has an arena's size and alignment, and is freed after its last use.
        unsafe {
            let base = NonNull::new(alloc_zeroed(layout)).unwrap();
            assert!(Arena::at(base, ArenaSize::Full).ring(RING_COUNT).is_none());
            let ring = Arena::at(base, ArenaSize::Full).ring(RING_COUNT - 1).unwrap();
            write(ring);
            ring.drain(&mut words).unwrap();
            dealloc(base.as_ptr(), layout);
        }
        words
    }

    #[test]
    fn every_event_reads_back_as_written() {
        let correlation = Correlation::new(1023, 77);
        let gpu = GpuId::KfdNode(9);
        let work = GpuWork { correlation, begin_ns: 5, end_ns: u64::MAX, gpu, queue: 3 };
        let correlation = Correlation::of_runtime(u32::MAX);
        let cuda = GpuWork { correlation, gpu: GpuId::Ordinal(9), ..work };
        let size = LaunchSize { grid: [1 << 33, 2, 3], workgroup: [4, 5, 6], dynamic_lds_bytes: 7 };
        let details = KernelDetails {
            size,
            registers: 8,
            static_lds_bytes: 9,
            scratch_bytes: 10,
            stream: 11,
        };
        let instance = core::num::NonZeroU32::new(5);
        let dispatch = Dispatch {
            code: 1,
            grid: [2, 3, u32::MAX],
            workgroup: [5, 6, u16::MAX],
            lds_bytes: 8,
            scratch_bytes: 9,
            queue: 10,
            bracket: 11,
        };
        let code = KernelCode { gpu: Some(0), target: *b"gfx1100\0", descriptor: [7; 8] };
        let stream = StreamKey(64);
        let by = Submitter { cause: work.correlation, stream, graph_node: Some(0) };
        let of_gpus = [
            GpuEvent::Code { number: 1, name_key: 11, code },
            GpuEvent::Launched { sequence: 9, stream, dispatch },
            GpuEvent::Submitted { ticket: 1, time_ns: 2, by, dispatch },
            GpuEvent::Submitted {
                ticket: 0,
                time_ns: 2,
                by: Submitter::of(Correlation(0)),
                dispatch,
            },
            GpuEvent::CopyPart { ticket: 1, sequence: 2, gpu: 3 },
            GpuEvent::Completed { ticket: 1, begin_ns: 2, end_ns: 3 },
            GpuEvent::Launch { sequence: 9, size },
            GpuEvent::Queued { sequence: 9, name_key: 11 },
            GpuEvent::CopyRequest {
                sequence: 10,
                direction: Direction::DeviceToHost,
                bytes: 12,
                stream,
            },
            GpuEvent::Kernel { work, name_key: 11, is_batched: true, details: None },
            GpuEvent::Kernel {
                work: cuda,
                name_key: 11,
                is_batched: false,
                details: Some(details),
            },
            GpuEvent::Copy { work, direction: Direction::Fill, bytes: 1 << 40 },
            GpuEvent::Unfinished { name_key: 11 },
            GpuEvent::RuntimeCall { name_key: 1, id: u32::MAX, tid: 3, begin_ns: 4, end_ns: 5 },
            GpuEvent::Device { name_key: 1, ordinal: 2, pci: 3, clock_mhz: 4, instance },
            GpuEvent::Began { time_ns: 1 },
            GpuEvent::Ended { time_ns: 2 },
        ];
        let mut events = vec![
            Event::Thread { tid: 4_000_000, sequence: (1 << 40) - 1 },
            Event::Call { operation: 1023, sequence: 8, begin: 1, end: 2 },
            Event::Name { key: 11, length: 9, words: &[1, 2] },
            Event::Enter { function: 4095, sequence: 3, frame: !0, is_jumped_to: true, time: 4 },
            Event::Leave { frame: !0, time: 5 },
            Event::Hit(Hit {
                function: 99_999,
                frame: !0,
                is_jumped_to: true,
                time: 1,
                caller: 2,
                words: &[3],
            }),
            Event::Return { frame: !0, time: 4, result: [5, 6] },
            Event::Counts(Counts {
                bracket: 258,
                gpu: 3,
                group: 4,
                kernels: 5,
                isolation: crate::Isolation::Ungated,
                values: &[6, 7],
            }),
            Event::Marker { marker: Marker::Push { depth: 2, name_key: 11 }, time: 6 },
            Event::Marker { marker: Marker::Stop { id: u64::MAX }, time: 7 },
            Event::Marker { marker: Marker::Label { sequence: 3, name_key: 11 }, time: 8 },
        ];
        events.push(Event::Memory(MemoryEvent {
            correlation,
            gpu: Some(gpu),
            address: 3,
            bytes: 4,
            handle: 5,
            callers: [6, 9].map(|first| CallSite {
                path_key: first,
                address: first + 1,
                bias: first + 2,
            }),
            ..MemoryEvent::new(MemoryOperation::Unmap, 1, 2)
        }));
        let call = OperatorCall {
            is_label: true,
            other_tid: u32::MAX,
            name_key: 1,
            inputs_key: 2,
            line_key: 3,
            begin: 4,
            end: 5,
        };
        let of_operators = [
            OperatorEvent::Call(call),
            OperatorEvent::Inputs { key: 2, words: &[6, 7, 8] },
            OperatorEvent::Line { key: 3, file_key: 9, function_key: 10, line: 11 },
        ];
        events.extend(of_operators.map(Event::Operator));
        events.extend(of_gpus.map(Event::Gpu));
        let words = words_written(|ring| assert!(events.iter().all(|&e| ring.push_event(e))));
        let mut rest = &words[..];
        assert_eq!(std::iter::from_fn(|| Event::decode(&mut rest)).collect::<Vec<_>>(), events);
        assert_eq!((work.correlation.ring(), work.correlation.sequence()), (Some(1023), 77));
        assert_eq!((correlation.ring(), correlation.runtime_id()), (None, Some(u32::MAX)));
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
