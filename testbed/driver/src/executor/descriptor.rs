//! The kernel descriptor: where a kernel starts, and what it is given.

use super::registers::{FIRST_AGPR, RegisterSet, Span, TTMP7};
use super::{Isa, field, is_set};
use crate::address_space::View;

/// VCC, XNACK_MASK and FLAT_SCRATCH come out of a wave's allocation on gfx942.
const RESERVED_SGPRS: u32 = 6;
/// Before gfx942, a kernel with no scratch need not allocate FLAT_SCRATCH.
const RESERVED_SGPRS_WITHOUT_SCRATCH: u32 = 4;
/// Round to nearest, and keep denormals.
const IEEE_FLOAT_MODE: u32 = 0xf0;
/// The bit of `COMPUTE_PGM_RSRC1` with which a half that overflows stays finite.
const FP16_OVFL: u32 = 26;

pub struct Descriptor {
    pub isa: Isa,
    pub address: u64,
    pub entry: u64,
    pub lanes: usize,
    pub sgprs: u32,
    pub vgprs: u32,
    pub agprs: u32,
    pub lds_bytes: u32,
    pub scratch_bytes: u32,
    pub has_scratch: bool,
    pub has_ieee_floats: bool,
    /// How many SIMDs the waves of a workgroup are spread over.
    pub simds: u32,
    /// A bit for each of the seven inputs that can be asked for in user SGPRs.
    pub user_inputs: u32,
    pub user_sgprs: usize,
    pub wants_group_id: [bool; 3],
    pub item_id_dimensions: usize,
    /// Words of the arguments that arrive in SGPRs.
    pub preloaded: std::ops::Range<u64>,
}

impl Descriptor {
    pub fn read(isa: Isa, address: u64, memory: &mut View) -> Result<Self, String> {
        let bytes = memory.read::<64>(address)?;
        let word = |at: usize| u32::from_le_bytes(bytes.as_chunks().0[at / 4]);
        let (rsrc3, rsrc1, rsrc2, properties) = (word(44), word(48), word(52), word(56));
        let entry = address.wrapping_add(u64::from(word(16)) | u64::from(word(20)) << 32);
        let lanes = if is_set(properties, 10) { 32 } else { 64 };
        let vgpr_blocks = field(rsrc1, 0, 6) + 1;
        let reserved = if isa.has_architected_scratch() {
            RESERVED_SGPRS
        } else {
            RESERVED_SGPRS_WITHOUT_SCRATCH
        };
        let cdna_sgprs = ((field(rsrc1, 6, 4) + 1) * 8 - reserved).min(102);
        let (sgprs, vgprs, all_vgprs) = match isa {
            // gfx908 has a file of AGPRs, and gives a wave as many of them as of VGPRs.
            Isa::Gfx908 => (cdna_sgprs, vgpr_blocks * 4, vgpr_blocks * 8),
            Isa::Gfx90a | Isa::Gfx942 | Isa::Gfx950 => {
                (cdna_sgprs, (field(rsrc3, 0, 6) + 1) * 4, vgpr_blocks * 8)
            }
            Isa::Gfx1100 | Isa::Gfx1201 => {
                let vgprs = vgpr_blocks * if lanes == 32 { 8 } else { 4 };
                (106, vgprs, vgprs)
            }
        };
        let preload_start = u64::from(field(properties, 23, 9));
        let preloaded = preload_start..preload_start + u64::from(field(properties, 16, 7));
        let problems = [
            (!entry.is_multiple_of(256), "the entry is not aligned to 256 bytes"),
            (vgprs > all_vgprs, "accum_offset is beyond the VGPR allocation"),
            (vgprs > 256, "more than 256 VGPRs are allocated"),
            (isa.is_cdna() && lanes == 32, "CDNA has no wave32"),
            (
                is_set(rsrc2, 0) && !isa.has_architected_scratch(),
                "scratch is not implemented before gfx942",
            ),
            (!isa.is_cdna() && !preloaded.is_empty(), "RDNA has no kernarg preload"),
            (is_set(rsrc2, 10), "the workgroup info SGPR is not implemented"),
        ];
        if let Some((_, problem)) = problems.iter().find(|(applies, _)| *applies) {
            return Err(format!("bad kernel descriptor: {problem}"));
        }
        Ok(Self {
            isa,
            address,
            entry,
            lanes,
            sgprs,
            vgprs,
            agprs: (all_vgprs - vgprs).min(256),
            lds_bytes: word(0),
            scratch_bytes: word(4),
            has_scratch: is_set(rsrc2, 0),
            has_ieee_floats: field(rsrc1, 12, 8) == IEEE_FLOAT_MODE && !is_set(rsrc1, FP16_OVFL),
            simds: if !isa.is_cdna() && !is_set(rsrc1, 29) { 2 } else { 4 },
            user_inputs: field(properties, 0, 7),
            user_sgprs: field(rsrc2, 1, 5) as usize,
            wants_group_id: [7, 8, 9].map(|bit| is_set(rsrc2, bit)),
            item_id_dimensions: field(rsrc2, 11, 2) as usize + 1,
            preloaded,
        })
    }

    /// The registers that the kernel may name.
    pub fn allocation(&self) -> RegisterSet {
        let mut set = RegisterSet::SPECIAL;
        set.insert(Span::scalar(0, self.sgprs));
        set.insert(Span::vector(0, self.vgprs));
        set.insert(Span::vector(FIRST_AGPR, self.agprs));
        if self.isa == Isa::Gfx1201 {
            set.insert(Span::scalar(TTMP7, 3));
        }
        set
    }

    /// How many waves like this one the vector registers of a SIMD can hold.
    pub fn waves_per_simd(&self) -> u32 {
        match (self.isa, self.lanes) {
            (Isa::Gfx1100 | Isa::Gfx1201, 32) => 1536 / self.vgprs.next_multiple_of(24),
            (Isa::Gfx1100 | Isa::Gfx1201, _) => 768 / self.vgprs.next_multiple_of(12),
            _ => 512 / (self.vgprs + self.agprs),
        }
    }
}
