//! What is kept of one process's wall time, until it is known what part the process plays in the job.

use std::collections::BTreeMap;

use latchprof_run::{Error, Part, Table};
use latchprof_symbols::WaitReason;
use serde::{Deserialize, Serialize};

use super::place::{CodePlace, WaitPlace};
use super::threads::{Last, ProcessRows, ThreadRows, is_idle};
use super::unfinished::{self, Unfinished, Whereabouts};
use super::{Doing, Role, ThreadTime};
use crate::CallTree;

/// A thread that was last seen longer than this before the end had ended, or lost its core.
const LAST_MOMENTS_NS: i64 = 300_000_000;

/// The time that some threads spent on one thing.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Spent {
    pub total_ns: u64,
    pub threads: u64,
    /// The whole time of those threads.
    pub threads_ns: u64,
}

impl Spent {
    pub fn add(&mut self, other: Self) {
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.threads += other.threads;
        self.threads_ns = self.threads_ns.saturating_add(other.threads_ns);
    }
}

/// One process's wall time. Its roles are those that its threads have within it.
#[derive(Default, Serialize, Deserialize)]
pub struct ProcessTime {
    pub spent: BTreeMap<(Role, Doing), Spent>,
    pub times: BTreeMap<Role, ThreadTime>,
    pub unfinished: Vec<Unfinished>,
    /// Where its main thread was at the end.
    pub at_end: Option<Whereabouts>,
}

impl ProcessTime {
    pub fn of(part: &Part, tree: &CallTree) -> Result<Self, Error> {
        let info = &part.info;
        let rows = if part.has(Table::Waits) || part.has(Table::Unfinished) {
            ProcessRows::read(part, tree)?
        } else {
            ProcessRows::default()
        };
        let period_ns = info.sample_period_ns.unwrap_or(0).max(0) as u64;
        let (mut time, main) = (Self::default(), info.pid.map(i64::from));
        for (&id, thread) in &rows.threads {
            let Some((first_ns, last_ns)) = thread.span_ns else { continue };
            let (waits, is_main) = (rows.waits(thread, tree, period_ns), Some(id) == main);
            let life_ns = last_ns.saturating_sub(first_ns.max(info.start_ns)).max(0) as u64;
            let role = match is_main {
                true => Role::Main,
                false if is_idle(thread, &waits, life_ns, period_ns) => Role::Idle,
                false => Role::Thread,
            };
            time.add_thread(role, life_ns, thread.running(tree, period_ns), waits);
        }
        let whereabouts = |thread: Option<i64>, lasted_ns: i64| {
            let thread = rows.threads.get(&thread?)?;
            let since_ns = info.end_ns.saturating_sub(lasted_ns.max(LAST_MOMENTS_NS));
            whereabouts(thread, &rows, tree, since_ns)
        };
        // A thread that yields its core in a call may go unseen for long, but has not left the call.
        time.unfinished = unfinished::of(part, |thread, ns| Some(whereabouts(thread, ns)?.code))?;
        time.at_end = whereabouts(main, 0);
        Ok(time)
    }

    fn add_thread(
        &mut self,
        role: Role,
        life_ns: u64,
        running: BTreeMap<CodePlace, u64>,
        waits: BTreeMap<WaitPlace, u64>,
    ) {
        let running = running.into_iter().map(|(code, ns)| (Doing::Running(code), ns));
        let waiting = waits.into_iter().map(|(place, ns)| (Doing::Waiting(place), ns));
        let all = Vec::from_iter(running.chain(waiting));
        // Samples and readings are estimates, which by chance can come to more than there was.
        let threads_ns = all.iter().map(|&(_, ns)| ns).fold(0, u64::saturating_add).max(life_ns);
        let mut time = ThreadTime { threads: 1, total_ns: threads_ns, ..ThreadTime::default() };
        for (doing, total_ns) in all {
            let (sum, has_place) = match doing.reason() {
                None => (&mut time.running_ns, true),
                Some(WaitReason::Core) => (&mut time.core_ns, false),
                Some(WaitReason::Gil) => (&mut time.gil_ns, false),
                Some(_) => (&mut time.waiting_ns, true),
            };
            *sum = sum.saturating_add(total_ns);
            if has_place {
                let spent = Spent { total_ns, threads: 1, threads_ns };
                self.spent.entry((role, doing)).or_default().add(spent);
            }
        }
        self.times.entry(role).or_default().add(time);
    }

    /// Whether its main thread mostly waits, in code of which there is no source, as a shell's does.
    pub fn only_waits_in_foreign_code(&self) -> bool {
        let is_foreign = |(role, doing): &(Role, Doing)| {
            let is_foreign = |code: &CodePlace| !code.is_own || code.source.is_none();
            *role == Role::Main && matches!(doing, Doing::Waiting(place) if is_foreign(&place.code))
        };
        let foreign = self.spent.iter().filter(|(key, _)| is_foreign(key));
        let foreign_ns = foreign.map(|(_, spent)| spent.total_ns).fold(0, u64::saturating_add);
        self.times.get(&Role::Main).is_some_and(|main| foreign_ns >= main.total_ns / 3 * 2)
    }
}

/// Where `thread` was last seen, if that was after `since_ns`.
fn whereabouts(
    thread: &ThreadRows,
    rows: &ProcessRows,
    tree: &CallTree,
    since_ns: i64,
) -> Option<Whereabouts> {
    let waiting = |place: WaitPlace| Whereabouts { code: place.code, reason: Some(place.reason) };
    match thread.last.filter(|&(time_ns, _)| time_ns >= since_ns)?.1 {
        Last::Blocked(key) => Some(waiting(rows.place(key, tree))),
        Last::Running { stack_id } => {
            let reading = thread.python.last().filter(|&&(time_ns, _)| time_ns >= since_ns);
            let (code, _) = tree.own_code(reading.map_or(stack_id, |&(_, stack_id)| stack_id))?;
            Some(Whereabouts { code, reason: tree.spinning_place(stack_id).map(|it| it.reason) })
        }
    }
}
