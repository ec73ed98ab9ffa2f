//! Telling, without a system call, whether the caller is the thread that opened some counters.
//!
//! The kernel leaves counters' pages out of a forked child, and what they say holds only for their
//! own thread.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU64};

/// Numbers for processes and threads. A forked child goes on from where its parent was.
static NEXT: AtomicU64 = AtomicU64::new(1);

/// A word that the kernel zeroes in a forked child, even one that runs no atfork handlers.
fn process_mark() -> Option<&'static AtomicU64> {
    static MARK: AtomicPtr<AtomicU64> = AtomicPtr::new(std::ptr::null_mut());
    const BYTES: usize = size_of::<AtomicU64>();
    // SAFETY: the mapping is new, zeroed and aligned, and is unmapped only if it was not published.
    unsafe {
        if MARK.load(Acquire).is_null() {
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let page = libc::mmap(std::ptr::null_mut(), BYTES, access, flags, -1, 0);
            if page == libc::MAP_FAILED {
                return None;
            }
            if libc::madvise(page, BYTES, libc::MADV_WIPEONFORK) != 0
                || MARK
                    .compare_exchange(std::ptr::null_mut(), page.cast(), AcqRel, Acquire)
                    .is_err()
            {
                libc::munmap(page, BYTES);
            }
        }
        MARK.load(Acquire).as_ref()
    }
}

thread_local! {
    /// Not `pthread_self`, whose value a later thread can be given again.
    static THREAD: Cell<u64> = const { Cell::new(0) };
}

#[derive(Clone, Copy)]
pub struct Owner {
    /// None before Linux 4.14, where `process` is the pid.
    mark: Option<&'static AtomicU64>,
    process: u64,
    thread: u64,
}

impl Owner {
    pub fn caller() -> Self {
        let (mark, fresh) = (process_mark(), NEXT.fetch_add(1, Relaxed));
        let process = mark.map_or_else(
            || std::process::id().into(),
            |mark| mark.compare_exchange(0, fresh, Relaxed, Relaxed).err().unwrap_or(fresh),
        );
        if THREAD.get() == 0 {
            THREAD.set(fresh);
        }
        Self { mark, process, thread: THREAD.get() }
    }

    #[inline]
    pub fn is_this_process(&self) -> bool {
        self.process
            == self.mark.map_or_else(|| std::process::id().into(), |mark| mark.load(Relaxed))
    }

    #[inline]
    pub fn is_caller(&self) -> bool {
        self.is_this_process() && THREAD.get() == self.thread
    }
}
