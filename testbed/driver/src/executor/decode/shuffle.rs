//! The ways in which a lane can take its first source from another: DPP, `permlane` and swizzles.

use std::array;

use super::operands::FIRST_VGPR;
use super::vector::Fields;
use super::{Decoded, Decoder, refuse_if};
use crate::executor::instruction::{Operation, Origin, Pattern, Shuffle, Vector};
use crate::executor::semantics::Kind;
use crate::executor::{Isa, field, is_set};

/// In place of the first source, these say that a word of DPP follows.
const DPP8: u32 = 233;
const DPP8_FETCH_INACTIVE: u32 = 234;
const DPP16: u32 = 250;

impl Decoder {
    /// Takes the instruction's word of DPP into `fields`, if it has one.
    pub fn take_dpp(&mut self, fields: &mut Fields) -> Decoded<()> {
        let code = fields.sources[0];
        if ![DPP8, DPP8_FETCH_INACTIVE, DPP16].contains(&code) {
            return Ok(());
        }
        let is_short = self.fixed_length == 1;
        refuse_if(self.isa.is_cdna() && (code != DPP16 || !is_short), "DPP")?;
        let word = self.words[self.fixed_length];
        self.fixed_length += 1;
        fields.sources[0] = FIRST_VGPR + field(word, 0, 8);
        if code != DPP16 {
            let shuffle = fixed(|lane| lane & !7 | field(word, 8 + lane % 8 * 3, 3));
            fields.shuffle = Some(Shuffle { reads_inactive: code != DPP8, ..shuffle });
            return Ok(());
        }
        if is_short {
            fields.neg = field(word, 20, 1) | field(word, 22, 1) << 1;
            fields.abs = field(word, 21, 1) | field(word, 23, 1) << 1;
        }
        refuse_if(!is_short && field(word, 20, 4) != 0, "abs or neg in the word of DPP")?;
        refuse_if(self.isa.is_cdna() && is_set(word, 18), "fi")?;
        let mut origins = [Origin::Outside; 64];
        for (lane, origin) in (0..).zip(&mut origins) {
            *origin = self.dpp_origin(field(word, 8, 9), lane)?;
        }
        let is_enabled =
            |lane: &u32| is_set(word, 28 + lane / 16) && is_set(word, 24 + lane / 4 % 4);
        fields.shuffle = Some(Shuffle {
            pattern: Pattern::Fixed(origins),
            enabled: (0..64).filter(is_enabled).map(|lane| 1 << lane).sum(),
            reads_inactive: is_set(word, 18),
            fills_with_zero: is_set(word, 19),
        });
        Ok(())
    }

    /// A row is 16 lanes.
    fn dpp_origin(&self, control: u32, lane: u32) -> Decoded<Origin> {
        let (row, place, amount) = (lane & !15, lane % 16, control % 16);
        let is_cdna = self.isa.is_cdna();
        let from = match control {
            0..=0xff => Some(in_quad(control, lane)),
            0x101..=0x10f => (place + amount < 16).then_some(lane + amount),
            0x111..=0x11f => place.checked_sub(amount).map(|place| row + place),
            0x121..=0x12f => Some(row + (place + 16 - amount) % 16),
            0x130 if is_cdna => (lane < 63).then_some(lane + 1),
            0x134 if is_cdna => Some((lane + 1) % 64),
            0x138 if is_cdna => lane.checked_sub(1),
            0x13c if is_cdna => Some((lane + 63) % 64),
            0x140 => Some(lane ^ 15),
            0x141 => Some(lane ^ 7),
            0x142 if is_cdna && lane >= 16 => Some(row - 1),
            0x143 if is_cdna && lane >= 32 => Some(31),
            0x142 | 0x143 if is_cdna => return Ok(Origin::Undefined),
            0x150..=0x15f if self.isa != Isa::Gfx908 => Some(row + amount),
            0x160..=0x16f if !is_cdna => Some(lane ^ amount),
            _ => return Err(format!("unsupported modifier dpp_ctrl {control:#x}")),
        };
        Ok(from.map_or(Origin::Outside, |lane| Origin::Lane(lane as u8)))
    }

    /// `v_permlane16_b32` and `v_permlanex16_b32`, whose `op_sel` has the two switches of DPP.
    pub fn permute_rows(&mut self, crosses_rows: bool) -> Decoded<Operation> {
        let [word, operands, _] = self.words;
        let modifiers = field(word, 8, 3) | field(word, 13, 3) | field(operands, 29, 3);
        refuse_if(modifiers != 0, "on a lane instruction")?;
        let [low, high] = [9, 18].map(|bit| self.source(field(operands, bit, 9), Kind::Bits32));
        let shuffle = Shuffle {
            pattern: Pattern::Selected { selectors: [low?, high?], crosses_rows },
            enabled: u64::MAX,
            reads_inactive: is_set(word, 11),
            fills_with_zero: is_set(word, 12),
        };
        let vector = self.shuffled_move(field(operands, 0, 9), field(word, 0, 8), shuffle)?;
        Ok(Operation::Vector(vector))
    }

    /// `ds_swizzle_b32`, whose offset is the pattern.
    pub fn swizzle(&mut self, pattern: u32, source: u32, result: u32) -> Decoded<Operation> {
        let [and, or, xor] = [0, 5, 10].map(|first_bit| field(pattern, first_bit, 5));
        let shuffle = match pattern {
            0..0x8000 => fixed(|lane| (lane & (32 | and) | or) ^ xor),
            0x8000..0x8100 => fixed(|lane| in_quad(pattern, lane)),
            _ => return Err(format!("unsupported modifier swizzle {pattern:#x}")),
        };
        Ok(Operation::Swizzle(self.shuffled_move(FIRST_VGPR + source, result, shuffle)?))
    }

    /// gfx950's swaps, of the result's odd groups of `lanes` with the source's even groups.
    pub fn swap_lanes(&mut self, lanes: u32, source: u32, result: u32) -> Decoded<Operation> {
        let source =
            source.checked_sub(FIRST_VGPR).ok_or(format!("unsupported operand {source}"))?;
        let odd: u64 = (0..64).filter(|lane| lane & lanes != 0).map(|lane| 1 << lane).sum();
        let [first, second] =
            [(source, result, odd), (result, source, !odd)].map(|(from, to, enabled)| {
                let shuffle =
                    Shuffle { enabled, reads_inactive: true, ..fixed(|lane| lane ^ lanes) };
                self.shuffled_move(FIRST_VGPR + from, to, shuffle)
            });
        Ok(Operation::Swap(Box::new([*first?, *second?])))
    }

    fn shuffled_move(
        &mut self,
        source: u32,
        result: u32,
        shuffle: Shuffle,
    ) -> Decoded<Box<Vector>> {
        let fields = Fields { shuffle: Some(shuffle), ..Fields::short(source, 0, result) };
        self.vector("v_mov_b32", fields).map(Box::new)
    }
}

/// A shuffle that writes every lane, with zero if its origin is inactive.
fn fixed(origin: impl Fn(u32) -> u32) -> Shuffle {
    let pattern = Pattern::Fixed(array::from_fn(|lane| Origin::Lane(origin(lane as u32) as u8)));
    Shuffle { pattern, enabled: u64::MAX, reads_inactive: false, fills_with_zero: true }
}

/// `selectors` has two bits for each lane of four.
fn in_quad(selectors: u32, lane: u32) -> u32 {
    lane & !3 | field(selectors, lane % 4 * 2, 2)
}
