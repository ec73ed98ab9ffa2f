//! The sets of packets and signals with which launches are counted.
//!
//! Each has its own memory for the values, so it serves one launch at a time:
//!
//! ```text
//! Vacant -collector-> Free -launching thread-> Taken -launching thread-> Running -collector-> Free
//! ```

use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use core::time::Duration;

use latchprof_wire::Isolation;

use super::super::abi::Queue;
use super::aqlprofile::Packets;
use super::gpus::{GPUS, Gpu};
use super::packets::{self, Words};
use super::queues::{self, HAS_UNKNOWN, Known, Pinned};
use super::runtime::{self, Runtime};
use crate::threads;

/// How many slots a bracket takes before the program's packets, and after them.
pub const SLOTS_BEFORE: u64 = 3;
pub const SLOTS_AFTER: u64 = 2;

const LAUNCH_TIMEOUT: Duration = Duration::from_millis(2);
const STEP: Duration = Duration::from_micros(20);
const BRACKETS: usize = 512;
/// A GPU with more queues than this has none of them held back.
const MAX_HELD_QUEUES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Vacant,
    Free,
    Taken,
    Running,
    /// It was still in a queue when its recording ended, so its memory can never be given back.
    Abandoned,
}

pub struct Bracket {
    state: AtomicU32,
    pub gpu: AtomicUsize,
    pub group: AtomicU32,
    /// aqlprofile's handle for the packets.
    pub handle: AtomicU64,
    packets: [[AtomicU64; 8]; 3],
    /// This signal counts the other queues that have yet to reach their markers.
    ready: AtomicU64,
    /// This signal is 0 once the values have been read.
    done: AtomicU64,
    /// This signal counts the other queues that have yet to pass their holds.
    passed: AtomicU64,
    /// The number of the launch that it serves, and that launch's kernels.
    pub number: AtomicU32,
    pub kernels: AtomicU32,
    /// The entry of the launch's queue.
    pub queue: AtomicUsize,
    pub is_gated: AtomicBool,
    is_publishing: AtomicBool,
    /// Whether every other queue was held back until the values were read.
    has_held_all: AtomicBool,
}

// SAFETY: they are atomic integers and flags, and zeros are a vacant bracket.
static ALL: [Bracket; BRACKETS] = unsafe { core::mem::zeroed() };

/// The brackets that are in this `state`.
pub fn all(state: State) -> impl Iterator<Item = &'static Bracket> {
    ALL.iter().filter(move |bracket| bracket.state.load(Acquire) == state as u32)
}

/// How many brackets there are for a `group` of the GPU at `place`.
pub fn count(place: usize, group: u32) -> usize {
    let in_use = [State::Free, State::Taken, State::Running].into_iter().flat_map(all);
    in_use.filter(|bracket| bracket.is_for(place, group)).count()
}

/// A free bracket for a `group` of the GPU at `place`.
pub fn take(place: usize, group: u32) -> Option<&'static Bracket> {
    all(State::Free).find(|it| it.is_for(place, group) && it.change(State::Free, State::Taken))
}

/// Whether the GPU at `place` has yet to finish some of the agent's packets.
pub fn are_any_under_way(place: usize) -> bool {
    all(State::Running).any(|it| it.gpu.load(Relaxed) == place && !it.has_finished())
}

/// Other work is about to get in on the `gpu`, beside the brackets that have yet to read their values.
pub fn disturb(gpu: &Gpu) {
    gpu.disturbances.fetch_add(1, SeqCst);
    let is_on_it =
        |it: &Bracket| GPUS.get(it.gpu.load(Relaxed)).is_some_and(|own| core::ptr::eq(own, gpu));
    let running = ALL.iter().filter(|it| it.state.load(SeqCst) == State::Running as u32);
    for bracket in running.filter(|it| is_on_it(it) && !it.is_done()) {
        bracket.has_held_all.store(false, SeqCst);
    }
}

/// Whether a new bracket in the queue `own` could run at the same time as an earlier one. The two would
/// start and stop each other's counters.
pub fn may_collide(place: usize, gpu: &Gpu, own: &Known) -> bool {
    let is_elsewhere = |it: &&Bracket| {
        it.gpu.load(Relaxed) == place && it.queue.load(Relaxed) != core::ptr::from_ref(own).addr()
    };
    let mut earlier = all(State::Running).filter(is_elsewhere);
    earlier.any(|it| !it.is_done() && it.isolation(gpu) != Isolation::Certain)
}

impl Bracket {
    fn is_for(&self, place: usize, group: u32) -> bool {
        self.gpu.load(Relaxed) == place && self.group.load(Relaxed) == group
    }

    /// Moves it from one state to another, and returns whether it was in the first.
    pub fn change(&self, from: State, to: State) -> bool {
        self.state.compare_exchange(from as u32, to as u32, SeqCst, Relaxed).is_ok()
    }

    fn signals(&self) -> [&AtomicU64; 3] {
        [&self.ready, &self.done, &self.passed]
    }

    /// Makes a vacant bracket free, and returns whether it could. If not, it keeps `packets` anyway.
    pub fn furnish(&self, runtime: &Runtime, place: usize, group: u32, packets: &Packets) -> bool {
        self.gpu.store(place, Relaxed);
        self.group.store(group, Relaxed);
        self.handle.store(packets.handle, Relaxed);
        for (cell, &word) in self.packets.as_flattened().iter().zip(packets.words.as_flattened()) {
            cell.store(word, Relaxed);
        }
        self.signals().iter().for_each(|cell| cell.store(runtime.signal().unwrap_or(0), Relaxed));
        self.signals().iter().all(|cell| cell.load(Relaxed) != 0)
            && self.change(State::Vacant, State::Free)
    }

    /// Destroys the signals of a vacant bracket, none of whose packets is in a queue.
    pub fn destroy_signals(&self, runtime: &Runtime) {
        for cell in self.signals() {
            // SAFETY: no packet refers to the signal, and threads look only at running brackets.
            unsafe { runtime.destroy(cell.swap(0, Relaxed)) };
        }
    }

    fn value(signal: &AtomicU64) -> i64 {
        // SAFETY: ROCr keeps the memory of its signals until it shuts down, and this only reads.
        unsafe { runtime::value_of(signal.load(Relaxed)) }
    }

    /// Whether some other queue has yet to reach its marker.
    pub fn awaits_markers(&self) -> bool {
        Self::value(&self.ready) > 0
    }

    /// Whether the values have been read.
    pub fn is_done(&self) -> bool {
        Self::value(&self.done) < 1
    }

    /// Whether the GPU has finished with all its packets and signals.
    pub fn has_finished(&self) -> bool {
        !self.is_publishing.load(SeqCst) && self.is_done() && Self::value(&self.passed) < 1
    }

    /// Whether nothing else of this process's can have run on its `gpu` beside it.
    pub fn isolation(&self, gpu: &Gpu) -> Isolation {
        if self.has_held_all.load(SeqCst) {
            Isolation::Certain
        } else if gpu.is_ungated.load(SeqCst) && !self.is_gated.load(Relaxed) {
            Isolation::Ungated
        } else {
            Isolation::Lapsed
        }
    }

    /// Puts a marker and a hold into each queue of the GPU but `own`, as far as that can be done.
    /// Returns the packet with which `own` waits for them.
    fn hold_others(&self, gpu: &Gpu, own: &Known) -> Words {
        let [ready, done, passed] = self.signals().map(|cell| cell.load(Relaxed));
        let others = || queues::on_gpu(self.gpu.load(Relaxed));
        let others = || others().filter(|other| !core::ptr::eq(other.known, own));
        let other_count = others().count();
        let release = (1..=MAX_HELD_QUEUES).contains(&other_count).then(|| gpu.close_gates());
        let release = release.flatten();

        let mut held: [Option<(Pinned, u64)>; MAX_HELD_QUEUES] = Default::default();
        for (cell, other) in held.iter_mut().zip(others()).filter(|_| release.is_some()) {
            // Another thread may be in the middle of a launch there.
            let mut first = None;
            threads::poll_until(LAUNCH_TIMEOUT, STEP, || {
                first = other.reserve(2);
                first.is_some() || !other.is_being_written()
            });
            *cell = first.map(|first| (other, first));
        }
        let held_count = held.iter().flatten().count();
        self.is_gated.store(release.is_some(), Relaxed);
        self.has_held_all.store(held_count == other_count && !HAS_UNKNOWN.load(SeqCst), Relaxed);
        // SAFETY: the bracket is taken, so its signals are alive and no packet refers to them yet.
        unsafe {
            runtime::set(ready, held_count as i64);
            runtime::set(passed, held_count as i64);
            runtime::set(done, 1);
        }
        let Some(release) = release else { return packets::barrier(0) };
        for (other, first) in held.iter().flatten() {
            other.queue.write(first + 1, packets::until_either([done, release], passed));
            other.queue.write(*first, packets::barrier(ready));
            other.ring(first + 1);
        }
        packets::until_either([ready, release], 0)
    }

    /// Writes a taken bracket around the program's `slots` of `queue`, whose entry is `known`.
    pub fn publish(&self, gpu: &Gpu, known: &Known, queue: &Queue, slots: core::ops::Range<u64>) {
        let [start, stop, read] =
            self.packets.each_ref().map(|words| words.each_ref().map(|word| word.load(Relaxed)));
        self.queue.store(core::ptr::from_ref(known).addr(), Relaxed);
        self.is_publishing.store(true, SeqCst);
        let disturbances = gpu.disturbances.load(SeqCst);
        let gate = self.hold_others(gpu, known);
        // What another thread has queued behind the bracket may be awaited ahead of a marker.
        if queue.write_index() != slots.end + SLOTS_AFTER {
            gpu.release();
        }
        queue.write(slots.end + 1, packets::vendor(stop, self.done.load(Relaxed)));
        queue.write(slots.end, packets::vendor(read, 0));
        // The program's packet may lack the bit that would make it wait for the start.
        queue.write(slots.start - 1, packets::barrier(0));
        queue.write(slots.start - 2, packets::vendor(start, 0));
        // The GPU stops at the first slot that is not valid, so this one goes last.
        queue.write(slots.start - SLOTS_BEFORE, gate);
        self.state.store(State::Running as u32, SeqCst);
        // A disturbance until now did not find this bracket among the running ones. It is marked in time,
        // since the collector looks at no bracket that is being published.
        if gpu.disturbances.load(SeqCst) != disturbances {
            self.has_held_all.store(false, SeqCst);
        }
        self.is_publishing.store(false, SeqCst);
    }
}
