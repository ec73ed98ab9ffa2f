//! Which scalar registers hold a value that may still be read.

use super::points::Unit;
use crate::isa::{Class, RegisterSet, Role};

/// Before each instruction. Other functions are taken to read them all.
pub fn live_scalars(unit: &Unit, wave_size: u32) -> Vec<RegisterSet> {
    let (function, mut live) = (&unit.function, vec![RegisterSet::default(); unit.points.len()]);
    let predecessors = function.predecessors();
    let mut waiting = Vec::from_iter(0..function.blocks.len());
    while let Some(number) = waiting.pop() {
        let (block, mut now) = (&function.blocks[number], RegisterSet::default());
        block
            .successors
            .iter()
            .for_each(|&next| now |= live[function.blocks[next].instructions.start]);
        let before = live[block.instructions.start];
        for place in block.instructions.clone().rev() {
            let instruction = &function.instructions[place];
            let named = function.instructions[place].named();
            let spared = if wave_size == 32 { named.upper_masks } else { RegisterSet::default() };
            // Where no probe may go, a vector instruction may be skipped.
            if unit.points[place].is_open || instruction.class() != Class::VectorAlu {
                now = now.without(named.written_scalars.without(spared));
            }
            now |= named.read_scalars;
            let leaves = matches!(instruction.role(), Role::Call | Role::SwapPc | Role::SetPc)
                && function.destination(instruction).is_none();
            now = if leaves || unit.indexes_sgprs { RegisterSet::ALL } else { now };
            live[place] = now;
        }
        if now != before {
            waiting.extend(&predecessors[number]);
        }
    }
    live
}
