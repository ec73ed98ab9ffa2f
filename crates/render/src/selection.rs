//! Which part of a run is shown, in words and for programs.

use latchprof_run::Selection;
use serde_json::{Value, json};

use crate::units::moment;

/// Like `Selected: rank 2; from 2.000 s to 5.000 s`, unless all of the run is shown.
pub fn sentence(selection: &Selection) -> Option<String> {
    let Selection { from_ns, to_ns, ranks, pids, threads, .. } = selection;
    let window = (from_ns.is_some() || to_ns.is_some()).then(|| {
        let from = from_ns.map_or("the start".into(), moment);
        format!("from {from} to {}", to_ns.map_or("the end".into(), moment))
    });
    let parts = [
        numbered(["rank", "ranks"], ranks),
        numbered(["process", "processes"], pids),
        numbered(["thread", "threads"], threads),
        window,
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    (!parts.is_empty()).then(|| format!("Selected: {}", parts.join("; ")))
}

fn numbered([one, many]: [&str; 2], numbers: &[impl ToString]) -> Option<String> {
    let noun = if numbers.len() == 1 { one } else { many };
    let listed = Vec::from_iter(numbers.iter().map(ToString::to_string)).join(", ");
    (!numbers.is_empty()).then(|| format!("{noun} {listed}"))
}

pub fn json(selection: &Selection) -> Value {
    if selection.is_everything() {
        return Value::Null;
    }
    let Selection { from_ns, to_ns, ranks, pids, threads, .. } = selection;
    json!({ "from_ns": from_ns, "to_ns": to_ns, "ranks": ranks, "pids": pids, "threads": threads })
}
