//! The traces and statistics of `rocprofv3 --output-format csv --stats`, in the layout of ROCm 7.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use latchprof_analysis::{ByName, Figures, Timed};
use latchprof_run::tables::{
    Allocation, ApiCall, CopyDirection, Counter, Kernel, MemoryCopy, Region, SummaryRow,
};
use latchprof_run::{Name, Names, Part, Run, Table};
use latchprof_symbols::{Library, demangle_for_rocprof};
use latchprof_text::CsvText;
use rustc_hash::FxHashMap;

use super::event::Event;
use super::{Naming, Notes, Result, pc_samples, statistics};
use crate::vocabulary::{
    AGENT_KEYS, Api, as_in_rocprof, copy_ends, cpu_agent, rocprof_allocation, rocprof_direction,
    rocprof_domain, rocprof_file_and_name, statistics_domain,
};

const KERNELS: &str = "Kind,Agent_Id,Queue_Id,Stream_Id,Thread_Id,Dispatch_Id,Kernel_Id,Kernel_Name,Correlation_Id,\
    Start_Timestamp,End_Timestamp,LDS_Block_Size,Scratch_Size,VGPR_Count,Accum_VGPR_Count,SGPR_Count,\
    Workgroup_Size_X,Workgroup_Size_Y,Workgroup_Size_Z,Grid_Size_X,Grid_Size_Y,Grid_Size_Z";
const CALLS: &str =
    "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp";
const COPIES: &str = "Kind,Direction,Stream_Id,Source_Agent_Id,Destination_Agent_Id,Correlation_Id,Start_Timestamp,End_Timestamp";
const ALLOCATIONS: &str =
    "Kind,Operation,Agent_Id,Allocation_Size,Address,Correlation_Id,Start_Timestamp,End_Timestamp";
const COUNTERS: &str = "Correlation_Id,Dispatch_Id,Agent_Id,Queue_Id,Process_Id,Thread_Id,Grid_Size,Kernel_Id,Kernel_Name,\
    Workgroup_Size,LDS_Block_Size,Scratch_Size,VGPR_Count,Accum_VGPR_Count,SGPR_Count,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp";
const AGENTS: &str = "Node_Id,Logical_Node_Id,Agent_Type,Max_Engine_Clk_Fcompute,Name,\
    Cu_Count,Num_Xcc,Num_Shader_Banks,Max_Waves_Per_Cu,Device_Id";

/// Tools expect a number in every cell, and rocprofv3 itself writes 0 for what it does not know.
struct Numbers<const N: usize>([Option<i64>; N]);

impl<const N: usize> Display for Numbers<N> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(place, number)| {
            write!(formatter, "{}{}", if place == 0 { "" } else { "," }, number.unwrap_or(0))
        })
    }
}

struct Agent(Option<i64>);

impl Display for Agent {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.map_or(Ok(()), |id| write!(formatter, "\"Agent {id}\""))
    }
}

/// Displays as the cells Correlation_Id, Start_Timestamp and End_Timestamp.
fn id_and_times(event: impl Into<Event>) -> Numbers<3> {
    let event = event.into();
    Numbers([event.correlation_id, Some(event.start_ns), Some(event.end_ns())])
}

/// One process's files, each made when it gets its first row.
struct Files {
    prefix: PathBuf,
    open: BTreeMap<(&'static str, &'static str), BufWriter<File>>,
    /// By the word in the files' names, which gives their domain too.
    statistics: BTreeMap<&'static str, ByName>,
    failure: io::Result<()>,
}

impl Files {
    fn line(&mut self, file: (&'static str, &'static str), headings: &str, line: impl Display) {
        let write = || {
            if !self.open.contains_key(&file) {
                let mut path = self.prefix.clone().into_os_string();
                path.push(format!("_{}_{}.csv", file.0, file.1));
                let out = self.open.entry(file).or_insert(BufWriter::new(File::create_new(path)?));
                writeln!(out, "\"{}\"", headings.replace(',', "\",\""))?;
            }
            self.open.get_mut(&file).map_or(Ok(()), |out| writeln!(out, "{line}"))
        };
        if self.failure.is_ok() {
            self.failure = { write }();
        }
    }

    fn trace(
        &mut self,
        kind: &'static str,
        headings: &str,
        name: &str,
        duration_ns: i64,
        line: impl Display,
    ) {
        self.statistics.entry(kind).or_default().add(name, duration_ns);
        self.line((kind, "trace"), headings, line);
    }

    fn write_statistics(&mut self) {
        let mut domains = ByName::default();
        for (kind, by_name) in std::mem::take(&mut self.statistics) {
            let rows: Vec<Timed> = by_name.into_rows(|name| name.into());
            statistics::lines(&rows)
                .for_each(|line| self.line((kind, "stats"), statistics::HEADINGS, line));
            let domain = statistics_domain(kind);
            rows.iter().for_each(|row| domains.add_summary(&domain, row.figures));
        }
        statistics::lines(&domains.into_rows(|name| name.into()))
            .for_each(|line| self.line(("domain", "stats"), statistics::HEADINGS, line));
    }

    fn finish(mut self) -> Result<()> {
        self.failure?;
        Ok(self.open.values_mut().try_for_each(Write::flush)?)
    }
}

pub fn write(run: &Run, directory: &Path, notes: &mut Notes) -> Result<()> {
    let infos = run.infos()?;
    let several_hosts = infos.iter().any(|info| info.host != infos[0].host);
    let several_repeats = infos.iter().any(|info| info.repeat > 0);
    let mut taken = BTreeSet::new();
    for part in run.parts() {
        let part = part?;
        let mut directory = directory.to_owned();
        directory
            .extend(several_repeats.then(|| format!("pass_{}", u64::from(part.info.repeat) + 1)));
        let host =
            part.info.host.replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "_");
        directory.extend(several_hosts.then_some(host));
        fs::create_dir_all(&directory)?;
        let mut prefixes =
            (u64::from(part.info.pid.unwrap_or(0))..).map(|pid| directory.join(pid.to_string()));
        let prefix = prefixes.find(|prefix| taken.insert(prefix.clone())).unwrap_or_default();
        write_process(&part, prefix, demangle_for_rocprof, true, notes)?;
    }
    Ok(())
}

/// Writes the files whose paths begin with `prefix`.
pub fn write_process(
    part: &Part,
    prefix: PathBuf,
    naming: Naming,
    has_statistics: bool,
    notes: &mut Notes,
) -> Result<()> {
    let mut files =
        Files { prefix, open: BTreeMap::new(), statistics: BTreeMap::new(), failure: Ok(()) };
    write_kernels(part, naming, &mut files)?;
    write_calls(part, &mut files, notes)?;
    write_memory(part, &mut files, notes)?;
    write_summaries(part, &mut files)?;
    pc_samples::scan(part, |row, names| {
        let (headings, line) = pc_samples::csv_line(&row, names);
        files.line(("pc_sampling", pc_samples::method(&row)), headings, line);
    })?;
    let mut agent = |line: String| files.line(("agent", "info"), AGENTS, line);
    if !part.info.gpus.is_empty() {
        agent(format!("{0},{0},\"CPU\",0,\"\",0,0,0,0,0", cpu_agent(&part.info)));
    }
    for gpu in &part.info.gpus {
        let clock = gpu.clock_mhz.map(|mhz| mhz.to_string()).unwrap_or_default();
        let name = CsvText(gpu.name.as_deref().unwrap_or(""));
        let figures = AGENT_KEYS
            .map(|(_, key)| gpu.hardware.get(key).map(f64::to_string).unwrap_or_default());
        agent(format!("{0},{0},\"GPU\",{clock},{name},{1}", gpu.id, figures.join(",")));
    }
    if has_statistics {
        files.write_statistics();
    }
    files.finish()
}

/// Displays as the cells from Scratch_Size to SGPR_Count.
fn resources(kernel: &Kernel) -> Numbers<4> {
    Numbers([kernel.scratch_bytes, kernel.vgprs, kernel.agprs, kernel.sgprs])
}

fn write_kernels(part: &Part, naming: Naming, files: &mut Files) -> Result<()> {
    let (mut names, mut shown) = (Names::default(), FxHashMap::<Name, String>::default());
    let has_counters = part.has(Table::Counters);
    let mut by_dispatch = FxHashMap::default();
    let kernel_id = |name: Name| Some(name.index() as i64 + 1);
    part.scan(Table::Kernels, &mut names, |row: Kernel, names| {
        let name = &*shown.entry(row.name).or_insert_with(|| naming(&names[row.name]).into());
        // A size without its other axes is the whole of it.
        let axis = |size: Option<i64>| size.or(row.grid_x.map(|_| 1));
        let line = format_args!(
            "\"KERNEL_DISPATCH\",{},{},{},{},{},{},{},{}",
            Agent(row.gpu),
            Numbers([row.queue, row.stream, row.thread, row.dispatch_id, kernel_id(row.name)]),
            CsvText(name),
            id_and_times(row),
            Numbers([row.lds_bytes.or(row.dynamic_lds_bytes)]),
            resources(&row),
            Numbers([row.workgroup_x, axis(row.workgroup_y), axis(row.workgroup_z)]),
            Numbers([row.grid_x, axis(row.grid_y), axis(row.grid_z)]),
        );
        files.trace("kernel", KERNELS, name, row.duration_ns, line);
        by_dispatch.extend(has_counters.then_some((row.dispatch_id, row)));
    })?;
    let pid = part.info.pid.map(i64::from);
    Ok(part.scan(Table::Counters, &mut names, |row: Counter, names| {
        let kernel = by_dispatch.get(&row.dispatch_id).copied().unwrap_or_default();
        let line = format_args!(
            "{},{},{},{},{},{},{},{},{}",
            Numbers([kernel.correlation_id, row.dispatch_id]),
            Agent(row.gpu),
            Numbers([kernel.queue, pid, kernel.thread, kernel.grid_size(), kernel_id(row.name)]),
            CsvText(&demangle_for_rocprof(&names[row.name])),
            Numbers([kernel.workgroup_size(), kernel.lds_bytes]),
            resources(&kernel),
            CsvText(&names[row.counter]),
            statistics::real(row.value, 1.0),
            Numbers([kernel.start_ns, Event::from(kernel).end_ns()].map(Some)),
        );
        files.line(("counter", "collection"), COUNTERS, line);
    })?)
}

fn write_calls(part: &Part, files: &mut Files, notes: &mut Notes) -> Result<()> {
    let mut names = Names::default();
    let add = |files: &mut Files, kind, domain: &str, name: &str, event: Event| {
        let ids = Numbers([part.info.pid.map(i64::from), event.thread]);
        let line = format_args!("\"{domain}\",{},{ids},{}", CsvText(name), id_and_times(event));
        files.trace(kind, CALLS, name, event.duration_ns, line);
    };
    part.scan(Table::ApiCalls, &mut names, |row: ApiCall, names| {
        let name = &names[row.name];
        if rocprof_domain(name).is_none() && Library::of_call(name) != Some(Library::Cuda) {
            notes.add("rocprofv3 has no file for some libraries' calls, so they are among HIP's.");
        }
        add(files, Api::file(name), Api::domain(name), name, row.into());
    })?;
    Ok(part.scan(Table::Regions, &mut names, |row: Region, names| {
        if let Some(event) = Event::of_region(row) {
            return add(files, "marker_api", "MARKER_CORE_RANGE_API", &names[row.name], event);
        }
        notes.add(
            "Regions that have no start time, as in PAPI's files, are in the statistics only.",
        );
        let statistics = files.statistics.entry("marker_api").or_default();
        statistics.add_passes(&names[row.name], row.duration_ns, row.instances);
    })?)
}

fn write_memory(part: &Part, files: &mut Files, notes: &mut Notes) -> Result<()> {
    let mut names = Names::default();
    let cpu = cpu_agent(&part.info);
    part.scan(Table::Copies, &mut names, |row: MemoryCopy, names| {
        let direction = CopyDirection::named(&names[row.name]);
        let [from, to] = copy_ends(direction, row.gpu, cpu).map(Agent);
        let name = rocprof_direction(direction);
        let stream = row.queue.unwrap_or(0);
        let line =
            format_args!("\"MEMORY_COPY\",\"{name}\",{stream},{from},{to},{}", id_and_times(row));
        files.trace("memory_copy", COPIES, name, row.duration_ns, line);
        if row.bytes.is_some() {
            notes
                .add("rocprofv3's CSV has no column for the size of a copy. The rocpd format has.");
        }
    })?;
    Ok(part.scan(Table::Allocations, &mut names, |row: Allocation, names| {
        let Some(row) = as_in_rocprof(row, &names[row.name], cpu_agent(&part.info)) else { return };
        let operation = rocprof_allocation(&names[row.name]);
        let line = format_args!(
            "\"MEMORY_ALLOCATION\",{},{},{},\"{:#018x}\",{}",
            CsvText(operation),
            Agent(row.gpu),
            row.bytes.unwrap_or(0),
            row.address.unwrap_or(0),
            id_and_times(row)
        );
        files.trace("memory_allocation", ALLOCATIONS, operation, row.duration_ns, line);
    })?)
}

fn write_summaries(part: &Part, files: &mut Files) -> Result<()> {
    Ok(part.scan(Table::Summaries, &mut Names::default(), |row: SummaryRow, names| {
        let Some(table) = Table::named(&names[row.table_name]) else { return };
        let Some((kind, name)) = rocprof_file_and_name(table, &names[row.name]) else { return };
        let name = if table == Table::Kernels { demangle_for_rocprof(name) } else { name.into() };
        files.statistics.entry(kind).or_default().add_summary(&name, Figures::from(row));
    })?)
}
