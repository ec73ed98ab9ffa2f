//! What a wave keeps in spare scalar registers until it ends: its timers, its first lanes and the
//! kernel's arguments.

use std::ops::Range;

use super::assembler::{Assembler, Snippet, Value};
use super::planned::by_unit;
use super::points::Unit;
use super::spares::Spares;
use super::{Job, blocks, trace};
use crate::isa::{EXEC, Role};
use crate::manifest::{RECORD_HEAD_BYTES, Recorded, Timed};
use crate::plan::Plan;
use crate::{Kernel, Refusal};

/// The probes at a wave's exit work in the scalar registers below this one.
const EXIT_SGPRS: u32 = 6;

/// The registers with which the clock is read.
#[derive(Clone, Copy)]
struct Clock {
    pair: u32,
    saved_scc: u32,
}

impl Clock {
    /// Starts the timer in `total`, or stops it. Both replace it by the time less itself less one,
    /// so that the two together add the time between them.
    fn toggle(self, code: &mut Assembler, total: u32, is_scc_live: bool) {
        code.real_time(self.pair);
        code.wait_for_scalars();
        if is_scc_live {
            code.scalar("s_cselect_b32", self.saved_scc, &[Value::Number(1), Value::Number(0)]);
        }
        code.scalar("s_not_b32", total, &[Value::Scalar(total)]);
        code.scalar("s_add_u32 s_add_co_u32", total, &[total, self.pair].map(Value::Scalar));
        if is_scc_live {
            code.compare("s_cmp_lg_u32", self.saved_scc, Value::Number(0));
        }
    }
}

/// The instructions of a block from its first timed one to its last, with any that cannot be parted
/// from those. It leaves out a last instruction after which the block is not left by falling through.
fn stretch(unit: &Unit, block: Range<usize>, is_timed: &[bool]) -> Option<Range<usize>> {
    let first = block.clone().find(|&place| is_timed[place])?;
    let last = block.clone().rfind(|&place| is_timed[place])?;
    let is_open = |&place: &usize| unit.points.get(place).is_some_and(|point| point.is_open);
    let role = unit.function.instructions[block.end - 1].role();
    let falls_through = !matches!(role, Role::End | Role::Jump | Role::Branch | Role::SetPc);
    let exit = unit.exits.iter().copied().find(|exit| block.contains(exit));
    let limit = exit.unwrap_or(block.end - usize::from(!falls_through));
    let start = (block.start..=first).rfind(is_open).or_else(|| (first..limit).find(is_open))?;
    let end = (last + 1..=limit).find(is_open).or_else(|| (start..=limit).rfind(is_open))?;
    (start < end).then_some(start..end)
}

/// Has the timer in `total` run in the timed instructions, which have to be the kernel's own.
fn time_stretches(
    job: &mut Job,
    clock: Clock,
    total: u32,
    is_timed: &[bool],
) -> Result<(), Refusal> {
    let is_timed = by_unit(job, is_timed);
    if is_timed[1..].iter().flatten().any(|&is_timed| is_timed) {
        return Err(Refusal::Planned(
            "the lines to time are in a function that is not inlined; time the line that calls it",
        ));
    }
    for block in job.units[0].function.blocks.clone() {
        let block = block.instructions;
        let Some(stretch) = stretch(&job.units[0], block.clone(), &is_timed[0]) else { continue };
        for place in [stretch.start, stretch.end] {
            let mut code = job.assembler();
            clock.toggle(&mut code, total, job.units[0].points[place].is_scc_live);
            if place == block.end {
                job.units[0].trailers.push((place - 1, code.finish()));
            } else {
                job.units[0].insert(place, code.finish());
            }
        }
    }
    Ok(())
}

/// The registers, from when they have been handed out until the exits have been given their code.
pub struct PerWave {
    prologue: Snippet,
    /// Each timer's id and register.
    timers: Vec<(u32, u32)>,
    clock: Clock,
    /// The registers that follow the kernel's number in a record, if there is one.
    record: Option<Vec<u32>>,
}

impl PerWave {
    /// Takes the registers and puts in the timers, or gives `None` if `plan` has no use for them.
    pub fn start(
        job: &mut Job,
        spares: &mut Spares,
        kernel: &Kernel,
        plan: &Plan,
    ) -> Result<Option<Self>, Refusal> {
        if plan.timers.is_empty() && !plan.has_records {
            return Ok(None);
        }
        spares.require_sgprs(EXIT_SGPRS);
        spares.forget_sgprs_below(EXIT_SGPRS);
        let pair = spares.sgpr_pair().ok_or(Refusal::Registers)?;
        let mut take = || spares.sgpr().ok_or(Refusal::Registers);
        let clock = Clock { pair, saved_scc: take()? };
        let (mut code, mut timers) = (Assembler::new(job.target, job.wave_size, false), Vec::new());
        let mut words = Vec::new();
        if plan.has_records {
            for half in 0..job.wave_size / 32 {
                let register = *words.push_mut(take()?);
                code.scalar("s_mov_b32", register, &[Value::Scalar(EXEC + half)]);
            }
            let mut recorded = Recorded { lane_words: words.len() as u32, ..Recorded::default() };
            for (number, bytes) in &plan.arguments {
                let no_pointer = Refusal::Planned("it is not given the address of its arguments");
                let base = kernel.descriptor.kernarg_sgprs().ok_or(no_pointer)?;
                let first = 4 * (1 + words.len() as u32) + bytes.start % 4;
                recorded.arguments.push((*number, first..first + bytes.len() as u32));
                for offset in (bytes.start & !3..bytes.end).step_by(4) {
                    let register = *words.push_mut(take()?);
                    code.scalar_load("s_load_dword s_load_b32", register, base, offset);
                }
            }
            code.wait_for_scalars();
            recorded.first_timer = 1 + words.len() as u32;
            job.probes.recorded = Some(recorded);
        }
        for timer in &plan.timers {
            let total = *words.push_mut(take()?);
            timers.push((timer.id, total));
            code.scalar("s_mov_b32", total, &[Value::Number(0)]);
            match &timer.is_timed {
                Some(is_timed) => time_stretches(job, clock, total, is_timed)?,
                None => {
                    clock.toggle(&mut code, total, false);
                    job.at_exits(|code| clock.toggle(code, total, false));
                }
            }
        }
        // A record has a word for the kernel's number, and the flush of timers a lane for the waves.
        if words.len() >= RECORD_HEAD_BYTES as usize / 4 {
            return Err(Refusal::Planned("its probes have too many timers and arguments"));
        }
        let record = plan.has_records.then_some(words);
        Ok(Some(Self { prologue: code.finish(), timers, clock, record }))
    }

    /// Has each exit add the timers to counters, and write its record as the kernel `number`.
    pub fn finish(self, job: &mut Job, number: u32) {
        // This comes first, while EXEC and the address of the arguments are as the launch left them.
        debug_assert!(job.prologue.links.is_empty());
        job.prologue.words.splice(..0, self.prologue.words);
        if !self.timers.is_empty() {
            let (ids, mut scalars): (Vec<_>, Vec<_>) = self.timers.into_iter().unzip();
            let (first_counter, one) = (job.probes.counters, self.clock.saved_scc);
            scalars.push(one);
            job.probes.counters += scalars.len() as u32;
            job.probes.timed = Some(Timed { ids, first_counter });
            job.at_exits(|code| {
                code.scalar("s_mov_b32", one, &[Value::Number(1)]);
                blocks::flush(code, &scalars, &[], first_counter);
            });
        }
        if let Some(words) = self.record {
            job.at_exits(|code| trace::write_at_exit(code, number, &words));
        }
    }
}
