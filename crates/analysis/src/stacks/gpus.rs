//! GPU queues that have not moved, and the threads that wait for them.

use std::collections::HashMap;

use latchprof_run::snapshot::{Position, Queue, Snapshot};

use super::frames::Place;
use super::gathered;
use super::threads::{ThreadId, Watched, firsts};

/// The calls that wait for a queue have one of these in their names. Others may wait for a lock.
const WAITING_CALLS: [&str; 7] =
    ["Synchronize", "Memcpy", "Free", "signal_wait", "clFinish", "clWait", "clEnqueueRead"];

/// Queues that were at the same packet at every look, in processes that are alike in this.
pub struct StillQueues {
    /// In each process the thread that waits or, if none does, the first.
    pub threads: Vec<ThreadId>,
    /// Where those threads wait.
    pub place: Option<Place>,
    /// Where each process's queues are.
    pub positions: Vec<Position>,
    /// The GPUs that those queues are on.
    pub gpus: Vec<i64>,
}

/// By process.
pub type Still<'a> = HashMap<u32, Vec<&'a Queue>>;

pub fn has_work(queue: &Queue) -> bool {
    queue.position != Position::Empty
}

pub fn still_queues(looks: &[Snapshot]) -> Still<'_> {
    let processes = looks.iter().flat_map(|look| &look.processes);
    let queues = processes.flat_map(|process| process.queues.iter().map(|it| (process.pid, it)));
    let at_packet = queues
        .filter(|(_, queue)| has_work(queue))
        .map(|(pid, queue)| ((pid, queue.id, queue.dispatch_id, &queue.position), queue));
    let mut still = Still::new();
    for ((pid, ..), seen) in gathered(at_packet) {
        if seen.len() == looks.len() {
            still.entry(pid).or_default().extend(seen.last());
        }
    }
    still
}

/// Whether `thread` was in one call that waits for the GPU at every look.
pub fn waits_for_gpu(thread: &Watched) -> bool {
    let call = thread.call.filter(|call| call.is_for_gpu);
    let name = call.map(|call| &thread.now.frames[call.depth].function);
    name.is_some_and(|name| WAITING_CALLS.iter().any(|word| name.contains(word)))
        && thread.has_stayed_in_call()
}

pub fn findings(threads: &[Watched], still: &Still) -> Vec<StillQueues> {
    let mut found = Vec::new();
    for first in firsts(threads) {
        let Some(queues) = still.get(&first.id.pid) else { continue };
        // While another of its queues moves, a thread in a call may be waiting for that one.
        let is_only_work =
            queues.len() == first.process.queues.iter().filter(|it| has_work(it)).count();
        let mut own = threads.iter().filter(|thread| thread.id.pid == first.id.pid);
        let waiter = own.find(|thread| is_only_work && waits_for_gpu(thread));
        let positions = Vec::from_iter(queues.iter().map(|queue| queue.position.clone()));
        found.push(((waiter.map(Watched::place), positions), (waiter.unwrap_or(first), queues)));
    }
    let finding = |((place, positions), alike): (_, Vec<(&Watched, &Vec<&Queue>)>)| {
        let queues = alike.iter().flat_map(|(_, queues)| queues.iter());
        let mut gpus = Vec::from_iter(queues.filter_map(|queue| queue.gpu));
        gpus.sort_unstable();
        gpus.dedup();
        let threads = alike.iter().map(|(thread, _)| thread.id.clone()).collect();
        StillQueues { threads, place, positions, gpus }
    };
    gathered(found).into_iter().map(finding).collect()
}
