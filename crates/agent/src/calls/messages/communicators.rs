//! Describing each communicator to the recorder, once for each thread that uses it.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_wire::Event;
use latchprof_wire::message::{Members, MessageEvent};

use super::frees;
use super::library::{Mpi, Query};
use crate::threads;
use crate::writer::Output;

const REMEMBERED: usize = 64;
/// How many ranks are translated at a time, on the stack.
const BATCH: usize = 128;
/// Open MPI compares each member with each rank of the job. More pairs than this would stall the
/// thread for a noticeable time, so such a communicator's members stay unknown.
const MAX_PAIRS: u64 = 1 << 26;

/// Counts the frees of the handles that share a slot. A freed handle may come back as another
/// communicator.
static GENERATIONS: [AtomicU32; REMEMBERED] = [const { AtomicU32::new(0) }; _];

#[inline]
fn slot_of(handle: u64) -> usize {
    frees::hash(handle) % REMEMBERED
}

/// Makes every thread describe `handle` again.
pub fn forget(handle: u64) {
    GENERATIONS.get(slot_of(handle)).map(|cell| cell.fetch_add(1, Relaxed));
}

/// Makes every thread describe all its communicators again.
pub fn forget_all() {
    GENERATIONS.iter().for_each(|cell| _ = cell.fetch_add(1, Relaxed));
}

/// What the agent needs of a communicator.
#[derive(Clone, Copy)]
pub struct Communicator {
    pub handle: u64,
    /// 0 for one whose calls are not read, such as an intercommunicator.
    pub size: u32,
    pub rank: u32,
    generation: u32,
}

/// The communicators that one thread has described. Zeros are an empty list.
pub struct Described([Communicator; REMEMBERED]);

impl Described {
    /// The communicator with this handle. If it is new and `may_ask`, it is described first. Without
    /// an `mpi`, it is NCCL's.
    ///
    /// # Safety
    /// A call on it has just succeeded on this thread. If `may_ask`, it has not been freed since.
    #[inline]
    pub unsafe fn get(
        &mut self,
        handle: u64,
        mpi: Option<Mpi>,
        may_ask: bool,
        out: Output,
    ) -> Option<Communicator> {
        let slot = slot_of(handle);
        let (known, generation) = (self.0.get_mut(slot)?, GENERATIONS.get(slot)?.load(Relaxed));
        if known.handle != handle || known.generation != generation {
            // SAFETY: the caller vouches for the handle.
            let describe = || unsafe { describe(handle, mpi, out) };
            if !may_ask {
                out.count_lost();
                return None;
            }
            let (size, rank) = threads::keeping_errno(describe)?;
            *known = Communicator { handle, size, rank, generation };
        }
        Some(*known).filter(|known| known.size > 0)
    }
}

/// Returns the size and this process's rank, or `None` if the recorder could not be told.
///
/// # Safety
/// As for [`Described::get`].
#[cold]
#[inline(never)]
unsafe fn describe(communicator: u64, mpi: Option<Mpi>, out: Output) -> Option<(u32, u32)> {
    // SAFETY: the caller vouches for the handle.
    let ask = |query: Query| unsafe { query.ask(communicator) }.map(|answer| answer as u32);
    let send = |size, rank, members| {
        out.send(Event::Message(MessageEvent::Communicator { communicator, size, rank, members }))
    };
    let Some(mpi) = mpi else {
        let (size, rank) = (ask(Query::NcclCommCount)?, ask(Query::NcclCommUserRank)?);
        return send(size, rank, Members::Unknown).then_some((size, rank));
    };
    if ask(Query::CommTestInter)? != 0 {
        return Some((0, 0));
    }
    let (size, rank) = (ask(Query::CommSize)?, ask(Query::CommRank)?);
    // SAFETY: a call has just succeeded, and the world is used only if it exists.
    let world = Mpi::has_world().then(|| unsafe { mpi.world() }).flatten();
    // SAFETY: both communicators are valid.
    let groups = world.and_then(|world| unsafe { Groups::of(communicator, world) });
    let is_sent = match groups {
        Some(groups) if groups.own == groups.world => send(size, rank, Members::World),
        Some(groups) if u64::from(size) * groups.world_size <= MAX_PAIRS => {
            send(size, rank, Members::Listed) && groups.send_members(communicator, size, out)
        }
        _ => send(size, rank, Members::Unknown),
    };
    is_sent.then_some((size, rank))
}

/// References to the groups of a communicator and of the world, which are given back on drop.
struct Groups {
    own: u64,
    world: u64,
    world_size: u64,
}

impl Groups {
    /// # Safety
    /// Both are valid intracommunicators, and this thread may call MPI until the result is dropped.
    unsafe fn of(communicator: u64, world: u64) -> Option<Self> {
        // SAFETY: the caller vouches for them.
        unsafe {
            let world_size = Query::CommSize.ask(world)?;
            let mut groups =
                Self { own: Query::CommGroup.ask(communicator)?, world: 0, world_size };
            groups.world = Query::CommGroup.ask(world)?;
            Some(groups)
        }
    }

    fn send_members(&self, communicator: u64, size: u32, out: Output) -> bool {
        (0..size).step_by(BATCH).all(|first| {
            let count = BATCH.min((size - first) as usize);
            let ranks: [u32; BATCH] =
                core::array::from_fn(|place| first.wrapping_add(place as u32));
            let mut in_world = [0_i32; BATCH];
            let from = ranks.as_ptr().expose_provenance() as u64;
            let to = in_world.as_mut_ptr().expose_provenance() as u64;
            // SAFETY: the groups are held, both lists have room, and the first `count` are members.
            let is_translated = unsafe {
                Query::GroupTranslateRanks.succeeds([self.own, count as u64, from, self.world, to])
            };
            let words = in_world.map(|rank| i64::from(rank) as u64);
            let ranks = words.get(..count).unwrap_or_default();
            is_translated && out.send(Event::Message(MessageEvent::Members { communicator, ranks }))
        })
    }
}

impl Drop for Groups {
    fn drop(&mut self) {
        for group in [&mut self.own, &mut self.world].into_iter().filter(|group| **group != 0) {
            let place = core::ptr::from_mut(group).expose_provenance() as u64;
            // SAFETY: the reference is ours, and is given back once.
            unsafe { Query::GroupFree.succeeds([place, 0, 0, 0, 0]) };
        }
    }
}
