//! The perf events that take the samples.
//!
//! The clock event needs no PMU. The kernel maps an event that follows new threads only if it is
//! bound to one processor, and lets events share a buffer only if they have the same processor or
//! the same thread. That leaves two layouts. The first misses nothing, and the second costs no more
//! on a large node than on a small one.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use latchprof_inject::Process;

use super::budget::{Budget, sysctl};
use super::buffer::Drained;
use super::clock_event::ClockEvent;
use super::per_processor::PerProcessor;
use super::per_thread::PerThread;
use super::records::{Body, Record};
use crate::clock::now_ns;

const LONGEST_REST: Duration = Duration::from_millis(20);

enum Layout {
    PerProcessor(PerProcessor),
    PerThread(PerThread),
}

pub struct Events {
    clock: ClockEvent,
    layout: Layout,
    /// Once a buffer has dropped more than samples: the processes whose code is known again.
    surveyed: Option<HashSet<Process>>,
}

/// How many threads `process` and its descendants have.
fn threads_in_tree(process: Process) -> usize {
    let (mut pending, mut threads) = (vec![process], 0);
    while let Some(process) = pending.pop() {
        threads += process.threads().map_or(0, |threads| threads.len());
        pending.extend(process.children());
    }
    threads
}

impl Events {
    /// Samples what this thread starts next. Call [`Self::launched`] once it has.
    pub fn for_next_program(period: Duration) -> Result<Self, String> {
        Self::open(period, None).map_err(|error| explain(&error, None))
    }

    /// Samples a running process.
    pub fn for_process(process: Process, period: Duration) -> Result<Self, String> {
        let events = Self::open(period, Some(process));
        let mut events = events.map_err(|error| explain(&error, Some(process)))?;
        events.add_process(process).map(|()| events)
    }

    fn open(period: Duration, target: Option<Process>) -> io::Result<Self> {
        let (clock, budget) = (ClockEvent::new(period)?, Budget::of_this_node());
        let buffer_bytes = budget.for_each_processor(target.map_or(1, threads_in_tree));
        let shared = buffer_bytes.map(|bytes| PerProcessor::open(&clock, &budget, bytes, target));
        let layout = match shared {
            Some(Err(error)) if error.kind() != io::ErrorKind::OutOfMemory => return Err(error),
            Some(Ok(shared)) => Layout::PerProcessor(shared),
            _ => Layout::PerThread(PerThread::new(budget)),
        };
        Ok(Self { clock, layout, surveyed: None })
    }

    /// Samples one more.
    pub fn add_process(&mut self, process: Process) -> Result<(), String> {
        let added = match &mut self.layout {
            Layout::PerProcessor(events) => events.add_process(&self.clock, process),
            Layout::PerThread(events) => events.add_process(&self.clock, process),
        };
        added.map_err(|error| explain(&error, Some(process)))
    }

    /// Says which process the next program has become.
    pub fn launched(&mut self, process: Process) {
        if let Layout::PerThread(events) = &mut self.layout {
            events.add_newcomer(&self.clock, process);
        }
    }

    pub fn unsampled_warning(&self) -> Option<String> {
        let (count, error) = match &self.layout {
            Layout::PerProcessor(events) => events.unsampled(),
            Layout::PerThread(events) => events.unsampled(),
        }?;
        Some(format!("{count} threads were not sampled: {}.", cause(&error, None)))
    }

    /// Whether time in system calls is sampled too, which takes more permission.
    pub fn include_kernel(&self) -> bool {
        self.clock.includes_kernel()
    }

    /// The CPU time of all that the events follow, whether or not it could be sampled.
    pub fn used_ns(&self) -> u64 {
        match &self.layout {
            Layout::PerProcessor(events) => events.used_ns(),
            Layout::PerThread(events) => events.used_ns(),
        }
    }

    /// Whether samples may have been dropped that no record has counted.
    pub fn may_hide_a_loss(&self) -> bool {
        match &self.layout {
            Layout::PerProcessor(events) => events.may_hide_a_loss(),
            Layout::PerThread(events) => events.may_hide_a_loss(),
        }
    }

    pub fn period(&self) -> Duration {
        self.clock.period()
    }

    /// How long until a buffer could be a quarter full, or a new thread should have been noticed.
    pub fn rest(&self) -> Duration {
        let rest = match &self.layout {
            Layout::PerProcessor(events) => events.rest(self.period()),
            Layout::PerThread(events) => events.rest(self.period()),
        };
        rest.min(LONGEST_REST)
    }

    /// Every record so far in order of time, since a library may be mapped on one processor and run
    /// on another, and the time up to which they are complete.
    pub fn read(&mut self) -> (Vec<Record>, i64) {
        let mut drained = Drained::until(now_ns());
        match &mut self.layout {
            Layout::PerProcessor(events) => events.drain(&mut drained),
            Layout::PerThread(events) => events.drain(&self.clock, &mut drained),
        }
        let Drained { mut records, until_ns, overflow_ns } = drained;
        records.sort_by_key(|record| record.time_ns);
        if let Some(surveyed) = &mut self.surveyed {
            records = survey_before_samples(records, surveyed);
        }
        // A mapping may be missing from here on, and samples would be named after the one before.
        if let Some(overflow_ns) = overflow_ns {
            let later = records.iter_mut().filter(|record| record.time_ns > overflow_ns);
            later.for_each(Record::lose_sample);
            self.surveyed = Some(HashSet::new());
        }
        (records, until_ns)
    }
}

/// Puts a survey of its code before the first sample of each process that has had none.
fn survey_before_samples(records: Vec<Record>, surveyed: &mut HashSet<Process>) -> Vec<Record> {
    let mut all = Vec::with_capacity(records.len());
    for record in records {
        match record.body {
            Body::Sample(_) if surveyed.insert(record.process) => {
                all.push(Record { time_ns: record.time_ns, ..Record::survey(record.process) });
            }
            Body::Named { exec: true, .. } => _ = surveyed.insert(record.process),
            Body::Started { parent, .. } if surveyed.contains(&parent) => {
                surveyed.insert(record.process);
            }
            Body::Exited if record.thread == record.process.0 => {
                _ = surveyed.remove(&record.process)
            }
            _ => {}
        }
        all.push(record);
    }
    all
}

/// Why there will be no samples, and how to get them.
fn explain(error: &io::Error, target: Option<Process>) -> String {
    format!("No CPU samples: {}.", cause(error, target))
}

pub fn cause(error: &io::Error, target: Option<Process>) -> String {
    let denied = error.kind() == io::ErrorKind::PermissionDenied;
    match (target.and_then(crate::permission::foreign_owner), sysctl("perf_event_paranoid")) {
        _ if error.raw_os_error() == Some(libc::EMFILE) => {
            "there are no descriptors left for them. Raise the hard limit of `ulimit -n`".into()
        }
        _ if error.kind() == io::ErrorKind::OutOfMemory => "there is no locked memory \
            left for their buffers. Raise `ulimit -l` or kernel.perf_event_mlock_kb"
            .into(),
        (Some(cause), _) if denied => cause,
        (_, Some(level @ 3..)) if denied => {
            format!(
                "kernel.perf_event_paranoid is {level}. Allow them with `sudo \
                sysctl kernel.perf_event_paranoid=2`"
            )
        }
        _ if denied || error.kind() == io::ErrorKind::Unsupported => {
            "perf_event_open is blocked, as by a container's seccomp profile. Allow it \
             there (for Docker, --cap-add PERFMON), and keep kernel.perf_event_paranoid at \
             2 or less"
                .into()
        }
        _ => format!("perf_event_open failed: {error}"),
    }
}
