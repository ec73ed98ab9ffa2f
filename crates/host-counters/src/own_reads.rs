//! A tally of the reads that this crate makes, which the kernel counts as the process's I/O.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};

/// Until some event needs the tally, threads share nothing here.
static KEPT: AtomicBool = AtomicBool::new(false);
/// The pid of the holder, so that a forked child takes over a lock that none of its threads holds.
static LOCK: AtomicU32 = AtomicU32::new(0);
static CALLS: AtomicI64 = AtomicI64::new(0);
static BYTES: AtomicI64 = AtomicI64::new(0);

/// What had been read before some call.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub calls: i64,
    pub bytes: i64,
}

pub fn keep_tally() {
    KEPT.store(true, Relaxed);
}

/// Makes one system call that reads, and gives the number of bytes unless it failed.
pub fn tallied(read: impl FnOnce() -> isize) -> (Option<usize>, Tally) {
    if !KEPT.load(Relaxed) {
        return (read().try_into().ok(), Tally::default());
    }
    // The kernel's count and ours agree only while no other thread is between the two.
    let process = std::process::id();
    while LOCK.swap(process, Acquire) == process {
        // A yield would starve the holder if this thread has a real-time priority.
        std::thread::sleep(std::time::Duration::from_micros(1));
    }
    let result = read();
    let calls = CALLS.fetch_add(1, Relaxed);
    let bytes = BYTES.fetch_add(result.max(0) as i64, Relaxed);
    LOCK.store(0, Release);
    (result.try_into().ok(), Tally { calls, bytes })
}
