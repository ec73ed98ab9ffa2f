//! How large an arena a process can spare.

use crate::{Obstacle, Size};

/// Beside its arena, the agent maps its library and a thread's stack.
const AGENT_BYTES: u64 = 6 << 20;
/// A full arena takes at most one part in this many of the address space that a limit leaves free.
const FULL_SHARE: u64 = 100;
/// It takes memory only for the pages that are written, which is 60 MB with 64 threads.
const ROOMY_MEMORY_BYTES: u64 = 1 << 30;
/// A small one, with the rest of the agent, takes at most one part in this many of either.
const SMALL_SHARE: u64 = 2;

/// What a process's limits leave free, in bytes. `u64::MAX` where there is no limit.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// Under `ulimit -v`.
    pub address_space: u64,
    /// Under its control group's limit.
    pub memory: u64,
    /// The largest file that whoever makes the arena may have.
    pub file_size: u64,
}

impl Room {
    /// The largest arena that leaves the job most of that room.
    pub fn size(self) -> Result<Size, Obstacle> {
        let (full, small) = (Size::Full.bytes() as u64, Size::Small.bytes() as u64);
        let least = SMALL_SHARE * (small + AGENT_BYTES);
        let is_roomy = self.address_space >= FULL_SHARE * full && self.memory >= ROOMY_MEMORY_BYTES;
        if is_roomy && self.file_size >= full {
            Ok(Size::Full)
        } else if self.address_space < least {
            Err(Obstacle::AddressSpace)
        } else if self.memory < least {
            Err(Obstacle::Memory)
        } else if self.file_size < small {
            Err(Obstacle::FileSize)
        } else {
            Ok(Size::Small)
        }
    }
}
