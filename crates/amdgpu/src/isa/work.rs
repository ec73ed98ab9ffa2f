//! The arithmetic that an instruction does and the bytes that it requests, going by its mnemonic.

use super::access::bytes_in;
use super::tables::Form;
use super::{Class, Instruction, Space};
use crate::Family;

/// An amount of work in one execution of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    /// So much for each active lane.
    EachLane(u32),
    /// So much for the wave, whichever lanes are active.
    EachWave(u32),
    /// The instruction does not say, as an image's does not.
    Unknown,
}

impl Amount {
    /// The amount in so many executions, which have so many active `lanes` in all.
    pub fn of(self, executions: u64, lanes: Option<u64>) -> Option<f64> {
        match self {
            Self::EachLane(each) => Some(lanes? as f64 * f64::from(each)),
            Self::EachWave(each) => Some(executions as f64 * f64::from(each)),
            Self::Unknown => None,
        }
    }
}

/// Additions and multiplications of one precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arithmetic {
    /// The type of the factors, like `f32`, `bf16` or `i8`.
    pub precision: &'static str,
    /// How many operations there are. A fused multiply-add is two.
    pub amount: Amount,
}

/// The second instructions of a dual pair, by their opcodes.
const SECOND_HALVES: [&str; 19] = [
    "v_dual_fmac_f32",
    "v_dual_fmaak_f32",
    "v_dual_fmamk_f32",
    "v_dual_mul_f32",
    "v_dual_add_f32",
    "v_dual_sub_f32",
    "v_dual_subrev_f32",
    "v_dual_mul_dx9_zero_f32",
    "v_dual_mov_b32",
    "v_dual_cndmask_b32",
    "v_dual_max_f32",
    "v_dual_min_f32",
    "v_dual_dot2acc_f32_f16",
    "v_dual_dot2acc_f32_bf16",
    "",
    "",
    "v_dual_add_nc_u32",
    "v_dual_lshlrev_b32",
    "v_dual_and_b32",
];
const ONE_OPERATION: [&str; 11] =
    ["add", "sub", "subrev", "mul", "rcp", "rsq", "sqrt", "exp", "log", "sin", "cos"];
const TWO_OPERATIONS: [&str; 9] =
    ["fma", "fmac", "fmaak", "fmamk", "fmas", "mad", "mac", "madak", "madmk"];

/// The precision of the factors, which a mnemonic names last.
fn precision(mnemonic: &str) -> Option<&'static str> {
    const ENDINGS: [(&str, &str); 17] = [
        ("f8f6f4", "f8f6f4"),
        ("xf32", "xf32"),
        ("bf16", "bf16"),
        ("bf16_1k", "bf16"),
        ("f16", "f16"),
        ("f32", "f32"),
        ("f64", "f64"),
        ("fp8", "f8"),
        ("bf8", "f8"),
        ("i16", "i16"),
        ("u16", "i16"),
        ("i8", "i8"),
        ("u8", "i8"),
        ("i4", "i4"),
        ("u4", "i4"),
        ("i32", "i32"),
        ("u32", "i32"),
    ];
    ENDINGS.iter().find(|(ending, _)| mnemonic.ends_with(ending)).map(|&(_, name)| name)
}

/// The arithmetic of any but a matrix instruction.
fn plain_arithmetic(mnemonic: &str) -> Option<Arithmetic> {
    let words = || mnemonic.split('_');
    let has_any = |wanted: &[&str]| words().any(|word| wanted.contains(&word));
    // These convert their operands and their result, and compute in single precision.
    let precision = if mnemonic.contains("_mix") { "f32" } else { precision(mnemonic)? };
    let terms = words().find_map(|word| word.strip_prefix("dot")?.get(..1)?.parse::<u32>().ok());
    let operations = match terms {
        Some(terms) => 2 * terms,
        // Other integer arithmetic is mostly that of addresses.
        None if precision.starts_with('i') || has_any(&["frexp", "cvt"]) => return None,
        None if has_any(&ONE_OPERATION) => 1,
        None if has_any(&TWO_OPERATIONS) => 2,
        None => return None,
    };
    let operations = if has_any(&["pk"]) { 2 * operations } else { operations };
    let is_scalar = mnemonic.starts_with("s_") || mnemonic.starts_with("v_s_");
    let amount = if is_scalar { Amount::EachWave } else { Amount::EachLane };
    Some(Arithmetic { precision, amount: amount(operations) })
}

/// The arithmetic of a matrix instruction whose result has so many `registers`.
fn matrix_arithmetic(mnemonic: &str, registers: u32) -> Option<Arithmetic> {
    let mut sizes = mnemonic.split('_').nth(3)?.split(|letter: char| !letter.is_ascii_digit());
    let mut size = || sizes.next()?.parse::<u32>().ok();
    let (m, n, k, precision) = (size()?, size()?, size()?, precision(mnemonic)?);
    // An MFMA multiplies as many pairs of matrices as fill its result.
    let results = 64 * registers / if precision == "f64" { 2 } else { 1 };
    let blocks = if mnemonic.starts_with("v_mfma") { results / (m * n) } else { 1 };
    Some(Arithmetic { precision, amount: Amount::EachWave(2 * m * n * k * blocks) })
}

impl Instruction<'_> {
    /// Its mnemonic, and then that of the instruction that is issued together with it, if one is.
    pub fn mnemonics(&self) -> impl Iterator<Item = &'static str> + use<> {
        let is_dual = self.opcode.encoding.form == Form::Dual;
        let second = SECOND_HALVES.get(self.opcode.number as usize % 32).filter(|_| is_dual);
        let second = second.map(|&second| match (second, self.opcode.family) {
            ("v_dual_max_f32", Family::Gfx12) => "v_dual_max_num_f32",
            ("v_dual_min_f32", Family::Gfx12) => "v_dual_min_num_f32",
            _ => second,
        });
        [self.mnemonic()].into_iter().chain(second)
    }

    /// Its floating-point operations, and those of its dot and matrix products of integers.
    pub fn arithmetic(&self) -> impl Iterator<Item = Arithmetic> + use<> {
        let opcode = self.opcode;
        self.mnemonics().filter_map(move |mnemonic| match opcode.meaning.class {
            Class::Matrix => matrix_arithmetic(mnemonic, opcode.operands.first()?.1),
            _ => plain_arithmetic(mnemonic),
        })
    }

    /// The bytes that it requests, of LDS if that is its [`Class`] and otherwise of memory.
    pub fn bytes(&self) -> Option<Amount> {
        let (form, mnemonic) = (self.opcode.encoding.form, self.mnemonic());
        let has = |parts: &[&str]| parts.iter().any(|part| mnemonic.contains(part));
        if form == Form::Image || mnemonic.ends_with("_block") {
            return Some(Amount::Unknown);
        } else if form == Form::Smem {
            let bytes = Amount::EachWave(bytes_in(mnemonic));
            return has(&["load", "store", "atomic"]).then_some(bytes);
        } else if form == Form::Scratch || has(&["addtid"]) {
            return Some(Amount::EachLane(bytes_in(mnemonic)));
        }
        let access = self.access()?;
        let has_halves = access.space == Space::Buffer && has(&["format"]) && has(&["d16"]);
        let bytes = access.bytes * access.offsets.len() as u32;
        Some(Amount::EachLane(if has_halves { bytes / 2 } else { bytes }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::isa::tables::Tables;
    use crate::{CodeAddress, Target};

    /// Each figure is 2 M N K for each block. From gfx942 on, a mnemonic says how many it has.
    #[test]
    fn matrix_instructions_have_all_their_blocks() {
        for (gpu, mnemonic, precision, operations) in [
            ("gfx908", "v_mfma_f32_32x32x1f32", "f32", 4096),
            ("gfx90a", "v_mfma_f32_4x4x4bf16_1k", "bf16", 2048),
            ("gfx90a", "v_mfma_f64_4x4x4f64", "f64", 512),
            ("gfx942", "v_mfma_f64_16x16x4_f64", "f64", 2048),
            ("gfx942", "v_mfma_f32_16x16x4_4b_f16", "f16", 8192),
            ("gfx942", "v_mfma_f32_32x32x16_fp8_bf8", "f8", 32768),
            ("gfx942", "v_smfmac_i32_16x16x64_i8", "i8", 32768),
            ("gfx1100", "v_wmma_i32_16x16x16_iu4", "i4", 8192),
        ] {
            let opcode = Tables::of(Target::named(gpu).unwrap()).named(mnemonic);
            let found = Instruction { address: CodeAddress(0), words: &[], opcode }.arithmetic();
            let amount = Amount::EachWave(operations);
            assert_eq!(Vec::from_iter(found), [Arithmetic { precision, amount }], "{mnemonic}");
        }
    }

    #[test]
    fn only_arithmetic_counts() {
        let found = |mnemonic| plain_arithmetic(mnemonic).map(|it| (it.precision, it.amount));
        for (mnemonic, precision, operations) in [
            ("v_pk_fma_f32", "f32", 4),
            ("v_fma_mixlo_f16", "f32", 2),
            ("v_dot2c_f32_bf16", "bf16", 4),
            ("v_dot8_i32_iu4", "i4", 16),
            ("v_rsq_f64", "f64", 1),
            ("global_atomic_pk_add_f16", "f16", 2),
        ] {
            assert_eq!(found(mnemonic), Some((precision, Amount::EachLane(operations))));
        }
        assert_eq!(found("s_fmac_f32"), Some(("f32", Amount::EachWave(2))));
        for mnemonic in ["v_mad_u16", "v_add_u32", "v_max_f32", "v_frexp_exp_i32_f32"] {
            assert_eq!(found(mnemonic), None, "{mnemonic}");
        }
    }

    #[test]
    fn both_halves_of_a_dual_instruction_count() {
        // v_dual_mul_f32 v0, v1, v2 :: v_dual_fmac_f32 v3, v4, v5.
        let words = [0xc8c0_0501_u32, 0x0002_0b04].map(u32::to_le_bytes);
        let target = Target::named("gfx1100").unwrap();
        let dual = Instruction::decode(target, CodeAddress(0), &words).unwrap();
        assert_eq!(Vec::from_iter(dual.mnemonics()), ["v_dual_mul_f32", "v_dual_fmac_f32"]);
        let amounts = Vec::from_iter(dual.arithmetic().map(|it| it.amount));
        assert_eq!(amounts, [1, 2].map(Amount::EachLane));
    }
}
