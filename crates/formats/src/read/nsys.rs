//! The SQLite database that `nsys export` makes from a report of Nsight Systems.
//!
//! It has a table for each kind of event that occurred, with the rows of all processes. A global id
//! has the process in its bits from 24 on, and the thread below them. Two tables hold the
//! environment, from which no query here selects more than the host's name.

use latchprof_run::Gpu;
use latchprof_run::tables::{CopyDirection, Kernel, MemoryCopy};
use latchprof_symbols::Library;

use super::error::{Problem, Result, RowError};
use super::labels;
use super::sink::Sink;
use super::sqlite::{Database, Record};
use crate::vocabulary::{kernel_of_size, work_items};

const CALLS: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
const KERNELS: &str = "CUPTI_ACTIVITY_KIND_KERNEL";
const GRAPHS: &str = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE";
const COPIES: &str = "CUPTI_ACTIVITY_KIND_MEMCPY";
const FILLS: &str = "CUPTI_ACTIVITY_KIND_MEMSET";
const NVTX: &str = "NVTX_EVENTS";
const MPI: [&str; 4] =
    ["MPI_P2P_EVENTS", "MPI_COLLECTIVES_EVENTS", "MPI_START_WAIT_EVENTS", "MPI_OTHER_EVENTS"];

/// How the names begin of tables that describe the others, or that repeat what the calls say.
const DESCRIBING_TABLES: [&str; 18] = [
    "StringIds",
    "ENUM_",
    "UnwindMethodType",
    "TARGET_INFO_",
    "META_DATA_",
    "EXPORT_META_DATA",
    "ANALYSIS_",
    "PROCESSES",
    "ProcessStreams",
    "ThreadNames",
    "DIAGNOSTIC_EVENT",
    "PROFILER_OVERHEAD",
    "NVTX_PAYLOAD_",
    "MPI_RANKS",
    "MPI_COMMUNICATORS",
    "CUDA_GRAPH_",
    "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION",
    "CUPTI_ACTIVITY_KIND_CUDA_EVENT",
];

/// The `eventType`s of NVTX's ranges and marks, from a program or from a text file.
const NVTX_RANGES: &str = "59, 60, 70, 71";
const NVTX_MARKS: &str = "34, 65";
/// The `eventType` of the row that names a domain.
const NVTX_DOMAIN: i64 = 75;
/// The `eventClass` of a row that repeats a call, to give it a backtrace.
const BACKTRACE: i64 = 67;
/// The first `copyKind` of a migration of unified memory, which is on no stream.
const FIRST_MIGRATION: i64 = 11;
/// The `srcKind` and `dstKind` of the host's memory.
const PAGEABLE: i64 = 0;
const PINNED: i64 = 1;

/// A program's first traced call has a lower correlation id, though Nsight skips CUDA's start-up.
const LATE_CORRELATION_ID: i64 = 20_000;

const ID_BITS: u32 = 24;
const ID_MASK: i64 = (1 << ID_BITS) - 1;

pub fn recognises(database: &Database) -> bool {
    database.has("StringIds")
}

fn event_tables() -> impl Iterator<Item = &'static str> {
    [CALLS, KERNELS, GRAPHS, COPIES, FILLS, NVTX].into_iter().chain(MPI)
}

fn string(id: &str) -> String {
    format!("(SELECT value FROM StringIds WHERE id = {id})")
}

/// The query of a `table` of the GPUs' work. Releases differ in which of the `details` they have.
fn work_query(database: &Database, table: &str, name: &str, details: &str) -> String {
    let [process, place, details] = ["globalPid", "deviceId, streamId, correlationId", details]
        .map(|columns| database.columns_or_null(table, columns));
    format!("SELECT rowid, {name}, {process}, start, end, {place}, {details} FROM {table}")
}

/// `cudaMalloc` for `cudaMalloc_v3020`, which ends with the release that brought the call.
fn without_version(call: &str) -> &str {
    let is_release =
        |digits: &str| digits.len() >= 4 && digits.bytes().all(|it| it.is_ascii_digit());
    call.rsplit_once("_v").filter(|(_, digits)| is_release(digits)).map_or(call, |(name, _)| name)
}

/// The direction of a `copyKind`. An array is on the device.
fn direction(kind: Option<i64>) -> CopyDirection {
    match kind {
        Some(1 | 3 | 11) => CopyDirection::HostToDevice,
        Some(2 | 4 | 12) => CopyDirection::DeviceToHost,
        Some(5..=8 | 10 | 13) => CopyDirection::DeviceToDevice,
        Some(9) => CopyDirection::HostToHost,
        _ => CopyDirection::Unknown,
    }
}

/// Every query of events begins with the row's id, a name, a global id, the start and the end.
struct Reader {
    /// Added to every time, which in the file counts from the session's start and may be negative.
    shift_ns: i64,
    /// Whether that gives Unix time, which the files of a job's ranks then have in common.
    is_unix_time: bool,
}

impl Reader {
    /// Turns to the row's process, and returns the start and duration if they make sense.
    fn enter(
        &self,
        row: &Record,
        name: &str,
        sink: &mut Sink,
    ) -> Result<Option<(i64, i64)>, RowError> {
        let [global_id, start_ns, end_ns] = row.integers(2)?;
        let pid = global_id.map(|id| id >> ID_BITS & ID_MASK);
        sink.switch_process(pid.or_else(|| sink.only_process()).unwrap_or(0));
        let shifted = |ns: Option<i64>| ns?.checked_add(self.shift_ns);
        Ok(sink.times_from_zero(name, shifted(start_ns), shifted(end_ns)))
    }

    fn add_call(&self, row: Record, sink: &mut Sink) -> Result<(), RowError> {
        let name = row.text(1);
        if let Some(times) = self.enter(&row, &name, sink)? {
            let ([global_id], [correlation_id]) = (row.integers(2)?, row.integers(5)?);
            sink.call(
                without_version(&name),
                times,
                global_id.map(|id| id & ID_MASK),
                correlation_id,
            );
        }
        Ok(())
    }

    fn add_range(&self, row: Record, sink: &mut Sink) -> Result<(), RowError> {
        let text = row.text(1);
        if let Some(times) = self.enter(&row, &text, sink)? {
            let [global_id] = row.integers(2)?;
            let thread = global_id.map(|id| id & ID_MASK);
            // Before MPI had tables of its own, its calls were ranges.
            if Library::of_call(&text) == Some(Library::Mpi) && row.text(5) == "MPI" {
                sink.call(&text, times, thread, None);
            } else {
                labels::add_range(&text, times, thread, sink);
            }
        }
        Ok(())
    }

    /// Adds the kernel or graph in `row`, with the sizes and resources of `launch`.
    fn add_work(&self, row: &Record, launch: Kernel, sink: &mut Sink) -> Result<(), RowError> {
        let name = row.text(1);
        let [gpu, stream, correlation_id] = row.integers(5)?;
        let Some((start_ns, duration_ns)) = self.enter(row, &name, sink)? else { return Ok(()) };
        let kernel = Kernel {
            name: sink.name(&name),
            start_ns,
            duration_ns,
            gpu,
            queue: stream,
            stream,
            correlation_id,
            dispatch_id: Some(sink.next_dispatch()),
            ..launch
        };
        sink.kernel(kernel);
        Ok(())
    }

    fn add_kernel(&self, row: Record, sink: &mut Sink) -> Result<(), RowError> {
        let (blocks, block) = (row.integers(8)?, row.integers(11)?);
        let [vgprs, static_bytes, dynamic_lds_bytes, scratch_bytes] = row.integers(14)?;
        let launch = Kernel {
            vgprs,
            dynamic_lds_bytes,
            lds_bytes: static_bytes.zip(dynamic_lds_bytes).and_then(|(a, b)| a.checked_add(b)),
            scratch_bytes,
            ..kernel_of_size(work_items(blocks, block), block)
        };
        self.add_work(&row, launch, sink)
    }

    fn add_copy(&self, row: Record, is_fill: bool, sink: &mut Sink) -> Result<(), RowError> {
        let [gpu, stream, correlation_id, bytes, kind, source, destination] = row.integers(5)?;
        let name = if is_fill { CopyDirection::Fill } else { direction(kind) }.name();
        let Some((start_ns, duration_ns)) = self.enter(&row, name, sink)? else { return Ok(()) };
        let is_migration = kind >= Some(FIRST_MIGRATION);
        let uses = |memory| !is_migration && [source, destination].contains(&Some(memory));
        let copy = MemoryCopy {
            name: sink.name(name),
            start_ns,
            duration_ns,
            gpu,
            queue: stream.filter(|_| !is_migration),
            thread: None,
            correlation_id: correlation_id.filter(|_| !is_migration),
            bytes,
            is_pageable: if uses(PAGEABLE) { Some(1) } else { uses(PINNED).then_some(0) },
        };
        sink.copy(copy);
        Ok(())
    }

    fn read_host(&self, database: &mut Database, sink: &mut Sink) -> Result<()> {
        let calls = format!(
            "SELECT rowid, {}, globalTid, start, end, correlationId FROM {CALLS}
            WHERE {} IS NOT {BACKTRACE}",
            string("nameId"),
            database.columns_or_null(CALLS, "eventClass")
        );
        database.scan(CALLS, &calls, |row| self.add_call(row, sink))?;
        for table in MPI {
            // A call has a row for each of its requests.
            let calls = format!(
                "SELECT min(rowid), {}, globalTid, start, end, NULL FROM {table}
                GROUP BY globalTid, start, end, textId",
                string("textId")
            );
            database.scan(table, &calls, |row| self.add_call(row, sink))?;
        }
        let domain = database.columns_or_null(NVTX, "domainId");
        // As in nsys's own reports, a range that never ended lasts until the last of NVTX's times.
        let ranges = format!(
            "SELECT rowid, coalesce({}, text), globalTid, start,
                iif(eventType IN ({NVTX_MARKS}), start,
                    coalesce(end, (SELECT max(max(start), coalesce(max(end), 0)) FROM {NVTX}))),
                iif({domain} IN (SELECT {domain} FROM {NVTX} WHERE eventType = {NVTX_DOMAIN} AND text = 'MPI'), 'MPI', NULL)
            FROM {NVTX} WHERE eventType IN ({NVTX_RANGES}, {NVTX_MARKS})",
            string(&database.columns_or_null(NVTX, "textId"))
        );
        database.scan(NVTX, &ranges, |row| self.add_range(row, sink))
    }

    fn read_gpus(&self, database: &mut Database, sink: &mut Sink) -> Result<()> {
        let kernels = work_query(
            database,
            KERNELS,
            &string("demangledName"),
            "gridX, gridY, gridZ, blockX, blockY, blockZ,
            registersPerThread, staticSharedMemory, dynamicSharedMemory, localMemoryPerThread",
        );
        database.scan(KERNELS, &kernels, |row| self.add_kernel(row, sink))?;
        let mut has_graphs = false;
        let graphs = work_query(database, GRAPHS, "'[CUDA graph ' || graphId || ']'", "graphId");
        database.scan(GRAPHS, &graphs, |row| {
            has_graphs = true;
            self.add_work(&row, Kernel::default(), sink)
        })?;
        if has_graphs {
            sink.warn(
                "Nsight Systems timed each CUDA graph as a whole, so a graph stands for its kernels \
                and the gaps between them. `nsys profile --cuda-graph-trace=node` times each kernel.",
            );
        }
        for table in [COPIES, FILLS] {
            let copies = work_query(database, table, "NULL", "bytes, copyKind, srcKind, dstKind");
            database.scan(table, &copies, |row| self.add_copy(row, table == FILLS, sink))?;
        }

        let clock = database.columns_or_null("TARGET_INFO_GPU", "clockRate");
        let gpus = format!("SELECT rowid, name, id, {clock} FROM TARGET_INFO_GPU");
        database.scan("TARGET_INFO_GPU", &gpus, |row| {
            if let [Some(id), clock_hz] = row.integers(2)? {
                let clock_mhz = clock_hz.and_then(|hz| (hz / 1_000_000).try_into().ok());
                sink.gpus.push(Gpu {
                    id,
                    name: Some(row.text(1).into()),
                    clock_mhz,
                    ..Gpu::default()
                });
            }
            Ok(())
        })
    }

    /// Describes the processes that have events. The file also lists all the others of the machine.
    fn describe_processes(&self, database: &mut Database, sink: &mut Sink) -> Result<()> {
        let host = database
            .value::<String>("SELECT value FROM TARGET_INFO_SYSTEM_ENV WHERE name = 'Hostname'");
        let processes = sink.process_keys();
        for &pid in &processes {
            sink.switch_process(pid);
            let info = sink.info();
            info.pid = pid.try_into().ok();
            info.host = host.clone().unwrap_or(std::mem::take(&mut info.host));
            info.clock_offset_ns = self.is_unix_time.then_some(0);
        }
        let mut describe = |table, columns: &str, each: fn(&Record, i64, &mut Sink)| {
            let columns =
                database.columns_or_null(table, columns).replace("nameId", &string("nameId"));
            database.scan(table, &format!("SELECT rowid, {columns} FROM {table}"), |row| {
                if let [Some(global_id)] = row.integers(1)?
                    && let Some(&pid) = processes.get(&(global_id >> ID_BITS & ID_MASK))
                {
                    sink.switch_process(pid);
                    each(&row, global_id & ID_MASK, sink);
                }
                Ok(())
            })
        };
        describe("PROCESSES", "globalPid, name", |row, _, sink| {
            sink.info().command = vec![row.text(2).into()];
        })?;
        describe("ThreadNames", "globalTid, nameId", |row, thread, sink| {
            sink.name_thread(thread, &row.text(2));
        })?;
        describe("MPI_RANKS", "globalTid, rank", |row, _, sink| {
            sink.info().rank = row.integers(2).ok().and_then(|[rank]| rank?.try_into().ok());
        })?;
        describe("DIAGNOSTIC_EVENT", "globalPid, text", |row, _, sink| {
            if row.text(2).starts_with("Not all ") {
                sink.warn(format!("Nsight Systems said: {}", row.text(2)));
            }
        })
    }
}

/// Whether the events are from a stretch within the session, as with a capture range or an export
/// of some times. The session's duration may then include time in which nothing was traced.
fn is_excerpt(database: &Database) -> bool {
    let first_call = format!("SELECT {} FROM {CALLS} ORDER BY start LIMIT 1", string("nameId"));
    let first_id = format!("SELECT min(correlationId) FROM {CALLS}");
    let times = "SELECT value FROM META_DATA_EXPORT WHERE name = 'EXPORT_PARAM_TIMES_TO_EXPORT'";
    database.value::<String>(&first_call).is_some_and(|call| call.contains("ProfilerStart"))
        || database.value::<i64>(&first_id) >= Some(LATE_CORRELATION_ID)
        || database.value::<String>(times).is_some_and(|times| !times.is_empty())
}

pub fn read(mut database: Database, sink: &mut Sink) -> Result<()> {
    let earliest = |table| database.value::<i64>(&format!("SELECT min(start) FROM {table}"));
    let before_start = || event_tables().filter_map(earliest).fold(0, i64::min).saturating_neg();
    let start_ns = database
        .value("SELECT utcEpochNs FROM TARGET_INFO_SESSION_START_TIME WHERE utcEpochNs > 0");
    let reader = Reader {
        shift_ns: start_ns.unwrap_or_else(before_start),
        is_unix_time: start_ns.is_some(),
    };
    // The table's `startTime` is on another clock than the events, which count from that moment.
    if let Some(duration_ns) = database.value::<i64>("SELECT duration FROM ANALYSIS_DETAILS")
        && !is_excerpt(&database)
    {
        sink.recorded_span(Some(reader.shift_ns), reader.shift_ns.checked_add(duration_ns));
    }
    reader.read_host(&mut database, sink)?;
    reader.read_gpus(&mut database, sink)?;
    reader.describe_processes(&mut database, sink)?;
    let is_known = |table: &str| {
        event_tables().any(|read| read == table)
            || DESCRIBING_TABLES.iter().any(|start| table.starts_with(start))
            || table.ends_with("_CALLCHAINS")
    };
    database.leave_out_tables(is_known, sink);
    database.finish()?;
    if sink.process_keys().is_empty() {
        return Err(Problem::Foreign(
            "it is from Nsight Systems, and has no events of CUDA, NVTX or MPI, which are what \
            latchprof reads. Trace them with `nsys profile --trace=cuda,nvtx,mpi`"
                .into(),
        ));
    }
    Ok(())
}
