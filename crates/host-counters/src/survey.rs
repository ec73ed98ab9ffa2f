//! What can be counted on this machine, and why the rest cannot.

use crate::{COMPONENTS, Component, Event, Unavailable};

/// The state of one component.
pub struct Survey {
    /// Which one.
    pub component: &'static Component,
    /// Each event that it knows of with what prevents it, or why it knows of none.
    pub events: Result<Vec<(Event, Option<Unavailable>)>, Unavailable>,
}

/// Opens each event of each component once.
pub fn survey() -> Vec<Survey> {
    let try_out = |event: Event| {
        let obstacle = event.check().err();
        (event, obstacle)
    };
    let survey = |component: &'static Component| Survey {
        component,
        events: component.events().map(|events| events.into_iter().map(try_out).collect()),
    };
    COMPONENTS.iter().map(survey).collect()
}
