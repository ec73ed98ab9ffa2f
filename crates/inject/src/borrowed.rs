//! Calling functions on a stopped thread. Dropping it puts every register back.

use latchprof_loaded_elf::{Memory, ProcessAddress};
use nix::errno::Errno;
use nix::sys::ptrace;

use crate::frame::Frame;
use crate::heap::Glibc;
use crate::stopped::{Stop, Stopped};
use crate::stubs::Stubs;
use crate::{Error, Process, Registers};

const DIRECTION_FLAG: u64 = 1 << 10;
const SCRATCH_BYTES: u64 = 128;
const FAULTS: [i32; 6] =
    [libc::SIGILL, libc::SIGTRAP, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV, libc::SIGSYS];
/// glibc's `setuid` waits, holding a lock that `pthread_create` needs, until all threads take it.
const SIGSETXID: i32 = 33;

pub struct Borrowed {
    stopped: Stopped,
    stubs: Stubs,
    glibc: Glibc,
    /// The thread that it has started, which waits for us.
    pub started: Option<Stopped>,
    frame: ProcessAddress,
    extended_state: Vec<u8>,
    blocked_signals: u64,
    errno: Option<(ProcessAddress, [u8; 4])>,
    /// A call that outlasts its timeout may hold locks, so it is left to restore the thread.
    in_call: bool,
}

impl Borrowed {
    pub fn new(
        stopped: Stopped,
        stubs: Stubs,
        glibc: Glibc,
        errno_location: ProcessAddress,
    ) -> Result<Self, Error> {
        let (extended_state, blocked_signals) =
            (stopped.extended_state()?, stopped.blocked_signals()?);
        let frame = Frame::new(&stopped.registers, &extended_state, blocked_signals);
        stopped.thread.write(frame.address, &frame.bytes).map_err(|_| Error::NoSafePoint)?;
        stubs.install(stopped.thread)?;
        let mut borrowed = Self {
            stopped,
            stubs,
            glibc,
            started: None,
            frame: frame.address,
            extended_state,
            blocked_signals,
            errno: None,
            in_call: false,
        };
        let errno = ProcessAddress(borrowed.call(errno_location, &[])?);
        borrowed.errno = borrowed.thread().bytes(errno).map(|value| (errno, value));
        Ok(borrowed)
    }

    pub fn thread(&self) -> Process {
        self.stopped.thread
    }

    /// Makes the next thread that it starts wait in [`Self::started`].
    pub fn hold_next_thread(&self) -> Result<(), Error> {
        self.stopped.follow_clones()
    }

    /// Copies a few bytes to the thread's stack, over those copied before.
    pub fn scratch(&self, bytes: &[u8]) -> Result<ProcessAddress, Error> {
        assert!(bytes.len() as u64 <= SCRATCH_BYTES);
        let address = ProcessAddress(self.frame.0 - SCRATCH_BYTES);
        self.thread().write(address, bytes)?;
        Ok(address)
    }

    /// Calls a function that fails with -1 and `errno`.
    pub fn checked_call(
        &mut self,
        call: &'static str,
        function: ProcessAddress,
        arguments: &[u64],
    ) -> Result<u64, Error> {
        match self.call(function, arguments)? {
            u64::MAX => {
                let errno = self.errno.and_then(|(address, _)| self.thread().u32(address));
                Err(Error::Call { call, errno: Errno::from_raw(errno.unwrap_or(0) as i32) })
            }
            result => Ok(result),
        }
    }

    pub fn call(&mut self, function: ProcessAddress, arguments: &[u64]) -> Result<u64, Error> {
        if self.in_call {
            return Err(Error::Timeout);
        }
        let pid = self.thread().pid();
        let mut padded = [0; 6];
        padded[..arguments.len()].copy_from_slice(arguments);
        let [rdi, rsi, rdx, rcx, r8, r9] = padded;
        let original = self.stopped.registers;
        let (rip, rsp) = (self.stubs.call().0, self.frame.0 - SCRATCH_BYTES);
        let (r11, rbx, eflags) = (function.0, self.frame.0, original.eflags & !DIRECTION_FLAG);
        // No system call is in progress, or the kernel would restart it in our code.
        let (orig_rax, rax) = (u64::MAX, 0);
        ptrace::setregs(
            pid,
            Registers {
                rdi,
                rsi,
                rdx,
                rcx,
                r8,
                r9,
                rip,
                rsp,
                r11,
                rbx,
                eflags,
                orig_rax,
                rax,
                ..original
            },
        )?;
        // Only now: from here the frame would unblock them. Blocking a fault resets its handler.
        let open =
            FAULTS.iter().chain(&[SIGSETXID]).fold(0, |mask, signal| mask | 1 << (signal - 1));
        self.stopped.block_signals(!open)?;

        let returning = self.run_until_return();
        self.in_call = matches!(returning, Err(Error::Timeout));
        let returning = returning?;
        // A real `rt_sigreturn` would make the kernel forget how much of a sleep is left, so a
        // harmless call takes its place, after which the thread would try again.
        let harmless = Registers {
            orig_rax: libc::SYS_getpid as u64,
            rip: self.stubs.restore().0,
            ..returning
        };
        ptrace::setregs(pid, harmless)?;
        while self.stopped.advance()? != Stop::Syscall {}
        Ok(returning.rdi)
    }

    fn run_until_return(&mut self) -> Result<Registers, Error> {
        let pid = self.thread().pid();
        loop {
            match self.stopped.advance()? {
                Stop::Syscall => {
                    let registers = ptrace::getregs(pid)?;
                    if registers.rip == self.stubs.returning().0 {
                        return Ok(registers);
                    }
                    self.glibc.steer(self.thread(), &registers)?;
                }
                Stop::Cloned => self.started = self.stopped.cloned().ok(),
                // A positive code says that the kernel raised it, and that nobody sent it.
                Stop::Signal(signal)
                    if FAULTS.contains(&signal) && ptrace::getsiginfo(pid)?.si_code > 0 =>
                {
                    self.stopped.stop = Stop::Interrupted;
                    return Err(Error::Fault(signal));
                }
                _ => {}
            }
        }
    }

    fn restore(&mut self) -> Result<(), Error> {
        if self.stopped.stop == Stop::Syscall {
            self.stopped.advance_to_signal_check()?;
        }
        self.stopped.set_extended_state(&self.extended_state)?;
        if let Some((address, value)) = self.errno {
            self.thread().write(address, &value)?;
        }
        self.stopped.block_signals(self.blocked_signals)?;
        Ok(ptrace::setregs(self.thread().pid(), self.stopped.registers)?)
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        // On any failure the thread is gone, or still on its way to the frame.
        if !self.in_call {
            let _ = self.restore();
        }
    }
}
