//! Counting for the program's own regions and event sets, in place of a recorder.

use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use latchprof_wire::{Arena, CounterBoard, LaunchedOn, Lent, Listener, Miss, Verdict};

use super::super::api;
use super::super::kernels::Kernel;
use super::gpus::Gpu;
use crate::threads;

static LISTENER: AtomicPtr<Listener> = AtomicPtr::new(ptr::null_mut());

/// The program's region library, once that has asked for counts.
#[inline]
pub fn get() -> Option<&'static Listener> {
    // SAFETY: the pointer is null, or was a static reference.
    unsafe { LISTENER.load(Acquire).as_ref() }
}

/// Makes `listener` the one that is counted for, or none.
pub fn set(listener: Option<&'static Listener>) {
    LISTENER.store(listener.map_or(ptr::null_mut(), |it| ptr::from_ref(it).cast_mut()), SeqCst);
}

/// The board of whoever is counted for.
#[inline]
pub fn board(arena: Arena<'_>) -> &CounterBoard {
    get().map_or(arena.counters(), |listener| listener.board)
}

/// Tells whoever is counted for why that fails.
pub fn warn(arena: Arena, sentence: &str) {
    match get() {
        Some(listener) => (listener.explain)(Lent::new(sentence.as_bytes())),
        None => arena.warn(sentence),
    }
}

fn device_of(agent: u64) -> u32 {
    // SAFETY: only a thread that is in a call of the runtime's launches.
    let device = api::get().and_then(|api| unsafe { api.device_of(agent) });
    device.unwrap_or(Listener::ANY_DEVICE)
}

/// How the listener knows the `gpu` at `place`.
pub fn launched_on(place: usize, gpu: &Gpu) -> LaunchedOn {
    LaunchedOn { place: place as u32, device: device_of(gpu.agent.load(Relaxed)) }
}

/// A `kernel` has gone into a queue with no bracket. It `is_own` if the calling thread launched it.
#[cold]
pub fn note_uncounted(listener: &Listener, kernel: Option<Kernel>, is_own: bool) {
    let miss = match kernel.and_then(|kernel| listener.board.verdict(kernel.number)) {
        _ if !is_own => Miss::Unseen,
        Some(Verdict::Communicates) => Miss::Communicates,
        _ => Miss::Skipped,
    };
    threads::keeping_errno(|| (listener.missed)(device_of(kernel.map_or(0, |it| it.agent)), miss));
}

/// Kernels may have been launched that no hook saw.
pub fn note_unwatched() {
    if let Some(listener) = get() {
        (listener.missed)(Listener::ANY_DEVICE, Miss::Unseen);
    }
}
