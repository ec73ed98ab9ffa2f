//! The bars that a page draws for waits and for operators.

use std::collections::BTreeMap;

use latchprof_analysis::{Operator, OperatorTimes, Role, Summary, ThreadTime};
use latchprof_symbols::WaitReason;

use super::waits::{awaited, role_name};
use crate::document::{Bar, BarPart, Bars, Block, Picture, Subject};
use crate::units::{duration, percent};

const MAX_OPERATORS: usize = 10;
/// An operator's later shapes share one part.
const MAX_SHAPES: usize = 6;

/// For each role, the time that its threads ran, and that they waited for each thing.
pub fn of_waits(summary: &Summary) -> Block<'_> {
    let wall = &summary.wall_time;
    let mut waited = BTreeMap::<WaitReason, BTreeMap<Role, u64>>::new();
    for (row, place) in wall.waits().filter(|(row, _)| row.role != Role::Idle) {
        let sum = waited.entry(place.reason).or_default().entry(row.role).or_default();
        *sum = sum.saturating_add(row.total_ns);
    }
    for (&role, time) in wall.times.iter().filter(|&(&role, _)| role != Role::Idle) {
        let held_back = [(WaitReason::Core, time.core_ns), (WaitReason::Gil, time.gil_ns)];
        for (reason, ns) in held_back.into_iter().filter(|&(_, ns)| ns > 0) {
            waited.entry(reason).or_default().insert(role, ns);
        }
    }
    let meaning = |reason| match reason {
        WaitReason::Sleep | WaitReason::SystemCall => awaited(reason),
        _ => format!("waiting {}", awaited(reason)),
    };
    let meanings = ["running".into()].into_iter().chain(waited.keys().copied().map(meaning));
    let legend = Vec::from_iter((0..).map(Some).zip(meanings));
    let bar = |(&role, time): (&Role, &ThreadTime)| {
        let waits = waited.values().map(|by_role| by_role.get(&role).copied().unwrap_or(0));
        let parts = legend.iter().zip([time.running_ns].into_iter().chain(waits));
        let parts = parts.filter(|&(_, ns)| ns > 0).map(|((colour, meaning), ns)| {
            let about =
                format!("{meaning}: {}, {}", duration(ns as f64), percent(ns, time.total_ns));
            BarPart { ns, colour: *colour, about }
        });
        Bar {
            label: Subject::Words(role_name(role).into()),
            whole_ns: time.total_ns,
            parts: parts.collect(),
            figure: duration(time.total_ns as f64),
            events: None,
        }
    };
    let bars = wall.times.iter().filter(|&(&role, _)| role != Role::Idle).map(bar).collect();
    let caption = "Each bar is all the time of its threads, and any empty part of it was not seen.";
    Block::Picture(Picture::Bars(Bars { bars, legend, caption }))
}

/// The operators with most of the time that `ns` gives, each divided by the shapes of its inputs.
pub fn of_operators<'a>(all: &[Operator], ns: impl Fn(&OperatorTimes) -> u64) -> Block<'a> {
    let whole_ns = all.iter().map(|operator| ns(&operator.times)).max().unwrap_or(0);
    let bar = |operator: &Operator| {
        let part = |ns, colour, inputs: &str| BarPart {
            ns,
            colour,
            about: format!("{inputs}: {}", duration(ns as f64)),
        };
        let shapes = operator.shapes.iter().take(MAX_SHAPES).enumerate();
        let mut parts = Vec::from_iter(
            shapes.map(|(at, shape)| part(ns(&shape.times), Some(at), &shape.inputs.to_string())),
        );
        let rest_ns =
            parts.iter().fold(ns(&operator.times), |left, part| left.saturating_sub(part.ns));
        parts.push(match parts.is_empty() {
            true => part(rest_ns, Some(0), "shapes not recorded"),
            false => part(rest_ns, None, "other shapes"),
        });
        parts.retain(|part| part.ns > 0);
        Bar {
            label: Subject::Name(operator.name.clone()),
            whole_ns,
            parts,
            figure: duration(ns(&operator.times) as f64),
            events: Some(operator.name.clone()),
        }
    };
    let bars = all.iter().filter(|it| ns(&it.times) > 0).take(MAX_OPERATORS).map(bar).collect();
    let caption =
        "Each part of a bar is one shape of the operator's inputs, which its tooltip gives.";
    Block::Picture(Picture::Bars(Bars { bars, legend: Vec::new(), caption }))
}
