//! Counting straight into memory, and the probe `lanes`, whose sums would overflow a register.

use std::ops::Range;

use super::Job;
use super::assembler::Value;
use super::borrowing::Temporaries;
use super::spares::Spares;
use super::squeezed::Squeezed;
use crate::Refusal;
use crate::isa::{EXEC, RegisterSet};
use crate::manifest::{Count, Counted};

/// The registers for it.
pub enum Direct {
    Spare { data: u32, offset: u32, temporaries: Temporaries },
    Squeezed(Squeezed),
}

impl Direct {
    pub fn new(job: &Job, spares: &mut Spares) -> Self {
        let with_spares = |spares: &mut Spares| {
            let (data, offset) = (spares.vgpr_pair()?, spares.vgpr()?);
            Some(Self::Spare {
                data,
                offset,
                temporaries: Temporaries::of(2, spares, job.wave_size)?,
            })
        };
        let before = spares.clone();
        with_spares(spares).unwrap_or_else(|| {
            *spares = before;
            Self::Squeezed(Squeezed::new(job, spares))
        })
    }

    /// The first of some places that will do.
    pub fn place(&self, job: &Job, unit: usize, mut places: Range<usize>) -> Option<usize> {
        places.find(|&place| {
            job.units[unit].points[place].is_open
                && !matches!(self, Self::Squeezed(squeezed) if !squeezed.fits(unit, place))
        })
    }

    /// Adds 1 to a counter, and perhaps the active lanes to the next. It leaves SCC alone.
    pub fn count(
        &self,
        job: &mut Job,
        at @ (unit, place): (usize, usize),
        with_lanes: bool,
    ) -> u32 {
        let (mut code, counter) = (job.assembler(), job.probes.counters);
        match self {
            Self::Squeezed(squeezed) => squeezed.count(&mut code, at, counter, with_lanes),
            Self::Spare { data, offset, temporaries } => {
                temporaries.lend(&mut code, RegisterSet::default(), |code, [saved, base]| {
                    code.mask("s_mov", saved, &[Value::Scalar(EXEC)]);
                    code.add_in_first_lane(
                        [*offset, *data],
                        base,
                        counter,
                        with_lanes.then_some([saved, saved + 1]),
                    );
                    code.mask("s_mov", EXEC, &[Value::Scalar(saved)]);
                })
            }
        }
        job.units[unit].insert(place, code.finish());
        job.probes.counters += 1 + u32::from(with_lanes);
        counter
    }
}

/// A block is divided after each instruction that writes EXEC, so that each part has one set of lanes.
pub fn put_in_lanes(job: &mut Job, spares: &mut Spares) -> Result<(), Refusal> {
    let (direct, mut parts) = (Direct::new(job, spares), Vec::new());
    for (unit, probed) in job.units.iter().enumerate() {
        for block in &probed.function.blocks {
            let mut start = block.instructions.start;
            for end in start + 1..=block.instructions.end {
                if end == block.instructions.end || probed.points[end - 1].writes_exec {
                    let place = direct
                        .place(job, unit, start..end)
                        .ok_or_else(|| probed.why_no_place(start..end))?;
                    parts.push((
                        (unit, place),
                        probed.function.instructions[start].address,
                        end - start,
                    ));
                    start = end;
                }
            }
        }
    }
    for (at, address, instructions) in parts {
        let count = Count::WithLanes(direct.count(job, at, true));
        job.probes.blocks.push(Counted(job.offset(address), instructions as u32, count));
    }
    Ok(())
}
