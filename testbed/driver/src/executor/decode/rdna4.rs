//! What RDNA4 changed: some names, the waits, the barrier, and the encodings for memory.

use super::scalar::NO_WAIT;
use super::{Decoded, Decoder, refuse_if, unimplemented};
use crate::executor::instruction::{Access, Operand, Operation, Resource, Space};
use crate::executor::semantics::memory;
use crate::executor::{field, is_set, sign_extend};

const NULL: u32 = 124;
/// The number of the workgroup's barrier is -1.
const WORKGROUP_BARRIER: u32 = 0xffff;

/// The name that the same instruction had on RDNA3.
pub fn earlier_name(name: &str) -> String {
    match name {
        "s_add_co_ci_u32" => "s_addc_u32".to_owned(),
        "s_sub_co_ci_u32" => "s_subb_u32".to_owned(),
        "s_wait_alu" => "s_waitcnt_depctr".to_owned(),
        _ if name.starts_with("s_") || name.starts_with("v_mad_co_") => name.replace("_co_", "_"),
        _ => name.replace("_num_", "_"),
    }
}

/// The instructions that wait, for a counter or at the barrier.
pub fn wait(name: &str, constant: u32) -> Decoded<Operation> {
    let count = |first_bit| field(constant, first_bit, 6) as usize;
    let (vector, lds, scalar) = match name {
        "s_barrier_wait" if constant == WORKGROUP_BARRIER => return Ok(Operation::Barrier),
        // RDNA4 ignores the counts of the older wait.
        "s_wait_idle" | "s_waitcnt" => (0, 0, true),
        "s_wait_loadcnt" => (count(0), NO_WAIT, false),
        "s_wait_dscnt" | "s_wait_storecnt_dscnt" => (NO_WAIT, count(0), false),
        "s_wait_loadcnt_dscnt" => (count(8), count(0), false),
        "s_wait_kmcnt" => (NO_WAIT, NO_WAIT, constant == 0),
        "s_wait_storecnt" | "s_wait_expcnt" | "s_wait_samplecnt" | "s_wait_bvhcnt" => {
            return Ok(Operation::Nothing);
        }
        _ => return Err(unimplemented()),
    };
    Ok(Operation::Wait { vector, lds, scalar })
}

impl Decoder {
    pub fn rdna4_scalar_memory(&mut self, name: &str) -> Decoded<Operation> {
        let [word, second, _] = self.words;
        if name == "s_dcache_inv" {
            return Ok(Operation::Nothing);
        }
        let size = name.strip_prefix("s_load_").ok_or_else(unimplemented)?;
        let (count, narrow) = match size {
            "b256" => (8, None),
            "b512" => (16, None),
            _ => {
                let transfer = memory::transfer(size).ok_or_else(unimplemented)?;
                (transfer.words(), (transfer.bytes < 4).then_some(transfer))
            }
        };
        Ok(Operation::ScalarLoad {
            base: self.scalar_source(field(word, 0, 6) * 2, 2)?,
            index: self.scalar_source(field(second, 25, 7), 1)?,
            offset: sign_extend(second, 24).into(),
            narrow,
            result: self.scalar_result(field(word, 6, 7), count)?,
        })
    }

    pub fn rdna4_flat(&mut self, name: &str) -> Decoded<Operation> {
        let [word, second, third] = self.words;
        self.fixed_length = 3;
        if let "inv" | "wb" | "wbinv" = name {
            return Ok(Operation::Nothing);
        }
        let (base, has_scratch_index) = (field(word, 0, 7), is_set(second, 17));
        let (space, base_words, index_words) = match (field(word, 24, 2), base != NULL) {
            (0, _) => (Space::Flat, 0, 2),
            (1, has_base) => (Space::Scratch, has_base.into(), has_scratch_index.into()),
            (_, true) => (Space::Global, 2, 1),
            (_, false) => (Space::Global, 0, 2),
        };
        refuse_if(space != Space::Scratch && has_scratch_index, "sve")?;
        let base = self.scalar_source(base, base_words)?;
        let index = self.vector_source(field(third, 0, 8), index_words)?;
        self.rdna4_access(name, space, [base, index], field(second, 23, 8))
    }

    pub fn rdna4_buffer(&mut self, name: &str) -> Decoded<Operation> {
        let [word, second, third] = self.words;
        self.fixed_length = 3;
        let name = name.strip_prefix("buffer_").ok_or_else(unimplemented)?;
        refuse_if(is_set(second, 31), "idxen")?;
        refuse_if(is_set(word, 22), "tfe")?;
        refuse_if(is_set(third, 31), "offset below zero")?;
        let first_sgpr = field(second, 9, 9);
        refuse_if(first_sgpr >= NULL, "for the resource")?;
        self.scalar_source(first_sgpr, 4)?;
        let space = Space::Buffer(Resource { first_sgpr, isa: self.isa });
        let base = self.scalar_source(field(word, 0, 7), 1)?;
        let index = self.vector_source(field(third, 0, 8), field(second, 30, 1))?;
        self.rdna4_access(name, space, [base, index], field(second, 0, 8))
    }

    fn rdna4_access(
        &mut self,
        name: &str,
        space: Space,
        [base, index]: [Operand; 2],
        data: u32,
    ) -> Decoded<Operation> {
        let [_, second, third] = self.words;
        let (action, result_words) = self.action(name, data, is_set(second, 20))?;
        Ok(Operation::Memory(Box::new(Access {
            space,
            base,
            index,
            offsets: vec![sign_extend(third >> 8, 24).into()],
            action,
            result: self.vector_result(field(second, 0, 8), result_words)?,
            is_counted: result_words > 0,
        })))
    }
}
