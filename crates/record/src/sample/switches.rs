//! Whether a thread is on a processor at this moment, from the kernel's records of its context
//! switches. `/proc` cannot tell that from waiting for one, and asking here takes no system call.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::{fs, io};

use latchprof_inject::Process;
use memmap2::{Mmap, MmapOptions};
use perf_event_open_sys::bindings::{self as perf, perf_event_mmap_page};

use super::buffer::PAGE_BYTES;
use super::clock_event::{ANY_PROCESSOR, clock_attributes, count_of, open_event};

/// A record has a header, the thread's id, the time and the processor.
const RECORD_BYTES: u64 = 32;
const KEPT_RECORDS: u64 = PAGE_BYTES as u64 / RECORD_BYTES;
/// The cost of a switch is measured from turns that are this brief on average. Longer ones include
/// interrupts and stolen time, which the scheduler may not charge.
const BRIEF_TURN_NS: i64 = 100_000;
const MAX_SWITCH_COST_NS: i64 = 30_000;

/// What the scheduler last did with a thread. Equal values mean that it has done nothing since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduled {
    /// It is on a processor.
    Running { since_ns: i64 },
    /// It was taken off its processor, or gave way, and is ready to go on.
    Preempted(Turn),
    /// It went to sleep. If it has been woken, it has not run yet.
    Asleep(Turn),
}

/// A thread's last stay on a processor. A time from before its switches were followed is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    pub start_ns: i64,
    pub end_ns: i64,
    pub processor: u32,
}

/// One record.
struct Switch {
    flags: u32,
    time_ns: i64,
    processor: u32,
}

/// The latest context switches of one thread.
pub struct Switches {
    /// It is read-only, so the kernel writes over the oldest records.
    map: Mmap,
    /// What holds until the first switch.
    at_first: Scheduled,
    thread: Process,
    /// The number of records and the thread's CPU time, when it was last seen off its processor.
    last_measured: Option<(u64, i64)>,
    /// Some turns, and the CPU time that the thread was charged for them beyond their length.
    measured_turns: i64,
    overhead_ns: i64,
}

impl Switches {
    pub fn of(thread: Process) -> io::Result<Self> {
        let mut attributes = clock_attributes();
        attributes.sample_type =
            (perf::PERF_SAMPLE_TID | perf::PERF_SAMPLE_TIME | perf::PERF_SAMPLE_CPU) as u64;
        attributes.set_exclude_kernel(1);
        attributes.set_context_switch(1);
        let event = open_event(attributes, thread, ANY_PROCESSOR)?;
        // SAFETY: the kernel changes this memory, and it is read only through atomics.
        let map = unsafe { MmapOptions::new().len(2 * PAGE_BYTES).map(&event) }?;
        let at_first = if count_of(&event) < count_of(&event) {
            Scheduled::Running { since_ns: 0 }
        } else {
            Scheduled::Asleep(Turn::default())
        };
        Ok(Self { map, at_first, thread, last_measured: None, measured_turns: 0, overhead_ns: 0 })
    }

    fn word(&self, offset: usize) -> u64 {
        // SAFETY: every caller's offset is aligned and within the mapping, and a load of this size
        // is a plain read on x86-64, so it needs no right to write.
        unsafe { &*self.map.as_ptr().add(offset).cast::<AtomicU64>() }.load(Acquire)
    }

    /// How many records the kernel has written.
    fn records(&self) -> u64 {
        self.word(std::mem::offset_of!(perf_event_mmap_page, data_head)) / RECORD_BYTES
    }

    fn record(&self, number: u64) -> Switch {
        let start = PAGE_BYTES + (number % KEPT_RECORDS * RECORD_BYTES) as usize;
        Switch {
            flags: (self.word(start) >> 32) as u32,
            time_ns: self.word(start + 16) as i64,
            processor: self.word(start + 24) as u32,
        }
    }

    pub fn latest(&self) -> Scheduled {
        let Some(number) = self.records().checked_sub(1) else { return self.at_first };
        let Switch { flags, time_ns, processor } = self.record(number);
        if flags & perf::PERF_RECORD_MISC_SWITCH_OUT == 0 {
            return Scheduled::Running { since_ns: time_ns };
        }
        let start_ns = number.checked_sub(1).map_or(0, |before| self.record(before).time_ns);
        let turn = Turn { start_ns, end_ns: time_ns, processor };
        if flags & perf::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT == 0 {
            Scheduled::Asleep(turn)
        } else {
            Scheduled::Preempted(turn)
        }
    }

    /// The CPU time that the thread is charged for each turn beyond the turn's length. It is a few
    /// microseconds, which is half the time of a loop of short sleeps.
    pub fn switch_cost_ns(&self) -> i64 {
        (self.overhead_ns / self.measured_turns.max(1)).clamp(0, MAX_SWITCH_COST_NS)
    }

    /// Improves [`Self::switch_cost_ns`]. Call this every few milliseconds.
    pub fn measure_switch_cost(&mut self) {
        let records = self.records();
        // The scheduler's figure for a thread is exact only while that is off its processor.
        if matches!(self.latest(), Scheduled::Running { .. })
            || self.last_measured.is_some_and(|(earlier, _)| earlier == records)
        {
            return;
        }
        let schedstat = fs::read_to_string(self.thread.path("schedstat")).unwrap_or_default();
        let cpu_ns = schedstat.split(' ').next().and_then(|ns| ns.parse::<i64>().ok());
        let Some(cpu_ns) = cpu_ns.filter(|_| self.records() == records) else { return };
        let Some((first, earlier_ns)) = self.last_measured.replace((records, cpu_ns)) else {
            return;
        };
        if records - first > KEPT_RECORDS / 4 * 3 {
            return;
        }
        let length = |start| self.record(start + 1).time_ns - self.record(start).time_ns;
        let turns_ns: i64 = (first..records).step_by(2).map(length).sum();
        let turns = (records - first) as i64 / 2;
        if self.records() - first < KEPT_RECORDS && (1..turns * BRIEF_TURN_NS).contains(&turns_ns) {
            self.measured_turns += turns;
            self.overhead_ns += cpu_ns - earlier_ns - turns_ns;
        }
    }
}
