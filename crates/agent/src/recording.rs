//! The arena's place in the target, from the beginning of a recording until no hook can be using it.

use core::ffi::c_int;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use latchprof_wire::{Arena, ArenaSize, Header, Limit, Phase};
use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED};

use crate::hazard::{Hazard, Hold, Published, Refusal};
use crate::threads;

const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;
/// An arena begins on a page, so the lowest bit of its published address is free to give its size.
const IS_SMALL: usize = 1;
/// How long the end of a recording waits for hooks that are still running.
const HOOK_TIMEOUT: Duration = Duration::from_secs(1);

// SAFETY: it is atomic integers, and zeros mean that nothing is published.
static PUBLISHED: Published = unsafe { core::mem::zeroed() };

#[inline(always)]
fn base_and_size(published: usize) -> (*mut u8, ArenaSize) {
    let size = if published & IS_SMALL == 0 { ArenaSize::Full } else { ArenaSize::Small };
    (ptr::with_exposed_provenance_mut(published & !IS_SMALL), size)
}

/// # Safety
/// `published` came from [`PUBLISHED`], is not 0, and its arena stays mapped for `'a`.
#[inline(always)]
unsafe fn arena_at<'a>(published: usize) -> Arena<'a> {
    let (base, size) = base_and_size(published);
    // SAFETY: the caller vouches for it, and `activate` publishes only whole arenas.
    unsafe { Arena::at(NonNull::new_unchecked(base), size) }
}

/// Whether a recording is in progress, which may change at once.
#[inline]
pub fn is_active() -> bool {
    PUBLISHED.is_some()
}

/// Keeps a recording's arena mapped.
pub struct Recording(Hold<'static>);

impl Recording {
    /// The recording's arena.
    pub fn arena(&self) -> Arena<'_> {
        // SAFETY: the hold keeps it mapped.
        unsafe { arena_at(self.0.address) }
    }
}

/// The recording in progress. Hooks that run often use [`with_hazard`], which is quicker.
pub fn current() -> Option<Recording> {
    PUBLISHED.hold().map(Recording)
}

/// Runs `work` on the arena, for the thread that owns `hazard`. A signal handler that interrupts it
/// is kept out, so that the thread's ring has one writer, and its event is counted as lost. So is
/// a call that the agent makes itself kept out, while the thread `is_muted`, but nothing is lost then.
#[inline(always)]
pub fn with_hazard<T>(
    hazard: &Hazard,
    is_muted: &AtomicBool,
    work: impl FnOnce(Arena) -> T,
) -> Option<T> {
    match hazard.protect(&PUBLISHED) {
        // SAFETY: the hazard pointer keeps it mapped until `protected` is dropped, after the work.
        Ok(protected) => Some(work(unsafe { arena_at(protected.address) })),
        Err(Refusal::Nested) => {
            count_over(Limit::SignalHandler, (!is_muted.load(Relaxed)).into());
            None
        }
        Err(Refusal::Withdrawn) => None,
    }
}

/// Like [`with_hazard`], but a `hazard` pointer that is in use is not counted as a loss.
#[inline(always)]
pub fn with_free_hazard<T>(hazard: &Hazard, work: impl FnOnce(Arena) -> T) -> Option<T> {
    let protected = hazard.protect(&PUBLISHED).ok()?;
    // SAFETY: the hazard pointer keeps it mapped until `protected` is dropped, after the work.
    Some(work(unsafe { arena_at(protected.address) }))
}

/// Counts events that reached no ring.
#[cold]
pub fn count_lost(events: u64) {
    if let Some(recording) = current() {
        recording.arena().header().lost.fetch_add(events, Relaxed);
    }
}

/// Counts events that a limit kept out of the rings.
#[cold]
pub fn count_over(limit: Limit, events: u64) {
    if let Some(recording) = current() {
        recording.arena().header().over_limit(limit).fetch_add(events, Relaxed);
    }
}

/// The size of the arena behind `descriptor`. A program that is starting may have closed it, and
/// given the number to a file of its own.
pub fn size_of_arena(descriptor: c_int) -> Option<ArenaSize> {
    const SEALS: c_int = libc::F_SEAL_SEAL | libc::F_SEAL_SHRINK | libc::F_SEAL_GROW;
    // SAFETY: it only asks, whatever the descriptor is.
    let seals = unsafe { libc::fcntl(descriptor, libc::F_GET_SEALS) };
    if seals < 0 || seals & (SEALS | libc::F_SEAL_WRITE) != SEALS {
        return None;
    }
    // SAFETY: it takes no pointer, and nothing reads an arena through its descriptor.
    ArenaSize::of(unsafe { libc::lseek(descriptor, 0, libc::SEEK_END) } as u64)
}

/// Maps the arena behind `descriptor`, lets `prepare` write to it, and then lets hooks use it.
pub fn activate(
    descriptor: c_int,
    size: ArenaSize,
    prepare: impl FnOnce(Arena),
) -> Option<Recording> {
    let bytes = size.bytes();
    // SAFETY: the mapping is new, and is the agent's alone until it is published.
    unsafe {
        // Mapped without access first: after `mlockall` the kernel would fill all of it at once.
        let base = crate::mapping::map(bytes, libc::PROT_NONE, MAP_SHARED, descriptor, 0);
        if base == MAP_FAILED {
            return None;
        }
        libc::munlock(base, bytes);
        libc::madvise(base, bytes, libc::MADV_DONTDUMP);
        if libc::mprotect(base, bytes, READ_WRITE) != 0 {
            libc::munmap(base, bytes);
            return None;
        }
        let published =
            base.expose_provenance() | if size == ArenaSize::Small { IS_SMALL } else { 0 };
        prepare(arena_at(published));
        PUBLISHED.publish(published);
    }
    current()
}

/// An arena that no new hook can get, and that is still mapped.
pub struct Withdrawn(usize);

/// Stops hooks from getting the arena, if there is one.
pub fn withdraw() -> Option<Withdrawn> {
    Some(PUBLISHED.withdraw()).filter(|&published| published != 0).map(Withdrawn)
}

impl Withdrawn {
    /// Waits for the hooks that are using it, tells the recorder that all is written, and unmaps it.
    pub fn finish<'a>(self, hazards: impl Iterator<Item = &'a Hazard> + Clone) {
        fence_every_thread();
        let is_free = threads::poll_until(HOOK_TIMEOUT, Duration::from_millis(1), || {
            !PUBLISHED.is_in_use(self.0, hazards.clone())
        });
        // SAFETY: only `release`, below, unmaps it.
        unsafe { arena_at(self.0) }.header().set_phase(Phase::Finished);
        self.release(is_free);
    }

    /// A hook that is stuck keeps the range for good. It gets private zeros, where it harms nothing.
    fn release(self, is_free: bool) {
        let (base, size) = base_and_size(self.0);
        let zeros = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
        // SAFETY: the range is the agent's own, and it is unmapped only if no thread can use it.
        unsafe {
            if is_free {
                libc::munmap(base.cast(), size.bytes());
            } else {
                libc::mmap(base.cast(), size.bytes(), READ_WRITE, zeros, -1, 0);
            }
        }
    }
}

/// Gives up the arena in a forked child, which must not write to it. `hazard` is that of its one
/// thread, which may have forked in a signal handler that interrupted a hook.
pub fn leave_to_parent(hazard: Option<&Hazard>) {
    let withdrawn = withdraw();
    // The agent's thread always has a hold. Any other may be this thread's.
    let may_be_held = PUBLISHED.forget_holders() > 1;
    if let Some(withdrawn) = withdrawn {
        let is_free = !may_be_held && !PUBLISHED.is_in_use(withdrawn.0, hazard.into_iter());
        withdrawn.release(is_free);
    }
}

/// Makes every thread's hazard pointer visible to this one.
fn fence_every_thread() {
    // SAFETY: the call takes no pointer.
    let membarrier = |command: c_int| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) };
    let is_done = membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0
        && membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0;
    if !is_done {
        // A sandbox may forbid the call. A processor keeps a store to itself for microseconds.
        threads::sleep(Duration::from_millis(10));
    }
}

/// Answers a second recorder without disturbing the first.
pub fn refuse(descriptor: c_int) {
    let bytes = size_of::<Header>();
    // SAFETY: the mapping is new, is as large as a header, and is not used after it is unmapped.
    unsafe {
        let header = crate::mapping::map(bytes, READ_WRITE, MAP_SHARED, descriptor, 0);
        if header != MAP_FAILED {
            (*header.cast::<Header>()).set_phase(Phase::Busy);
            libc::munmap(header, bytes);
        }
    }
}
