//! HIP calls, kernels and copies, through the runtime's private `hipRegisterTracerCallback`.
//!
//! `docs/hip.md` says which releases these layouts were checked against.

mod abi;
mod activity;
mod arguments;
mod calls;
mod graphs;
mod roles;
mod runtime;
mod slot;
mod streams;

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use latchprof_loaded_elf::Image;
use latchprof_wire::Arena;

use self::abi::{DOMAIN_API, DOMAIN_GPU_WORK};
use self::slot::{Occupant, Slot};
use crate::hook::Hook;
use crate::libraries::{self, OwnMemory};
use crate::session;
use crate::source::Source;

/// How the runtime's file name begins.
pub const LIBRARY: &[u8] = b"libamdhip64";

const TAKEN: &str = "Another tool, such as roctracer or the PyTorch profiler, held HIP's one tracer \
    hook and was left in place. For as long as it did, kernels and copies are missing and calls were \
    traced by rebinding; record without that tool.";
const LOST: &str = "Another tool, such as roctracer or the PyTorch profiler, took HIP's one tracer \
    hook during the recording. Kernels and copies are missing for as long as it held it, and calls \
    for up to 0.1 s, after which they were traced by rebinding.";
const LOADED_TWICE: &str =
    "The process has loaded more than one HIP runtime, and only the first was traced.";
const KEPT: &str = "HIP goes on timing the program's graph launches, which slows them a little: this \
    version can hang if it launches a graph untimed once it has timed it.";

/// The address of the slot that this recording has filled, or 0.
static HOOKED: AtomicU64 = AtomicU64::new(0);
static IS_REFUSED: AtomicBool = AtomicBool::new(false);

/// Whether the hook gives no calls, so that they have to be traced by rebinding.
pub fn lacks_calls() -> bool {
    IS_REFUSED.load(Relaxed) || calls::is_version_unknown()
}

/// The source of HIP's calls, kernels and copies.
pub struct Hip;

impl Source for Hip {
    fn is_present(&self) -> bool {
        libraries::has(LIBRARY)
    }

    fn hooks(&self) -> &'static [Hook] {
        roles::HOOKS
    }

    fn start(&self, arena: Arena) {
        let mut is_first = true;
        libraries::named(LIBRARY, |image| {
            if !core::mem::take(&mut is_first) {
                return arena.warn(LOADED_TWICE);
            }
            if arena.header().hip_version.load(Relaxed) == 0 {
                arena.header().gpu_runtime.post("HIP");
            }
            let hooked = hook(image).inspect_err(|warning| arena.warn(warning));
            IS_REFUSED.store(hooked.is_err(), Relaxed);
        });
    }

    fn stop(&self, arena: Arena) {
        libraries::named(LIBRARY, |image| {
            let Ok(slot) = Slot::find(image) else { return };
            if slot.occupant(on_event) == Occupant::Us {
                if !graphs::have_been_timed() {
                    slot.set(None);
                }
                // The first may have been launched just now.
                if graphs::have_been_timed() {
                    slot.set(Some(on_event));
                    arena.warn(KEPT);
                }
            } else if HOOKED.load(Relaxed) == slot.address().0 {
                arena.warn(LOST);
            }
        });
    }

    fn reset(&self) {
        HOOKED.store(0, Relaxed);
        IS_REFUSED.store(false, Relaxed);
        calls::forget_runtime();
        streams::forget();
    }
}

/// Puts the agent into the runtime's slot. It fails with a warning for the user.
fn hook(image: &Image<OwnMemory>) -> Result<(), &'static str> {
    let slot = Slot::find(image)?;
    match slot.occupant(on_event) {
        Occupant::Other if HOOKED.load(Relaxed) == slot.address().0 => return Err(LOST),
        Occupant::Other => return Err(TAKEN),
        Occupant::Us => {}
        Occupant::Nobody => {
            runtime::find_functions(image);
            calls::forget_runtime();
            slot.set(Some(on_event));
        }
    }
    HOOKED.store(slot.address().0, Relaxed);
    Ok(())
}

/// What the runtime calls, on any thread.
unsafe extern "C" fn on_event(domain: u32, operation: u32, data: *mut c_void) -> c_int {
    // SAFETY: the runtime passes the record that belongs to `domain`.
    unsafe {
        if domain == DOMAIN_API
            && let Some(answer) = calls::on_usual_call(operation, data.cast())
        {
            return answer;
        }
        on_any_event(domain, operation, data)
    }
}

/// Out of line, so that a call does not pay for its registers and stack.
#[inline(never)]
unsafe fn on_any_event(domain: u32, operation: u32, data: *mut c_void) -> c_int {
    // SAFETY: the runtime passes the record that belongs to `domain`.
    unsafe {
        let answer = match domain {
            _ if !session::is_recording() => None,
            DOMAIN_API => calls::on_first_call(operation, data.cast()),
            DOMAIN_GPU_WORK => Some(activity::on_work(operation, data.cast())),
            _ => None,
        };
        answer.unwrap_or_else(|| graphs::on_event(domain, operation, data))
    }
}
