//! AMD GPUs from amdgpu's sysfs, under the names of PAPI's component for ROCm SMI.

use std::path::{Path, PathBuf};

use crate::event::Source;
use crate::files::{self, Field};
use crate::wraps::Range;
use crate::{Event, Unavailable, sysfs};

pub const NAME: &str = "rocm_smi";
const AMD_PCI_VENDOR: &str = "0x1002";
/// `gpu_metrics` counts energy in units of 2^-16 J.
const MICROJOULES_PER_COUNT: (i128, i128) = (1_000_000, 1 << 16);

/// In the order of their PCI addresses.
fn devices() -> Result<Vec<PathBuf>, Unavailable> {
    let class = sysfs::class("drm");
    let mut devices: Vec<_> = sysfs::numbered(&class, "card")
        .into_iter()
        .filter_map(|(_, card)| card.join("device").canonicalize().ok())
        .filter(|device| sysfs::attribute(device, "vendor").as_deref() == Some(AMD_PCI_VENDOR))
        .collect();
    devices.sort_by(|one, other| one.file_name().cmp(&other.file_name()));
    if devices.is_empty() {
        return Err(Unavailable::absent(format!(
            "{} has no AMD GPU; if sysfs is mounted elsewhere, set LATCHPROF_SYSFS",
            class.display()
        )));
    }
    Ok(devices)
}

/// Version 1.9 describes itself. After the header and a count, each attribute is a word that gives its
/// id, type and number of values, and then those values, with no padding (`kgd_pp_interface.h`).
fn described_energy_offset(table: &[u8]) -> Option<usize> {
    const ENERGY_ACCUMULATOR: usize = 7;
    let mut offset = 8;
    for _ in 0..u32::from_le_bytes(*table.get(4..)?.first_chunk()?) {
        let encoding = u64::from_le_bytes(*table.get(offset..)?.first_chunk()?) as usize;
        let (kind, id, count) = (encoding >> 20 & 0xf, encoding >> 10 & 0x3ff, encoding & 0x3ff);
        // The types come in pairs, unsigned and signed.
        let bytes = *[1, 2, 4, 8].get(kind / 2)?;
        offset += 8;
        if id == ENERGY_ACCUMULATOR {
            return (bytes == 8).then_some(offset);
        }
        offset += bytes * count;
    }
    None
}

/// The accumulator in `gpu_metrics`, whose header says which of the kernel's layouts follows.
fn accumulated_energy(device: &Path) -> Option<files::Source> {
    let path = device.join("gpu_metrics");
    let table = std::fs::read(&path).ok()?;
    let offset = match table.get(2..4)? {
        [1, 1..=4 | 7 | 8] => 24,
        [1, 5] => 88,
        [1, 6] => 16,
        [1, 9] => described_energy_offset(&table)?,
        _ => return None,
    };
    // Some firmware fills only the low half.
    let range = Range { counts: 1 << 32, joules: 65_536.0 };
    let source = files::Source::total(path, Field::Binary(offset), Some(range));
    Some(files::Source { scale: MICROJOULES_PER_COUNT, ..source })
}

fn events_of(device: &Path, index: usize) -> impl Iterator<Item = Event> {
    let monitor = sysfs::numbered(&device.join("hwmon"), "hwmon").into_iter().next();
    let existing = |path: PathBuf| path.exists().then_some(path);
    let gauge = |path| files::Source::gauge(path, Field::Whole);
    let of_device = |name| existing(device.join(name)).map(gauge);
    let monitored = |name| existing(monitor.as_ref()?.1.join(name));
    // MI300 has only the second. Some kernels have both, and fail reads of the one that is unused.
    let power = ["power1_average", "power1_input"]
        .into_iter()
        .filter_map(monitored)
        .min_by_key(|path| std::fs::read(path).is_err());
    let energy = monitored("energy1_input")
        .map(|path| files::Source::total(path, Field::Whole, None))
        .or_else(|| accumulated_energy(device));
    let temperature = |name| monitored(name).map(gauge);
    let candidates = [
        ("power_average", ":sensor=0", "uW", "Power", power.map(gauge)),
        ("energy_count", "", "uJ", "Energy", energy),
        ("busy_percent", "", "%", "Time that the GPU is busy", of_device("gpu_busy_percent")),
        (
            "memory_busy_percent",
            "",
            "%",
            "Time that its memory is busy",
            of_device("mem_busy_percent"),
        ),
        ("mem_usage_VRAM", "", "bytes", "Memory in use", of_device("mem_info_vram_used")),
        ("mem_total_VRAM", "", "bytes", "Memory in all", of_device("mem_info_vram_total")),
        ("temp_current", ":sensor=0", "mdegC", "Edge temperature", temperature("temp1_input")),
        ("temp_current", ":sensor=1", "mdegC", "Junction temperature", temperature("temp2_input")),
        ("temp_current", ":sensor=2", "mdegC", "Memory temperature", temperature("temp3_input")),
    ];
    candidates.into_iter().filter_map(move |(name, sensor, unit, about, source)| {
        let name = format!("{NAME}:::{name}:device={index}{sensor}");
        Some(Event {
            name,
            component: NAME,
            about: about.into(),
            unit,
            source: Source::File(source?),
        })
    })
}

pub fn all() -> Result<Vec<Event>, Unavailable> {
    Ok(devices()?.iter().zip(0..).flat_map(|(device, index)| events_of(device, index)).collect())
}
