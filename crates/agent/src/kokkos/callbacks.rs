//! What Kokkos calls, and how that is put in and taken out.
//!
//! Kokkos tests a callback for null and then loads it again, so no other thread may take one out:
//! the program could call null. So after a recording the callbacks stay until the next of them is
//! called, and that one takes all out. If several threads call them, they stay and do nothing.

use core::ffi::c_char;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use super::event_set::{EventSet, Slot};
use crate::lock::{AGENT_LOCK, Lock};
use crate::text::bytes_at;
use crate::{libraries, markers, session, threads};

/// What a parallel construct gets as its id. One that began before the attach has 0.
const BEGUN: u64 = 1;

/// The table that has the callbacks. It is used only under the agent's lock.
static FILLED: Lock<Option<EventSet>> = Lock::new(None);
static IS_WANTED: AtomicBool = AtomicBool::new(false);
/// The handle of the first thread that called, or 0.
static CALLER: AtomicU64 = AtomicU64::new(0);
static HAS_SEVERAL_CALLERS: AtomicBool = AtomicBool::new(false);

fn callbacks() -> [(Slot, u64); 10] {
    [
        (Slot::RequestToolSettings, request_tool_settings as *const ()),
        (Slot::EndParallelFor, end_parallel as _),
        (Slot::EndParallelReduce, end_parallel as _),
        (Slot::EndParallelScan, end_parallel as _),
        (Slot::PopRegion, pop_region as _),
        (Slot::BeginParallelFor, begin_parallel as _),
        (Slot::BeginParallelReduce, begin_parallel as _),
        (Slot::BeginParallelScan, begin_parallel as _),
        (Slot::PushRegion, push_region as _),
        (Slot::ProfileEvent, profile_event as _),
    ]
    .map(|(slot, function)| (slot, function.expose_provenance() as u64))
}

/// Makes the agent the tool of `events`, which has no other. It runs under the agent's lock.
pub fn install(events: EventSet) {
    *FILLED.lock() = Some(events);
    IS_WANTED.store(true, Relaxed);
    // Kokkos turns fences on as it is initialised, and then asks the first of these. The others
    // must not be there while fences are on.
    let [(slot, request), others @ ..] = callbacks();
    events.replace(slot, 0, request);
    events.set_fencing(false);
    others.into_iter().for_each(|(slot, callback)| events.replace(slot, 0, callback));
    events.announce();
}

/// Makes the callbacks leave at their next call.
pub fn dismiss() {
    IS_WANTED.store(false, Relaxed);
}

/// Gives the table to another tool if one has come, and returns whether. It runs under the agent's lock.
pub fn give_way() -> bool {
    let mut has_come = false;
    if IS_WANTED.load(Relaxed) {
        with_table(|events| {
            has_come = events.has_other_tool();
            if has_come {
                dismiss();
                events.set_fencing(true);
            }
        });
    }
    has_come
}

/// Runs `work` on the table that was filled, unless its library is gone.
fn with_table(mut work: impl FnMut(EventSet)) {
    if let Some(events) = *FILLED.lock() {
        libraries::find_in(b"", |image| events.is_in(image).then(|| work(events)));
    }
}

/// Whether this callback is to be reported. If the agent is no longer wanted, it leaves.
fn is_wanted() -> bool {
    let thread = threads::handle();
    if CALLER.load(Relaxed) != thread && CALLER.swap(thread, Relaxed) != 0 {
        HAS_SEVERAL_CALLERS.store(true, Relaxed);
    }
    // A forked child of a launched process starts its sources again here.
    if session::is_recording() && IS_WANTED.load(Relaxed) {
        return true;
    }
    if !HAS_SEVERAL_CALLERS.load(Relaxed) {
        threads::keeping_errno(leave);
    }
    false
}

#[cold]
fn leave() {
    let Some(_locked) = AGENT_LOCK.lock_unless_held_here() else { return };
    // The next recording may have begun meanwhile.
    if !IS_WANTED.load(Relaxed) {
        with_table(|events| {
            callbacks().into_iter().for_each(|(slot, callback)| events.replace(slot, callback, 0));
            events.announce();
            events.set_fencing(true);
        });
    }
}

/// `settings` is a `Kokkos_Tools_ToolSettings`, which begins with `requires_global_fencing`.
unsafe extern "C" fn request_tool_settings(_count: u32, settings: *mut bool) {
    if is_wanted() {
        // SAFETY: Kokkos passes its own settings.
        unsafe { *settings = false };
    }
}

unsafe extern "C" fn begin_parallel(label: *const c_char, _device: u32, id: *mut u64) {
    if is_wanted() {
        // SAFETY: Kokkos passes a C string, and a place for the id that it gives to the end.
        let label = unsafe {
            *id = BEGUN;
            bytes_at(label)
        };
        markers::label_kernels(Some(label));
        markers::push(label);
    }
}

extern "C" fn end_parallel(id: u64) {
    if is_wanted() && id == BEGUN {
        markers::label_kernels(None);
        markers::pop();
    }
}

unsafe extern "C" fn push_region(name: *const c_char) {
    if is_wanted() {
        // SAFETY: Kokkos passes a C string.
        markers::push(unsafe { bytes_at(name) });
    }
}

extern "C" fn pop_region() {
    if is_wanted() {
        markers::pop();
    }
}

unsafe extern "C" fn profile_event(name: *const c_char) {
    if is_wanted() {
        // SAFETY: Kokkos passes a C string.
        markers::mark(unsafe { bytes_at(name) });
    }
}
