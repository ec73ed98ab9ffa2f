//! Steering the memory that glibc maps for what we make a thread do.
//!
//! A thread's first `malloc` reserves 64 MB of address space for good. If the kernel refuses that,
//! glibc maps each allocation by itself, and tries again when the program next allocates.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use latchprof_loaded_elf::{Memory, ProcessAddress};
use latchprof_wire::APART_BYTES;
use nix::sys::ptrace;

use crate::stopped::{Stop, Stopped};
use crate::{Error, Mapping, Process, Registers};

const HEAP_BYTES: u64 = 64 << 20;
const PAGE_BYTES: u64 = 4096;

/// Steers the mappings that glibc makes in the target on our behalf.
#[derive(Clone)]
pub struct Glibc {
    /// Where its code and its loader's are.
    code: Vec<Range<ProcessAddress>>,
    /// The next mapping is to end here. All clones share it.
    free_end: Rc<Cell<u64>>,
}

impl Glibc {
    /// `mappings` are the target's, in order.
    pub fn among(mappings: &[Mapping]) -> Self {
        let own = mappings.iter().filter(|mapping| mapping.is_libc() || mapping.is_loader());
        let code = Vec::from_iter(own.map(|mapping| mapping.range.clone()));
        let mut lowest = code.first().map_or(0, |range| range.start.0);
        for mapping in mappings.iter().rev() {
            if lowest.saturating_sub(mapping.range.end.0) <= 2 * APART_BYTES {
                lowest = lowest.min(mapping.range.start.0);
            }
        }
        Self { code, free_end: Rc::new(lowest.saturating_sub(APART_BYTES).into()) }
    }

    fn has(&self, address: u64) -> bool {
        self.code.iter().any(|code| code.contains(&ProcessAddress(address)))
    }

    /// For a thread at a system-call stop: makes the call fail if it would reserve a heap, and
    /// gives any other mapping an address [`APART_BYTES`] away from the program's.
    pub fn steer(&self, thread: Process, registers: &Registers) -> Result<(), Error> {
        if registers.orig_rax as i64 != libc::SYS_mmap || !is_entering(registers) {
            return Ok(());
        }
        // It asks for twice the size first, to find an aligned address.
        let is_heap = [HEAP_BYTES, 2 * HEAP_BYTES].contains(&registers.rsi)
            && registers.rdx == libc::PROT_NONE as u64;
        // Another allocator may not take a refusal so well. `mmap` has no frame of its own.
        if is_heap && thread.u64(ProcessAddress(registers.rsp)).is_some_and(|it| self.has(it)) {
            return Ok(ptrace::setregs(thread.pid(), Registers { rsi: 0, ..*registers })?);
        }
        let placing = libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE | libc::MAP_32BIT;
        let is_anywhere = registers.rdi == 0 && registers.r10 & placing as u64 == 0;
        // glibc's `mmap` returns at once, so it does not miss the register that holds the hint.
        if is_anywhere && self.has(registers.rip) {
            let hint = self.free_end.get().saturating_sub(registers.rsi) & !(PAGE_BYTES - 1);
            self.free_end.set(hint);
            ptrace::setregs(thread.pid(), Registers { rdi: hint, ..*registers })?;
        }
        Ok(())
    }
}

fn is_entering(registers: &Registers) -> bool {
    registers.rax as i64 == -i64::from(libc::ENOSYS)
}

/// The new thread, while it loads the library.
pub struct Loading {
    stopped: Stopped,
    glibc: Glibc,
    /// Its first use of this descriptor shows that loading has ended, well or badly.
    descriptor: u64,
}

impl Loading {
    pub fn new(stopped: Stopped, glibc: Glibc, descriptor: u64) -> Self {
        Self { stopped, glibc, descriptor }
    }

    /// Follows it for up to `timeout`, and returns whether it has finished.
    pub fn follow(&mut self, timeout: Duration) -> Result<bool, Error> {
        let deadline = std::time::Instant::now() + timeout;
        loop {
            match self.stopped.advance_until(deadline) {
                Err(Error::Timeout) => return Ok(false),
                Ok(Stop::Syscall) => {}
                Ok(Stop::Job) => return Ok(true),
                other => {
                    other?;
                    continue;
                }
            }
            let registers = ptrace::getregs(self.stopped.thread.pid())?;
            if [libc::SYS_fcntl, libc::SYS_close].contains(&(registers.orig_rax as i64))
                && registers.rdi as u32 == self.descriptor as u32
            {
                return Ok(true);
            }
            self.glibc.steer(self.stopped.thread, &registers)?;
        }
    }
}
