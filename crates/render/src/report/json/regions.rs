//! Regions for programs. These keys are public: `docs/report.md` lists them.

use latchprof_analysis::{Branch, Counted, Imbalance, RegionUse, Summary};
use serde::Serialize;
use serde_json::{Value, json};

use super::timed;
use crate::streamed::Streamed;

#[derive(Serialize)]
struct Lists<A, B> {
    regions: A,
    region_tree: B,
}

/// The keys of a report that come from regions.
pub fn lists(summary: &Summary, top: usize) -> impl Serialize {
    Lists {
        regions: Streamed(move || summary.regions.iter().take(top).map(region)),
        region_tree: Streamed(move || summary.region_tree.listing(top).into_iter().map(branch)),
    }
}

fn with_counts(mut row: Value, counted: &Counted) -> Value {
    row["counters"] =
        counted.events().map(|(event, counts)| (&event.name, counts.total())).collect();
    let readings = counted.events().filter(|(_, counts)| counts.instant);
    row["readings"] = readings
        .map(|(event, counts)| {
            (&event.name, json!({ "min": counts.min, "mean": counts.mean(), "max": counts.max }))
        })
        .collect();
    row["rates"] =
        counted.rates.iter().map(|measured| (measured.rate.id, measured.value)).collect();
    row
}

fn imbalance(imbalance: Imbalance) -> Value {
    json!({
        "count": imbalance.members,
        "max_over_mean": imbalance.max_over_mean(),
        "slowest": { "rank": imbalance.slowest.rank, "thread": imbalance.slowest.thread },
    })
}

fn region(region: &RegionUse) -> Value {
    let mut row = with_counts(timed(&region.timed), &region.counted);
    row["across_ranks"] = region.across_ranks.map(imbalance).into();
    row["across_threads"] = region.across_threads.map(imbalance).into();
    row
}

fn branch(Branch { path, parent, .. }: Branch) -> Value {
    let row = json!({
        "name": path.name,
        "parent": parent,
        "calls": path.calls,
        "total_ns": path.total_ns,
        "self_ns": path.self_ns,
        "gpu_ns": path.gpu_ns,
    });
    with_counts(row, &path.counted)
}
