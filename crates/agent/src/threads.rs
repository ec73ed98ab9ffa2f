//! The calling thread's identity and clocks, and the ways in which it can wait.

use core::ptr;
use core::time::Duration;

/// Runs `work` on one of the program's threads without the program seeing `errno` change.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the address is valid for the life of this thread.
    unsafe {
        let errno = libc::__errno_location();
        let before = *errno;
        let result = work();
        *errno = before;
        result
    }
}

/// The processor's time-stamp counter.
#[inline]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// The time on `CLOCK_BOOTTIME`, which is the run's clock.
pub fn boot_time_ns() -> u64 {
    time_ns(libc::CLOCK_BOOTTIME)
}

/// The time on any of the kernel's clocks.
#[inline(never)]
pub fn time_ns(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

/// This thread's `pthread_t`, which is the same in a child that it forks.
#[inline]
pub fn handle() -> u64 {
    let pointer;
    // SAFETY: the ABI has each thread's control block begin with its own address, which is glibc's `pthread_t`.
    unsafe {
        core::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags))
    };
    pointer
}

/// This thread's id, as the process numbers its threads.
pub fn tid() -> u32 {
    // SAFETY: no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// How many threads the process has, if /proc is there to say.
pub fn count() -> Option<u64> {
    /// A directory is linked from its parent, from itself and from each directory in it.
    const OTHER_LINKS: u64 = 2;
    let mut status = core::mem::MaybeUninit::<libc::stat>::uninit();
    // SAFETY: the path ends in a zero, and a call that succeeds has filled in `status`.
    unsafe {
        let error = libc::syscall(libc::SYS_stat, c"/proc/self/task".as_ptr(), status.as_mut_ptr());
        (error == 0).then(|| status.assume_init().st_nlink.saturating_sub(OTHER_LINKS))
    }
}

/// Whether all the program's threads have ended, so that only this one keeps it from exiting.
pub fn is_the_last() -> bool {
    let mut byte = 0;
    // SAFETY: the path ends in a zero, and there is room for the one byte.
    unsafe {
        // The first thread stays listed when it has ended, but no longer has a program.
        count() == Some(2)
            && libc::readlink(c"/proc/self/exe".as_ptr(), &raw mut byte, 1) < 0
            && *libc::__errno_location() == libc::ENOENT
    }
}

/// Copies this process's memory, and returns how much of it was there, where a read would crash.
///
/// # Safety
/// `to` has room for `bytes`.
pub unsafe fn read_memory(to: *mut u8, address: usize, bytes: usize) -> usize {
    let to = libc::iovec { iov_base: to.cast(), iov_len: bytes };
    let from = libc::iovec { iov_base: ptr::without_provenance_mut(address), iov_len: bytes };
    // SAFETY: the caller vouches for the destination, and the kernel checks the source.
    unsafe { libc::process_vm_readv(tid() as _, &raw const to, 1, &raw const from, 1, 0) }.max(0)
        as _
}

/// Sleeps for `time`, which is under a second.
pub fn sleep(time: Duration) {
    // SAFETY: no preconditions.
    unsafe { libc::usleep(time.subsec_micros()) };
}

/// Asks `is_done` every `step` for up to `timeout`, and returns its last answer.
pub fn poll_until(timeout: Duration, step: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let began_ns = boot_time_ns();
    while !is_done() {
        if Duration::from_nanos(boot_time_ns().saturating_sub(began_ns)) >= timeout {
            return false;
        }
        sleep(step);
    }
    true
}
