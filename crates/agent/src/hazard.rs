//! How the agent knows that no thread still uses an arena, so that it can unmap it.
//!
//! The agent's thread publishes an arena's address for the length of a recording. A hook announces
//! the address in its thread's hazard pointer, checks that it is still published, and only then uses
//! it. At the end the agent withdraws the address, and waits until no hazard pointer holds it. So a
//! hook that stalls keeps its own arena alive, and never writes into that of a later recording.
//!
//! Hooks run too often to pay for a memory fence. They use only a compiler fence, and the agent
//! makes up for it with `membarrier`, which runs a real one on every thread of the process.

use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicUsize, compiler_fence, fence};

/// An address that hooks may use, or 0.
#[derive(Default)]
pub struct Published {
    address: AtomicUsize,
    /// How many [`Hold`]s there are.
    holders: AtomicUsize,
}

/// The address that one thread is using, or 0. Only that thread changes it.
#[derive(Default)]
pub struct Hazard(AtomicUsize);

/// Why a thread got no [`Protected`] address.
#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// No address is published.
    Withdrawn,
    /// The thread has one already, so this is a signal handler that interrupted a hook.
    Nested,
}

/// Keeps an address in use, for the thread that owns a hazard pointer.
pub struct Protected<'a> {
    hazard: &'a Hazard,
    /// The address, which stays valid until this is dropped.
    pub address: usize,
}

/// Keeps an address in use, for any thread. It is slower than [`Protected`], and can be nested.
pub struct Hold<'a> {
    published: &'a Published,
    /// The address, which stays valid until this is dropped.
    pub address: usize,
}

impl Published {
    /// Whether an address is published, which may change at once.
    #[inline]
    pub fn is_some(&self) -> bool {
        self.address.load(Relaxed) != 0
    }

    /// Lets hooks use `address`.
    pub fn publish(&self, address: usize) {
        self.address.store(address, Release);
    }

    /// Takes the address back and returns it. Hooks that got it earlier may still be using it.
    pub fn withdraw(&self) -> usize {
        let address = self.address.swap(0, SeqCst);
        fence(SeqCst);
        address
    }

    /// Whether a withdrawn `address` may still be in use. Every thread must have run a memory fence
    /// since it was withdrawn.
    pub fn is_in_use<'a>(
        &self,
        address: usize,
        mut hazards: impl Iterator<Item = &'a Hazard>,
    ) -> bool {
        self.holders.load(Acquire) != 0 || hazards.any(|hazard| hazard.0.load(Acquire) == address)
    }

    /// The published address, if there is one.
    pub fn hold(&self) -> Option<Hold<'_>> {
        if !self.is_some() {
            return None;
        }
        self.holders.fetch_add(1, SeqCst);
        fence(SeqCst);
        let hold = Hold { published: self, address: self.address.load(Acquire) };
        (hold.address != 0).then_some(hold)
    }

    /// Drops all holds in a forked child, whose other threads are gone, and returns their number.
    pub fn forget_holders(&self) -> usize {
        self.holders.swap(0, Relaxed)
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        // The count is 0 already if this thread forked meanwhile.
        let fewer = |holders: usize| holders.checked_sub(1);
        let _ = self.published.holders.fetch_update(Release, Relaxed, fewer);
    }
}

impl Hazard {
    /// The published address, for the calling thread, which must own this hazard pointer.
    #[inline(always)]
    pub fn protect(&self, published: &Published) -> Result<Protected<'_>, Refusal> {
        if self.0.load(Relaxed) != 0 {
            return Err(Refusal::Nested);
        }
        let address = published.address.load(Relaxed);
        self.0.store(address, Release);
        compiler_fence(SeqCst);
        let protected = Protected { hazard: self, address };
        if address != 0 && published.address.load(Acquire) == address {
            Ok(protected)
        } else {
            Err(Refusal::Withdrawn)
        }
    }

    /// Whether the thread that owns it is in a hook, if that thread asks.
    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Lets go of the address, as for a thread that has ended in the middle of a hook.
    #[inline(always)]
    pub fn clear(&self) {
        self.0.store(0, Release);
    }
}

impl Drop for Protected<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.hazard.clear();
    }
}
