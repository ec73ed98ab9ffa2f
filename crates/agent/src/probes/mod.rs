//! Probes in a running program's kernels. The recorder rewrites them; here they are only loaded,
//! switched and read back.

mod hooks;
mod hsa;
mod requests;
mod state;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use latchprof_wire::{Arena, Phase};

use self::hsa::Hsa;
use self::requests::STAGED;
use self::state::STATE;
use crate::source::Source;

static IS_HOOKED: AtomicBool = AtomicBool::new(false);

/// The source of probes' counts, which the recorder reads by requests.
pub struct Probes;

impl Source for Probes {
    fn poll(&self, arena: Arena) {
        // Code that is loaded after the first listing must be heard of, so the hooks go in first.
        if arena.header().phase() == Phase::Tracing {
            requests::serve(arena);
        }
    }

    fn start(&self, arena: Arena) {
        let mailbox = arena.mailbox();
        if mailbox.is_wanted.load(Acquire) == 1
            && mailbox.is_hooked.load(Relaxed) == 0
            && let Some(hsa) = Hsa::find()
        {
            IS_HOOKED.store(true, Relaxed);
            mailbox.is_hooked.store(hooks::set(&hsa, true).into(), Release);
        }
    }

    /// Puts the original kernels back.
    fn finish(&self) {
        let _ = STATE.lock().restore();
        requests::stage(&mut STAGED.lock(), 0);
    }

    fn stop(&self, _: Arena) {
        if IS_HOOKED.swap(false, Relaxed)
            && let Some(hsa) = Hsa::find()
        {
            hooks::set(&hsa, false);
        }
    }

    fn in_forked_child(&self) {
        // SAFETY: the child has one thread, and nothing forks while it holds one of these locks.
        unsafe {
            STATE.force_unlock();
            STAGED.force_unlock();
            hooks::NOTIFYING.force_unlock();
        }
        STATE.lock().in_forked_child();
    }
}
