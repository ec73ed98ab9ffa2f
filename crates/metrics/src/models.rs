//! What AMD publishes about its Instinct GPUs, for when a workload's own description falls short.

use crate::Arch;

/// One device as ROCm sees it when unpartitioned. An MI250 or MI250X card is two of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Model {
    /// The product's name.
    pub name: &'static str,
    /// Its instruction set.
    pub arch: Arch,
    /// PCI device ids, of virtual functions too. MI250 and MI250X share one, and differ in `cus`.
    pub chip_ids: &'static [u32],
    /// Compute units.
    pub cus: u32,
    /// Compute dies (XCDs).
    pub chiplets: u32,
    /// The peak engine clock.
    pub clock_mhz: u32,
    /// The peak bandwidth of its memory, in GB/s.
    pub memory_gbps: f64,
}

/// The models with a published specification, which the MI308X lacks.
#[rustfmt::skip]
pub const MODELS: &[Model] = &[
    Model { name: "MI100",  arch: Arch::Gfx908, chip_ids: &[0x738c],                         cus: 120, chiplets: 1, clock_mhz: 1502, memory_gbps: 1228.8 },
    Model { name: "MI210",  arch: Arch::Gfx90a, chip_ids: &[0x740f],                         cus: 104, chiplets: 1, clock_mhz: 1700, memory_gbps: 1638.4 },
    Model { name: "MI250",  arch: Arch::Gfx90a, chip_ids: &[0x740c],                         cus: 104, chiplets: 1, clock_mhz: 1700, memory_gbps: 1638.4 },
    Model { name: "MI250X", arch: Arch::Gfx90a, chip_ids: &[0x7408, 0x740c],                 cus: 110, chiplets: 1, clock_mhz: 1700, memory_gbps: 1638.4 },
    Model { name: "MI300A", arch: Arch::Gfx942, chip_ids: &[0x74a0, 0x74b4],                 cus: 228, chiplets: 6, clock_mhz: 2100, memory_gbps: 5324.8 },
    Model { name: "MI300X", arch: Arch::Gfx942, chip_ids: &[0x74a1, 0x74b5, 0x74a9, 0x74bd], cus: 304, chiplets: 8, clock_mhz: 2100, memory_gbps: 5324.8 },
    Model { name: "MI325X", arch: Arch::Gfx942, chip_ids: &[0x74a5, 0x74b9],                 cus: 304, chiplets: 8, clock_mhz: 2100, memory_gbps: 6000.0 },
    Model { name: "MI350X", arch: Arch::Gfx950, chip_ids: &[0x75a0, 0x75b0],                 cus: 256, chiplets: 8, clock_mhz: 2200, memory_gbps: 8000.0 },
    Model { name: "MI355X", arch: Arch::Gfx950, chip_ids: &[0x75a3, 0x75b3],                 cus: 256, chiplets: 8, clock_mhz: 2400, memory_gbps: 8000.0 },
];

/// The figures that hold for every GPU of an architecture, as rocprof-compute records them.
pub fn usual(arch: Arch) -> [(&'static str, f64); 5] {
    [
        ("simds_per_cu", 4.0),
        ("pipes", 4.0),
        ("lds_banks", 32.0),
        ("waves_per_cu", if arch == Arch::Gfx908 { 40.0 } else { 32.0 }),
        ("wave_size", 64.0),
    ]
}

/// How many channels the L2 cache of one chiplet has.
pub fn l2_channels_per_chiplet(arch: Arch) -> u32 {
    match arch {
        Arch::Gfx908 | Arch::Gfx90a => 32,
        Arch::Gfx940 | Arch::Gfx941 | Arch::Gfx942 | Arch::Gfx950 => 16,
    }
}

/// How many shader engines a device of so many chiplets has.
pub fn shader_engines(arch: Arch, chiplets: u32) -> u32 {
    let per_chiplet = match arch {
        Arch::Gfx908 | Arch::Gfx90a => 8,
        Arch::Gfx940 | Arch::Gfx941 | Arch::Gfx942 | Arch::Gfx950 => 4,
    };
    chiplets.saturating_mul(per_chiplet)
}

/// How many scalar and instruction caches there are. Neighbouring CUs of an engine share one.
pub fn scalar_caches(arch: Arch, cus: u32, shader_engines: u32) -> u32 {
    let cus_per_cache = if arch == Arch::Gfx908 { 3 } else { 2 };
    cus.div_ceil(shader_engines.max(1)).div_ceil(cus_per_cache).saturating_mul(shader_engines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn models_agree_with_what_real_machines_recorded() {
        for (name, cus, clock_mhz, engines, caches, l2_channels, waves_per_cu) in [
            // MI100s recorded 30 and 64 caches, by rules of four CUs and of two to a cache.
            // AMD specifies three.
            ("MI100", 120, 1502, 8, 40, 32.0, 40.0),
            ("MI210", 104, 1700, 8, 56, 32.0, 32.0),
            ("MI300A", 228, 2100, 24, 120, 96.0, 32.0),
            ("MI300X", 304, 2100, 32, 160, 128.0, 32.0),
            ("MI325X", 304, 2100, 32, 160, 128.0, 32.0),
            ("MI350X", 256, 2200, 32, 128, 128.0, 32.0),
        ] {
            let model = MODELS.iter().find(|model| model.name == name).unwrap();
            let figure = |key| usual(model.arch).iter().find(|(it, _)| *it == key).unwrap().1;
            assert_eq!((model.cus, model.clock_mhz), (cus, clock_mhz), "{name}");
            assert_eq!(shader_engines(model.arch, model.chiplets), engines, "{name}");
            assert_eq!(scalar_caches(model.arch, cus, engines), caches, "{name}");
            assert_eq!(
                f64::from(l2_channels_per_chiplet(model.arch) * model.chiplets),
                l2_channels
            );
            assert_eq!(figure("waves_per_cu"), waves_per_cu, "{name}");
            let rest = ["simds_per_cu", "pipes", "lds_banks", "wave_size"];
            assert_eq!(rest.map(figure), [4.0, 4.0, 32.0, 64.0], "{name}");
        }
    }

    #[test]
    fn half_an_mi350_has_half_the_engines_and_caches() {
        assert_eq!(shader_engines(Arch::Gfx950, 4), 16);
        assert_eq!(scalar_caches(Arch::Gfx950, 128, 16), 64);
    }

    #[test]
    fn no_engines_have_no_caches() {
        assert_eq!(scalar_caches(Arch::Gfx942, 304, 0), 0);
    }

    #[test]
    fn recorded_chip_ids_name_their_models() {
        for (id, name) in [(29857, "MI300X"), (29861, "MI325X"), (30112, "MI350X")] {
            assert_eq!(MODELS.iter().find(|it| it.chip_ids.contains(&id)).unwrap().name, name);
        }
    }
}
