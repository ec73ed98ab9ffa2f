//! One thread held still by ptrace, and let go again when dropped.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;
use std::time::{Duration, Instant};

use latchprof_loaded_elf::{Memory, ProcessAddress};
use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{SigSet, Signal};

use crate::resume::{self, Resumption};
use crate::stubs::Stubs;
use crate::{Error, Process, Registers};

const NT_X86_XSTATE: usize = 0x202;
/// Several times what any processor has, AMX included. The kernel says how much it used.
const MAX_XSTATE_BYTES: usize = 64 << 10;
const TIMEOUT: Duration = Duration::from_secs(5);
const LONG_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a thread is not running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Interrupted,
    /// Its process was stopped, as by Ctrl-Z.
    Job,
    Syscall,
    /// It has started a thread, which we trace too.
    Cloned,
    /// It is about to take this signal.
    Signal(i32),
}

pub struct Stopped {
    pub thread: Process,
    pub stop: Stop,
    /// The registers with which the thread goes on.
    pub registers: Registers,
    /// Where it is in the program. It differs from `registers` if a call is being finished for it.
    pub place: Registers,
    /// Whether we let it run, and have yet to see it stop.
    is_running: bool,
}

impl Stopped {
    pub fn new(thread: Process, stubs: Stubs) -> Result<Self, Error> {
        SigSet::from(Signal::SIGCHLD).thread_block()?;
        // Without this option, our death at a system-call stop would kill the target with SIGTRAP.
        ptrace::seize(thread.pid(), Options::PTRACE_O_TRACESYSGOOD)?;
        ptrace::interrupt(thread.pid())?;
        // A thread that the kernel holds up may stop late, and its call still has to be put right.
        let mut stopped = Self::awaited(thread, LONG_TIMEOUT)?;
        let has_signal = || stopped.stop == Stop::Job || stopped.is_about_to_handle_a_signal();
        let Resumption { registers, place } =
            resume::plan(thread, stopped.registers, stubs, has_signal)?;
        ptrace::setregs(thread.pid(), registers)?;
        (stopped.registers, stopped.place) = (registers, place);
        Ok(stopped)
    }

    fn awaited(thread: Process, timeout: Duration) -> Result<Self, Error> {
        let stop = wait(thread, Instant::now() + timeout)?;
        let registers = ptrace::getregs(thread.pid())?;
        Ok(Self { thread, stop, registers, place: registers, is_running: false })
    }

    fn is_about_to_handle_a_signal(&self) -> bool {
        let Ok(status) = self.thread.status() else { return false };
        let set = |key| {
            status.field(key).and_then(|bits| u64::from_str_radix(bits, 16).ok()).unwrap_or(0)
        };
        let taken = if let Stop::Signal(signal) = self.stop { 1 << (signal - 1) } else { 0 };
        (taken | set("SigPnd") & !set("SigBlk")) & set("SigCgt") != 0
    }

    /// Makes the next thread that it starts stop too, with [`Stop::Cloned`].
    pub fn follow_clones(&self) -> Result<(), Error> {
        let options = Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_TRACECLONE;
        Ok(ptrace::setoptions(self.thread.pid(), options)?)
    }

    /// At [`Stop::Cloned`], the new thread.
    pub fn cloned(&self) -> Result<Self, Error> {
        Self::awaited(Process(ptrace::getevent(self.thread.pid())? as u32), TIMEOUT)
    }

    /// # Safety
    /// `data` is what `request` needs it to be.
    unsafe fn request(&self, request: u32, address: usize, data: *mut c_void) -> Result<(), Error> {
        // SAFETY: the caller vouches for `data`, the only memory of ours that the kernel touches.
        Errno::result(unsafe { libc::ptrace(request, self.thread.0, address, data) })?;
        Ok(())
    }

    fn go(&mut self, request: u32) -> Result<(), Error> {
        let signal = match std::mem::replace(&mut self.stop, Stop::Interrupted) {
            Stop::Signal(signal) => signal as usize,
            _ => 0,
        };
        // SAFETY: for the requests that resume a thread, `data` is a signal's number.
        unsafe { self.request(request, 0, ptr::without_provenance_mut(signal)) }
    }

    /// Lets it run, with any signal that it was about to take, to its next stop or system call.
    pub fn advance(&mut self) -> Result<Stop, Error> {
        self.advance_until(Instant::now() + TIMEOUT)
    }

    /// After a timeout it is still running, and this can be called again.
    pub fn advance_until(&mut self, deadline: Instant) -> Result<Stop, Error> {
        if !std::mem::replace(&mut self.is_running, true) {
            self.go(libc::PTRACE_SYSCALL)?;
        }
        self.stop = wait(self.thread, deadline)?;
        self.is_running = false;
        Ok(self.stop)
    }

    /// Moves it from a system call's exit to where the kernel decides whether a call restarts.
    pub fn advance_to_signal_check(&mut self) -> Result<(), Error> {
        ptrace::interrupt(self.thread.pid())?;
        self.advance().map(drop)
    }

    /// Floating-point and vector registers, at the length the kernel uses.
    pub fn extended_state(&self) -> Result<Vec<u8>, Error> {
        let mut state = vec![0_u8; MAX_XSTATE_BYTES];
        let mut buffer = libc::iovec { iov_base: state.as_mut_ptr().cast(), iov_len: state.len() };
        // SAFETY: `buffer` describes `state`.
        unsafe { self.request(libc::PTRACE_GETREGSET, NT_X86_XSTATE, (&raw mut buffer).cast())? };
        state.truncate(buffer.iov_len);
        Ok(state)
    }

    pub fn set_extended_state(&self, state: &[u8]) -> Result<(), Error> {
        let mut buffer =
            libc::iovec { iov_base: state.as_ptr().cast_mut().cast(), iov_len: state.len() };
        // SAFETY: `buffer` describes `state`, which the kernel only reads.
        unsafe { self.request(libc::PTRACE_SETREGSET, NT_X86_XSTATE, (&raw mut buffer).cast()) }
    }

    pub fn blocked_signals(&self) -> Result<u64, Error> {
        let mut mask = 0_u64;
        // SAFETY: the kernel's signal set is the 8 bytes given.
        unsafe { self.request(libc::PTRACE_GETSIGMASK, 8, (&raw mut mask).cast())? };
        Ok(mask)
    }

    pub fn block_signals(&self, mut mask: u64) -> Result<(), Error> {
        // SAFETY: the kernel's signal set is the 8 bytes given.
        unsafe { self.request(libc::PTRACE_SETSIGMASK, 8, (&raw mut mask).cast()) }
    }

    /// Whether it is inside a restartable sequence, which the kernel would not know to abort once
    /// the thread had been elsewhere.
    pub fn in_restartable_sequence(&self) -> bool {
        let mut configuration = [0_u64; 3];
        let bytes = size_of_val(&configuration);
        // SAFETY: the kernel writes at most `bytes`.
        let asked = unsafe {
            self.request(
                libc::PTRACE_GET_RSEQ_CONFIGURATION,
                bytes,
                configuration.as_mut_ptr().cast(),
            )
        };
        let inside = || {
            let section = ProcessAddress(self.thread.u64(ProcessAddress(configuration[0]) + 8)?);
            Some(
                self.registers.rip.wrapping_sub(self.thread.u64(section + 8)?)
                    < self.thread.u64(section + 16)?,
            )
        };
        asked.is_ok() && inside() == Some(true)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // This fails for a thread that is gone, or that is running and is freed when we exit.
        let _ = self.go(libc::PTRACE_DETACH);
    }
}

fn wait(thread: Process, deadline: Instant) -> Result<Stop, Error> {
    let mut status = 0;
    // SAFETY: `status` is writable. nix's wrapper cannot report real-time signals.
    while Errno::result(unsafe {
        libc::waitpid(thread.0 as i32, &raw mut status, libc::__WALL | libc::WNOHANG)
    })? == 0
    {
        if Instant::now() > deadline {
            return Err(Error::Timeout);
        }
        let (changed, nap) =
            (SigSet::from(Signal::SIGCHLD), libc::timespec { tv_sec: 0, tv_nsec: 10_000_000 });
        // SAFETY: all three pointers are to locals.
        unsafe {
            libc::sigtimedwait(changed.as_ref(), MaybeUninit::uninit().as_mut_ptr(), &raw const nap)
        };
    }
    if !libc::WIFSTOPPED(status) {
        return Err(Error::Gone);
    }
    Ok(match (status >> 16, libc::WSTOPSIG(status)) {
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupted,
        (libc::PTRACE_EVENT_STOP, _) => Stop::Job,
        (libc::PTRACE_EVENT_CLONE, _) => Stop::Cloned,
        (_, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
        (_, signal) => Stop::Signal(signal),
    })
}
