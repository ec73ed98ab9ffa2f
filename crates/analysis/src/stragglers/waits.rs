//! What is kept of one process's waits for other ranks: their total, and a sample of its
//! collectives. The sample is chosen by a collective's name and ordinal, so every rank keeps the
//! same ones, and its size does not grow with the run.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use latchprof_run::{Error, Name, Names, Origin, Part, Table};
use latchprof_symbols::{MpiCall, is_collective};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::spending;
use crate::busy::length;
use crate::in_order::{self, Event};
use crate::innermost::Interval;
use crate::per_name::PerName;
use crate::spending::Spending;

/// The collectives kept over all processes, and the bounds for one process.
const KEPT_IN_ALL: usize = 1 << 16;
const MIN_KEPT: usize = 128;
const MAX_KEPT: usize = 4096;

/// Where ranks wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    /// In communication kernels.
    Gpu,
    /// In MPI calls.
    Mpi,
}

/// One rank's part in one collective, and the time since its previous collective.
#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub name: Name,
    /// Its place among the collectives with its name, from 0.
    pub ordinal: u64,
    /// When the previous collective ended.
    pub since_ns: i64,
    pub start_ns: i64,
    pub end_ns: i64,
    /// The time since then in other MPI calls, such as `MPI_Wait`.
    pub other_waits_ns: u64,
    /// What the rank did from `since_ns` to `end_ns`.
    pub spending: Spending,
}

impl Arrival {
    pub fn duration_ns(&self) -> u64 {
        length(self.start_ns, self.end_ns)
    }

    /// The time since the previous collective in which the rank was not waiting.
    pub fn work_ns(&self) -> u64 {
        length(self.since_ns, self.start_ns).saturating_sub(self.other_waits_ns)
    }
}

/// One process's waits in one transport.
#[derive(Serialize, Deserialize)]
pub struct Waits {
    pub transport: Transport,
    pub rank: u32,
    pub repeat: u32,
    pub host: String,
    pub origin: Origin,
    /// Adding this to a time puts it on the system's clock.
    pub clock_offset_ns: i64,
    /// When the process's recording began.
    pub recorded_from_ns: i64,
    /// The time that `waited_ns` is a part of. It leaves out start-up, which differs from rank to
    /// rank: it begins after `MPI_Init`, or after the first communication kernel.
    pub window_ns: (i64, i64),
    /// Whether that runs from `MPI_Init` to `MPI_Finalize`.
    pub is_whole: bool,
    pub waited_ns: u64,
    /// How many collectives there were of each name.
    pub counts: BTreeMap<Name, u64>,
    /// In order of time.
    pub arrivals: Vec<Arrival>,
    /// What the rank did in the window.
    pub spending: Spending,
}

impl Waits {
    /// `None` if `part` has no rank or never waited. `processes` is the number in the whole run.
    pub fn read(
        part: &Part,
        transport: Transport,
        processes: usize,
        names: &mut Names,
    ) -> Result<Option<Self>, Error> {
        let info = &part.info;
        let Some(rank) = info.rank else { return Ok(None) };
        let room = (KEPT_IN_ALL / processes).clamp(MIN_KEPT, MAX_KEPT);
        let (thread, reader) = match transport {
            Transport::Gpu => (None, read_kernels(part, room, names)?),
            Transport::Mpi => read_mpi(part, room, names)?,
        };
        let Some(start_ns) = reader.window_start_ns else { return Ok(None) };
        let mut arrivals: Vec<_> = reader.kept.into_values().collect();
        arrivals.sort_by_key(|arrival| (arrival.since_ns, arrival.end_ns));
        let mut waits = Self {
            transport,
            rank,
            repeat: info.repeat,
            host: info.host.clone(),
            origin: if info.excerpt.is_window() { Origin::DelayedLaunch } else { info.origin },
            clock_offset_ns: info.clock_offset_ns.unwrap_or(0),
            recorded_from_ns: info.start_ns,
            window_ns: (start_ns, reader.finalize_ns.unwrap_or(reader.reached_ns)),
            is_whole: reader.saw_init && reader.finalize_ns.is_some(),
            waited_ns: reader.waited_ns,
            counts: reader.counts,
            arrivals,
            spending: Spending::default(),
        };
        spending::fill_in(&mut waits, part, thread, names)?;
        Ok(Some(waits))
    }

    pub fn window_length_ns(&self) -> u64 {
        length(self.window_ns.0, self.window_ns.1)
    }

    pub fn collectives(&self) -> u64 {
        self.counts.values().sum()
    }

    /// Replaces each name, for a move to another table of names.
    pub fn rename(&mut self, mut new: impl FnMut(Name) -> Name) {
        self.counts = self.counts.iter().map(|(&name, &count)| (new(name), count)).collect();
        self.spending.rename(&mut new);
        for arrival in &mut self.arrivals {
            arrival.name = new(arrival.name);
            arrival.spending.rename(&mut new);
        }
    }
}

/// Takes the waits of one thread, or of one process's GPUs, in order.
#[derive(Default)]
struct Reader {
    window_start_ns: Option<i64>,
    saw_init: bool,
    finalize_ns: Option<i64>,
    /// The latest end so far.
    reached_ns: i64,
    /// When the last collective ended.
    since_ns: i64,
    waited_ns: u64,
    other_waits_ns: u64,
    counts: BTreeMap<Name, u64>,
    /// The collectives with the lowest hashes.
    kept: BTreeMap<u64, Arrival>,
}

impl Reader {
    fn starting_at(start_ns: i64) -> Self {
        let window_start_ns = Some(start_ns);
        Self { window_start_ns, reached_ns: start_ns, since_ns: start_ns, ..Self::default() }
    }

    /// Returns the part of `wait` that earlier waits do not cover.
    fn add_wait(&mut self, wait: Interval) -> u64 {
        let ns = length(wait.start_ns.max(self.reached_ns), wait.end_ns);
        self.waited_ns = self.waited_ns.saturating_add(ns);
        self.reached_ns = self.reached_ns.max(wait.end_ns);
        ns
    }

    fn add_collective(&mut self, collective: Interval, names: &Names, room: usize) {
        self.add_wait(collective);
        let Interval { name, start_ns, end_ns } = collective;
        let count = self.counts.entry(name).or_default();
        let arrival = Arrival {
            name,
            ordinal: *count,
            since_ns: self.since_ns,
            start_ns,
            end_ns,
            other_waits_ns: std::mem::take(&mut self.other_waits_ns),
            spending: Spending::default(),
        };
        *count += 1;
        self.since_ns = self.reached_ns;

        let mut hasher = DefaultHasher::new();
        (&names[name], arrival.ordinal).hash(&mut hasher);
        let hash = hasher.finish();
        if self.kept.len() < room {
            self.kept.insert(hash, arrival);
        } else if self.kept.last_key_value().is_some_and(|(&highest, _)| hash < highest) {
            self.kept.pop_last();
            self.kept.insert(hash, arrival);
        }
    }
}

/// A collective that outlasts a window may not have begun in it on the late ranks, so it would not pair up.
fn has_ended(event: &Event, part: &Part) -> bool {
    !part.info.excerpt.lacks_end || event.interval.end_ns < part.info.end_ns
}

fn read_kernels(part: &Part, room: usize, names: &mut Names) -> Result<Reader, Error> {
    let mut communicates = PerName::default();
    let keep = |event: &Event, names: &Names| {
        communicates.get(event.interval.name, names, is_collective) && has_ended(event, part)
    };
    let mut reader = Reader::default();
    in_order::scan(part, &[Table::Kernels], names, keep, |Event { interval, .. }, names| {
        if reader.window_start_ns.is_none() {
            reader = Reader::starting_at(interval.end_ns);
            reader.since_ns = part.info.start_ns.min(interval.start_ns);
        }
        reader.add_collective(interval, names, room);
    })?;
    Ok(reader)
}

/// Of the thread that made most collectives, or without those, that called `MPI_Init`.
fn read_mpi(part: &Part, room: usize, names: &mut Names) -> Result<(Option<i64>, Reader), Error> {
    let (mut is_mpi, mut kinds) = (PerName::default(), PerName::default());
    let keep = |event: &Event, names: &Names| {
        is_mpi.get(event.interval.name, names, MpiCall::of).is_some() && has_ended(event, part)
    };
    let mut threads = FxHashMap::<Option<i64>, Reader>::default();
    in_order::scan(
        part,
        &[Table::ApiCalls],
        names,
        keep,
        |Event { interval, thread, .. }, names| {
            let reader =
                threads.entry(thread).or_insert_with(|| Reader::starting_at(interval.start_ns));
            // A call inside another, as where Fortran's interface calls C's, is part of the outer one.
            if interval.start_ns < reader.reached_ns || reader.finalize_ns.is_some() {
                return;
            }
            match kinds.get(interval.name, names, MpiCall::of) {
                Some(MpiCall::Init) => {
                    *reader = Reader { saw_init: true, ..Reader::starting_at(interval.end_ns) };
                }
                Some(MpiCall::Finalize) => reader.finalize_ns = Some(interval.start_ns),
                Some(MpiCall::Synchronizing) => reader.add_collective(interval, names, room),
                Some(MpiCall::Other) => {
                    let ns = reader.add_wait(interval);
                    reader.other_waits_ns = reader.other_waits_ns.saturating_add(ns);
                }
                Some(MpiCall::IndependentIo) | None => reader.reached_ns = interval.end_ns,
            }
        },
    )?;
    let weight = |(_, reader): &(_, Reader)| {
        (reader.counts.values().sum::<u64>(), reader.saw_init, reader.waited_ns)
    };
    Ok(threads.into_iter().max_by_key(weight).unwrap_or_default())
}
