//! A group of counters as the agent takes it, and as it gives the values back.

use latchprof_metrics::events::{Event, Reduction};
use latchprof_metrics::groups::Group;
use latchprof_wire::{COUNTER_BLOCKS, Counts, MAX_CHANNELS, PlannedEvent};

/// The events of `group` as the agent takes them, in the order of their values.
pub fn planned_events(group: &Group) -> Vec<PlannedEvent> {
    let planned = |event: Event| {
        let block =
            COUNTER_BLOCKS.iter().position(|name| name.to_bytes() == event.block.as_bytes());
        let mut counters = group.0.iter().filter(|counter| counter.event == event);
        PlannedEvent {
            block: block.unwrap_or(COUNTER_BLOCKS.len()) as u8,
            number: event.number,
            is_accumulated: event.is_accumulated,
            has_channels: counters.any(|counter| counter.reduction == Reduction::Channels),
        }
    };
    group.events().into_iter().map(planned).collect()
}

/// The counters of `group`, each with what `name` makes of its name, or `None` if `values` are not
/// laid out as that group's are.
pub fn counters<T>(
    group: &Group,
    mut values: &[u64],
    mut name: impl FnMut(&str) -> T,
) -> Option<Vec<(T, f64)>> {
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
                        counters
                            .push((name(&format!("{}[{channel}]", counter.name)), value as f64));
                    }
                    continue;
                }
            };
            counters.push((name(&counter.name), value));
        }
    }
    values.is_empty().then_some(counters)
}
