//! The keys on waits and on what was unfinished.

use latchprof_analysis::{CodePlace, ThreadTime, Unfinished, UnfinishedKind, WallTime};
use serde_json::{Value, json};

fn source(place: &CodePlace) -> Option<String> {
    place.source.as_ref().map(|(file, line)| format!("{file}:{line}"))
}

pub fn waits(wall: &WallTime, top: usize) -> Value {
    let rows = wall.waits().take(top).map(|(row, place)| {
        json!({
            "name": place.code.function,
            "source": source(&place.code),
            "total_ns": row.total_ns,
            "reason": place.reason.key(),
            "call": place.call,
            "role": row.role,
            "threads": row.threads,
            "threads_ns": row.threads_ns,
            "ranks": row.ranks,
        })
    });
    rows.collect()
}

pub fn thread_times(wall: &WallTime) -> Value {
    let rows = wall.times.iter().map(|(role, time)| {
        let ThreadTime { threads, total_ns, running_ns, waiting_ns, core_ns, gil_ns } = time;
        json!({
            "role": role,
            "threads": threads,
            "total_ns": total_ns,
            "running_ns": running_ns,
            "waiting_ns": waiting_ns,
            "core_ns": core_ns,
            "gil_ns": gil_ns,
        })
    });
    rows.collect()
}

pub fn unfinished(row: &Unfinished) -> Value {
    json!({
        "kind": if row.kind == UnfinishedKind::Call { "api_call" } else { "kernel" },
        "name": row.name,
        "rank": row.rank,
        "pid": row.pid,
        "duration_ns": row.duration_ns,
        "was_seen_open": row.kind != UnfinishedKind::KernelInFlight,
        "source": row.caller.as_ref().and_then(source),
    })
}
