//! `PAPI_hw_info_t`, which is the same in every version.

use std::arch::x86_64::__cpuid;
use std::ffi::c_int;
use std::fs::{File, read_to_string};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::OnceLock;

use crate::library;
use crate::text::{MAX_LENGTH, field};

const SYSTEM: &str = "/sys/devices/system";
const CPU_0: &str = "/sys/devices/system/cpu/cpu0";

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Cache {
    kind: c_int,
    bytes: c_int,
    line_bytes: c_int,
    lines: c_int,
    ways: c_int,
}

#[derive(Default)]
#[repr(C)]
struct Level {
    /// Left empty: sysfs does not describe them.
    tlbs: [[c_int; 4]; 6],
    caches: [Cache; 6],
}

#[repr(C)]
pub struct Info {
    pub cpus_per_node: c_int,
    threads_per_core: c_int,
    cores_per_socket: c_int,
    sockets: c_int,
    pub nodes: c_int,
    pub cpus: c_int,
    pub vendor: c_int,
    pub vendor_name: [u8; MAX_LENGTH],
    pub model: c_int,
    pub model_name: [u8; MAX_LENGTH],
    pub revision: f32,
    family_model_stepping: [c_int; 3],
    pub max_mhz: c_int,
    min_mhz: c_int,
    level_count: c_int,
    levels: [Level; 4],
    virtualised: c_int,
    hypervisor: [u8; MAX_LENGTH],
    hypervisor_version: [u8; MAX_LENGTH],
    mhz: f32,
    clock_mhz: c_int,
    reserved: [c_int; 8],
}

const _: () = assert!(size_of::<Info>() == 1480);

fn attribute(name: &str) -> Option<String> {
    Some(read_to_string(format!("{CPU_0}/{name}")).ok()?.trim().into())
}

fn numeric_attribute(name: &str) -> Option<c_int> {
    attribute(name)?.trim_end_matches('K').parse().ok()
}

fn cpus_in_mask(name: &str) -> c_int {
    let mask = attribute(name).unwrap_or_default();
    let cpus: u32 = mask.chars().filter_map(|digit| digit.to_digit(16)).map(u32::count_ones).sum();
    cpus.max(1) as c_int
}

fn numbered(prefix: &str) -> c_int {
    (0..).take_while(|number| Path::new(&format!("{SYSTEM}/{prefix}{number}")).exists()).count()
        as c_int
}

/// With its level.
fn cache(index: usize) -> Option<(usize, Cache)> {
    let number = |name| numeric_attribute(&format!("cache/index{index}/{name}"));
    let kind = match attribute(&format!("cache/index{index}/type"))?.as_str() {
        "Instruction" => 1,
        "Data" => 2,
        _ => 3,
    };
    let bytes = number("size")?.saturating_mul(1024);
    let line_bytes = number("coherency_line_size")?;
    let lines = bytes.checked_div(line_bytes)?;
    let ways = number("ways_of_associativity").unwrap_or(0);
    Some((number("level")? as usize, Cache { kind, bytes, line_bytes, lines, ways }))
}

fn levels() -> [Level; 4] {
    let caches: Vec<_> = (0..).map_while(cache).collect();
    std::array::from_fn(|index| {
        let mut of_level =
            caches.iter().filter(|(level, _)| *level == index + 1).map(|&(_, cache)| cache);
        Level {
            caches: std::array::from_fn(|_| of_level.next().unwrap_or_default()),
            ..Level::default()
        }
    })
}

fn hypervisor() -> Option<String> {
    (__cpuid(1).ecx >> 31 == 1).then(|| {
        let leaf = __cpuid(0x4000_0000);
        String::from_utf8_lossy([leaf.ebx, leaf.ecx, leaf.edx].map(u32::to_le_bytes).as_flattened())
            .into()
    })
}

fn describe() -> Info {
    // Only the first CPU's part: the kernel is slow to write the rest on a large machine.
    let lines =
        File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines());
    let lines: Vec<_> = lines.map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let stated = |key| {
        let mut pairs = lines.iter().filter_map(|line| line.split_once(':'));
        pairs.find(|(name, _)| name.trim() == key).map_or("", |(_, value)| value.trim())
    };
    let number = |key| stated(key).parse::<f32>().unwrap_or(0.0) as c_int;
    let mhz = |name| numeric_attribute(name).map_or(number("cpu MHz"), |khz| khz / 1000);
    let (cpus, nodes) = (numbered("cpu/cpu"), numbered("node/node"));
    let per_core = cpus_in_mask("topology/thread_siblings");
    let per_socket = cpus_in_mask("topology/core_siblings");
    let (levels, hypervisor, max_mhz) = (levels(), hypervisor(), mhz("cpufreq/cpuinfo_max_freq"));
    Info {
        cpus_per_node: cpus / nodes.max(1),
        threads_per_core: per_core,
        cores_per_socket: per_socket / per_core,
        sockets: cpus / per_socket,
        nodes,
        cpus,
        vendor: match stated("vendor_id") {
            "GenuineIntel" => 1,
            "AuthenticAMD" => 2,
            _ => 0,
        },
        vendor_name: field(stated("vendor_id")),
        model: number("model"),
        model_name: field(stated("model name")),
        revision: number("stepping") as f32,
        family_model_stepping: ["cpu family", "model", "stepping"].map(number),
        max_mhz,
        min_mhz: mhz("cpufreq/cpuinfo_min_freq"),
        level_count: levels.iter().take_while(|level| level.caches[0].kind != 0).count() as c_int,
        levels,
        virtualised: hypervisor.is_some().into(),
        hypervisor: field(&hypervisor.unwrap_or_default()),
        hypervisor_version: field(""),
        mhz: max_mhz as f32,
        clock_mhz: max_mhz,
        reserved: [0; 8],
    }
}

pub fn info() -> &'static Info {
    static INFO: OnceLock<Info> = OnceLock::new();
    INFO.get_or_init(describe)
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_hardware_info() -> Option<&'static Info> {
    library::require_started().ok().map(|()| info())
}
