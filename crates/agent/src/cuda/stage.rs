//! How far this process is with CUPTI, and the lock around that.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::client::Client;
use super::cupti::Cupti;

pub enum Stage {
    Off,
    Tracing(Client),
    /// This recording goes without, and has been told why.
    Declined,
    /// The process is exiting, or was forked with CUPTI in it.
    Closed,
}

/// How many milliseconds to wait for the lock.
#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Patience {
    /// For the program's threads, which may hold a lock that the holder of ours is waiting for.
    Long = 5000,
    Endless = u64::MAX,
}

/// The thread that holds it, or 0.
struct Guarded(AtomicU64, UnsafeCell<Stage>);

// SAFETY: the stage is reached only while the lock is held.
unsafe impl Sync for Guarded {}

static STAGE: Guarded = Guarded(AtomicU64::new(0), UnsafeCell::new(Stage::Off));

/// Does nothing if patience runs out, or if our own call to CUPTI has led here.
pub fn with(patience: Patience, work: impl FnOnce(&mut Stage)) {
    let mut milliseconds = patience as u64;
    let thread = crate::threads::handle();
    while let Err(holder) = STAGE.0.compare_exchange(0, thread, Acquire, Relaxed) {
        let Some(left) = milliseconds.checked_sub(1).filter(|_| holder != thread) else { return };
        milliseconds = left;
        // SAFETY: no preconditions.
        unsafe { libc::usleep(1000) };
    }
    // SAFETY: the lock is held.
    work(unsafe { &mut *STAGE.1.get() });
    STAGE.0.store(0, Release);
}

/// CUPTI's threads are gone, and CUDA does not work in the child of a process that has used it.
pub fn in_forked_child() {
    let is_touched = Cupti::in_use().is_some();
    // SAFETY: the child has one thread, and CUPTI does not fork.
    unsafe { STAGE.1.get().write(if is_touched { Stage::Closed } else { Stage::Off }) };
    STAGE.0.store(0, Relaxed);
}
