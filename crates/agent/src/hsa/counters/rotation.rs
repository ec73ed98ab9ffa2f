//! Which launches are counted, and with which group.
//!
//! Each kernel at each size has a rotation of its own. Its first launches take every group in turn,
//! and after each such *cycle* it is counted half as often.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use latchprof_wire::mix_key;

use crate::pages::{Pages, places};

const ENTRIES: usize = 1 << 15;
const MOST_SKIPPED_BITS: u32 = 30;
const NEVER: u32 = u32::MAX;
/// A process can have this many launches counted at once, which is a cycle for a few hundred kernels.
const MOST_ALLOWANCE: u32 = 5000;
/// Beyond that, one is allowed so often, however many sizes of launch the program comes up with.
const ALLOWANCE_NS: u64 = 10_000_000;

/// The turns of one kernel at one size. Threads that race here only shift a turn.
pub struct Rotation {
    key: AtomicU64,
    /// How many of its launches have been counted.
    turns: AtomicU32,
    /// How many more go by before the next is counted, or [`NEVER`].
    skips: AtomicU32,
}

// SAFETY: they are atomic integers.
static ROTATIONS: Pages<[Rotation; ENTRIES]> = unsafe { Pages::new() };
static ALLOWANCE: AtomicU32 = AtomicU32::new(0);
static ALLOWED_UNTIL_NS: AtomicU64 = AtomicU64::new(0);

/// Starts all rotations afresh, and returns whether there is room for them. Callers take turns.
pub fn begin() -> bool {
    ROTATIONS.clear();
    ALLOWANCE.store(MOST_ALLOWANCE, Relaxed);
    ROTATIONS.get_or_map().is_some()
}

/// Allows the counts that are due by `now_ns`.
pub fn allow_more(now_ns: u64) {
    let more = now_ns.saturating_sub(ALLOWED_UNTIL_NS.load(Relaxed)) / ALLOWANCE_NS;
    ALLOWED_UNTIL_NS.fetch_add(more * ALLOWANCE_NS, Relaxed);
    let add = |left: u32| Some((u64::from(left) + more).min(MOST_ALLOWANCE.into()) as u32);
    let _ = ALLOWANCE.fetch_update(Relaxed, Relaxed, add);
}

/// Whether another launch may be counted now.
#[inline]
pub fn is_allowed() -> bool {
    ALLOWANCE.load(Relaxed) > 0
}

impl Rotation {
    /// The rotation of the launches that have this `key`, unless the table is full.
    #[inline]
    pub fn of(key: u64) -> Option<&'static Self> {
        let (all, key) = (ROTATIONS.get()?, key.max(1));
        places(key, ENTRIES).filter_map(|place| all.get(place)).find(|entry| {
            match entry.key.load(Relaxed) {
                0 => entry.key.compare_exchange(0, key, Relaxed, Relaxed).is_ok(),
                found => found == key,
            }
        })
    }

    /// Takes note of a launch, and returns whether it is to be counted.
    #[inline]
    pub fn is_due(&self) -> bool {
        match self.skips.load(Relaxed) {
            0 => return true,
            NEVER => {}
            skips => self.skips.store(skips - 1, Relaxed),
        }
        false
    }

    /// Leaves all later launches alone.
    pub fn exclude(&self) {
        self.skips.store(NEVER, Relaxed);
    }

    /// Whether some of so many `groups` have yet to have a turn.
    pub fn is_in_first_cycle(&self, groups: u32) -> bool {
        self.turns.load(Relaxed) < groups
    }

    /// The group whose turn it is. Each cycle begins one further on. Otherwise a program whose work
    /// repeats every few launches could give each group different work, for ever.
    pub fn group(&self, groups: u32) -> u32 {
        let (turns, groups) = (self.turns.load(Relaxed), groups.max(1));
        (turns % groups + turns / groups) % groups
    }

    /// A launch has been counted.
    pub fn advance(&self, groups: u32) {
        let turns = self.turns.load(Relaxed).wrapping_add(1);
        let most = (1 << (turns / groups.max(1)).min(MOST_SKIPPED_BITS)) - 1;
        self.turns.store(turns, Relaxed);
        self.skips.store(mix_key(self.key.load(Relaxed), turns.into()) as u32 & most, Relaxed);
        let _ = ALLOWANCE.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
    }
}
