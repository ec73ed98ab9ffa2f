//! Whether another thread has freed a handle while a call was using it.
//!
//! MPI lets a program do that, and the call still succeeds, but the handle must not be asked about.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

const SLOTS: usize = 1024;

/// Counts the calls that have begun to free a communicator or a datatype.
static COUNT: AtomicU64 = AtomicU64::new(0);
/// The count just after the latest free of any of the handles that share a slot.
static LATEST: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; _];

/// A number that spreads handles evenly, whether they are pointers or small integers.
#[inline]
pub fn hash(handle: u64) -> usize {
    (handle.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize
}

/// Notes that `handle`, as the program's binding has it, is about to be freed.
pub fn note(handle: u64) {
    let count = COUNT.fetch_add(1, Relaxed).wrapping_add(1);
    LATEST.get(hash(handle) % SLOTS).map(|latest| latest.fetch_max(count, Relaxed));
}

/// A moment in the order of frees. Zeros are a valid one.
#[derive(Clone, Copy)]
pub struct Moment(u64);

impl Moment {
    #[inline]
    pub fn now() -> Self {
        Self(COUNT.load(Relaxed))
    }

    /// Whether `handle` has surely not been freed since this moment.
    #[inline]
    pub fn is_still_valid(self, handle: u64) -> bool {
        LATEST.get(hash(handle) % SLOTS).is_some_and(|latest| latest.load(Relaxed) <= self.0)
    }
}
