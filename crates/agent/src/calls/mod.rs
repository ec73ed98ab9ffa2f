//! Library calls and markers, by rebinding the imports of everything that is loaded.
//!
//! `docs/calls.md` says how a call gets through unchanged.

mod binding;
mod functions;
mod guards;
mod hooks;
mod stubs;
mod uses;
mod wishes;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_wire::{
    Arena, CALLS_VARIABLE, Header, PATTERN_BYTES, is_asked_for, is_known_call, is_left_alone,
};

pub use self::functions::unwrapped;
pub use self::hooks::set_forking;
use self::wishes::Wishes;
use crate::libraries::{self, Cursor};
use crate::{Source, hip, markers};

static BOUND: Cursor = Cursor::new();
static SEARCHED: Cursor = Cursor::new();
static IS_PRESENT: AtomicBool = AtomicBool::new(false);
static IS_SHARED: AtomicBool = AtomicBool::new(false);
static WANTS_HIP: AtomicBool = AtomicBool::new(false);

pub struct Calls;

impl Source for Calls {
    fn is_present(&self) -> bool {
        let patterns = crate::environment::variable(CALLS_VARIABLE);
        SEARCHED.advance(|file, image| {
            if is_left_alone(file) || image.has_code_at(stubs::entry(0)) {
                return;
            }
            let mut is_present = markers::hooks().any(|hook| image.export(hook.name).is_some());
            image.each_import(|import| {
                let name = libraries::name_of(&import).to_bytes();
                is_present |= is_known_call(name) || is_asked_for(patterns, name);
            });
            IS_PRESENT.fetch_or(is_present, Relaxed);
        });
        IS_PRESENT.load(Relaxed)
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
        let wishes = Wishes { patterns: table.patterns(&mut room), wants_known, wants_hip };
        BOUND.advance(|file, image| {
            if !is_left_alone(file) && !image.has_code_at(stubs::entry(0)) {
                binding::bind(image, &wishes, table);
            }
        });
    }

    fn stop(&self, _: &Header) {
        if !functions::are_none() {
            // First, so that the loader hands out no more stubs.
            libraries::named(b"", binding::restore_exports);
            libraries::named(b"", binding::restore_imports);
        }
    }

    fn forget_session(&self) {
        IS_SHARED.store(false, Relaxed);
        BOUND.rewind();
    }
}
