//! Vector arithmetic, in its short, long, sub-dword and dual encodings.

use super::opcodes::{self, Encoding};
use super::operands::{FIRST_VGPR, LITERAL};
use super::{Decoded, Decoder, rdna4, refuse_if, unimplemented};
use crate::executor::instruction::{Operand, Operation, Part, Shuffle, Source, Vector};
use crate::executor::registers::{EXEC, FIRST_AGPR, VCC};
use crate::executor::semantics::Kind;
use crate::executor::semantics::vector::{self, Meaning};
use crate::executor::{field, is_set};

const SDWA: u32 = 249;
/// On CDNA, the opcodes of VOP3 below this are the long forms of short instructions.
const FIRST_LONG_ONLY: u32 = 448;
const LOW_HALF: Part = Part { first_bit: 0, bits: 16, is_signed: false };
/// The bit of `op_sel` that is for the result.
pub const RESULT_HALF: u32 = 3;

/// What the encodings have in common. Sources are operand codes; `abs` and `neg` have a bit for each.
#[derive(Clone, Copy, Default)]
pub struct Fields {
    pub sources: [u32; 3],
    pub result: u32,
    pub mask_in: u32,
    pub mask_out: u32,
    pub abs: u32,
    pub neg: u32,
    pub clamps: bool,
    /// Like `op_sel`, a bit for each operand of 16 bits that is in the high half of its register.
    pub high_halves: u32,
    /// Whether a result of 16 bits leaves the rest of its register alone. Otherwise it clears it.
    pub keeps_other_half: bool,
    pub shuffle: Option<Shuffle>,
}

impl Fields {
    /// The short encodings have no room to name a mask, and use VCC.
    pub fn short(first: u32, second: u32, result: u32) -> Self {
        Self { sources: [first, second, 0], result, mask_in: VCC, mask_out: VCC, ..Self::default() }
    }

    fn high_half(&self, operand: u32, kind: Kind) -> Decoded<Option<Part>> {
        let is_high = is_set(self.high_halves, operand);
        refuse_if(is_high && !kind.is_half_a_register(), "op_sel")?;
        Ok(is_high.then_some(Part { first_bit: 16, ..LOW_HALF }))
    }
}

impl Decoder {
    pub fn short_vector(&mut self, name: &str) -> Decoded<Operation> {
        let word = self.words[0];
        let (first, result) = (field(word, 0, 9), field(word, 17, 8));
        let mut fields = Fields::short(first, FIRST_VGPR + field(word, 9, 8), result);
        let vector = match name {
            "v_nop" => return Ok(Operation::Nothing),
            "v_readfirstlane_b32" => return self.read_lane(first, None, result),
            "v_permlane16_swap_b32" => return self.swap_lanes(16, first, result),
            "v_permlane32_swap_b32" => return self.swap_lanes(32, first, result),
            "v_pk_fmac_f16" => return self.accumulate_halves(fields),
            "v_accvgpr_mov_b32" => {
                self.move_register(first | FIRST_VGPR, [FIRST_AGPR; 2], result)?
            }
            _ if first == SDWA && self.isa.is_cdna() => self.sub_dword(name, fields)?,
            _ => {
                self.take_dpp(&mut fields)?;
                if !self.isa.is_cdna() {
                    take_halves(name, &mut fields)?;
                }
                self.vector(name, fields)?
            }
        };
        Ok(Operation::Vector(Box::new(vector)))
    }

    pub fn long_vector(&mut self, name: &str) -> Decoded<Operation> {
        let [word, operands, _] = self.words;
        let sources = [0, 9, 18].map(|first_bit| field(operands, first_bit, 9));
        let result = field(word, 0, 8);
        if name == "v_bitop3_b32" {
            refuse_if(field(word, 11, 5) != 0, "op_sel or clamp")?;
            let table =
                field(operands, 27, 2) << 6 | field(word, 8, 3) << 3 | field(operands, 29, 3);
            let fields = Fields { sources, result, ..Fields::default() };
            let vector = self.vector_meaning(name, vector::truth_table(table), fields)?;
            return Ok(Operation::Vector(Box::new(vector)));
        }
        refuse_if(field(operands, 27, 2) != 0, "omod")?;
        if name == "v_permlane16_b32" || name == "v_permlanex16_b32" {
            return self.permute_rows(name.contains('x'));
        }
        if name == "v_readlane_b32" || name == "v_writelane_b32" {
            refuse_if(field(word, 8, 8) | field(operands, 29, 3) != 0, "on a lane instruction")?;
            let lane = self.source(sources[1], Kind::Bits32)?;
            if name == "v_readlane_b32" {
                return self.read_lane(sources[0], Some(lane), result);
            }
            let source = self.source(sources[0], Kind::Bits32)?;
            return Ok(Operation::WriteLane {
                source,
                lane,
                result: self.vector_result(result, 1)?,
            });
        }
        let meaning = vector::meaning(name).ok_or_else(unimplemented)?;
        // With two results, the mask's register takes the place of `abs` and `op_sel`.
        let has_two_results = meaning.writes_mask && meaning.result != Kind::Absent;
        let op_sel = if has_two_results { 0 } else { field(word, 11, 4) };
        let has_op_sel = !self.isa.is_cdna() || field(word, 16, 10) >= FIRST_LONG_ONLY;
        refuse_if(op_sel != 0 && !has_op_sel, "op_sel")?;
        let mut fields = Fields {
            sources,
            result,
            mask_in: if name.starts_with("v_div_fmas") { VCC } else { sources[2] },
            mask_out: if has_two_results { field(word, 8, 7) } else { result },
            abs: if has_two_results { 0 } else { field(word, 8, 3) },
            neg: field(operands, 29, 3),
            clamps: is_set(word, 15),
            high_halves: op_sel,
            keeps_other_half: has_op_sel,
            shuffle: None,
        };
        self.take_dpp(&mut fields)?;
        Ok(Operation::Vector(Box::new(self.vector(name, fields)?)))
    }

    pub fn dual_vector(&mut self, first_name: &str) -> Decoded<Operation> {
        let [x, y, _] = self.words;
        refuse_if(self.lanes != 32, "dual issue in wave64")?;
        let second_name = opcodes::name(self.isa, Encoding::Vopd, field(x, 17, 5));
        let first_result = field(y, 24, 8);
        let second_result = field(y, 17, 7) << 1 | !first_result & 1;
        let mut half = |name: &str, word, result| {
            let fields = Fields::short(field(word, 0, 9), FIRST_VGPR + field(word, 9, 8), result);
            self.vector(&name.replace("_dual", ""), fields)
        };
        let first = half(first_name, x, first_result)?;
        let second =
            half(&rdna4::earlier_name(second_name.ok_or("unknown opcode")?), y, second_result)?;
        Ok(Operation::VectorPair(Box::new([first, second])))
    }

    fn read_lane(&mut self, source: u32, lane: Option<Operand>, result: u32) -> Decoded<Operation> {
        let source = self.source(source, Kind::Bits32)?;
        Ok(Operation::ReadLane { source, lane, result: self.scalar_result(result, 1)? })
    }

    /// `files` has, for the source and the result, zero or the number of the first AGPR.
    pub fn move_register(&mut self, source: u32, files: [u32; 2], result: u32) -> Decoded<Vector> {
        self.vector("v_mov_b32", Fields::short(source + files[0], 0, result + files[1]))
    }

    fn sub_dword(&mut self, name: &str, mut fields: Fields) -> Decoded<Vector> {
        self.fixed_length = 2;
        let word = self.words[1];
        let is_comparison = self.encoding == Encoding::Vopc;
        fields.sources[0] = field(word, 0, 8) + if is_set(word, 23) { 0 } else { FIRST_VGPR };
        fields.sources[1] -= if is_set(word, 31) { FIRST_VGPR } else { 0 };
        fields.neg = field(word, 20, 1) | field(word, 28, 1) << 1;
        fields.abs = field(word, 21, 1) | field(word, 29, 1) << 1;
        if !is_comparison {
            refuse_if(field(word, 14, 2) != 0, "omod")?;
            fields.clamps = is_set(word, 13);
        } else if is_set(word, 15) {
            fields.mask_out = field(word, 8, 7);
        }
        let mut vector = self.vector(name, fields)?;
        vector.sources[0].part = part(field(word, 16, 3), is_set(word, 19))?;
        vector.sources[1].part = part(field(word, 24, 3), is_set(word, 27))?;
        if !is_comparison {
            vector.part = part(field(word, 8, 3), field(word, 11, 2) == 1)?;
            vector.keeps_rest = field(word, 11, 2) == 2;
        }
        Ok(vector)
    }

    pub fn vector(&mut self, name: &str, mut fields: Fields) -> Decoded<Vector> {
        let mut meaning = vector::meaning(name).ok_or_else(unimplemented)?;
        if fields.clamps && !meaning.result.is_float() {
            meaning = vector::saturating(name).ok_or("unsupported modifier clamp")?;
            fields.clamps = false;
        }
        let [first, second, _] = fields.sources;
        match name.split('_').nth(1) {
            Some("fmac" | "dot2c" | "dot2acc" | "dot4c") => {
                fields.sources[2] = FIRST_VGPR + fields.result;
                fields.high_halves =
                    fields.high_halves & !4 | field(fields.high_halves, RESULT_HALF, 1) << 2;
            }
            Some("fmaak") => fields.sources[2] = LITERAL,
            Some("fmamk") => {
                fields.sources = [first, LITERAL, second];
                fields.high_halves = fields.high_halves & !2 | (fields.high_halves & 2) << 1;
            }
            _ => {}
        }
        self.vector_meaning(name, meaning, fields)
    }

    pub fn vector_meaning(
        &mut self,
        name: &str,
        meaning: Meaning,
        fields: Fields,
    ) -> Decoded<Vector> {
        if fields.shuffle.is_some() {
            let is_wide = meaning.sources.iter().chain([&meaning.result]).any(|it| it.words() == 2);
            refuse_if(is_wide || meaning.writes_mask, "DPP with 64 bits or a mask as a result")?;
        }
        self.uses_floats |= meaning.result.is_float() || meaning.sources[0].is_float();
        let [a, b, c] = [0, 1, 2].map(|at| self.modified(name, &fields, at, meaning.sources[at]));
        let mask_words = |is_used| if is_used { self.mask_words() } else { 0 };
        let sets_exec = name.starts_with("v_cmpx");
        let names_mask = meaning.writes_mask && (self.isa.is_cdna() || !sets_exec);
        let [read, written, exec] = [meaning.reads_mask, names_mask, sets_exec].map(mask_words);
        let high_half = fields.high_half(RESULT_HALF, meaning.result)?;
        let keeps_rest = meaning.result.is_half_a_register() && fields.keeps_other_half;
        Ok(Vector {
            sources: [a?, b?, c?],
            mask_in: self.scalar_source(fields.mask_in, read)?,
            masks_out: [
                self.scalar_result(fields.mask_out, written)?,
                self.scalar_result(EXEC, exec)?,
            ],
            result: self.vector_result(fields.result, meaning.result.words())?,
            part: high_half.or(keeps_rest.then_some(LOW_HALF)),
            keeps_rest,
            clamps: fields.clamps,
            shuffle: fields.shuffle,
            meaning,
        })
    }

    fn modified(&mut self, name: &str, fields: &Fields, at: usize, kind: Kind) -> Decoded<Source> {
        let code = fields.sources[at];
        let [abs, neg] = [fields.abs, fields.neg].map(|bits| is_set(bits, at as u32));
        let has_sign = kind.is_float() || name.starts_with("v_cndmask");
        refuse_if((abs || neg) && !has_sign, "abs or neg on an integer")?;
        let sign_bit = if kind.is_half_a_register() { 15 } else { (32 * kind.words()).max(32) - 1 };
        Ok(Source {
            operand: self.source(code, kind)?,
            part: fields.high_half(at as u32, kind)?,
            cleared: u64::from(abs) << sign_bit,
            flipped: u64::from(neg) << sign_bit,
        })
    }
}

/// In RDNA's short encodings, the top bit of a VGPR's number chooses the half for 16 bits.
fn take_halves(name: &str, fields: &mut Fields) -> Decoded<()> {
    let meaning = vector::meaning(name).ok_or_else(unimplemented)?;
    for at in 0..2 {
        if meaning.sources[at].is_half_a_register() && fields.sources[at] >= FIRST_VGPR + 128 {
            fields.sources[at] -= 128;
            fields.high_halves |= 1 << at;
        }
    }
    if meaning.result.is_half_a_register() && fields.result >= 128 {
        fields.result -= 128;
        fields.high_halves |= 1 << RESULT_HALF;
    }
    fields.keeps_other_half = true;
    Ok(())
}

fn part(selector: u32, is_signed: bool) -> Decoded<Option<Part>> {
    match selector {
        0..4 => Ok(Some(Part { first_bit: 8 * selector, bits: 8, is_signed })),
        4..6 => Ok(Some(Part { first_bit: 16 * (selector - 4), bits: 16, is_signed })),
        6 => Ok(None),
        _ => Err("unsupported modifier sel 7".to_owned()),
    }
}
