//! Giving each GPU one identity on its host, from what the kernel and the agent say about it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::num::NonZeroU32;
use std::path::PathBuf;

use latchprof_inject::Process;
use latchprof_run::Gpu;
use latchprof_wire::GpuId;

/// A MIG instance is numbered from its GPU's number and its own UUID, which is all that a process in
/// it can know. Its GPU's instances have this many numbers to themselves.
const NUMBERS_FOR_INSTANCES: i64 = 1_000_000;
/// Limits on what a target, which is not trusted, can make the recorder hold.
const MAX_GPUS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;

/// A node's directory, in /sys or the tree that `LATCHPROF_SYSFS` names in its place.
fn node_directory(node: i64) -> PathBuf {
    let root = std::env::var_os("LATCHPROF_SYSFS").filter(|root| !root.is_empty());
    PathBuf::from(root.unwrap_or_else(|| "/sys".into()))
        .join(format!("devices/virtual/kfd/kfd/topology/nodes/{node}"))
}

/// A node's properties, which the driver refuses for a GPU that the reader's cgroup hides.
fn properties_of(node: i64) -> Option<String> {
    fs::read_to_string(node_directory(node).join("properties")).ok()
}

/// One of a node's properties. The driver gives 0 for what a node lacks, which is `None` too.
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

/// The host's number for each of a process's nodes. A process that has ended already is taken to
/// have seen what the recorder sees.
///
/// libhsakmt numbers the CPUs and only those GPUs whose render device it could open, and keeps each
/// of these open. So where a cgroup gives each rank one GPU, all ranks have the same number for theirs.
fn nodes_of(process: Process) -> Vec<u32> {
    let open = open_render_devices(process);
    let is_seen = |properties: String| {
        property(&properties, "drm_render_minor")
            .is_none_or(|minor| open.is_empty() || open.contains(&minor))
    };
    let all = (0..).take_while(|&node: &u32| node_directory(node.into()).exists());
    all.filter(|&node| properties_of(node.into()).is_some_and(is_seen)).collect()
}

/// The AMD GPUs that this process can see.
pub fn amd_gpus() -> Vec<Gpu> {
    let nodes = (0..).take_while(|&node| node_directory(node).exists());
    let all = nodes.filter_map(|node| Some(from_properties(node, &properties_of(node)?)));
    all.filter(|gpu| gpu.name.is_some()).collect()
}

/// The GPUs of one process, which may number them in its own way.
#[derive(Default)]
pub struct Devices {
    /// The host's number for each of the process's nodes.
    nodes: Option<Vec<u32>>,
    /// The GPUs that the agent has described, by the process's numbers.
    described: BTreeMap<u32, Gpu>,
}

impl Devices {
    /// Finds out, once, which nodes `process` can see. Its runtime has to have started.
    pub fn learn_nodes(&mut self, process: Process) {
        self.nodes.get_or_insert_with(|| nodes_of(process));
    }

    /// Takes note of what a [`GpuEvent::Device`](latchprof_wire::GpuEvent::Device) says.
    pub fn describe(
        &mut self,
        ordinal: u32,
        name: &str,
        pci: u64,
        mhz: u32,
        mig: Option<NonZeroU32>,
    ) {
        let mut id = number_on_host(pci).unwrap_or(ordinal.into());
        let mut name = name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned();
        if let Some(instance) = mig {
            id = (id + 1) * NUMBERS_FOR_INSTANCES
                + i64::from(instance.get()) % NUMBERS_FOR_INSTANCES;
            name = format!("{name}, MIG-{instance:08x}");
        }
        let clock_mhz = (mhz > 0).then_some(mhz.into());
        if self.described.len() < MAX_GPUS {
            self.described
                .insert(ordinal, Gpu { id, name: Some(name), clock_mhz, ..Gpu::default() });
        }
    }

    /// The host's number for `gpu`, which is added to `listed` when it first has work.
    pub fn number(&self, gpu: GpuId, listed: &mut Vec<Gpu>) -> i64 {
        let (id, described) = match gpu {
            GpuId::KfdNode(node) => {
                let on_host = self.nodes.as_ref().and_then(|nodes| nodes.get(node as usize));
                (on_host.copied().unwrap_or(node).into(), None)
            }
            GpuId::Ordinal(ordinal) => {
                let described = self.described.get(&ordinal);
                (described.map_or(ordinal.into(), |gpu| gpu.id), described)
            }
        };
        if let Err(place) = listed.binary_search_by_key(&id, |gpu| gpu.id)
            && listed.len() < MAX_GPUS
        {
            let properties = if let GpuId::KfdNode(_) = gpu { properties_of(id) } else { None };
            let from_driver = || from_properties(id, &properties.unwrap_or_default());
            listed.insert(place, described.cloned().unwrap_or_else(from_driver));
        }
        id
    }
}

/// A device's place among those of its driver, in the order of the bus. Each process may number the
/// GPUs in its own way.
fn number_on_host(pci: u64) -> Option<i64> {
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
    let cus = number("simd_count").zip(number("simd_per_cu")).map(|(simds, each)| simds / each);
    let hardware = cus.map(|cus| ("cus".into(), cus as f64)).into_iter().collect();
    Gpu { id, name, clock_mhz: number("max_engine_clk_fcompute"), hardware, ..Default::default() }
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
