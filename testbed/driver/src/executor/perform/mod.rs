//! Applies an instruction to a wave.

mod buffer;
mod matrix;
mod memory;
mod shuffle;
mod vector;

use super::counts::Counts;
use super::instruction::{Condition, Instruction, Operand, Operation, PlaceRegister};
use super::sampling::Sampling;
use super::waits::Queue;
use super::wave::{Lanes, State, Wave};
use crate::address_space::View;

/// What the waves of a dispatch share.
pub struct Surroundings<'a> {
    pub memory: View<'a>,
    /// That of the workgroup whose turn it is.
    pub lds: Vec<u8>,
    /// The real-time counter. Each instruction of any wave adds one, so durations are repeatable.
    pub tick: u64,
    pub counts: Counts<'a>,
    pub sampling: &'a mut Sampling,
    /// Room for the sources of a vector instruction.
    pub sources: [Lanes; 3],
}

pub fn instruction(
    instruction: &Instruction,
    wave: &mut Wave,
    around: &mut Surroundings,
) -> Result<(), String> {
    wave.waits.check(instruction)?;
    if wave.has_released_vgprs && instruction.names_vectors {
        return Err("a VGPR is used after the message that releases them".to_owned());
    }
    let mut next = wave.pc + 4 * instruction.length as u64;
    match instruction.operation {
        Operation::Nothing => {}
        Operation::End => wave.state = State::Ended,
        Operation::Barrier => wave.state = State::AtBarrier,
        Operation::Trap => return Err("the kernel trapped".to_owned()),
        Operation::ReleaseVgprs => wave.has_released_vgprs = true,
        Operation::Wait { vector, lds, scalar } => wave.waits.wait(vector, lds, scalar),
        Operation::Branch { condition, bytes } => {
            if holds(condition, wave) {
                next = next.wrapping_add_signed(bytes);
            }
        }
        Operation::Jump { link, target } => {
            let target = target.map_or(next, |target| wave.get(target));
            wave.set(link, next);
            next = target;
        }
        Operation::Call { link, bytes } => {
            wave.set(link, next);
            next = next.wrapping_add_signed(bytes);
        }
        Operation::Scalar { ref meaning, sources: [a, b], result } => {
            let value;
            (value, wave.scc) = (meaning.apply)(wave.get(a), wave.get(b), wave.scc);
            wave.set(result, value);
        }
        Operation::SaveExec { ref meaning, source, exec, saved } => {
            let old = wave.get(exec);
            let (new, scc) = (meaning.apply)(wave.get(source), old, wave.scc);
            wave.scc = scc;
            wave.set(saved, old);
            wave.set(exec, new);
        }
        Operation::Place { register, first_bit, bits, result } => {
            wave.set(result, place(register, wave) >> first_bit & ((1 << bits) - 1));
        }
        Operation::RealTime { result } => {
            wave.set(result, around.tick);
            wave.waits.issue(Queue::Scalar, result.span());
        }
        Operation::ScalarLoad { base, index, offset, narrow, result } => {
            let address = wave.get(base).wrapping_add(wave.get(index)).wrapping_add_signed(offset);
            memory::scalar_load(address, narrow, result, wave, &mut around.memory)?;
        }
        Operation::Vector(ref vector) => {
            vector::compute(vector, wave, &mut around.sources).write(wave)
        }
        Operation::VectorPair(ref pair) => vector::apply_pair(pair, wave, &mut around.sources),
        Operation::Swap(ref pair) => {
            wave.require_all_lanes()?;
            vector::apply_pair(pair, wave, &mut around.sources);
        }
        Operation::Swizzle(ref vector) => {
            vector::compute(vector, wave, &mut around.sources).write(wave);
            wave.waits.issue(Queue::Lds, vector.result.span());
        }
        Operation::Matrix(ref matrix) => matrix::multiply(matrix, wave)?,
        Operation::ReadLane { source, lane, result } => {
            let lane = lane.map_or(wave.exec().trailing_zeros().into(), |lane| wave.get(lane));
            wave.set(result, wave.get_lane(source, lane as usize % wave.lanes));
        }
        Operation::WriteLane { source, lane, result } => {
            let lane = wave.get(lane) as usize % wave.lanes;
            wave.set_lanes(result, 1 << lane, &[wave.get(source); 64]);
        }
        Operation::Gather { address, offset, source, result } => {
            gather(address, offset, source, result, wave)
        }
        Operation::Memory(ref access) => memory::access(access, wave, around)?,
    }
    wave.pc = next;
    Ok(())
}

fn holds(condition: Condition, wave: &Wave) -> bool {
    match condition {
        Condition::Always => true,
        Condition::Scc(wanted) => wave.scc == wanted,
        Condition::AnyVcc(wanted) => (wave.vcc() != 0) == wanted,
        Condition::AnyExec(wanted) => (wave.exec() != 0) == wanted,
    }
}

/// Deals workgroups out over the units of an MI300X or an RX 7900 XTX, and waves over four SIMDs.
pub fn place(register: PlaceRegister, wave: &Wave) -> u64 {
    let (group, simd, slot) = (wave.group, u64::from(wave.index % 4), u64::from(wave.index / 4));
    match register {
        PlaceRegister::XccId => group % 8,
        PlaceRegister::HwId => {
            let (engine, unit, round) = (group / 8 % 4, group / 32 % 9, group / 288 % 2);
            engine << 13 | unit << 8 | simd << 4 | (slot + 4 * round)
        }
        PlaceRegister::HwId1 => {
            let (engine, array, unit, round) =
                (group % 6, group / 6 % 2, group / 12 % 4, group / 48 % 2);
            engine << 18 | array << 16 | unit << 10 | simd << 8 | (slot + 8 * round)
        }
    }
}

/// An inactive lane gives zero.
fn gather(address: Operand, offset: u32, source: Operand, result: Operand, wave: &mut Wave) {
    let exec = wave.exec();
    let values = std::array::from_fn(|lane| {
        let from = (wave.get_lane(address, lane) + u64::from(offset)) as usize / 4 % wave.lanes;
        wave.get_lane(source, from) * (exec >> from & 1)
    });
    wave.set_lanes(result, exec, &values);
    wave.waits.issue(Queue::Lds, result.span());
}
