//! A buffer for each processor, and an event for each processor and each thread that exists at
//! first. New threads and processes inherit those events, so are sampled from their start.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use latchprof_inject::Process;
use perf_event_open_sys::bindings::perf_event_attr;

use super::budget::{Budget, FULL_DEPTH_BUFFER_BYTES, stack_bytes};
use super::buffer::{Buffer, Drained};
use super::clock_event::{ClockEvent, THIS_THREAD, count_of, open_event};

struct Processor {
    number: i32,
    /// The event that owns the buffer.
    event: File,
    buffer: Buffer,
}

pub struct PerProcessor {
    processors: Vec<Processor>,
    /// They write to the buffers above.
    others: Vec<File>,
    seen: HashSet<Process>,
    most_threads: usize,
}

fn inherited(clock: &ClockEvent, buffer_bytes: usize) -> perf_event_attr {
    let mut attributes = clock.attributes(stack_bytes(buffer_bytes));
    attributes.set_inherit(1);
    attributes
}

fn has_ended(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ESRCH)
}

impl PerProcessor {
    /// Samples a thread of `target` or, without one, the next program that this thread starts.
    pub fn open(
        clock: &ClockEvent,
        budget: &Budget,
        buffer_bytes: usize,
        target: Option<Process>,
    ) -> io::Result<Self> {
        let most_threads = (budget.descriptors / budget.processors.len().max(1)).max(1);
        for thread in target.map_or(Ok(vec![THIS_THREAD]), Process::threads)? {
            match Self::open_buffers(clock, budget, buffer_bytes, thread) {
                Err(error) if has_ended(&error) => {}
                processors => {
                    let (processors, seen) = (processors?, HashSet::from([thread]));
                    return Ok(Self { processors, others: Vec::new(), seen, most_threads });
                }
            }
        }
        Err(io::Error::from_raw_os_error(libc::ESRCH))
    }

    /// Settles for smaller buffers if the user's other processes have taken the locked memory.
    fn open_buffers(
        clock: &ClockEvent,
        budget: &Budget,
        mut bytes: usize,
        thread: Process,
    ) -> io::Result<Vec<Processor>> {
        loop {
            let mut attributes = inherited(clock, bytes);
            if thread == THIS_THREAD {
                attributes.set_disabled(1);
                attributes.set_enable_on_exec(1);
            }
            let open = |&number: &i32| {
                let event = open_event(attributes, thread, number)?;
                Ok(Processor { number, buffer: Buffer::map(&event, bytes)?, event })
            };
            match budget.processors.iter().map(open).collect::<io::Result<_>>() {
                Err(error)
                    if error.kind() == io::ErrorKind::OutOfMemory
                        && bytes > FULL_DEPTH_BUFFER_BYTES =>
                {
                    bytes /= 2
                }
                result => return result,
            }
        }
    }

    fn add_thread(&mut self, clock: &ClockEvent, thread: Process) -> io::Result<()> {
        for processor in &self.processors {
            let attributes = inherited(clock, processor.buffer.bytes());
            let event = open_event(attributes, thread, processor.number)?;
            let (from, to) = (event.as_raw_fd(), processor.event.as_raw_fd());
            // SAFETY: both are open perf events.
            if unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(from, to) } < 0 {
                return Err(io::Error::last_os_error());
            }
            self.others.push(event);
        }
        Ok(())
    }

    pub fn add_process(&mut self, clock: &ClockEvent, process: Process) -> io::Result<()> {
        // Later passes catch threads that were started by one not yet covered.
        for _ in 0..3 {
            for thread in process.threads()? {
                if self.seen.insert(thread)
                    && self.seen.len() <= self.most_threads
                    && let Err(error) = self.add_thread(clock, thread)
                    && !has_ended(&error)
                {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// How many threads have no events, and why.
    pub fn unsampled(&self) -> Option<(usize, io::Error)> {
        let count = self.seen.len().saturating_sub(self.most_threads);
        (count > 0).then(|| (count, io::Error::from_raw_os_error(libc::EMFILE)))
    }

    pub fn used_ns(&self) -> u64 {
        let owners = self.processors.iter().map(|processor| &processor.event);
        owners.chain(&self.others).map(count_of).sum()
    }

    pub fn may_hide_a_loss(&self) -> bool {
        self.processors.iter().any(|processor| processor.buffer.may_hide_a_loss())
    }

    pub fn rest(&self, period: Duration) -> Duration {
        self.processors.first().map_or(period, |first| first.buffer.quarter_full_after(period))
    }

    pub fn drain(&self, out: &mut Drained) {
        for (number, processor) in self.processors.iter().enumerate() {
            processor.buffer.drain(Some(number), out);
        }
    }
}
