//! Collectives and messages: what each calling place moved, how long it waited, and for whom.
//! `docs/collectives.md` gives the rules.
//!
//! Each process is read alone into a `record`: exact totals, a bounded sample of its operations,
//! and its `activity` between them. Once all are in, `alignment` finds which operations of two ranks
//! are the same one, `clocks` puts them on one timeline, `instances` and `messages` say whom each
//! waited for, `delays` traces each wait to its origin, and `blame` adds them up.
//!
//! | word | means |
//! |---|---|
//! | operation | One rank's part in one collective or message. |
//! | stream | A rank's operations that the other side sees in the same order: its collectives in one group, or its messages to or from one peer. |
//! | instance | One collective, over all the members of its group. |

mod activity;
mod alignment;
mod blame;
mod clocks;
mod delays;
mod instances;
mod kernels;
mod matching;
mod messages;
mod over_time;
mod packed;
mod reading;
mod record;
mod sampling;
#[cfg(test)]
mod tests;
mod traffic;
mod waits;

use std::collections::BTreeMap;

use latchprof_run::{Error, Names, Part, PartInfo};
use serde::{Deserialize, Serialize};

pub use self::instances::Instance;
pub use self::matching::Matching;
pub use self::over_time::{WaitingRanks, WaitsOverTime};
use self::packed::Packed;
pub use self::record::{Operation, Record, Transport};
pub use self::sampling::scramble;
pub use self::traffic::Traffic;
pub use self::waits::Waits;
use crate::processes::Load;
use crate::{Doubt, Excess};

/// One place in the program that communicates. Its figures are summed over the ranks.
#[derive(Clone, Debug)]
pub struct CollectiveUse {
    /// The function that it calls, or without that, the collective or the kernel.
    pub name: String,
    /// The function that it is in.
    pub function: Option<String>,
    /// Its file and line, as `file:line`.
    pub source: Option<String>,
    /// Whether its times are those of kernels, which other work on the GPU may hide.
    pub is_on_gpu: bool,
    /// How many times it was called.
    pub calls: u64,
    /// The data of those calls. For a call that waits, it is that of the operations that it ended.
    pub bytes: Option<u64>,
    /// All the time in its calls or kernels.
    pub total_ns: u64,
    /// The part of that before the other side had come. It is missing if no call was matched.
    pub wait_ns: Option<u64>,
    /// The rest of the time of the calls that were matched.
    pub transfer_ns: Option<u64>,
    /// The rate of one rank's data, from when both sides had come until it was seen to be done.
    pub bytes_per_second: Option<f64>,
    /// The wall time in which any rank waited here. The job would gain no more if nobody were late.
    pub gain_ns: Option<u64>,
    /// The ranks that were waited for, with the longest wait first.
    pub late: Vec<LateRank>,
    /// Whether the waits are scaled up from a sample of the calls.
    pub is_sampled: bool,
    /// Why much of its time is neither waiting nor transfer, or why its times are tainted.
    pub doubt: Option<Doubt>,
}

impl CollectiveUse {
    /// The time of the calls that were not matched, for which nobody is blamed.
    pub fn unmatched_ns(&self) -> u64 {
        let matched_ns = self.wait_ns.unwrap_or(0).saturating_add(self.transfer_ns.unwrap_or(0));
        self.total_ns.saturating_sub(matched_ns)
    }
}

/// A rank for which others waited at one place.
#[derive(Clone, Debug)]
pub struct LateRank {
    /// Its rank in the job.
    pub rank: u32,
    /// The others' waits for it, summed over them.
    pub caused_wait_ns: u64,
    /// The wall time in which any of them waited for it.
    pub gain_ns: u64,
    /// On what it spent more time than they did: a region or call, then a function, then a wait.
    pub causes: Vec<Excess>,
}

impl LateRank {
    /// The most specific of its causes.
    pub fn cause(&self) -> Option<&Excess> {
        self.causes.iter().rfind(|cause| cause.name.is_some()).or(self.causes.first())
    }
}

/// The records of all processes read so far.
#[derive(Default, Serialize, Deserialize)]
pub struct Records(Vec<Packed>);

impl Records {
    /// `processes` is the number in the whole run. `run_start_ns` is on the clock of `part`.
    pub fn add(
        &mut self,
        part: &Part,
        load: &Load,
        processes: usize,
        run_start_ns: i64,
    ) -> Result<(), Error> {
        for transport in [Transport::Gpu, Transport::Host] {
            let mut names = Names::default();
            let record = reading::read(part, load, transport, processes, &mut names)?;
            self.0.extend(
                record.map(|record| Packed::of(&Record { run_start_ns, ..record }, &names)),
            );
        }
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Call this once every process is in.
    pub fn finish(self) -> Communication {
        let mut names = Names::default();
        let records = self.0.into_iter().map(|packed| packed.unpack(&mut names)).collect();
        Communication { names, records }
    }
}

/// The records of all of a run's processes.
pub struct Communication {
    names: Names,
    records: Vec<Record>,
}

impl Communication {
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// A matching for each transport in each repeat. `infos` are those of all the run's processes.
    pub fn matchings(&self, infos: &[PartInfo]) -> Vec<Matching<'_>> {
        let mut jobs = BTreeMap::<_, Vec<_>>::new();
        for record in &self.records {
            jobs.entry((record.transport, record.repeat)).or_default().push(record);
        }
        let sizes = infos.iter().flat_map(|info| {
            [info.ranks, info.world_size, info.rank.map(|rank| rank.saturating_add(1))]
        });
        let job_size = sizes.flatten().max().unwrap_or(0);
        jobs.into_values().map(|records| Matching::of(records, job_size)).collect()
    }

    /// Each place that communicates, with the longest total first, and when the ranks waited. `taint`
    /// applies to all the places.
    pub fn places(
        &self,
        matchings: &[Matching],
        taint: Option<Doubt>,
    ) -> (Vec<CollectiveUse>, Option<WaitsOverTime>) {
        blame::places(matchings, &self.names, taint)
    }

    /// Each pair of ranks with messages between them, with the most bytes first.
    pub fn traffic(matchings: &[Matching]) -> Vec<Traffic> {
        traffic::of(matchings)
    }
}
