//! One thing that can be counted.

use crate::{EventSets, MISSING, Unavailable, files, nvml, perf};

/// Where an event's value comes from.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    Perf(Vec<perf::Term>),
    File(files::Source),
    Nvml(nvml::Source),
    Kernels(Box<latchprof_gpu_events::Event>),
    /// A name that is known, but has no meaning on this machine.
    Undefined(Unavailable),
}

/// One thing that can be counted.
#[derive(Clone, Debug)]
pub struct Event {
    pub(crate) name: String,
    pub(crate) component: &'static str,
    pub(crate) about: String,
    pub(crate) unit: &'static str,
    pub(crate) source: Source,
}

impl Event {
    /// Its full name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of the component that serves it.
    pub fn component(&self) -> &'static str {
        self.component
    }

    /// What it counts, in a few words.
    pub fn about(&self) -> &str {
        &self.about
    }

    /// Empty for a plain count.
    pub fn unit(&self) -> &'static str {
        self.unit
    }

    /// For a preset, the native events whose weighted sum it is.
    pub fn terms(&self) -> impl Iterator<Item = (i64, &str)> {
        let terms = match &self.source {
            Source::Perf(terms) => &terms[..],
            _ => &[],
        };
        terms.iter().filter_map(|term| Some((term.weight, term.name.as_deref()?)))
    }

    /// False for a preset that has no definition on this CPU.
    pub fn is_defined(&self) -> bool {
        !matches!(self.source, Source::Undefined(_))
    }

    /// Whether it is a gauge, whose reading means something alone.
    pub fn is_instant(&self) -> bool {
        match &self.source {
            Source::File(source) => source.total.is_none(),
            Source::Nvml(source) => source.is_gauge(),
            Source::Kernels(event) => event.is_ratio,
            Source::Perf(_) | Source::Undefined(_) => false,
        }
    }

    /// For a ratio of a GPU's counters, those counters.
    pub fn ratio_of(&self) -> Option<Vec<&str>> {
        match &self.source {
            Source::Kernels(event) if event.is_ratio => Some(event.counters()),
            _ => None,
        }
    }

    /// Whether what the calling thread does moves it.
    pub fn counts_caller(&self) -> bool {
        matches!(self.component, perf::NAME | crate::process::IO)
    }

    /// Opens and reads it once.
    pub fn check(&self) -> Result<(), Unavailable> {
        match &self.source {
            Source::Perf(terms) => return terms.iter().try_for_each(|term| term.counter.check()),
            // Only a kernel could show more, and a question must not put the agent into the process.
            Source::Kernels(_) => return Ok(()),
            _ => {}
        }
        let mut value = [MISSING];
        EventSets::start(std::slice::from_ref(self), false)?.read(&mut value);
        match value {
            [MISSING] => Err(Unavailable::absent("its source gives no reading on this machine")),
            _ => Ok(()),
        }
    }
}
