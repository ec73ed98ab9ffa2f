//! The 64 bytes that tell the GPU how to start a kernel. The fields have the names that LLVM's
//! AMDGPUUsage gives them, under "Kernel Descriptor".

use crate::{Family, Target};

/// Some bits of one 32-bit word of the descriptor.
#[derive(Clone, Copy)]
struct Field {
    word_offset: usize,
    shift: u32,
    width: u32,
}

const fn field(word_offset: usize, shift: u32, width: u32) -> Field {
    Field { word_offset, shift, width }
}

const KERNEL_CODE_ENTRY_BYTE_OFFSET: usize = 16;
const COMPUTE_PGM_RSRC3: usize = 44;
const COMPUTE_PGM_RSRC1: usize = 48;
const COMPUTE_PGM_RSRC2: usize = 52;
/// The upper half of this word says which arguments are preloaded.
const KERNEL_CODE_PROPERTIES: usize = 56;

const GROUP_SEGMENT_FIXED_SIZE: Field = field(0, 0, 32);
const PRIVATE_SEGMENT_FIXED_SIZE: Field = field(4, 0, 32);
const KERNARG_SIZE: Field = field(8, 0, 32);
const ACCUM_OFFSET: Field = field(COMPUTE_PGM_RSRC3, 0, 6);
const GRANULATED_WORKITEM_VGPR_COUNT: Field = field(COMPUTE_PGM_RSRC1, 0, 6);
const GRANULATED_WAVEFRONT_SGPR_COUNT: Field = field(COMPUTE_PGM_RSRC1, 6, 4);
const FLOAT_DENORM_MODE_16_64: Field = field(COMPUTE_PGM_RSRC1, 18, 2);
const ENABLE_DX10_CLAMP: Field = field(COMPUTE_PGM_RSRC1, 21, 1);
const ENABLE_IEEE_MODE: Field = field(COMPUTE_PGM_RSRC1, 23, 1);
const WGP_MODE: Field = field(COMPUTE_PGM_RSRC1, 29, 1);
const MEM_ORDERED: Field = field(COMPUTE_PGM_RSRC1, 30, 1);
const USER_SGPR_COUNT: Field = field(COMPUTE_PGM_RSRC2, 1, 5);
const ENABLE_SGPR_WORKGROUP_ID_X: Field = field(COMPUTE_PGM_RSRC2, 7, 1);
const ENABLE_SGPR_PRIVATE_SEGMENT_BUFFER: Field = field(KERNEL_CODE_PROPERTIES, 0, 1);
const ENABLE_SGPR_DISPATCH_PTR: Field = field(KERNEL_CODE_PROPERTIES, 1, 1);
const ENABLE_SGPR_QUEUE_PTR: Field = field(KERNEL_CODE_PROPERTIES, 2, 1);
const ENABLE_SGPR_KERNARG_SEGMENT_PTR: Field = field(KERNEL_CODE_PROPERTIES, 3, 1);
const ENABLE_WAVEFRONT_SIZE32: Field = field(KERNEL_CODE_PROPERTIES, 10, 1);
const USES_DYNAMIC_STACK: Field = field(KERNEL_CODE_PROPERTIES, 11, 1);
const KERNARG_PRELOAD_SPEC_LENGTH: Field = field(KERNEL_CODE_PROPERTIES, 16, 7);

/// The system SGPRs hold the workgroup's ids and information, and the wave's scratch offset.
const SYSTEM_SGPRS: u32 = 5;

/// A kernel descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor(pub [u8; 64]);

impl Descriptor {
    fn word_of(&self, field: Field) -> u32 {
        u32::from_le_bytes(self.0.as_chunks().0[field.word_offset / 4])
    }

    fn get(&self, field: Field) -> u32 {
        (self.word_of(field) >> field.shift) & (u32::MAX >> (32 - field.width))
    }

    /// Sets `field` to `value`, unless it is higher already.
    fn raise(&mut self, field: Field, value: u32) {
        let word = self.word_of(field) + (value.saturating_sub(self.get(field)) << field.shift);
        self.0.as_chunks_mut().0[field.word_offset / 4] = word.to_le_bytes();
    }

    /// What a compiler gives a kernel whose one argument is a pointer, before its registers and entry.
    pub(crate) fn with_one_pointer(target: &Target, wave_size: u32, lds_bytes: u32) -> Self {
        let (is_rdna, has_float_modes) =
            (target.family != Family::Gfx9, target.family != Family::Gfx12);
        // Some RDNA3 GPUs start a wave wrongly unless it has 16 input SGPRs, so LLVM pads them.
        let user_sgprs = if target.family == Family::Gfx11 { 15 } else { 2 };
        let mut descriptor = Self([0; 64]);
        for (field, value) in [
            (GROUP_SEGMENT_FIXED_SIZE, lds_bytes),
            (KERNARG_SIZE, 8),
            (FLOAT_DENORM_MODE_16_64, 3),
            (ENABLE_DX10_CLAMP, has_float_modes.into()),
            (ENABLE_IEEE_MODE, has_float_modes.into()),
            (WGP_MODE, is_rdna.into()),
            (MEM_ORDERED, is_rdna.into()),
            (USER_SGPR_COUNT, user_sgprs),
            (ENABLE_SGPR_WORKGROUP_ID_X, 1),
            (ENABLE_SGPR_KERNARG_SEGMENT_PTR, 1),
            (ENABLE_WAVEFRONT_SIZE32, (wave_size == 32).into()),
        ] {
            descriptor.raise(field, value);
        }
        descriptor
    }

    /// The LDS of each workgroup, apart from what a launch adds.
    pub fn lds_bytes(&self) -> u32 {
        self.get(GROUP_SEGMENT_FIXED_SIZE)
    }

    /// The private memory of each lane.
    pub fn scratch_bytes(&self) -> u32 {
        self.get(PRIVATE_SEGMENT_FIXED_SIZE)
    }

    /// The size of the kernel's arguments, or 0 if it is not stated.
    pub fn kernarg_bytes(&self) -> u32 {
        self.get(KERNARG_SIZE)
    }

    /// Whether [`Self::scratch_bytes`] is only a lower bound.
    pub fn has_dynamic_stack(&self) -> bool {
        self.get(USES_DYNAMIC_STACK) == 1
    }

    /// How many words of the kernel's arguments arrive in registers.
    pub fn preloaded_words(&self) -> u32 {
        self.get(KERNARG_PRELOAD_SPEC_LENGTH)
    }

    /// The distance in bytes from the descriptor to the first instruction.
    pub fn entry_offset(&self) -> i64 {
        i64::from_le_bytes(self.0.as_chunks().0[KERNEL_CODE_ENTRY_BYTE_OFFSET / 8])
    }

    pub(crate) fn set_entry_offset(&mut self, offset: i64) {
        self.0.as_chunks_mut().0[KERNEL_CODE_ENTRY_BYTE_OFFSET / 8] = offset.to_le_bytes();
    }

    /// How many lanes a wave has.
    pub fn wave_size(&self) -> u32 {
        if self.get(ENABLE_WAVEFRONT_SIZE32) == 1 { 32 } else { 64 }
    }

    /// How many scalar registers the launch sets.
    pub fn user_sgprs(&self) -> u32 {
        self.get(USER_SGPR_COUNT)
    }

    /// The first of the two scalar registers that arrive with the address of the arguments, if any do.
    pub(crate) fn kernarg_sgprs(&self) -> Option<u32> {
        let pointers = self.get(ENABLE_SGPR_DISPATCH_PTR) + self.get(ENABLE_SGPR_QUEUE_PTR);
        let first = 4 * self.get(ENABLE_SGPR_PRIVATE_SEGMENT_BUFFER) + 2 * pointers;
        (self.get(ENABLE_SGPR_KERNARG_SEGMENT_PTR) == 1).then_some(first)
    }

    /// No scalar register from this one up holds anything at the kernel's entry.
    pub(crate) fn input_sgprs(&self) -> u32 {
        self.user_sgprs() + SYSTEM_SGPRS
    }

    /// How many SIMDs one workgroup's waves can be spread over.
    pub(crate) fn simds(&self, target: &Target) -> u32 {
        if target.family == Family::Gfx9 || self.get(WGP_MODE) == 1 { 4 } else { 2 }
    }

    fn vgpr_granule(&self, target: &Target) -> u32 {
        if target.is_unified() || self.wave_size() == 32 { 8 } else { 4 }
    }

    /// The vector registers of a lane, with the accumulation ones if they share a file.
    pub fn allocated_vgprs(&self, target: &Target) -> u32 {
        (self.get(GRANULATED_WORKITEM_VGPR_COUNT) + 1) * self.vgpr_granule(target)
    }

    /// How many of the allocated registers can be named as `v`.
    pub fn plain_vgprs(&self, target: &Target) -> u32 {
        let all = self.allocated_vgprs(target);
        if target.is_unified() { all.min(4 * (self.get(ACCUM_OFFSET) + 1)) } else { all }
    }

    /// The scalar registers of a wave, with VCC and the like. RDNA always has them all.
    pub fn allocated_sgprs(&self, target: &Target) -> u32 {
        match target.family {
            Family::Gfx9 => 8 * (self.get(GRANULATED_WAVEFRONT_SGPR_COUNT) + 1),
            _ => target.sgprs() + target.extra_sgprs(),
        }
    }

    /// A copy with room for these registers, each count 256 at most. Nothing is lowered.
    pub(crate) fn with_room(mut self, target: &Target, sgprs: u32, vgprs: u32, agprs: u32) -> Self {
        if target.family == Family::Gfx9 && sgprs > 0 {
            self.raise(
                GRANULATED_WAVEFRONT_SGPR_COUNT,
                (sgprs + target.extra_sgprs()).div_ceil(8) - 1,
            );
        }
        if vgprs > self.plain_vgprs(target) {
            let mut all = vgprs;
            if target.is_unified() {
                self.raise(ACCUM_OFFSET, vgprs.div_ceil(4) - 1);
                all = 4 * (self.get(ACCUM_OFFSET) + 1) + agprs;
            }
            self.raise(GRANULATED_WORKITEM_VGPR_COUNT, all.div_ceil(self.vgpr_granule(target)) - 1);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_registers_change_only_the_bits_that_the_assembler_changes() {
        let descriptor = |rsrc3: u32, rsrc1: u32| {
            let words = [4096, 48, 24, 0, 0, 0, 0, 0, 0, 0, 0, rsrc3, rsrc1, 0x8a, 0x0003_0808, 0];
            Descriptor(words.map(u32::to_le_bytes).as_flattened().try_into().unwrap())
        };
        // From `llvm-mc`: 20 scalar, 24 vector and 16 accumulation registers, then 40, 32 and 16.
        let small = descriptor(5, 0x00ac_00c4);
        let large = descriptor(7, 0x00ac_0145);
        let gfx942 = Target::named("gfx942").unwrap();
        assert_eq!(small.with_room(gfx942, 40, 32, 16), large);
        assert_eq!(large.with_room(gfx942, 20, 24, 16), large);
    }
}
