//! rocprofv3's `results.json`, in the layout of ROCm 7. Its numbers for kinds and operations are
//! places in the file's own lists.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use latchprof_analysis::{ByName, Figures, Timed};
use latchprof_run::tables::{
    Allocation, ApiCall, CopyDirection, Kernel, MemoryCopy, PcSample, Region,
};
use latchprof_run::{Names, Part, PartInfo, Row, Table};
use latchprof_symbols::demangle_for_rocprof;
use serde_json::{Value, json};

use super::event::Event;
use super::pc_samples::{self, Instructions};
use super::rocprofv3::{Statistics, truncated};
use super::{Naming, Result};
use crate::vocabulary::{
    Api, agent_figures, as_in_rocprof, copy_ends, cpu_agent, rocprof_allocation, rocprof_direction,
};

const CALL_LISTS: [&str; 3] = ["hip_api", "hsa_api", "rccl_api"];
const EMPTY_LISTS: [&str; 3] = ["scratch_memory", "rocdecode_api", "rocjpeg_api"];

/// What records refer to. It has to come before them in the file.
#[derive(Default)]
struct Lookups {
    kinds: Vec<(&'static str, Names)>,
    kernels: Names,
    messages: Vec<String>,
    instructions: Instructions,
    /// A number from 0 for each kernel, by its id, on each GPU where it has PC samples.
    sampled: BTreeMap<(usize, Option<i64>), usize>,
}

impl Lookups {
    fn gather(part: &Part) -> Result<Self> {
        let (mut all, mut names) = (Self::default(), Names::default());
        all.kinds.push(("NONE", Names::default()));
        part.scan(Table::Kernels, &mut all.kernels, |_: Kernel, _| {})?;
        for step in ["NONE", "ENQUEUE", "COMPLETE"] {
            all.place("KERNEL_DISPATCH", &format!("KERNEL_DISPATCH_{step}"));
        }
        part.scan(Table::ApiCalls, &mut names, |_: ApiCall, _| {})?;
        names.texts().for_each(|name| _ = all.place(Api::domain(name), name));
        part.scan(Table::Copies, &mut names, |row: MemoryCopy, names| {
            all.place("MEMORY_COPY", rocprof_direction(CopyDirection::named(&names[row.name])));
        })?;
        part.scan(Table::Allocations, &mut names, |row: Allocation, names| {
            if as_in_rocprof(row, &names[row.name], 0).is_some() {
                all.place("MEMORY_ALLOCATION", rocprof_allocation(&names[row.name]));
            }
        })?;
        part.scan(Table::Regions, &mut names, |row: Region, names| {
            all.place_of_marker(&row);
            all.messages.push(names[row.name].into());
        })?;
        part.scan(Table::PcSamples, &mut Names::default(), |row: PcSample, names| {
            all.instructions.place(&row, names);
            let id = all.kernels.intern(&names[row.name]).index() + 1;
            let next = all.sampled.len();
            all.sampled.entry((id, row.gpu)).or_insert(next);
        })?;
        Ok(all)
    }

    /// The id of the code object and of the kernel's own symbol there, which follow those of the launches.
    fn sampled_id(&self, number: usize) -> usize {
        self.kernels.count() + 1 + number
    }

    fn place(&mut self, kind: &'static str, operation: &str) -> (usize, usize) {
        let place = self.kinds.iter().position(|(known, _)| *known == kind).unwrap_or_else(|| {
            self.kinds.push((kind, Names::default()));
            self.kinds.len() - 1
        });
        (place, self.kinds[place].1.intern(operation).index())
    }

    fn place_of_marker(&mut self, row: &Region) -> (usize, usize) {
        let operation = if row.duration_ns == 0 { "roctxMarkA" } else { "roctxThreadRangeA" };
        self.place("MARKER_CORE_RANGE_API", operation)
    }
}

fn handle(id: Option<i64>) -> Value {
    json!({"handle": id.unwrap_or(0)})
}

fn size(axes: [Option<i64>; 3]) -> Value {
    let [x, y, z] = axes.map(|axis| axis.unwrap_or(0));
    json!({"x": x, "y": y, "z": z})
}

/// What every record begins with. `kind` and `operation` are places in the file's lists.
fn record((kind, operation): (usize, usize), event: Event) -> Value {
    json!({
        "kind": kind,
        "operation": operation,
        "thread_id": event.thread.unwrap_or(0),
        "correlation_id": {"internal": event.correlation_id.unwrap_or(0), "external": 0},
        "start_timestamp": event.start_ns,
        "end_timestamp": event.end_ns(),
    })
}

fn agents(info: &PartInfo) -> Vec<Value> {
    let agent = |id, kind, name: &str| json!({"id": handle(Some(id)), "type": kind, "node_id": id, "logical_node_id": id, "name": name});
    let mut agents = vec![agent(cpu_agent(info), 1, "")];
    for gpu in &info.gpus {
        let agent = agents.push_mut(agent(gpu.id, 2, gpu.name.as_deref().unwrap_or("")));
        agent["max_engine_clk_fcompute"] = gpu.clock_mhz.unwrap_or(0).into();
        agent_figures(gpu).for_each(|(key, figure)| agent[key] = figure.into());
    }
    agents
}

fn figures(figures: &Figures) -> Value {
    let (count, mean) = (figures.calls as f64, figures.mean().unwrap_or(0.0));
    let variance = figures.deviation.unwrap_or(0.0).powi(2);
    json!({
        "count": figures.calls,
        "sum": figures.total,
        "sqr": (variance * (count - 1.0) + mean * mean * count).round() as u64,
        "min": figures.min,
        "max": figures.max,
        "mean": mean,
        "stddev": variance.sqrt(),
        "variance": variance,
    })
}

fn summary(statistics: &Statistics) -> Vec<Value> {
    let domain = |(domain, rows): (&String, &Vec<Timed>)| {
        let mut sum = ByName::default();
        rows.iter().for_each(|row| sum.add_summary(domain, row.figures));
        let sum = sum.into_rows(|name| name.into()).pop().unwrap_or_default();
        let mut all = figures(&sum.figures);
        let by_name: BTreeMap<_, _> =
            rows.iter().map(|row| (&row.name, figures(&row.figures))).collect();
        all["operations"] =
            by_name.iter().map(|(key, value)| json!({"key": key, "value": value})).collect();
        json!({"domain": domain, "stats": all})
    };
    statistics.iter().map(domain).collect()
}

fn description(
    info: &PartInfo,
    lookups: &Lookups,
    naming: Naming,
    statistics: &Statistics,
) -> Value {
    // Readers take a kernel's id as its place in the list, where 0 is nothing.
    let launched = Vec::from_iter([""].into_iter().chain(lookups.kernels.texts()));
    let mut sampled = Vec::from_iter(&lookups.sampled);
    sampled.sort_by_key(|&(_, number)| number);
    let in_objects = sampled.iter().map(|((id, _), _)| &launched[*id]);
    let symbols = launched.iter().chain(in_objects).enumerate().map(|(id, &symbol)| {
        json!({
            "kernel_id": id,
            "code_object_id": if id < launched.len() { 0 } else { id },
            "kernel_code_entry_byte_offset": 0,
            "kernel_address": handle(None),
            "kernel_name": symbol,
            "formatted_kernel_name": naming(symbol),
            "demangled_kernel_name": demangle_for_rocprof(symbol),
            "truncated_kernel_name": truncated(&demangle_for_rocprof(symbol)),
        })
    });
    let kinds = lookups.kinds.iter().map(|(kind, operations)| {
        json!({"kind": kind, "operations": Vec::from_iter(operations.texts())})
    });
    let messages =
        lookups.messages.iter().zip(1..).map(|(text, key)| json!({"key": key, "value": text}));
    let code_objects = sampled.iter().map(|&(&(_, gpu), &number)| {
        json!({"code_object_id": lookups.sampled_id(number), "agent_id": {"handle": gpu.map_or(u64::MAX, |gpu| gpu as u64)}, "load_delta": 0})
    });
    json!({
        "metadata": {
            "node": {"hostname": info.host},
            "pid": info.pid.unwrap_or(0),
            "init_time": info.start_ns,
            "fini_time": info.end_ns,
            "command": info.command,
        },
        "agents": agents(info),
        "counters": [],
        "strings": {
            "callback_records": [],
            "buffer_records": Value::from_iter(kinds),
            "marker_api": Value::from_iter(messages),
            "correlation_id": {"external": []},
            "pc_sample_instructions": lookups.instructions.texts,
            "pc_sample_comments": lookups.instructions.comments,
        },
        "code_objects": Value::from_iter(code_objects),
        "kernel_symbols": Value::from_iter(symbols),
        "host_functions": [],
        "summary": summary(statistics),
        "callback_records": {"counter_collection": []},
    })
}

/// Writes the records one at a time, since there may be millions.
fn list<R: Row>(
    out: &mut impl Write,
    key: &str,
    (part, table, names): (&Part, Table, &mut Names),
    mut record: impl FnMut(R, &Names) -> Option<Value>,
) -> Result<()> {
    write!(out, "\"{key}\":[")?;
    let (mut separator, mut written) = ("", io::Result::Ok(()));
    part.scan(table, names, |row, names| {
        if let Some(record) = record(row, names).filter(|_| written.is_ok()) {
            written = write!(out, "{}\n{record}", std::mem::replace(&mut separator, ","));
        }
    })?;
    written?;
    Ok(write!(out, "],")?)
}

pub fn write(part: &Part, path: &Path, naming: Naming, statistics: &Statistics) -> Result<()> {
    let (mut lookups, out) = (Lookups::gather(part)?, &mut BufWriter::new(File::create(path)?));
    let description = description(&part.info, &lookups, naming, statistics).to_string();
    let members = description.strip_suffix('}').unwrap_or_default();
    write!(out, "{{\"rocprofiler-sdk-tool\":[{members},\"buffer_records\":{{")?;

    let complete = lookups.place("KERNEL_DISPATCH", "KERNEL_DISPATCH_COMPLETE");
    let kernels = (part, Table::Kernels, &mut lookups.kernels);
    list(out, "kernel_dispatch", kernels, |row: Kernel, _| {
        let mut dispatch = record(complete, row.into());
        dispatch["dispatch_info"] = json!({
            "agent_id": handle(row.gpu),
            "queue_id": handle(row.queue),
            "kernel_id": row.name.index() + 1,
            "dispatch_id": row.dispatch_id.unwrap_or(0),
            "private_segment_size": row.scratch_bytes.unwrap_or(0),
            "group_segment_size": row.lds_bytes.or(row.dynamic_lds_bytes).unwrap_or(0),
            "workgroup_size": size([row.workgroup_x, row.workgroup_y, row.workgroup_z]),
            "grid_size": size([row.grid_x, row.grid_y, row.grid_z]),
        });
        dispatch["stream_id"] = handle(row.stream);
        Some(dispatch)
    })?;
    let names = &mut Names::default();
    for key in CALL_LISTS {
        list(out, key, (part, Table::ApiCalls, names), |row: ApiCall, names| {
            let name = Some(&names[row.name]).filter(|name| Api::file(name) == key)?;
            Some(record(lookups.place(Api::domain(name), name), row.into()))
        })?;
    }
    // A marker's correlation id is the key of its message.
    let mut keys = 1..;
    list(out, "marker_api", (part, Table::Regions, names), |row: Region, _| {
        let event = Event { correlation_id: keys.next(), ..Event::of_region(row)? };
        Some(record(lookups.place_of_marker(&row), event))
    })?;
    list(out, "memory_copy", (part, Table::Copies, names), |row: MemoryCopy, names| {
        let direction = CopyDirection::named(&names[row.name]);
        let place = lookups.place("MEMORY_COPY", rocprof_direction(direction));
        let [from, to] = copy_ends(direction, row.gpu, cpu_agent(&part.info));
        let mut copy = record(place, row.into());
        copy["src_agent_id"] = handle(from);
        copy["dst_agent_id"] = handle(to);
        copy["bytes"] = row.bytes.unwrap_or(0).into();
        copy["stream_id"] = handle(row.queue);
        Some(copy)
    })?;
    list(out, "memory_allocation", (part, Table::Allocations, names), |row: Allocation, names| {
        let row = as_in_rocprof(row, &names[row.name], cpu_agent(&part.info))?;
        let place = lookups.place("MEMORY_ALLOCATION", rocprof_allocation(&names[row.name]));
        let mut allocation = record(place, row.into());
        allocation["agent_id"] = handle(row.gpu);
        allocation["address"] = format!("{:#018x}", row.address.unwrap_or(0)).into();
        allocation["allocation_size"] = row.bytes.unwrap_or(0).into();
        Some(allocation)
    })?;
    for method in ["host_trap", "stochastic"] {
        let samples = (part, Table::PcSamples, &mut Names::default());
        list(out, &format!("pc_sample_{method}"), samples, |row: PcSample, names| {
            let kernel_id = lookups.kernels.intern(&names[row.name]).index() + 1;
            let is_listed = pc_samples::method(&row) == method;
            let object = lookups.sampled_id(*lookups.sampled.get(&(kernel_id, row.gpu))?);
            is_listed.then(|| lookups.instructions.record(&row, names, object))
        })?;
    }
    writeln!(out, "{}}}}}]}}", EMPTY_LISTS.map(|key| format!("\"{key}\":[]")).join(","))?;
    Ok(out.flush()?)
}
