//! Keeping glibc from reserving a heap for what we make a thread do.
//!
//! A thread's first `malloc` reserves 64 MB of address space for good. If the kernel refuses that,
//! glibc maps each allocation by itself, and tries again when the program next allocates.

use std::ops::Range;
use std::time::Duration;

use latchprof_loaded_elf::{Memory, ProcessAddress};
use nix::sys::ptrace;

use crate::stopped::{Stop, Stopped};
use crate::{Error, Process, Registers};

const HEAP_BYTES: u64 = 64 << 20;

/// Where glibc's code is in the target.
#[derive(Clone)]
pub struct Glibc(pub Vec<Range<ProcessAddress>>);

impl Glibc {
    /// For a thread at a system-call stop: makes the call fail if it would reserve a heap.
    pub fn refuse_heap(&self, thread: Process, registers: &Registers) -> Result<(), Error> {
        // It asks for twice the size first, to find an aligned address.
        let is_heap = registers.orig_rax as i64 == libc::SYS_mmap
            && is_entering(registers)
            && [HEAP_BYTES, 2 * HEAP_BYTES].contains(&registers.rsi)
            && registers.rdx == libc::PROT_NONE as u64;
        // Another allocator may not take a refusal so well. `mmap` has no frame of its own.
        let is_glibcs = |caller| self.0.iter().any(|code| code.contains(&ProcessAddress(caller)));
        if is_heap && thread.u64(ProcessAddress(registers.rsp)).is_some_and(is_glibcs) {
            ptrace::setregs(thread.pid(), Registers { rsi: 0, ..*registers })?;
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
            self.glibc.refuse_heap(self.stopped.thread, &registers)?;
        }
    }
}
