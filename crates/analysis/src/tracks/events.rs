//! A part's events, as the tracks that they are on.

use latchprof_run::tables::{Kernel, MemoryCopy, Region, Sample};
use latchprof_run::{Error, Name, Names, Part, Table, row};
use latchprof_symbols::{WaitReason, demangle};
use rustc_hash::FxHashMap;

use super::{Lane, OnThread};
use crate::{CallTree, Filter};

row! {
    struct Timed {
        name: Name,
        start_ns: Option<i64>,
        duration_ns: i64,
        thread: Option<i64>,
        gpu: Option<i64>,
        queue: Option<i64>,
        dispatch_id: Option<i64>,
        instances: Option<i64>,
    }
}

/// What is known of an event, beyond its name and its times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs)]
pub enum Detail {
    /// The fields are those of [`Kernel`].
    Kernel {
        grid: [Option<i64>; 3],
        workgroup: [Option<i64>; 3],
        lds_bytes: Option<i64>,
        scratch_bytes: Option<i64>,
        vgprs: Option<i64>,
        sgprs: Option<i64>,
    },
    /// The fields are those of [`MemoryCopy`].
    Copy { bytes: Option<i64>, is_pageable: Option<bool> },
    /// The fields are those of [`Region`].
    Operator { input_dims: Name, input_types: Option<Name> },
    /// What a thread waited for, and at which file and line.
    Wait { reason: WaitReason, source: Option<(Name, i64)> },
}

/// The correlation ids that tie a kernel or copy to calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Correlation {
    pub launch: i64,
    /// The call that was captured as its node of a graph, or else `launch`.
    pub origin: i64,
}

pub(super) struct Event {
    pub lane: Lane,
    pub name: Name,
    pub start_ns: i64,
    pub duration_ns: i64,
    pub detail: Option<Detail>,
    pub correlation: Option<Correlation>,
}

impl Event {
    fn new(lane: Lane, name: Name, start_ns: i64, duration_ns: i64) -> Self {
        let duration_ns = duration_ns.max(0);
        Self { lane, name, start_ns, duration_ns, detail: None, correlation: None }
    }
}

/// Applies a [`Filter`] to kernels, and matches each name only once.
struct KernelFilter<'a> {
    filter: &'a Filter,
    by_name: FxHashMap<Name, bool>,
}

impl<'a> KernelFilter<'a> {
    fn new(filter: &'a Filter) -> Self {
        Self { filter, by_name: FxHashMap::default() }
    }

    fn keeps(&mut self, name: Name, dispatch_id: Option<i64>, names: &Names) -> bool {
        let matches = || self.filter.keeps_kernel(&demangle(&names[name]));
        self.filter.keeps_dispatch(dispatch_id)
            && (self.filter.kernel.is_none() || *self.by_name.entry(name).or_insert_with(matches))
    }
}

/// Shows `each` the rows of `table` that have a time and pass `filter`, without their details.
pub(super) fn scan_table(
    part: &Part,
    table: Table,
    filter: &Filter,
    names: &mut Names,
    mut each: impl FnMut(Event),
) -> Result<(), Error> {
    let mut kernels = KernelFilter::new(filter);
    part.scan(table, names, |row: Timed, names| {
        let lane = match table {
            Table::Kernels | Table::Copies if !filter.keeps_gpu(row.gpu) => return,
            Table::Kernels if !kernels.keeps(row.name, row.dispatch_id, names) => return,
            Table::Kernels => Lane::Queue(row.gpu, row.queue),
            Table::Copies => Lane::Copies(row.gpu),
            Table::Regions => Lane::Thread(row.thread, OnThread::Regions),
            _ => Lane::Thread(row.thread, OnThread::Calls),
        };
        if let Some(start_ns) = row.start_ns.filter(|_| row.instances.is_none()) {
            each(Event::new(lane, row.name, start_ns, row.duration_ns));
        }
    })
}

/// The tables whose rows are events with a measured start and end.
pub(super) const TRACED_TABLES: [Table; 4] =
    [Table::Kernels, Table::Copies, Table::Regions, Table::ApiCalls];

/// Shows `each` the events of all [`TRACED_TABLES`], with their details.
pub(super) fn scan_in_detail(
    part: &Part,
    filter: &Filter,
    names: &mut Names,
    mut each: impl FnMut(Event),
) -> Result<(), Error> {
    let mut kernels = KernelFilter::new(filter);
    part.scan(Table::Kernels, names, |row: Kernel, names| {
        if filter.keeps_gpu(row.gpu) && kernels.keeps(row.name, row.dispatch_id, names) {
            let Kernel { lds_bytes, scratch_bytes, vgprs, sgprs, .. } = row;
            let grid = [row.grid_x, row.grid_y, row.grid_z];
            let workgroup = [row.workgroup_x, row.workgroup_y, row.workgroup_z];
            let correlate =
                |launch| Correlation { launch, origin: row.captured_by.unwrap_or(launch) };
            each(Event {
                detail: Some(Detail::Kernel {
                    grid,
                    workgroup,
                    lds_bytes,
                    scratch_bytes,
                    vgprs,
                    sgprs,
                }),
                correlation: row.correlation_id.map(correlate),
                ..Event::new(
                    Lane::Queue(row.gpu, row.queue),
                    row.name,
                    row.start_ns,
                    row.duration_ns,
                )
            });
        }
    })?;
    part.scan(Table::Copies, names, |row: MemoryCopy, _| {
        if filter.keeps_gpu(row.gpu) {
            let is_pageable = row.is_pageable.map(|flag| flag != 0);
            each(Event {
                detail: Some(Detail::Copy { bytes: row.bytes, is_pageable }),
                correlation: row.correlation_id.map(|id| Correlation { launch: id, origin: id }),
                ..Event::new(Lane::Copies(row.gpu), row.name, row.start_ns, row.duration_ns)
            });
        }
    })?;
    part.scan(Table::Regions, names, |row: Region, _| {
        if let Some(start_ns) = row.start_ns.filter(|_| row.instances.is_none()) {
            let lane = Lane::Thread(row.thread, OnThread::Regions);
            let event = Event::new(lane, row.name, start_ns, row.duration_ns);
            each(Event { detail: inputs_of(&row), ..event });
        }
    })?;
    scan_table(part, Table::ApiCalls, filter, names, each)
}

/// An operator's inputs, if they are known.
pub(super) fn inputs_of(region: &Region) -> Option<Detail> {
    Some(Detail::Operator { input_dims: region.input_dims?, input_types: region.input_types })
}

/// Shows `each` the samples, and the waits of the threads that are not idle.
pub(super) fn scan_sampled(
    part: &Part,
    tree: &CallTree,
    names: &mut Names,
    mut each: impl FnMut(Event),
) -> Result<(), Error> {
    let Some(period_ns) = part.info.sample_period_ns.filter(|&ns| ns > 0) else { return Ok(()) };
    let mut functions = FxHashMap::default();
    part.scan(Table::Samples, &mut Names::default(), |sample: Sample, _| {
        let name = *functions.entry(sample.stack_id).or_insert_with(|| {
            let function = tree.program_stack(sample.stack_id).next();
            let function = function.map_or("[unknown]", |entry| &tree.names[entry.function]);
            names.intern(tree.runtime_call(sample.stack_id).unwrap_or(function))
        });
        let lane = Lane::Thread(Some(sample.thread), OnThread::Samples);
        // A sample stands for the time before it, as far as that was recorded.
        let ns = sample.time_ns.saturating_sub(part.info.start_ns).clamp(0, period_ns);
        each(Event::new(lane, name, sample.time_ns.saturating_sub(ns), ns));
    })?;
    tree.scan_waits(part, |wait, place| {
        let source = place.code.source.as_ref().map(|(file, line)| (names.intern(file), *line));
        let lane = Lane::Thread(Some(wait.thread), OnThread::Waits);
        let event =
            Event::new(lane, names.intern(&place.code.function), wait.start_ns, wait.duration_ns);
        each(Event { detail: Some(Detail::Wait { reason: place.reason, source }), ..event });
    })
}
