//! The ways in which a queue's thread waits. Each ends early when the queue is destroyed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::clock;

const SHORTEST_NAP_NS: u64 = 10_000;
const LONGEST_NAP_NS: u64 = 5_000_000;

/// The queue is being destroyed.
#[derive(Debug, PartialEq)]
pub struct Stopped;

pub struct Pacer {
    stop: Arc<AtomicBool>,
}

impl Pacer {
    pub fn new(stop: Arc<AtomicBool>) -> Self {
        Self { stop }
    }

    pub fn check(&self) -> Result<(), Stopped> {
        if self.stop.load(Ordering::Acquire) { Err(Stopped) } else { Ok(()) }
    }

    pub fn sleep_until(&self, time: u64) -> Result<(), Stopped> {
        while let left @ 1.. = time.saturating_sub(clock::now()) {
            self.nap(left)?;
        }
        Ok(())
    }

    /// Waits for something that another thread announces with nothing but a store to memory.
    ///
    /// Each nap is a sixteenth of the wait so far, so a busy queue reacts quickly and an idle one
    /// costs little.
    pub fn poll(&self, is_ready: impl Fn() -> bool) -> Result<(), Stopped> {
        self.poll_gently(0, is_ready)
    }

    /// Waits as [`poll`](Self::poll) does, but looks at most once in `interval_ns`.
    pub fn poll_gently(
        &self,
        interval_ns: u64,
        is_ready: impl Fn() -> bool,
    ) -> Result<(), Stopped> {
        let start = clock::now();
        while !is_ready() {
            let nap_ns = ((clock::now() - start) / 16).clamp(SHORTEST_NAP_NS, LONGEST_NAP_NS);
            self.nap(nap_ns.max(interval_ns))?;
        }
        Ok(())
    }

    fn nap(&self, ns: u64) -> Result<(), Stopped> {
        thread::park_timeout(Duration::from_nanos(ns));
        self.check()
    }
}
