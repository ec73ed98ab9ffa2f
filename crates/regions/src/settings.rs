//! What the environment asks for.

use std::env;

use latchprof_host_counters::{Event, EventSets, find};
use latchprof_region_journal as journal;
use latchprof_region_journal::papi_json::key;

const DEFAULT_EVENT: &str = "PAPI_TOT_CYC";

/// As in PAPI, any value switches a setting on.
pub fn is_on(variable: &str) -> bool {
    env::var_os(variable).is_some()
}

pub fn rank() -> Option<u32> {
    journal::rank_in(|name| env::var(name).ok()).map(|(rank, _)| rank)
}

/// One item of `PAPI_EVENTS`, and whether it says that it is instant.
fn split_type(item: &str) -> (&str, Option<bool>) {
    match item.rsplit_once('=') {
        Some((name, kind)) if kind.eq_ignore_ascii_case("instant") => (name, Some(true)),
        Some((name, kind)) if kind.eq_ignore_ascii_case("delta") => (name, Some(false)),
        _ => (item, None),
    }
}

/// The `event`, if regions can count it beside the `others`.
fn usable(event: Event, others: &[(Event, journal::Event)]) -> Result<Event, String> {
    if let Some(counters) = event.ratio_of() {
        return Err(format!(
            "a ratio cannot be added up over passes; count {}",
            counters.join(", ")
        ));
    }
    let all = Vec::from_iter(others.iter().map(|(other, _)| other).chain([&event]).cloned());
    EventSets::fit_gpu(&all).map(|()| event).map_err(|why| why.to_string())
}

/// Those that work here, grouped by component in the order of their first mention.
pub fn events(wants_default: bool, warnings: &mut Vec<String>) -> Vec<(Event, journal::Event)> {
    let list = env::var_os("PAPI_EVENTS").unwrap_or_default();
    let list: String = list.to_string_lossy().split_whitespace().collect();
    if list.eq_ignore_ascii_case("none") {
        return Vec::new();
    }
    let described = |event: Event, name: &str, instant: Option<bool>| {
        let component = event.component().into();
        let instant = instant.unwrap_or(event.is_instant());
        (event, journal::Event { name: name.into(), component, instant })
    };
    let (mut events, mut seen) = (Vec::<(Event, journal::Event)>::new(), Vec::new());
    for (name, instant) in list.split(',').filter(|item| !item.is_empty()).map(split_type) {
        // Every region has these already.
        if seen.contains(&name) || [key::CYCLES, key::REAL_TIME].contains(&name) {
            continue;
        }
        seen.push(name);
        match find(name).map_err(|why| why.to_string()).and_then(|event| usable(event, &events)) {
            Ok(event) => {
                let last =
                    events.iter().rposition(|(other, _)| other.component() == event.component());
                events.insert(
                    last.map_or(events.len(), |last| last + 1),
                    described(event, name, instant),
                );
            }
            Err(why) => warnings.push(format!("The event {name} is not counted: {why}")),
        }
    }
    if events.is_empty() && wants_default {
        events.extend(find(DEFAULT_EVENT).map(|event| described(event, DEFAULT_EVENT, None)));
    }
    events
}
