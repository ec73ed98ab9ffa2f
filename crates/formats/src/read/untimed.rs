//! Dispatches without times, as in a run that rocprof v1 made only for its counters.

use latchprof_run::tables::{Kernel, SummaryRow};
use latchprof_run::{MemoryPart, Name, Table};
use latchprof_symbols::demangle;
use rustc_hash::{FxHashMap, FxHashSet};

use super::omissions::{Omissions, Reason};

/// Files spell one kernel with and without its `.kd`.
fn shown(part: &MemoryPart, name: Name) -> String {
    demangle(&part.writer.text(name)).into()
}

/// Removes the untimed calls of each kernel that has timed ones, since a sum over both would have
/// no time at all.
pub fn remove_where_timed(parts: &mut [MemoryPart], omissions: &mut Omissions) {
    let mut timed = FxHashSet::default();
    let mut untimed_in_parts = Vec::new();
    for part in parts.iter_mut() {
        let kernels = part.writer.name(Table::Kernels.name());
        let (mut names, mut untimed) = (FxHashSet::default(), FxHashSet::default());
        part.scan(|row: Kernel| _ = names.insert(row.name));
        part.scan(|row: SummaryRow| match row.total_ns {
            _ if row.table_name != kernels => {}
            Some(_) => _ = names.insert(row.name),
            None => _ = untimed.insert(row.name),
        });
        timed.extend(names.into_iter().map(|name| shown(part, name)));
        untimed_in_parts.push((kernels, untimed));
    }
    for (part, (kernels, mut untimed)) in parts.iter_mut().zip(untimed_in_parts) {
        untimed.retain(|&name| timed.contains(&shown(part, name)));
        if untimed.is_empty() {
            continue;
        }
        let mut removed = FxHashMap::<Name, u64>::default();
        part.retain(|row: &mut SummaryRow| {
            let is_removed =
                row.table_name == kernels && row.total_ns.is_none() && untimed.contains(&row.name);
            if is_removed {
                let calls = removed.entry(row.name).or_default();
                *calls = calls.saturating_add(row.calls.unsigned_abs());
            }
            !is_removed
        });
        for (name, calls) in removed {
            omissions.add(Reason::Untimed, &shown(part, name), calls);
        }
    }
}
