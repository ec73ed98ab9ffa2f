//! Sleeping on a word, which may be one of the arena's, and waking those who do.

use core::sync::atomic::AtomicU32;
use core::time::Duration;

/// Sleeps until `word` is woken or is not `seen`, or for `timeout`, which is under a second.
pub fn wait(word: &AtomicU32, seen: u32, timeout: Duration) {
    let timeout = libc::timespec { tv_sec: 0, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: both pointers are valid for the length of the call.
    unsafe {
        libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, seen, &raw const timeout)
    };
}

/// Wakes all threads that sleep on `word`, in any process.
pub fn wake(word: &AtomicU32) {
    // SAFETY: the pointer is valid for the length of the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}
