//! The state of one wave.

use super::instruction::Operand;
use super::registers::{EXEC, SCALARS, VCC, VECTORS};
use super::waits::Waits;

/// What the ABI leaves undefined holds this. It is a NaN, and no half of a valid address.
pub const POISON: u32 = 0x7ffb_adad;

/// A value for each lane.
pub type Lanes = [u64; 64];

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    AtBarrier,
    Ended,
}

pub struct Wave {
    pub state: State,
    pub pc: u64,
    /// Where the program keeps the instruction that was executed last.
    pub last_slot: usize,
    pub lanes: usize,
    /// Its number in the dispatch, its workgroup's, and its own in the workgroup.
    pub number: u64,
    pub group: u64,
    pub index: u32,
    pub scc: bool,
    pub scalars: [u32; SCALARS],
    pub vectors: Vec<[u32; 64]>,
    pub has_released_vgprs: bool,
    /// The scratch of each lane in turn.
    pub scratch: Vec<u8>,
    pub waits: Waits,
}

impl Wave {
    pub fn new() -> Self {
        Self {
            state: State::Ended,
            pc: 0,
            last_slot: 0,
            lanes: 64,
            number: 0,
            group: 0,
            index: 0,
            scc: false,
            scalars: [0; SCALARS],
            vectors: vec![[0; 64]; VECTORS],
            has_released_vgprs: false,
            scratch: Vec::new(),
            waits: Waits::default(),
        }
    }

    pub fn exec(&self) -> u64 {
        self.get(self.mask_register(EXEC))
    }

    /// For an instruction whose effect with inactive lanes is not implemented.
    pub fn require_all_lanes(&self) -> Result<(), String> {
        match self.exec() {
            exec if exec.count_ones() as usize == self.lanes => Ok(()),
            exec => Err(format!("all lanes have to be active, but EXEC is {exec:#x}")),
        }
    }

    pub fn vcc(&self) -> u64 {
        self.get(self.mask_register(VCC))
    }

    pub fn mask_register(&self, first: u32) -> Operand {
        Operand::Scalar { first, count: self.lanes as u32 / 32 }
    }

    /// The value of an operand that is the same in all lanes.
    pub fn get(&self, operand: Operand) -> u64 {
        self.get_lane(operand, 0)
    }

    pub fn get_lane(&self, operand: Operand, lane: usize) -> u64 {
        let join = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let scalar = |number: u32| self.scalars[number as usize];
        let vector = |number: u32| self.vectors[number as usize][lane];
        match operand {
            Operand::Null => 0,
            Operand::Constant(value) => value,
            Operand::Scalar { first, count: 1 } => scalar(first).into(),
            Operand::Scalar { first, .. } => join(scalar(first), scalar(first + 1)),
            Operand::Vector { first, count: 1 } => vector(first).into(),
            Operand::Vector { first, .. } => join(vector(first), vector(first + 1)),
        }
    }

    pub fn get_lanes(&self, operand: Operand, values: &mut Lanes) {
        let Operand::Vector { first, count } = operand else {
            return values[..self.lanes].fill(self.get(operand));
        };
        let words = |number: u32| self.vectors[number as usize][..self.lanes].iter();
        values.iter_mut().zip(words(first)).for_each(|(value, &low)| *value = low.into());
        if count > 1 {
            let pairs = values.iter_mut().zip(words(first + 1));
            pairs.for_each(|(value, &high)| *value |= u64::from(high) << 32);
        }
    }

    /// Writes to scalar registers.
    pub fn set(&mut self, operand: Operand, value: u64) {
        if let Operand::Scalar { first, count } = operand {
            for word in 0..count {
                self.scalars[(first + word) as usize] = (value >> (32 * word)) as u32;
            }
        }
    }

    /// Writes the lanes of `mask` in vector registers.
    pub fn set_lanes(&mut self, operand: Operand, mask: u64, values: &Lanes) {
        let Operand::Vector { first, count } = operand else { return };
        for word in 0..count {
            let register = &mut self.vectors[(first + word) as usize][..self.lanes];
            let part = |value: u64| (value >> (32 * word)) as u32;
            if mask == u64::MAX >> (64 - self.lanes) {
                register.iter_mut().zip(values).for_each(|(to, &value)| *to = part(value));
            } else {
                lanes_of(mask).for_each(|lane| register[lane] = part(values[lane]));
            }
        }
    }
}

pub fn lanes_of(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lane)
    })
}
