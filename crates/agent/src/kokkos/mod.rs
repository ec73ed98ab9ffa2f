//! Kokkos's labels and regions, as a tool of its profiling interface that asks for no fences.
//!
//! `KOKKOS_TOOLS_LIBS` comes too late for an attach, and the `kokkosp_*` symbols that it needs would
//! hide those of the user's own tool, since the agent is preloaded. So the agent fills Kokkos's
//! table of callbacks itself, by launch and by attach alike.

mod callbacks;
mod event_set;
mod symbols;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_wire::{Arena, KOKKOS_LIBRARIES};

use self::event_set::EventSet;
use self::symbols::Functions;
use crate::libraries::{self, Cursor};
use crate::source::Source;

const TAKEN: &str = "The program has a Kokkos tool of its own, which was left in place. So Kokkos's \
    labels and regions are missing; record without that tool.";
const OPAQUE: &str = "Kokkos's labels and regions are missing: they need an optimised build of \
    Kokkos 3.4 or later.";

static SEARCHED: Cursor = Cursor::new();
/// Whether this recording has found a Kokkos. It takes only the first.
static IS_FOUND: AtomicBool = AtomicBool::new(false);

/// The source of Kokkos's labels and regions.
pub struct Kokkos;

fn is_wanted(arena: Arena) -> bool {
    arena.calls().omits_kokkos.load(Relaxed) == 0
}

impl Source for Kokkos {
    fn is_present(&self) -> bool {
        KOKKOS_LIBRARIES.iter().any(|library| libraries::has(library.as_bytes()))
    }

    fn poll(&self, arena: Arena) {
        // Reading the program's file may be slow, so an attach does it here, without the lock.
        if is_wanted(arena) {
            symbols::read_program();
        }
    }

    fn start(&self, arena: Arena) {
        if !is_wanted(arena) {
            return;
        }
        symbols::read_program();
        SEARCHED.advance(|_, image| {
            if !IS_FOUND.load(Relaxed)
                && let Some(functions) = Functions::of(image)
            {
                IS_FOUND.store(true, Relaxed);
                match EventSet::find(image, &functions) {
                    Some(events) if events.has_other_tool() => arena.warn(TAKEN),
                    Some(events) => callbacks::install(events),
                    None => arena.warn(OPAQUE),
                }
            }
        });
        give_way_to_later_tool(arena);
    }

    fn stop(&self, arena: Arena) {
        give_way_to_later_tool(arena);
    }

    fn reset(&self) {
        callbacks::dismiss();
        IS_FOUND.store(false, Relaxed);
        SEARCHED.rewind();
    }
}

/// Kokkos loads the user's tool as it is initialised, which by launch is after the agent has come.
fn give_way_to_later_tool(arena: Arena) {
    if callbacks::give_way() {
        arena.warn(TAKEN);
    }
}
