//! HSA signals, as the hardware sees them.

use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, Ordering};

use super::packet::Handle;
use crate::kfd::events::Events;

/// The start of `amd_signal_t` in `amd_hsa_signal.h`.
#[repr(C)]
pub struct Signal {
    kind: AtomicI64,
    value: AtomicI64,
    event_mailbox_ptr: AtomicU64,
    event_id: AtomicU32,
    start_ts: AtomicU64,
    end_ts: AtomicU64,
}

impl Signal {
    /// # Safety
    /// `handle` is zero, or a signal that lives for as long as the result is used.
    pub unsafe fn from_handle<'a>(handle: Handle) -> Option<&'a Self> {
        // SAFETY: the caller's promise. Every field is atomic, so others may write meanwhile.
        unsafe { (handle as *const Self).as_ref() }
    }

    pub fn value(&self) -> i64 {
        self.value.load(Ordering::Acquire)
    }

    /// Records that a packet ran from `start` to `end`.
    pub fn stamp(&self, start: u64, end: u64) {
        self.start_ts.store(start, Ordering::Relaxed);
        self.end_ts.store(end, Ordering::Relaxed);
    }

    /// Announces that a packet has ended.
    pub fn complete(&self, events: &Events) {
        self.change(events, |value| _ = value.fetch_sub(1, Ordering::SeqCst));
    }

    pub fn raise(&self, code: i64, events: &Events) {
        self.change(events, |value| value.store(code, Ordering::SeqCst));
    }

    fn change(&self, events: &Events, change: impl FnOnce(&AtomicI64)) {
        // A waiter that sees the new value may free the signal, so these are read first.
        let wants_interrupt = self.event_mailbox_ptr.load(Ordering::Relaxed) != 0;
        let event_id = self.event_id.load(Ordering::Relaxed);
        change(&self.value);
        if wants_interrupt {
            // The event may be gone too, and then nobody waits for it.
            _ = events.set(event_id);
        }
    }
}
