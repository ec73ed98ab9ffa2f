//! The one vocabulary in which every GPU runtime's work is told to the recorder.
//!
//! Times are nanoseconds of `CLOCK_BOOTTIME`. A `name_key` is that of an earlier name on the same
//! ring, and a `sequence` is the number of a call that the ring's thread is making.

use core::num::NonZeroU32;

use crate::capture::CaptureStep;
use crate::dispatch::{Dispatch, KernelCode, StreamKey, Submitter};

const SEQUENCE_BITS: u32 = 40;
const SEQUENCE_MASK: u64 = (1 << SEQUENCE_BITS) - 1;
const IS_RUNTIME_ID: u64 = 1 << 62;

/// Ties GPU work to the call that caused it. Zero means that no traced call did.
///
/// The agent makes one from a ring's number and a count of that ring's calls, so that threads share
/// no counter. A runtime that keeps its own records of calls has its own ids for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Correlation(pub u64);

impl Correlation {
    /// The id of call number `sequence` on `ring`.
    #[inline]
    pub fn new(ring: usize, sequence: u64) -> Self {
        Self((ring as u64 + 1) << SEQUENCE_BITS | sequence & SEQUENCE_MASK)
    }

    /// Stands for the thread that has `ring`, and for none of its calls.
    pub fn of_thread(ring: usize) -> Self {
        Self::new(ring, SEQUENCE_MASK)
    }

    /// The id, if it is that of a call.
    pub fn call_id(self) -> Option<u64> {
        (self.0 != 0 && self.sequence() != SEQUENCE_MASK).then_some(self.0)
    }

    /// The id of the [`GpuEvent::RuntimeCall`] with this `id`.
    pub fn of_runtime(id: u32) -> Self {
        Self(IS_RUNTIME_ID | u64::from(id))
    }

    /// The runtime's id for the call, unless the agent numbered it.
    pub fn runtime_id(self) -> Option<u32> {
        (self.0 & IS_RUNTIME_ID != 0).then_some(self.0 as u32)
    }

    /// The ring on which the call was made, if the agent numbered it.
    pub fn ring(self) -> Option<usize> {
        ((self.0 >> SEQUENCE_BITS) as usize).checked_sub(1).filter(|_| self.runtime_id().is_none())
    }

    /// The call's place among those of its ring.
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
    /// Memory is set to a value.
    Fill,
}

/// How a runtime says which GPU it means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GpuId {
    /// The GPU's node in the amdkfd driver, counting only the nodes that the process can see.
    KfdNode(u32),
    /// The process's number for a GPU that a [`GpuEvent::Device`] describes.
    Ordinal(u32),
}

/// The sizes that a launch call asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchSize {
    /// Work-items in each dimension.
    pub grid: [u64; 3],
    /// Work-items in each dimension of a workgroup.
    pub workgroup: [u32; 3],
    /// Shared memory beyond what the kernel declares.
    pub dynamic_lds_bytes: u32,
}

/// What some runtimes report with each kernel, beside its name and times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelDetails {
    /// The sizes of the launch.
    pub size: LaunchSize,
    /// The registers of each work-item.
    pub registers: u32,
    /// The shared memory that the kernel declares.
    pub static_lds_bytes: u32,
    /// The private memory of each work-item.
    pub scratch_bytes: u32,
    /// The runtime's number for the program's stream.
    pub stream: u32,
}

/// What kernels and copies have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuWork {
    /// The call that caused the work.
    pub correlation: Correlation,
    /// When the work began.
    pub begin_ns: u64,
    /// When the work ended.
    pub end_ns: u64,
    /// The GPU that did the work.
    pub gpu: GpuId,
    /// The runtime's number for the queue. HIP has one for each stream of a GPU.
    pub queue: u64,
}

/// The content of an [`Event::Gpu`](crate::Event::Gpu).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum GpuEvent {
    /// A call is about to launch a kernel.
    Launch { sequence: u64, size: LaunchSize },
    /// A call has queued the kernel with this name, which the runtime has yet to report.
    Queued { sequence: u64, name_key: u64 },
    /// Describes the kernel that dispatches on any ring mean by this `number`.
    Code { number: u32, name_key: u64, code: KernelCode },
    /// A call has put this packet in a queue, and the runtime is going to report its times.
    Launched { sequence: u64, stream: StreamKey, dispatch: Dispatch },
    /// A packet whose times no runtime reports is in a queue. If it has a `ticket` other than 0, a
    /// [`GpuEvent::Completed`] follows on some ring.
    Submitted { ticket: u64, time_ns: u64, by: Submitter, dispatch: Dispatch },
    /// A call has given the GPU with this node a part of its copy, which HIP may never report. A
    /// [`GpuEvent::Completed`] follows, unless the `ticket` is 0.
    CopyPart { ticket: u64, sequence: u64, gpu: u32 },
    /// The work with this `ticket` has run. Its times are 0 if its signal gave none that are sure.
    Completed { ticket: u64, begin_ns: u64, end_ns: u64 },
    /// A call is about to copy, and says which way and how much.
    CopyRequest { sequence: u64, direction: Direction, bytes: u64, stream: StreamKey },
    /// Says whether the host's memory in the copy that was just requested `is_pageable`.
    CopiedMemory { sequence: u64, is_pageable: bool },
    /// A finished kernel. If it `is_batched`, the runtime took the name and the times from two lists
    /// of a graph's, which may not match.
    Kernel { work: GpuWork, name_key: u64, is_batched: bool, details: Option<KernelDetails> },
    /// A finished copy.
    Copy { work: GpuWork, direction: Direction, bytes: u64 },
    /// A finished copy to or from the host, whose runtime says whether that memory `is_pageable`.
    HostCopy { work: GpuWork, direction: Direction, bytes: u64, is_pageable: bool },
    /// A step in making a graph. Any thread may take one, so a process numbers them all from 1.
    Capture { number: u64, step: CaptureStep },
    /// A call has put all the packets of the graph `executable` in queues, after so many `steps`.
    GraphLaunched { sequence: u64, executable: u64, steps: u64 },
    /// A kernel that had not ended when the runtime had to give up its record.
    Unfinished { name_key: u64 },
    /// A finished call that the runtime recorded, by thread `tid` as the target numbers its threads.
    /// Such calls come late and in no certain order, and their `id` wraps.
    RuntimeCall { name_key: u64, id: u32, tid: u32, begin_ns: u64, end_ns: u64 },
    /// Describes a GPU, before its first work. `pci` is `domain << 16 | bus << 8 | device`. If it is
    /// a MIG instance, which shares that address, `instance` is the first four bytes of its UUID.
    Device { name_key: u64, ordinal: u32, pci: u64, clock_mhz: u32, instance: Option<NonZeroU32> },
    /// A runtime that keeps its records for a while has begun to make them.
    Began { time_ns: u64 },
    /// The runtime has stopped making records, and has handed all of them over.
    Ended { time_ns: u64 },
}

pub(crate) fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

pub(crate) fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

impl Direction {
    fn decode(code: u64) -> Self {
        use Direction::*;
        let known = [HostToHost, HostToDevice, DeviceToHost, DeviceToDevice, Fill];
        known.into_iter().find(|&direction| direction as u64 == code).unwrap_or(Unknown)
    }
}

impl LaunchSize {
    /// The size of a launch whose grid is given in `blocks`, each of `workgroup` work-items.
    pub fn of_blocks(blocks: [u32; 3], workgroup: [u32; 3], dynamic_lds_bytes: u32) -> Self {
        let ([x, y, z], [a, b, c]) = (blocks.map(u64::from), workgroup.map(u64::from));
        Self { grid: [x * a, y * b, z * c], workgroup, dynamic_lds_bytes }
    }

    fn encode(self) -> [u64; 5] {
        let Self { grid: [x, y, z], workgroup: [a, b, c], dynamic_lds_bytes } = self;
        [x, y, z, pair(a, b), pair(c, dynamic_lds_bytes)]
    }

    fn decode([x, y, z, first, second]: [u64; 5]) -> Self {
        let (a, b) = halves(first);
        let (c, dynamic_lds_bytes) = halves(second);
        Self { grid: [x, y, z], workgroup: [a, b, c], dynamic_lds_bytes }
    }
}

impl KernelDetails {
    fn encode(self) -> [u64; 7] {
        let [a, b, c, d, e] = self.size.encode();
        let memory = pair(self.static_lds_bytes, self.scratch_bytes);
        [a, b, c, d, e, memory, pair(self.registers, self.stream)]
    }

    fn decode([size @ .., memory, last]: [u64; 7]) -> Self {
        let (static_lds_bytes, scratch_bytes) = halves(memory);
        let (registers, stream) = halves(last);
        Self { size: LaunchSize::decode(size), registers, static_lds_bytes, scratch_bytes, stream }
    }
}

impl GpuWork {
    /// The queue of a copy that was asked of no stream.
    pub const NO_QUEUE: u64 = u64::MAX;

    /// The words of the work, and then `last`.
    fn encode(self, last: u64) -> [u64; 6] {
        let gpu = match self.gpu {
            GpuId::KfdNode(node) => pair(node, 0),
            GpuId::Ordinal(ordinal) => pair(ordinal, 1),
        };
        [self.correlation.0, self.begin_ns, self.end_ns, gpu, self.queue, last]
    }

    fn decode([correlation, begin_ns, end_ns, gpu, queue, last]: [u64; 6]) -> (Self, u64) {
        let gpu = match halves(gpu) {
            (node, 0) => GpuId::KfdNode(node),
            (ordinal, _) => GpuId::Ordinal(ordinal),
        };
        (Self { correlation: Correlation(correlation), begin_ns, end_ns, gpu, queue }, last)
    }
}

impl GpuEvent {
    /// The event for a finished copy.
    #[inline]
    pub fn copy(
        work: GpuWork,
        direction: Direction,
        bytes: u64,
        is_pageable: Option<bool>,
    ) -> Self {
        match is_pageable {
            Some(is_pageable) => Self::HostCopy { work, direction, bytes, is_pageable },
            None => Self::Copy { work, direction, bytes },
        }
    }

    /// Shows `push` the event's kind, a number of up to 40 bits, and its words in two parts.
    #[inline(always)]
    pub(crate) fn encode<T>(self, push: impl FnOnce(u8, u64, &[u64], &[u64]) -> T) -> T {
        match self {
            Self::Launch { sequence, size } => push(0, sequence, &size.encode(), &[]),
            Self::Queued { sequence, name_key } => push(1, sequence, &[name_key], &[]),
            Self::CopyRequest { sequence, direction, bytes, stream } => {
                push(2, sequence, &[direction as u64, bytes, stream.0], &[])
            }
            Self::Kernel { work, name_key, is_batched, details } => {
                let details = details.map(KernelDetails::encode);
                let more = details.as_ref().map_or(&[][..], |words| words);
                push(3, is_batched.into(), &work.encode(name_key), more)
            }
            Self::Copy { work, direction, bytes } => {
                push(4, direction as u64, &work.encode(bytes), &[])
            }
            Self::HostCopy { work, direction, bytes, is_pageable } => {
                push(15, direction as u64, &work.encode(bytes), &[is_pageable.into()])
            }
            Self::CopiedMemory { sequence, is_pageable } => {
                push(18, sequence, &[is_pageable.into()], &[])
            }
            Self::Capture { number, step } => push(16, number, &step.encode(), &[]),
            Self::GraphLaunched { sequence, executable, steps } => {
                push(17, sequence, &[executable, steps], &[])
            }
            Self::Unfinished { name_key } => push(5, 0, &[name_key], &[]),
            Self::RuntimeCall { name_key, id, tid, begin_ns, end_ns } => {
                push(6, id.into(), &[name_key, tid.into(), begin_ns, end_ns], &[])
            }
            Self::Device { name_key, ordinal, pci, clock_mhz, instance } => {
                let last = pair(clock_mhz, instance.map_or(0, NonZeroU32::get));
                push(7, ordinal.into(), &[name_key, pci, last], &[])
            }
            Self::Began { time_ns } => push(8, 0, &[time_ns], &[]),
            Self::Ended { time_ns } => push(9, 0, &[time_ns], &[]),
            Self::Code { number, name_key, code } => {
                push(10, number.into(), &[name_key], &code.encode())
            }
            Self::Launched { sequence, stream, dispatch } => {
                push(11, sequence, &[stream.0], &dispatch.encode())
            }
            Self::Submitted { ticket, time_ns, by, dispatch } => {
                let [a, b, c] = by.encode();
                push(12, ticket, &[time_ns, a, b, c], &dispatch.encode())
            }
            Self::CopyPart { ticket, sequence, gpu } => {
                push(14, ticket, &[sequence, gpu.into()], &[])
            }
            Self::Completed { ticket, begin_ns, end_ns } => {
                push(13, ticket, &[begin_ns, end_ns], &[])
            }
        }
    }

    /// The event that [`Self::encode`] gave in this way, or `None` if there is no such event.
    pub(crate) fn decode(kind: u8, number: u64, words: &[u64]) -> Option<Self> {
        Some(match (kind, words) {
            (0, _) => {
                Self::Launch { sequence: number, size: LaunchSize::decode(words.try_into().ok()?) }
            }
            (1, &[name_key]) => Self::Queued { sequence: number, name_key },
            (2, &[code, bytes, stream]) => {
                let (direction, stream) = (Direction::decode(code), StreamKey(stream));
                Self::CopyRequest { sequence: number, direction, bytes, stream }
            }
            (3, _) => {
                let (&first, rest) = words.split_first_chunk()?;
                let (work, name_key) = GpuWork::decode(first);
                let details = rest.try_into().ok().map(KernelDetails::decode);
                Self::Kernel { work, name_key, is_batched: number != 0, details }
            }
            (4, _) => {
                let (work, bytes) = GpuWork::decode(words.try_into().ok()?);
                Self::Copy { work, direction: Direction::decode(number), bytes }
            }
            (5, &[name_key]) => Self::Unfinished { name_key },
            (6, &[name_key, tid, begin_ns, end_ns]) => {
                Self::RuntimeCall { name_key, id: number as u32, tid: tid as u32, begin_ns, end_ns }
            }
            (7, &[name_key, pci, last]) => {
                let (clock_mhz, instance) = halves(last);
                let instance = NonZeroU32::new(instance);
                Self::Device { name_key, ordinal: number as u32, pci, clock_mhz, instance }
            }
            (8, &[time_ns]) => Self::Began { time_ns },
            (9, &[time_ns]) => Self::Ended { time_ns },
            (10, &[name_key, ref code @ ..]) => {
                let code = KernelCode::decode(code.try_into().ok()?);
                Self::Code { number: number as u32, name_key, code }
            }
            (11, &[stream, ref dispatch @ ..]) => {
                let dispatch = Dispatch::decode(dispatch.try_into().ok()?);
                Self::Launched { sequence: number, stream: StreamKey(stream), dispatch }
            }
            (12, &[time_ns, a, b, c, ref dispatch @ ..]) => {
                let dispatch = Dispatch::decode(dispatch.try_into().ok()?);
                let by = Submitter::decode([a, b, c]);
                Self::Submitted { ticket: number, time_ns, by, dispatch }
            }
            (14, &[sequence, gpu]) => Self::CopyPart { ticket: number, sequence, gpu: gpu as u32 },
            (13, &[begin_ns, end_ns]) => Self::Completed { ticket: number, begin_ns, end_ns },
            (15, &[ref work @ .., flag]) => {
                let (work, bytes) = GpuWork::decode(work.try_into().ok()?);
                let direction = Direction::decode(number);
                Self::HostCopy { work, direction, bytes, is_pageable: flag != 0 }
            }
            (18, &[flag]) => Self::CopiedMemory { sequence: number, is_pageable: flag != 0 },
            (16, _) => Self::Capture { number, step: CaptureStep::decode(words.try_into().ok()?)? },
            (17, &[executable, steps]) => {
                Self::GraphLaunched { sequence: number, executable, steps }
            }
            _ => return None,
        })
    }
}
