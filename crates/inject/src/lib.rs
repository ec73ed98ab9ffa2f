//! Makes another process start a thread in a library of ours, and leaves it as it was.
//!
//! One thread is borrowed for a few calls into libc, which create the shared memory and start the
//! new thread. Loading the library is left to that thread, so the borrowed one never waits for the
//! loader's lock. Nothing is single-stepped and no breakpoint is set: at every moment the borrowed
//! thread can finish on its own and restore itself, as if from a signal handler. A system call that
//! a stop cuts short is finished in the same way, by the thread itself.

mod borrowed;
mod error;
mod files;
mod frame;
mod heap;
mod load;
mod process;
mod resume;
mod search;
mod stopped;
mod stubs;
mod transfer;
mod turn;

pub use error::Error;
pub use files::{is_memfd, open_regular};
pub use libc::user_regs_struct as Registers;
pub use load::{Payload, Started, ask_for_prompt_wakeups, check, start_thread};
pub use process::{Mapping, Process, Status};
pub use search::SafePoints;
