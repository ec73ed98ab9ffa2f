//! MFMA and WMMA instructions.

use super::operands::FIRST_VGPR;
use super::{Decoded, Decoder, refuse_if, unimplemented};
use crate::executor::instruction::{Matrix, Operand, Operation};
use crate::executor::registers::FIRST_AGPR;
use crate::executor::semantics::matrix::{Element, Shape};
use crate::executor::{Isa, field, is_set};

impl Decoder {
    pub fn matrix(&mut self, name: &str) -> Decoded<Operation> {
        let [word, operands, _] = self.words;
        let mut shape = Shape::named(name, self.isa, self.lanes).ok_or_else(unimplemented)?;
        let is_agpr = if self.isa.is_cdna() {
            refuse_if(field(word, 8, 7) | field(operands, 29, 3) != 0, "cbsz, abid or blgp")?;
            [
                is_set(operands, 27),
                is_set(operands, 28),
                is_set(word, 15) || self.isa == Isa::Gfx908,
            ]
        } else {
            self.apply_wmma_modifiers(&mut shape)?;
            [false; 3]
        };
        let files = is_agpr.map(|is_agpr| u32::from(is_agpr) * FIRST_AGPR);
        let codes = [0, 9, 18].map(|first_bit| field(operands, first_bit, 9));
        let mut registers = |at: usize, words| match codes[at].checked_sub(FIRST_VGPR) {
            Some(number) => self.vector_source(files[at] + number, words),
            None => Err(format!("unsupported operand {}", codes[at])),
        };
        let factors = [registers(0, shape.input_words())?, registers(1, shape.input_words())?];
        let addend = match codes[2] {
            128 => Operand::Constant(0),
            129..=248 if shape.output.bits() >= 32 => self.source(codes[2], shape.output.kind())?,
            _ => registers(2, shape.output_words())?,
        };
        let result = self.vector_result(files[2] + field(word, 0, 8), shape.output_words())?;
        Ok(Operation::Matrix(Box::new(Matrix { shape, factors, addend, result })))
    }

    fn apply_wmma_modifiers(&self, shape: &mut Shape) -> Decoded<()> {
        let [word, operands, _] = self.words;
        let (mut op_sel, mut neg_lo) = (field(word, 11, 3), field(operands, 29, 3));
        // For bytes, `neg_lo` says which factors are signed.
        for (at, input) in shape.inputs.iter_mut().enumerate() {
            if *input == Element::U8 && is_set(neg_lo, at as u32) {
                *input = Element::I8;
                neg_lo ^= 1 << at;
            }
        }
        if self.isa == Isa::Gfx1100 && shape.output.bits() == 16 && op_sel == 4 {
            (shape.output_bit, op_sel) = (16, 0);
        }
        refuse_if(self.isa == Isa::Gfx1201 && self.lanes == 64, "wave64 on WMMA")?;
        refuse_if(op_sel != 0, "op_sel")?;
        refuse_if(neg_lo | field(word, 8, 3) != 0, "neg")?;
        refuse_if(is_set(word, 15), "clamp")
    }
}
