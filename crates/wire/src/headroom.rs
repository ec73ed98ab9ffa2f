//! How large an arena a process can spare.

use crate::{ArenaSize, Obstacle};

/// Beside its arena, the agent maps its library and a thread's stack.
const AGENT_BYTES: u64 = 6 << 20;
/// A full arena takes at most one part in this many of the address space that a limit leaves free.
const FULL_SHARE: u64 = 100;
/// A full arena takes memory only for the pages that are written, which is 60 MB with 64 threads.
const ROOMY_MEMORY_BYTES: u64 = 1 << 30;
/// A small arena and the agent take at most one part in this many of the address space or memory.
const SMALL_SHARE: u64 = 2;

/// What a process's limits leave free, in bytes. `u64::MAX` where there is no limit.
#[derive(Clone, Copy, Debug)]
pub struct Headroom {
    /// The address space that is free under `ulimit -v`.
    pub address_space: u64,
    /// The memory that is free under the control group's limit.
    pub memory: u64,
    /// The largest file that whoever makes the arena may have.
    pub file_size: u64,
}

impl Headroom {
    /// The largest arena that leaves the job most of its headroom.
    pub fn size(self) -> Result<ArenaSize, Obstacle> {
        let (full, small) = (ArenaSize::Full.bytes() as u64, ArenaSize::Small.bytes() as u64);
        let least = SMALL_SHARE * (small + AGENT_BYTES);
        let is_roomy = self.address_space >= FULL_SHARE * full && self.memory >= ROOMY_MEMORY_BYTES;
        if is_roomy && self.file_size >= full {
            Ok(ArenaSize::Full)
        } else if self.address_space < least {
            Err(Obstacle::AddressSpace)
        } else if self.memory < least {
            Err(Obstacle::Memory)
        } else if self.file_size < small {
            Err(Obstacle::FileSize)
        } else {
            Ok(ArenaSize::Small)
        }
    }
}
