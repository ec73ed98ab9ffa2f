//! Which sets each launch counts for, and their sums.
//!
//! A launch belongs to the running sets of the thread that makes it. If that thread has never had one,
//! as a framework's worker has not, it belongs to those of the one thread that has some.

use std::collections::BTreeMap;
use std::sync::Arc;

use latchprof_metrics::events::Collected;
use latchprof_metrics::groups::Group;
use latchprof_wire::{LaunchedOn, Listener, MAX_GROUPS};

use crate::event::{Event, Sums};
use crate::layout;

/// A thread of the program's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Thread {
    /// As `pthread_self` gives it.
    pub handle: libc::pthread_t,
    /// Whether it has never started a set.
    pub is_worker: bool,
}

const OVERLAPPED: &str =
    "another of the process's kernels may have run beside one that was counted";
const AMBIGUOUS: &str =
    "a thread with no region or set launched a kernel while several other threads had one";
const UNANSWERED: &str = "the GPU gave no value for a counter";

/// What a running set has counted.
pub struct Tally {
    pub thread: Thread,
    pub events: Vec<Event>,
    /// For each event, the sums of its counters since the set was last started.
    pub sums: Vec<Sums>,
    /// How many of its launches have been made, and how many of those are settled.
    pub launched: u64,
    pub settled: u64,
    /// Why a launch is missing from the sums, until the set's owner has been told.
    pub loss: Option<String>,
}

impl Tally {
    fn wants(&self, device: u32) -> bool {
        device == Listener::ANY_DEVICE || self.events.iter().any(|it| it.is_on(device))
    }

    fn needs(&self, device: u32) -> impl Iterator<Item = &Collected> {
        self.events.iter().filter(move |it| it.is_on(device)).flat_map(|event| &event.needs)
    }

    fn lose(&mut self, cause: &str) {
        self.loss.get_or_insert_with(|| cause.into());
    }

    fn add(&mut self, device: u32, counted: &Sums) {
        let events = self.events.iter().zip(&mut self.sums).filter(|(it, _)| it.is_on(device));
        for (event, sums) in events {
            if !event.is_among(counted) {
                self.loss.get_or_insert_with(|| UNANSWERED.into());
            }
            counted
                .iter()
                .for_each(|(name, value)| *sums.entry(name.clone()).or_default() += value);
        }
    }
}

/// A launch whose values have yet to come.
struct Launch {
    on: LaunchedOn,
    number: u32,
    group: Arc<Group>,
    sets: Vec<u64>,
}

/// The running sets of a process.
#[derive(Default)]
pub struct Ledger {
    pub tallies: BTreeMap<u64, Tally>,
    /// By their brackets.
    launches: BTreeMap<u16, Launch>,
    /// For each GPU's place, its latest group with that group's number.
    groups: BTreeMap<u32, (u32, Arc<Group>)>,
}

impl Ledger {
    pub fn is_counting(&self) -> bool {
        !self.tallies.is_empty()
    }

    /// The sets that a launch on `device` belongs to. With no `thread`, they are all that it may belong to.
    fn owners(&self, thread: Option<Thread>, device: u32) -> Vec<u64> {
        let thread = thread.filter(|thread| !thread.is_worker);
        let owns =
            |tally: &Tally| tally.wants(device) && thread.is_none_or(|it| it == tally.thread);
        self.tallies.iter().filter(|(_, tally)| owns(tally)).map(|(&set, _)| set).collect()
    }

    /// One group for all the running sets on `device`, and for `more` events. It fails with the first
    /// counter that the hardware has no room for.
    pub fn group_for(&self, device: u32, more: &[Event]) -> Result<Group, Collected> {
        let running = self.tallies.values();
        let more = more.iter().filter(|event| event.is_on(device)).flat_map(|event| &event.needs);
        Group::of(running.flat_map(|tally| tally.needs(device)).chain(more).cloned())
    }

    fn is_served(&self, set: u64, device: u32, group: &Group) -> bool {
        self.tallies.get(&set).is_some_and(|it| it.needs(device).all(|it| group.0.contains(it)))
    }

    /// Makes `group` the first of the GPU at `place`.
    pub fn begin_with(&mut self, place: u32, group: Group) {
        self.groups.insert(place, (0, group.into()));
    }

    /// The number of the group for a launch of `thread`'s, if it is wanted, and that group if it is new.
    pub fn choose(&mut self, thread: Thread, on: LaunchedOn) -> Option<(u32, Option<Arc<Group>>)> {
        let owners = Some(self.owners(Some(thread), on.device)).filter(|it| !it.is_empty())?;
        let (number, group) = self.groups.get(&on.place)?;
        if owners.iter().all(|&set| self.is_served(set, on.device, group)) {
            return Some((*number, None));
        }
        let next = (number + 1) % MAX_GROUPS as u32;
        if self.launches.values().any(|it| (it.on.place, it.number) == (on.place, next)) {
            return None;
        }
        let group = Arc::new(self.group_for(on.device, &[]).ok()?);
        self.groups.insert(on.place, (next, group.clone()));
        Some((next, Some(group)))
    }

    /// A launch of `thread`'s has got a `bracket` for the group that was just chosen.
    pub fn launched(&mut self, thread: Thread, on: LaunchedOn, bracket: u16, number: u32) {
        let Some((_, group)) = self.groups.get(&on.place).cloned() else { return };
        let mut sets = self.owners(Some(thread), on.device);
        // Another thread's set may have started since the choice, and so after the launch began.
        sets.retain(|&set| self.is_served(set, on.device, &group));
        let threads =
            Vec::from_iter(sets.iter().filter_map(|set| Some(self.tallies.get(set)?.thread)));
        if threads.iter().any(|other| Some(other) != threads.first()) {
            self.for_each(&sets, |tally| tally.lose(AMBIGUOUS));
        }
        self.for_each(&sets, |tally| tally.launched += 1);
        self.launches.insert(bracket, Launch { on, number, group, sets });
    }

    fn for_each(&mut self, sets: &[u64], mut change: impl FnMut(&mut Tally)) {
        for set in sets {
            self.tallies.get_mut(set).map(&mut change);
        }
    }

    /// Adds the `values` of a `bracket`, which count only if its launch ran alone.
    pub fn counted(&mut self, bracket: u16, values: &[u64], is_isolated: bool) {
        let Some(Launch { on, group, sets, .. }) = self.launches.remove(&bracket) else { return };
        let counted = layout::counters(&group, values, |name| name.to_owned());
        let counted = Sums::from_iter(counted.into_iter().flatten());
        self.for_each(&sets, |tally| {
            tally.settled += 1;
            if is_isolated { tally.add(on.device, &counted) } else { tally.lose(OVERLAPPED) }
        });
    }

    /// A launch on `device`, by `thread` if that is known, has gone uncounted for this `cause`.
    pub fn missed(&mut self, thread: Option<Thread>, device: u32, cause: &str) {
        self.for_each(&self.owners(thread, device), |tally| tally.lose(cause));
    }

    /// No launch so far will have values, for this `cause`.
    pub fn give_up(&mut self, cause: &str) {
        for launch in std::mem::take(&mut self.launches).into_values() {
            self.for_each(&launch.sets, |tally| {
                tally.settled += 1;
                tally.lose(cause);
            });
        }
        self.groups.clear();
    }
}
