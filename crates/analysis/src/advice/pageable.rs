//! How much of the copying between host and GPU used pageable memory.

use latchprof_run::tables::CopyDirection;
use latchprof_run::{Error, Name, Names, Part, Table, row};
use serde::{Deserialize, Serialize};

use crate::per_name::PerName;

row! {
    struct Transfer {
        name: Name,
        duration_ns: i64,
        bytes: Option<i64>,
        is_pageable: Option<i64>,
    }
}

/// Smaller copies only fetch a value or pass a few, and their cost is the wait and not the bytes.
const SMALLEST_BULK_BYTES: i64 = 64 << 10;

/// The times of the copies of 64 KiB or more between a host and its GPUs.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct HostCopies {
    /// How many there were.
    pub count: u64,
    /// Their time on the GPU.
    pub total_ns: u64,
    /// The part of that which is known to have used pageable memory.
    pub pageable_ns: u64,
    /// The part that is known to have used pinned memory.
    pub pinned_ns: u64,
}

impl HostCopies {
    pub(crate) fn add(&mut self, part: &Part) -> Result<(), Error> {
        let mut touches_host = PerName::default();
        part.scan(Table::Copies, &mut Names::default(), |copy: Transfer, names| {
            let is_of_host = |name: &str| {
                use CopyDirection::{DeviceToHost, HostToDevice};
                matches!(CopyDirection::named(name), HostToDevice | DeviceToHost)
            };
            let is_bulk = copy.bytes.is_none_or(|bytes| bytes >= SMALLEST_BULK_BYTES);
            if is_bulk && touches_host.get(copy.name, names, is_of_host) {
                let total_ns = copy.duration_ns.max(0) as u64;
                let ns_if = |flag| if copy.is_pageable == Some(flag) { total_ns } else { 0 };
                self.merge(Self { count: 1, total_ns, pageable_ns: ns_if(1), pinned_ns: ns_if(0) });
            }
        })
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.pageable_ns = self.pageable_ns.saturating_add(other.pageable_ns);
        self.pinned_ns = self.pinned_ns.saturating_add(other.pinned_ns);
    }
}
