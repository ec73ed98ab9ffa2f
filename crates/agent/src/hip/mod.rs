//! HIP calls, kernels and copies, through the runtime's private `hipRegisterTracerCallback`.
//!
//! `docs/hip.md` says which releases these layouts were checked against.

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

use latchprof_wire::{Arena, Header, Image, Notice};

pub use self::roles::HOOKS;
use self::slot::{Occupant, Slot};
use crate::libraries::{self, OwnMemory};
use crate::{Source, session};

pub const LIBRARY: &[u8] = b"libamdhip64";
const DOMAIN_GPU_WORK: u32 = 2;
const DOMAIN_API: u32 = 3;
const TRACE: c_int = 0;
const SKIP: c_int = -1;

/// The address of the slot that this recording has filled, or 0.
static HOOKED: AtomicU64 = AtomicU64::new(0);

static IS_REFUSED: AtomicBool = AtomicBool::new(false);

/// Marks the id of a call that is made during a pause. Its work is timed all the same, since HIP 6
/// must not launch a graph untimed.
const UNWANTED: u64 = 1 << 63;

/// Whether the hook gives no calls, so that they have to be traced by rebinding.
pub fn lacks_calls() -> bool {
    IS_REFUSED.load(Relaxed) || calls::is_version_unknown()
}

pub struct Hip;

impl Source for Hip {
    fn is_present(&self) -> bool {
        libraries::has(LIBRARY)
    }

    fn start(&self, arena: Arena) {
        let (header, mut first) = (arena.header(), true);
        libraries::named(LIBRARY, |image| {
            header.raise(if first { Notice::HipFound } else { Notice::HipLoadedTwice });
            if first {
                let hooked = hook(image).map_err(|notice| header.raise(notice));
                IS_REFUSED.store(hooked.is_err(), Relaxed);
            }
            first = false;
        });
    }

    fn stop(&self, header: &Header) {
        libraries::named(LIBRARY, |image| {
            let Ok(slot) = Slot::find(image) else { return };
            if slot.occupant(on_event) == Occupant::Us {
                if !graphs::have_been_timed() {
                    slot.set(None);
                }
                // The first may have been launched just now.
                if graphs::have_been_timed() {
                    slot.set(Some(on_event));
                    header.raise(Notice::HipHookKept);
                }
            } else if HOOKED.load(Relaxed) == slot.address().0 {
                header.raise(Notice::HipHookLost);
            }
        });
    }

    fn forget_session(&self) {
        HOOKED.store(0, Relaxed);
        IS_REFUSED.store(false, Relaxed);
        calls::forget_runtime();
        streams::forget();
    }
}

fn hook(image: &Image<OwnMemory>) -> Result<(), Notice> {
    let slot = Slot::find(image)?;
    match slot.occupant(on_event) {
        Occupant::Other if HOOKED.load(Relaxed) == slot.address().0 => Err(Notice::HipHookLost),
        Occupant::Other => Err(Notice::HipHookTaken),
        occupant => {
            HOOKED.store(slot.address().0, Relaxed);
            if occupant == Occupant::Nobody {
                runtime::find_functions(image);
                calls::forget_runtime();
                slot.set(Some(on_event));
            }
            Ok(())
        }
    }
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
