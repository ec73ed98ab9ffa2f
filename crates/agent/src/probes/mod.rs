//! Probes in a running program's kernels. The recorder rewrites them; here they are only loaded,
//! switched and read back. PC sampling is driven by the same requests.

mod hooks;
mod hsa;
mod pc_samples;
mod requests;
mod state;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use latchprof_wire::{Arena, Phase};

use self::hsa::Hsa;
use self::requests::STAGED;
use self::state::STATE;
use crate::hook::Hook;
use crate::source::Source;

static IS_HOOKED: AtomicBool = AtomicBool::new(false);

/// Runs `freeze`, with which a runtime other than HIP makes an executable ready to run.
pub fn around_freeze(freeze: impl FnOnce() -> u32) -> u32 {
    if IS_HOOKED.load(Relaxed) { hooks::around_freeze(freeze) } else { freeze() }
}

/// Runs `destroy`, with which such a runtime unloads `executable`.
pub fn around_destroy(executable: u64, destroy: impl FnOnce() -> u32) -> u32 {
    if IS_HOOKED.load(Relaxed) { hooks::around_destroy(executable, destroy) } else { destroy() }
}

/// The source of probes' counts, which the recorder reads by requests.
pub struct Probes;

impl Source for Probes {
    fn observed(&self) -> &'static [Hook] {
        hooks::IMMEDIATE_EXITS
    }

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
            let is_hooked =
                hooks::set(&hsa, true) || arena.header().is_hsa_watched.load(Acquire) == 1;
            mailbox.is_hooked.store(is_hooked.into(), Release);
        }
    }

    /// Ends PC sampling, and puts the original kernels back.
    fn finish(&self) {
        STATE.lock().sampling.stop();
        pc_samples::queue::close();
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
            pc_samples::queue::QUEUE.force_unlock();
            hooks::NOTIFYING.force_unlock();
        }
        STATE.lock().in_forked_child();
    }
}
