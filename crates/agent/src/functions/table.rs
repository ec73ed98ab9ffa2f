//! The sites that have been patched in this process's life, and what their hits do now.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use latchprof_wire::functions::{
    Filter, FunctionBoard, MAX_PATCHES, Order, Patch, Wanted, load, store,
};

use crate::pages::Pages;

#[repr(C)]
pub struct Entry {
    patch: [AtomicU64; Patch::WORDS],
    /// The [`RECORDING`] for which the rest was written.
    recording: AtomicU64,
    wanted: AtomicU64,
    filter: [AtomicU64; 4],
    /// 1 while the jump may be in.
    pub is_in: AtomicU64,
}

const _: () = assert!(size_of::<Entry>() == 8 * Patch::ENTRY_WORDS);

// SAFETY: they are atomic integers.
static ENTRIES: Pages<[Entry; MAX_PATCHES]> = unsafe { Pages::new() };
/// No entry from this one on is in use.
static USED: AtomicU32 = AtomicU32::new(0);
/// It goes up as each recording ends, which makes all jumps that are still in do nothing.
static RECORDING: AtomicU64 = AtomicU64::new(1);

#[inline]
pub fn get(number: u32) -> Option<&'static Entry> {
    ENTRIES.get()?.get(number as usize)
}

pub fn all() -> impl Iterator<Item = &'static Entry> + Clone {
    ENTRIES.get().into_iter().flatten().take(USED.load(Relaxed) as usize)
}

/// Shows the table to a recorder.
pub fn describe(board: &FunctionBoard) {
    board.table.store(ENTRIES.get().map_or(0, |all| all.as_ptr().addr() as u64), Relaxed);
    board.patches.store(USED.load(Relaxed), Relaxed);
}

/// Makes the hits of every site do nothing, until it is ordered again.
pub fn outdate() {
    RECORDING.fetch_add(1, Relaxed);
}

/// The entry with this `number`, which is vacant if it is new. It runs under the agent's lock.
pub fn entry(number: u32) -> Option<&'static Entry> {
    let entry = ENTRIES.get_or_map()?.get(number as usize)?;
    USED.fetch_max(number + 1, Relaxed);
    Some(entry)
}

impl Entry {
    pub fn patch(&self) -> Patch {
        Patch::of(load(&self.patch))
    }

    /// Has its hits do what `order` says.
    pub fn set(&self, Order { patch, wanted, filter, .. }: &Order) {
        store(&self.patch, patch.words());
        store(&self.filter, [filter.slot.into(), filter.mask, filter.low, filter.span]);
        self.wanted.store(wanted.word(), Relaxed);
        self.recording.store(RECORDING.load(Relaxed), Release);
    }

    /// What its hits were last to do, and whether that still holds.
    #[inline]
    pub fn wanted(&self) -> (Wanted, bool) {
        let is_current = self.recording.load(Acquire) == RECORDING.load(Relaxed);
        (Wanted::of(self.wanted.load(Relaxed)), is_current)
    }

    pub fn filter(&self) -> Filter {
        let [slot, mask, low, span] = load(&self.filter);
        Filter { slot: slot as u8, mask, low, span }
    }
}
