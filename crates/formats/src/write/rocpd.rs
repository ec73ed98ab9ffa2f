//! rocprofv3's SQLite format.

use std::collections::HashSet;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use latchprof_run::tables::{
    Allocation, ApiCall, CopyDirection, Counter, Kernel, MemoryCopy, Region,
};
use latchprof_run::{Names, Part, Row, Run, Table};
use rusqlite::{Connection, ToSql, params};
use rustc_hash::FxHashMap;
use serde_json::json;

use super::{Naming, Notes, Result, UNTIMED_REGIONS, WriteError, has};
use crate::vocabulary::{AGENT_KEYS, Api, copy_ends, cpu_agent, rocprof_direction};

struct Database {
    connection: Connection,
    uuid: String,
    statements: FxHashMap<(&'static str, &'static str), String>,
    strings: FxHashMap<String, i64>,
    taken_ids: HashSet<(&'static str, i64)>,
    rows: u64,
}

impl Database {
    fn create(path: &Path) -> Result<Self> {
        let random = || RandomState::new().hash_one(0);
        let hex = format!("{:016x}{:016x}", random(), random());
        let guid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
        let uuid = format!("_{}", guid.replace('-', "_"));
        let connection = Connection::open(path)?;
        // It is a draft until it is whole, so it needs no journal.
        connection.execute_batch("PRAGMA journal_mode = OFF; BEGIN")?;
        let schema: String = include_str!("rocpd_tables.sql")
            .lines()
            .filter(|line| !line.starts_with("--"))
            .collect();
        for (table, columns) in schema.split(';').filter_map(|statement| statement.split_once(':'))
        {
            let guid = if table == "metadata" {
                String::new()
            } else {
                format!("guid TEXT NOT NULL DEFAULT '{guid}',")
            };
            connection.execute_batch(&format!(
                "CREATE TABLE rocpd_{table}{uuid} (id INTEGER NOT NULL PRIMARY KEY, {guid} {columns});
                CREATE VIEW rocpd_{table} AS SELECT * FROM rocpd_{table}{uuid}"
            ))?;
        }
        connection.execute_batch(include_str!("rocpd_views.sql"))?;
        let (statements, strings, taken_ids) = Default::default();
        let mut database =
            Self { connection, uuid: uuid.clone(), statements, strings, taken_ids, rows: 0 };
        for (tag, value) in [("schema_version", "3"), ("uuid", &uuid), ("guid", &guid)] {
            database.insert("metadata", "tag, value", params![tag, value])?;
        }
        Ok(database)
    }

    /// Returns the row's id.
    fn insert(
        &mut self,
        table: &'static str,
        columns: &'static str,
        values: &[&dyn ToSql],
    ) -> Result<i64> {
        let statement = || {
            format!(
                "INSERT INTO rocpd_{table}{} ({columns}) VALUES ({})",
                self.uuid,
                vec!["?"; values.len()].join(",")
            )
        };
        let statement = self.statements.entry((table, columns)).or_insert_with(statement);
        Ok(self.connection.prepare_cached(statement)?.insert(values)?)
    }

    /// Scripts take a process's, thread's or queue's id to be its number, so it is where it can be.
    fn free_id(&mut self, table: &'static str, wanted: i64) -> i64 {
        let spare = (1 << 32) + self.taken_ids.len() as i64;
        [wanted]
            .into_iter()
            .chain(spare..)
            .find(|&id| self.taken_ids.insert((table, id)))
            .unwrap_or_default()
    }

    fn string(&mut self, text: &str) -> Result<i64> {
        if !self.strings.contains_key(text) {
            let id = self.insert("string", "string", params![text])?;
            self.strings.insert(text.into(), id);
        }
        Ok(self.strings[text])
    }

    fn event(
        &mut self,
        category: &str,
        correlation_id: Option<i64>,
        message: Option<&str>,
    ) -> Result<i64> {
        self.rows += 1;
        let (category, details) = (
            self.string(category)?,
            message.map_or("{}".into(), |message| json!({ "message": message }).to_string()),
        );
        self.insert(
            "event",
            "category_id, stack_id, extdata",
            params![category, correlation_id.unwrap_or(0), details],
        )
    }
}

struct Process<'a> {
    database: &'a mut Database,
    part: &'a Part,
    node: i64,
    id: i64,
    naming: Naming,
    /// The rows of the `info_` tables, by table and the number that they describe.
    described: FxHashMap<(&'static str, i64), i64>,
}

pub fn write(run: &Run, path: &Path, naming: Naming, notes: &mut Notes) -> Result<()> {
    let (mut database, mut nodes) = (Database::create(path)?, FxHashMap::default());
    for part in run.parts() {
        let part = part?;
        let info = &part.info;
        if !nodes.contains_key(&info.host) {
            let values = params![nodes.len() as i64, nodes.len().to_string(), info.host];
            nodes.insert(
                info.host.clone(),
                database.insert("info_node", "hash, machine_id, hostname", values)?,
            );
        }
        let (node, pid) = (nodes[&info.host], info.pid.unwrap_or(0));
        let id = database.free_id("info_process", pid.into());
        let values = params![
            id,
            node,
            pid,
            info.start_ns,
            info.end_ns,
            info.start_ns,
            info.end_ns,
            info.command.join(" ")
        ];
        database.insert(
            "info_process",
            "id, nid, pid, init, fini, start, \"end\", command",
            values,
        )?;
        let mut process = Process {
            database: &mut database,
            part: &part,
            node,
            id,
            naming,
            described: FxHashMap::default(),
        };
        process.write_calls(notes)?;
        process.write_kernels(notes)?;
        process.write_memory()?;
    }
    if database.rows == 0 {
        return Err(WriteError::Nothing("events with timestamps".into()));
    }
    Ok(database.connection.execute_batch("COMMIT")?)
}

impl Process<'_> {
    fn each<R: Row>(
        &mut self,
        table: Table,
        names: &mut Names,
        mut write: impl FnMut(&mut Self, R, &Names) -> Result<()>,
    ) -> Result<()> {
        let (part, mut result) = (self.part, Ok(()));
        part.scan(table, names, |row, names| {
            if result.is_ok() {
                result = write(self, row, names);
            }
        })?;
        result
    }

    /// The id of the row that describes `number`. `values` are for `columns` after the first three.
    fn describe(
        &mut self,
        table: &'static str,
        number: i64,
        columns: &'static str,
        values: &[&dyn ToSql],
    ) -> Result<i64> {
        if !self.described.contains_key(&(table, number)) {
            let id = self.database.free_id(table, number);
            self.database.insert(
                table,
                columns,
                &[params![id, self.node, self.id], values].concat(),
            )?;
            self.described.insert((table, number), id);
        }
        Ok(self.described[&(table, number)])
    }

    fn thread(&mut self, thread: Option<i64>) -> Result<i64> {
        self.describe(
            "info_thread",
            thread.unwrap_or(0),
            "id, nid, pid, tid",
            params![thread.unwrap_or(0)],
        )
    }

    fn lane(&mut self, table: &'static str, word: &str, number: Option<i64>) -> Result<i64> {
        let number = number.unwrap_or(0);
        self.describe(table, number, "id, nid, pid, name", params![format!("{word} {number}")])
    }

    fn agent(&mut self, id: Option<i64>) -> Result<Option<i64>> {
        let Some(id) = id else { return Ok(None) };
        if let Some(&known) = self.described.get(&("info_agent", id)) {
            return Ok(Some(known));
        }
        let gpu = self.part.info.gpus.iter().enumerate().find(|(_, gpu)| gpu.id == id);
        let (kind, index) = gpu.map_or(("CPU", 0), |(index, _)| ("GPU", index as i64));
        let name = gpu.and_then(|(_, gpu)| gpu.name.as_deref());
        let clock_mhz = gpu.and_then(|(_, gpu)| gpu.clock_mhz);
        let mut details =
            json!({ "node_id": id, "logical_node_id": id, "max_engine_clk_fcompute": clock_mhz });
        for (theirs, ours) in AGENT_KEYS {
            if let Some(&figure) = gpu.and_then(|(_, gpu)| gpu.hardware.get(ours)) {
                details[theirs.to_ascii_lowercase()] = (figure as u64).into();
            }
        }
        let columns =
            "id, nid, pid, type, absolute_index, logical_index, type_index, name, extdata";
        self.describe(
            "info_agent",
            id,
            columns,
            params![kind, id, id, index, name, details.to_string()],
        )
        .map(Some)
    }

    fn region(
        &mut self,
        name: &str,
        event: i64,
        thread: Option<i64>,
        start_ns: i64,
        duration_ns: i64,
    ) -> Result<()> {
        let (name, thread) = (self.database.string(name)?, self.thread(thread)?);
        let values = params![
            self.node,
            self.id,
            thread,
            start_ns,
            start_ns.saturating_add(duration_ns),
            name,
            event
        ];
        self.database
            .insert("region", "nid, pid, tid, start, \"end\", name_id, event_id", values)
            .map(drop)
    }

    fn write_calls(&mut self, notes: &mut Notes) -> Result<()> {
        let mut names = Names::default();
        self.each(Table::ApiCalls, &mut names, |process, row: ApiCall, names| {
            let event =
                process.database.event(Api::domain(&names[row.name]), row.correlation_id, None)?;
            process.region(&names[row.name], event, row.thread, row.start_ns, row.duration_ns)
        })?;
        self.each(Table::Regions, &mut names, |process, row: Region, names| {
            let Some(start_ns) = row.start_ns else {
                notes.add(UNTIMED_REGIONS);
                return Ok(());
            };
            let event =
                process.database.event("MARKER_CORE_RANGE_API", None, Some(&names[row.name]))?;
            process.region(&names[row.name], event, row.thread, start_ns, row.duration_ns)
        })
    }

    fn symbol(&mut self, name: &str, row: &Kernel) -> Result<i64> {
        let code_object = self.describe("info_code_object", 1, "id, nid, pid", &[])?;
        let columns = "nid, pid, code_object_id, kernel_name, display_name, \
            arch_vgpr_count, accum_vgpr_count, sgpr_count";
        let identity = params![self.node, self.id, code_object, name, (self.naming)(name)];
        let registers = params![row.vgprs, row.agprs, row.sgprs];
        self.database.insert("info_kernel_symbol", columns, &[identity, registers].concat())
    }

    /// Returns the id of its event.
    fn dispatch(&mut self, symbol: i64, row: &Kernel) -> Result<i64> {
        let (thread, agent) = (self.thread(row.thread)?, self.agent(row.gpu.or(Some(0)))?);
        let queue = self.lane("info_queue", "Queue", row.queue)?;
        let stream = self.lane("info_stream", "Stream", row.stream)?;
        let event = self.database.event("KERNEL_DISPATCH", row.correlation_id, None)?;
        let region = self.database.string("")?;
        let sizes =
            [row.workgroup_x, row.workgroup_y, row.workgroup_z, row.grid_x, row.grid_y, row.grid_z];
        let [a, b, c, x, y, z] = sizes.map(|size| size.unwrap_or(row.grid_x.is_some().into()));
        let end_ns = row.start_ns.saturating_add(row.duration_ns);
        let lds_bytes = row.lds_bytes.or(row.dynamic_lds_bytes);
        let columns = "nid, pid, tid, agent_id, kernel_id, queue_id, stream_id, \
            dispatch_id, start, \"end\", region_name_id, event_id, \
            private_segment_size, group_segment_size, workgroup_size_x, workgroup_size_y, \
            workgroup_size_z, grid_size_x, grid_size_y, grid_size_z";
        let place = params![self.node, self.id, thread, agent, symbol, queue, stream];
        let time = params![row.dispatch_id.unwrap_or(0), row.start_ns, end_ns, region, event];
        let size = params![row.scratch_bytes, lds_bytes, a, b, c, x, y, z];
        self.database.insert("kernel_dispatch", columns, &[place, time, size].concat())?;
        Ok(event)
    }

    fn write_kernels(&mut self, notes: &mut Notes) -> Result<()> {
        let (mut names, mut symbols) = (Names::default(), FxHashMap::default());
        let (has_counters, mut events) = (has(self.part, Table::Counters), FxHashMap::default());
        self.each(Table::Kernels, &mut names, |process, row: Kernel, names| {
            let symbol = match symbols.entry((row.name, [row.vgprs, row.agprs, row.sgprs])) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => *new.insert(process.symbol(&names[row.name], &row)?),
            };
            let event = process.dispatch(symbol, &row)?;
            events.extend(has_counters.then_some((row.dispatch_id, event)));
            Ok(())
        })?;
        self.each(Table::Counters, &mut names, |process, row: Counter, names| {
            let Some(event) = events.get(&row.dispatch_id) else {
                notes.add("Counters of kernels that have no timestamps were left out.");
                return Ok(());
            };
            let (name, agent) = (&names[row.counter], process.agent(row.gpu)?);
            let counter = process.describe(
                "info_pmc",
                row.counter.index() as i64,
                "id, nid, pid, agent_id, target_arch, name, symbol",
                params![agent, "GPU", name, name],
            )?;
            process
                .database
                .insert("pmc_event", "event_id, pmc_id, value", params![event, counter, row.value])
                .map(drop)
        })
    }

    fn write_memory(&mut self) -> Result<()> {
        let (mut names, cpu) = (Names::default(), cpu_agent(&self.part.info));
        self.each(Table::Copies, &mut names, |process, row: MemoryCopy, names| {
            let [from, to] = copy_ends(CopyDirection::named(&names[row.name]), row.gpu, cpu);
            let (from, to, thread) =
                (process.agent(from)?, process.agent(to)?, process.thread(row.thread)?);
            let (name, stream) = (
                process
                    .database
                    .string(rocprof_direction(CopyDirection::named(&names[row.name])))?,
                process.lane("info_stream", "Stream", row.queue)?,
            );
            let (event, end_ns) = (
                process.database.event("MEMORY_COPY", row.correlation_id, None)?,
                row.start_ns.saturating_add(row.duration_ns),
            );
            let columns = "nid, pid, tid, start, \"end\", name_id, src_agent_id, \
                dst_agent_id, size, stream_id, event_id";
            let values = params![
                process.node,
                process.id,
                thread,
                row.start_ns,
                end_ns,
                name,
                from,
                to,
                row.bytes.unwrap_or(0),
                stream,
                event
            ];
            process.database.insert("memory_copy", columns, values).map(drop)
        })?;
        self.each(Table::Allocations, &mut names, |process, row: Allocation, names| {
            let word = |words: [(&str, &'static str); 2], otherwise| {
                words
                    .iter()
                    .find(|(ours, _)| names[row.name].contains(ours))
                    .map_or(otherwise, |&(_, theirs)| theirs)
            };
            let (kind, level) = (
                word([("Free", "FREE"), ("Reclaim", "RECLAIM")], "ALLOC"),
                word([("Vmem", "VIRTUAL"), ("Scratch", "SCRATCH")], "REAL"),
            );
            let (agent, thread) = (process.agent(row.gpu)?, process.thread(row.thread)?);
            let (event, end_ns) = (
                process.database.event("MEMORY_ALLOCATION", row.correlation_id, None)?,
                row.start_ns.saturating_add(row.duration_ns),
            );
            let columns =
                "nid, pid, tid, agent_id, type, level, start, \"end\", address, size, event_id";
            let values = params![
                process.node,
                process.id,
                thread,
                agent,
                kind,
                level,
                row.start_ns,
                end_ns,
                row.address,
                row.bytes.unwrap_or(0),
                event
            ];
            process.database.insert("memory_allocate", columns, values).map(drop)
        })
    }
}
