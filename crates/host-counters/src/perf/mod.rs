//! The kernel's perf events: software, generic hardware, native, and PAPI's presets.

mod counter;
mod generic;
mod group;
mod hardware;
mod libpfm;
mod owner;
mod page;
mod presets;
mod set;
mod software;

pub use counter::{Counter, Modes};
pub use presets::PRESETS;
pub use set::Set;

use crate::event::Source;
use crate::{Event, Unavailable};

pub const NAME: &str = "perf_event";

/// An event is the sum of its terms.
#[derive(Clone, Debug)]
pub struct Term {
    pub weight: i64,
    pub counter: Counter,
    /// Only the terms of presets are named.
    pub name: Option<String>,
}

fn event(name: &str, about: &str, unit: &'static str, source: Source) -> Event {
    Event { name: name.into(), component: NAME, about: about.into(), unit, source }
}

fn single(name: &str, about: &str, counter: Counter) -> Event {
    let unit = if counter.is_clock() { "ns" } else { "" };
    event(name, about, unit, Source::Perf(vec![Term { weight: 1, counter, name: None }]))
}

pub fn lookup(name: &str, modes: Modes) -> Result<Event, Unavailable> {
    if let Some(preset) = presets::lookup(name, modes) {
        return Ok(preset);
    }
    Ok(match generic::lookup(name, modes) {
        Some((about, counter)) => single(name, &about, counter),
        None => single(name, "A native event, known to libpfm4", libpfm::encode(name, modes)?),
    })
}

/// Native events are left out: a CPU has hundreds, and `perf list` describes them.
pub fn all() -> Result<Vec<Event>, Unavailable> {
    let names = generic::names().chain(presets::names());
    Ok(names.filter_map(|name| lookup(&name, Modes::USER).ok()).collect())
}
