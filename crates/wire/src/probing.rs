//! How a recorder has the agent put probed kernels in and take them out.
//!
//! The recorder posts one [`Request`] at a time, with any bulk in the window, and the agent's thread
//! answers. The other way round, a thread that loads or unloads code raises a [`Happening`], and
//! waits for the recorder to deal with it, but only while the recorder is seen to work.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

/// The most bytes that go either way at once.
pub const WINDOW_BYTES: usize = 1 << 20;

/// What the agent is to do. Handles and addresses are the HSA runtime's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Request {
    /// Fills the window with the target's [`Loaded`] code objects, and answers how many there are.
    List,
    /// Copies the target's own memory to the window.
    ReadHost { address: u64, bytes: u64 },
    /// Copies a GPU's memory to the window, if `owner`, a [`Loaded::serial`], is still loaded.
    ReadDevice { owner: u64, address: u64, bytes: u64 },
    /// The reverse.
    WriteDevice { owner: u64, address: u64, bytes: u64 },
    /// Adds the window to a code object of `total` bytes that is to be loaded.
    Stage { offset: u64, bytes: u64, total: u64 },
    /// Answers the base of what was loaded for `owner` under `key`, or 0.
    Find { owner: u64, key: u64 },
    /// Loads what was staged, for as long as `owner` is, and answers its base.
    Load { owner: u64, key: u64 },
    /// Answers the address of some memory that lasts as long as `owner`, and is the same for one `key`.
    Allocate { owner: u64, key: u64, bytes: u64 },
    /// Makes the [`Switch`]es in the window.
    Switch { owner: u64, count: u64 },
    /// Undoes them all.
    Restore,
}

impl Request {
    fn words(self) -> [u64; 4] {
        match self {
            Self::List => [1, 0, 0, 0],
            Self::ReadHost { address, bytes } => [2, address, bytes, 0],
            Self::ReadDevice { owner, address, bytes } => [3, owner, address, bytes],
            Self::WriteDevice { owner, address, bytes } => [4, owner, address, bytes],
            Self::Stage { offset, bytes, total } => [5, offset, bytes, total],
            Self::Find { owner, key } => [6, owner, key, 0],
            Self::Load { owner, key } => [7, owner, key, 0],
            Self::Allocate { owner, key, bytes } => [8, owner, key, bytes],
            Self::Switch { owner, count } => [9, owner, count, 0],
            Self::Restore => [0; 4],
        }
    }

    fn of([kind, a, b, c]: [u64; 4]) -> Self {
        match kind {
            1 => Self::List,
            2 => Self::ReadHost { address: a, bytes: b },
            3 => Self::ReadDevice { owner: a, address: b, bytes: c },
            4 => Self::WriteDevice { owner: a, address: b, bytes: c },
            5 => Self::Stage { offset: a, bytes: b, total: c },
            6 => Self::Find { owner: a, key: b },
            7 => Self::Load { owner: a, key: b },
            8 => Self::Allocate { owner: a, key: b, bytes: c },
            9 => Self::Switch { owner: a, count: b },
            _ => Self::Restore,
        }
    }
}

/// A code object on one GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Loaded {
    /// The runtime's handle of what holds it.
    pub executable: u64,
    /// That of the GPU.
    pub agent: u64,
    /// Where its address 0 is there.
    pub base: u64,
    /// Its size there.
    pub bytes: u64,
    /// Where its file was in the target's memory. That may since have been freed.
    pub file: u64,
    /// The size of that.
    pub file_bytes: u64,
    /// The agent's number for it. Code that is unloaded and loaded again may be the same in all else.
    pub serial: u64,
}

/// What differs between two descriptors of one kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Start {
    /// From the descriptor to the code.
    pub entry: u64,
    /// The word that says how many registers there are.
    pub registers: u32,
    /// The word that says where the accumulation registers begin among them.
    pub accumulators: u32,
}

impl Start {
    /// The offsets of those in a descriptor.
    pub const ENTRY: u64 = 16;
    /// Likewise.
    pub const REGISTERS: u64 = 48;
    /// Likewise.
    pub const ACCUMULATORS: u64 = 44;

    /// As a descriptor has it.
    pub fn of(descriptor: &[u8; 64]) -> Self {
        let word = |offset: u64| {
            descriptor
                .as_chunks()
                .0
                .get(offset as usize / 4)
                .map_or(0, |&own| u32::from_le_bytes(own))
        };
        let entry = u64::from(word(Self::ENTRY + 4)) << 32 | u64::from(word(Self::ENTRY));
        Self { entry, registers: word(Self::REGISTERS), accumulators: word(Self::ACCUMULATORS) }
    }
}

/// A change to a kernel's descriptor.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Switch {
    /// Where that is on the GPU.
    pub descriptor: u64,
    /// Unless it is this, it is left alone.
    pub old: Start,
    /// What it becomes.
    pub new: Start,
}

/// What one of the target's threads is waiting with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Happening {
    /// It has loaded some code.
    Loaded,
    /// It is about to unload this executable.
    Unloading(u64),
    /// The process is about to end.
    Exit,
}

/// The shared state. Each side counts what it has posted, and the other follows.
#[repr(C)]
pub struct Mailbox {
    /// Set by the recorder before it takes the lease.
    pub is_wanted: AtomicU32,
    /// Set by the agent once it will hear of code that is loaded.
    pub is_hooked: AtomicU32,
    /// The number of the last request. These five are futexes.
    pub asked: AtomicU32,
    /// That of the last one that the agent has begun.
    pub begun: AtomicU32,
    /// And has answered.
    pub answered: AtomicU32,
    /// The number of the last happening.
    pub raised: AtomicU32,
    /// That of the last one that the recorder has dealt with.
    pub handled: AtomicU32,
    /// Set by the agent once a thread has stopped waiting before its happening was dealt with.
    pub has_gone_on: AtomicU32,
    /// How long the recorder has worked on probes, or rested on purpose. It stands still when the
    /// recorder is stopped or starved.
    pub worked_ns: AtomicU64,
    request: [AtomicU64; 4],
    answer: [AtomicU64; 2],
    happening: AtomicU64,
}

impl Mailbox {
    /// Returns its number.
    pub fn ask(&self, request: Request) -> u32 {
        self.request.iter().zip(request.words()).for_each(|(cell, word)| cell.store(word, Relaxed));
        self.asked.fetch_add(1, Release).wrapping_add(1)
    }

    /// One that has not been begun, with its number.
    pub fn begin(&self) -> Option<(u32, Request)> {
        let number = self.asked.load(Acquire);
        (self.begun.swap(number, Relaxed) != number)
            .then(|| (number, Request::of(self.request.each_ref().map(|cell| cell.load(Relaxed)))))
    }

    /// An error is the runtime's status, which is never 0.
    pub fn answer(&self, number: u32, result: Result<u64, u32>) {
        let words = result.map_or_else(|status| [status.into(), 0], |value| [0, value]);
        self.answer.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
        self.answered.store(number, Release);
    }

    /// That to a request, once it is there.
    pub fn answer_to(&self, number: u32) -> Option<Result<u64, u32>> {
        (self.answered.load(Acquire) == number).then(|| {
            match self.answer.each_ref().map(|cell| cell.load(Relaxed)) {
                [0, value] => Ok(value),
                [status, _] => Err(status as u32),
            }
        })
    }

    /// Returns its number.
    pub fn raise(&self, happening: Happening) -> u32 {
        let word = match happening {
            Happening::Loaded => 0,
            Happening::Exit => 1,
            Happening::Unloading(executable) => executable,
        };
        self.happening.store(word, Relaxed);
        self.raised.fetch_add(1, Release).wrapping_add(1)
    }

    /// One that has not been handled, with its number.
    pub fn pending(&self) -> Option<(u32, Happening)> {
        let number = Some(self.raised.load(Acquire))
            .filter(|&number| number != self.handled.load(Relaxed))?;
        Some((
            number,
            match self.happening.load(Relaxed) {
                0 => Happening::Loaded,
                1 => Happening::Exit,
                executable => Happening::Unloading(executable),
            },
        ))
    }
}
