//! A job's processes, ranks and stragglers, for programs.

use latchprof_analysis::{
    CauseKind, Delay, Excess, Measure, ProcessUse, RankUse, Ranks, Spread, Waiting,
};
use serde_json::{Value, json};

use crate::report::doubts;
use crate::report::stragglers::{SLIGHT_WAITING, is_sampled};

fn measure_key(measure: Measure) -> &'static str {
    match measure {
        Measure::Gpu => "gpu",
        Measure::Cpu => "cpu",
        Measure::OutsideMpi => "outside_mpi",
        Measure::OutsideCommunication => "outside_communication",
        Measure::Phase => "phase",
    }
}

pub fn process_json(process: &ProcessUse) -> Value {
    json!({
        "host": process.host,
        "pid": process.pid,
        "rank": process.rank,
        "repeat": process.repeat,
        "command": process.command,
        "cpu_ns": process.cpu_ns,
        "kernels": process.kernels.map(|(kernels, _)| kernels),
        "gpu_ns": process.kernels.map(|(_, ns)| ns),
        "lost_events": process.lost_events,
    })
}

pub fn rank_json(rank: &RankUse) -> Value {
    json!({
        "rank": rank.rank,
        "host": rank.host,
        "wall_ns": rank.wall_ns,
        "gpu_ns": rank.gpu_ns,
        "communication_ns": rank.communication_ns,
        "cpu_ns": rank.cpu_ns,
        "mpi_ns": rank.mpi_ns,
    })
}

pub fn spread_json(spread: &Spread) -> Value {
    json!({
        "measure": measure_key(spread.measure),
        "rank": spread.slowest,
        "max_ns": spread.max_ns,
        "mean_ns": spread.mean_ns,
        "max_over_mean": spread.max_over_mean(),
    })
}

pub fn excess_json(cause: &Excess) -> Value {
    let kind = match cause.kind {
        CauseKind::Kernels | CauseKind::Kernel => "kernel",
        CauseKind::Region => "region",
        CauseKind::Call => "api_call",
        CauseKind::Python | CauseKind::Function => "function",
        CauseKind::Wait | CauseKind::Core | CauseKind::Gil | CauseKind::OffCpu => "waiting",
    };
    let waits_for = match cause.kind {
        CauseKind::Core => Some("core"),
        CauseKind::Gil => Some("gil"),
        _ => None,
    };
    json!({ "kind": kind, "waits_for": waits_for, "name": cause.name, "source": cause.source, "excess_ns": cause.excess_ns })
}

pub fn delay_json(delay: &Delay) -> Value {
    let collectives = delay.collectives.as_ref();
    let mut value = spread_json(&delay.spread);
    value["ranks"] = json!(delay.ranks);
    value["late_ns"] = delay.late_ns.into();
    value["collective"] = json!(collectives.and_then(|collectives| collectives.name.as_ref()));
    value["collectives"] = json!(collectives.map(|collectives| collectives.count));
    value["is_sampled"] = is_sampled(delay).into();
    value["causes"] = delay.causes.iter().map(excess_json).collect();
    value["doubt"] = delay.doubt.map(doubts::key).into();
    value
}

/// The share of their time that the ranks waited for each other, if their collectives pair up and
/// other calls cannot hide much more waiting.
pub fn waiting_share(ranks: &Ranks) -> Option<f64> {
    match ranks.waiting {
        Waiting::Matched { share, unpaired_share } => {
            (ranks.doubt.is_none() && unpaired_share < SLIGHT_WAITING).then_some(share)
        }
        _ => None,
    }
}
