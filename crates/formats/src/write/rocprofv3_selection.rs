//! The part of a recording that rocprofv3's flags asked for.

use std::cmp::Reverse;
use std::collections::HashMap;

use latchprof_run::tables::{Allocation, ApiCall, Counter, Kernel, MemoryCopy, Region};
use latchprof_run::{Error, MemoryPart, Name, Names, Part, PartWriter, Table};
use latchprof_symbols::demangle_for_rocprof;

use super::rocprofv3::truncated;
use crate::vocabulary::{as_in_rocprof, rocprof_domain};

/// The names and values of counters, by the id of their dispatch.
pub type CounterValues = HashMap<i64, Vec<(String, f64)>>;

/// Which rows to keep, and how to name their kernels.
#[expect(missing_docs)]
pub struct Selection {
    pub kernels: bool,
    pub copies: bool,
    pub allocations: bool,
    pub markers: bool,
    /// Of calls.
    pub domains: Vec<&'static str>,
    pub truncates: bool,
    /// Names kernels after the range that launched them.
    pub renames: bool,
}

/// The innermost range around each call, by its correlation id.
fn ranges_of_calls(part: &Part, names: &mut Names) -> Result<HashMap<i64, Name>, Error> {
    let mut spans = Vec::new();
    part.scan(Table::Regions, names, |row: Region, _| {
        spans.extend(
            row.start_ns.map(|ns| (row.thread, ns, Reverse(row.duration_ns), Ok(row.name))),
        );
    })?;
    part.scan(Table::ApiCalls, &mut Names::default(), |row: ApiCall, _| {
        spans.extend(row.correlation_id.map(|id| (row.thread, row.start_ns, Reverse(0), Err(id))));
    })?;
    spans.sort_unstable();
    let (mut open, mut ranges) = (Vec::<(Option<i64>, i64, Name)>::new(), HashMap::new());
    for (thread, start_ns, Reverse(duration_ns), range_or_call) in spans {
        while open.pop_if(|(of, end_ns, _)| *of != thread || *end_ns <= start_ns).is_some() {}
        match range_or_call {
            Ok(name) => open.push((thread, start_ns.saturating_add(duration_ns), name)),
            Err(id) => ranges.extend(open.last().map(|&(.., name)| (id, name))),
        }
    }
    Ok(ranges)
}

impl Selection {
    /// Whether it needs more than the GPU runtime's own hook gives.
    pub fn has_library_calls(&self) -> bool {
        self.domains.iter().any(|domain| !domain.starts_with("HIP"))
    }

    /// Keeps only rows whose start `is_due`. The kernels that have `counters` are kept, with those.
    pub fn apply(
        &self,
        part: &Part,
        counters: &CounterValues,
        is_due: impl Fn(i64) -> bool,
    ) -> Result<MemoryPart, Error> {
        let mut kept = MemoryPart::from(PartWriter::new(part.info.clone()));
        let mut names = Names::default();
        if self.kernels || !counters.is_empty() {
            let ranges =
                if self.renames { ranges_of_calls(part, &mut names)? } else { HashMap::new() };
            let mut shown = HashMap::new();
            part.scan(Table::Kernels, &mut names, |row: Kernel, names| {
                let name = match row.correlation_id.and_then(|id| ranges.get(&id)) {
                    Some(&range) => kept.writer.name(&names[range]),
                    None if self.truncates => *shown.entry(row.name).or_insert_with(|| {
                        kept.writer.name(truncated(&demangle_for_rocprof(&names[row.name])))
                    }),
                    None => kept.writer.name(&names[row.name]),
                };
                let Kernel { dispatch_id, gpu, .. } = row;
                let values = dispatch_id.and_then(|id| counters.get(&id));
                if is_due(row.start_ns) && (self.kernels || values.is_some()) {
                    kept.push(Kernel { name, symbol: None, ..row });
                    for (counter, value) in values.into_iter().flatten() {
                        let counter = kept.writer.name(counter);
                        kept.push(Counter { name, dispatch_id, gpu, counter, value: *value });
                    }
                }
            })?;
        }
        part.scan(Table::ApiCalls, &mut names, |row: ApiCall, names| {
            let domain = rocprof_domain(&names[row.name]);
            if domain.is_some_and(|domain| self.domains.contains(&domain)) && is_due(row.start_ns) {
                let name = kept.writer.name(&names[row.name]);
                kept.push(ApiCall { name, ..row });
            }
        })?;
        part.scan(Table::Copies, &mut names, |row: MemoryCopy, names| {
            if self.copies && is_due(row.start_ns) {
                let name = kept.writer.name(&names[row.name]);
                kept.push(MemoryCopy { name, ..row });
            }
        })?;
        part.scan(Table::Allocations, &mut names, |row: Allocation, names| {
            let has_record = as_in_rocprof(row, &names[row.name], 0).is_some();
            if self.allocations && has_record && is_due(row.start_ns) {
                let name = kept.writer.name(&names[row.name]);
                kept.push(Allocation { name, ..row });
            }
        })?;
        part.scan(Table::Regions, &mut names, |row: Region, names| {
            if self.markers && row.start_ns.is_some_and(&is_due) {
                let name = kept.writer.name(&names[row.name]);
                kept.push(Region { name, ..row });
            }
        })?;
        super::pc_samples::scan(part, |row, names| {
            if is_due(row.time_ns) {
                let mut sample = row.renamed(|name| kept.writer.name(&names[name]));
                if self.truncates {
                    sample.name =
                        kept.writer.name(truncated(&demangle_for_rocprof(&names[row.name])));
                }
                kept.push(sample);
            }
        })?;
        Ok(kept)
    }
}
