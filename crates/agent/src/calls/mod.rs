//! Library calls and markers, by rebinding the imports of everything that is loaded.
//!
//! `docs/calls.md` says how a call gets through unchanged.

mod binding;
mod functions;
mod guards;
mod hooks;
mod hsa_entries;
mod messages;
mod selection;
mod stub_code;
mod stubs;
mod uses;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_wire::{
    Arena, CALLS_VARIABLE, PATTERN_BYTES, is_exempt_caller, is_traced_by_default, matches_patterns,
};

pub use self::functions::unwrapped;
use self::selection::Selection;
pub use self::stubs::{caller, frame_name, keeping_wide_vectors, place_of_caller};
use crate::hip;
use crate::hook::Hook;
use crate::libraries::{self, Cursor};
use crate::source::{self, Source};

static BOUND: Cursor = Cursor::new();
static SEARCHED: Cursor = Cursor::new();
static IS_PRESENT: AtomicBool = AtomicBool::new(false);
static IS_SHARED: AtomicBool = AtomicBool::new(false);
static WANTS_HIP: AtomicBool = AtomicBool::new(false);

/// The source of library calls, which also puts in the hooks of all other sources.
pub struct Calls;

impl Source for Calls {
    fn is_present(&self) -> bool {
        let patterns = crate::environment::variable(CALLS_VARIABLE);
        SEARCHED.advance(|file, image| {
            if is_exempt_caller(file) || image.has_code_at(stubs::entry(0)) {
                return;
            }
            let is_wanted =
                |name: &[u8]| is_traced_by_default(name) || matches_patterns(patterns, name);
            if source::hooks().any(|hook| image.export(hook.name).is_some())
                || image.imports().any(|import| is_wanted(libraries::name_of(&import).to_bytes()))
            {
                IS_PRESENT.store(true, Relaxed);
            }
        });
        IS_PRESENT.load(Relaxed)
    }

    fn serves_counting(&self) -> bool {
        true
    }

    fn observed(&self) -> &'static [Hook] {
        guards::GUARDS
    }

    fn start(&self, arena: Arena) {
        let table = arena.calls();
        if !IS_SHARED.swap(true, Relaxed) {
            stubs::prepare(table);
        }
        let wants_hip = hip::lacks_calls();
        if WANTS_HIP.swap(wants_hip, Relaxed) != wants_hip {
            BOUND.rewind();
        }
        let mut room = [0; PATTERN_BYTES];
        let wants_known = table.omits_known.load(Relaxed) == 0;
        let selection = Selection { patterns: table.patterns(&mut room), wants_known, wants_hip };
        let mut has_looked = false;
        BOUND.advance(|file, image| {
            if !core::mem::replace(&mut has_looked, true) {
                messages::find_libraries();
            }
            if !is_exempt_caller(file) && !image.has_code_at(stubs::entry(0)) {
                binding::bind(image, &selection, table);
            }
        });
        hsa_entries::bind(&selection, table);
    }

    fn stop(&self, _: Arena) {
        if !functions::are_none() {
            // First, so that the loader hands out no more stubs.
            libraries::named(b"", binding::restore_exports);
            libraries::named(b"", binding::restore_imports);
            hsa_entries::restore();
        }
    }

    fn reset(&self) {
        IS_SHARED.store(false, Relaxed);
        hsa_entries::forget();
        messages::reset();
        BOUND.rewind();
    }
}
