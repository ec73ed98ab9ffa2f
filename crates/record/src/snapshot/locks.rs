//! Which of glibc's locks a thread waits for, and who holds it.
//!
//! The wait's futex is a word of the lock, which also has its owner's thread id. A futex does not say
//! what it is part of, so the function that waits has to.

use std::sync::Arc;

use latchprof_inject::Process;
use latchprof_loaded_elf::{Memory, ProcessAddress};
use latchprof_run::snapshot::{Awaited, AwaitedKind, Frame, Owner};
use latchprof_symbols::is_system_module;
use latchprof_text::file_name;

use crate::blocked::Blocked;
use crate::trace::our_thread_id;

const FUTEX_LOCK_PI2: i32 = 13;
/// In `pthread_mutex_t`, `__lock` is this while a thread waits. `__owner` follows `__count`.
const CONTENDED: u32 = 2;
const MUTEX_OWNER: u64 = 8;
/// Offsets in `pthread_rwlock_t`.
const WRPHASE_FUTEX: u64 = 8;
const WRITERS_FUTEX: u64 = 12;
const CUR_WRITER: u64 = 24;
/// The other bits of a robust or priority-inheriting mutex's word are flags.
const FUTEX_TID_MASK: u32 = 0x3fff_ffff;
const FUTEX_WAITERS: u32 = 0x8000_0000;
/// No thread's id is above the kernel's `PID_MAX_LIMIT`.
const MAX_TID: u32 = 1 << 22;

/// The arguments of a `futex` call that waits.
pub struct FutexWait {
    pub address: ProcessAddress,
    operation: i32,
    is_private: bool,
    expected: u32,
    pub has_timeout: bool,
}

impl FutexWait {
    /// A timed wait that was stopped goes on as `restart_syscall`, with the same registers.
    pub fn of(blocked: &Blocked) -> Option<Self> {
        let call = blocked.call? as i64;
        let [address, operation, expected, timeout, ..] = blocked.arguments;
        [libc::SYS_futex, libc::SYS_restart_syscall].contains(&call).then_some(Self {
            address: ProcessAddress(address),
            operation: operation as i32 & libc::FUTEX_CMD_MASK,
            is_private: operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0,
            expected: expected as u32,
            has_timeout: timeout != 0,
        })
    }

    /// What a thread of `process` with these native `frames` waits for, if it is glibc's.
    pub fn awaited(&self, process: Process, frames: &[Arc<Frame>]) -> Option<Awaited> {
        let module = |frame: &Frame| file_name(frame.module.as_deref().unwrap_or("")).to_owned();
        // Another C library, as musl's, has the same functions and other structures.
        let innermost = module(frames.first()?);
        if innermost.starts_with("ld-musl") || innermost.starts_with("libc.musl") {
            return None;
        }
        // In a static program, the C library's few frames are the program's.
        let in_system = frames.iter().take_while(|frame| is_system_module(&module(frame))).count();
        let callers = frames.iter().take(if in_system == 0 { 4 } else { in_system });
        let is_in = |words: &[&str]| {
            callers.clone().any(|frame| words.iter().any(|word| frame.function.contains(word)))
        };
        // A thread that a condition variable has woken takes its mutex again, in a plain wait.
        let is_relocking = is_in(&["pthread_cond_"]) && self.operation == libc::FUTEX_WAIT;
        let (kind, address, owner) = if is_in(&["pthread_mutex_", "mtx_lock"]) || is_relocking {
            (AwaitedKind::Mutex, self.address, self.mutex_owner(process)?)
        } else if is_in(&["pthread_rwlock_"]) {
            let lock = self.rwlock();
            (AwaitedKind::RwLock, lock, process.u32(lock + CUR_WRITER)?)
        } else if is_in(&["pthread_join", "pthread_clockjoin", "pthread_timedjoin", "thrd_join"]) {
            (AwaitedKind::Join, self.address, self.expected)
        } else {
            return None;
        };
        let owner = self.identify(process, owner);
        if kind == AwaitedKind::Join && !matches!(owner, Owner::Thread(_)) {
            return None;
        }
        Some(Awaited { kind, address: address.0, name: None, owner, has_timeout: self.has_timeout })
    }

    fn mutex_owner(&self, process: Process) -> Option<u32> {
        let word = process.u32(self.address)?;
        let inherits_priority = [libc::FUTEX_LOCK_PI, FUTEX_LOCK_PI2].contains(&self.operation);
        if inherits_priority || self.expected & FUTEX_WAITERS != 0 {
            Some(word & FUTEX_TID_MASK)
        } else if (self.expected, word) == (CONTENDED, CONTENDED) {
            process.u32(self.address + MUTEX_OWNER)
        } else {
            None
        }
    }

    /// A lock is aligned to 8 bytes. Of its three futexes, only `__readers` is waited on above 3.
    fn rwlock(&self) -> ProcessAddress {
        let offset = match self.expected {
            _ if !self.address.0.is_multiple_of(8) => WRITERS_FUTEX,
            ..=3 => WRPHASE_FUTEX,
            _ => 0,
        };
        ProcessAddress(self.address.0.wrapping_sub(offset))
    }

    /// `id` is as the process numbers threads.
    fn identify(&self, process: Process, id: u32) -> Owner {
        if !(1..=MAX_TID).contains(&id) {
            return Owner::Unknown;
        }
        let ours = our_thread_id(process, id).map(|id| Process(id as u32));
        // A lock in shared memory may be held by another process's thread.
        let lives = |thread: &Process| {
            let is_near = !self.is_private || process.path(&format!("task/{thread}")).exists();
            is_near && super::task::Task::read(*thread).is_some()
        };
        match ours.filter(lives) {
            Some(thread) => Owner::Thread(thread.0),
            None if self.is_private || process.shares_namespace("pid") => Owner::Gone(id),
            None => Owner::Unknown,
        }
    }
}
