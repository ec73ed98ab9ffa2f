//! The GPU models that can be simulated.

use crate::executor::Isa;
use crate::pc_sampling::Method;

#[derive(Debug, PartialEq)]
pub struct Target {
    pub name: &'static str,
    /// Major, minor and stepping, two decimal digits each.
    pub version: u64,
    pub pci_device: u64,
    /// One of the `AMDGPU_FAMILY_*` of `amdgpu_drm.h`.
    pub family: u32,
    pub wave_size: u64,
    pub xccs: u64,
    /// Shader engines and compute units, of all XCCs together.
    pub shader_engines: u64,
    pub compute_units: u64,
    pub clock_mhz: u64,
    pub simds_per_cu: u64,
    pub waves_per_simd: u64,
    pub has_sram_ecc: bool,
    /// `None` if its kernels cannot be executed.
    pub isa: Option<Isa>,
    /// Whether kernels execute without `TESTBED_EXECUTE=1`. They do where both suites run.
    pub executes_by_default: bool,
    /// `None` if it has no simulated counters.
    pub counters: Option<CounterModel>,
    pub sampling_methods: &'static [Method],
}

/// What differs between the counters of CDNA's generations.
#[derive(Debug, PartialEq)]
pub struct CounterModel {
    pub l2_channels_per_xcc: u64,
    /// The number of `SQ_ACCUM_PREV_HIRES`, which adds up the level in the counter before its own.
    pub accum_prev_hires: u32,
}

const fn counters(l2_channels_per_xcc: u64, accum_prev_hires: u32) -> Option<CounterModel> {
    Some(CounterModel { l2_channels_per_xcc, accum_prev_hires })
}

pub const TARGETS: [Target; 7] = [
    Target {
        isa: Some(Isa::Gfx908),
        counters: counters(32, 158),
        ..cdna("gfx908", 9_00_08, 0x738c)
    },
    Target {
        isa: Some(Isa::Gfx90a),
        counters: counters(32, 185),
        sampling_methods: &[Method::HostTrap],
        ..cdna("gfx90a", 9_00_10, 0x740f)
    },
    // An MI300X.
    Target {
        isa: Some(Isa::Gfx942),
        executes_by_default: true,
        xccs: 8,
        shader_engines: 32,
        compute_units: 304,
        clock_mhz: 2100,
        counters: counters(16, 184),
        sampling_methods: &[Method::HostTrap, Method::Stochastic],
        ..cdna("gfx942", 9_04_02, 0x74a1)
    },
    // An MI350X.
    Target {
        isa: Some(Isa::Gfx950),
        xccs: 8,
        shader_engines: 32,
        compute_units: 256,
        clock_mhz: 2200,
        counters: counters(16, 200),
        sampling_methods: &[Method::HostTrap, Method::Stochastic],
        ..cdna("gfx950", 9_05_00, 0x75a0)
    },
    rdna("gfx1030", 10_03_00, 0x73bf, 143),
    Target {
        isa: Some(Isa::Gfx1100),
        executes_by_default: true,
        ..rdna("gfx1100", 11_00_00, 0x744c, 145)
    },
    Target {
        isa: Some(Isa::Gfx1201),
        executes_by_default: true,
        ..rdna("gfx1201", 12_00_01, 0x7550, 152)
    },
];

const fn cdna(name: &'static str, version: u64, pci_device: u64) -> Target {
    Target {
        name,
        version,
        pci_device,
        family: 141,
        wave_size: 64,
        xccs: 1,
        shader_engines: 1,
        compute_units: 4,
        clock_mhz: 1000,
        simds_per_cu: 4,
        waves_per_simd: 8,
        has_sram_ecc: true,
        isa: None,
        executes_by_default: false,
        counters: None,
        sampling_methods: &[],
    }
}

const fn rdna(name: &'static str, version: u64, pci_device: u64, family: u32) -> Target {
    Target {
        family,
        wave_size: 32,
        simds_per_cu: 2,
        waves_per_simd: 16,
        has_sram_ecc: false,
        ..cdna(name, version, pci_device)
    }
}
