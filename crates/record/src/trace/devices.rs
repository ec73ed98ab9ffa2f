//! What the kernel says about a GPU. HIP numbers one by its node in the amdkfd driver.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use latchprof_inject::Process;
use latchprof_run::Gpu;

/// A MIG instance is numbered from its GPU's number and its own UUID, which is all that a process in
/// it can know. Its GPU's instances have this many numbers to themselves.
const NUMBERS_FOR_INSTANCES: i64 = 1_000_000;

/// A node's directory, in /sys or the tree that `LATCHPROF_SYSFS` names in its place.
fn node_directory(node: i64) -> PathBuf {
    let root = std::env::var_os("LATCHPROF_SYSFS").filter(|root| !root.is_empty());
    PathBuf::from(root.unwrap_or_else(|| "/sys".into()))
        .join(format!("devices/virtual/kfd/kfd/topology/nodes/{node}"))
}

/// The driver refuses to give them for a GPU that the reader's cgroup hides.
fn properties_of(node: i64) -> Option<String> {
    fs::read_to_string(node_directory(node).join("properties")).ok()
}

/// `None` for 0 too, which the driver gives for what a node lacks.
fn property(properties: &str, key: &str) -> Option<u64> {
    let value = properties.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
    value?.trim().parse().ok().filter(|&value| value != 0)
}

/// The numbers of the `renderD` devices that `process` has open.
fn open_render_devices(process: Process) -> BTreeSet<u64> {
    let descriptors = fs::read_dir(process.living().path("fd")).into_iter().flatten().flatten();
    let minor = |descriptor: fs::DirEntry| {
        let file = fs::read_link(descriptor.path()).ok()?;
        file.file_name()?.to_str()?.strip_prefix("renderD")?.parse().ok()
    };
    descriptors.filter_map(minor).collect()
}

/// The host's number for each of a process's nodes.
///
/// libhsakmt numbers the CPUs and only those GPUs whose render device it could open, and keeps each
/// of these open. So where a cgroup gives each rank one GPU, all ranks have the same number for theirs.
pub struct Nodes(Vec<u32>);

impl Nodes {
    /// A process that has ended already is taken to have seen what the recorder sees.
    pub fn of(process: Process) -> Self {
        let open = open_render_devices(process);
        let is_seen = |properties: String| {
            property(&properties, "drm_render_minor")
                .is_none_or(|minor| open.is_empty() || open.contains(&minor))
        };
        let all = (0..).take_while(|&node: &u32| node_directory(node.into()).exists());
        Self(all.filter(|&node| properties_of(node.into()).is_some_and(is_seen)).collect())
    }

    pub fn on_host(&self, node: u32) -> u32 {
        self.0.get(node as usize).copied().unwrap_or(node)
    }
}

/// Adds those of the host's `nodes` that `gpus` lacks.
pub fn describe(nodes: &BTreeSet<i64>, gpus: &mut Vec<Gpu>) {
    for &id in nodes {
        if !gpus.iter().any(|gpu| gpu.id == id) {
            gpus.push(from_properties(id, &properties_of(id).unwrap_or_default()));
        }
    }
}

/// The number of the MIG instance of GPU `gpu` whose UUID begins with `instance`.
pub fn number_of_instance(gpu: i64, instance: u32) -> i64 {
    (gpu + 1) * NUMBERS_FOR_INSTANCES + i64::from(instance) % NUMBERS_FOR_INSTANCES
}

/// A device's place among those of its driver, in the order of the bus. Each process may number the
/// GPUs in its own way.
pub fn number_on_host(pci: u64) -> Option<i64> {
    let address = format!("{:04x}:{:02x}:{:02x}.0", pci >> 16, pci >> 8 & 0xff, pci & 0xff);
    let siblings = fs::read_dir(format!("/sys/bus/pci/devices/{address}/driver")).ok()?;
    let names = siblings.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    Some(names.filter(|name| name.contains(':') && *name < address).count() as i64)
}

fn from_properties(id: i64, properties: &str) -> Gpu {
    let number = |key| property(properties, key);
    let name = number("gfx_target_version").map(|version| {
        format!("gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100)
    });
    Gpu { id, name, clock_mhz: number("max_engine_clk_fcompute"), ..Default::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stepping_is_hexadecimal() {
        let gpu = from_properties(
            2,
            "simd_count 416\ngfx_target_version 90010\nmax_engine_clk_fcompute 1700\n",
        );
        assert_eq!(
            gpu,
            Gpu { id: 2, name: Some("gfx90a".into()), clock_mhz: Some(1700), ..Default::default() }
        );
    }
}
