//! `stacks` for programs. `docs/stacks.md` describes the keys.

use std::sync::Arc;

use latchprof_analysis::stacks::{Group, Stacks, ThreadId};
use latchprof_run::snapshot::{Frame, Position, Queue, State};
use serde_json::{Value, json};

/// All groups and queues, and the findings as the text has them.
pub fn stacks_json(stacks: &Stacks) -> String {
    let all = json!({
        "schema": 1,
        "warnings": stacks.warnings,
        "findings": super::findings::sentences(stacks),
        "groups": Vec::from_iter(stacks.groups.iter().map(group)),
        "queues": Vec::from_iter(stacks.queues.iter().map(queue)),
    });
    format!("{all:#}\n")
}

fn group(group: &Group) -> Value {
    let thread = |ThreadId { pid, tid, rank, name }: &ThreadId| json!({ "pid": pid, "tid": tid, "rank": rank, "name": name });
    let frame = |frame: &Arc<Frame>| {
        let with_line =
            |file: &String| frame.line.map_or(file.clone(), |it| format!("{file}:{it}"));
        json!({
            "function": frame.function,
            "source": frame.file.as_ref().map(with_line),
            "module": frame.module,
        })
    };
    json!({
        "threads": Vec::from_iter(group.threads.iter().map(thread)),
        "state": match group.state {
            State::Running => "running",
            State::Sleeping => "waiting",
            State::Uninterruptible { .. } => "uninterruptible",
            State::Stopped { .. } => "stopped",
        },
        "waits_for": group.reason.map(|reason| reason.key()),
        "idle": group.is_idle,
        "cut": group.is_cut,
        "frames": Vec::from_iter(group.frames.iter().map(frame)),
    })
}

fn queue((owner, queue): &(ThreadId, Queue)) -> Value {
    let (at, kernel, last_kernel) = match &queue.position {
        Position::Empty => ("empty", None, None),
        Position::Kernel(name) => ("kernel", Some(name), None),
        Position::Barrier => ("barrier", None, None),
        Position::After(name) => ("fence", None, name.as_ref()),
    };
    json!({
        "pid": owner.pid,
        "rank": owner.rank,
        "gpu": queue.gpu,
        "id": queue.id,
        "at": at,
        "kernel": kernel,
        "last_kernel": last_kernel,
        "waiting": queue.waiting,
        "kernels_behind": queue.kernels_behind,
    })
}
