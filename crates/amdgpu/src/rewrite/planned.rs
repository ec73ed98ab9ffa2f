//! Putting in what a [`Plan`] asks for, and counting only where it asks.

use super::direct::{self, Direct};
use super::per_wave::PerWave;
use super::spares::Spares;
use super::{Job, blocks};
use crate::plan::{Need, Plan};
use crate::{Kernel, Refusal};

/// Divides a list that has an item for each instruction into one for each unit.
pub fn by_unit<T: Copy + Default>(job: &Job, all: &[T]) -> Vec<Vec<T>> {
    let mut items = all.iter().copied().chain(std::iter::repeat(T::default()));
    job.units.iter().map(|unit| items.by_ref().take(unit.points.len()).collect()).collect()
}

pub fn put_in(
    job: &mut Job,
    spares: &mut Spares,
    kernel: &Kernel,
    plan: &Plan,
    number: u32,
) -> Result<(), Refusal> {
    let mut needs = by_unit(job, &plan.needs);
    job.probes.planned = plan.ids.clone();
    let function = &job.units[0].function;
    if plan.at_entry > Need::Nothing {
        if !function.predecessors()[0].is_empty() {
            return Err(Refusal::Planned("its first instruction is in a loop"));
        }
        needs[0][0] = needs[0][0].max(plan.at_entry);
        job.probes.entry_block = Some(job.offset(function.instructions[0].address));
    }
    // The clocks are stopped before the counts are added to memory, and are written out after that.
    let per_wave = PerWave::start(job, spares, kernel, plan)?;
    let most = needs.iter().flatten().copied().max().unwrap_or_default();
    let need_at = |unit: usize, place: usize| needs[unit][place];
    let is_squeezed = match most {
        Need::Nothing => false,
        Need::Waves => blocks::put_in_some(job, spares, |unit, block| {
            block.instructions.clone().any(|place| need_at(unit, place) > Need::Nothing)
        })?,
        Need::Lanes | Need::LaneHistogram => {
            let direct = Direct::new(job, spares);
            direct::count_parts(job, &direct, need_at)?;
            direct.is_squeezed()
        }
    };
    match per_wave {
        // A squeezed probe takes any scalar register that the kernel does not need, so also these.
        Some(_) if is_squeezed => return Err(Refusal::Registers),
        Some(per_wave) => per_wave.finish(job, number),
        None => {}
    }
    Ok(())
}
