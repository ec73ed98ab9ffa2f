//! What can be counted here, for `list events`.

use std::collections::BTreeMap;

use latchprof_host_counters::{Event, Survey, Unavailable};
use serde_json::{Value, json};

use crate::WIDTH;
use crate::back_end::text::paragraph;
use crate::names::printable;

/// A component with more events than this does not give each a line.
const MOST_DESCRIBED: usize = 200;

type Tried = (Event, Option<Unavailable>);

/// For programs.
pub fn event_list_json(surveys: &[Survey]) -> String {
    let event = |(event, obstacle): &Tried| {
        let term = |(weight, name)| json!({ "weight": weight, "event": name });
        json!({
            "name": event.name(),
            "component": event.component(),
            "about": event.about(),
            "unit": Some(event.unit()).filter(|unit| !unit.is_empty()),
            "type": if event.is_instant() { "instant" } else { "delta" },
            "terms": event.terms().map(term).collect::<Value>(),
            "available": obstacle.is_none(),
            "reason": obstacle.as_ref().map(Unavailable::to_string),
        })
    };
    let component = |Survey { component, events }: &Survey| {
        let obstacle = match events {
            Ok(events) if events.iter().any(|(_, obstacle)| obstacle.is_none()) => None,
            Ok(events) => events.first().and_then(|(_, obstacle)| obstacle.as_ref()),
            Err(obstacle) => Some(obstacle),
        };
        json!({
            "name": component.name,
            "about": component.about,
            "available": obstacle.is_none(),
            "reason": obstacle.map(Unavailable::to_string),
        })
    };
    let components: Value = surveys.iter().map(component).collect();
    let events: Value =
        surveys.iter().flat_map(|survey| survey.events.iter().flatten()).map(event).collect();
    format!(
        "{:#}\n",
        json!({ "schema": 1, "warnings": [], "components": components, "events": events })
    )
}

/// Events that have the same description are named together, under it and without their component.
fn by_description(events: &[&Event]) -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for event in events {
        let name = event.name().split_once(":::").map_or(event.name(), |(_, name)| name);
        groups.entry((event.about(), event.unit())).or_default().push(name);
    }
    let group = |((about, unit), names): ((&str, &str), Vec<_>)| {
        let aside = if unit.is_empty() { String::new() } else { format!(" ({unit})") };
        paragraph("  ", &format!("{about}{aside}:")) + &paragraph("    ", &names.join(" "))
    };
    groups.into_iter().map(group).collect()
}

fn working(events: &[Tried]) -> String {
    let all = Vec::from_iter(events.iter().filter(|(_, it)| it.is_none()).map(|(event, _)| event));
    if all.len() > MOST_DESCRIBED {
        return by_description(&all);
    }
    let events = || all.iter().copied();
    let width = events().map(|event| event.name().len()).max().unwrap_or(0);
    let line = |event: &Event| {
        let facts = [event.unit(), if event.is_instant() { "instant" } else { "" }];
        let facts: Vec<_> = facts.into_iter().filter(|fact| !fact.is_empty()).collect();
        let aside =
            if facts.is_empty() { String::new() } else { format!(" ({})", facts.join(", ")) };
        let (name, about) = (printable(event.name()), format!("{}{aside}", event.about()));
        if width > WIDTH * 2 / 3 {
            format!("  {name}\n{}", paragraph("      ", &about))
        } else {
            paragraph(&format!("  {name:width$}  "), &about)
        }
    };
    events().map(line).collect()
}

/// Events that share an obstacle are named together, under it.
fn not_working(events: &[Tried]) -> String {
    let mut groups = Vec::<(&Unavailable, Vec<&str>)>::new();
    for (event, obstacle) in events {
        let Some(obstacle) = obstacle else { continue };
        match groups.iter_mut().find(|(known, _)| *known == obstacle) {
            Some((_, names)) => names.push(event.name()),
            None => groups.push((obstacle, vec![event.name()])),
        }
    }
    let group = |(obstacle, names): (_, Vec<_>)| {
        unavailable(obstacle) + &paragraph("    ", &names.join(" "))
    };
    groups.into_iter().map(group).collect()
}

fn unavailable(obstacle: &Unavailable) -> String {
    paragraph("  ", &format!("Not available: {obstacle}."))
}

/// For people.
pub fn event_list_text(surveys: &[Survey]) -> String {
    let section = |Survey { component, events }: &Survey| {
        let body = match events {
            // Its description says that it has the events of the one before it.
            Ok(_) if component.name == "rocm" => String::new(),
            Ok(events) => working(events) + &not_working(events),
            Err(obstacle) => unavailable(obstacle),
        };
        format!("{}: {}\n{body}\n", component.name, component.about)
    };
    let advice = "Choose events with PAPI_EVENTS=NAME,NAME. Where there is a PMU and libpfm4 is \
                  installed, the CPU's native events work too.";
    surveys.iter().map(section).collect::<String>() + &paragraph("", advice)
}
