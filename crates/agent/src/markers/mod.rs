//! Marks, ranges and pauses, whichever vendor's library the program tells them to.

mod pauses;
mod ranges;
mod roctx;

use latchprof_wire::Arena;

pub use self::pauses::{is_paused_for, was_ever_paused};
pub use self::ranges::{label_kernels, mark, pop, push, start, stop};
use crate::hook::Hook;
use crate::source::Source;

/// The source of ROCTx's markers and pauses.
pub struct Markers;

impl Source for Markers {
    fn hooks(&self) -> &'static [Hook] {
        roctx::HOOKS
    }

    fn start(&self, arena: Arena) {
        pauses::begin(arena);
    }

    fn reset(&self) {
        pauses::forget();
    }
}
