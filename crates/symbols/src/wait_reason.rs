//! What a blocked thread is waiting for, from its system call and the functions that made it.

use crate::{Library, is_openmp_module, is_python_module, is_system_module};

/// In place of a system call: the thread was ready to run, and had no core.
pub const WAITING_FOR_CORE: &str = "[core]";
/// In place of a system call: the thread waited in a page fault, or had been stopped.
pub const OUTSIDE_SYSTEM_CALLS: &str = "[no call]";

/// What a thread waits for.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub enum WaitReason {
    /// For time to pass.
    Sleep,
    /// For a mutex, a semaphore or a file's lock.
    Lock,
    /// For another thread to signal it, or to end.
    Thread,
    /// For a child process to end.
    Child,
    /// For data from a file, a pipe or a socket.
    Input,
    /// For written data to be taken or stored.
    Output,
    /// For other ranks.
    Mpi,
    /// For a GPU.
    Gpu,
    /// For Python's global interpreter lock.
    Gil,
    /// For a processor.
    Core,
    /// For a page of memory, or for a signal to go on.
    PageOrStop,
    /// In any other system call.
    SystemCall,
}

/// A native function on the stack of a blocked thread.
#[derive(Clone, Copy)]
pub struct WaitingFrame<'a> {
    /// Its name.
    pub function: &'a str,
    /// The name of its program or library, without the directory.
    pub module: &'a str,
}

impl WaitReason {
    /// The reason of a thread that is in the system `call`, with these `frames`, innermost first.
    pub fn of(call: &str, frames: &[WaitingFrame]) -> Self {
        match call {
            WAITING_FOR_CORE => return Self::Core,
            OUTSIDE_SYSTEM_CALLS => return Self::PageOrStop,
            _ => {}
        }
        let in_system = frames.iter().take_while(|frame| is_system_module(frame.module)).count();
        let (system, callers) = frames.split_at(in_system);
        let is_in = |words: &[&str]| {
            system.iter().any(|frame| words.iter().any(|word| frame.function.contains(word)))
        };
        let caller = callers.first().map_or("", |frame| frame.module);
        let outermost_library = frames.iter().rev().find_map(|it| Library::of_module(it.module));
        match outermost_library {
            // CPython's own locks are semaphores. Only the GIL has a condition variable.
            _ if is_python_module(caller) && is_in(&["pthread_cond_"]) => Self::Gil,
            Some(Library::Mpi) => Self::Mpi,
            Some(_) => Self::Gpu,
            None if is_openmp_module(caller) => Self::Thread,
            None if is_in(&["mutex_", "rwlock_", "lll_lock", "sem_"]) => Self::Lock,
            // A stop turns a sleep, a poll or a timed wait into this call.
            None if call == "restart_syscall" && is_in(&["sleep"]) => Self::Sleep,
            None if call == "restart_syscall" && is_in(&["poll"]) => Self::Input,
            None => Self::of_call(call),
        }
    }

    fn of_call(call: &str) -> Self {
        match call {
            "nanosleep" | "clock_nanosleep" | "pause" | "rt_sigsuspend" | "rt_sigtimedwait" => {
                Self::Sleep
            }
            "flock" | "fcntl" | "semop" | "semtimedop" => Self::Lock,
            "futex" | "futex_waitv" | "futex_wait" | "restart_syscall" => Self::Thread,
            "wait4" | "waitid" | "vfork" | "clone" | "clone3" => Self::Child,
            "fsync" | "fdatasync" | "msync" | "sync" | "syncfs" | "sync_file_range" => Self::Output,
            "accept" | "accept4" | "connect" | "msgrcv" | "io_getevents" | "io_uring_enter" => {
                Self::Input
            }
            _ if ["read", "recv", "poll", "select"].iter().any(|word| call.contains(word)) => {
                Self::Input
            }
            _ if ["write", "send"].iter().any(|word| call.contains(word)) => Self::Output,
            _ => Self::SystemCall,
        }
    }

    /// One word for it, in tables and JSON.
    pub fn key(self) -> &'static str {
        match self {
            Self::Sleep => "sleep",
            Self::Lock => "lock",
            Self::Thread => "thread",
            Self::Child => "child",
            Self::Input => "input",
            Self::Output => "output",
            Self::Mpi => "mpi",
            Self::Gpu => "gpu",
            Self::Gil => "gil",
            Self::Core => "core",
            Self::PageOrStop => "page",
            Self::SystemCall => "other",
        }
    }

    /// Words that can follow "waits for".
    pub fn awaited(self) -> &'static str {
        match self {
            Self::Sleep => "a sleep",
            Self::Lock => "a lock",
            Self::Thread => "another thread",
            Self::Child => "a child process",
            Self::Input => "input",
            Self::Output => "output",
            Self::Mpi => "other ranks",
            Self::Gpu => "the GPU",
            Self::Gil => "the GIL",
            Self::Core => "a core",
            Self::PageOrStop => "a page, or stopped",
            Self::SystemCall => "a system call",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `stack` is like `function@module function@module`, innermost first.
    fn reason(call: &str, stack: &str) -> WaitReason {
        let frame = |word| {
            let (function, module) = str::split_once(word, '@').unwrap();
            WaitingFrame { function, module }
        };
        WaitReason::of(call, &Vec::from_iter(stack.split(' ').map(frame)))
    }

    #[test]
    fn the_gil_is_told_from_a_lock_of_python_and_from_another_library_s_condition() {
        let gil = "x@libc.so.6 pthread_cond_timedwait@libc.so.6 x@python3.11";
        assert_eq!(reason("futex", gil), WaitReason::Gil);
        assert_eq!(reason("futex", "sem_wait@libc.so.6 x@python3.11"), WaitReason::Lock);
        let in_torch = "pthread_cond_wait@libc.so.6 wait@libtorch_cpu.so x@python3.11";
        assert_eq!(reason("futex", in_torch), WaitReason::Thread);
    }

    #[test]
    fn a_sleep_inside_mpi_is_a_wait_for_other_ranks() {
        let stack = "usleep@libc.so.6 x@libmpi.so.40 main@app";
        assert_eq!(reason("clock_nanosleep", stack), WaitReason::Mpi);
        assert_eq!(reason("restart_syscall", "usleep@libc.so.6 main@app"), WaitReason::Sleep);
    }
}
