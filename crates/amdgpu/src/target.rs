//! The GPUs that code is compiled for.

use self::Generation::*;

/// GPUs that share their instructions' encodings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs)]
pub enum Family {
    Gfx9,
    Gfx10,
    Gfx11,
    Gfx12,
}

/// GPUs that have the same instructions. `tables/opcodes.txt` letters them from `a`, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Generation {
    Cdna1,
    Cdna2,
    Cdna3,
    Cdna4,
    Rdna2,
    Rdna3,
    Rdna4,
}

impl Generation {
    pub(crate) const COUNT: usize = Self::Rdna4 as usize + 1;

    /// The letter that marks this generation's rows in the table of opcodes.
    pub(crate) fn letter(self) -> u8 {
        b'a' + self as u8
    }

    const fn family(self) -> Family {
        match self {
            Cdna1 | Cdna2 | Cdna3 | Cdna4 => Family::Gfx9,
            Rdna2 => Family::Gfx10,
            Rdna3 => Family::Gfx11,
            Rdna4 => Family::Gfx12,
        }
    }
}

/// A GPU whose instructions we know.
#[derive(Debug, PartialEq, Eq)]
pub struct Target {
    /// The GPU's name as the compiler spells it, such as `gfx942`.
    pub name: &'static str,
    /// Which instructions it has.
    pub generation: Generation,
    /// How its instructions are encoded.
    pub family: Family,
    /// `EF_AMDGPU_MACH`, the low byte of a code object's `e_flags`.
    pub(crate) machine: u8,
    /// The vector registers of a SIMD, for waves of 64.
    pub(crate) vgprs: u32,
    /// How many vector registers are handed out at a time.
    pub(crate) vgpr_step: u32,
    /// How many waves a SIMD can hold.
    pub(crate) most_waves: u32,
    /// The LDS that four SIMDs share.
    pub(crate) lds_kib: u32,
}

const fn target(name: &'static str, machine: u8, generation: Generation, vgprs: u32) -> Target {
    let (most_waves, lds_kib) = match generation {
        Cdna1 => (10, 64),
        Cdna2 | Cdna3 => (8, 64),
        Cdna4 => (8, 160),
        Rdna2 | Rdna3 | Rdna4 => (16, 128),
    };
    let family = generation.family();
    Target { name, generation, family, machine, vgprs, vgpr_step: vgprs / 64, most_waves, lds_kib }
}

static TARGETS: &[Target] = &[
    target("gfx908", 0x30, Cdna1, 256),
    target("gfx90a", 0x3f, Cdna2, 512),
    target("gfx940", 0x40, Cdna3, 512),
    target("gfx941", 0x4b, Cdna3, 512),
    target("gfx942", 0x4c, Cdna3, 512),
    target("gfx950", 0x4f, Cdna4, 512),
    target("gfx9-4-generic", 0x5f, Cdna3, 512),
    target("gfx1030", 0x36, Rdna2, 512),
    target("gfx1031", 0x37, Rdna2, 512),
    target("gfx1032", 0x38, Rdna2, 512),
    target("gfx1033", 0x39, Rdna2, 512),
    target("gfx1034", 0x3e, Rdna2, 512),
    target("gfx1035", 0x3d, Rdna2, 512),
    target("gfx1036", 0x45, Rdna2, 512),
    target("gfx10-3-generic", 0x53, Rdna2, 512),
    target("gfx1100", 0x41, Rdna3, 768),
    target("gfx1101", 0x46, Rdna3, 768),
    target("gfx1102", 0x47, Rdna3, 512),
    target("gfx1103", 0x44, Rdna3, 512),
    target("gfx1150", 0x43, Rdna3, 512),
    target("gfx1151", 0x4a, Rdna3, 768),
    target("gfx1152", 0x55, Rdna3, 512),
    target("gfx1153", 0x58, Rdna3, 512),
    target("gfx11-generic", 0x54, Rdna3, 512),
    target("gfx1200", 0x48, Rdna4, 768),
    target("gfx1201", 0x4e, Rdna4, 768),
    target("gfx12-generic", 0x59, Rdna4, 768),
];

impl Target {
    /// The GPU that a code object's `e_flags` name.
    pub fn of_flags(flags: u32) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.machine == flags as u8)
    }

    /// The GPU with this name, such as `gfx942`.
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }

    /// Whether vector and accumulation registers share one file.
    pub fn is_unified(&self) -> bool {
        matches!(self.generation, Cdna2 | Cdna3 | Cdna4)
    }

    /// Whether a wave's place includes its chiplet.
    pub(crate) fn has_chiplets(&self) -> bool {
        matches!(self.generation, Cdna3 | Cdna4)
    }

    /// The period of the real-time counter: 25 MHz on gfx908 and gfx90a, and 100 MHz since.
    pub fn tick_ns(&self) -> u64 {
        if matches!(self.generation, Cdna1 | Cdna2) { 40 } else { 10 }
    }

    /// How many scalar registers code can name.
    pub(crate) fn sgprs(&self) -> u32 {
        if self.family == Family::Gfx9 { 102 } else { 106 }
    }

    /// How many more scalar registers a wave is given, for VCC and the like.
    pub(crate) fn extra_sgprs(&self) -> u32 {
        if self.family == Family::Gfx9 { 6 } else { 2 }
    }
}
