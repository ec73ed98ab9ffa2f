//! A recording's life: begin, watch the recorder's lease, end.

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use core::time::Duration;

use latchprof_wire::{Arena, Lease, Limit, Phase, futex};

use crate::lock::{AGENT_LOCK, Guard};
use crate::recording::{self, Recording, Withdrawn};
use crate::writer::{self, Writer};
use crate::{launch, libraries, own_imports, signals, source, stalls, threads, watcher};

/// How often the hooks are checked, for libraries that load unannounced and tools that evict us.
const RESCAN_EVERY: Duration = Duration::from_millis(100);
/// How many rescans a recorder has to take the lease of an arena that it has just put here.
const RESCANS_FOR_ATTACH: u32 = 50;
/// How many rescans a recorder has to take the lease of a launched process, which is traced meanwhile.
const RESCANS_FOR_LAUNCH: u32 = 300;
/// The last recording may have ended a moment ago, with its thread still tidying up.
const HANDOVER_MILLISECONDS: i64 = 500;
/// The agent's own recording gives way once its last counts are in.
const GIVING_WAY_TIMEOUT: Duration = Duration::from_millis(1500);
/// How long the program waits for the agent's thread to get out of its way.
const LEAVING_TIMEOUT: Duration = Duration::from_secs(2);

const STEPPED_ASIDE: &str = "The program entered a namespace or a seccomp sandbox, which the agent's \
    thread would have spoiled. So the agent left, and calls and GPU work after that are missing.";

/// The handle of the thread that is in `fork`, or 0.
static FORKING: AtomicU64 = AtomicU64::new(0);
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
/// How many recorders are waiting to begin, so that the agent must not begin a recording of its own.
static ARRIVING: AtomicU32 = AtomicU32::new(0);

/// Registers the handlers of `fork`. Not under the agent's lock, which `fork` takes after glibc's.
fn prepare() {
    if !PREPARED.swap(true, Relaxed) {
        // SAFETY: the handlers are functions of a library that is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_forked_child)) };
    }
}

extern "C" fn before_fork() {
    core::mem::forget(AGENT_LOCK.lock());
    FORKING.store(threads::handle(), Relaxed);
    recording::current().inspect(|it| it.arena().functions().has_forked.store(1, Relaxed));
}

extern "C" fn after_fork() {
    FORKING.store(0, Relaxed);
    // SAFETY: this thread forgot its guard before the fork.
    unsafe { AGENT_LOCK.force_unlock() };
}

/// Whether this thread is in `fork`. In the child, other libraries' handlers run before the agent's,
/// and their calls must not be written to the parent's ring.
#[inline]
pub fn is_forking() -> bool {
    let forking = FORKING.load(Relaxed);
    forking != 0 && forking == threads::handle()
}

extern "C" fn in_forked_child() {
    threads::keeping_errno(|| {
        let was_recording = recording::is_active();
        recording::leave_to_parent(Writer::claimed().map(|writer| &writer.hazard));
        writer::forget_all();
        watcher::forget();
        stalls::renew();
        // A sandbox that the parent stepped aside for is the child's too.
        HAS_TRIED_TO_JOIN.store(MUST_LEAVE.load(Relaxed), Relaxed);
        NEEDS_WATCHER.store(false, Relaxed);
        IS_WATCHER_STARTING.store(false, Relaxed);
        ARRIVING.store(0, Relaxed);
        for source in source::all() {
            source.in_forked_child();
            source.reset();
        }
        // A child of an attached process keeps inert hooks: taking them out needs the loader's
        // lock, which another thread may have held at the fork.
        FORKED_WITH_HOOKS.fetch_or(was_recording && SERVING_LAUNCHER.load(Relaxed), Relaxed);
    });
    after_fork();
}

fn start_sources(_: &Guard, arena: Arena) {
    source::all().for_each(|source| source.start(arena));
    arena.header().set_phase(Phase::Tracing);
}

/// Starts the sources from a thread of the program's, unless the recorder has yet to come.
fn start_sources_again(locked: &Guard, arena: Arena) {
    if arena.header().phase() == Phase::Tracing {
        start_sources(locked, arena);
    }
}

/// Takes the hooks out. The result has to be finished, without the lock.
fn end(_: &Guard, recording: Recording) -> Option<Withdrawn> {
    for source in source::all().rev() {
        source.stop(recording.arena());
        source.reset();
    }
    stalls::renew();
    SERVING_LAUNCHER.store(false, Relaxed);
    recording::withdraw()
}

/// Runs the agent's thread until the recording has ended.
fn watch(recording: Recording) {
    let arena = recording.arena();
    let header = arena.header();
    let is_launched = SERVING_LAUNCHER.load(Relaxed);
    let mut rescans_left = if is_launched { RESCANS_FOR_LAUNCH } else { RESCANS_FOR_ATTACH };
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
            source::all().for_each(|source| source.poll(arena));
            start_sources(&AGENT_LOCK.lock(), arena);
            match source::is_only_counting() {
                true => writer::discard_events(arena),
                false => writer::map_ahead(arena),
            }
        }
        futex::wait(&header.lease, word, RESCAN_EVERY);
    }
    source::all().rev().for_each(|source| source.finish());
    let withdrawn = end(&AGENT_LOCK.lock(), recording);
    if let Some(withdrawn) = withdrawn {
        withdrawn.finish(writer::hazards());
    }
}

/// Serves an attaching recorder on the thread that it started.
pub fn serve_attach(descriptor: c_int) {
    // SAFETY: nothing else joins or detaches this thread.
    unsafe { libc::pthread_detach(libc::pthread_self()) };
    let Some(size) = recording::size_of_arena(descriptor) else { return };
    prepare();
    ARRIVING.fetch_add(1, Relaxed);
    end_own_recording();
    let mut recording = None;
    for milliseconds_left in (0..HANDOVER_MILLISECONDS).rev() {
        let locked = AGENT_LOCK.lock();
        let Some(current) = recording::current() else {
            MUST_LEAVE.store(false, Relaxed);
            watcher::take_over();
            source::set_only_counting(false);
            if writer::prepare() {
                let greet = |arena: Arena| arena.header().set_phase(Phase::Loaded);
                recording = recording::activate(descriptor, size, greet);
            }
            break;
        };
        let lease = &current.arena().header().lease;
        if milliseconds_left == 0 || Lease::of(lease.load(Acquire)) == Lease::Held {
            recording::refuse(descriptor);
            break;
        }
        // A recorder that has not come by now died on its way.
        if milliseconds_left == HANDOVER_MILLISECONDS / 2 {
            let _ = lease.compare_exchange(0, Lease::ABANDONED, Relaxed, Relaxed);
        }
        drop((current, locked));
        threads::sleep(Duration::from_millis(1));
    }
    ARRIVING.fetch_sub(1, Relaxed);
    // SAFETY: the recorder made this descriptor for the agent alone.
    unsafe { libc::close(descriptor) };
    if let Some(recording) = recording {
        watch(recording);
    }
}

/// Ends the recording that the agent has begun by itself, if there is one.
fn end_own_recording() {
    threads::poll_until(GIVING_WAY_TIMEOUT, Duration::from_millis(1), || {
        let _locked = AGENT_LOCK.lock();
        let Some(own) = recording::current().filter(|_| source::is_only_counting()) else {
            return true;
        };
        let lease = &own.arena().header().lease;
        lease.store(Lease::ABANDONED, Release);
        futex::wake(lease);
        false
    });
}

/// Shows `prepare_for` the arena of the recording in progress, and then starts the sources again. If no
/// recorder is there or on its way, it first begins a recording of the agent's own.
pub fn with_any_recording<T>(prepare_for: impl FnOnce(Arena) -> T) -> Option<T> {
    prepare();
    libraries::wait_for_loader();
    drop(join());
    let locked = AGENT_LOCK.lock_unless_held_here()?;
    if let Some(recording) = recording::current() {
        let result = prepare_for(recording.arena());
        start_sources_again(&locked, recording.arena());
        return Some(result);
    }
    if MUST_LEAVE.load(Acquire) || ARRIVING.load(Relaxed) != 0 || !writer::prepare() {
        return None;
    }
    source::set_only_counting(true);
    let recording = launch::begin_alone()?;
    let result = prepare_for(recording.arena());
    start_sources(&locked, recording.arena());
    drop(recording);
    NEEDS_WATCHER.store(true, Relaxed);
    start_watcher(&locked);
    Some(result)
}

/// Ends the recording of this process, and returns once the agent's thread has gone.
#[cold]
pub fn step_aside() {
    let is_there = || IS_WATCHER_STARTING.load(Acquire) || watcher::exists();
    // The child of a `vfork` shares the agent's memory, but has no thread of the agent's.
    if watcher::tid() == threads::tid() || recording::is_active() && !is_there() {
        return;
    }
    HAS_TRIED_TO_JOIN.store(true, Relaxed);
    FORKED_WITH_HOOKS.store(false, Relaxed);
    MUST_LEAVE.store(true, Release);
    threads::poll_until(LEAVING_TIMEOUT, Duration::from_millis(1), || {
        if let Some(recording) = recording::current() {
            recording.arena().warn(STEPPED_ASIDE);
            futex::wake(&recording.arena().header().lease);
        }
        !is_there()
    });
}

/// Hooks a new library. A launched process stays untouched until it loads one worth tracing.
pub fn library_loaded() {
    if !recording::is_active() && (HAS_TRIED_TO_JOIN.load(Relaxed) || !launch::has_recorder()) {
        return;
    }
    prepare();
    let Some(locked) = AGENT_LOCK.lock_unless_held_here() else { return };
    if !libraries::changed() {
        return;
    }
    libraries::note_relocated();
    match recording::current() {
        Some(recording) => start_sources_again(&locked, recording.arena()),
        None if source::all().any(|source| source.is_present()) => join_launcher(&locked),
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
        && let Some(locked) = AGENT_LOCK.lock_unless_held_here()
    {
        start_watcher(&locked);
    }
}

/// Starts the sources again, for a hook that has learnt something which another source needs.
pub fn restart_sources() {
    threads::keeping_errno(|| {
        if let Some(locked) = AGENT_LOCK.lock_unless_held_here()
            && let Some(recording) = recording::current()
        {
            start_sources_again(&locked, recording.arena());
        }
    });
}

/// Whether the recorder has launched this process, or an ancestor of it.
pub fn is_launched() -> bool {
    SERVING_LAUNCHER.load(Relaxed)
}

/// Whether [`is_recording`] may have to join.
#[inline]
pub fn is_forked_with_hooks() -> bool {
    FORKED_WITH_HOOKS.load(Relaxed)
}

/// Whether a hook has anywhere to report to. A forked child gets its own arena when it first asks.
#[inline]
pub fn is_recording() -> bool {
    recording::is_active() || is_forked_with_hooks() && resume_after_fork()
}

/// This thread's writer, for a hook with something to report, unless nothing is being recorded.
pub fn writer() -> Option<&'static Writer> {
    if is_recording() { Writer::current() } else { None }
}

#[cold]
fn resume_after_fork() -> bool {
    threads::keeping_errno(|| {
        // The handler may have interrupted `malloc` or the loader, and joining needs both.
        if signals::is_in_handler() {
            LOST_BEFORE_JOINING.fetch_add(1, Relaxed);
            return;
        }
        let Some(locked) = AGENT_LOCK.lock_unless_held_here() else { return };
        if !recording::is_active() {
            join_launcher(&locked);
        }
        FORKED_WITH_HOOKS.store(false, Relaxed);
        recording::count_over(Limit::SignalHandler, LOST_BEFORE_JOINING.swap(0, Relaxed));
    });
    recording::is_active()
}

/// Joins the recorder if need be, for a library that calls the agent by itself.
pub fn join() -> Option<Recording> {
    program_starts();
    if !recording::is_active() && launch::has_recorder() {
        prepare();
        let locked = AGENT_LOCK.lock_unless_held_here()?;
        if !recording::is_active() {
            join_launcher(&locked);
        }
    }
    recording::current()
}

fn join_launcher(locked: &Guard) {
    if HAS_TRIED_TO_JOIN.swap(true, Relaxed) || !writer::prepare() {
        return;
    }
    source::set_only_counting(false);
    let Some(recording) = launch::join() else { return };
    SERVING_LAUNCHER.store(true, Relaxed);
    start_sources(locked, recording.arena());
    drop(recording);
    NEEDS_WATCHER.store(true, Relaxed);
    if HAS_STARTED.load(Relaxed) || !own_imports::has_own_allocator() {
        start_watcher(locked);
    }
}

fn start_watcher(locked: &Guard) {
    extern "C" fn run(_: *mut c_void) -> *mut c_void {
        watcher::take_over();
        IS_WATCHER_STARTING.store(false, Release);
        if let Some(recording) = recording::current() {
            watch(recording);
        }
        ptr::null_mut()
    }
    if !NEEDS_WATCHER.swap(false, Relaxed) {
        return;
    }
    IS_WATCHER_STARTING.store(true, Relaxed);
    if !watcher::spawn(run) {
        IS_WATCHER_STARTING.store(false, Relaxed);
        if let Some(withdrawn) = recording::current().and_then(|recording| end(locked, recording)) {
            withdrawn.finish(writer::hazards());
        }
    }
}
