//! The text of the files in which the driver describes the machine.
//!
//! Node 0 is the CPU, and GPU `n` is node `n + 1`. Each node has a link to every other: PCIe to
//! the CPU, and XGMI between GPUs.

use std::path::Path;
use std::{fs, io, process};

use crate::settings::Settings;

pub const ROOT: &str = "/sys/devices/virtual/kfd/kfd/topology/";
pub const VRAM_BYTES: u64 = 16 << 30;
/// Where LDS and scratch appear among flat addresses.
pub const LDS_APERTURE: u64 = 1 << 48;
pub const SCRATCH_APERTURE: u64 = 2 << 48;

const FIRST_RENDER_MINOR: usize = 128;
/// The last firmware of an MI300X without asynchronous reclaim of scratch, which is not simulated.
const FIRMWARE_VERSION: u64 = 176;
const FIRST_SIMD_ID: u64 = 0x8000_1000;
const CAPABILITY_AQL_DOORBELL: u64 = 2 << 12;
const CAPABILITY_SRAM_ECC: u64 = 1 << 26;
/// With this, the runtime pins host memory at its own address instead of giving it a second one.
const CAPABILITY_SVM: u64 = 1 << 27;
/// Without this, the runtime installs a trap handler that takes no PC samples.
const CAPABILITY_DEBUG_FIRMWARE: u64 = 1 << 29;
const HEAP_SYSTEM: u64 = 0;
/// Video memory that the CPU can reach in full, as with a large BAR.
const HEAP_PUBLIC_VRAM: u64 = 1;
const HEAP_PRIVATE_VRAM: u64 = 2;
const CACHE_OF_GPU_DATA: u64 = 9;
const LINK_PCIE: u64 = 2;
const LINK_XGMI: u64 = 11;

type Properties = Vec<(&'static str, u64)>;

pub fn node_count(settings: &Settings) -> usize {
    settings.gpus + 1
}

/// The driver's name for a GPU in ioctls. It is a hash on hardware, so it is unlike any index here.
pub fn gpu_id(gpu: usize) -> u32 {
    51_000 + gpu as u32
}

/// The number of a GPU's device file, `/dev/dri/renderD*`.
pub fn render_minor(gpu: usize) -> usize {
    FIRST_RENDER_MINOR + gpu
}

/// Whether a file belongs to a GPU that the cgroup hides. It can be opened, but not read.
pub fn is_hidden(settings: &Settings, path: &str) -> bool {
    settings.hidden_gpus.iter().any(|gpu| path.starts_with(&format!("nodes/{}/", gpu + 1)))
}

/// Writes each node's properties as the host sees them, into a tree that stands for `/sys`.
pub fn export(settings: &Settings, sysfs: &Path) -> io::Result<()> {
    let root = sysfs.join(ROOT.trim_start_matches("/sys/"));
    for node in 0..node_count(settings) {
        let directory = root.join(format!("nodes/{node}"));
        fs::create_dir_all(&directory)?;
        // Other processes write the same text, and a reader must never find half of it.
        let draft = directory.join(process::id().to_string());
        fs::write(&draft, read_of_node(settings, node, &["properties"]).unwrap_or_default())?;
        fs::rename(draft, directory.join("properties"))?;
    }
    Ok(())
}

/// The text of a file, by its path under [`ROOT`].
pub fn read(settings: &Settings, path: &str) -> Option<String> {
    match path.split('/').collect::<Vec<_>>()[..] {
        ["generation_id"] => Some("1\n".to_owned()),
        ["system_properties"] => {
            Some(lines(vec![("platform_oem", 0), ("platform_id", 0), ("platform_rev", 0)]))
        }
        ["nodes", node, ref file @ ..] => {
            read_of_node(settings, index(node, node_count(settings))?, file)
        }
        _ => None,
    }
}

fn read_of_node(settings: &Settings, node: usize, file: &[&str]) -> Option<String> {
    let properties = match (node.checked_sub(1), file) {
        (gpu, ["gpu_id"]) => return Some(format!("{}\n", gpu.map_or(0, gpu_id))),
        (None, ["properties"]) => cpu(settings),
        (Some(index), ["properties"]) => gpu(settings, index as u64),
        (None, ["mem_banks", "0", "properties"]) => memory(HEAP_SYSTEM, host_memory()),
        (Some(_), ["mem_banks", "0", "properties"]) if settings.has_private_vram => {
            memory(HEAP_PRIVATE_VRAM, VRAM_BYTES)
        }
        (Some(_), ["mem_banks", "0", "properties"]) => memory(HEAP_PUBLIC_VRAM, VRAM_BYTES),
        (Some(_), ["caches", "0", "properties"]) => cache(1, 32),
        (Some(_), ["caches", "1", "properties"]) => cache(2, 4096),
        (_, ["io_links", number, "properties"]) => {
            let other = index(number, settings.gpus)?;
            link(node, other + usize::from(other >= node))
        }
        _ => return None,
    };
    Some(lines(properties))
}

fn index(text: &str, count: usize) -> Option<usize> {
    text.parse().ok().filter(|&index| index < count)
}

fn lines(properties: Properties) -> String {
    properties.iter().map(|(name, value)| format!("{name} {value}\n")).collect()
}

fn sysconf(name: libc::c_int) -> u64 {
    // SAFETY: `sysconf` takes any name.
    unsafe { libc::sysconf(name) }.max(1) as u64
}

fn host_memory() -> u64 {
    sysconf(libc::_SC_PHYS_PAGES) * sysconf(libc::_SC_PAGESIZE)
}

fn cpu(settings: &Settings) -> Properties {
    vec![
        ("cpu_cores_count", sysconf(libc::_SC_NPROCESSORS_ONLN)),
        ("simd_count", 0),
        ("mem_banks_count", 1),
        ("caches_count", 0),
        // The runtime takes a link from the CPU to a GPU as the sign of a large BAR.
        ("io_links_count", if settings.has_private_vram { 0 } else { settings.gpus as u64 }),
        ("p2p_links_count", 0),
        ("cpu_core_id_base", 0),
        ("max_engine_clk_ccompute", 2000),
    ]
}

fn gpu(settings: &Settings, index: u64) -> Properties {
    let target = settings.target;
    vec![
        ("cpu_cores_count", 0),
        ("simd_count", target.compute_units * target.simds_per_cu),
        ("mem_banks_count", 1),
        ("caches_count", 2),
        ("io_links_count", settings.gpus as u64),
        ("p2p_links_count", 0),
        ("simd_id_base", FIRST_SIMD_ID),
        ("max_waves_per_simd", target.waves_per_simd),
        ("lds_size_in_kb", 64),
        // Global wave syncs. Without any, the runtime refuses cooperative launches.
        ("num_gws", 64),
        ("wave_front_size", target.wave_size),
        ("array_count", target.shader_engines),
        ("simd_arrays_per_engine", 1),
        ("cu_per_simd_array", target.compute_units.div_ceil(target.shader_engines)),
        ("simd_per_cu", target.simds_per_cu),
        ("max_slots_scratch_cu", 32),
        ("gfx_target_version", target.version),
        ("vendor_id", 0x1002),
        ("device_id", target.pci_device),
        ("location_id", (index + 1) << 8),
        ("drm_render_minor", render_minor(index as usize) as u64),
        ("hive_id", u64::from(settings.gpus > 1)),
        ("num_sdma_engines", 2),
        ("num_sdma_queues_per_engine", 8),
        ("num_cp_queues", 24),
        ("max_engine_clk_fcompute", target.clock_mhz),
        ("fw_version", FIRMWARE_VERSION),
        (
            "capability",
            CAPABILITY_AQL_DOORBELL
                | CAPABILITY_SVM
                | CAPABILITY_DEBUG_FIRMWARE
                | if target.has_sram_ecc { CAPABILITY_SRAM_ECC } else { 0 },
        ),
        ("unique_id", 0x7e57_bed0_0000_0000 + index),
        ("num_xcc", target.xccs),
    ]
}

fn memory(heap: u64, bytes: u64) -> Properties {
    vec![
        ("heap_type", heap),
        ("size_in_bytes", bytes),
        ("flags", 0),
        ("width", 64),
        ("mem_clk_max", 1000),
    ]
}

fn cache(level: u64, kib: u64) -> Properties {
    vec![
        ("processor_id_low", FIRST_SIMD_ID),
        ("level", level),
        ("size", kib),
        ("cache_line_size", 64),
        ("type", CACHE_OF_GPU_DATA),
    ]
}

fn link(from: usize, to: usize) -> Properties {
    let (kind, weight) = if from == 0 || to == 0 { (LINK_PCIE, 20) } else { (LINK_XGMI, 15) };
    vec![
        ("type", kind),
        ("node_from", from as u64),
        ("node_to", to as u64),
        ("weight", weight),
        ("flags", 1),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_two_gpus(path: &str) -> Option<String> {
        let settings = Settings::parse(|name| (name == "TESTBED_GPUS").then(|| "2".to_owned()));
        read(&settings.unwrap(), path)
    }

    #[test]
    fn links_reach_every_other_node() {
        let link = |number| of_two_gpus(&format!("nodes/1/io_links/{number}/properties"));
        assert!(link(0).unwrap().starts_with("type 2\nnode_from 1\nnode_to 0\n"));
        assert!(link(1).unwrap().starts_with("type 11\nnode_from 1\nnode_to 2\n"));
        assert_eq!(link(2), None);
    }

    #[test]
    fn only_gpus_have_an_id() {
        assert_eq!(of_two_gpus("nodes/0/gpu_id").unwrap(), "0\n");
        assert_eq!(of_two_gpus("nodes/2/gpu_id").unwrap(), "51001\n");
        assert_eq!(of_two_gpus("nodes/3/gpu_id"), None);
    }
}
