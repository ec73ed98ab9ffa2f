//! What a stochastic sample says of its wave, on gfx942 and gfx950.

use latchprof_run::tables::ISSUED;
use latchprof_wire::RawPcSample;

const IS_VALID: u32 = 1;
const HAS_ISSUED: u32 = 1 << 1;
const HAS_ERROR: u32 = 1 << 26;
const TYPE_SHIFT: u32 = 3;
const REASON_SHIFT: u32 = 7;

/// rocprofiler-sdk's names, in the order of the hardware's numbers.
const REASONS: [&str; 8] = [
    "no_instruction_available",
    "alu_dependency",
    "waitcnt",
    "internal_instruction",
    "barrier_wait",
    "arbiter_not_win",
    "arbiter_win_ex_stall",
    "other_wait",
];

/// rocprofiler-sdk's names for what a wave issued, in the order of the hardware's numbers.
const TYPES: [&str; 14] = [
    "valu",
    "matrix",
    "scalar",
    "tex",
    "lds",
    "flat",
    "export",
    "message",
    "barrier",
    "branch_not_taken",
    "branch_taken",
    "jump",
    "other",
    "no_inst",
];

pub fn instruction_type(sample: &RawPcSample) -> Option<&'static str> {
    TYPES.get((sample.snapshot >> TYPE_SHIFT & 0xf) as usize).copied()
}

/// The wave's state, or `None` if the hardware says that the sample is not valid.
pub fn state(sample: &RawPcSample) -> Option<&'static str> {
    if sample.snapshot & (IS_VALID | HAS_ERROR) != IS_VALID {
        None
    } else if sample.snapshot & HAS_ISSUED != 0 {
        Some(ISSUED)
    } else {
        Some(REASONS[(sample.snapshot >> REASON_SHIFT) as usize % REASONS.len()])
    }
}

/// The address of the instruction. gfx950 may give that of the second half of a scaled matrix one.
pub fn pc(sample: &RawPcSample) -> u64 {
    sample.pc.wrapping_sub(8 * u64::from(sample.is_mid_macro))
}
