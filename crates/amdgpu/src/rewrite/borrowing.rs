//! Scalar registers for the length of one probe: spare ones, or else the kernel's own, whose values
//! wait meanwhile in lanes of a spare vector register.

use super::assembler::{Assembler, Value};
use super::spares::Spares;
use crate::isa::RegisterSet;

/// Any kernel has these, once its descriptor has been made to allow for them.
const BORROWABLE_SGPRS: u32 = 18;

/// A vector register, and one of its lanes.
pub type Lane = (u32, u32);

/// Hands out lanes of spare vector registers.
#[derive(Clone, Default)]
pub struct Lanes {
    pub registers: Vec<u32>,
    pub taken: u32,
}

impl Lanes {
    pub fn take(&mut self, spares: &mut Spares, wave_size: u32) -> Option<Lane> {
        if self.taken.is_multiple_of(wave_size) {
            self.registers.push(spares.vgpr()?);
        }
        self.taken += 1;
        Some((*self.registers.last()?, (self.taken - 1) % wave_size))
    }

    /// For a lane that needs no register of the probes' own around it.
    pub fn take_any(&mut self, spares: &mut Spares, wave_size: u32) -> Option<Lane> {
        spares.idle_lanes.pop().or_else(|| self.take(spares, wave_size))
    }
}

/// Pairs of scalar registers for a probe to work in: spare ones, and ones that it borrows from the
/// kernel and parks in vector lanes meanwhile.
#[derive(Clone, Default)]
pub struct Temporaries {
    spare: Vec<u32>,
    parking: Vec<Lane>,
    loaded: RegisterSet,
}

impl Temporaries {
    /// As many of `pairs` as are spare. [`Self::complete`] has to follow.
    pub fn spare(pairs: usize, spares: &mut Spares) -> Self {
        let spare = (0..pairs).map_while(|_| spares.sgpr_pair()).collect();
        Self { spare, parking: Vec::new(), loaded: spares.loaded }
    }

    pub fn complete(
        mut self,
        pairs: usize,
        spares: &mut Spares,
        lanes: &mut Lanes,
        wave_size: u32,
    ) -> Option<Self> {
        for _ in 2 * self.spare.len()..2 * pairs {
            self.parking.push(lanes.take_any(spares, wave_size)?);
            spares.require_sgprs(BORROWABLE_SGPRS);
        }
        Some(self)
    }

    pub fn of(pairs: usize, spares: &mut Spares, wave_size: u32) -> Option<Self> {
        Self::spare(pairs, spares).complete(pairs, spares, &mut Lanes::default(), wave_size)
    }

    /// Runs `body` with the first register of each of `N` pairs, none of them among `in_use`.
    pub fn lend<const N: usize>(
        &self,
        code: &mut Assembler,
        in_use: RegisterSet,
        body: impl FnOnce(&mut Assembler, [u32; N]),
    ) {
        let is_free = |first: &u32| {
            !in_use.has(*first) && !in_use.has(first + 1) && !self.spare.contains(first)
        };
        let is_loaded = |first: &u32| self.loaded.has(*first) || self.loaded.has(first + 1);
        let mut borrowed: Vec<_> = (0..BORROWABLE_SGPRS).step_by(2).filter(is_free).collect();
        borrowed.sort_by_key(is_loaded);
        borrowed.truncate(N.saturating_sub(self.spare.len()));
        let parked = || borrowed.iter().flat_map(|&first| [first, first + 1]).zip(&self.parking);
        if borrowed.iter().any(is_loaded) {
            code.wait_for_scalars();
        }
        if !borrowed.is_empty() {
            code.after_vector_wrote_scalar();
        }
        parked().for_each(|(register, &(vector, lane))| {
            code.write_lane(vector, lane, Value::Scalar(register))
        });
        let mut pairs = self.spare.iter().chain(&borrowed);
        body(
            code,
            std::array::from_fn(|_| *pairs.next().expect("an access leaves enough to borrow")),
        );
        parked().for_each(|(register, &(vector, lane))| code.read_lane(register, vector, lane));
        if !borrowed.is_empty() {
            code.after_vector_wrote_scalar();
            code.forget_vector_reads();
        }
    }
}
