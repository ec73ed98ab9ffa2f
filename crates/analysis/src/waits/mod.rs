//! Where a job's threads spent their wall time: running, waiting at some line, or ready with no core.

mod place;
mod process;
mod threads;
mod unfinished;
mod wall_stacks;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use latchprof_run::PartInfo;
use latchprof_symbols::WaitReason;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use self::place::{CodePlace, WaitPlace};
pub use self::process::ProcessTime;
use self::process::Spent;
pub(crate) use self::threads::WaitKey;
pub use self::unfinished::{Unfinished, UnfinishedKind, Whereabouts};
pub(crate) use self::wall_stacks::waiting_frame;
pub use self::wall_stacks::{Clock, TimedStack};

/// The part that a thread plays in its job. Those that matter most come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The first thread of the program, or of a rank.
    Main,
    /// A thread of a process that such a program started.
    Worker,
    /// Another thread of the program.
    Thread,
    /// It hardly ever ran or woke, or it is a launcher's.
    Idle,
}

/// What a thread did.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Doing {
    /// It ran this function, or libraries from it.
    Running(CodePlace),
    /// It slept, or spun in MPI or for a GPU.
    Waiting(WaitPlace),
}

impl Doing {
    /// What it waited for, if it did.
    pub fn reason(&self) -> Option<WaitReason> {
        match self {
            Self::Running(_) => None,
            Self::Waiting(place) => Some(place.reason),
        }
    }
}

/// The wall time of some threads. What the parts leave of the total was not seen.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ThreadTime {
    /// How many they are.
    pub threads: u64,
    /// The sum of their lives within the recording.
    pub total_ns: u64,
    /// On a processor, and not spinning.
    pub running_ns: u64,
    /// Asleep, or spinning in MPI or for a GPU.
    pub waiting_ns: u64,
    /// Ready to run, with no core.
    pub core_ns: u64,
    /// Waiting for Python's GIL.
    pub gil_ns: u64,
}

impl ThreadTime {
    /// Adds more threads.
    pub fn add(&mut self, other: Self) {
        self.threads += other.threads;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.running_ns = self.running_ns.saturating_add(other.running_ns);
        self.waiting_ns = self.waiting_ns.saturating_add(other.waiting_ns);
        self.core_ns = self.core_ns.saturating_add(other.core_ns);
        self.gil_ns = self.gil_ns.saturating_add(other.gil_ns);
    }
}

/// The time that the threads of one role spent on one thing.
#[derive(Clone, Debug)]
pub struct TimeSpent {
    /// Their role.
    pub role: Role,
    /// The thing.
    pub doing: Doing,
    /// The time.
    pub total_ns: u64,
    /// How many threads did it.
    pub threads: u64,
    /// The whole time of those threads.
    pub threads_ns: u64,
    /// The ranks that spent a fair part of it.
    pub ranks: Vec<u32>,
}

/// A job's wall time.
#[derive(Clone, Debug, Default)]
pub struct WallTime {
    /// By role, and then with the longest first.
    pub spent: Vec<TimeSpent>,
    /// For each role that any thread has.
    pub times: BTreeMap<Role, ThreadTime>,
    /// Longest first.
    pub unfinished: Vec<Unfinished>,
    /// Where the main thread of each rank was at the end.
    pub ranks_at_end: BTreeMap<u32, Whereabouts>,
}

/// The role of the main thread of each of the processes that `infos` describe.
fn roles(infos: &[PartInfo], processes: &[ProcessTime]) -> Vec<Role> {
    let key = |info: &PartInfo, pid| (info.host.clone(), info.repeat, pid);
    let places = infos.iter().zip(0..).map(|(info, place)| (key(info, info.pid), place));
    let places = FxHashMap::<_, usize>::from_iter(places);
    let parent_of = |child: usize| {
        let info = &infos[child];
        places.get(&key(info, Some(info.parent_pid?))).copied().filter(|&parent| parent != child)
    };
    let mut is_launcher = vec![false; infos.len()];
    for (child, parent) in (0..infos.len()).filter_map(|child| Some((child, parent_of(child)?))) {
        is_launcher[parent] = is_launcher[parent]
            || infos[child].rank != infos[parent].rank
            || processes[parent].only_waits_in_foreign_code();
    }
    let role = |place: usize| {
        // Ids are used again, so a chain of parents may go round.
        let ancestors = std::iter::successors(parent_of(place), |&it| parent_of(it)).take(64);
        let mut of_same_rank = ancestors.take_while(|&it| infos[it].rank == infos[place].rank);
        match is_launcher[place] {
            true => Role::Idle,
            false if of_same_rank.any(|ancestor| !is_launcher[ancestor]) => Role::Worker,
            false => Role::Main,
        }
    };
    let mut roles = Vec::from_iter((0..infos.len()).map(role));
    // A `tee` beside the program only waits for it.
    let is_bystander =
        |place: usize| infos[place].rank.is_none() && processes[place].only_waits_in_foreign_code();
    let is_lead = |place: usize| roles[place] == Role::Main && !is_bystander(place);
    let main_ns =
        |place: usize| processes[place].times.get(&Role::Main).map_or(0, |it| it.total_ns);
    let lead_ns = (0..infos.len()).filter(|&place| is_lead(place)).map(main_ns).max().unwrap_or(0);
    for (place, role) in roles.iter_mut().enumerate() {
        if *role == Role::Main && is_bystander(place) && lead_ns > main_ns(place) / 2 {
            *role = Role::Idle;
        }
    }
    roles
}

/// One line may wait in several of a library's functions. Those that take little of its time are
/// counted with the one that takes most.
fn fold_minor_calls(rows: &mut Vec<TimeSpent>) {
    const MINOR_SHARE: u64 = 10;
    let line = |row: &TimeSpent| match &row.doing {
        Doing::Waiting(place) => (row.role, place.code.clone(), Some(place.reason)),
        Doing::Running(code) => (row.role, code.clone(), None),
    };
    rows.sort_by_cached_key(|row| (line(row), Reverse(row.total_ns)));
    rows.dedup_by(|minor, major| {
        let is_folded = minor.total_ns < major.total_ns / MINOR_SHARE
            && !matches!(minor.doing.reason(), Some(WaitReason::Mpi | WaitReason::Gpu))
            && line(minor) == line(major);
        if is_folded {
            major.total_ns = major.total_ns.saturating_add(minor.total_ns);
            major.threads = major.threads.max(minor.threads);
            major.threads_ns = major.threads_ns.max(minor.threads_ns).max(major.total_ns);
        }
        is_folded
    });
}

impl WallTime {
    /// `processes` has one for each of `infos`.
    pub(crate) fn of(infos: &[PartInfo], processes: Vec<ProcessTime>) -> Self {
        let (mut wall, roles) = (Self::default(), roles(infos, &processes));
        let mut spent = BTreeMap::<_, (Spent, BTreeMap<u32, u64>)>::new();
        for ((process, info), main_role) in processes.into_iter().zip(infos).zip(roles) {
            let in_job = |role| match (main_role, role) {
                (Role::Main, role) | (_, role @ Role::Idle) => role,
                (main_role, _) => main_role,
            };
            for ((role, doing), own) in process.spent {
                let (sum, by_rank) = spent.entry((in_job(role), doing)).or_default();
                sum.add(own);
                if let Some(rank_ns) = info.rank.map(|rank| by_rank.entry(rank).or_default()) {
                    *rank_ns = rank_ns.saturating_add(own.total_ns);
                }
            }
            for (role, time) in process.times {
                wall.times.entry(in_job(role)).or_default().add(time);
            }
            wall.unfinished.extend(process.unfinished);
            wall.ranks_at_end
                .extend(info.rank.zip(process.at_end).filter(|_| main_role == Role::Main));
        }
        let row = |((role, doing), (sum, by_rank)): (_, (Spent, BTreeMap<u32, u64>))| {
            let least_ns = by_rank.values().max().map_or(0, |most_ns| most_ns / 10);
            let ranks = by_rank.into_iter().filter(|&(_, ns)| ns >= least_ns).map(|(rank, _)| rank);
            let Spent { total_ns, threads, threads_ns } = sum;
            TimeSpent { role, doing, total_ns, threads, threads_ns, ranks: ranks.collect() }
        };
        wall.spent = spent.into_iter().map(row).filter(|row| row.total_ns > 0).collect();
        fold_minor_calls(&mut wall.spent);
        wall.spent.sort_by_key(|row| (row.role, Reverse(row.total_ns)));
        wall.unfinished.sort_by_key(|row| (Reverse(row.duration_ns), row.rank));
        wall
    }

    /// The rows in which threads wait, each with its place.
    pub fn waits(&self) -> impl Iterator<Item = (&TimeSpent, &WaitPlace)> {
        self.spent.iter().filter_map(|row| match &row.doing {
            Doing::Waiting(place) => Some((row, place)),
            Doing::Running(_) => None,
        })
    }

    /// The ranks that were at the end in no call named `name`, by where they were.
    pub fn ranks_outside(&self, name: &str) -> BTreeMap<&Whereabouts, Vec<u32>> {
        let inside =
            self.unfinished.iter().filter(|row| row.name == name).filter_map(|row| row.rank);
        let (inside, mut outside) = (BTreeSet::from_iter(inside), BTreeMap::<_, Vec<_>>::new());
        for (rank, at) in self.ranks_at_end.iter().filter(|(rank, _)| !inside.contains(rank)) {
            outside.entry(at).or_default().push(*rank);
        }
        outside
    }
}
