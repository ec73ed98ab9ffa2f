//! Scalar arithmetic and program control.

use super::opcodes::Encoding;
use super::{Decoded, Decoder, rdna4, unimplemented};
use crate::executor::instruction::{Condition, Operand, Operation, PlaceRegister};
use crate::executor::registers::{EXEC, VCC};
use crate::executor::semantics::{Kind, scalar};
use crate::executor::{Isa, field};

const MESSAGE_DEALLOC_VGPRS: u32 = 3;
const MESSAGE_GET_REALTIME: u32 = 131;
/// The inline constant -1, which as a barrier is the workgroup's.
const MINUS_ONE: u32 = 193;
pub const NO_WAIT: usize = usize::MAX;

impl Decoder {
    pub fn scalar_alu(&mut self, name: &str) -> Decoded<Operation> {
        let word = self.words[0];
        let (first, second, result) = (field(word, 0, 8), field(word, 8, 8), field(word, 16, 7));
        Ok(match name {
            "s_getpc_b64" => Operation::Jump { link: self.scalar_result(result, 2)?, target: None },
            "s_setpc_b64" | "s_swappc_b64" => Operation::Jump {
                link: self.scalar_result(result, if name == "s_swappc_b64" { 2 } else { 0 })?,
                target: Some(self.source(first, Kind::Bits64)?),
            },
            "s_sendmsg_rtn_b64" if first == MESSAGE_GET_REALTIME => {
                Operation::RealTime { result: self.scalar_result(result, 2)? }
            }
            // A wave counts as having arrived only when it waits, which is later but never wrong.
            "s_barrier_signal" if first == MINUS_ONE => Operation::Nothing,
            _ if name.contains("_saveexec") => {
                let meaning = scalar::meaning(&name.replace("_saveexec", ""));
                let meaning = meaning.ok_or_else(unimplemented)?;
                Operation::SaveExec {
                    source: self.source(first, meaning.result)?,
                    exec: self.scalar_source(EXEC, meaning.result.words())?,
                    saved: self.scalar_result(result, meaning.result.words())?,
                    meaning,
                }
            }
            // One of these with two sources, such as s_bitset, changes its destination.
            _ if self.encoding == Encoding::Sop1 => {
                self.arithmetic(name, [first, result], result)?
            }
            _ => self.arithmetic(name, [first, second], result)?,
        })
    }

    pub fn scalar_with_constant(&mut self, name: &str) -> Decoded<Operation> {
        let (register, constant) = (field(self.words[0], 16, 7), field(self.words[0], 0, 16));
        let signed = Operand::Constant((constant as i16 as u32).into());
        let is_null = !self.isa.is_cdna() && register == 124;
        let (long_name, constant) = match name {
            "s_getreg_b32" => return self.hardware_register(register, constant),
            "s_call_b64" => {
                let link = self.scalar_result(register, 2)?;
                return Ok(Operation::Call { link, bytes: branch_bytes(constant) });
            }
            "s_waitcnt_vscnt" | "s_waitcnt_expcnt" => return Ok(Operation::Nothing),
            "s_waitcnt_vmcnt" if is_null => {
                return Ok(wait(constant as usize, NO_WAIT));
            }
            "s_waitcnt_lgkmcnt" if is_null => {
                return Ok(wait(NO_WAIT, constant as usize));
            }
            "s_movk_i32" => ("s_mov_b32".to_owned(), signed),
            "s_cmovk_i32" => ("s_cmov_b32".to_owned(), signed),
            _ if name.ends_with("_u32") => {
                (name.replace("k_", "_"), Operand::Constant(constant.into()))
            }
            _ => (name.replace("k_", "_"), signed),
        };
        let meaning = scalar::meaning(&long_name).ok_or_else(unimplemented)?;
        let old = self.source(register, meaning.sources[1])?;
        let sources = if long_name.contains("mov") { [constant, old] } else { [old, constant] };
        let result = self.scalar_result(register, meaning.result.words())?;
        Ok(Operation::Scalar { meaning, sources, result })
    }

    pub fn program_control(&mut self, name: &str) -> Decoded<Operation> {
        let constant = field(self.words[0], 0, 16);
        let bits = |first_bit, bits| field(constant, first_bit, bits) as usize;
        let branch = |condition| Operation::Branch { condition, bytes: branch_bytes(constant) };
        Ok(match name {
            "s_nop"
            | "s_sleep"
            | "s_setprio"
            | "s_clause"
            | "s_delay_alu"
            | "s_waitcnt_depctr"
            | "s_set_inst_prefetch_distance" => Operation::Nothing,
            "s_endpgm" => Operation::End,
            "s_barrier" => Operation::Barrier,
            "s_trap" => Operation::Trap,
            "s_sendmsg" if !self.isa.is_cdna() && constant == MESSAGE_DEALLOC_VGPRS => {
                Operation::ReleaseVgprs
            }
            "s_waitcnt" if self.isa.is_cdna() => wait(bits(0, 4) | bits(14, 2) << 4, bits(8, 4)),
            "s_waitcnt" if self.isa == Isa::Gfx1100 => wait(bits(10, 6), bits(4, 6)),
            "s_branch" => branch(Condition::Always),
            "s_cbranch_scc0" | "s_cbranch_scc1" => branch(Condition::Scc(name.ends_with('1'))),
            "s_cbranch_vccz" | "s_cbranch_vccnz" => {
                self.scalar_source(VCC, self.mask_words())?;
                branch(Condition::AnyVcc(name.ends_with("nz")))
            }
            "s_cbranch_execz" | "s_cbranch_execnz" => {
                branch(Condition::AnyExec(name.ends_with("nz")))
            }
            _ if self.isa == Isa::Gfx1201 => rdna4::wait(name, constant)?,
            _ => return Err(unimplemented()),
        })
    }

    fn arithmetic(&mut self, name: &str, codes: [u32; 2], result: u32) -> Decoded<Operation> {
        let meaning = scalar::meaning(name).ok_or_else(unimplemented)?;
        let [first, second] = meaning.sources;
        self.uses_floats = first.is_float() || meaning.result.is_float();
        let sources = [self.source(codes[0], first)?, self.source(codes[1], second)?];
        let result = self.scalar_result(result, meaning.result.words())?;
        Ok(Operation::Scalar { meaning, sources, result })
    }

    fn hardware_register(&mut self, result: u32, selector: u32) -> Decoded<Operation> {
        let register = match (self.isa, field(selector, 0, 6)) {
            (_, 4) if self.isa.is_cdna() => PlaceRegister::HwId,
            (Isa::Gfx942 | Isa::Gfx950, 20) => PlaceRegister::XccId,
            (Isa::Gfx1100 | Isa::Gfx1201, 23) => PlaceRegister::HwId1,
            (_, other) => return Err(format!("unsupported hardware register {other}")),
        };
        let (first_bit, bits) = (field(selector, 6, 5), field(selector, 11, 5) + 1);
        Ok(Operation::Place { register, first_bit, bits, result: self.scalar_result(result, 1)? })
    }
}

fn wait(vmcnt: usize, lgkmcnt: usize) -> Operation {
    Operation::Wait { vector: vmcnt, lds: lgkmcnt, scalar: lgkmcnt == 0 }
}

fn branch_bytes(constant: u32) -> i64 {
    i64::from(constant as i16) * 4
}
