//! Tracing the HSA calls that pass through no import, as OpenMP's offload runtime makes them.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_loaded_elf::{ProcessAddress, glob_matches_any};
use latchprof_wire::CallTable;

use super::selection::Selection;
use super::{binding, functions, stubs};
use crate::{hsa_table, imports, libraries};

/// HSA 1.0's names for functions that have the same entries under their present ones.
const OLD_NAMES: [&[u8]; 3] = [b"*_acquire", b"*_release", b"*_acq_rel"];

/// An entry that has been given a stub in this recording, or 0. A runtime that shuts down resets all.
static BOUND: AtomicU64 = AtomicU64::new(0);

/// Points the entries of the selected functions at stubs, except those that another tool has taken.
pub fn bind(selection: &Selection, table: &CallTable) {
    libraries::find_in(hsa_table::LIBRARY, |image| {
        let bound = ProcessAddress(BOUND.load(Relaxed));
        let is_here = image.segments().any(|it| it.is_data() && it.range.contains(&bound));
        // SAFETY: it is an entry's address, in the data of a library that is held.
        let is_done = is_here && stubs::entry_number(unsafe { imports::read(bound) }).is_some();
        if is_done || !hsa_table::is_started(image) {
            return Some(());
        }
        for (name, entry) in hsa_table::entries(image) {
            let name = name.to_bytes();
            // SAFETY: the entry is in the data of a library that is held.
            let target = functions::unwrapped(unsafe { imports::read(entry) });
            if selection.includes(name)
                && !glob_matches_any(&OLD_NAMES, name)
                && (image.has_code_at(ProcessAddress(target)) || libraries::is_in_agent(target))
                && let Some(number) = functions::find_or_add(name, target, 0)
                && let Some(function) = functions::get(number)
                && let Ok(stub) = binding::configure(number, name, None, true, table)
            {
                function.is_in_table.store(true, Relaxed);
                // SAFETY: the entry is in the library's data, and the stub does what its function does.
                unsafe { imports::write(image, entry, stub) };
                BOUND.store(entry.0, Relaxed);
            }
        }
        Some(())
    });
}

/// Takes the stubs out of the table.
pub fn restore() {
    libraries::named(hsa_table::LIBRARY, |image| {
        // SAFETY: each entry is in the data of a library that is held.
        hsa_table::entries(image)
            .for_each(|(_, entry)| unsafe { binding::restore(image, entry, 0) });
    });
}

pub fn forget() {
    BOUND.store(0, Relaxed);
}
