//! Sending a batch of GPU events, which may be more than a ring holds.

use core::time::Duration;

use latchprof_wire::{Counts, Event, GpuEvent, MemoryEvent, name_key};

use crate::stalls::{self, RecorderWait};
use crate::writer::Writer;
use crate::{recording, threads};

const STEP: Duration = Duration::from_micros(500);
/// A recorder that takes nothing for a tenth of a second is stopped or starved.
const STEPS: u32 = 200;
/// About what the recorder spends on an event, so room for one shows that much work.
const EVENT_WORK_NS: u64 = 300;

/// Sends events, and unlike a hook waits for room. If that holds the program up, [`stalls`] limits it.
pub struct Sender {
    writer: Option<&'static Writer>,
    steps_left: u32,
    /// How many events have been written since the last wait.
    written: u64,
}

impl Sender {
    /// A sender for this thread, during a recording.
    pub fn new() -> Self {
        Self { writer: Writer::current(), steps_left: STEPS, written: 0 }
    }

    /// Sends `event`, or drops and counts it if no room comes.
    pub fn send(&mut self, event: GpuEvent) {
        self.write(None, Event::Gpu(event));
    }

    /// Sends what a runtime has recorded of memory.
    pub fn send_memory(&mut self, event: MemoryEvent) {
        self.write(None, Event::Memory(event));
    }

    /// Sends what a GPU's hardware has counted.
    pub fn send_counts(&mut self, counts: Counts) {
        self.write(None, Event::Counts(counts));
    }

    /// Sends the event that `event` makes from `name`'s key.
    pub fn send_named(&mut self, name: &[u8], event: impl FnOnce(u64) -> GpuEvent) {
        let key = name_key(name);
        self.write(Some((key, name)), Event::Gpu(event(key)));
    }

    fn write(&mut self, name: Option<(u64, &[u8])>, event: Event) {
        let mut wait = None;
        while let Some(writer) = self.writer
            && let Some(is_sent) = writer.with_output(|out| out.try_send(name, event))
        {
            if is_sent {
                self.steps_left = STEPS;
                self.written += 1;
                return;
            }
            let Some(left) = self.steps_left.checked_sub(1) else { break };
            self.steps_left = left;
            let worked_ns = core::mem::take(&mut self.written) * EVENT_WORK_NS;
            if stalls::is_program_held()
                && !wait.get_or_insert_with(RecorderWait::begin).may_go_on(worked_ns)
            {
                self.steps_left = 0;
                break;
            }
            threads::sleep(STEP);
        }
        recording::count_lost(1);
    }
}
