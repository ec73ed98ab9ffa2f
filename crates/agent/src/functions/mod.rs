//! Probes in CPU functions, by jumps that the recorder has worked out. `docs/probes.md` says how.

mod code;
mod hits;
mod orders;
mod pages;
mod plain_hits;
mod side_stack;
mod stubs;
mod table;

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};
use core::time::Duration;

use latchprof_wire::functions::FunctionBoard;
use latchprof_wire::{Arena, Lease, futex};

use crate::lock::{AGENT_LOCK, Lock};
use crate::source::Source;
use crate::stalls::RecorderWait;
use crate::{launch, libraries, recording, session, threads};

const STEP: Duration = Duration::from_millis(2);
/// The recorder's heart beats at least this often.
const BEAT_NS: u64 = 5_000_000;
/// A recorder that is silent for this long is stopped. Counts are wrong without it, so it gets more time than others.
const PATIENCE_NS: u64 = 2_000_000_000;
/// Even a recorder that is working is not awaited for longer.
const LONGEST_WAIT_NS: u64 = 20_000_000_000;

/// How many libraries had come and gone when the recorder was last told, and one more.
static ANNOUNCED: AtomicU64 = AtomicU64::new(0);
/// Whether the program has given up waiting for the recorder.
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);
/// Held by a thread of the program's while it waits for probes.
static AWAITING: Lock<()> = Lock::new(());
/// The thread that waits for probes. Its calls meanwhile are the agent's.
static AWAITER: AtomicU64 = AtomicU64::new(0);

/// The source of the hits of probed functions.
pub struct Functions;

fn board(arena: Arena<'_>) -> Option<&FunctionBoard> {
    Some(arena.functions()).filter(|board| board.is_wanted.load(Acquire) == 1)
}

/// Tells the recorder if libraries have come or gone, and returns whether some have.
fn announce_loads(board: &FunctionBoard) -> bool {
    let unloads = libraries::unloads();
    let changes = libraries::loads() + unloads + 1;
    let is_new = ANNOUNCED.swap(changes, Relaxed) != changes;
    if is_new {
        board.unloads.store(unloads as u32, Relaxed);
        board.loads.fetch_add(1, Release);
        futex::wake(&board.loads);
    }
    is_new
}

/// Holds this thread until the libraries that are loaded have their probes. It carries the recorder's
/// orders out itself, since the agent's thread may be waiting for the loader, or not have started.
pub fn await_probes() {
    let Some(recording) = recording::current() else { return };
    let Some(board) = board(recording.arena()) else { return };
    let Some(_awaiting) = AWAITING.lock_unless_held_here() else { return };
    AWAITER.store(threads::handle(), Relaxed);
    if let Some(_locked) = AGENT_LOCK.lock_unless_held_here() {
        announce_loads(board);
    }
    let (began_ns, loads) = (threads::boot_time_ns(), board.loads.load(Relaxed));
    let (mut wait, mut beat, mut beat_ns) =
        (RecorderWait::begin(), board.heartbeat.load(Relaxed), began_ns);
    while let news = board.news.load(Acquire)
        && loads.wrapping_sub(board.loads_seen.load(Acquire)) as i32 > 0
        && Lease::of(recording.arena().header().lease.load(Acquire)) != Lease::Ended
        && board.is_wanted.load(Relaxed) == 1
    {
        let (now_ns, latest) = (threads::boot_time_ns(), board.heartbeat.load(Relaxed));
        let beats = latest.wrapping_sub(core::mem::replace(&mut beat, latest));
        beat_ns = if beats > 0 { now_ns } else { beat_ns };
        let may_go_on = match board.is_awaited.load(Relaxed) {
            0 => wait.may_go_on(u64::from(beats) * BEAT_NS),
            _ => now_ns - beat_ns < PATIENCE_NS,
        };
        if !may_go_on || now_ns - began_ns > LONGEST_WAIT_NS || HAS_GIVEN_UP.load(Relaxed) {
            HAS_GIVEN_UP.store(true, Relaxed);
            board.was_late.store(1, Relaxed);
            break;
        }
        if let Some(locked) = AGENT_LOCK.lock_unless_held_here() {
            orders::carry_out(&locked, board);
        }
        futex::wait(&board.news, news, STEP);
    }
    AWAITER.store(0, Relaxed);
}

impl Source for Functions {
    fn is_present(&self) -> bool {
        launch::wants_function_probes()
    }

    fn poll(&self, arena: Arena) {
        if let Some(board) = board(arena).filter(|board| board.entry.load(Relaxed) != 0) {
            let locked = AGENT_LOCK.lock();
            announce_loads(board);
            orders::carry_out(&locked, board);
        }
    }

    fn start(&self, arena: Arena) {
        if let Some(board) = board(arena).filter(|board| board.entry.load(Relaxed) == 0) {
            // A process that was forked during another recording has that one's jumps.
            if !session::is_launched() {
                orders::take_all_out();
            }
            table::describe(board);
            stubs::describe(board);
            announce_loads(board);
        }
    }

    fn stop(&self, _: Arena) {
        table::outdate();
        orders::take_all_out();
    }

    fn in_forked_child(&self) {
        // SAFETY: the child has one thread, and nothing forks while it holds this lock.
        unsafe { AWAITING.force_unlock() };
        AWAITER.store(0, Relaxed);
        side_stack::in_forked_child();
        hits::NEEDS_PROBES.store(true, Relaxed);
    }

    fn reset(&self) {
        table::outdate();
        ANNOUNCED.store(0, Relaxed);
        HAS_GIVEN_UP.store(false, Relaxed);
    }
}
