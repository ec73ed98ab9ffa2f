//! How a recorder has the agent put probed kernels in and take them out.
//!
//! The recorder posts one [`Request`] at a time, with any bulk in the window, and the agent's thread
//! answers. The other way round, a thread that loads or unloads code raises a [`Notification`], and
//! waits for the recorder to deal with it, but only while the recorder is seen to work.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::SamplingMethod;

/// The most bytes that a request or an answer can carry in the window.
pub const WINDOW_BYTES: usize = 1 << 20;

/// What the agent is to do. Handles and addresses are the HSA runtime's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Request {
    /// Fills the window with the target's [`LoadedObject`] code objects, and answers how many there are.
    List,
    /// Copies the target's own memory to the window.
    ReadHost { address: u64, bytes: u64 },
    /// Copies a GPU's memory to the window, if `owner`, a [`LoadedObject::serial`], is still loaded.
    ReadDevice { owner: u64, address: u64, bytes: u64 },
    /// Copies the window to a GPU's memory, if `owner` is still loaded.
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
    /// Undoes the [`Switch`]es in the window, which are in the order of their descriptors.
    SwitchBack { owner: u64, count: u64 },
    /// Undoes every [`Switch`] that has been made.
    Restore,
    /// Fills the window with each [`SamplingOffer`](crate::SamplingOffer) of the GPU that `owner` is
    /// on, and answers how many there are.
    ListSamplingOffers { owner: u64 },
    /// Starts PC sampling on that GPU, and answers the process's number for its node.
    StartSampling { owner: u64, method: SamplingMethod, interval: u64 },
    /// Fills the window with each [`RawPcSample`](crate::RawPcSample) since the last time. The low
    /// half of the answer says how many there are, and the high half how many were lost.
    TakeSamples,
    /// Ends PC sampling on every GPU. The last samples can still be taken.
    StopSampling,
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
            Self::ListSamplingOffers { owner } => [10, owner, 0, 0],
            Self::StartSampling { owner, method, interval } => [11, owner, method as u64, interval],
            Self::TakeSamples => [12, 0, 0, 0],
            Self::StopSampling => [13, 0, 0, 0],
            Self::SwitchBack { owner, count } => [14, owner, count, 0],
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
            10 => Self::ListSamplingOffers { owner: a },
            11 => {
                let method =
                    if b == 0 { SamplingMethod::HostTrap } else { SamplingMethod::Stochastic };
                Self::StartSampling { owner: a, method, interval: c }
            }
            12 => Self::TakeSamples,
            13 => Self::StopSampling,
            14 => Self::SwitchBack { owner: a, count: b },
            _ => Self::Restore,
        }
    }
}

/// The attribute of an HSA agent that is its architecture's name, in 64 bytes.
pub const HSA_AGENT_INFO_NAME: u32 = 0;
/// The attribute of an HSA agent that is its PCI device id.
pub const HSA_AMD_AGENT_INFO_CHIP_ID: u32 = 0xa000;

/// A number that AMD GPUs of one model share, from those two attributes.
pub fn model_key(name: &[u8; 64], chip_id: u32) -> u64 {
    let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
    crate::name_key(name) ^ u64::from(chip_id)
}

/// A code object that is loaded on one GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct LoadedObject {
    /// The runtime's handle of the executable that holds the code object.
    pub executable: u64,
    /// The runtime's handle of the GPU.
    pub agent: u64,
    /// The GPU's [`model_key`].
    pub model: u64,
    /// Where the code object's address 0 is on the GPU.
    pub base: u64,
    /// The code object's size on the GPU.
    pub bytes: u64,
    /// Where its file was in the target's memory. That may since have been freed.
    pub file: u64,
    /// The size of its file.
    pub file_bytes: u64,
    /// The agent's number for it. Code that is unloaded and loaded again may be the same in all else.
    pub serial: u64,
}

/// The fields in which two descriptors of one kernel differ, by their names in LLVM's AMDGPUUsage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct DescriptorFields {
    /// The distance from the descriptor to the kernel's code.
    pub kernel_code_entry_byte_offset: u64,
    /// The word that says how many registers the kernel has.
    pub compute_pgm_rsrc1: u32,
    /// The word that says where the accumulation registers begin among the kernel's vector registers.
    pub compute_pgm_rsrc3: u32,
}

impl DescriptorFields {
    /// Where [`Self::kernel_code_entry_byte_offset`] is in a descriptor.
    pub const ENTRY_OFFSET: usize = 16;
    /// Where [`Self::compute_pgm_rsrc1`] is in a descriptor.
    pub const RSRC1_OFFSET: usize = 48;
    /// Where [`Self::compute_pgm_rsrc3`] is in a descriptor.
    pub const RSRC3_OFFSET: usize = 44;

    /// The values that `descriptor` has.
    pub fn of(descriptor: &[u8; 64]) -> Self {
        let word = |offset: usize| {
            descriptor.as_chunks().0.get(offset / 4).map_or(0, |&bytes| u32::from_le_bytes(bytes))
        };
        let [low, high] = [Self::ENTRY_OFFSET, Self::ENTRY_OFFSET + 4].map(word).map(u64::from);
        Self {
            kernel_code_entry_byte_offset: high << 32 | low,
            compute_pgm_rsrc1: word(Self::RSRC1_OFFSET),
            compute_pgm_rsrc3: word(Self::RSRC3_OFFSET),
        }
    }
}

/// A change to a kernel's descriptor.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Switch {
    /// The descriptor's address on the GPU.
    pub descriptor: u64,
    /// The values that the descriptor must have now. If it has others, it is left alone.
    pub old: DescriptorFields,
    /// The values that the descriptor gets.
    pub new: DescriptorFields,
}

/// What a thread of the target tells the recorder, and then waits for it to deal with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notification {
    /// The thread has loaded some code.
    Loaded,
    /// The thread is about to unload this executable.
    Unloading(u64),
    /// The process is about to end.
    Exit,
}

/// The shared state of probing. Each side counts what it has posted, and the other follows. The
/// counts are futexes.
#[repr(C)]
pub struct Mailbox {
    /// 1 while the recorder wants to probe kernels. It is set before the lease is taken.
    pub is_wanted: AtomicU32,
    /// 1 once the agent will hear of code that is loaded.
    pub is_hooked: AtomicU32,
    /// The number of the recorder's last request.
    pub asked: AtomicU32,
    /// The number of the last request that the agent has begun.
    pub begun: AtomicU32,
    /// The number of the last request that the agent has answered.
    pub answered: AtomicU32,
    /// The number of the agent's last notification.
    pub raised: AtomicU32,
    /// The number of the last notification that the recorder has dealt with.
    pub handled: AtomicU32,
    /// 1 once a thread has stopped waiting before its notification was dealt with.
    pub has_timed_out: AtomicU32,
    /// How long the recorder has worked on probes, or rested on purpose. It stands still when the
    /// recorder is stopped or starved.
    pub worked_ns: AtomicU64,
    request: [AtomicU64; 4],
    answer: [AtomicU64; 2],
    notification: AtomicU64,
}

impl Mailbox {
    /// Posts the recorder's `request`, and returns its number.
    pub fn ask(&self, request: Request) -> u32 {
        self.request.iter().zip(request.words()).for_each(|(cell, word)| cell.store(word, Relaxed));
        self.asked.fetch_add(1, Release).wrapping_add(1)
    }

    /// Gives the agent the request that it has not yet begun, if there is one, with its number.
    pub fn begin(&self) -> Option<(u32, Request)> {
        let number = self.asked.load(Acquire);
        if self.begun.swap(number, Relaxed) == number {
            return None;
        }
        Some((number, Request::of(self.request.each_ref().map(|cell| cell.load(Relaxed)))))
    }

    /// Posts the agent's answer to request `number`. An error is the runtime's status, never 0.
    pub fn answer(&self, number: u32, result: Result<u64, u32>) {
        let words = result.map_or_else(|status| [status.into(), 0], |value| [0, value]);
        self.answer.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
        self.answered.store(number, Release);
    }

    /// The agent's answer to request `number`, or `None` until it has written one.
    pub fn answer_to(&self, number: u32) -> Option<Result<u64, u32>> {
        if self.answered.load(Acquire) != number {
            return None;
        }
        let [status, value] = self.answer.each_ref().map(|cell| cell.load(Relaxed));
        Some(if status == 0 { Ok(value) } else { Err(status as u32) })
    }

    /// Posts the agent's `notification`, and returns its number.
    pub fn raise(&self, notification: Notification) -> u32 {
        let word = match notification {
            Notification::Loaded => 0,
            Notification::Exit => 1,
            Notification::Unloading(executable) => executable,
        };
        self.notification.store(word, Relaxed);
        self.raised.fetch_add(1, Release).wrapping_add(1)
    }

    /// The notification that the recorder has yet to deal with, if there is one, with its number.
    pub fn pending(&self) -> Option<(u32, Notification)> {
        let number = self.raised.load(Acquire);
        let notification = match self.notification.load(Relaxed) {
            0 => Notification::Loaded,
            1 => Notification::Exit,
            executable => Notification::Unloading(executable),
        };
        (number != self.handled.load(Relaxed)).then_some((number, notification))
    }
}
