//! Events of a runtime that keeps its own records and hands them over late, in batches.
//!
//! One thread sends them for all the others, so each names its thread or its call. Times are
//! nanoseconds of `CLOCK_BOOTTIME`. A `key` is that of an earlier name on the same ring.

use core::num::NonZeroU32;

use crate::{Direction, LaunchSize};

/// What kernels and copies have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReportedWork {
    /// The runtime's number for the call that caused it, which wraps.
    pub call: u32,
    /// The process's number for the GPU.
    pub gpu: u32,
    /// The runtime's number for the stream.
    pub stream: u32,
    /// When it began.
    pub begin_ns: u64,
    /// When it ended.
    pub end_ns: u64,
}

/// What a kernel takes, whatever the launch asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resources {
    /// For each work-item.
    pub registers: u32,
    /// Shared memory that it declares.
    pub static_lds_bytes: u32,
    /// For each work-item.
    pub scratch_bytes: u32,
}

/// The content of an [`Event::Reported`](crate::Event::Reported).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Reported {
    /// Names the runtime, which is watched from now on.
    Began { key: u64, time_ns: u64 },
    /// All has been handed over.
    Ended { time_ns: u64 },
    /// A kernel that had not ended when its record was handed over.
    Unfinished { key: u64 },
    /// A sentence for the user.
    Warning { key: u64 },
    /// Names a GPU, before its first work. `pci` is `domain << 16 | bus << 8 | device`. If it is
    /// a MIG instance, which shares that address, `instance` is the first four bytes of its UUID.
    Device { key: u64, gpu: u32, pci: u64, clock_mhz: u32, instance: Option<NonZeroU32> },
    /// A finished call by thread `tid`, as the target numbers its threads.
    Call { key: u64, call: u32, tid: u32, begin_ns: u64, end_ns: u64 },
    /// A finished kernel.
    Kernel { key: u64, work: ReportedWork, size: LaunchSize, resources: Resources },
    /// A finished copy.
    Copy { work: ReportedWork, direction: Direction, bytes: u64 },
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

impl ReportedWork {
    fn encode(self, kind: u32) -> [u64; 4] {
        [pair(kind, self.call), pair(self.gpu, self.stream), self.begin_ns, self.end_ns]
    }

    fn decode(call: u32, [place, begin_ns, end_ns]: [u64; 3]) -> Self {
        let (gpu, stream) = halves(place);
        Self { call, gpu, stream, begin_ns, end_ns }
    }
}

impl Reported {
    /// Shows `send` its words. The low half of the first tells the kind.
    pub fn encode<T>(self, send: impl FnOnce(&[u64]) -> T) -> T {
        match self {
            Self::Began { key, time_ns } => send(&[1, key, time_ns]),
            Self::Ended { time_ns } => send(&[2, time_ns]),
            Self::Unfinished { key } => send(&[8, key]),
            Self::Warning { key } => send(&[3, key]),
            Self::Device { key, gpu, pci, clock_mhz, instance } => send(&[
                pair(4, gpu),
                key,
                pci,
                pair(clock_mhz, instance.map_or(0, NonZeroU32::get)),
            ]),
            Self::Call { key, call, tid, begin_ns, end_ns } => {
                send(&[pair(5, call), key, tid.into(), begin_ns, end_ns])
            }
            Self::Kernel { key, work, size, resources } => {
                let [first, place, begin, end] = work.encode(6);
                let ([x, y, z], [a, b, c]) = (size.grid, size.workgroup);
                let (ab, c) = (pair(a, b), pair(c, resources.registers));
                let lds = pair(size.dynamic_lds_bytes, resources.static_lds_bytes);
                let scratch = resources.scratch_bytes.into();
                send(&[first, place, begin, end, key, x, y, z, ab, c, lds, scratch])
            }
            Self::Copy { work, direction, bytes } => {
                let [first, place, begin, end] = work.encode(7);
                send(&[first, place, begin, end, direction as u64, bytes])
            }
        }
    }

    /// `None` if the words are no such event.
    pub fn decode(words: &[u64]) -> Option<Self> {
        let (&first, rest) = words.split_first()?;
        let (kind, number) = halves(first);
        Some(match (kind, rest) {
            (1, &[key, time_ns]) => Self::Began { key, time_ns },
            (2, &[time_ns]) => Self::Ended { time_ns },
            (8, &[key]) => Self::Unfinished { key },
            (3, &[key]) => Self::Warning { key },
            (4, &[key, pci, last]) => {
                let (clock_mhz, instance) = halves(last);
                Self::Device {
                    key,
                    gpu: number,
                    pci,
                    clock_mhz,
                    instance: NonZeroU32::new(instance),
                }
            }
            (5, &[key, tid, begin_ns, end_ns]) => {
                Self::Call { key, call: number, tid: tid as u32, begin_ns, end_ns }
            }
            (6, &[place, begin, end, key, x, y, z, ab, c, lds, scratch]) => {
                let ((a, b), (c, registers)) = (halves(ab), halves(c));
                let (dynamic_lds_bytes, static_lds_bytes) = halves(lds);
                Self::Kernel {
                    key,
                    work: ReportedWork::decode(number, [place, begin, end]),
                    size: LaunchSize { grid: [x, y, z], workgroup: [a, b, c], dynamic_lds_bytes },
                    resources: Resources {
                        registers,
                        static_lds_bytes,
                        scratch_bytes: scratch as u32,
                    },
                }
            }
            (7, &[place, begin, end, direction, bytes]) => Self::Copy {
                work: ReportedWork::decode(number, [place, begin, end]),
                direction: Direction::from_code(direction as u16),
                bytes,
            },
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_event_reads_back_as_written_and_not_when_cut() {
        let work = ReportedWork { call: u32::MAX, gpu: 2, stream: 3, begin_ns: 4, end_ns: 5 };
        let size =
            LaunchSize { grid: [1 << 33, 6, 7], workgroup: [8, 9, 10], dynamic_lds_bytes: 11 };
        let resources = Resources { registers: 12, static_lds_bytes: 13, scratch_bytes: 14 };
        for event in [
            Reported::Began { key: 1, time_ns: 2 },
            Reported::Ended { time_ns: 1 },
            Reported::Warning { key: 1 },
            Reported::Device { key: 1, gpu: 2, pci: 3, clock_mhz: 4, instance: NonZeroU32::new(5) },
            Reported::Call { key: 1, call: 2, tid: 3, begin_ns: 4, end_ns: 5 },
            Reported::Kernel { key: 15, work, size, resources },
            Reported::Copy { work, direction: Direction::Fill, bytes: 1 << 40 },
        ] {
            assert_eq!(event.encode(Reported::decode), Some(event));
            assert_eq!(event.encode(|words| Reported::decode(&words[..words.len() - 1])), None);
        }
    }
}
