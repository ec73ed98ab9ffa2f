//! The command processor: takes the packets of one queue in order, and gives each its times.
//!
//! The times are computed, not measured. A packet starts when the one before it ended, or when it
//! was first seen if that is later, and its completion is announced no earlier than its end. So a
//! thread that oversleeps catches up without sleeping, and durations are exact on a loaded machine.

use super::doorbell::Doorbell;
use super::kernel;
use super::pacer::{Pacer, Stopped};
use super::packet::{Dispatch, Handle, Packet, Work};
use super::ring::Ring;
use super::scratch::Scratch;
use super::signal::Signal;
use crate::address_space::AddressSpace;
use crate::clock;
use crate::executor::Executor;
use crate::kfd::events::Events;
use crate::settings::Settings;

/// What a packet other than a dispatch takes, once it has nothing to wait for.
const PACKET_NS: u64 = 100;

/// How long a packet waits for its doorbell. When two producers ring out of order, the lower index
/// can replace the higher before we have seen it.
const LOST_RING_NS: u64 = 50_000_000;

pub struct Processor {
    ring: Ring,
    doorbell: Doorbell,
    events: &'static Events,
    space: &'static AddressSpace,
    settings: &'static Settings,
    executor: Option<Executor>,
    pacer: Pacer,
    /// The earliest time at which the next packet can start.
    time: u64,
    /// Packets below this index had been submitted by `time`.
    seen: u64,
}

impl Processor {
    pub fn new(
        ring: Ring,
        doorbell: Doorbell,
        events: &'static Events,
        space: &'static AddressSpace,
        settings: &'static Settings,
        pacer: Pacer,
    ) -> Self {
        let executor = settings.executed_isa.map(|isa| Executor::new(isa, settings, space));
        Self { ring, doorbell, events, space, settings, executor, pacer, time: 0, seen: 0 }
    }

    pub fn run(mut self) {
        while self.step().is_ok() {}
    }

    fn step(&mut self) -> Result<(), Stopped> {
        let packet = self.next_packet()?;
        let is_profiled = self.ring.descriptor().is_profiled();
        let (start, end) = match &packet.work {
            Work::Dispatch(dispatch) => self.dispatch(dispatch)?,
            Work::BarrierAnd(handles) => {
                self.barrier(handles, || values(handles).all(|value| value == 0))?
            }
            Work::BarrierOr(handles) => {
                self.barrier(handles, || values(handles).any(|value| value == 0))?
            }
            Work::BarrierValue(handle, condition) => {
                let handles = &[*handle];
                self.barrier(handles, || values(handles).all(|value| condition.holds(value)))?
            }
            Work::Pm4 => (self.time, self.time + PACKET_NS),
        };
        self.time = end;
        self.pacer.sleep_until(end)?;
        self.ring.pop();
        // SAFETY: the signals of a packet live until it completes.
        if let Some(signal) = unsafe { Signal::from_handle(packet.completion) } {
            if is_profiled {
                signal.stamp(start, end);
            }
            signal.complete(self.events);
        }
        Ok(())
    }

    fn next_packet(&mut self) -> Result<Packet, Stopped> {
        self.pacer.check()?;
        loop {
            if self.ring.read_index() < self.seen
                && let Some(words) = self.ring.peek()
            {
                let packet = Packet::decode(&words);
                return Ok(packet.unwrap_or_else(|| panic!("testbed: unknown packet {words:#x?}")));
            }
            self.pacer.poll(|| self.ring.peek().is_some())?;
            // A header is not enough: HIP copies the packets of a graph in header first.
            let (index, limit) = (self.ring.read_index(), clock::now() + LOST_RING_NS);
            self.pacer.poll(|| self.doorbell.announced() > index || clock::now() > limit)?;
            self.seen = self.doorbell.announced().max(index + 1);
            self.time = clock::now();
        }
    }

    fn dispatch(&mut self, dispatch: &Dispatch) -> Result<(u64, u64), Stopped> {
        let (ring, events, space, pacer) = (&self.ring, self.events, self.space, &self.pacer);
        let scratch = Scratch { queue: ring.descriptor(), events, space, pacer };
        let needs_scratch = dispatch.private_segment_size > 0;
        let mut start = self.time;
        if needs_scratch {
            scratch.acquire(dispatch)?;
            start = clock::now();
        }
        if let Some(executor) = &mut self.executor {
            kernel::run(executor, dispatch, ring, pacer)?;
        }
        if needs_scratch {
            scratch.release()?;
        }
        Ok((start, start + self.settings.kernel_ns))
    }

    fn barrier(
        &self,
        handles: &[Handle],
        is_open: impl Fn() -> bool,
    ) -> Result<(u64, u64), Stopped> {
        let mut opened = self.time;
        if handles.iter().any(|&handle| handle != 0) {
            self.pacer.poll(is_open)?;
            // Even without a wait: `self.time` may be earlier than the end of a dependency.
            opened = clock::now();
        }
        Ok((self.time, opened + PACKET_NS))
    }
}

/// The values of the signals that the current packet depends on.
fn values(handles: &[Handle]) -> impl Iterator<Item = i64> {
    // SAFETY: the signals of a packet live until it completes.
    handles.iter().filter_map(|&handle| unsafe { Signal::from_handle(handle) }).map(Signal::value)
}
