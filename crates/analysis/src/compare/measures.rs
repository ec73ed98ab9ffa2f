//! How the results of users' probes moved.

use std::collections::{BTreeMap, BTreeSet};

use super::metrics::{Gathered, MetricRow, Subject};
use super::side::Side;
use crate::MeasuredProbe;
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

/// The actions of the probe `text` that lack some calls in some run. A mean of the others' times still stands.
fn partial<'a>(sides: &'a [Side], text: &str) -> BTreeSet<&'a String> {
    let all = sides.iter().flat_map(|side| &side.profiles).flat_map(|run| &run.measures.0);
    let same = all.filter(|probe| without_spaces(&probe.text) == without_spaces(text));
    same.flat_map(|probe| {
        probe.actions.iter().filter(|&action| action != "time" && probe.is_partial(action))
    })
    .collect()
}

fn figures<'a>(sides: &'a [Side], text: &str) -> Vec<Figure<'a>> {
    let (mut all, wanted) = (Vec::new(), without_spaces(text));
    let partial = partial(sides, text);
    let runs = sides
        .iter()
        .enumerate()
        .flat_map(|(it, side)| side.profiles.iter().map(move |run| (it, run)));
    for (side, run) in runs {
        let probes = run.measures.0.iter().filter(|probe| without_spaces(&probe.text) == wanted);
        for (key, actions) in probes.flat_map(|probe| probe.rows()) {
            for (action, found) in actions
                .iter()
                .filter(|(action, found)| found.buckets.is_empty() && !partial.contains(action))
            {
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

/// What the comparison of probes leaves out, and why.
pub fn warnings(sides: &[Side]) -> impl Iterator<Item = String> {
    let baseline = sides[0].profiles.iter().take(1).flat_map(|run| &run.measures.0);
    let left_out = baseline.filter_map(|MeasuredProbe { text, .. }| {
        let actions =
            Vec::from_iter(partial(sides, text).into_iter().map(String::as_str)).join(", ");
        (!actions.is_empty()).then(|| {
            format!("Some hits of '{text}' were not recorded, so this is not compared: {actions}.")
        })
    });
    about_difference(sides).into_iter().chain(left_out)
}

fn about_difference(sides: &[Side]) -> Option<String> {
    let probes = |side: &Side| {
        let all = side.profiles.iter().flat_map(|run| &run.measures.0);
        BTreeSet::from_iter(all.map(|probe| without_spaces(&probe.text)))
    };
    let differs = sides.iter().any(|side| probes(side) != probes(&sides[0]));
    differs.then(|| {
        "The sides were recorded with different -e probes, whose cost is in their times. Only the \
        probes that both have are compared."
            .into()
    })
}
