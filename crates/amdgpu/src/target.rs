//! The GPUs that code is compiled for.

/// GPUs that share their instructions' encodings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs)]
pub enum Family {
    Gfx9,
    Gfx10,
    Gfx11,
    Gfx12,
}

/// A GPU whose instructions we know.
#[derive(Debug, PartialEq, Eq)]
pub struct Target {
    /// As the compiler spells it.
    pub name: &'static str,
    /// Its encodings.
    pub family: Family,
    /// The low byte of a code object's `e_flags`.
    machine: u8,
    /// Its letter in the table of opcodes.
    pub(crate) letter: u8,
    /// In a SIMD, for waves of 64.
    pub(crate) vgprs: u32,
    /// They are handed out so many at a time.
    pub(crate) vgpr_step: u32,
    pub(crate) most_waves: u32,
    /// For four SIMDs.
    pub(crate) lds_kib: u32,
}

const fn cdna(name: &'static str, machine: u8, letter: u8, lds_kib: u32) -> Target {
    let (vgprs, vgpr_step, most_waves) = if letter == b'a' { (256, 4, 10) } else { (512, 8, 8) };
    Target { name, family: Family::Gfx9, machine, letter, vgprs, vgpr_step, most_waves, lds_kib }
}

const fn rdna(name: &'static str, machine: u8, family: Family, vgprs: u32) -> Target {
    let letter = b'd' + family as u8;
    Target {
        name,
        family,
        machine,
        letter,
        vgprs,
        vgpr_step: vgprs / 64,
        most_waves: 16,
        lds_kib: 128,
    }
}

static TARGETS: &[Target] = &[
    cdna("gfx908", 0x30, b'a', 64),
    cdna("gfx90a", 0x3f, b'b', 64),
    cdna("gfx940", 0x40, b'c', 64),
    cdna("gfx941", 0x4b, b'c', 64),
    cdna("gfx942", 0x4c, b'c', 64),
    cdna("gfx950", 0x4f, b'd', 160),
    cdna("gfx9-4-generic", 0x5f, b'c', 64),
    rdna("gfx1030", 0x36, Family::Gfx10, 512),
    rdna("gfx1031", 0x37, Family::Gfx10, 512),
    rdna("gfx1032", 0x38, Family::Gfx10, 512),
    rdna("gfx1033", 0x39, Family::Gfx10, 512),
    rdna("gfx1034", 0x3e, Family::Gfx10, 512),
    rdna("gfx1035", 0x3d, Family::Gfx10, 512),
    rdna("gfx1036", 0x45, Family::Gfx10, 512),
    rdna("gfx10-3-generic", 0x53, Family::Gfx10, 512),
    rdna("gfx1100", 0x41, Family::Gfx11, 768),
    rdna("gfx1101", 0x46, Family::Gfx11, 768),
    rdna("gfx1102", 0x47, Family::Gfx11, 512),
    rdna("gfx1103", 0x44, Family::Gfx11, 512),
    rdna("gfx1150", 0x43, Family::Gfx11, 512),
    rdna("gfx1151", 0x4a, Family::Gfx11, 768),
    rdna("gfx1152", 0x55, Family::Gfx11, 512),
    rdna("gfx1153", 0x58, Family::Gfx11, 512),
    rdna("gfx11-generic", 0x54, Family::Gfx11, 512),
    rdna("gfx1200", 0x48, Family::Gfx12, 768),
    rdna("gfx1201", 0x4e, Family::Gfx12, 768),
    rdna("gfx12-generic", 0x59, Family::Gfx12, 768),
];

impl Target {
    /// By a code object's `e_flags`.
    pub fn of_flags(flags: u32) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.machine == flags as u8)
    }

    /// By its name.
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }

    /// Whether vector and accumulation registers share one file.
    pub fn is_unified(&self) -> bool {
        self.family == Family::Gfx9 && self.letter != b'a'
    }

    /// Whether a wave's place includes its chiplet.
    pub(crate) fn has_chiplets(&self) -> bool {
        matches!(self.letter, b'c' | b'd')
    }

    /// The period of the real-time counter: 25 MHz on gfx908 and gfx90a, and 100 MHz since.
    pub(crate) fn tick_ns(&self) -> u64 {
        if matches!(self.letter, b'a' | b'b') { 40 } else { 10 }
    }

    /// How many scalar registers code can name.
    pub(crate) fn sgprs(&self) -> u32 {
        if self.family == Family::Gfx9 { 102 } else { 106 }
    }

    /// Those that are allocated along with them, for VCC and the like.
    pub(crate) fn extra_sgprs(&self) -> u32 {
        if self.family == Family::Gfx9 { 6 } else { 2 }
    }
}
