//! From the values that a bracket read to named counters.

use latchprof_metrics::events::Reduction;
use latchprof_metrics::groups::Group;
use latchprof_run::{Name, PartWriter};
use latchprof_wire::{Counts, MAX_CHANNELS};

use super::plans::planned_events;

/// The counters of `group`, or `None` if `values` are not laid out as that group's are.
pub fn named(
    group: &Group,
    mut values: &[u64],
    writer: &mut PartWriter,
) -> Option<Vec<(Name, f64)>> {
    let mut counters = Vec::new();
    for (event, planned) in group.events().into_iter().zip(planned_events(group)) {
        let &[sum, min, max, units] = values.split_off(..Counts::TOTALS)? else { return None };
        let channels = values.split_off(..if planned.has_channels { MAX_CHANNELS } else { 0 })?;
        // An event that no unit answered for is missing, and not zero.
        for counter in group.0.iter().filter(|counter| counter.event == event && units > 0) {
            let value = match counter.reduction {
                Reduction::Sum => sum as f64,
                Reduction::Mean => sum as f64 / units as f64,
                Reduction::Min => min as f64,
                Reduction::Max => max as f64,
                Reduction::Channels => {
                    for (channel, &value) in (0..units).zip(channels) {
                        let name = writer.name(&format!("{}[{channel}]", counter.name));
                        counters.push((name, value as f64));
                    }
                    continue;
                }
            };
            counters.push((writer.name(&counter.name), value));
        }
    }
    values.is_empty().then_some(counters)
}
