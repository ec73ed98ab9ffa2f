//! One instruction: its length, and where it leads.

use super::registers::LITERAL;
use super::tables::{Bits, Form, Opcode, Tables};
use super::{Class, Role};
use crate::{CodeAddress, Family, Generation, Target};

/// Values of a first source that say that the real one is in a word that follows.
pub(super) const SDWA: u32 = 249;
const DPP: u32 = 250;
const DPP8: [u32; 2] = [233, 234];
/// On gfx950, two words of scales come before a matrix instruction and are part of it.
const SCALES: u32 = 0xd3ac;

pub(super) const SHORT_SOURCE: Bits = Bits::new(8, 0);
pub(super) const LONG_SOURCES: [Bits; 3] =
    [Bits::new(40, 32), Bits::new(49, 41), Bits::new(58, 50)];

/// An instruction at its place.
#[derive(Clone, Copy, Debug)]
pub struct Instruction<'a> {
    /// Where it is.
    pub address: CodeAddress,
    /// All of it.
    pub words: &'a [[u8; 4]],
    pub(crate) opcode: &'static Opcode,
}

pub(super) fn bits_of(words: &[[u8; 4]]) -> u128 {
    words
        .iter()
        .take(4)
        .rev()
        .fold(0, |bits, word| bits << 32 | u128::from(u32::from_le_bytes(*word)))
}

pub(super) fn is_extended(source: u32, family: Family) -> bool {
    source == DPP
        || source == SDWA && family <= Family::Gfx10
        || DPP8.contains(&source) && family >= Family::Gfx10
}

/// Beyond those of its encoding.
fn more_words(opcode: &Opcode, bits: u128) -> usize {
    let (family, fields) = (opcode.family, opcode.encoding.fields.iter().zip(&opcode.operands));
    let mut sources = fields
        .filter(|(field, (_, count))| !field.is_destination && *count > 0 && field.bits.width >= 8);
    let is_literal = |field: Bits| field.of(bits) == LITERAL;
    let has_more = match opcode.encoding.form {
        _ if opcode.meaning.has_constant => true,
        Form::Scalar => sources.any(|(field, _)| is_literal(field.bits)),
        Form::Short => is_literal(SHORT_SOURCE) || is_extended(SHORT_SOURCE.of(bits), family),
        Form::Long if family >= Family::Gfx10 => {
            LONG_SOURCES.into_iter().any(is_literal)
                || family >= Family::Gfx11 && is_extended(LONG_SOURCES[0].of(bits), family)
        }
        Form::Dual => {
            let carries_constant = |half: Bits| matches!(half.of(bits), 1 | 2);
            [SHORT_SOURCE, LONG_SOURCES[0]].into_iter().any(is_literal)
                || [Bits::new(25, 22), Bits::new(21, 17)].into_iter().any(carries_constant)
        }
        Form::Image if family == Family::Gfx10 => return Bits::new(2, 1).of(bits) as usize,
        Form::Image => family == Family::Gfx11 && bits & 1 == 1,
        _ => false,
    };
    has_more.into()
}

impl<'a> Instruction<'a> {
    /// The one that `words` begin with, if it is whole and known.
    #[inline]
    pub fn decode(target: &Target, address: CodeAddress, words: &'a [[u8; 4]]) -> Option<Self> {
        let first = u32::from_le_bytes(*words.first()?);
        let scales =
            if first >> 16 == SCALES && target.generation == Generation::Cdna4 { 2 } else { 0 };
        let after_scales = words.get(scales..)?;
        let opcode = Tables::of(target).opcode(u32::from_le_bytes(*after_scales.first()?))?;
        let length = scales + opcode.encoding.words + more_words(opcode, bits_of(after_scales));
        Some(Self { address, words: words.get(..length)?, opcode })
    }

    /// The words of scales, if it has them, and its own.
    pub(super) fn parts(&self) -> (&[[u8; 4]], &[[u8; 4]]) {
        self.words.split_at(if self.words.len() == 4 && self.opcode.family == Family::Gfx9 {
            2
        } else {
            0
        })
    }

    pub(crate) fn bits(&self) -> u128 {
        bits_of(self.parts().1)
    }

    /// The value of one of its encoding's fields.
    pub(crate) fn field(&self, name: &str) -> Option<u32> {
        self.opcode.encoding.field(name).map(|field| field.bits.of(self.bits()) * field.scale)
    }

    /// As LLVM spells it, less any suffix for its encoding. Of two issued together, it is the first's.
    pub fn mnemonic(&self) -> &'static str {
        self.opcode.mnemonic
    }

    /// What it means for the flow of control.
    pub fn role(&self) -> Role {
        self.opcode.meaning.role
    }

    /// The unit that executes it.
    pub fn class(&self) -> Class {
        self.opcode.meaning.class
    }

    /// The address after it.
    pub fn end(&self) -> CodeAddress {
        self.address.plus(4 * self.words.len() as i64)
    }

    /// The low 16 bits, where a branch, a clause or a message has its operand.
    pub(crate) fn immediate(&self) -> i16 {
        self.bits() as i16
    }

    /// Where it branches or calls to, if it says so itself.
    pub fn target(&self) -> Option<CodeAddress> {
        matches!(self.role(), Role::Jump | Role::Branch | Role::Call)
            .then(|| self.end().plus(4 * i64::from(self.immediate())))
    }
}
