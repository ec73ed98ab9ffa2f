//! Threads that wait for locks and for each other, and the cycles among them.

use std::collections::{HashMap, HashSet};

use latchprof_run::snapshot::{Awaited, AwaitedKind, Owner};

use super::frames::Place;
use super::gathered;
use super::threads::{ThreadId, Watched};

/// A thread that waited for the same thing at every look.
pub struct LockWait {
    /// The thread.
    pub thread: ThreadId,
    /// Where it waits.
    pub place: Place,
    /// What for.
    pub awaited: Awaited,
}

/// A lock that stayed taken.
pub struct Contention {
    /// There is at least one.
    pub waits: Vec<LockWait>,
    /// Its owner, if that is a thread of the job, and where that is.
    pub holder: Option<(ThreadId, Place)>,
}

/// The cycles, and the locks that threads outside those wait for.
pub fn waits(threads: &[Watched]) -> (Vec<Vec<LockWait>>, Vec<Contention>) {
    let by_tid: HashMap<_, _> = threads.iter().map(|thread| (thread.id.tid, thread)).collect();
    let owner = |awaited: &Awaited| match awaited.owner {
        Owner::Thread(tid) => by_tid.get(&tid).copied(),
        Owner::Gone(_) | Owner::Unknown => None,
    };
    let has_waited = |thread: &Watched, awaited: &Awaited| match awaited.kind {
        // Whoever wants the GIL wakes every few milliseconds, but cannot have had it while its
        // holder slept.
        AwaitedKind::Gil => owner(awaited).is_some_and(Watched::has_slept),
        _ => {
            thread.has_slept() && thread.was_always(|then| then.awaited.as_ref().map(|it| it.owner))
        }
    };
    let mut waits = HashMap::new();
    for thread in threads {
        if let Some(awaited) = thread.now.awaited.as_ref().filter(|it| has_waited(thread, it)) {
            let (id, place, awaited) = (thread.id.clone(), thread.place(), awaited.clone());
            waits.insert(id.tid, LockWait { thread: id, place, awaited });
        }
    }

    // Each thread waits for one other, so a path ends, joins an earlier path, or closes a cycle.
    let (mut cycles, mut visited) = (Vec::new(), HashSet::new());
    for start in threads {
        let (mut path, mut next) = (Vec::new(), Some(start.id.tid));
        while let Some(tid) = next.filter(|&tid| visited.insert(tid)) {
            path.push(tid);
            next = waits.get(&tid).and_then(|wait| owner(&wait.awaited)).map(|it| it.id.tid);
        }
        if let Some(closed) = path.iter().position(|&tid| Some(tid) == next) {
            cycles.push(path[closed..].iter().filter_map(|tid| waits.remove(tid)).collect());
        }
    }

    // A join that lasts is what a healthy program does.
    let others = threads.iter().filter_map(|thread| waits.remove(&thread.id.tid));
    let others = others.filter(|wait| wait.awaited.kind != AwaitedKind::Join);
    let lock_of = |wait: &LockWait| {
        let address = (wait.awaited.kind != AwaitedKind::Gil).then_some(wait.awaited.address);
        (wait.thread.pid, address)
    };
    let contention = |(_, waits): (_, Vec<LockWait>)| {
        let holder = owner(&waits[0].awaited).map(|holder| (holder.id.clone(), holder.place()));
        Contention { waits, holder }
    };
    let contended = gathered(others.map(|wait| (lock_of(&wait), wait)));
    (cycles, contended.into_iter().map(contention).collect())
}
