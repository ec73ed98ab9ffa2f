//! A single sample of a running thread.

use std::io;
use std::time::Duration;

use latchprof_inject::Process;
use perf_event_open_sys::bindings::perf_event_attr;

use super::buffer::{Buffer, Drained};
use super::clock_event::{ANY_PROCESSOR, ClockEvent, open_event};
use super::records::{Body, Sample};

const PERIOD: Duration = Duration::from_micros(200);
/// The buffer has room for one sample, so the kernel copies the stack only once.
const BUFFER_BYTES: usize = 32 << 10;
const STACK_BYTES: usize = BUFFER_BYTES - 1024;

/// Samples a thread until it is dropped.
pub struct OneSample(Buffer);

impl OneSample {
    pub fn start(thread: Process) -> io::Result<Self> {
        let mut attributes: perf_event_attr = ClockEvent::new(PERIOD)?.attributes(STACK_BYTES);
        attributes.set_mmap(0);
        attributes.set_mmap2(0);
        attributes.set_comm(0);
        attributes.set_comm_exec(0);
        attributes.set_task(0);
        Buffer::map(&open_event(attributes, thread, ANY_PROCESSOR)?, BUFFER_BYTES).map(Self)
    }

    /// The sample, once the kernel has taken it.
    pub fn take(&self) -> Option<Sample> {
        let mut drained = Drained::until(i64::MAX);
        self.0.drain(None, &mut drained);
        drained.records.into_iter().find_map(|record| match record.body {
            Body::Sample(sample) => Some(sample),
            _ => None,
        })
    }
}
