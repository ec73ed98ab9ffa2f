//! A process's memory as a debugger reads it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use latchprof_inject::Process;
use latchprof_loaded_elf::{Memory, ProcessAddress};

/// `/proc/PID/mem`. Unlike `process_vm_readv`, it reaches what the GPU's driver has mapped: loaded
/// code, and on some GPUs the queues themselves.
pub struct DebuggerMemory(File);

impl DebuggerMemory {
    pub fn open(process: Process) -> io::Result<Self> {
        File::open(process.path("mem")).map(Self)
    }

    pub fn file(&self) -> &File {
        &self.0
    }
}

impl Memory for DebuggerMemory {
    fn bytes<const N: usize>(&self, address: ProcessAddress) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact_at(&mut bytes, address.0).ok().map(|()| bytes)
    }
}

/// The `N` words at the start of `bytes`.
pub fn words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    let (words, _) = bytes.as_chunks();
    std::array::from_fn(|index| words.get(index).map_or(0, |word| u64::from_le_bytes(*word)))
}
