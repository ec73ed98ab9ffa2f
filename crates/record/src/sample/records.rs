//! The records that the kernel puts in a perf buffer, as perf_event_open(2) lays them out.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

use latchprof_inject::{Mapping, Process};
use latchprof_loaded_elf::ProcessAddress;
use perf_event_open_sys::bindings as perf;

use crate::clock::now_ns;
use crate::code::{StackCopy, is_python};
use crate::waits::{About, Change, News};

pub const SAMPLE_FIELDS: u64 = (perf::PERF_SAMPLE_TID
    | perf::PERF_SAMPLE_TIME
    | perf::PERF_SAMPLE_ID
    | perf::PERF_SAMPLE_REGS_USER
    | perf::PERF_SAMPLE_STACK_USER) as u64;
/// `rbp`, `rsp` and `rip`.
pub const SAMPLE_REGISTERS: u64 = 0b111 << 6;

pub struct Record {
    pub time_ns: i64,
    pub process: Process,
    pub thread: u32,
    pub body: Body,
}

pub struct Sample {
    /// The processor's buffer that it was in, if it has one, and the event that took it.
    pub source: Option<(usize, u64)>,
    pub is_in_kernel: bool,
    instruction: ProcessAddress,
    stack_pointer: ProcessAddress,
    frame_pointer: ProcessAddress,
    bytes: Box<[u8]>,
}

impl Sample {
    pub fn stack(&self) -> StackCopy<'_> {
        let Self { instruction, stack_pointer, frame_pointer, .. } = *self;
        StackCopy { instruction, stack_pointer, frame_pointer, bytes: &self.bytes }
    }
}

pub enum Body {
    Sample(Sample),
    Mapped(Mapping),
    Named {
        name: String,
        exec: bool,
    },
    Started {
        parent: Process,
        parent_thread: u32,
    },
    Exited,
    Lost(u64),
    Throttled,
    /// All of the process's code. We read it from `/proc` where the kernel's records have a gap.
    Surveyed(Vec<Mapping>),
    /// From the reader of waits.
    Waited(Change),
}

impl Record {
    /// Reads what `process` has mapped now.
    pub fn survey(process: Process) -> Self {
        let mut mappings = process.living().mappings().unwrap_or_default();
        mappings.retain(|mapping| mapping.executable);
        Self { time_ns: now_ns(), process, thread: process.0, body: Body::Surveyed(mappings) }
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        let stack = match &self.body {
            Body::Sample(sample) => sample.bytes.len(),
            Body::Waited(Change::Began(_, place)) => place.stack.as_ref().map_or(0, |it| it.len()),
            _ => 0,
        };
        size_of::<Self>() + stack
    }

    pub fn of_wait(About { time_ns, process, thread, what }: About<Change>) -> Self {
        Self { time_ns, process, thread: thread.0, body: Body::Waited(what) }
    }

    /// What it tells the reader of waits, if anything.
    pub fn news(&self) -> Option<About<News>> {
        let what = match &self.body {
            Body::Surveyed(code) => News::Exists { has_python: code.iter().any(is_python) },
            &Body::Started { parent, .. } => News::Started { parent },
            Body::Mapped(mapping) if is_python(mapping) => News::MappedPython,
            Body::Named { exec: true, .. } => News::ReplacedProgram,
            Body::Exited => News::Exited,
            _ => return None,
        };
        Some(About {
            time_ns: self.time_ns,
            process: self.process,
            thread: Process(self.thread),
            what,
        })
    }

    /// If it is a sample, it is counted as lost instead. A wait loses its stack.
    pub fn lose_sample(&mut self) {
        match &mut self.body {
            Body::Sample(_) => self.body = Body::Lost(1),
            Body::Waited(Change::Began(_, place)) => place.stack = None,
            _ => {}
        }
    }
}

/// A record's length and time, from a way to read its words by offset.
pub fn length_and_time(word: impl Fn(u64) -> u64) -> (u64, i64) {
    let header = word(0);
    let length = header >> 48;
    // Other records end with the thread, the time and the event's id.
    let offset =
        if header as u32 == perf::PERF_RECORD_SAMPLE { 16 } else { length.saturating_sub(16) };
    (length, word(offset) as i64)
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn u64(&mut self) -> Option<u64> {
        self.bytes(8)?.try_into().ok().map(u64::from_le_bytes)
    }

    fn pair(&mut self) -> Option<(u32, u32)> {
        self.u64().map(|word| (word as u32, (word >> 32) as u32))
    }

    fn address(&mut self) -> Option<ProcessAddress> {
        self.u64().map(ProcessAddress)
    }

    fn text(&self) -> Option<&'a [u8]> {
        CStr::from_bytes_until_nul(self.0).ok().map(CStr::to_bytes)
    }
}

impl Record {
    /// `None` for a record that we have no use for. `buffer` is the number of a processor's buffer.
    pub fn parse(bytes: &[u8], time_ns: i64, buffer: Option<usize>) -> Option<Self> {
        let mut fields = Fields(bytes);
        let (kind, flags) = fields.pair()?;
        let (process, mut thread) = fields.pair()?;
        let body = match kind {
            perf::PERF_RECORD_SAMPLE => {
                let (_time, event_id) = (fields.u64()?, fields.u64()?);
                // A thread that is starting or exiting has no registers.
                fields.u64().filter(|&abi| abi != 0)?;
                let (frame_pointer, stack_pointer, instruction) =
                    (fields.address()?, fields.address()?, fields.address()?);
                let reserved = fields.u64()?;
                let stack = fields.bytes(reserved as usize)?;
                let bytes =
                    if stack.is_empty() { stack } else { stack.get(..fields.u64()? as usize)? };
                Body::Sample(Sample {
                    source: buffer.map(|buffer| (buffer, event_id)),
                    is_in_kernel: flags & perf::PERF_RECORD_MISC_CPUMODE_MASK
                        == perf::PERF_RECORD_MISC_KERNEL,
                    instruction,
                    stack_pointer,
                    frame_pointer,
                    bytes: bytes.into(),
                })
            }
            perf::PERF_RECORD_MMAP2 => {
                let (start, length, file_offset) =
                    (fields.address()?, fields.u64()?, fields.u64()?);
                let (_device, inode, _generation, _access) =
                    (fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?);
                let path = OsStr::from_bytes(fields.text()?).into();
                Body::Mapped(Mapping {
                    range: start..start + length,
                    executable: true,
                    file_offset,
                    inode,
                    path,
                })
            }
            perf::PERF_RECORD_COMM => Body::Named {
                name: String::from_utf8_lossy(fields.text()?).into(),
                exec: flags & perf::PERF_RECORD_MISC_COMM_EXEC != 0,
            },
            perf::PERF_RECORD_FORK | perf::PERF_RECORD_EXIT => {
                let parent = Process(thread);
                let parent_thread;
                (thread, parent_thread) = fields.pair()?;
                if kind == perf::PERF_RECORD_FORK {
                    Body::Started { parent, parent_thread }
                } else {
                    Body::Exited
                }
            }
            perf::PERF_RECORD_LOST => Body::Lost(fields.u64()?),
            perf::PERF_RECORD_THROTTLE => Body::Throttled,
            _ => return None,
        };
        Some(Self { time_ns, process: Process(process), thread, body })
    }
}
