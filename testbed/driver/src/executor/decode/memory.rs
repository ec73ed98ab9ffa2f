//! Memory instructions. Their cache policy bits are accepted, since memory here is coherent.

use super::{Decoded, Decoder, refuse_if, unimplemented};
use crate::executor::instruction::{Access, Action, Operand, Operation, Resource, Space};
use crate::executor::registers::{FIRST_AGPR, M0};
use crate::executor::semantics::Kind;
use crate::executor::semantics::memory::{self, Atomic};
use crate::executor::{Isa, field, is_set, sign_extend};

impl Decoder {
    pub fn scalar_memory(&mut self, name: &str) -> Decoded<Operation> {
        let [word, second, _] = self.words;
        let result = field(word, 6, 7);
        let count = match name {
            "s_memrealtime" => {
                return Ok(Operation::RealTime { result: self.scalar_result(result, 2)? });
            }
            "s_dcache_inv" | "s_gl1_inv" => return Ok(Operation::Nothing),
            "s_load_dword" | "s_load_b32" => 1,
            "s_load_dwordx2" | "s_load_b64" => 2,
            "s_load_dwordx4" | "s_load_b128" => 4,
            "s_load_dwordx8" | "s_load_b256" => 8,
            "s_load_dwordx16" | "s_load_b512" => 16,
            _ => return Err(unimplemented()),
        };
        let has_offset = !self.isa.is_cdna() || is_set(word, 17);
        let index = if !self.isa.is_cdna() || is_set(word, 14) {
            self.scalar_source(field(second, 25, 7), 1)?
        } else {
            self.scalar_source(field(second, 0, 7), u32::from(!has_offset))?
        };
        Ok(Operation::ScalarLoad {
            base: self.scalar_source(field(word, 0, 6) * 2, 2)?,
            index,
            offset: if has_offset { sign_extend(second, 21).into() } else { 0 },
            narrow: None,
            result: self.scalar_result(result, count)?,
        })
    }

    /// Only raw buffers are implemented, whose addresses have no index and whose data no format.
    pub fn buffer(&mut self, name: &str) -> Decoded<Operation> {
        let [word, second, _] = self.words;
        let name = name.strip_prefix("buffer_").ok_or_else(unimplemented)?;
        if let "wbl2" | "inv" | "invl2" | "wbinvl1" | "wbinvl1_vol" | "gl0_inv" | "gl1_inv" = name {
            return Ok(Operation::Nothing);
        }
        let is_cdna = self.isa.is_cdna();
        let has_offset = if is_cdna { is_set(word, 12) } else { is_set(second, 22) };
        refuse_if(if is_cdna { is_set(word, 13) } else { is_set(second, 23) }, "idxen")?;
        refuse_if(self.isa == Isa::Gfx908 && is_set(second, 23), "tfe")?;
        refuse_if(!is_cdna && is_set(second, 21), "tfe")?;
        let data = u32::from(is_cdna && is_set(second, 23)) * FIRST_AGPR + field(second, 8, 8);
        let (action, result_words) = if is_cdna && is_set(word, 16) {
            (self.load_to_lds(name)?, 0)
        } else {
            self.action(name, data, is_set(word, 14))?
        };
        let first_sgpr = field(second, 16, 5) * 4;
        self.scalar_source(first_sgpr, 4)?;
        Ok(Operation::Memory(Box::new(Access {
            space: Space::Buffer(Resource { first_sgpr, isa: self.isa }),
            base: self.source(field(second, 24, 8), Kind::Bits32)?,
            index: self.vector_source(field(second, 0, 8), has_offset.into())?,
            offsets: vec![field(word, 0, 12).into()],
            action,
            result: self.vector_result(data, result_words)?,
            is_counted: is_cdna || result_words > 0,
        })))
    }

    fn load_to_lds(&mut self, name: &str) -> Decoded<Action> {
        let is_known = name == "load_dword" || name == "load_dwordx4" && self.isa == Isa::Gfx950;
        refuse_if(!is_known, "lds")?;
        self.scalar_source(M0, 1)?;
        memory::transfer(&name["load_".len()..]).map(Action::LoadToLds).ok_or_else(unimplemented)
    }

    pub fn lds(&mut self, name: &str) -> Decoded<Operation> {
        if name == "ds_nop" {
            return Ok(Operation::Nothing);
        }
        let [word, second, _] = self.words;
        let is_cdna = self.isa.is_cdna();
        refuse_if(is_set(word, if is_cdna { 16 } else { 17 }), "gds")?;
        let file = if is_cdna && is_set(word, 25) { FIRST_AGPR } else { 0 };
        let [data, more_data, result] = [8, 16, 24].map(|bit| file + field(second, bit, 8));
        let (index, offset) = (self.vector_source(field(second, 0, 8), 1)?, field(word, 0, 16));
        if name == "ds_bpermute_b32" {
            let (source, result) = (self.vector_source(data, 1)?, self.vector_result(result, 1)?);
            return Ok(Operation::Gather { address: index, offset, source, result });
        }
        if name == "ds_swizzle_b32" {
            return self.swizzle(offset, field(second, 0, 8), result);
        }

        let name = name.replace("ds_read", "ds_load").replace("ds_write", "ds_store");
        let name = name.replace("load2", "load_2addr").replace("store2", "store_2addr");
        let name = name.replace("_stride64", "st64").replace("_rtn_", "_returning ");
        let (verb, size) = split_verb(&name["ds_".len()..]).ok_or_else(unimplemented)?;
        let (stride, size) = match size.split_once('_') {
            Some(("2addr", size)) => (Some(1), size),
            Some(("2addrst64", size)) => (Some(64), size),
            _ => (None, size),
        };
        let mut offsets = vec![offset.into()];
        let (action, result_words) = if (verb, size) == ("load", "b64_tr_b16") {
            (Action::LoadTransposed(memory::transfer("b64").ok_or_else(unimplemented)?), 2)
        } else if verb == "load" || verb == "store" {
            let transfer = memory::transfer(size).ok_or_else(unimplemented)?;
            if let Some(stride) = stride {
                let scaled = |bit| i64::from(field(word, bit, 8)) * stride * transfer.bytes as i64;
                offsets = vec![scaled(0), scaled(8)];
            }
            let (words, places) = (transfer.words(), offsets.len() as u32);
            if verb == "load" {
                (Action::Load(transfer), words * places)
            } else {
                let first = self.vector_source(data, words)?;
                let second = self.vector_source(more_data, words * (places - 1))?;
                (Action::Store(transfer, [first, second]), 0)
            }
        } else {
            let plain_size = size.strip_prefix("returning ");
            let atomic =
                memory::atomic(verb, plain_size.unwrap_or(size)).ok_or_else(unimplemented)?;
            // CDNA alone has the value to compare with before the value to store.
            let sources = if verb == "cmpst" { [more_data, data] } else { [data, more_data] };
            (self.atomic(atomic, sources)?, plain_size.map_or(0, |_| atomic.words))
        };
        Ok(Operation::Memory(Box::new(Access {
            space: Space::Lds,
            base: Operand::Null,
            index,
            offsets,
            action,
            result: self.vector_result(result, result_words)?,
            is_counted: true,
        })))
    }

    /// Flat, global and scratch instructions, whose names come without that prefix.
    pub fn flat(&mut self, name: &str) -> Decoded<Operation> {
        let [word, second, _] = self.words;
        let (segment, returns, no_base, has_scratch_index, is_agpr) = match self.isa {
            Isa::Gfx1100 => (field(word, 16, 2), is_set(word, 14), 124, is_set(second, 23), false),
            _ => (field(word, 14, 2), is_set(word, 16), 127, is_set(word, 13), is_set(second, 23)),
        };
        let has_base = field(second, 16, 7) != no_base;
        let (space, base_words, index_words) = match (segment, has_base) {
            (0, _) => (Space::Flat, 0, 2),
            (1, _) if !self.isa.has_architected_scratch() => return Err(unimplemented()),
            (1, _) => (Space::Scratch, has_base.into(), has_scratch_index.into()),
            (2, true) => (Space::Global, 2, 1),
            (2, false) => (Space::Global, 0, 2),
            _ => return Err("unknown opcode".to_owned()),
        };
        refuse_if(space != Space::Scratch && has_scratch_index, "lds or sve")?;
        refuse_if(self.isa == Isa::Gfx908 && is_agpr, "nv")?;
        let offset =
            if space == Space::Flat { field(word, 0, 12) as i32 } else { sign_extend(word, 13) };
        let [data, result] =
            [8, 24].map(|bit| u32::from(is_agpr) * FIRST_AGPR + field(second, bit, 8));

        let (action, result_words) = self.action(name, data, returns)?;
        Ok(Operation::Memory(Box::new(Access {
            space,
            base: self.scalar_source(field(second, 16, 7), base_words)?,
            index: self.vector_source(field(second, 0, 8), index_words)?,
            offsets: vec![offset.into()],
            action,
            result: self.vector_result(result, result_words)?,
            is_counted: self.isa.is_cdna() || result_words > 0,
        })))
    }

    /// What a flat or buffer instruction does, and how many registers its result has.
    pub fn action(&mut self, name: &str, data: u32, returns: bool) -> Decoded<(Action, u32)> {
        let (verb, rest) = name.split_once('_').ok_or_else(unimplemented)?;
        if verb == "atomic" {
            let (verb, size) = split_verb(rest).unwrap_or((rest, "b32"));
            let atomic = memory::atomic(verb, size).ok_or_else(unimplemented)?;
            let action = self.atomic(atomic, [data, data + atomic.words])?;
            return Ok((action, u32::from(returns) * atomic.words));
        }
        let transfer = memory::transfer(rest).ok_or_else(unimplemented)?;
        if verb == "load" {
            return Ok((Action::Load(transfer), transfer.words()));
        }
        let source = self.vector_source(data, transfer.words())?;
        Ok((Action::Store(transfer, [source, Operand::Null]), 0))
    }

    fn atomic(&mut self, atomic: Atomic, [data, expected]: [u32; 2]) -> Decoded<Action> {
        let data = self.vector_source(data, atomic.words)?;
        let expected = self.vector_source(expected, u32::from(atomic.compares) * atomic.words)?;
        Ok(Action::Atomic { atomic, data, expected })
    }
}

/// Splits a name after its first word, of which `pk_add` is one.
fn split_verb(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix("pk_add_").map(|rest| ("pk_add", rest)).or(name.split_once('_'))
}
