//! The calls and kernels that had not ended when the recording did.

use latchprof_run::tables::{self, KERNEL_IN_FLIGHT, RUNNING_KERNEL};
use latchprof_run::{Error, Names, Part, Table};
use latchprof_symbols::{WaitReason, demangle};
use serde::{Deserialize, Serialize};

use super::place::CodePlace;

/// What was unfinished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum UnfinishedKind {
    /// A kernel that its queue was seen to be in.
    Kernel,
    /// A kernel that was launched and not seen to end, by a process that died or was waiting.
    KernelInFlight,
    /// A traced call.
    Call,
}

/// A call or kernel that never ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unfinished {
    /// Which of those it is.
    pub kind: UnfinishedKind,
    /// Its demangled name.
    pub name: String,
    /// The rank of its process.
    pub rank: Option<u32>,
    /// The id of its process.
    pub pid: Option<u32>,
    /// How much of the recording it had lasted.
    pub duration_ns: u64,
    /// For how long its process was recorded.
    pub process_ns: u64,
    /// The line that made the call.
    pub caller: Option<CodePlace>,
}

/// Where a thread was at some moment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Whereabouts {
    /// The line that it had reached.
    pub code: CodePlace,
    /// What it waited for there, unless it ran.
    pub reason: Option<WaitReason>,
}

impl Unfinished {
    /// Whether it took so much of the recording that the job may be stuck in it.
    pub fn dominates(&self) -> bool {
        const SHORTEST_NS: u64 = 200_000_000;
        const LONG_NS: u64 = 60_000_000_000;
        self.duration_ns >= (self.process_ns / 2).clamp(SHORTEST_NS, LONG_NS)
    }
}

/// What `part` left unfinished. `caller` gives the line of a thread that ended in a call of some length.
pub fn of(
    part: &Part,
    caller: impl Fn(Option<i64>, i64) -> Option<CodePlace>,
) -> Result<Vec<Unfinished>, Error> {
    let (mut all, info) = (Vec::new(), &part.info);
    part.scan(Table::Unfinished, &mut Names::default(), |row: tables::Unfinished, names| {
        let kind = match &names[row.kind] {
            RUNNING_KERNEL => UnfinishedKind::Kernel,
            KERNEL_IN_FLIGHT => UnfinishedKind::KernelInFlight,
            _ => UnfinishedKind::Call,
        };
        all.push(Unfinished {
            kind,
            name: demangle(&names[row.name]).into(),
            rank: info.rank,
            pid: info.pid,
            duration_ns: row.duration_ns.max(0) as u64,
            process_ns: info.end_ns.saturating_sub(info.start_ns).max(0) as u64,
            caller: caller(row.thread, row.duration_ns).filter(|_| kind == UnfinishedKind::Call),
        });
    })?;
    Ok(all)
}
