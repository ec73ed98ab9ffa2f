//! Holding an arena's lease: a thread whose end the kernel reports to the agent.

use std::io;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use latchprof_wire::{Lease, futex};

use super::memory::SharedMemory;
use crate::workers::spawn;

/// The kernel's `robust_list_head`, followed by the list's one entry. glibc's robust mutexes keep
/// their links beside the futex, where the target could make them point anywhere.
#[derive(Default)]
#[repr(C)]
struct RobustList {
    first: usize,
    futex_offset: usize,
    pending: usize,
    entry: usize,
}

/// The lease ends when this is dropped, or when the recorder dies.
pub struct HeldLease {
    end: Sender<()>,
    /// The kernel reads the list and the memory as the thread exits, so they are its result.
    thread: Option<JoinHandle<(Box<RobustList>, Arc<SharedMemory>)>>,
}

impl HeldLease {
    pub fn take(memory: &Arc<SharedMemory>) -> io::Result<Self> {
        let ((end, ended), (report, taken)) = (mpsc::channel(), mpsc::channel());
        let memory = memory.clone();
        let thread = spawn("lease", move || {
            let mut list = Box::<RobustList>::default();
            let _ = report.send(hold(&mut list, &memory));
            let _ = ended.recv();
            (list, memory)
        })?;
        let lease = Self { end, thread: Some(thread) };
        taken.recv().map_err(io::Error::other)?.map(|()| lease)
    }
}

fn hold(list: &mut RobustList, memory: &SharedMemory) -> io::Result<()> {
    let word = &memory.arena().header().lease;
    let head = std::ptr::from_mut(list).expose_provenance();
    list.first = head + offset_of!(RobustList, entry);
    list.entry = head;
    list.futex_offset = word.as_ptr().expose_provenance().wrapping_sub(list.first);
    // SAFETY: the list and the word outlast this thread, which uses no robust mutex of glibc's.
    if unsafe { libc::syscall(libc::SYS_set_robust_list, head, offset_of!(RobustList, entry)) } != 0
    {
        return Err(io::Error::last_os_error());
    }
    word.store(Lease::word(nix::unistd::gettid().as_raw() as u32), Release);
    futex::wake(word);
    Ok(())
}

impl Drop for HeldLease {
    fn drop(&mut self) {
        let _ = self.end.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
