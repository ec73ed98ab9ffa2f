//! The encoding VOP3P: pairs of values, mixed precision and dot products.

use super::operands::FIRST_VGPR;
use super::vector::{Fields, RESULT_HALF};
use super::{Decoded, Decoder, refuse_if, unimplemented};
use crate::executor::instruction::Operation;
use crate::executor::registers::FIRST_AGPR;
use crate::executor::semantics::{Kind, half, vector};
use crate::executor::{field, is_set};

/// The modifiers for the low and the high result. Each has a bit for each source.
struct Modifiers {
    op_sel: [u32; 2],
    neg: [u32; 2],
}

impl Decoder {
    pub fn packed_vector(&mut self, name: &str) -> Decoded<Operation> {
        let [word, operands, _] = self.words;
        let fields = Fields {
            sources: [0, 9, 18].map(|first_bit| field(operands, first_bit, 9)),
            result: field(word, 0, 8),
            clamps: is_set(word, 15),
            keeps_other_half: true,
            ..Fields::default()
        };
        let modifiers = Modifiers {
            op_sel: [field(word, 11, 3), field(operands, 27, 2) | field(word, 14, 1) << 2],
            neg: [field(operands, 29, 3), field(word, 8, 3)],
        };
        match name {
            "v_accvgpr_read_b32" | "v_accvgpr_write_b32" => {
                let files = if name.contains("read") { [FIRST_AGPR, 0] } else { [0, FIRST_AGPR] };
                let vector = self.move_register(fields.sources[0], files, fields.result)?;
                Ok(Operation::Vector(Box::new(vector)))
            }
            "v_pk_mov_b32" | "v_pk_add_f32" | "v_pk_mul_f32" | "v_pk_fma_f32" => {
                self.pair_of_words(name, fields, &modifiers)
            }
            _ if name.starts_with("v_pk_") => self.pair_of_halves(name, fields, &modifiers),
            _ if name.starts_with("v_fma_mix") => self.mixed(name, fields, &modifiers),
            _ if name.starts_with("v_dot") => self.dot_product(name, fields, &modifiers),
            _ => self.matrix(name),
        }
    }

    /// `v_pk_fmac_f16`, the only pair in a short encoding.
    pub fn accumulate_halves(&mut self, mut fields: Fields) -> Decoded<Operation> {
        let first = fields.sources[0];
        if (128..255).contains(&first) {
            return Err(format!("unsupported operand {first}"));
        }
        fields.sources[2] = FIRST_VGPR + fields.result;
        fields.keeps_other_half = true;
        self.pair_of_halves("v_pk_fma_f16", fields, &Modifiers { op_sel: [0, 7], neg: [0, 0] })
    }

    fn pair_of_words(
        &mut self,
        name: &str,
        fields: Fields,
        modifiers: &Modifiers,
    ) -> Decoded<Operation> {
        self.vector_result(fields.result, 2)?;
        let [low, high] = [0, 1].map(|half| {
            let (mut sources, select) = match name {
                "v_pk_mov_b32" => ([fields.sources[half], 0, 0], modifiers.op_sel[0] >> half & 1),
                _ => (fields.sources, modifiers.op_sel[half]),
            };
            let used = if name == "v_pk_fma_f32" { 3 } else { 2 };
            for index in (0..used).filter(|&index| is_set(select, index as u32)) {
                let is_register = !(128..FIRST_VGPR).contains(&sources[index]);
                refuse_if(!is_register && sources[index] != 128, "op_sel on a constant")?;
                sources[index] += u32::from(is_register);
            }
            let (result, neg) = (fields.result + half as u32, modifiers.neg[half]);
            self.vector(&name.replace("_pk", ""), Fields { sources, result, neg, ..fields })
        });
        Ok(Operation::VectorPair(Box::new([low?, high?])))
    }

    fn pair_of_halves(
        &mut self,
        name: &str,
        fields: Fields,
        modifiers: &Modifiers,
    ) -> Decoded<Operation> {
        let used = if name.contains("fma") || name.contains("mad") { 7 } else { 3 };
        let [low, high] = [0, 1].map(|half| {
            let high_halves = modifiers.op_sel[half] & used | (half as u32) << RESULT_HALF;
            let neg = modifiers.neg[half];
            self.vector(&name.replace("_pk", ""), Fields { high_halves, neg, ..fields })
        });
        Ok(Operation::VectorPair(Box::new([low?, high?])))
    }

    /// Here `op_sel_hi` says which sources are halves, and `neg_hi` takes the absolute value.
    fn mixed(
        &mut self,
        name: &str,
        mut fields: Fields,
        modifiers: &Modifiers,
    ) -> Decoded<Operation> {
        let kind = |is_half| if is_half { Kind::Float16 } else { Kind::Float32 };
        let sources = [0, 1, 2].map(|at| kind(is_set(modifiers.op_sel[1], at)));
        let meaning = half::mixed_fma(sources, kind(name.ends_with("f16")));
        fields.high_halves = modifiers.op_sel[0] | u32::from(name.contains("hi")) << RESULT_HALF;
        [fields.neg, fields.abs] = modifiers.neg;
        Ok(Operation::Vector(Box::new(self.vector_meaning(name, meaning, fields)?)))
    }

    fn dot_product(
        &mut self,
        name: &str,
        fields: Fields,
        modifiers: &Modifiers,
    ) -> Decoded<Operation> {
        refuse_if(modifiers.op_sel != [0, 7], "op_sel")?;
        refuse_if(fields.clamps, "clamp")?;
        let meaning = match (name, modifiers.neg) {
            ("v_dot4_i32_iu8", [signs @ 0..4, 0]) => {
                vector::dot_of_bytes([is_set(signs, 0), is_set(signs, 1)])
            }
            (_, [0, 0]) => vector::meaning(name).ok_or_else(unimplemented)?,
            _ => return Err("unsupported modifier neg".to_owned()),
        };
        Ok(Operation::Vector(Box::new(self.vector_meaning(name, meaning, fields)?)))
    }
}
