//! One numbering for all registers: the scalar operand codes, then the VGPRs, then the AGPRs.

pub const VCC: u32 = 106;
/// The registers in which gfx1201 tells a wave where it is.
pub const TTMP7: u32 = 115;
pub const TTMP8: u32 = 116;
pub const TTMP9: u32 = 117;
/// Its code on CDNA. The decoder gives RDNA's the same number.
pub const M0: u32 = 124;
pub const EXEC: u32 = 126;
pub const SCALARS: usize = 128;
/// Counted from the first VGPR.
pub const FIRST_AGPR: u32 = 256;
pub const VECTORS: usize = 512;

/// Consecutive registers of one file.
#[derive(Clone, Copy, Default)]
pub struct Span {
    first: u16,
    count: u16,
}

impl Span {
    pub fn scalar(first: u32, count: u32) -> Self {
        Self { first: first as u16, count: count as u16 }
    }

    pub fn vector(first: u32, count: u32) -> Self {
        Self::scalar(SCALARS as u32 + first, count)
    }
}

#[derive(Clone, Copy, Default)]
pub struct RegisterSet([u64; (SCALARS + VECTORS) / 64]);

impl RegisterSet {
    /// VCC, M0 and EXEC, which every wave has.
    pub const SPECIAL: Self =
        Self([0, 3 << (VCC - 64) | 1 << (M0 - 64) | 3 << (EXEC - 64), 0, 0, 0, 0, 0, 0, 0, 0]);

    pub fn insert(&mut self, span: Span) {
        let (mut first, end) = (usize::from(span.first), usize::from(span.first + span.count));
        while first < end {
            let count = (end - first).min(64 - first % 64);
            self.0[first / 64] |= u64::MAX >> (64 - count) << (first % 64);
            first += count;
        }
    }

    pub fn meets(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).fold(0, |common, (a, b)| common | a & b) != 0
    }

    pub fn complement(&self) -> Self {
        Self(self.0.map(|word| !word))
    }

    /// The name of the first register that is in both sets.
    pub fn first_common(&self, other: &Self) -> Option<String> {
        let common = self.0.iter().zip(&other.0).map(|(a, b)| a & b);
        let (index, word) = common.enumerate().find(|&(_, word)| word != 0)?;
        let number = index as u32 * 64 + word.trailing_zeros();
        Some(match number.checked_sub(SCALARS as u32) {
            Some(vector @ FIRST_AGPR..) => format!("a{}", vector - FIRST_AGPR),
            Some(vector) => format!("v{vector}"),
            None if number >= EXEC => "exec".to_owned(),
            None if number == M0 => "m0".to_owned(),
            None if number >= TTMP7 => format!("ttmp{}", number - TTMP7 + 7),
            None if number >= VCC => "vcc".to_owned(),
            None => format!("s{number}"),
        })
    }
}
