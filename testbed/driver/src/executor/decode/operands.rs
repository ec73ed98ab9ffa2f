//! Operand codes: registers, inline constants and literals.

use super::opcodes::Encoding;
use super::{Decoded, Decoder};
use crate::executor::Isa;
use crate::executor::instruction::Operand;
use crate::executor::registers::{EXEC, FIRST_AGPR, M0, TTMP7, TTMP9, VCC};
use crate::executor::semantics::Kind;
use crate::executor::semantics::half::F16;
use crate::kfd::topology::{LDS_APERTURE, SCRATCH_APERTURE};

pub const LITERAL: u32 = 255;
pub const FIRST_VGPR: u32 = 256;
const INLINE_FLOATS: [f64; 9] =
    [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, f64::from_bits(0x3fc4_5f30_6dc9_c882)];

impl Decoder {
    pub fn source(&mut self, code: u32, kind: Kind) -> Decoded<Operand> {
        let is_wide = kind.words() == 2;
        let value = match code {
            _ if kind == Kind::Absent => return Ok(Operand::Null),
            0..128 => return self.scalar_source(code, kind.words()),
            FIRST_VGPR.. => return self.vector_source(code - FIRST_VGPR, kind.words()),
            128..=192 => u64::from(code - 128),
            193..=208 => (192 - i64::from(code)) as u64,
            235 if is_wide => LDS_APERTURE,
            237 if is_wide => SCRATCH_APERTURE,
            240..=248 if is_wide => INLINE_FLOATS[code as usize - 240].to_bits(),
            240..=248 if kind == Kind::Float16 => {
                F16::nearest(INLINE_FLOATS[code as usize - 240]).0.into()
            }
            240..=248 if kind != Kind::Bits16 && kind != Kind::Packed => {
                (INLINE_FLOATS[code as usize - 240] as f32).to_bits().into()
            }
            LITERAL => self.literal(kind)?,
            _ => return Err(format!("unsupported operand {code}")),
        };
        Ok(Operand::Constant(if is_wide { value } else { value & u64::from(u32::MAX) }))
    }

    pub fn scalar_source(&mut self, code: u32, count: u32) -> Decoded<Operand> {
        self.scalar_result(code, count).inspect(|operand| self.reads.insert(operand.span()))
    }

    pub fn vector_source(&mut self, number: u32, count: u32) -> Decoded<Operand> {
        self.vector_result(number, count).inspect(|operand| self.reads.insert(operand.span()))
    }

    pub fn scalar_result(&mut self, code: u32, count: u32) -> Decoded<Operand> {
        let sgprs = if self.isa.is_cdna() { 102 } else { 106 };
        let first = match (self.isa, code, count) {
            (_, _, 0) | (Isa::Gfx1100 | Isa::Gfx1201, 124, _) => return Ok(Operand::Null),
            (_, 124, 1) | (Isa::Gfx1100 | Isa::Gfx1201, 125, 1) => M0,
            (Isa::Gfx1201, TTMP7..=TTMP9, 1) => code,
            (_, VCC | EXEC, 1 | 2) | (_, 107 | 127, 1) => code,
            _ if code + count > sgprs => return Err(format!("unsupported operand {code}")),
            _ if !code.is_multiple_of(count.next_power_of_two().min(4)) => {
                return Err(format!("s{code} is misaligned"));
            }
            _ => code,
        };
        Ok(self.note(Operand::Scalar { first, count }))
    }

    /// `first` counts on into the AGPRs.
    pub fn vector_result(&mut self, first: u32, count: u32) -> Decoded<Operand> {
        let number = first % FIRST_AGPR;
        match count {
            0 => Ok(Operand::Null),
            _ if number + count > FIRST_AGPR => Err(format!("v{number} starts too long a tuple")),
            2.. if self.isa.is_cdna() && self.isa != Isa::Gfx908 && number % 2 == 1 => {
                Err(format!("v{number} is misaligned"))
            }
            _ => Ok(self.note(Operand::Vector { first, count })),
        }
    }

    /// How many registers hold a bit for each lane.
    pub fn mask_words(&self) -> u32 {
        self.lanes as u32 / 32
    }

    fn note(&mut self, operand: Operand) -> Operand {
        self.named.insert(operand.span());
        operand
    }

    fn literal(&mut self, kind: Kind) -> Decoded<u64> {
        use Encoding::*;
        let has_room = !self.isa.is_cdna() && matches!(self.encoding, Vop3 | Vop3p | Vopd);
        if self.fixed_length > 1 + usize::from(has_room) {
            return Err("this encoding takes no literal".to_owned());
        }
        self.has_literal = true;
        let word = self.words[self.fixed_length];
        Ok(match kind {
            Kind::Float64 => u64::from(word) << 32,
            Kind::Signed64 => word as i32 as u64,
            _ => word.into(),
        })
    }
}
