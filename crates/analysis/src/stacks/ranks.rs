//! Ranks that wait for others, and where the others are.

use std::collections::{BTreeSet, HashSet};

use latchprof_run::snapshot::{Position, State};
use latchprof_symbols::is_collective;

use super::frames::{Author, Place, author};
use super::gathered;
use super::gpus::{Still, waits_for_gpu};
use super::threads::{ThreadId, Watched, firsts};

/// Some ranks stayed in a call that needs the others.
pub struct RanksApart {
    /// The ranks that did not, with the fewest at one place first.
    pub elsewhere: Vec<Party>,
    /// The ranks that did, likewise.
    pub waiting: Vec<Party>,
    /// How many ranks the job has, if that is known.
    pub size: Option<u32>,
}

/// Ranks that are at one place.
pub struct Party {
    /// One for each rank. They have no ranks if the environment does not tell the processes apart.
    pub threads: Vec<ThreadId>,
    /// Its call is a kernel's name if they wait on the GPU.
    pub place: Place,
}

/// Where `thread` has waited for other ranks since the first look, if it has.
fn wait_of(thread: &Watched, still: &Still) -> Option<Place> {
    if matches!(thread.now.state, State::Stopped { .. }) {
        return None;
    }
    if waits_for_gpu(thread) {
        let kernel = still.get(&thread.id.pid)?.iter().find_map(|queue| match &queue.position {
            Position::Kernel(name) if is_collective(name) => Some(name.clone()),
            _ => None,
        })?;
        return Some(Place { call: Some(kernel), ..thread.place() });
    }
    let is_one_call = thread.has_slept()
        || thread.now.caller_checksum.is_some() && thread.was_always(|then| then.caller_checksum)
        || is_polling_to_start(thread);
    let is_for_ranks = thread.call.is_some_and(|call| !call.is_for_gpu);
    (is_for_ranks && thread.has_stayed_in_call() && is_one_call).then(|| thread.place())
}

/// Whether it is in a call that a program makes only once, so that being there again is no progress.
fn is_polling_to_start(thread: &Watched) -> bool {
    let name = thread.call.map_or("", |call| &thread.now.frames[call.depth].function);
    ["init_process_group", "ncclCommInit", "MPI_Init"].iter().any(|start| name.starts_with(start))
}

pub fn apart(threads: &[Watched], still: &Still) -> Option<RanksApart> {
    let waits = threads.iter().filter_map(|thread| Some((thread, wait_of(thread, still)?)));
    let mut waits = Vec::from_iter(waits);
    waits.sort_by_key(|(thread, _)| (thread.id.pid, !thread.id.is_main()));
    waits.dedup_by_key(|(thread, _)| thread.id.pid);
    let size = waits.first()?.0.process.ranks;

    let ranks = BTreeSet::from_iter(threads.iter().filter_map(|thread| thread.id.rank));
    let mut seen = HashSet::new();
    let is_ranked = (ranks.len() > 1 || size > Some(1))
        && waits.iter().all(|(thread, _)| thread.id.rank.is_some_and(|rank| seen.insert(rank)));
    let parents = HashSet::<u32>::from_iter(waits.iter().map(|(thread, _)| thread.process.parent));
    let waiting = HashSet::<u32>::from_iter(waits.iter().map(|(thread, _)| thread.id.pid));
    let others = firsts(threads).filter(|first| !first.is_idle && !waiting.contains(&first.id.pid));
    // A rank's workers come after it. With no ranks, the peers of a process are its siblings.
    let is_peer = |first: &&Watched| match first.id.rank {
        rank if is_ranked => rank.is_some_and(|rank| seen.insert(rank)),
        _ => {
            parents.contains(&first.process.parent)
                && first.now.frames.iter().any(|frame| author(frame) == Author::Program)
        }
    };
    let elsewhere = Vec::from_iter(others.filter(is_peer).map(|first| (first, first.place())));

    let parties = |members: Vec<(&Watched, Place)>| {
        let id = |thread: &Watched| ThreadId {
            rank: thread.id.rank.filter(|_| is_ranked),
            ..thread.id.clone()
        };
        let placed = gathered(members.into_iter().map(|(thread, place)| (place, id(thread))));
        let mut parties =
            Vec::from_iter(placed.into_iter().map(|(place, threads)| Party { threads, place }));
        parties.sort_by_key(|party| party.threads.len());
        parties
    };
    let size = size.filter(|_| is_ranked);
    Some(RanksApart { elsewhere: parties(elsewhere), waiting: parties(waits), size })
}
