//! A recording's life: begin, watch the recorder's lease, end.

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use latchprof_wire::{Arena, Lease, Limit, Notice, Phase};

use crate::lock::{self, Locked, lock, lock_unless_held_here};
use crate::shared::{self, Active, Withdrawn};
use crate::{
    SOURCES, calls, cuda, launch, libraries, own_imports, probes, signals, threads, watcher,
};

/// How often the hooks are checked, for libraries that load unannounced and tools that evict us.
const RESCAN_MILLISECONDS: i64 = 100;
/// How long a recorder has to take the lease of an arena that it has just put here.
const ATTACH_PATIENCE_MILLISECONDS: i64 = 5000;
/// How long a recorder has to take the lease of a launched process, which is traced meanwhile.
const LAUNCH_PATIENCE_MILLISECONDS: i64 = 30_000;
/// The last recording may have ended a moment ago, with its thread still tidying up.
const HANDOVER_MILLISECONDS: i64 = 500;
/// How long the program waits for the agent's thread to get out of its way.
const LEAVING_MILLISECONDS: i64 = 2000;

static PREPARED: AtomicBool = AtomicBool::new(false);
/// A launched process joins its recorder once.
static HAS_TRIED_TO_JOIN: AtomicBool = AtomicBool::new(false);
/// This process was forked from a launched one, and has its hooks but no arena yet.
static FORKED_WITH_HOOKS: AtomicBool = AtomicBool::new(false);
/// Events that such a process had in signal handlers, where it cannot join.
static LOST_BEFORE_JOINING: AtomicU64 = AtomicU64::new(0);
static SERVING_LAUNCHER: AtomicBool = AtomicBool::new(false);
/// The libraries that the program was linked with have run their constructors.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
/// A launched process has joined, and the agent's thread has yet to be started.
static NEEDS_WATCHER: AtomicBool = AtomicBool::new(false);
/// The agent's thread has been asked for, and is not yet known by its id.
static IS_WATCHER_STARTING: AtomicBool = AtomicBool::new(false);
static MUST_LEAVE: AtomicBool = AtomicBool::new(false);

/// Must not be called with the lock held: `fork` takes glibc's lock and ours in the other order.
fn prepare() {
    if !PREPARED.swap(true, Relaxed) {
        // SAFETY: the handlers are functions of a library that is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_forked_child)) };
    }
}

extern "C" fn before_fork() {
    lock::acquire();
    calls::set_forking(true);
}

extern "C" fn after_fork() {
    calls::set_forking(false);
    lock::release();
}

extern "C" fn in_forked_child() {
    threads::keeping_errno(|| {
        let was_recording = shared::is_active();
        shared::leave_to_parent(threads::own_hazard());
        threads::forget_all();
        watcher::forget();
        probes::in_forked_child();
        cuda::in_forked_child();
        // A sandbox that the parent stepped aside for is the child's too.
        HAS_TRIED_TO_JOIN.store(MUST_LEAVE.load(Relaxed), Relaxed);
        NEEDS_WATCHER.store(false, Relaxed);
        IS_WATCHER_STARTING.store(false, Relaxed);
        SOURCES.iter().for_each(|source| source.forget_session());
        // A child of an attached process keeps inert hooks: taking them out needs the loader's
        // lock, which another thread may have held at the fork.
        FORKED_WITH_HOOKS.fetch_or(was_recording && SERVING_LAUNCHER.load(Relaxed), Relaxed);
    });
    after_fork();
}

fn start_sources(_: &Locked, arena: Arena) {
    SOURCES.iter().for_each(|source| source.start(arena));
    arena.header().set_phase(Phase::Tracing);
}

/// Takes the hooks out. The result has to be finished, without the lock.
fn end(_: &Locked, active: Active) -> Option<Withdrawn> {
    for source in SOURCES.iter().rev() {
        source.stop(active.arena().header());
        source.forget_session();
    }
    SERVING_LAUNCHER.store(false, Relaxed);
    shared::withdraw()
}

/// The agent's thread from here on.
fn watch(active: Active) {
    let (arena, header) = (active.arena(), active.arena().header());
    let is_launched = SERVING_LAUNCHER.load(Relaxed);
    let patience =
        if is_launched { LAUNCH_PATIENCE_MILLISECONDS } else { ATTACH_PATIENCE_MILLISECONDS };
    let mut rescans_left = patience / RESCAN_MILLISECONDS;
    while !MUST_LEAVE.load(Acquire) && !threads::is_the_last() {
        libraries::wait_for_loader();
        let word = header.lease.load(Acquire);
        let is_wanted = match Lease::of(word) {
            Lease::Held => true,
            Lease::Vacant if rescans_left > 0 => {
                rescans_left -= 1;
                is_launched
            }
            Lease::Vacant | Lease::Ended => break,
        };
        if is_wanted {
            cuda::serve(arena);
            start_sources(&lock(), arena);
            probes::serve(arena);
        }
        shared::wait(
            &header.lease,
            word,
            core::time::Duration::from_millis(RESCAN_MILLISECONDS as u64),
        );
    }
    probes::end();
    cuda::end();
    let withdrawn = end(&lock(), active);
    if let Some(withdrawn) = withdrawn {
        withdrawn.finish(threads::hazards());
    }
}

/// Serves an attaching recorder on the thread that it started.
pub fn serve_attach(descriptor: c_int) {
    // SAFETY: nothing else joins or detaches this thread.
    unsafe { libc::pthread_detach(libc::pthread_self()) };
    let Some(size) = shared::size_of_arena(descriptor) else { return };
    prepare();
    let mut active = None;
    for patience in (0..HANDOVER_MILLISECONDS).rev() {
        let locked = lock();
        let Some(current) = shared::active() else {
            MUST_LEAVE.store(false, Relaxed);
            watcher::take_over();
            active = threads::prepare().and_then(|()| {
                shared::activate(descriptor, size, |arena| arena.header().set_phase(Phase::Loaded))
            });
            break;
        };
        let lease = &current.arena().header().lease;
        if patience == 0 || Lease::of(lease.load(Acquire)) == Lease::Held {
            shared::refuse(descriptor);
            break;
        }
        // A recorder that has not come by now died on its way.
        if patience == HANDOVER_MILLISECONDS / 2 {
            let _ = lease.compare_exchange(0, Lease::ABANDONED, Relaxed, Relaxed);
        }
        drop((current, locked));
        // SAFETY: no preconditions.
        unsafe { libc::usleep(1000) };
    }
    // SAFETY: the recorder made this descriptor for the agent alone.
    unsafe { libc::close(descriptor) };
    if let Some(active) = active {
        watch(active);
    }
}

/// Ends the recording of this process, and returns once the agent's thread has gone.
#[cold]
pub fn step_aside() {
    let is_there = || IS_WATCHER_STARTING.load(Acquire) || watcher::exists();
    // The child of a `vfork` shares the agent's memory, but has no thread of the agent's.
    if watcher::is_this_thread() || shared::is_active() && !is_there() {
        return;
    }
    HAS_TRIED_TO_JOIN.store(true, Relaxed);
    FORKED_WITH_HOOKS.store(false, Relaxed);
    MUST_LEAVE.store(true, Release);
    for _ in (0..LEAVING_MILLISECONDS).take_while(|_| is_there()) {
        if let Some(active) = shared::active() {
            active.arena().header().raise(Notice::SteppedAside);
            shared::wake(&active.arena().header().lease);
        }
        // SAFETY: no preconditions.
        unsafe { libc::usleep(1000) };
    }
}

/// Hooks a new library. A launched process stays untouched until it loads one worth tracing.
pub fn library_loaded() {
    if !shared::is_active() && (HAS_TRIED_TO_JOIN.load(Relaxed) || !launch::has_recorder()) {
        return;
    }
    prepare();
    let Some(locked) = lock_unless_held_here() else { return };
    if !libraries::changed() {
        return;
    }
    libraries::note_relocated();
    match shared::active() {
        Some(active) => restart(&locked, active.arena()),
        None if SOURCES.iter().any(|source| source.is_present()) => join_launcher(&locked),
        None => {}
    }
}

/// Whether [`program_starts`] has yet to be called, and matters.
pub fn awaits_start() -> bool {
    !HAS_STARTED.load(Relaxed) && own_imports::has_own_allocator() && launch::has_recorder()
}

/// The program's own code is about to run, so its allocator is ready for the agent's thread.
pub fn program_starts() {
    HAS_STARTED.store(true, Relaxed);
    if NEEDS_WATCHER.load(Relaxed)
        && let Some(locked) = lock_unless_held_here()
    {
        start_watcher(&locked);
    }
}

fn restart(locked: &Locked, arena: Arena) {
    if arena.header().phase() == Phase::Tracing {
        start_sources(locked, arena);
    }
}

/// For a hook that has learnt something which another source needs.
pub fn restart_sources() {
    threads::keeping_errno(|| {
        if let Some(locked) = lock_unless_held_here()
            && let Some(active) = shared::active()
        {
            restart(&locked, active.arena());
        }
    });
}

/// Whether [`is_recording`] may have to join.
#[inline]
pub fn is_forked_with_hooks() -> bool {
    FORKED_WITH_HOOKS.load(Relaxed)
}

/// For a hook with something to report. A forked child gets its own arena at the first such time.
#[inline]
pub fn is_recording() -> bool {
    shared::is_active() || is_forked_with_hooks() && resume_after_fork()
}

#[cold]
fn resume_after_fork() -> bool {
    threads::keeping_errno(|| {
        // The handler may have interrupted `malloc` or the loader, and joining needs both.
        if signals::is_in_handler() {
            LOST_BEFORE_JOINING.fetch_add(1, Relaxed);
            return;
        }
        let Some(locked) = lock_unless_held_here() else { return };
        if !shared::is_active() {
            join_launcher(&locked);
        }
        FORKED_WITH_HOOKS.store(false, Relaxed);
        shared::count_over(Limit::SignalHandler, LOST_BEFORE_JOINING.swap(0, Relaxed));
    });
    shared::is_active()
}

/// For a library that calls the agent by itself, in a process that may not have joined yet.
pub fn join() -> Option<Active> {
    program_starts();
    if !shared::is_active() && launch::has_recorder() {
        prepare();
        let locked = lock_unless_held_here()?;
        if !shared::is_active() {
            join_launcher(&locked);
        }
    }
    shared::active()
}

fn join_launcher(locked: &Locked) {
    if HAS_TRIED_TO_JOIN.swap(true, Relaxed) {
        return;
    }
    let Some(active) = threads::prepare().and_then(|()| launch::join()) else { return };
    SERVING_LAUNCHER.store(true, Relaxed);
    start_sources(locked, active.arena());
    drop(active);
    NEEDS_WATCHER.store(true, Relaxed);
    if HAS_STARTED.load(Relaxed) || !own_imports::has_own_allocator() {
        start_watcher(locked);
    }
}

fn start_watcher(locked: &Locked) {
    extern "C" fn run(_: *mut c_void) -> *mut c_void {
        watcher::take_over();
        IS_WATCHER_STARTING.store(false, Release);
        if let Some(active) = shared::active() {
            watch(active);
        }
        ptr::null_mut()
    }
    if !NEEDS_WATCHER.swap(false, Relaxed) {
        return;
    }
    IS_WATCHER_STARTING.store(true, Relaxed);
    if !watcher::spawn(run) {
        IS_WATCHER_STARTING.store(false, Relaxed);
        if let Some(withdrawn) = shared::active().and_then(|active| end(locked, active)) {
            withdrawn.finish(threads::hazards());
        }
    }
}
