//! HIP's graph launches, whose kernels the runtime can mistime.
//!
//! From 6.2 it keeps a launch's names and times in two lists, and pairs them by position. HIP 6 puts
//! the closing barrier's time first once its signals are reused, which shows as a first kernel that
//! ran last. HIP 7 has more ways to go wrong, which do not show (ROCm/rocm-systems#10579).

use std::collections::BTreeMap;

use latchprof_run::tables::SummaryRow;
use latchprof_run::{Name, PartWriter, Table};
use latchprof_wire::{GRAPH_LAUNCH_NAME, GpuWork};

/// A limit on what a target, which is not trusted, can make the recorder hold.
const MAX_KERNELS: usize = 1 << 17;

const WARNING: &str = "The program launches HIP graphs, and this HIP can give their kernels one \
    another's times. So those kernels are only counted, and each such launch is timed as a whole, as \
    (HIP graph). On HIP 6, starting the program with DEBUG_CLR_GRAPH_PACKET_CAPTURE=0 gives each \
    kernel its time.";
const UNTIMED_WARNING: &str = "Some launches of HIP graphs have no time at all, as with a graph of \
    one kernel. The GPU was busier than it appears.";

/// Whether this version, as `hipRuntimeGetVersion` gives it, may pair names and times wrongly.
/// Version 0 is one that is not known yet.
pub fn is_affected(hip_version: u32) -> bool {
    matches!(hip_version / 100_000, 0 | 602..=715)
}

/// The kernels of one launch. The runtime reports them in a row, on one thread.
#[derive(Default)]
pub struct GraphLaunch {
    kernels: Vec<(GpuWork, Name)>,
    /// Whether their order shows a wrong pairing.
    is_checkable: bool,
}

impl GraphLaunch {
    /// Whether `work` cannot be part of this launch.
    pub fn ends_before(&self, work: &GpuWork) -> bool {
        self.kernels.len() == MAX_KERNELS
            || self.kernels.first().is_some_and(|(first, _)| first.correlation != work.correlation)
    }

    /// Adds a kernel. `has_lost_events` says whether records of the same thread have been dropped.
    pub fn push(&mut self, work: GpuWork, name: Name, hip_version: u32, has_lost_events: bool) {
        self.is_checkable = hip_version / 10_000_000 == 6 && !has_lost_events;
        self.kernels.push((work, name));
    }

    /// A lone time may be the barrier's, and kernels that no call is known for may be of many launches.
    fn is_one_launch_of_several(&self) -> bool {
        matches!(&self.kernels[..], [(first, _), _, ..] if first.correlation.ring().is_some())
    }

    fn is_paired_rightly(&self) -> bool {
        self.is_checkable
            && self.is_one_launch_of_several()
            && self.kernels.is_sorted_by_key(|(work, _)| work.begin_ns)
    }

    /// From the first start to the last end, which no pairing changes.
    fn whole(&self) -> Option<GpuWork> {
        let all = self.kernels.iter().map(|(work, _)| *work).filter(|work| work.begin_ns > 0);
        let whole = all.reduce(|whole, work| GpuWork {
            begin_ns: whole.begin_ns.min(work.begin_ns),
            end_ns: whole.end_ns.max(work.end_ns),
            ..whole
        });
        whole.filter(|_| self.is_one_launch_of_several())
    }
}

/// How often each kernel ran with a time that cannot be trusted.
#[derive(Default)]
pub struct Untimed(BTreeMap<Name, i64>);

impl Untimed {
    /// What of `launch` is timed rightly. The rest is counted, if it is of `start_ns` or later.
    pub fn sift(
        &mut self,
        launch: GraphLaunch,
        start_ns: i64,
        writer: &mut PartWriter,
    ) -> Vec<(GpuWork, Name)> {
        let is_recorded = launch.kernels.iter().any(|(work, _)| work.begin_ns as i64 >= start_ns);
        if !is_recorded {
            return Vec::new();
        } else if launch.is_paired_rightly() {
            return launch.kernels;
        }
        writer.warn(WARNING);
        for &(_, name) in launch.kernels.iter().filter(|(_, name)| !writer.text(*name).is_empty()) {
            *self.0.entry(name).or_default() += 1;
        }
        let Some(whole) = launch.whole() else {
            writer.warn(UNTIMED_WARNING);
            return Vec::new();
        };
        vec![(whole, writer.name(GRAPH_LAUNCH_NAME))]
    }

    /// Writes the counts so far, as rows that readers add up.
    pub fn write(&mut self, writer: &mut PartWriter) {
        for (name, calls) in std::mem::take(&mut self.0) {
            let table_name = writer.name(Table::Kernels.name());
            writer.push(SummaryRow { table_name, name, calls, ..Default::default() });
        }
    }
}
