//! A part's events, as the tracks that they are on.

use latchprof_run::tables::Sample;
use latchprof_run::{Error, Name, Names, Part, Table, row};
use latchprof_symbols::demangle;
use rustc_hash::FxHashMap;

use super::Lane;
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

pub struct Event {
    pub lane: Lane,
    pub name: Name,
    pub start_ns: i64,
    pub duration_ns: i64,
}

/// Shows `each` all that has a time and passes `filter`.
pub fn scan(
    part: &Part,
    filter: &Filter,
    names: &mut Names,
    mut each: impl FnMut(Event),
) -> Result<(), Error> {
    let mut kept_kernels = FxHashMap::<Name, bool>::default();
    for table in [Table::Kernels, Table::Copies, Table::Regions, Table::ApiCalls] {
        part.scan(table, names, |row: Timed, names| {
            let Timed { name, duration_ns, thread, gpu, queue, .. } = row;
            let mut keeps_kernel = || {
                let by_name = || filter.keeps_kernel(&demangle(&names[name]));
                filter.keeps_dispatch(row.dispatch_id)
                    && (filter.kernel.is_none()
                        || *kept_kernels.entry(name).or_insert_with(by_name))
            };
            let lane = match table {
                Table::Kernels | Table::Copies if !filter.keeps_gpu(gpu) => return,
                Table::Kernels if !keeps_kernel() => return,
                Table::Kernels => Lane::Queue(gpu, queue),
                Table::Copies => Lane::Copies(gpu),
                Table::Regions => Lane::Thread(thread, super::OnThread::Regions),
                _ => Lane::Thread(thread, super::OnThread::Calls),
            };
            if let Some(start_ns) = row.start_ns.filter(|_| row.instances.is_none()) {
                each(Event { lane, name, start_ns, duration_ns: duration_ns.max(0) });
            }
        })?;
    }
    let Some(period_ns) = part.info.sample_period_ns.filter(|&ns| ns > 0) else { return Ok(()) };
    let (tree, mut functions) = (CallTree::load(part)?, FxHashMap::default());
    part.scan(Table::Samples, &mut Names::default(), |sample: Sample, _| {
        let name = *functions.entry(sample.stack_id).or_insert_with(|| {
            let entry = tree.program_stack(sample.stack_id).next();
            names.intern(entry.map_or("[unknown]", |entry| &tree.names[entry.function]))
        });
        each(Event {
            lane: Lane::Thread(Some(sample.thread), super::OnThread::Samples),
            name,
            start_ns: sample.time_ns.saturating_sub(period_ns),
            duration_ns: period_ns,
        });
    })
}
