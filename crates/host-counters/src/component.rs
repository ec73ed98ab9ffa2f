//! The components, and finding an event among them by its name.

use crate::{Event, Modes, Unavailable, amdgpu, kernels, nvml, perf, powercap, process};

/// A source of events. The names are PAPI's where it has the same.
pub struct Component {
    /// What precedes `:::` in its events' names.
    pub name: &'static str,
    /// What it serves, in a few words.
    pub about: &'static str,
    events: fn() -> Result<Vec<Event>, Unavailable>,
}

/// Every component. PAPI programs expect `perf_event` first.
pub static COMPONENTS: [Component; 9] = [
    Component { name: perf::NAME, about: "the thread's CPU and kernel events", events: perf::all },
    Component { name: process::IO, about: "the process's reads and writes", events: process::io },
    Component { name: process::MEMORY, about: "the process's memory", events: process::memory },
    Component { name: powercap::RAPL, about: "CPU and DRAM energy", events: powercap::by_package },
    Component { name: powercap::NAME, about: "RAPL energy by zone", events: powercap::by_zone },
    Component { name: amdgpu::NAME, about: "AMD GPUs, from amdgpu's sysfs", events: amdgpu::all },
    Component { name: nvml::NAME, about: "NVIDIA GPUs, from NVML", events: nvml::all },
    Component {
        name: kernels::ROCP_SDK,
        about: "hardware counters of kernels on AMD GPUs",
        events: kernels::of_rocp_sdk,
    },
    Component {
        name: kernels::ROCM,
        about: "the same, by PAPI's older name",
        events: kernels::of_rocm,
    },
];

impl Component {
    /// The events that it knows of here, whether or not they can be opened.
    pub fn events(&self) -> Result<Vec<Event>, Unavailable> {
        (self.events)()
    }

    fn lookup(&self, name: &str, modes: Modes) -> Result<Event, Unavailable> {
        if self.name == perf::NAME {
            return perf::lookup(name, modes);
        }
        if [kernels::ROCP_SDK, kernels::ROCM].contains(&self.name) {
            return kernels::lookup(self.name, name);
        }
        let is_named = |event: &Event| {
            let bare_name = event.name.split_once(":::").map_or("", |(_, bare_name)| bare_name);
            // NVML's names begin with the GPU's model, which a script for several machines omits.
            let without_model = bare_name.split_once(':').filter(|_| self.name == nvml::NAME);
            bare_name.eq_ignore_ascii_case(name)
                || without_model.is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(name))
        };
        self.events()?.into_iter().find(is_named).ok_or_else(unknown)
    }
}

pub(crate) fn unknown() -> Unavailable {
    Unavailable::absent("no such event here; `latchprof list events` shows the names")
}

/// The event that `name` means, which may yet fail to open. `modes` apply unless it states its own.
pub fn lookup(name: &str, modes: Modes) -> Result<Event, Unavailable> {
    if let Some((prefix, bare_name)) = name.split_once(":::") {
        let component = COMPONENTS.iter().find(|one| one.name.eq_ignore_ascii_case(prefix));
        return component.ok_or_else(unknown)?.lookup(bare_name, modes);
    }
    perf::lookup(name, modes).or_else(|error| {
        // Starting NVML takes too long to do it for every misspelt name.
        let others = COMPONENTS.iter().filter(|component| {
            component.name != perf::NAME
                && (component.name != nvml::NAME || name.contains("device_"))
        });
        others.into_iter().find_map(|component| component.lookup(name, modes).ok()).ok_or(error)
    })
}

/// The event that `name` means, if it can be opened here.
pub fn find(name: &str) -> Result<Event, Unavailable> {
    let event = lookup(name, Modes::USER)?;
    event.check()?;
    Ok(event)
}
