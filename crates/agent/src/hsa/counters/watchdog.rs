//! Noticing that the agent's slots or packets keep the program from getting on, and ending that.

use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use latchprof_wire::{Arena, MAX_COUNTED_GPUS};

use super::brackets::{self, State};
use super::gpus::GPUS;
use super::{listener, queues, reservation};

/// The watchdog looks no more often than this.
const LOOK_NS: u64 = 90_000_000;
/// Gates are opened when no queue of their GPU has moved in so many looks.
const STILL_LOOKS: u32 = 2;
/// A thread can lose its core between writing a packet and ringing, but not again and again.
const MOST_UNRUNG: u32 = 3;

const RESCUED: &str = "A kernel ran long, or waited for another, while counters had other queues wait \
    for it. They were let go, and after that only launches that ran alone anyway were counted.";
const UNRUNG: &str = "Hardware counters stopped early: the program does not ring its queues through \
    ROCr from the thread that reserved the slots, and counting would hold it up.";

/// What the last look saw.
pub struct Watchdog {
    looked_ns: u64,
    reservation: Option<u32>,
    unrung: u32,
    /// For each GPU, the sum of its queues' read indices, and for how many looks that has held.
    progress: [(u64, u32); MAX_COUNTED_GPUS],
}

/// Whether the oldest bracket of the GPU at `place` may be keeping some work of the program's back.
fn holds_work(place: usize) -> bool {
    let unfinished = brackets::all(State::Running).filter(|bracket| {
        bracket.gpu.load(Relaxed) == place && bracket.is_gated.load(Relaxed) && !bracket.is_done()
    });
    unfinished.min_by_key(|bracket| bracket.number.load(Relaxed)).is_some_and(|oldest| {
        let has_later_work = |other: queues::Pinned| {
            ptr::from_ref(other.known).addr() != oldest.queue.load(Relaxed)
                && other.known.rung_after.load(Relaxed) >= oldest.number.load(Relaxed)
        };
        oldest.awaits_markers() || queues::on_gpu(place).any(has_later_work)
    })
}

impl Watchdog {
    pub const NEW: Self =
        Self { looked_ns: 0, reservation: None, unrung: 0, progress: [(0, 0); MAX_COUNTED_GPUS] };

    /// Looks, if it is time to.
    pub fn look(&mut self, now_ns: u64, arena: Arena) {
        if now_ns.saturating_sub(self.looked_ns) < LOOK_NS {
            return;
        }
        self.looked_ns = now_ns;
        let earlier = core::mem::replace(&mut self.reservation, reservation::waiting());
        if earlier.is_some() && earlier == self.reservation && reservation::blank_if_reserved() {
            self.unrung += 1;
            if self.unrung >= MOST_UNRUNG {
                GPUS.iter().for_each(|gpu| gpu.refuse());
                listener::warn(arena, UNRUNG);
            }
        }
        for (place, (gpu, (read, still_looks))) in GPUS.iter().zip(&mut self.progress).enumerate() {
            let indices = queues::on_gpu(place).map(|pinned| pinned.queue.read_index());
            let sum = indices.fold(0, u64::wrapping_add);
            let is_still = core::mem::replace(read, sum) == sum && gpu.has_gates();
            *still_looks = if is_still { still_looks.saturating_add(1) } else { 0 };
            if *still_looks >= STILL_LOOKS && holds_work(place) {
                if !gpu.is_ungated.swap(true, SeqCst) {
                    listener::warn(arena, RESCUED);
                }
                gpu.release();
            }
        }
    }
}
