//! Chrome's trace format, as the PyTorch profiler and rocprof v1 write it.

use std::borrow::Cow;

use latchprof_run::Gpu;
use latchprof_run::tables::{Kernel, MemoryCopy, Region};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{KEY, nanoseconds, walk};
use crate::read::collectives::Collective;
use crate::read::error::{Problem, Result};
use crate::read::json::{Json, Loose, first};
use crate::read::omissions::{Omissions, Reason};
use crate::read::python_frames::PythonFrames;
use crate::read::sink::Sink;
use crate::read::unescaped::Container;
use crate::read::xla::Plane;
use crate::vocabulary::{copy_direction, work_items};

/// The processes into which rocprof v1 sorts its events.
const V1_MARKERS: i64 = 0;
const V1_COPIES: i64 = 1;

/// Categories that are skipped without a word: the profiler's own span, and the copy of each
/// annotation that is drawn over its kernels.
const UNREMARKED: [&str; 2] = ["Trace", "gpu_user_annotation"];
const PYTHON_FRAME: &str = "python_function";

type Event<'a> = super::Event<'a, Arguments<'a>>;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Arguments<'a> {
    #[serde(alias = "dev-id", alias = "gpu-id")]
    device: Loose<'a>,
    #[serde(alias = "stream-id")]
    stream: Loose<'a>,
    correlation: Loose<'a>,
    bytes: Loose<'a>,
    grid: Loose<'a>,
    block: Loose<'a>,
    #[serde(rename = "shared memory", alias = "lds")]
    shared_memory: Loose<'a>,
    #[serde(rename = "registers per thread", alias = "arch_vgpr", alias = "vgpr")]
    registers: Loose<'a>,
    #[serde(rename = "Input Dims", alias = "Input dims")]
    input_dims: Option<&'a RawValue>,
    #[serde(rename = "Input type")]
    input_types: Option<&'a RawValue>,
    #[serde(rename = "Concrete Inputs")]
    input_values: Option<&'a RawValue>,
    #[serde(rename = "Collective name")]
    collective: Loose<'a>,
    #[serde(rename = "In msg nelems")]
    elements_in: Loose<'a>,
    #[serde(rename = "Out msg nelems")]
    elements_out: Loose<'a>,
    #[serde(rename = "Process Group Name")]
    group_name: Loose<'a>,
    #[serde(rename = "Group size")]
    group_size: Loose<'a>,
    #[serde(rename = "Process Group Ranks")]
    group_ranks: Loose<'a>,
    #[serde(rename = "Dst Rank")]
    destination: Loose<'a>,
    #[serde(rename = "Src Rank")]
    source: Loose<'a>,
    dtype: Loose<'a>,
    /// A metadata event gives a process or thread this name.
    name: Loose<'a>,
    // The rest are rocprof's.
    #[serde(rename = "BeginNs")]
    begin_ns: Loose<'a>,
    #[serde(rename = "EndNs")]
    end_ns: Loose<'a>,
    #[serde(rename = "queue-id")]
    queue: Loose<'a>,
    pid: Loose<'a>,
    tid: Loose<'a>,
    grd: Loose<'a>,
    wgr: Loose<'a>,
}

#[derive(Deserialize)]
struct Device {
    id: i64,
    name: Option<String>,
}

#[derive(Deserialize)]
struct Distributed {
    rank: Option<i64>,
    world_size: Option<i64>,
}

enum Kind {
    Kernel,
    Copy,
    Call,
    Range,
    Operator,
}

fn axes(sizes: &Loose) -> [Option<i64>; 3] {
    [0, 1, 2]
        .map(|axis| if let Loose::List(sizes) = sizes { sizes.get(axis)?.integer() } else { None })
}

/// Whether a copy with a name like `Memcpy HtoD (Pageable -> Device)` used pageable memory.
fn is_pageable(copy: &str) -> Option<bool> {
    if copy.contains("Pageable") { Some(true) } else { copy.contains("Pinned").then_some(false) }
}

impl Event<'_> {
    fn kind(&self, is_rocprof: bool) -> Option<Kind> {
        Some(match self.cat.text() {
            _ if self.ph.text() != "X" => return None,
            _ if is_rocprof => match self.pid.integer()? {
                V1_MARKERS => Kind::Range,
                V1_COPIES => Kind::Copy,
                _ if self.args.device.integer().is_some() => Kind::Kernel,
                _ => Kind::Call,
            },
            "kernel" | "Kernel" => Kind::Kernel,
            "gpu_memcpy" | "gpu_memset" | "Memcpy" | "Memset" => Kind::Copy,
            "cuda_runtime" | "cuda_driver" | "Runtime" => Kind::Call,
            "user_annotation" => Kind::Range,
            // Before 1.12, PyTorch gave its steps the category of operators.
            "cpu_op" | "Operator" if self.name.text().starts_with("ProfilerStep#") => Kind::Range,
            "cpu_op" | "Operator" => Kind::Operator,
            _ => return None,
        })
    }
}

#[derive(Default)]
struct Reader {
    /// Kernels whose call has not come yet, and so whose thread is not known.
    kernels: Vec<Kernel>,
    /// Copies that wait for their call.
    copies: Vec<MemoryCopy>,
    python_frames: PythonFrames,
    /// Whether any event was of a category that PyTorch or rocprof writes.
    is_recognised: bool,
    /// What is left out, unless the trace turns out to be another tool's.
    omissions: Omissions,
    /// The earliest time of an event that is left out, if that is before 0.
    earliest_ns: i64,
    is_from_xla: bool,
}

impl Reader {
    /// Notes an event that is not read, if it holds a measurement.
    fn leave_out(&mut self, event: &Event) {
        self.earliest_ns = self.earliest_ns.min(nanoseconds(&event.ts).unwrap_or(0));
        if event.name.text() == "process_name" && !self.is_recognised {
            self.is_from_xla |= Plane::is_name(event.args.name.text());
        }
        let what: Cow<str> = match (event.ph.text(), event.cat.text()) {
            (_, category) if UNREMARKED.contains(&category) => {
                self.is_recognised = true;
                return;
            }
            // Metadata, flow arrows, and the ends of events whose beginnings are counted.
            ("" | "M" | "s" | "t" | "f" | "E" | "e", _) => return,
            // The profiler marks the ends of its window with these.
            ("i" | "I", "") => return,
            ("i" | "I", _) if event.name.text() == "[memory]" => "memory events".into(),
            ("C", _) => "readings of counter tracks".into(),
            ("X", "") => "events without a category".into(),
            ("X", category) => format!("events of category {category}").into(),
            (phase, "") => format!("events of phase {phase}").into(),
            (phase, category) => format!("events of phase {phase} and category {category}").into(),
        };
        self.omissions.add(Reason::UnreadRecord, &what, 1);
    }

    fn add_python_frame(&mut self, event: &Event, sink: &mut Sink) {
        self.is_recognised = true;
        if let (Some(thread), Some(start_ns), Some(ns)) =
            (event.tid.integer(), nanoseconds(&event.ts), nanoseconds(&event.dur))
        {
            let span_ns = (start_ns, start_ns.saturating_add(ns.max(0)));
            self.python_frames.add(event.name.text(), thread, span_ns, &mut sink.part);
        }
    }

    fn add(&mut self, event: &Event, sink: &mut Sink) {
        if event.cat.text() == PYTHON_FRAME {
            return self.add_python_frame(event, sink);
        }
        let args = &event.args;
        let is_rocprof = args.begin_ns.integer().is_some();
        let Some(kind) = event.kind(is_rocprof) else { return self.leave_out(event) };
        self.is_recognised = true;
        let (start_ns, end_ns) = if is_rocprof {
            (args.begin_ns.integer(), args.end_ns.integer())
        } else {
            (nanoseconds(&event.ts), event.end_ns())
        };
        let Some((start_ns, duration_ns)) = sink.times(event.name.text(), start_ns, end_ns) else {
            return;
        };
        let is_on_gpu = matches!(kind, Kind::Kernel | Kind::Copy);
        let on_cpu = |id: &Loose| id.integer().filter(|_| !is_on_gpu);
        let correlation_id = args.correlation.integer();
        let thread =
            args.tid.integer().or(on_cpu(&event.tid)).or_else(|| sink.caller(correlation_id));
        let info = sink.info();
        info.pid = info.pid.or_else(|| args.pid.integer().or(on_cpu(&event.pid))?.try_into().ok());
        let name = Cow::from(if is_rocprof {
            event.name.text().trim_matches('"')
        } else {
            event.name.text()
        });
        let gpu = args.device.integer().or(event.pid.integer());
        let stream = args.stream.integer().or(event.tid.integer());
        let must_wait = thread.is_none() && correlation_id.is_some();
        match kind {
            Kind::Call => sink.call(&name, (start_ns, duration_ns), thread, correlation_id),
            Kind::Range => sink.range(&name, (start_ns, duration_ns), thread),
            Kind::Operator => {
                let [input_dims, input_types, input_values] =
                    [args.input_dims, args.input_types, args.input_values]
                        .map(|list| Some(sink.name(list?.get())));
                let name = sink.name(&name);
                sink.region(Region {
                    name,
                    start_ns: Some(start_ns),
                    duration_ns,
                    thread,
                    is_operator: Some(1),
                    input_dims,
                    input_types,
                    input_values,
                    ..Default::default()
                });
            }
            Kind::Copy => {
                let is_pageable = is_pageable(&name).map(i64::from);
                let (name, bytes) = (sink.name(copy_direction(&name).name()), args.bytes.integer());
                let copy = MemoryCopy {
                    name,
                    start_ns,
                    duration_ns,
                    gpu,
                    queue: stream,
                    thread,
                    correlation_id,
                    bytes,
                    is_pageable,
                };
                if must_wait { self.copies.push(copy) } else { sink.copy(copy) }
            }
            Kind::Kernel => {
                let block = axes(&args.block);
                let items = work_items(axes(&args.grid), block);
                let kernel = Kernel {
                    name: sink.name(&name),
                    start_ns,
                    duration_ns,
                    gpu,
                    queue: args.queue.integer().or(stream),
                    // rocprof's lanes are queues, which streams can share.
                    stream: if is_rocprof { args.stream.integer() } else { stream },
                    thread,
                    correlation_id,
                    dispatch_id: Some(sink.next_dispatch()),
                    grid_x: items[0].or(args.grd.integer()),
                    grid_y: items[1],
                    grid_z: items[2],
                    workgroup_x: block[0].or(args.wgr.integer()),
                    workgroup_y: block[1],
                    workgroup_z: block[2],
                    lds_bytes: args.shared_memory.integer(),
                    vgprs: args.registers.integer(),
                    ..Default::default()
                };
                let collective = Collective {
                    name: &args.collective,
                    elements: [&args.elements_in, &args.elements_out],
                    dtype: &args.dtype,
                    group_name: &args.group_name,
                    group_size: &args.group_size,
                    group_ranks: &args.group_ranks,
                    peers: [&args.destination, &args.source],
                };
                collective.add(&kernel, sink);
                if must_wait { self.kernels.push(kernel) } else { sink.kernel(kernel) }
            }
        }
    }
}

fn value<T: DeserializeOwned>(json: &mut Json, container: Container) -> Result<T> {
    json.with_unescaped(container, |bytes| first(bytes))
}

/// Which tool a trace turned out to be from.
pub enum Writer {
    PyTorchOrRocprof,
    Xla,
    /// `earliest_ns` is the trace's first time if that is negative, and otherwise 0.
    Other {
        earliest_ns: i64,
    },
}

/// Reads a trace if it is PyTorch's or rocprof's, and adds no row if it is not.
pub fn read(json: Json, sink: &mut Sink) -> (Writer, Result<()>) {
    let mut reader = Reader::default();
    let result = walk(json, |json, key| match key {
        KEY => {
            json.with_unescaped(Container::Events, |bytes| {
                first(bytes).map(|(event, length)| (reader.add(&event, sink), length))
            })?;
            // XLA names its processes first, so the walk can be stopped there.
            if reader.is_from_xla { Err(Problem::CutShort) } else { Ok(()) }
        }
        "deviceProperties" => json.elements(|json| {
            let Device { id, name } = value(json, Container::Array)?;
            sink.gpus.push(Gpu { id, name, ..Default::default() });
            Ok(())
        }),
        "distributedInfo" => {
            value(json, Container::Object).map(|Distributed { rank, world_size }| {
                sink.info().rank = rank.and_then(|rank| rank.try_into().ok());
                sink.info().world_size = world_size.and_then(|size| size.try_into().ok());
            })
        }
        "host_name" => value(json, Container::Object).map(|host| sink.info().host = host),
        "baseTimeNanoseconds" => json.value().map(|base| sink.info().clock_offset_ns = base),
        _ => json.skip_unescaped(),
    });
    if reader.is_from_xla {
        return (Writer::Xla, result);
    }
    if !reader.is_recognised {
        return (Writer::Other { earliest_ns: reader.earliest_ns }, result);
    }
    sink.omissions.merge(reader.omissions);
    reader.kernels.into_iter().for_each(|kernel| sink.kernel(kernel));
    reader.copies.into_iter().for_each(|copy| sink.copy(copy));
    reader.python_frames.fill_callers(&mut sink.part);
    (Writer::PyTorchOrRocprof, result)
}
