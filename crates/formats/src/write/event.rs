//! What the writers need of every event, whatever its table.

use latchprof_run::Name;
use latchprof_run::tables::{Allocation, ApiCall, Kernel, MemoryCopy, Region};

#[derive(Clone, Copy, Default)]
pub struct Event {
    pub name: Name,
    pub start_ns: i64,
    pub duration_ns: i64,
    pub thread: Option<i64>,
    pub correlation_id: Option<i64>,
}

impl Event {
    /// `None` for a region without a start time, as in PAPI's files.
    pub fn of_region(Region { name, start_ns, duration_ns, thread, .. }: Region) -> Option<Self> {
        Some(Self { name, start_ns: start_ns?, duration_ns, thread, correlation_id: None })
    }

    pub fn end_ns(self) -> i64 {
        self.start_ns.saturating_add(self.duration_ns)
    }
}

macro_rules! from_rows {
    ($($row:ident),*) => {$(
        impl From<$row> for Event {
            fn from($row { name, start_ns, duration_ns, thread, correlation_id, .. }: $row) -> Self {
                Self { name, start_ns, duration_ns, thread, correlation_id }
            }
        }
    )*};
}

from_rows!(Kernel, ApiCall, MemoryCopy, Allocation);
