//! The `.rpd` database of rocmProfileData, in versions 2 and 3 of its schema.
//!
//! `rocpd_api` has the calls and markers of all processes, `rocpd_op` has the work of all GPUs, and
//! `rocpd_api_ops` ties the two together. The high half of an id numbers the traced process.

use latchprof_run::tables::{CopyDirection, Kernel, MemoryCopy};
use latchprof_symbols::Library;
use rustc_hash::{FxHashMap, FxHashSet};

use super::error::{Problem, Result, RowError};
use super::labels;
use super::omissions::Reason;
use super::sink::Sink;
use super::sqlite::{Database, Record};
use crate::vocabulary::{copy_direction, kernel_of_size, work_items};

/// The tables that are read, or that only describe others. So do those that begin with `ext_`.
const KNOWN_TABLES: [&str; 9] = [
    "api",
    "op",
    "api_ops",
    "kernelapi",
    "copyapi",
    "string",
    "ustring",
    "metadata",
    "kernelcodeobject",
];
/// The names under which the tracer records its own work, beside each table's `writeRows`.
const ROCTRACER_CALLBACK: &str = "hcc_activity_callback";
const SDK_CALLBACK: &str = "RocprofDataSource::buffer_callback";
const OVERHEAD: [&str; 4] = [ROCTRACER_CALLBACK, SDK_CALLBACK, "BLOCKING", "rpdflush"];
/// CUPTI's types of work, whose stream is in `sequenceId`.
const CUPTI_TYPES: [&str; 4] = ["Kernel", "ConcurrentKernel", "Memcpy", "Memset"];
/// How the names of the types of work begin that are copies or fills.
const COPY_TYPES: [&str; 5] = ["Copy", "Fill", "MEMORY_COPY", "Memcpy", "Memset"];
/// The launches that give their grid in work-items.
const LAUNCHES_IN_ITEMS: [&str; 2] = ["hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel"];
/// Stands for the process of work that no call explains.
const UNKNOWN_PROCESS: i64 = -1;

const WORK: &str = "
    SELECT o.id, t.string, d.string, n.string, o.start, o.end, o.gpuId, o.queueId, o.sequenceId,
        j.api_id, a.pid, a.tid, c.size, c.width, c.height, c.kind,
        k.gridX, k.gridY, k.gridZ, k.workgroupX, k.workgroupY, k.workgroupZ,
        k.groupSegmentSize, k.privateSegmentSize, s.string
    FROM rocpd_op o
    LEFT JOIN rocpd_string t ON t.id = o.opType_id
    LEFT JOIN rocpd_string d ON d.id = o.description_id
    LEFT JOIN (SELECT op_id, min(api_id) AS api_id FROM rocpd_api_ops GROUP BY op_id) j ON j.op_id = o.id
    LEFT JOIN rocpd_api a ON a.id = j.api_id
    LEFT JOIN rocpd_string n ON n.id = a.apiName_id
    LEFT JOIN rocpd_copyapi c ON c.api_ptr_id = j.api_id
    LEFT JOIN rocpd_kernelapi k ON k.api_ptr_id = j.api_id
    LEFT JOIN rocpd_string s ON s.id = k.kernelName_id";

pub fn recognises(database: &Database) -> bool {
    database.has("rocpd_op")
}

/// The library from which the tracer had its records, which decides what a launch's sizes mean.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Backend {
    /// The sizes are the call's arguments, as they are from CUPTI.
    Roctracer,
    /// The sizes are the dispatch packet's.
    RocprofilerSdk,
}

impl Backend {
    /// Only the names in a file show it.
    fn of(database: &Database) -> Option<Self> {
        let has = |test: &str| {
            database.value::<i64>(&format!("SELECT 1 FROM rocpd_string WHERE {test}")).is_some()
        };
        if has(&format!("string = '{SDK_CALLBACK}' OR string GLOB 'MEMORY_COPY_*'")) {
            return Some(Self::RocprofilerSdk);
        }
        let of_roctracer = "'CopyHostToDevice', 'CopyDeviceToHost', 'ConcurrentKernel', 'Kernel'";
        has(&format!("string IN ('{ROCTRACER_CALLBACK}', {of_roctracer})"))
            .then_some(Self::Roctracer)
    }
}

fn enter(pid: Option<i64>, sink: &mut Sink) {
    if sink.switch_process(pid.unwrap_or(UNKNOWN_PROCESS)) {
        sink.info().pid = pid.and_then(|pid| pid.try_into().ok());
    }
}

struct Reader {
    backend: Option<Backend>,
    /// The process of each session, which is the high half of its rows' ids.
    sessions: FxHashMap<i64, i64>,
    /// The calls with several pieces of work, none of which has the call's sizes to itself.
    shared_calls: FxHashSet<i64>,
}

impl Reader {
    fn add_call(&mut self, row: Record, sink: &mut Sink) -> Result<(), RowError> {
        let (name, [id]) = (row.text(1), row.integers(0)?);
        let [pid, thread, start_ns, end_ns] = row.integers(3)?;
        self.sessions.extend(id.map(|id| id >> 32).zip(pid));
        if OVERHEAD.contains(&&*name) || name.ends_with("Table::writeRows") {
            sink.omissions.add(Reason::UnreadRecord, "records of rpd's own overhead", 1);
            return Ok(());
        }
        enter(pid, sink);
        match sink.times(&name, start_ns, end_ns) {
            Some(times) if name == "UserMarker" => {
                labels::add_range(&row.text(2), times, thread, sink)
            }
            Some(times) if Library::of_call(&name).is_some() => sink.call(&name, times, thread, id),
            // The tracer's own `rangePush` names a range here.
            Some(times) => sink.range(&name, times, thread),
            None => {}
        }
        Ok(())
    }

    /// All that the launch of the kernel in `row` says of it.
    fn launch(&self, row: &Record) -> Result<Kernel, RowError> {
        let known = |sizes: [Option<i64>; 3]| sizes.map(|size| size.filter(|&size| size > 0));
        let (grid, workgroup) = (known(row.integers(16)?), known(row.integers(19)?));
        let [group_segment, private_segment] = row.integers(22)?;
        let grid = match self.backend {
            _ if LAUNCHES_IN_ITEMS.contains(&&*row.text(3)) => grid,
            Some(Backend::RocprofilerSdk) => grid,
            Some(Backend::Roctracer) => work_items(grid, workgroup),
            None => [None; 3],
        };
        let is_from = |backend| self.backend == Some(backend);
        Ok(Kernel {
            dynamic_lds_bytes: group_segment.filter(|_| is_from(Backend::Roctracer)),
            lds_bytes: group_segment.filter(|_| is_from(Backend::RocprofilerSdk)),
            scratch_bytes: private_segment.filter(|_| is_from(Backend::RocprofilerSdk)),
            ..kernel_of_size(grid, workgroup)
        })
    }

    fn add_work(&self, row: Record, sink: &mut Sink) -> Result<(), RowError> {
        let ([id], op_type) = (row.integers(0)?, row.text(1));
        let [start_ns, end_ns, gpu, queue, sequence, correlation_id, pid, thread] =
            row.integers(4)?;
        let is_copy = COPY_TYPES.iter().any(|start| op_type.starts_with(start));
        let is_alone = correlation_id.is_some_and(|id| !self.shared_calls.contains(&id));
        let name = match row.text(2) {
            _ if is_copy => direction(&row)?.name().into(),
            name if name.is_empty() && is_alone && !row.text(24).is_empty() => row.text(24),
            name if name.is_empty() && matches!(&*op_type, "KernelExecution" | "Task") => {
                op_type.clone()
            }
            name if name.is_empty() => {
                sink.omissions.add(Reason::UnreadRecord, &format!("work of type {op_type}"), 1);
                return Ok(());
            }
            name => name,
        };
        enter(pid.or_else(|| self.sessions.get(&(id? >> 32)).copied()), sink);
        let Some((start_ns, duration_ns)) = sink.times(&name, start_ns, end_ns) else {
            return Ok(());
        };
        let stream = sequence.filter(|_| CUPTI_TYPES.contains(&&*op_type));
        let (name, queue) = (sink.name(&name), stream.or(queue));
        if is_copy {
            let [size, width, height] = row.integers(12)?;
            let bytes = size.or_else(|| width?.checked_mul(height?)).filter(|_| is_alone);
            // With rocprofiler-sdk, the tracer writes 0 for every copy's GPU and queue.
            let is_placed = !op_type.starts_with("MEMORY_COPY");
            sink.copy(MemoryCopy {
                name,
                start_ns,
                duration_ns,
                gpu: gpu.filter(|_| is_placed),
                queue: queue.filter(|_| is_placed),
                thread,
                correlation_id,
                bytes,
                is_pageable: None,
            });
            return Ok(());
        }
        let kernel = Kernel {
            name,
            start_ns,
            duration_ns,
            gpu,
            queue,
            stream,
            thread,
            correlation_id,
            dispatch_id: Some(sink.next_dispatch()),
            ..if is_alone { self.launch(&row)? } else { Kernel::default() }
        };
        sink.kernel(kernel);
        Ok(())
    }
}

/// The direction of the copy in `row`: from its type or description, or else from its call.
fn direction(row: &Record) -> Result<CopyDirection, RowError> {
    let mut named = [1, 2, 3].into_iter().map(|place| copy_direction(&row.text(place)));
    // These are `hipMemcpyKind`s. Its 0, from host to host, is also what an unset kind has.
    let by_kind = match row.integers(15)? {
        [Some(1)] => CopyDirection::HostToDevice,
        [Some(2)] => CopyDirection::DeviceToHost,
        [Some(3)] => CopyDirection::DeviceToDevice,
        _ => CopyDirection::Unknown,
    };
    Ok(named.find(|&direction| direction != CopyDirection::Unknown).unwrap_or(by_kind))
}

pub fn read(mut database: Database, sink: &mut Sink) -> Result<()> {
    let mut reader = Reader {
        backend: Backend::of(&database),
        sessions: FxHashMap::default(),
        shared_calls: FxHashSet::default(),
    };
    let texts = if database.has("rocpd_ustring") { "rocpd_ustring" } else { "rocpd_string" };
    let calls = format!(
        "SELECT a.id, n.string,
            iif(n.string = 'UserMarker', (SELECT string FROM {texts} WHERE id = a.args_id), NULL),
            a.pid, a.tid, a.start, a.end
        FROM rocpd_api a LEFT JOIN rocpd_string n ON n.id = a.apiName_id"
    );
    database.scan("rocpd_api", &calls, |row| reader.add_call(row, sink))?;
    let shared = "SELECT rowid, api_id FROM rocpd_api_ops GROUP BY api_id HAVING count(*) > 1";
    database.scan("rocpd_api_ops", shared, |row| {
        row.integers(1).map(|[id]| reader.shared_calls.extend(id))
    })?;
    database.scan("rocpd_op", WORK, |row| reader.add_work(row, sink))?;
    let is_known = |table: &str| {
        table.starts_with("ext_")
            || table.strip_prefix("rocpd_").is_some_and(|kind| KNOWN_TABLES.contains(&kind))
    };
    database.leave_out_tables(is_known, sink);
    database.finish()?;
    if sink.process_keys().is_empty() {
        return Err(Problem::Foreign(
            "it is an rpd database with no calls and no GPU work. Run the program under \
            runTracer.sh, and let it exit so that the tracer writes its records"
                .into(),
        ));
    }
    Ok(())
}
