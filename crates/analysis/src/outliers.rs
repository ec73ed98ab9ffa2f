//! What the longest gaps and the slowest steps have in common.

use latchprof_run::PartInfo;
use serde::{Deserialize, Serialize};

/// How many of the longest are kept.
pub const KEPT: usize = 10;
/// A loaded host holds up a thread for tens of milliseconds now and then, so only more is news.
const LONG_NS: u64 = 50_000_000;
/// In a brief run, less is long too if it is one part in this many of the whole.
const PARTS_OF_WHOLE: u64 = 20;
const LEAST_NS: u64 = 1_000_000;

/// Whether losing `ns` at once, out of `whole_ns`, is worth telling.
pub fn is_long(ns: u64, whole_ns: u64) -> bool {
    ns >= LONG_NS || ns >= LEAST_NS.max(whole_ns / PARTS_OF_WHOLE)
}

/// When something began, and in which process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    /// Which run of the command it was in, from 0.
    pub repeat: u32,
    /// The time from the start of the run, as `--from` counts it.
    pub start_ns: i64,
    /// The process's rank.
    pub rank: Option<u32>,
    /// The process's id.
    pub pid: Option<u32>,
}

impl Place {
    /// Both times are on the clock of the part that `info` describes.
    pub(crate) fn new(info: &PartInfo, time_ns: i64, run_start_ns: i64) -> Self {
        let &PartInfo { repeat, rank, pid, .. } = info;
        Self { repeat, start_ns: time_ns.saturating_sub(run_start_ns), rank, pid }
    }
}
