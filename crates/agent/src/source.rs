//! What a source of events has to provide. The session knows sources only through this.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use latchprof_wire::Arena;

use crate::hook::Hook;

/// One origin of events. The methods are in the order of a recording's life, and all are optional.
///
/// A method that runs under the agent's lock must not wait for the loader or for a thread of the
/// program's. Work that may, such as any call of a GPU runtime, belongs in `poll` and `finish`.
pub trait Source: Sync {
    /// Whether the process has loaded something for this source to trace. A launched process is
    /// left untouched until some source says so. It runs under the agent's lock.
    fn is_present(&self) -> bool {
        false
    }

    /// Whether counting for the program's own regions needs this source, where there is no recorder.
    fn serves_counting(&self) -> bool {
        false
    }

    /// The functions to intercept, in every library that imports or exports them.
    fn hooks(&self) -> &'static [Hook] {
        &[]
    }

    /// Functions to observe where they are imported. Unlike hooks, they can be traced as well, and
    /// are no reason to enter a process.
    fn observed(&self) -> &'static [Hook] {
        &[]
    }

    /// Runs on the agent's thread without the lock, ten times a second and whenever that thread is
    /// woken. After an attach, it first runs before `start`.
    fn poll(&self, _arena: Arena) {}

    /// Hooks what is loaded and not yet hooked. It runs under the agent's lock, on any thread,
    /// after each `poll` and each load of a library.
    fn start(&self, _arena: Arena) {}

    /// Runs on a thread of the program's that has just waited for the GPU, and may be killed the next
    /// moment. It holds no lock.
    fn after_wait(&self) {}

    /// The driver's node for a GPU, if this source can tell. It runs in a call of a GPU's runtime.
    fn node_of(&self, _gpu: WhichGpu) -> Option<u32> {
        None
    }

    /// Runs on the agent's thread without the lock as the recording ends, while events can be sent.
    fn finish(&self) {}

    /// Takes out what `start` put in. It runs under the agent's lock.
    fn stop(&self, _arena: Arena) {}

    /// Repairs what the parent's other threads were using. It runs in a forked child, before `reset`.
    fn in_forked_child(&self) {}

    /// Forgets the recording, after `stop` or in a forked child, which keeps its hooks.
    fn reset(&self) {}
}

/// A way to name a GPU.
#[derive(Clone, Copy)]
pub enum WhichGpu {
    /// The one whose memory has this address.
    Holding(u64),
    /// The one with this PCI domain, bus and device.
    AtPci([u32; 3]),
}

type Sources = &'static [&'static dyn Source];

static SOURCES: AtomicPtr<Sources> = AtomicPtr::new(ptr::null_mut());

static IS_ONLY_COUNTING: AtomicBool = AtomicBool::new(false);

/// Chooses whether the next recording has only the sources that [serve counting](Source::serves_counting).
pub fn set_only_counting(is_only_counting: bool) {
    IS_ONLY_COUNTING.store(is_only_counting, Relaxed);
}

/// Whether the recording is the agent's own, which has no recorder.
pub fn is_only_counting() -> bool {
    IS_ONLY_COUNTING.load(Relaxed)
}

/// Makes `sources` those of the agent. Its entry points do this before anything else.
pub fn register(sources: &'static Sources) {
    SOURCES.store(ptr::from_ref(sources).cast_mut(), Release);
}

/// The sources, in the order in which they start.
pub fn all() -> impl DoubleEndedIterator<Item = &'static dyn Source> {
    // SAFETY: the pointer is null, or the static reference that was registered.
    let sources = unsafe { SOURCES.load(Acquire).as_ref() }.copied().unwrap_or_default();
    let has_all = !is_only_counting();
    sources.iter().copied().filter(move |source| has_all || source.serves_counting())
}

/// The driver's node for `gpu`, from whichever source knows it.
pub fn node_of(gpu: WhichGpu) -> Option<u32> {
    all().find_map(|source| source.node_of(gpu))
}

/// The functions that any source observes.
pub fn observed() -> impl Iterator<Item = &'static Hook> {
    all().flat_map(|source| source.observed())
}

/// The hooks of all sources.
pub fn hooks() -> impl Iterator<Item = &'static Hook> {
    all().flat_map(|source| source.hooks())
}
