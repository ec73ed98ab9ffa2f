//! How threads, places and states are named.

use std::collections::BTreeSet;

use latchprof_analysis::stacks::{Place, ThreadId};
use latchprof_run::snapshot::Frame;
use latchprof_text::file_name;

use crate::names::shorten;
pub use crate::phrases::{capitalised, counted, joined, numbered, verb};

/// More processes than this are only counted.
const MAX_PIDS: usize = 3;
pub const PROCESSES: [&str; 2] = ["process", "processes"];
const NAME_WIDTH: usize = 60;

/// The ranks of `threads` or, if some have none, their processes.
pub fn processes(threads: &[ThreadId]) -> String {
    let ranks = threads.iter().map(|thread| thread.rank.map(i64::from));
    match ranks.collect::<Option<Vec<_>>>() {
        Some(ranks) => numbered(["rank", "ranks"], ranks, 0),
        None => match BTreeSet::from_iter(threads.iter().map(|thread| i64::from(thread.pid))) {
            pids if pids.len() > MAX_PIDS => counted(pids.len(), PROCESSES),
            pids => numbered(PROCESSES, pids, 0),
        },
    }
}

/// Like `thread 4243 of rank 2`. The process is left out of a job that has only one.
pub fn threads(threads: &[ThreadId], is_one_process: bool) -> String {
    let is_spread = threads.iter().any(|thread| thread.pid != threads[0].pid);
    let which = if is_spread && threads.iter().all(ThreadId::is_main) {
        "the main threads".into()
    } else if is_spread {
        counted(threads.len(), ["thread", "threads"])
    } else {
        numbered(["thread", "threads"], threads.iter().map(|thread| thread.tid.into()), 0)
    };
    if is_one_process { which } else { format!("{which} of {}", processes(threads)) }
}

/// The form of a verb for so many subjects.
/// A function or kernel, short enough for a sentence.
pub fn function(name: &str) -> String {
    let bare = latchprof_analysis::without_parameters(name);
    // The brackets of `operator()` are its name.
    shorten(if bare.ends_with("operator") { name } else { bare }, NAME_WIDTH)
}

/// Like `solver.c:12`.
pub fn source(frame: &Frame) -> Option<String> {
    let file = file_name(frame.file.as_deref()?);
    Some(frame.line.map_or(file.into(), |line| format!("{file}:{line}")))
}

/// Like `in solve at solver.c:12`, or `in MPI_Barrier (from solve at solver.c:12)`.
pub fn place(place: &Place) -> String {
    let frame = place.frame.as_deref().map(|frame| match source(frame) {
        Some(source) if frame.line.is_some() => {
            format!("{} at {source}", function(&frame.function))
        }
        _ => function(&frame.function),
    });
    match (place.call.as_deref().map(function), frame) {
        (Some(call), Some(frame)) => format!("in {call} (from {frame})"),
        (Some(only), None) | (None, Some(only)) => format!("in {only}"),
        (None, None) => "at a place that is not known".into(),
    }
}
