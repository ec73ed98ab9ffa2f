//! A value that a source learns once, and that its hooks then read without a lock.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const EMPTY: u8 = 0;
const BEING_SET: u8 = 1;
const SET: u8 = 2;

/// A cell that keeps the first value that it is given.
pub struct SetOnce<T> {
    state: AtomicU8,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: one thread writes the value, before any thread can read it.
unsafe impl<T: Send + Sync> Sync for SetOnce<T> {}

impl<T> SetOnce<T> {
    pub const fn new() -> Self {
        Self { state: AtomicU8::new(EMPTY), value: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    /// Stores `value`, unless the cell has one.
    pub fn set(&self, value: T) {
        if self.state.compare_exchange(EMPTY, BEING_SET, Relaxed, Relaxed).is_ok() {
            // SAFETY: only one thread gets here, and none reads before the state says so.
            unsafe { (*self.value.get()).write(value) };
            self.state.store(SET, Release);
        }
    }

    /// The value, once there is one.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: the state says that the value has been written, and it never changes again.
        (self.state.load(Acquire) == SET).then(|| unsafe { (*self.value.get()).assume_init_ref() })
    }
}
