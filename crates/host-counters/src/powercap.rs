//! RAPL's energy counters from powercap's sysfs, under the names of two of PAPI's components.

use std::path::PathBuf;

use crate::event::Source;
use crate::files::{self, Field};
use crate::wraps::Range;
use crate::{Event, Unavailable, sysfs};

pub const NAME: &str = "powercap";
pub const RAPL: &str = "rapl";

struct Zone {
    directory: PathBuf,
    /// The kernel's, like `package-0` or `dram`.
    name: String,
    /// Its own number, or its parent's.
    number: u32,
    subzone: Option<u32>,
    /// None for a zone that is no part of one, like the whole platform.
    package: Option<u32>,
}

impl Zone {
    fn energy(&self) -> files::Source {
        let range = sysfs::attribute(&self.directory, "max_energy_range_uj");
        let counts = range.and_then(|text| text.parse().ok()).filter(|&counts| counts > 0);
        let range = counts.map(|counts| Range { counts, joules: counts as f64 / 1e6 });
        files::Source::total(self.directory.join("energy_uj"), Field::Whole, range)
    }
}

/// AMD's CPUs use Intel's driver, and so its name.
fn zones() -> Result<Vec<Zone>, Unavailable> {
    let class = sysfs::class("powercap");
    let mut zones = Vec::new();
    for (number, directory) in sysfs::numbered(&class, "intel-rapl:") {
        let name = sysfs::attribute(&directory, "name").unwrap_or_default();
        // Where a package has several dies, each is a zone named like `package-0-die-1`.
        let package = name.strip_prefix("package-").map(|rest| rest.parse().unwrap_or(number));
        let prefix = format!("intel-rapl:{number}:");
        let mut subzones = sysfs::numbered(&class, &prefix);
        if subzones.is_empty() {
            subzones = sysfs::numbered(&directory, &prefix);
        }
        zones.push(Zone { directory, name, number, subzone: None, package });
        zones.extend(subzones.into_iter().map(|(subzone, directory)| {
            let name = sysfs::attribute(&directory, "name").unwrap_or_default();
            Zone { directory, name, number, subzone: Some(subzone), package }
        }));
    }
    if zones.is_empty() {
        return Err(Unavailable::absent(format!(
            "{} has no RAPL zone; virtual machines lack them, and elsewhere \
             `modprobe intel_rapl_msr` adds them",
            class.display()
        )));
    }
    Ok(zones)
}

pub fn by_zone() -> Result<Vec<Event>, Unavailable> {
    let event = |zone: &Zone| {
        let subzone = zone.subzone.map(|number| format!("_SUBZONE{number}")).unwrap_or_default();
        Event {
            name: format!("{NAME}:::ENERGY_UJ:ZONE{}{subzone}", zone.number),
            component: NAME,
            about: format!("Energy of {}", zone.name),
            unit: "uJ",
            source: Source::File(zone.energy()),
        }
    };
    Ok(zones()?.iter().map(event).collect())
}

pub fn by_package() -> Result<Vec<Event>, Unavailable> {
    let event = |zone: &Zone| {
        let (domain, about) = match zone.name.as_str() {
            "core" => ("PP0", "Energy of the cores"),
            "uncore" => ("PP1", "Energy of the built-in GPU"),
            "dram" => ("DRAM", "Energy of the memory"),
            "psys" => ("PSYS", "Energy of the whole platform"),
            name if name.contains("-die-") => ("PACKAGE", "Energy of one die"),
            name if name.starts_with("package-") => ("PACKAGE", "Energy of the package"),
            _ => return None,
        };
        Some(Event {
            name: format!("{RAPL}:::{domain}_ENERGY:PACKAGE{}", zone.package.unwrap_or(0)),
            component: RAPL,
            about: about.into(),
            unit: "nJ",
            source: Source::File(files::Source { scale: (1000, 1), ..zone.energy() }),
        })
    };
    Ok(zones()?.iter().filter_map(event).collect())
}
