//! The instructions that a queue has decoded, and how often the current dispatch executed each.
//!
//! Code may change between dispatches. So the first time that a dispatch reaches an instruction,
//! its words are compared with memory and its registers with the descriptor.

use std::collections::HashMap;

use super::decode::{self, Words};
use super::descriptor::Descriptor;
use super::instruction::Instruction;
use super::mix::InstructionMix;
use super::wave::Wave;
use crate::address_space::View;

/// Beyond this the cache starts afresh, so that it does not grow as code comes and goes.
const MAX_KEPT: usize = 2048;

pub struct Slot {
    pub address: u64,
    pub waves: u64,
    pub lanes: u64,
    words: Words,
    wave_size: usize,
    instruction: Instruction,
    /// The slots that followed most recently. They save a look-up by address.
    successors: [usize; 2],
}

#[derive(Default)]
pub struct Program {
    slots: Vec<Slot>,
    by_address: HashMap<u64, usize>,
    reached: Vec<usize>,
}

impl Program {
    pub fn begin_dispatch(&mut self) {
        for index in self.reached.drain(..) {
            (self.slots[index].waves, self.slots[index].lanes) = (0, 0);
        }
        if self.slots.len() > MAX_KEPT {
            *self = Self::default();
        }
    }

    pub fn executed(&self) -> impl Iterator<Item = &Slot> {
        self.reached.iter().map(|&index| &self.slots[index])
    }

    pub fn mix(&self) -> InstructionMix {
        let mut mix = InstructionMix::default();
        self.executed().for_each(|slot| mix.add_executions(slot.instruction.kinds, slot.waves));
        mix
    }

    /// The next instruction of `wave`, which is counted as executed.
    pub fn fetch(
        &mut self,
        wave: &mut Wave,
        kernel: &Descriptor,
        memory: &mut View,
    ) -> Result<&Instruction, String> {
        let known = self.find(wave.pc, wave.last_slot);
        wave.last_slot = match known {
            Some(index) if self.slots[index].waves > 0 => index,
            _ => self.admit(wave.pc, known, kernel, memory)?,
        };
        let slot = &mut self.slots[wave.last_slot];
        slot.waves += 1;
        slot.lanes += u64::from(wave.exec().count_ones());
        Ok(&slot.instruction)
    }

    fn find(&mut self, address: u64, last_slot: usize) -> Option<usize> {
        let successors = self.slots.get(last_slot).map(|slot| slot.successors);
        let mut guesses = successors.into_iter().flatten();
        guesses.find(|&guess| self.slots[guess].address == address).or_else(|| {
            let index = *self.by_address.get(&address)?;
            if let Some(last) = self.slots.get_mut(last_slot) {
                last.successors = [index, last.successors[0]];
            }
            Some(index)
        })
    }

    fn admit(
        &mut self,
        address: u64,
        known: Option<usize>,
        kernel: &Descriptor,
        memory: &mut View,
    ) -> Result<usize, String> {
        let (words, wave_size) = (decode::read_words(address, memory)?, kernel.lanes);
        let index = known.unwrap_or(self.slots.len());
        if self.slots.get(index).is_none_or(|it| (it.words, it.wave_size) != (words, wave_size)) {
            let instruction = decode::instruction(kernel, words)?;
            let successors = [index; 2];
            let slot =
                Slot { address, waves: 0, lanes: 0, words, wave_size, instruction, successors };
            match known {
                Some(_) => self.slots[index] = slot,
                None => self.slots.push(slot),
            }
            self.by_address.insert(address, index);
        }
        check(&self.slots[index].instruction, kernel)?;
        self.reached.push(index);
        Ok(index)
    }
}

fn check(instruction: &Instruction, kernel: &Descriptor) -> Result<(), String> {
    if let Some(register) = instruction.named.first_common(&kernel.allocation().complement()) {
        let Descriptor { sgprs, vgprs, agprs, .. } = kernel;
        return Err(format!(
            "{register} is outside the allocation of {sgprs} SGPRs, {vgprs} VGPRs and {agprs} AGPRs"
        ));
    }
    if instruction.uses_floats && !kernel.has_ieee_floats {
        return Err("unsupported float mode in the descriptor".to_owned());
    }
    Ok(())
}
