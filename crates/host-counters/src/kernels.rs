//! AMD GPUs' hardware counters, for the kernels that a thread launches.

use latchprof_gpu_events as gpu;

use crate::event::Source;
use crate::{Cause, Event, MISSING, Unavailable};

pub const ROCP_SDK: &str = "rocp_sdk";
pub const ROCM: &str = "rocm";

/// The event with this `name`, as the `component` serves it. Both serve the same.
pub fn lookup(component: &'static str, name: &str) -> Result<Event, Unavailable> {
    let event = gpu::Event::named(name).map_err(Unavailable::absent)?;
    let (name, about) = (format!("{component}:::{}", event.name), event.about.clone());
    Ok(Event { name, component, about, unit: event.unit, source: Source::Kernels(event.into()) })
}

fn all(component: &'static str) -> Result<Vec<Event>, Unavailable> {
    let names = gpu::Event::names().map_err(Unavailable::absent)?;
    Ok(names.into_iter().filter_map(|name| lookup(component, name).ok()).collect())
}

pub fn of_rocp_sdk() -> Result<Vec<Event>, Unavailable> {
    all(ROCP_SDK)
}

pub fn of_rocm() -> Result<Vec<Event>, Unavailable> {
    all(ROCM)
}

/// The GPU events among a thread's.
pub struct Set {
    pub events: gpu::Set,
    /// Their places among the values.
    pub places: Vec<usize>,
}

impl Set {
    /// A stopped set, or none for no events.
    pub fn open(events: &[(usize, &gpu::Event)]) -> Result<Option<Box<Self>>, Unavailable> {
        if events.is_empty() {
            return Ok(None);
        }
        let (places, events) = events.iter().map(|&(place, event)| (place, event.clone())).unzip();
        let events = gpu::Set::new(events).map_err(|why| Unavailable::new(Cause::Conflict, why))?;
        Ok(Some(Box::new(Self { events, places })))
    }

    pub fn start(&mut self) -> Result<(), Unavailable> {
        self.events.start().map_err(|(why, is_conflict)| {
            Unavailable::new(if is_conflict { Cause::Conflict } else { Cause::System }, why)
        })
    }

    pub fn read(&mut self, values: &mut [i64]) {
        let readings = self.events.is_running().then(|| self.events.read()).flatten();
        for (index, &place) in self.places.iter().enumerate() {
            if let Some(value) = values.get_mut(place) {
                *value = readings.and_then(|all| all.get(index).copied()).unwrap_or(MISSING);
            }
        }
    }
}
