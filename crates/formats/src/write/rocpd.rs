//! rocprofv3's SQLite format.

use std::collections::HashSet;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use latchprof_run::tables::{
    Allocation, ApiCall, CopyDirection, Counter, Kernel, MemoryCopy, Region,
};
use latchprof_run::{Names, Part, Row, Run, Table};
use rusqlite::{Connection, ToSql, params_from_iter};
use rustc_hash::FxHashMap;
use serde_json::json;

use super::event::Event;
use super::{Naming, Notes, Result, UNTIMED_REGIONS, WriteError};
use crate::vocabulary::{
    Api, agent_figures, as_in_rocprof, copy_ends, cpu_agent, rocprof_direction,
};

/// Values for a new row, each with its column's name.
type Columns<'a> = &'a [(&'static str, &'a dyn ToSql)];

macro_rules! columns {
    ($($column:ident: $value:expr),* $(,)?) => {
        &[$((stringify!($column), &$value as &dyn ToSql)),*]
    };
}

struct Database {
    connection: Connection,
    uuid: String,
    /// The INSERT for each table, whose rows all come with the same columns.
    statements: FxHashMap<&'static str, String>,
    strings: FxHashMap<String, i64>,
    taken_ids: HashSet<(&'static str, i64)>,
    has_events: bool,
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
        let lines = include_str!("rocpd_tables.sql").lines();
        let schema: String = lines.filter(|line| !line.starts_with("--")).collect();
        for (table, columns) in schema.split(';').filter_map(|table| table.split_once(':')) {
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
        let mut database = Self {
            connection,
            uuid: uuid.clone(),
            statements: FxHashMap::default(),
            strings: FxHashMap::default(),
            taken_ids: HashSet::new(),
            has_events: false,
        };
        for (tag, value) in [("schema_version", "3"), ("uuid", &uuid), ("guid", &guid)] {
            database.insert("metadata", columns! { tag: tag, value: value })?;
        }
        Ok(database)
    }

    /// Returns the new row's id.
    fn insert(&mut self, table: &'static str, columns: Columns) -> Result<i64> {
        let statement = self.statements.entry(table).or_insert_with(|| {
            let names = Vec::from_iter(columns.iter().map(|(name, _)| format!("\"{name}\"")));
            let marks = vec!["?"; names.len()].join(",");
            format!("INSERT INTO rocpd_{table}{} ({}) VALUES ({marks})", self.uuid, names.join(","))
        });
        let values = params_from_iter(columns.iter().map(|(_, value)| value));
        Ok(self.connection.prepare_cached(statement)?.insert(values)?)
    }

    /// Scripts take a process's, thread's or queue's id to be its number, so it is where it can be.
    fn free_id(&mut self, table: &'static str, wanted: i64) -> i64 {
        let spare = (1 << 32) + self.taken_ids.len() as i64;
        let mut ids = [wanted].into_iter().chain(spare..);
        ids.find(|&id| self.taken_ids.insert((table, id))).unwrap_or_default()
    }

    fn string(&mut self, text: &str) -> Result<i64> {
        if !self.strings.contains_key(text) {
            let id = self.insert("string", columns! { string: text })?;
            self.strings.insert(text.into(), id);
        }
        Ok(self.strings[text])
    }

    /// Adds the row of `rocpd_event` that every kernel, call, copy and the like refers to.
    fn event(&mut self, category: &str, event: Event, message: Option<&str>) -> Result<i64> {
        self.has_events = true;
        let category = self.string(category)?;
        let stack = event.correlation_id.unwrap_or(0);
        let details = message.map_or("{}".into(), |text| json!({ "message": text }).to_string());
        self.insert("event", columns! { category_id: category, stack_id: stack, extdata: details })
    }
}

struct Process<'a> {
    database: &'a mut Database,
    part: &'a Part,
    node: i64,
    id: i64,
    /// The rows of the `info_` tables, by table and the number that they describe.
    described: FxHashMap<(&'static str, i64), i64>,
}

pub fn write(run: &Run, path: &Path, naming: Naming, notes: &mut Notes) -> Result<()> {
    let database = &mut Database::create(path)?;
    let mut nodes = FxHashMap::default();
    for part in run.parts() {
        let part = &part?;
        let info = &part.info;
        if !nodes.contains_key(&info.host) {
            let number = nodes.len() as i64;
            let node =
                columns! { hash: number, machine_id: number.to_string(), hostname: info.host };
            nodes.insert(info.host.clone(), database.insert("info_node", node)?);
        }
        let node = nodes[&info.host];
        let pid = info.pid.unwrap_or(0);
        let id = database.free_id("info_process", pid.into());
        let description = columns! {
            id: id, nid: node, pid: pid, command: info.command.join(" "),
            init: info.start_ns, fini: info.end_ns, start: info.start_ns, end: info.end_ns,
        };
        database.insert("info_process", description)?;
        let mut process = Process { database, part, node, id, described: FxHashMap::default() };
        process.write_calls(notes)?;
        process.write_kernels(naming, notes)?;
        process.write_memory()?;
    }
    if !database.has_events {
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
        let mut result = Ok(());
        self.part.scan(table, names, |row, names| {
            if result.is_ok() {
                result = write(self, row, names);
            }
        })?;
        result
    }

    /// Adds a row that belongs to this process, and returns its id.
    fn insert(&mut self, table: &'static str, columns: Columns) -> Result<i64> {
        self.database.insert(table, &[columns! { nid: self.node, pid: self.id }, columns].concat())
    }

    /// Adds the row for `event`, which [`Database::event`] gave `id`, with the `columns` of its kind.
    fn timed(
        &mut self,
        table: &'static str,
        event: Event,
        id: i64,
        columns: Columns,
    ) -> Result<()> {
        let common = columns! { start: event.start_ns, end: event.end_ns(), event_id: id };
        self.insert(table, &[common, columns].concat()).map(drop)
    }

    /// The id of the row that describes `number`, which is added with `columns` if it is new.
    fn describe(&mut self, table: &'static str, number: i64, columns: Columns) -> Result<i64> {
        if !self.described.contains_key(&(table, number)) {
            let id = self.database.free_id(table, number);
            self.insert(table, &[columns! { id: id }, columns].concat())?;
            self.described.insert((table, number), id);
        }
        Ok(self.described[&(table, number)])
    }

    fn thread(&mut self, thread: Option<i64>) -> Result<i64> {
        let number = thread.unwrap_or(0);
        self.describe("info_thread", number, columns! { tid: number })
    }

    fn lane(&mut self, table: &'static str, word: &str, number: Option<i64>) -> Result<i64> {
        let number = number.unwrap_or(0);
        self.describe(table, number, columns! { name: format!("{word} {number}") })
    }

    fn agent(&mut self, id: Option<i64>) -> Result<Option<i64>> {
        let Some(id) = id else { return Ok(None) };
        if let Some(&known) = self.described.get(&("info_agent", id)) {
            return Ok(Some(known));
        }
        let (gpu, index) =
            self.part.info.gpus.iter().zip(0_i64..).find(|(gpu, _)| gpu.id == id).unzip();
        let clock_mhz = gpu.and_then(|gpu| gpu.clock_mhz);
        let mut details =
            json!({ "node_id": id, "logical_node_id": id, "max_engine_clk_fcompute": clock_mhz });
        for (key, figure) in gpu.into_iter().flat_map(agent_figures) {
            details[key] = figure.into();
        }
        let description = columns! {
            type: if gpu.is_some() { "GPU" } else { "CPU" },
            absolute_index: id, logical_index: id, type_index: index.unwrap_or(0),
            name: gpu.and_then(|gpu| gpu.name.as_deref()), extdata: details.to_string(),
        };
        self.describe("info_agent", id, description).map(Some)
    }

    fn region(
        &mut self,
        event: Event,
        name: &str,
        category: &str,
        message: Option<&str>,
    ) -> Result<()> {
        let id = self.database.event(category, event, message)?;
        let region =
            columns! { name_id: self.database.string(name)?, tid: self.thread(event.thread)? };
        self.timed("region", event, id, region)
    }

    fn write_calls(&mut self, notes: &mut Notes) -> Result<()> {
        let mut names = Names::default();
        self.each(Table::ApiCalls, &mut names, |process, row: ApiCall, names| {
            process.region(row.into(), &names[row.name], Api::domain(&names[row.name]), None)
        })?;
        self.each(Table::Regions, &mut names, |process, row: Region, names| {
            let Some(event) = Event::of_region(row) else {
                notes.add(UNTIMED_REGIONS);
                return Ok(());
            };
            process.region(event, &names[row.name], "MARKER_CORE_RANGE_API", Some(&names[row.name]))
        })
    }

    fn symbol(&mut self, name: &str, naming: Naming, row: Kernel) -> Result<i64> {
        let code_object = self.describe("info_code_object", 1, &[])?;
        let symbol = columns! {
            code_object_id: code_object, kernel_name: name, display_name: naming(name),
            arch_vgpr_count: row.vgprs, accum_vgpr_count: row.agprs, sgpr_count: row.sgprs,
        };
        self.insert("info_kernel_symbol", symbol)
    }

    /// Returns the id of the dispatch's event.
    fn dispatch(&mut self, symbol: i64, row: Kernel) -> Result<i64> {
        let event = self.database.event("KERNEL_DISPATCH", row.into(), None)?;
        // A size without its other axes is the whole of it.
        let axis = |size: Option<i64>| size.unwrap_or(row.grid_x.is_some().into());
        let dispatch = columns! {
            kernel_id: symbol, dispatch_id: row.dispatch_id.unwrap_or(0),
            tid: self.thread(row.thread)?, agent_id: self.agent(row.gpu.or(Some(0)))?,
            queue_id: self.lane("info_queue", "Queue", row.queue)?,
            stream_id: self.lane("info_stream", "Stream", row.stream)?,
            region_name_id: self.database.string("")?,
            private_segment_size: row.scratch_bytes,
            group_segment_size: row.lds_bytes.or(row.dynamic_lds_bytes),
            workgroup_size_x: axis(row.workgroup_x), grid_size_x: axis(row.grid_x),
            workgroup_size_y: axis(row.workgroup_y), grid_size_y: axis(row.grid_y),
            workgroup_size_z: axis(row.workgroup_z), grid_size_z: axis(row.grid_z),
        };
        self.timed("kernel_dispatch", row.into(), event, dispatch)?;
        Ok(event)
    }

    fn write_kernels(&mut self, naming: Naming, notes: &mut Notes) -> Result<()> {
        let (mut names, mut symbols) = (Names::default(), FxHashMap::default());
        let has_counters = self.part.has(Table::Counters);
        let mut events = FxHashMap::default();
        self.each(Table::Kernels, &mut names, |process, row: Kernel, names| {
            let symbol = match symbols.entry((row.name, [row.vgprs, row.agprs, row.sgprs])) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => *new.insert(process.symbol(&names[row.name], naming, row)?),
            };
            let event = process.dispatch(symbol, row)?;
            events.extend(has_counters.then_some((row.dispatch_id, event)));
            Ok(())
        })?;
        self.each(Table::Counters, &mut names, |process, row: Counter, names| {
            let Some(event) = events.get(&row.dispatch_id) else {
                notes.add("Counters of kernels that have no timestamps were left out.");
                return Ok(());
            };
            let name = &names[row.counter];
            let agent = process.agent(row.gpu)?;
            let counter =
                columns! { agent_id: agent, target_arch: "GPU", name: name, symbol: name };
            let counter = process.describe("info_pmc", row.counter.index() as i64, counter)?;
            let count = columns! { event_id: event, pmc_id: counter, value: row.value };
            process.database.insert("pmc_event", count).map(drop)
        })
    }

    fn write_memory(&mut self) -> Result<()> {
        let mut names = Names::default();
        let cpu = cpu_agent(&self.part.info);
        self.each(Table::Copies, &mut names, |process, row: MemoryCopy, names| {
            let direction = CopyDirection::named(&names[row.name]);
            let [from, to] = copy_ends(direction, row.gpu, cpu);
            let copy = columns! {
                src_agent_id: process.agent(from)?, dst_agent_id: process.agent(to)?,
                tid: process.thread(row.thread)?, size: row.bytes.unwrap_or(0),
                name_id: process.database.string(rocprof_direction(direction))?,
                stream_id: process.lane("info_stream", "Stream", row.queue)?,
            };
            let event = process.database.event("MEMORY_COPY", row.into(), None)?;
            process.timed("memory_copy", row.into(), event, copy)
        })?;
        self.each(Table::Allocations, &mut names, |process, row: Allocation, names| {
            let cpu = cpu_agent(&process.part.info);
            let Some(row) = as_in_rocprof(row, &names[row.name], cpu) else { return Ok(()) };
            let word = |words: [(&str, &'static str); 2]| {
                let found = words.iter().find(|(ours, _)| names[row.name].contains(ours));
                found.map(|&(_, theirs)| theirs)
            };
            let allocation = columns! {
                type: word([("Free", "FREE"), ("Reclaim", "RECLAIM")]).unwrap_or("ALLOC"),
                level: word([("Vmem", "VIRTUAL"), ("Scratch", "SCRATCH")]).unwrap_or("REAL"),
                agent_id: process.agent(row.gpu)?, tid: process.thread(row.thread)?,
                address: row.address, size: row.bytes.unwrap_or(0),
            };
            let event = process.database.event("MEMORY_ALLOCATION", row.into(), None)?;
            process.timed("memory_allocate", row.into(), event, allocation)
        })
    }
}
