//! The recorder's mapping of an arena.

use std::fs::File;
use std::io;
use std::ptr::NonNull;

use latchprof_inject::is_memfd;
use latchprof_wire::{ARENA_NAME, Arena, ArenaSize, Phase};
use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};

/// A mapped arena. Its size is sealed, so the target cannot take the memory from under us.
pub struct SharedMemory(MmapRaw, ArenaSize);

impl SharedMemory {
    /// Maps `file` if it is an arena. A launched process makes its own, and may send any file.
    pub fn map(file: &File) -> io::Result<Self> {
        let seals = SealFlag::from_bits_retain(fcntl(file, FcntlArg::F_GET_SEALS)?);
        let is_arena = is_memfd(file, ARENA_NAME) && seals.contains(SealFlag::F_SEAL_SHRINK);
        let size = ArenaSize::of(file.metadata()?.len()).filter(|_| is_arena);
        let size =
            size.ok_or_else(|| io::Error::other("it sent a file that is no buffer of ours"))?;
        Ok(Self(MmapOptions::new().len(size.bytes()).map_raw(file)?, size))
    }

    pub fn arena(&self) -> Arena<'_> {
        // SAFETY: the mapping has this size, and lasts as long as `self`.
        unsafe { Arena::at(NonNull::new_unchecked(self.0.as_mut_ptr()), self.1) }
    }
}

/// How far the agent has got with `arena`.
pub fn phase_of(arena: &File) -> io::Result<Phase> {
    Ok(SharedMemory::map(arena)?.arena().header().phase())
}
