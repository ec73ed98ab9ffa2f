//! Library calls that are traced by rebinding imports: which are wanted, and what they are called.

use core::ffi::CStr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// The variable that gives a launched program the user's patterns, with spaces between them.
pub const CALLS_VARIABLE: &CStr = c"LATCHPROF_CALLS";
/// How many functions a process can have rebound in its life.
pub const FUNCTION_COUNT: usize = 4096;
/// How many places can call rebound functions.
pub const SITE_COUNT: usize = 8192;
/// The length of the stub that each function and each calling place has.
pub const STUB_BYTES: u64 = 16;
/// The room for all patterns, with a space after each.
pub const PATTERN_BYTES: usize = 4096;

const TEXT_BYTES: usize = 512 << 10;
const MAX_NAME_BYTES: usize = 4096;
const SKIPPED_COUNT: usize = 256;

/// Why a wanted function is not traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SkipReason {
    /// The function returns twice, or looks at who called it.
    Unsafe,
    /// The caller takes its address, and might compare that.
    AddressTaken,
    /// The agent's tables are full.
    NoRoom,
    /// The caller's table of imports cannot be written.
    Unwritable,
}

impl SkipReason {
    /// Every reason, in the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Unsafe, Self::AddressTaken, Self::NoRoom, Self::Unwritable];
}

/// The library calls of one recording.
///
/// Whoever makes the arena writes what is wanted, before tracing begins. The agent writes the rest.
#[repr(C)]
pub struct CallTable {
    /// 1 if the known libraries are traced only where a pattern says so.
    pub omits_known: AtomicU32,
    /// 1 if Kokkos is left alone.
    pub omits_kokkos: AtomicU32,
    /// 1 if nothing is traced until the program resumes the profiler.
    pub starts_paused: AtomicU32,
    patterns: [AtomicU8; PATTERN_BYTES],
    /// Where the stubs are that traced functions return to, or 0.
    pub return_stubs: AtomicU64,
    /// The address that each return stub goes on to, or 0.
    pub returns: [AtomicU64; SITE_COUNT],
    /// For each function, one more than its name's place in `text`, or 0.
    names: [AtomicU32; FUNCTION_COUNT],
    /// For each skipped function, one more than its name's place, above two bits of [`SkipReason`].
    skipped: [AtomicU32; SKIPPED_COUNT],
    text_used: AtomicU32,
    text: [AtomicU8; TEXT_BYTES],
}

impl CallTable {
    /// Asks for the functions that match any of `patterns`, which have spaces between them.
    pub fn set_patterns(&self, patterns: &[u8]) {
        self.patterns.iter().zip(patterns).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
    }

    /// Copies the user's patterns to `room` and returns them, with spaces between them.
    pub fn patterns<'a>(&self, room: &'a mut [u8; PATTERN_BYTES]) -> &'a [u8] {
        room.iter_mut().zip(&self.patterns).for_each(|(byte, cell)| *byte = cell.load(Relaxed));
        let length = room.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        room.get(..length).unwrap_or_default()
    }

    fn add_text(&self, text: &[u8]) -> Option<u32> {
        let (start, length) = (self.text_used.load(Relaxed), text.len().min(MAX_NAME_BYTES));
        let cells = self.text.get(start as usize..start as usize + length)?;
        cells.iter().zip(text).for_each(|(cell, &byte)| cell.store(byte, Relaxed));
        self.text_used.store(start + length as u32 + 1, Relaxed);
        Some(start + 1)
    }

    fn text_at(&self, place: u32) -> impl Iterator<Item = u8> {
        let cells = self.text.get((place as usize).wrapping_sub(1)..).unwrap_or_default();
        let bytes = cells.iter().take(MAX_NAME_BYTES).map(|cell| cell.load(Relaxed));
        bytes.take_while(|&byte| byte != 0)
    }

    /// Whether this recording has named function number `function`.
    #[inline]
    pub fn is_named(&self, function: usize) -> bool {
        self.names.get(function).is_some_and(|place| place.load(Relaxed) != 0)
    }

    /// Names a function, before any event refers to it. Returns whether there was room.
    pub fn set_name(&self, function: usize, name: &[u8]) -> bool {
        if let Some(cell) = self.names.get(function).filter(|_| !self.is_named(function)) {
            cell.store(self.add_text(name).unwrap_or(0), Release);
        }
        self.is_named(function)
    }

    /// The name of function number `function`, which is empty if it has none.
    pub fn name(&self, function: usize) -> impl Iterator<Item = u8> {
        self.text_at(self.names.get(function).map_or(0, |place| place.load(Acquire)))
    }

    /// Notes that `name` is not traced, unless that is known or the list is full.
    pub fn skip(&self, name: &[u8], why: SkipReason) {
        for cell in &self.skipped {
            let known = cell.load(Relaxed);
            if known == 0 {
                let place = self.add_text(name);
                return cell.store(place.map_or(0, |place| place << 2 | why as u32), Release);
            }
            if known & 3 == why as u32 && self.text_at(known >> 2).eq(name.iter().copied()) {
                return;
            }
        }
    }

    /// The names that were skipped for this reason.
    pub fn skipped(&self, why: SkipReason) -> impl Iterator<Item = impl Iterator<Item = u8>> {
        let all =
            self.skipped.iter().map(|cell| cell.load(Acquire)).take_while(|&entry| entry != 0);
        all.filter(move |entry| entry & 3 == why as u32).map(|entry| self.text_at(entry >> 2))
    }
}
