//! What the program's threads know of each GPU that is counted.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use core::time::Duration;

use latchprof_wire::{MAX_COUNTED_GPUS, Verdict};

use super::runtime::{self, Runtime};
use super::waiting::PULSE;
use super::{brackets, listener};
use crate::recording;

/// A recorder that has said nothing for this long is stopped or starved.
pub const RECORDER_PATIENCE: Duration = Duration::from_secs(1);
const REFUSED: u32 = u32::MAX;

/// A GPU. It has the same place here as on the recorder's board.
pub struct Gpu {
    /// The runtime's handle for it, or 0 while this place is vacant.
    pub agent: AtomicU64,
    /// How many groups take turns, or 0 until the collector knows, or [`REFUSED`].
    groups: AtomicU32,
    /// A bit for each group that has run out of brackets.
    pub demand: AtomicU32,
    /// The group that a listener last chose. Its earlier ones are not used again.
    pub chosen: AtomicU32,
    /// It goes up whenever other work may have got in beside a bracket.
    pub disturbances: AtomicU32,
    /// Whether nothing is to be held back any more.
    pub is_ungated: AtomicBool,
    /// The signal that opens every gate and hold while it is 0.
    release: AtomicU64,
    /// How many threads are storing to that signal.
    releasing: AtomicU32,
    /// How many brackets have gates or holds that may not have been passed.
    gated: AtomicU32,
}

// SAFETY: they are atomic integers and flags, for which zeros are valid.
pub static GPUS: [Gpu; MAX_COUNTED_GPUS] = unsafe { core::mem::zeroed() };
/// The sum of [`Gpu::gated`], which every launch looks at.
static ALL_GATED: AtomicU32 = AtomicU32::new(0);

/// The place of the GPU `agent` in [`GPUS`], which it is given if it is new.
pub fn place_of(agent: u64) -> Option<usize> {
    let is_its = |gpu: &Gpu| match gpu.agent.compare_exchange(0, agent, SeqCst, SeqCst) {
        Ok(_) => true,
        Err(found) => found == agent,
    };
    GPUS.iter().position(is_its)
}

/// The kernel with this `number` is about to be rung for. Unless it is known not to communicate, all
/// that is held back is let go, since its peers on other GPUs may be waiting for it.
#[inline]
pub fn before_kernel(number: u32) {
    #[cold]
    fn release_unless_local(number: u32) {
        let verdict =
            recording::current().and_then(|it| listener::board(it.arena()).verdict(number));
        if matches!(verdict, None | Some(Verdict::Communicates)) {
            GPUS.iter().for_each(Gpu::release);
        }
    }
    if ALL_GATED.load(SeqCst) != 0 {
        release_unless_local(number);
    }
}

impl Gpu {
    /// How many groups take turns here, if it is counted. The first launch waits until that is known.
    #[inline]
    pub fn groups(&self) -> Option<u32> {
        let known = || Some(self.groups.load(Acquire)).filter(|&groups| groups != 0);
        known().or_else(|| PULSE.wait_for(RECORDER_PATIENCE, known)).filter(|&it| it != REFUSED)
    }

    /// Whether the collector has yet to call [`Self::admit`] or [`Self::refuse`].
    pub fn is_undecided(&self) -> bool {
        self.agent.load(SeqCst) != 0 && self.groups.load(Relaxed) == 0
    }

    /// Lets launches be counted. `release` is a new signal.
    pub fn admit(&self, groups: u32, release: u64) {
        self.release.store(release, SeqCst);
        self.groups.store(groups, Release);
    }

    /// Leaves the GPU's queues alone from now on.
    pub fn refuse(&self) {
        self.groups.store(REFUSED, Release);
    }

    /// Gets ready for a bracket with a gate, and returns the release signal, unless there is to be no
    /// gate. Only the thread that has the reservation calls this.
    pub fn close_gates(&self) -> Option<u64> {
        let release = self.release.load(SeqCst);
        // SAFETY: the signal is destroyed only once there can be no reservation.
        unsafe {
            if self.is_ungated.load(SeqCst) || self.are_gates_open() {
                return None;
            }
            runtime::set(release, 1);
        }
        self.gated.fetch_add(1, SeqCst);
        ALL_GATED.fetch_add(1, SeqCst);
        Some(release)
    }

    /// Whether some gates have been opened. They have to stay so until they are passed, and until then
    /// there can be no new one. Only the thread that has the reservation calls this.
    pub fn are_gates_open(&self) -> bool {
        // SAFETY: the signal is destroyed only once there can be no reservation.
        self.has_gates() && unsafe { runtime::value_of(self.release.load(SeqCst)) } == 0
    }

    /// The gate and the holds of one bracket have been passed.
    pub fn note_passed(&self) {
        self.gated.fetch_sub(1, SeqCst);
        ALL_GATED.fetch_sub(1, SeqCst);
    }

    pub fn has_gates(&self) -> bool {
        self.gated.load(SeqCst) != 0
    }

    /// Opens every gate and hold.
    pub fn release(&self) {
        if self.has_gates() {
            brackets::disturb(self);
            self.releasing.fetch_add(1, SeqCst);
            // SAFETY: the signal is not destroyed while `releasing` counts this thread.
            unsafe { runtime::set(self.release.load(SeqCst), 0) };
            self.releasing.fetch_sub(1, SeqCst);
        }
    }

    /// Makes the place vacant. With no `runtime`, or with gates still in a queue, the signal is left.
    pub fn forget(&self, runtime: Option<&Runtime>) {
        let release = self.release.swap(0, SeqCst);
        let gated = self.gated.swap(0, SeqCst);
        ALL_GATED.fetch_sub(gated, SeqCst);
        if let Some(runtime) = runtime.filter(|_| gated == 0 && self.releasing.load(SeqCst) == 0) {
            // SAFETY: no packet waits for it, and no thread has it or can get it.
            unsafe { runtime.destroy(release) };
        }
        self.groups.store(0, Relaxed);
        self.demand.store(0, Relaxed);
        self.chosen.store(0, Relaxed);
        self.is_ungated.store(false, Relaxed);
        self.agent.store(0, SeqCst);
    }
}
