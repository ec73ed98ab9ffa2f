//! Counting straight into memory, and the probe `lanes`, whose sums would overflow a register.

use std::ops::Range;

use super::Job;
use super::assembler::Value;
use super::borrowing::Temporaries;
use super::spares::Spares;
use super::squeezed::Squeezed;
use crate::isa::{EXEC, RegisterSet};
use crate::manifest::{Count, Counted};
use crate::{Need, Refusal};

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

    pub fn is_squeezed(&self) -> bool {
        matches!(self, Self::Squeezed(_))
    }

    /// The first of some places that will do.
    pub fn place(&self, job: &Job, unit: usize, mut places: Range<usize>) -> Option<usize> {
        places.find(|&place| {
            job.units[unit].points[place].is_open
                && !matches!(self, Self::Squeezed(squeezed) if !squeezed.fits(unit, place))
        })
    }

    /// Adds 1 to a counter, and whatever else `need` asks for to those after it. It leaves SCC alone.
    pub fn count(&self, job: &mut Job, at @ (unit, place): (usize, usize), need: Need) -> u32 {
        let (with_lanes, with_histogram) = (need >= Need::Lanes, need == Need::LaneHistogram);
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
                    if with_histogram {
                        code.add_to_histogram([*offset, *data], base, counter + 2);
                    }
                    code.mask("s_mov", EXEC, &[Value::Scalar(saved)]);
                })
            }
        }
        job.units[unit].insert(place, code.finish());
        job.probes.counters +=
            1 + u32::from(with_lanes) + u32::from(with_histogram) * job.wave_size;
        counter
    }
}

pub fn put_in_lanes(job: &mut Job, spares: &mut Spares) -> Result<(), Refusal> {
    let direct = Direct::new(job, spares);
    count_parts(job, &direct, |_, _| Need::Lanes)
}

/// Counts what `need_at` asks for the instruction at each place of each unit. A block is divided after
/// each instruction that writes EXEC, so that each part has one set of lanes.
pub fn count_parts(
    job: &mut Job,
    direct: &Direct,
    need_at: impl Fn(usize, usize) -> Need,
) -> Result<(), Refusal> {
    let mut parts = Vec::new();
    for (unit, probed) in job.units.iter().enumerate() {
        for block in &probed.function.blocks {
            let mut start = block.instructions.start;
            for end in start + 1..=block.instructions.end {
                if end == block.instructions.end || probed.points[end - 1].writes_exec {
                    parts.push((unit, start..end));
                    start = end;
                }
            }
        }
    }
    for (unit, places) in parts {
        let need = places.clone().map(|place| need_at(unit, place)).max().unwrap_or_default();
        if need == Need::Nothing {
            continue;
        } else if need == Need::LaneHistogram && direct.is_squeezed() {
            return Err(Refusal::Registers);
        }
        let place = direct
            .place(job, unit, places.clone())
            .ok_or_else(|| job.units[unit].why_no_place(places.clone()))?;
        let first = direct.count(job, (unit, place), need);
        let count = match need {
            Need::LaneHistogram => Count::WithHistogram { first, wave_size: job.wave_size },
            Need::Lanes => Count::WithLanes(first),
            Need::Waves | Need::Nothing => Count::alone(Some(first)),
        };
        let offset = job.offset(job.units[unit].function.instructions[places.start].address);
        job.probes.blocks.push(Counted(offset, places.len() as u32, count));
    }
    Ok(())
}
