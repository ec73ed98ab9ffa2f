//! The agent's one kind of lock. No hook takes one in order to write an event.

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::time::Duration;

use crate::threads;

/// The lock around starting and stopping sources, and around each scan of the loaded libraries.
///
/// `fork` takes it too. glibc does not reset the lock behind `dl_iterate_phdr` in a child, so a
/// child forked during one of the agent's scans would hang in its first `dlopen`.
pub static AGENT_LOCK: Lock<()> = Lock::new(());

/// Sleeping, unlike yielding, lets a holder of lower priority run.
const RETRY_AFTER: Duration = Duration::from_micros(50);

/// A mutex that knows its holder, and that a forked child can break.
pub struct Lock<T> {
    /// The handle of the thread that holds the lock, or 0.
    holder: AtomicU64,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

/// Holds a lock until it is dropped.
pub struct Guard<'a, T = ()>(&'a Lock<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { holder: AtomicU64::new(0), value: UnsafeCell::new(value) }
    }

    fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.holder.compare_exchange(0, threads::handle(), Acquire, Relaxed).ok()?;
        Some(Guard(self))
    }

    /// Waits for the lock, which this thread must not hold.
    pub fn lock(&self) -> Guard<'_, T> {
        loop {
            match self.try_lock() {
                Some(guard) => return guard,
                None => threads::sleep(RETRY_AFTER),
            }
        }
    }

    /// Waits for the lock, unless this thread holds it. A hook may be reached from a signal handler,
    /// or from the agent's own call of the hooked function.
    pub fn lock_unless_held_here(&self) -> Option<Guard<'_, T>> {
        self.lock_within(Duration::MAX)
    }

    /// Waits for the lock for up to `timeout`, unless this thread holds it.
    pub fn lock_within(&self, timeout: Duration) -> Option<Guard<'_, T>> {
        if self.holder.load(Relaxed) == threads::handle() {
            return None;
        }
        // The usual case needs no clock.
        let mut guard = self.try_lock();
        if guard.is_none() {
            threads::poll_until(timeout, RETRY_AFTER, || {
                guard = self.try_lock();
                guard.is_some()
            });
        }
        guard
    }

    /// # Safety
    /// The holder, if there is one, has forgotten its guard or does not exist in this process.
    pub unsafe fn force_unlock(&self) {
        self.holder.store(0, Release);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.0.holder.store(0, Release);
    }
}
