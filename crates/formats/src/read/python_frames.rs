//! Finding the Python function that made each call, from the frames in a trace of PyTorch's.

use std::cmp::Reverse;

use latchprof_run::tables::{ApiCall, Caller, Region};
use latchprof_run::{MemoryPart, Name};
use rustc_hash::FxHashMap;

/// How the paths begin of files that only pass a call on. PyTorch writes paths without the
/// directories of `sys.path`, so nothing else tells a library from the program.
const INTERMEDIARIES: [&str; 8] = [
    "torch/",
    "triton/",
    "<frozen ",
    "contextlib.py",
    "functools.py",
    "queue.py",
    "threading.py",
    "typing.py",
];

struct Frame {
    start_ns: i64,
    end_ns: i64,
    caller_id: i64,
}

/// The frames of one process, by thread.
#[derive(Default)]
pub struct PythonFrames {
    /// The caller that each frame's name stands for, or `None` for an intermediary.
    callers: FxHashMap<Box<str>, Option<i64>>,
    threads: FxHashMap<i64, Vec<Frame>>,
}

/// The function, file and line in a name like `train.py(41): main`.
fn parse(name: &str) -> Option<(&str, &str, i64)> {
    let (place, function) = name.split_once("): ")?;
    let (file, line) = place.rsplit_once('(')?;
    Some((function, file, line.parse().ok()?))
}

fn is_intermediary(file: &str) -> bool {
    let in_package = file.rsplit_once("-packages/").map_or(file, |(_, rest)| rest);
    INTERMEDIARIES.iter().any(|start| in_package.starts_with(start))
}

/// Each moment at which the innermost of `frames` changed, and the caller from then on.
fn innermost(mut frames: Vec<Frame>) -> Vec<(i64, Option<i64>)> {
    frames.sort_by_key(|frame| (frame.start_ns, Reverse(frame.end_ns)));
    let (mut changes, mut open) = (Vec::<(i64, Option<i64>)>::new(), Vec::<Frame>::new());
    let last = Frame { start_ns: i64::MAX, end_ns: i64::MAX, caller_id: 0 };
    for frame in frames.into_iter().chain([last]) {
        while let Some(ended) = open.pop_if(|outer| outer.end_ns <= frame.start_ns) {
            // Times are rounded, so a frame can seem to outlast the one around it.
            let end_ns = changes.last().map_or(ended.end_ns, |&(ns, _)| ns.max(ended.end_ns));
            changes.push((end_ns, open.last().map(|outer| outer.caller_id)));
        }
        changes.push((frame.start_ns, Some(frame.caller_id)));
        open.push(frame);
    }
    changes
}

impl PythonFrames {
    pub fn add(&mut self, name: &str, thread: i64, span_ns: (i64, i64), part: &mut MemoryPart) {
        let caller_id = self.callers.get(name).copied().unwrap_or_else(|| {
            let place = parse(name).filter(|(_, file, _)| !is_intermediary(file));
            let caller_id = place.map(|(function, file, line)| {
                let [function, file]: [Name; 2] = [function, file].map(|it| part.writer.name(it));
                let caller_id = self.callers.len() as i64;
                part.push(Caller { caller_id, function, file: Some(file), line: Some(line) });
                caller_id
            });
            self.callers.insert(name.into(), caller_id);
            caller_id
        });
        if let Some(caller_id) = caller_id {
            let (start_ns, end_ns) = span_ns;
            self.threads.entry(thread).or_default().push(Frame { start_ns, end_ns, caller_id });
        }
    }

    /// Fills in the `caller_id` of the operators and calls in `part`.
    pub fn fill_callers(self, part: &mut MemoryPart) {
        if self.threads.is_empty() {
            return;
        }
        let threads: FxHashMap<_, _> =
            self.threads.into_iter().map(|(id, frames)| (id, innermost(frames))).collect();
        let caller_at = |thread: Option<i64>, time_ns: i64| {
            let changes = threads.get(&thread?)?;
            changes[..changes.partition_point(|&(ns, _)| ns <= time_ns)].last()?.1
        };
        part.retain(|region: &mut Region| {
            let start_ns = region.is_operator.and(region.start_ns);
            region.caller_id = start_ns.and_then(|ns| caller_at(region.thread, ns));
            true
        });
        part.retain(|call: &mut ApiCall| {
            call.caller_id = caller_at(call.thread, call.start_ns);
            true
        });
    }
}
