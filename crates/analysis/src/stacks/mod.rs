//! What some looks at a job show: its threads in groups, and what stood still from first to last.
//!
//! At any one moment a healthy job has ranks that wait and locks that are held. So a finding needs the
//! same wait at every look, and some evidence that it is not a later wait at the same place.

mod frames;
mod gpus;
mod groups;
mod locks;
mod ranks;
mod threads;

use std::collections::HashSet;

use latchprof_run::snapshot::{Queue, Snapshot, State};

pub use self::frames::{Place, is_nameless, is_system};
pub use self::gpus::StillQueues;
pub use self::groups::Group;
pub use self::locks::{Contention, LockWait};
pub use self::ranks::{Party, RanksApart};
pub use self::threads::ThreadId;
use self::threads::{Watched, watch};

/// Where a job is.
pub struct Stacks {
    /// The most telling first.
    pub findings: Vec<Finding>,
    /// The odd ones first, and the idle ones last.
    pub groups: Vec<Group>,
    /// Each with its process's first thread. Those that have work come first.
    pub queues: Vec<(ThreadId, Queue)>,
    /// How many processes were read.
    pub processes: usize,
    /// What could not be seen at the last look.
    pub warnings: Vec<String>,
}

/// Something that held at every look.
pub enum Finding {
    /// Each of these threads waits for the next, and the last for the first.
    Cycle(Vec<LockWait>),
    /// Threads that the kernel keeps from running.
    Halted {
        /// Of a stopped process, only one thread is given.
        threads: Vec<ThreadId>,
        /// They are stopped, or in an uninterruptible wait.
        state: State,
        /// Where uninterruptible threads are.
        place: Option<Place>,
    },
    /// Ranks wait for others.
    Ranks(RanksApart),
    /// GPU queues have not moved.
    Gpu(StillQueues),
    /// Threads wait for a lock, and are in no cycle.
    Lock(Contention),
}

impl Finding {
    /// The threads that it names: those that may be the cause, and those that wait for them.
    fn threads(&self) -> (Vec<&ThreadId>, Vec<&ThreadId>) {
        fn members(parties: &[Party]) -> Vec<&ThreadId> {
            parties.iter().flat_map(|party| &party.threads).collect()
        }
        match self {
            Self::Cycle(waits) => (waits.iter().map(|wait| &wait.thread).collect(), Vec::new()),
            Self::Halted { threads, .. } => (threads.iter().collect(), Vec::new()),
            Self::Ranks(ranks) => (members(&ranks.elsewhere), members(&ranks.waiting)),
            Self::Gpu(still) => (Vec::new(), still.threads.iter().collect()),
            Self::Lock(lock) => (
                lock.holder.iter().map(|(thread, _)| thread).collect(),
                lock.waits.iter().map(|wait| &wait.thread).collect(),
            ),
        }
    }
}

impl Stacks {
    /// From `looks` at one job, earliest first. With one look, the findings are only suspicions.
    pub fn of(looks: &[Snapshot]) -> Self {
        let threads = watch(looks);
        let still = gpus::still_queues(looks);
        let (cycles, contended) = locks::waits(&threads);
        let mut findings = Vec::from_iter(cycles.into_iter().map(Finding::Cycle));
        findings.extend(halted(&threads));
        findings.extend(ranks::apart(&threads, &still).map(Finding::Ranks));
        findings.extend(gpus::findings(&threads, &still).into_iter().map(Finding::Gpu));
        findings.extend(contended.into_iter().map(Finding::Lock));

        let (mut blamed, mut waiting) = (HashSet::new(), HashSet::new());
        for (causes, waiters) in findings.iter().map(Finding::threads) {
            blamed.extend(causes.into_iter().map(|thread| thread.tid));
            waiting.extend(waiters.into_iter().map(|thread| thread.tid));
        }
        let mut queues = Vec::new();
        for first in threads::firsts(&threads) {
            queues.extend(first.process.queues.iter().map(|it| (first.id.clone(), it.clone())));
        }
        queues.sort_by_key(|(_, queue)| !gpus::has_work(queue));
        Self {
            groups: groups::of(&threads, &blamed, &waiting),
            findings,
            queues,
            processes: looks.last().map_or(0, |look| look.processes.len()),
            warnings: looks.last().map_or(Vec::new(), |look| look.warnings.clone()),
        }
    }
}

fn halted(threads: &[Watched]) -> Vec<Finding> {
    let mut stopped = HashSet::new();
    let halts = threads.iter().filter(|thread| thread.has_slept()).filter_map(|thread| {
        let place = match thread.now.state {
            State::Uninterruptible { .. } => Some(thread.place()),
            State::Stopped { .. } if stopped.insert(thread.id.pid) => None,
            _ => return None,
        };
        Some(((thread.now.state.clone(), place), thread.id.clone()))
    });
    let finding = |((state, place), threads)| Finding::Halted { threads, state, place };
    gathered(halts).into_iter().map(finding).collect()
}

/// The values of each key, with keys in the order in which they first come.
fn gathered<K: Clone + Eq + std::hash::Hash, V>(
    pairs: impl IntoIterator<Item = (K, V)>,
) -> Vec<(K, Vec<V>)> {
    let (mut places, mut all) = (std::collections::HashMap::new(), Vec::new());
    for (key, value) in pairs {
        let place = *places.entry(key.clone()).or_insert(all.len());
        if place == all.len() {
            all.push((key, Vec::new()));
        }
        all[place].1.push(value);
    }
    all
}
