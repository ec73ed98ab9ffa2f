//! Counting in a kernel that has no vector register to spare.
//!
//! The probe takes the first lane of three of the kernel's own, whose values wait meanwhile in scalar
//! registers that are dead there. Where too few are, live ones move to idle lanes first.

use super::Job;
use super::assembler::{Assembler, Value};
use super::borrowing::Lane;
use super::liveness::live_scalars;
use super::spares::Spares;
use crate::isa::{EXEC, RegisterSet};

const DATA: u32 = 0;
const OFFSET: u32 = 2;
/// Beside a pair for the address: two for EXEC, and one for each lane that is taken.
const SINGLES: usize = 5;

pub struct Squeezed {
    /// For each unit and instruction.
    live: Vec<Vec<RegisterSet>>,
    idle_lanes: Vec<Lane>,
    sgprs: u32,
    has_matrix: bool,
}

impl Squeezed {
    pub fn new(job: &Job, spares: &mut Spares) -> Self {
        spares.require_sgprs(spares.costless_sgprs_end());
        Self {
            live: job.units.iter().map(|unit| live_scalars(unit, job.wave_size)).collect(),
            idle_lanes: spares.idle_lanes.clone(),
            sgprs: spares.sgprs_end,
            has_matrix: job.units.iter().any(|unit| unit.has_matrix),
        }
    }

    /// The pair and then the singles, and those of them that are live.
    fn registers(&self, unit: usize, place: usize) -> Option<(Vec<u32>, Vec<u32>)> {
        let live = &self.live[unit][place];
        let pair = (0..self.sgprs - 1)
            .step_by(2)
            .min_by_key(|&first| u8::from(live.has(first)) + u8::from(live.has(first + 1)))?;
        let others = (0..self.sgprs).filter(|&number| number & !1 != pair);
        let singles = others
            .clone()
            .filter(|&number| !live.has(number))
            .chain(others.filter(|&number| live.has(number)));
        let all: Vec<_> = [pair, pair + 1].into_iter().chain(singles.take(SINGLES)).collect();
        let parked: Vec<_> = all.iter().copied().filter(|&number| live.has(number)).collect();
        (parked.len() <= self.idle_lanes.len()).then_some((all, parked))
    }

    pub fn fits(&self, unit: usize, place: usize) -> bool {
        self.registers(unit, place).is_some()
    }

    /// At a place that [`Self::fits`].
    pub fn count(
        &self,
        code: &mut Assembler,
        (unit, place): (usize, usize),
        counter: u32,
        with_lanes: bool,
    ) {
        let (all, parked) = self.registers(unit, place).expect("the place fits");
        let (base, saved, kept) = (all[0], [all[2], all[3]], all[4..].iter().copied().zip(0..));
        let parked = parked.into_iter().zip(&self.idle_lanes);
        let halves = (0..code.wave_size / 32).zip(saved);
        code.wait_for_all();
        if self.has_matrix {
            code.wait_for_matrix_units();
        }
        code.after_vector_wrote_scalar();
        parked.clone().for_each(|(scalar, &(register, lane))| {
            code.write_lane(register, lane, Value::Scalar(scalar))
        });
        kept.clone().for_each(|(keeper, register)| code.read_lane(keeper, register, 0));
        halves.clone().for_each(|(half, scalar)| {
            code.scalar("s_mov_b32", scalar, &[Value::Scalar(EXEC + half)])
        });
        code.add_in_first_lane([OFFSET, DATA], base, counter, with_lanes.then_some(saved));
        halves.for_each(|(half, scalar)| {
            code.scalar("s_mov_b32", EXEC + half, &[Value::Scalar(scalar)])
        });
        code.wait_for_all();
        kept.for_each(|(keeper, register)| code.write_lane(register, 0, Value::Scalar(keeper)));
        parked.for_each(|(scalar, &(register, lane))| code.read_lane(scalar, register, lane));
        code.after_vector_wrote_scalar();
        code.forget_vector_reads();
    }
}
