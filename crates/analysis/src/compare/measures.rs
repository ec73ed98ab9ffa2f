//! How the results of users' probes moved.

use std::collections::BTreeMap;

use super::metrics::{Gathered, MetricRow, Subject};
use super::side::Side;
use crate::metrics::Value;

/// One probe that the baseline and another side have.
#[derive(Clone, Debug)]
pub struct MeasureChanges {
    /// As the baseline has it.
    pub probe: String,
    /// A row for each action and key. Its `id` has both, and its `name` only the action.
    pub rows: Vec<MetricRow>,
    /// The key of each row that has one, by the row's `id`.
    pub keys: BTreeMap<String, String>,
}

/// One result in one run.
struct Figure<'a> {
    side: usize,
    id: String,
    action: &'a str,
    key: Option<&'a str>,
    unit: &'static str,
    value: f64,
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

fn figures<'a>(sides: &'a [Side], text: &str) -> Vec<Figure<'a>> {
    let (mut all, wanted) = (Vec::new(), without_spaces(text));
    let runs = sides
        .iter()
        .enumerate()
        .flat_map(|(it, side)| side.profiles.iter().map(move |run| (it, run)));
    for (side, run) in runs {
        let probes = run.measures.0.iter().filter(|probe| without_spaces(&probe.text) == wanted);
        for (key, actions) in probes.flat_map(|probe| probe.rows()) {
            for (action, found) in actions.iter().filter(|(_, found)| found.buckets.is_empty()) {
                let (unit, value) = match action.split('(').next() {
                    Some("time") => ("ns each", found.value / found.hits as f64),
                    Some("min" | "max") => ("", found.value),
                    _ => ("", found.value / run.divisor),
                };
                let id = key.map_or(action.clone(), |key| format!("{action}: {key}"));
                all.extend(value.is_finite().then_some(Figure {
                    side,
                    id,
                    action,
                    key,
                    unit,
                    value,
                }));
            }
        }
    }
    all
}

pub fn changes(sides: &[Side], noise_floor: f64) -> Vec<MeasureChanges> {
    let of_probe = |text: &String| {
        let (figures, mut gathered) = (figures(sides, text), Gathered::new(sides.len()));
        for Figure { side, id, action, unit, value, .. } in &figures {
            // A count has no error of its own, and one run does not show the noise of a time.
            let deviation = (!action.contains("time")).then_some(0.0);
            let value = Value { avg: Some(*value), dispatches: 2, deviation, ..Default::default() };
            let better = (*action == "time").then_some(latchprof_metrics::Better::Lower);
            gathered.add(*side, Subject { id, name: action, unit, better }, value, 0.0);
        }
        let keys = figures.iter().filter_map(|it| Some((it.id.clone(), it.key?.into()))).collect();
        Some(MeasureChanges {
            probe: text.clone(),
            rows: gathered.without_bounds(noise_floor)?.rows,
            keys,
        })
    };
    let baseline = sides[0].profiles.iter().take(1).flat_map(|run| &run.measures.0);
    baseline.filter_map(|probe| of_probe(&probe.text)).collect()
}

/// A warning if the sides' times have different probes in them.
pub fn warning(sides: &[Side]) -> Option<String> {
    let probes = |side: &Side| {
        let all = side.profiles.iter().flat_map(|run| &run.measures.0);
        std::collections::BTreeSet::from_iter(all.map(|probe| without_spaces(&probe.text)))
    };
    let differs = sides.iter().any(|side| probes(side) != probes(&sides[0]));
    differs.then(|| {
        "The sides were recorded with different -e probes, whose cost is in their times. Only the \
        probes that both have are compared."
            .into()
    })
}
