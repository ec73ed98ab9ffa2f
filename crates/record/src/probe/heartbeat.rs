//! Showing a thread of the target that waits for probes that the recorder is at work on them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use latchprof_wire::futex::wait;
use nix::time::{ClockId, clock_gettime};

use crate::trace::SharedMemory;
use crate::workers::Periodic;

const BEAT: Duration = Duration::from_millis(2);
const REST: Duration = Duration::from_millis(20);

/// Publishes the processor time of the thread that rewrites kernels, which is too busy to do so.
pub struct Heartbeat {
    memory: Arc<SharedMemory>,
    clock: ClockId,
    published: Duration,
}

impl Heartbeat {
    /// Follows the calling thread.
    pub fn start(memory: Arc<SharedMemory>) -> io::Result<Periodic<Self>> {
        let mut clock = 0;
        // SAFETY: the thread is this one, and `clock` is writable.
        unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut clock) };
        let clock = ClockId::from_raw(clock);
        let published = clock_gettime(clock)?.into();
        Periodic::start("heartbeat", Self { memory, clock, published }, Self::step)
    }

    fn step(&mut self) -> Duration {
        let mailbox = self.memory.arena().mailbox();
        let now = clock_gettime(self.clock).map_or(self.published, Duration::from);
        mailbox.worked_ns.fetch_add(now.saturating_sub(self.published).as_nanos() as u64, Relaxed);
        self.published = now;
        let raised = mailbox.raised.load(Acquire);
        if mailbox.pending().is_some() {
            return BEAT;
        }
        wait(&mailbox.raised, raised, REST);
        Duration::ZERO
    }
}
