//! The longest gaps and the slowest steps, for programs.

use latchprof_analysis::{Difference, Doubt, LongGap, Place, SlowStep};
use serde_json::{Value, json};

use super::ranks::excess_json;
use super::{idle_cause, list};
use crate::report::causes;

fn at(place: &Place, duration_ns: u64, cause: Option<String>) -> Value {
    json!({
        "start_ns": place.start_ns,
        "duration_ns": duration_ns,
        "cause": cause,
        "repeat": place.repeat,
        "rank": place.rank,
        "pid": place.pid,
    })
}

pub fn gap(gap: &LongGap, taint: Option<Doubt>, top: usize) -> Value {
    let mut value = at(&gap.place, gap.duration_ns, causes::of_gap(gap));
    value["stands_out"] = gap.stands_out.into();
    value["is_cut"] = gap.is_cut.into();
    value["causes"] = list(&gap.causes, top, |cause| idle_cause(cause, taint));
    value
}

pub fn step(step: &SlowStep) -> Value {
    let difference = |Difference { excess, usual_ns }: &Difference| {
        let mut value = excess_json(excess);
        value["usual_ns"] = (*usual_ns).into();
        value
    };
    let mut value = at(&step.place, step.duration_ns, causes::of_step(step));
    value["stands_out"] = step.stands_out.into();
    value["usual_ns"] = step.usual_ns.into();
    value["differences"] = step.differences.iter().map(difference).collect();
    value
}
