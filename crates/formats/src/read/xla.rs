//! What the events of XLA's profiler mean, whether they come as XPlane or as its Chrome trace.
//!
//! A profile has a *plane* for the host and for each device. A plane has a *line* for each thread
//! or stream, and an event on a line has named *stats*.

use std::borrow::Cow;

use latchprof_run::tables::{ApiCall, Kernel, MemoryCopy};
use latchprof_symbols::Library;
use rustc_hash::FxHashSet;

use super::omissions::Reason;
use super::sink::Sink;
use crate::vocabulary::{copy_direction, kernel_of_size, work_items};

/// How the names begin of a GPU's lines that XProf derives from its streams, and so repeat them.
const DERIVED_LINES: [&str; 7] =
    ["XLA ", "TensorFlow ", "Framework ", "Source", "Steps", "Launch Stats", "Kernel Launch"];
/// How the names begin of the host's events that only tie others together.
const LINKS: [&str; 2] = ["ThreadpoolListener::", "end: "];

pub enum Plane {
    Host,
    Gpu(i64),
    /// Any other device, with its name.
    Other(String),
}

impl Plane {
    /// Whether XLA calls a plane so. XProf may put the host's name in front.
    pub fn is_name(name: &str) -> bool {
        name.split(' ').any(|word| {
            ["/host:CPU", "/device:GPU:", "/device:TPU:"].iter().any(|it| word.starts_with(it))
        })
    }

    pub fn named(name: &str) -> Self {
        match name.split_once("/device:GPU:").and_then(|(_, rest)| leading_number(rest)) {
            Some(gpu) => Self::Gpu(gpu),
            None if name.contains("/host:") => Self::Host,
            None => Self::Other(name.into()),
        }
    }
}

fn leading_number(text: &str) -> Option<i64> {
    text.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

pub enum Line {
    Thread(i64),
    Stream {
        gpu: i64,
        stream: i64,
    },
    Derived,
    /// A line that is left out, with what the warning calls its events.
    Unread(String),
}

impl Line {
    /// The line of `plane` with this `id` and `name`. `sink` is given a thread's name.
    pub fn new(plane: &Plane, id: i64, name: &str, sink: &mut Sink) -> Self {
        match *plane {
            Plane::Host => {
                // XLA ends a thread's name with its id.
                sink.name_thread(id, name.rsplit_once('/').map_or(name, |(name, _)| name));
                Self::Thread(id)
            }
            Plane::Gpu(gpu) => match name.strip_prefix("Stream #") {
                Some(rest) => Self::Stream { gpu, stream: leading_number(rest).unwrap_or(id) },
                None if DERIVED_LINES.iter().any(|start| name.starts_with(start)) => Self::Derived,
                None => Self::Unread(format!("events of a GPU's line {name}")),
            },
            Plane::Other(ref plane) => Self::Unread(format!("events of {plane}")),
        }
    }
}

/// The stats of an event that we read.
#[derive(Clone, Default)]
pub struct Stats<'a> {
    correlation_id: Option<i64>,
    step_num: Option<i64>,
    is_of_graph: bool,
    /// Like `regs:38 static_shared:0 grid:160,1,1 block:1024,1,1`.
    kernel_details: Option<&'a str>,
    /// For a copy or a fill, like `kind_src:pinned kind_dst:device size:4 dest:0 async:1`.
    memory_details: Option<&'a str>,
    is_allocation: bool,
}

impl<'a> Stats<'a> {
    pub const KEYS: [&'static str; 8] = [
        "correlation_id",
        "step_num",
        "cuda_graph_id",
        "kernel_details",
        "memcpy_details",
        "memset_details",
        "memalloc_details",
        "memfree_details",
    ];

    /// Takes the stat `key`, whose value is `text` or `number`.
    pub fn set(&mut self, key: &str, text: &'a str, number: Option<i64>) {
        match key {
            _ if text.is_empty() && number.is_none() => {}
            "correlation_id" => self.correlation_id = number,
            "step_num" => self.step_num = number,
            "cuda_graph_id" => self.is_of_graph = true,
            "kernel_details" => self.kernel_details = Some(text),
            "memcpy_details" | "memset_details" => self.memory_details = Some(text),
            "memalloc_details" | "memfree_details" => self.is_allocation = true,
            _ => {}
        }
    }
}

/// The value after `key` and a colon in `details`.
fn detail<'a>(details: &'a str, key: &str) -> Option<&'a str> {
    details.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix(':'))
}

fn number(details: &str, key: &str) -> Option<i64> {
    detail(details, key)?.parse().ok()
}

fn axes(details: &str, key: &str) -> [Option<i64>; 3] {
    let mut sizes = detail(details, key).unwrap_or_default().split(',');
    [(); 3].map(|()| sizes.next()?.parse().ok())
}

/// All that `kernel_details` say of a kernel.
fn described_kernel(details: &str) -> Kernel {
    let block = axes(details, "block");

    // ROCm's older tracer writes 0 for the registers and the static memory, which it does not know.
    let vgprs = number(details, "regs").filter(|&count| count > 0);
    let dynamic_lds_bytes = number(details, "dynamic_shared");
    let declared = number(details, "static_shared").filter(|_| vgprs.is_some());
    let sum = declared.zip(dynamic_lds_bytes).and_then(|(fixed, more)| fixed.checked_add(more));
    Kernel {
        vgprs,
        dynamic_lds_bytes,
        lds_bytes: sum.or(number(details, "group_mem")),
        scratch_bytes: number(details, "private_mem"),
        ..kernel_of_size(work_items(axes(details, "grid"), block), block)
    }
}

/// What to call a call of the GPU's runtime. Some tracers name a launch after its kernel.
fn call_name<'a>(name: &'a str, stats: &Stats) -> &'a str {
    let name = name.split_once(" (CudaGraph:").map_or(name, |(call, _)| call);
    let is_function = Library::of_call(name).is_some() && stats.kernel_details.is_none();
    let is_of_memory = stats.memory_details.is_some() || stats.is_allocation;
    if is_function || is_of_memory { name } else { "KernelLaunch" }
}

/// `train step 3` for what JAX's `StepTraceAnnotation` calls `train`, so that it is found as a step.
fn step_name(name: &str, number: i64) -> String {
    let name = name.strip_suffix(&format!(" {number}")).unwrap_or(name);
    let word = if name.to_ascii_lowercase().ends_with("step") { "" } else { " step" };
    format!("{name}{word} {number}")
}

/// Turns the events of one profile into rows.
#[derive(Default)]
pub struct Reader {
    /// Whether some work came before the call that launched it, and so lacks its thread.
    has_work_without_call: bool,
    threads_with_calls: FxHashSet<i64>,
    threads_with_regions: FxHashSet<i64>,
}

impl Reader {
    pub fn add(
        &mut self,
        line: &Line,
        name: &str,
        span_ns: [Option<i64>; 2],
        stats: &Stats,
        sink: &mut Sink,
    ) {
        match *line {
            Line::Thread(thread) => self.add_to_thread(thread, name, span_ns, stats, sink),
            Line::Stream { gpu, stream } => {
                self.has_work_without_call |= sink.caller(stats.correlation_id).is_none();
                add_work(gpu, stream, name, span_ns, stats, sink);
            }
            Line::Derived => {}
            Line::Unread(ref what) => sink.omissions.add(Reason::UnreadRecord, what, 1),
        }
    }

    fn add_to_thread(
        &mut self,
        thread: i64,
        name: &str,
        [start_ns, end_ns]: [Option<i64>; 2],
        stats: &Stats,
        sink: &mut Sink,
    ) {
        if name.starts_with('$') {
            return sink.omissions.add(Reason::UnreadRecord, "calls of Python functions", 1);
        }
        if matches!(name, "MemoryAllocation" | "MemoryDeallocation") {
            return sink.omissions.add(Reason::UnreadRecord, "memory events", 1);
        }
        if LINKS.iter().any(|start| name.starts_with(start)) {
            return;
        }
        let Some(times) = sink.times_from_zero(name, start_ns, end_ns) else { return };
        if stats.correlation_id.is_some() && !name.starts_with("NVTX:") {
            self.threads_with_calls.insert(thread);
            sink.call(call_name(name, stats), times, Some(thread), stats.correlation_id);
        } else {
            self.threads_with_regions.insert(thread);
            let name = stats.step_num.map_or(Cow::from(name), |it| step_name(name, it).into());
            sink.range(&name, times, Some(thread));
        }
    }

    /// Gives work that came before its call that call's thread, and warns if no region has calls.
    pub fn finish(self, sink: &mut Sink) {
        let (calling, marking) = (self.threads_with_calls, self.threads_with_regions);
        if calling.is_empty() {
            return;
        }
        if !marking.is_empty() && calling.is_disjoint(&marking) {
            sink.warn(
                "XLA gave the GPU's calls other thread ids than the regions, as it does on ROCm. \
                So no region has GPU time or explains a gap, and time that seems to be outside \
                traced calls may be within a region.",
            );
        }
        if !self.has_work_without_call {
            return;
        }
        let mut calls = Vec::new();
        sink.part.scan(|call: ApiCall| calls.extend(call.correlation_id.zip(call.thread)));
        calls.sort_unstable();
        let thread =
            |id: Option<i64>| Some(calls[calls.binary_search_by_key(&id?, |&(id, _)| id).ok()?].1);
        sink.part.retain(|kernel: &mut Kernel| {
            kernel.thread = thread(kernel.correlation_id);
            true
        });
        sink.part.retain(|copy: &mut MemoryCopy| {
            copy.thread = thread(copy.correlation_id);
            true
        });
    }
}

fn add_work(
    gpu: i64,
    stream: i64,
    name: &str,
    [start_ns, end_ns]: [Option<i64>; 2],
    stats: &Stats,
    sink: &mut Sink,
) {
    if stats.kernel_details.or(stats.memory_details).is_none() && !stats.is_of_graph {
        return sink.omissions.add(Reason::UnreadRecord, &format!("{name} on a stream"), 1);
    }
    let Some((start_ns, duration_ns)) = sink.times_from_zero(name, start_ns, end_ns) else {
        return;
    };
    let (gpu, stream, correlation_id) = (Some(gpu), Some(stream), stats.correlation_id);
    if let Some(details) = stats.memory_details {
        let kinds = [detail(details, "kind_src"), detail(details, "kind_dst")];
        let host_kind = kinds.into_iter().flatten().find(|it| matches!(*it, "pageable" | "pinned"));
        let copy = MemoryCopy {
            name: sink.name(copy_direction(name).name()),
            start_ns,
            duration_ns,
            gpu,
            queue: stream,
            thread: None,
            correlation_id,
            // ROCm's tracer writes 0 for a size that it does not know.
            bytes: number(details, "size").or(number(details, "num_bytes")).filter(|&it| it != 0),
            is_pageable: host_kind.map(|kind| i64::from(kind == "pageable")),
        };
        return sink.copy(copy);
    }
    let kernel = Kernel {
        name: sink.name(name),
        start_ns,
        duration_ns,
        gpu,
        queue: stream,
        stream,
        correlation_id,
        dispatch_id: Some(sink.next_dispatch()),
        ..described_kernel(stats.kernel_details.unwrap_or_default())
    };
    sink.kernel(kernel);
}
