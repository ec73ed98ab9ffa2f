//! The places that communicate, and the traffic between ranks, for programs.

use latchprof_analysis::{CollectiveUse, LateRank, Traffic};
use serde_json::{Value, json};

use super::{list, ranks};
use crate::report::{causes, doubts};

fn late(late: &LateRank) -> Value {
    let cause = late.cause();
    json!({
        "rank": late.rank,
        "caused_wait_ns": late.caused_wait_ns,
        "gain_ns": late.gain_ns,
        "cause": cause.map(|it| it.name.clone().unwrap_or_else(|| causes::of_excess(it))),
        "causes": list(&late.causes, usize::MAX, ranks::excess_json),
    })
}

pub fn place(row: &CollectiveUse, top: usize) -> Value {
    json!({
        "name": row.name,
        "function": row.function,
        "source": row.source,
        "is_on_gpu": row.is_on_gpu,
        "calls": row.calls,
        "bytes": row.bytes,
        "total_ns": row.total_ns,
        "wait_ns": row.wait_ns,
        "transfer_ns": row.transfer_ns,
        "unmatched_ns": row.unmatched_ns(),
        "bytes_per_second": row.bytes_per_second,
        "gain_ns": row.gain_ns,
        "late": list(&row.late, top, late),
        "is_sampled": row.is_sampled,
        "doubt": row.doubt.map(doubts::key),
    })
}

pub fn traffic(pair: &Traffic) -> Value {
    json!({ "from": pair.from, "to": pair.to, "messages": pair.messages, "bytes": pair.bytes })
}
