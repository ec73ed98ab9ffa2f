//! Vector arithmetic, with the modifiers of its sources and its result.

use super::shuffle;
use crate::executor::instruction::{Operand, Part, Source, Vector};
use crate::executor::semantics::half::F16;
use crate::executor::semantics::{Kind, Value};
use crate::executor::wave::{Lanes, Wave};
use crate::executor::{field, sign_extend};

/// What an instruction has computed and not yet written.
pub struct Outcome<'a> {
    vector: &'a Vector,
    exec: u64,
    values: Lanes,
    mask: u64,
}

#[inline]
pub fn compute<'a>(vector: &'a Vector, wave: &Wave, sources: &mut [Lanes; 3]) -> Outcome<'a> {
    let mut exec = wave.exec();
    for (index, values) in sources.iter_mut().enumerate() {
        if vector.meaning.sources[index] != Kind::Absent {
            wave.get_lanes(vector.sources[index].operand, values);
            if let (0, Some(shuffle)) = (index, &vector.shuffle) {
                exec &= shuffle::apply(shuffle, wave, values);
            }
            modify(&vector.sources[index], values);
        }
    }
    let mut outcome = Outcome { vector, exec, values: [0; 64], mask: 0 };
    let values = &mut outcome.values[..wave.lanes];
    outcome.mask = (vector.meaning.apply)(sources, wave.get(vector.mask_in), values) & outcome.exec;
    if vector.clamps {
        values.iter_mut().for_each(|value| *value = clamp(*value, vector.meaning.result));
    }
    outcome
}

/// Both read their sources before either writes.
pub fn apply_pair(pair: &[Vector; 2], wave: &mut Wave, sources: &mut [Lanes; 3]) {
    let outcomes = pair.each_ref().map(|half| compute(half, wave, sources));
    outcomes.into_iter().for_each(|outcome| outcome.write(wave));
}

impl Outcome<'_> {
    pub fn write(mut self, wave: &mut Wave) {
        // The rest of the register is read only now, since the other half of a pair may have set it.
        if let Some(part) = self.vector.part {
            let rest = if self.vector.keeps_rest { self.vector.result } else { Operand::Null };
            for (lane, value) in self.values[..wave.lanes].iter_mut().enumerate() {
                *value = insert(*value as u32, part, wave.get_lane(rest, lane) as u32).into();
            }
        }
        wave.set_lanes(self.vector.result, self.exec, &self.values);
        for register in self.vector.masks_out {
            wave.set(register, self.mask);
        }
    }
}

fn modify(source: &Source, values: &mut Lanes) {
    if let Some(part) = source.part {
        values
            .iter_mut()
            .for_each(|value| *value = extend(*value as u32 >> part.first_bit, part).into());
    }
    if source.cleared | source.flipped != 0 {
        values.iter_mut().for_each(|value| *value = *value & !source.cleared ^ source.flipped);
    }
}

fn extend(value: u32, part: Part) -> u32 {
    if part.is_signed { sign_extend(value, part.bits) as u32 } else { field(value, 0, part.bits) }
}

fn insert(value: u32, part: Part, rest: u32) -> u32 {
    extend(value, part) << part.first_bit | rest & !(((1 << part.bits) - 1) << part.first_bit)
}

/// To the range from zero to one. A NaN becomes zero.
fn clamp(bits: u64, kind: Kind) -> u64 {
    let limit = |value: f64| if value > 0.0 { value.min(1.0) } else { 0.0 };
    match kind {
        Kind::Float16 => F16::nearest(limit(F16::unpack(bits).widen())).pack(),
        Kind::Float64 => limit(f64::from_bits(bits)).to_bits(),
        _ => (limit(f32::from_bits(bits as u32).into()) as f32).to_bits().into(),
    }
}
