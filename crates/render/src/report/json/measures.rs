//! What the user's own probes found, and where they were.

use latchprof_analysis::{MeasuredProbe, Measures};
use serde_json::{Value, json};

/// A whole number is written as one.
pub fn number(value: f64) -> Value {
    if value as i64 as f64 == value { (value as i64).into() } else { value.into() }
}

fn of_probe(probe: &MeasuredProbe, top: usize) -> impl Iterator<Item = Value> {
    let rows = probe.rows().into_iter().take(top);
    rows.flat_map(move |(key, found)| {
        probe.actions.iter().filter_map(move |action| {
            let found = found.get(action)?;
            let bucket = |&(low, high, hits)| json!({ "low": number(low), "high": number(high), "hits": hits });
            let buckets = found.buckets.iter().map(bucket).collect::<Vec<_>>();
            Some(json!({
                "probe": probe.text,
                "action": action,
                "key": key,
                "value": number(found.value),
                "hits": found.hits,
                "buckets": Some(buckets).filter(|buckets| !buckets.is_empty()),
            }))
        })
    })
}

pub fn results(measures: &Measures, top: usize) -> Value {
    measures.0.iter().flat_map(|probe| of_probe(probe, top)).collect()
}

pub fn sites(measures: &Measures, top: usize) -> Value {
    let of_probe = |probe: &MeasuredProbe| {
        let placed =
            probe.placed.iter().map(|(name, it)| json!({ "name": name, "unrecorded": it }));
        let refused = probe.refused.iter().map(|(name, it)| json!({ "name": name, "reason": it }));
        let inlined = probe.inlined.iter().map(|(name, it)| json!({ "name": name, "into": it }));
        json!({
            "probe": probe.text,
            "placed": placed.take(top).collect::<Value>(),
            "refused": refused.take(top).collect::<Value>(),
            "inlined": inlined.take(top).collect::<Value>(),
        })
    };
    measures.0.iter().map(of_probe).collect()
}
