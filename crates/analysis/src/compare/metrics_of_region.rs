//! A region's events and rates, as metrics to compare.

use latchprof_metrics::Better;

use super::kind::Kind;
use super::metrics::{Gathered, MetricsOfRow, Subject};
use super::side::Side;
use crate::metrics::Value;

/// Fewer than one in every other call says little, however it compares with the baseline.
const SLIGHT_COUNT_IN_CALL: f64 = 0.5;
/// Events with one of these in their names are costs.
const COSTS: [&str; 12] = [
    "FAULT",
    "MISS",
    "_DCM",
    "_ICM",
    "_TCM",
    "_MSP",
    "_TLB",
    "CYC",
    "CLOCK",
    "ENERGY",
    "SWITCH",
    "MIGRATION",
];

fn better(event: &str) -> Option<Better> {
    let capitals = event.to_ascii_uppercase();
    COSTS.iter().any(|cost| capitals.contains(cost)).then_some(Better::Lower)
}

/// `names` are the region's on each side.
pub fn of(sides: &[Side], names: &[Option<&str>], noise_floor: f64) -> Option<MetricsOfRow> {
    let mut gathered = Gathered::new(sides.len());
    for (place, (side, name)) in sides.iter().zip(names).enumerate() {
        let mut add = |subject, avg, dispatches, deviation, slight| {
            let value = Value { avg: Some(avg), dispatches, deviation, ..Default::default() };
            gathered.add(place, subject, value, slight);
        };
        for entry in name.iter().flat_map(|name| side.entries(Kind::Region, name)) {
            for (event, counts) in entry.counted.events().filter(|(event, _)| !event.is_timestamp())
            {
                let (id, name) = (&*event.name, &*event.name);
                let (unit, better, slight) = match counts.instant {
                    true => ("", None, 0.0),
                    false => ("per call", better(name), SLIGHT_COUNT_IN_CALL),
                };
                let subject = Subject { id, name, unit, better };
                add(subject, counts.mean(), counts.passes, counts.deviation(), slight);
            }
            for rate in &entry.counted.rates {
                let crate::Rate { id, name, unit, better, .. } = *rate.rate;
                let subject = Subject { id, name, unit, better };
                add(subject, rate.value, entry.calls(), rate.deviation, 0.0);
            }
        }
    }
    gathered.without_bounds(noise_floor)
}
