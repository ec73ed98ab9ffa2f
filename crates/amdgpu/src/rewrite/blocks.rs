//! The probe `blocks`. A wave counts in registers, and adds its counts to memory as it ends.

use std::cmp::Reverse;
use std::ops::Range;

use super::assembler::{Assembler, Destination, Value};
use super::borrowing::{Lane, Lanes, Temporaries};
use super::direct::Direct;
use super::spares::Spares;
use super::{Job, junctions};
use crate::isa::{EXEC, RegisterSet};
use crate::manifest::{Count, Counted};
use crate::{Block, Need, Refusal};

/// With no more blocks outside loops than these, a vector register costs more than it saves.
const FEW_FLAGS: usize = 5;
/// The registers with which an exit adds the counts.
const DATA: u32 = 0;
const OFFSETS: u32 = 2;
const BASE: u32 = 0;

/// A block that is counted.
struct Site {
    unit: usize,
    place: usize,
    /// Its place among all blocks.
    block: usize,
    /// 0 if it runs once at most, so that setting a flag counts it.
    depth: u32,
    /// Whether a scalar addition would destroy the kernel's SCC there.
    needs_scc: bool,
}

#[derive(Clone, Copy)]
enum Home {
    Scalar(u32),
    Lane(Lane),
}

#[derive(Clone, Copy, PartialEq)]
enum Scheme {
    Scalars,
    Lanes,
}

struct Allocation {
    spares: Spares,
    /// One for each site.
    homes: Vec<Home>,
    temporaries: Temporaries,
}

/// `sites` are the deepest first, and those get scalar registers, where counting is one instruction.
fn allocate(
    scheme: Scheme,
    sites: &[Site],
    mut spares: Spares,
    wave_size: u32,
) -> Option<Allocation> {
    let wants_scalar = |site: &Site| !site.needs_scc && (site.depth > 0 || scheme != Scheme::Lanes);
    let loops = || sites.iter().filter(|site| site.depth > 0);
    let adds_in_lanes =
        loops().any(|site| site.needs_scc) || loops().count() > spares.costless_sgprs();
    let pairs = usize::from(scheme == Scheme::Lanes && adds_in_lanes);
    let (temporaries, mut lanes) = (Temporaries::spare(pairs, &mut spares), Lanes::default());
    let mut scalars = if scheme == Scheme::Scalars { usize::MAX } else { spares.costless_sgprs() };
    let home = |site: &Site| match scheme {
        _ if wants_scalar(site) && scalars > 0 => {
            scalars -= 1;
            spares.sgpr().map(Home::Scalar)
        }
        Scheme::Scalars => None,
        Scheme::Lanes => lanes.take(&mut spares, wave_size).map(Home::Lane),
    };
    let homes = sites.iter().map(home).collect::<Option<_>>()?;
    let temporaries = temporaries.complete(pairs, &mut spares, &mut lanes, wave_size)?;
    Some(Allocation { spares, homes, temporaries })
}

/// Says whether the count of a block of the unit with this number is wanted.
type Wanted<'a> = &'a dyn Fn(usize, &Block) -> bool;

/// What counting at `sites` is likely to cost, if each loop has eight passes.
fn likely_cost(sites: &[Site]) -> u64 {
    let cost = |site: &Site| (1 + 3 * u64::from(site.needs_scc)) << (3 * site.depth.min(12));
    sites.iter().map(cost).sum()
}

/// Describes some blocks, among them all that are `wanted`, and chooses those to count. Counting only
/// the wanted ones is usually cheapest, but where they are many, the others' counts may imply theirs.
fn choose_sites(
    job: &Job,
    wanted: Option<Wanted>,
    place_in: impl Fn(usize, Range<usize>) -> Option<usize>,
) -> Result<(Vec<Counted>, Vec<Site>), Refusal> {
    let for_all = sites_for(job, None, &place_in);
    if wanted.is_none() {
        return for_all;
    }
    match (sites_for(job, wanted, &place_in), for_all) {
        (Ok(some), Ok(all)) if likely_cost(&all.1) < likely_cost(&some.1) => Ok(all),
        (some, all) => some.or(all),
    }
}

/// The `wanted` blocks with a site each, or else all blocks with the sites that are off a spanning
/// tree. `place_in` finds a place among a unit's.
fn sites_for(
    job: &Job,
    wanted: Option<Wanted>,
    place_in: impl Fn(usize, Range<usize>) -> Option<usize>,
) -> Result<(Vec<Counted>, Vec<Site>), Refusal> {
    let (mut blocks, mut sites) = (Vec::new(), Vec::new());
    for (unit, probed) in job.units.iter().enumerate() {
        let (function, first) = (&probed.function, blocks.len());
        let site = |(block, number): (&Block, usize)| {
            let place = place_in(unit, block.instructions.clone())?;
            let depth = block.depth + u32::from(unit > 0);
            Some(Site {
                unit,
                place,
                block: number,
                depth,
                needs_scc: depth > 0 && probed.points[place].is_scc_live,
            })
        };
        let possible: Vec<_> = function.blocks.iter().zip(first..).map(site).collect();
        let cost = |number: usize| {
            possible[number].as_ref().map_or((u32::MAX, true), |site| (site.depth, site.needs_scc))
        };
        let passages = junctions::passages(function, cost);
        for ((block, passage), site) in function.blocks.iter().zip(passages).zip(possible) {
            if wanted.is_some_and(|wanted| !wanted(unit, block)) {
                continue;
            } else if passage.is_counted || wanted.is_some() {
                let site = site.ok_or_else(|| probed.why_no_place(block.instructions.clone()))?;
                sites.push(Site { block: blocks.len(), ..site });
            }
            let [from, to] =
                [passage.from, passage.to].map(|junction| (2 * first + junction) as u32);
            let offset = job.offset(function.instructions[block.instructions.start].address);
            blocks.push(Counted(
                offset,
                block.instructions.len() as u32,
                if wanted.is_some() { Count::alone(None) } else { Count::Between(from, to, None) },
            ));
        }
    }
    sites.sort_by_key(|site| Reverse(site.depth));
    Ok((blocks, sites))
}

fn note_counter(job: &mut Job, site: &Site, counter: u32) {
    if let Count::Between(.., counted_by) = &mut job.probes.blocks[site.block].2 {
        *counted_by = Some(counter);
    }
}

fn clear(code: &mut Assembler, scalars: &[u32], lanes: &[Lane]) {
    let mut rest = scalars;
    while let [first, after @ ..] = rest {
        let is_pair = first.is_multiple_of(2) && after.first() == Some(&(first + 1));
        code.quiet_scalar(
            if is_pair { "s_mov_b64" } else { "s_mov_b32" },
            *first,
            &[Value::Number(0)],
        );
        rest = &after[usize::from(is_pair)..];
    }
    if lanes.len() <= 4 {
        return lanes
            .iter()
            .for_each(|&(register, lane)| code.write_lane(register, lane, Value::Number(0)));
    }
    // The active lanes and then the others, which needs no register to keep EXEC in.
    for _ in 0..2 {
        let registers = lanes.iter().filter(|(_, lane)| *lane == 0);
        registers
            .for_each(|&(register, _)| code.vector("v_mov_b32", register, &[Value::Number(0)]));
        code.mask("s_not", EXEC, &[Value::Scalar(EXEC)]);
    }
}

/// Each lane adds one count, from `first_counter` on. The scalar ones fill up the last register of lanes.
pub fn flush(code: &mut Assembler, scalars: &[u32], lanes: &[Lane], first_counter: u32) {
    let (wave_size, all) = (code.wave_size as usize, lanes.len() + scalars.len());
    let from = code.program_counter(BASE);
    for first in (0..all).step_by(wave_size) {
        let count = wave_size.min(all - first) as u32;
        if first == 0 || count < code.wave_size {
            code.enable_lanes(0, count);
        }
        if first == 0 {
            code.lane_offsets(OFFSETS, count, 3);
            code.vector(
                "v_add_u32 v_add_nc_u32",
                OFFSETS,
                &[Assembler::DISTANCE, Value::Vector(OFFSETS)],
            );
            code.link(from, Destination::Counter(8 * first_counter));
            code.vector("v_mov_b32", DATA + 1, &[Value::Number(0)]);
        } else {
            code.add_to_vector(OFFSETS, 8 * wave_size as i32);
        }
        lanes
            .get(first)
            .iter()
            .for_each(|(register, _)| code.vector("v_mov_b32", DATA, &[Value::Vector(*register)]));
        for counter in lanes.len().max(first)..first + count as usize {
            code.write_lane(
                DATA,
                (counter - first) as u32,
                Value::Scalar(scalars[counter - lanes.len()]),
            );
        }
        code.atomic_add([OFFSETS, DATA], BASE, 0, false);
    }
}

fn count_in_registers(job: &mut Job, sites: &[Site], homes: Vec<Home>, temporaries: &Temporaries) {
    let (mut scalars, mut lanes) = (Vec::new(), Vec::new());
    let in_lanes = homes.iter().filter(|home| matches!(home, Home::Lane(_))).count();
    for (site, home) in sites.iter().zip(homes) {
        let (mut code, one) = (job.assembler(), Value::Number(1));
        match home {
            Home::Scalar(register) if site.depth == 0 => {
                code.quiet_scalar("s_mov_b32", register, &[one])
            }
            Home::Scalar(register) => code.quiet_scalar(
                "s_add_u32 s_add_co_u32",
                register,
                &[Value::Scalar(register), one],
            ),
            Home::Lane((register, lane)) if site.depth == 0 => code.write_lane(register, lane, one),
            Home::Lane((register, lane)) => {
                temporaries.lend(&mut code, RegisterSet::default(), |code, [saved]| {
                    code.mask("s_mov", saved, &[Value::Scalar(EXEC)]);
                    code.enable_lanes(lane, 1);
                    code.add_to_vector(register, 1);
                    code.mask("s_mov", EXEC, &[Value::Scalar(saved)]);
                })
            }
        }
        job.units[site.unit].insert(site.place, code.finish());
        note_counter(
            job,
            site,
            if matches!(home, Home::Lane(_)) { lanes.len() } else { in_lanes + scalars.len() }
                as u32,
        );
        match home {
            Home::Scalar(register) => scalars.push(register),
            Home::Lane(lane) => lanes.push(lane),
        }
    }
    job.probes.counters = sites.len() as u32;
    let mut prologue = Assembler::new(job.target, job.wave_size, false);
    clear(&mut prologue, &scalars, &lanes);
    job.prologue = prologue.finish();
    job.at_exits(|code| flush(code, &scalars, &lanes, 0));
}

pub fn put_in(job: &mut Job, spares: &mut Spares) -> Result<(), Refusal> {
    count(job, spares, None).map(drop)
}

/// Counts at least the blocks that are `wanted`. Returns whether the probes are squeezed in.
pub fn put_in_some(
    job: &mut Job,
    spares: &mut Spares,
    wanted: impl Fn(usize, &Block) -> bool,
) -> Result<bool, Refusal> {
    count(job, spares, Some(&wanted))
}

fn count(job: &mut Job, spares: &mut Spares, wanted: Option<Wanted>) -> Result<bool, Refusal> {
    let (blocks, sites) =
        choose_sites(job, wanted, |unit, places| job.units[unit].best_place(places))?;
    let has_few_flags = sites.iter().filter(|site| site.depth == 0).count() <= FEW_FLAGS;
    let schemes = if has_few_flags {
        [Scheme::Scalars, Scheme::Lanes]
    } else {
        [Scheme::Lanes, Scheme::Scalars]
    };
    let attempts = schemes
        .into_iter()
        .filter_map(|scheme| allocate(scheme, &sites, spares.clone(), job.wave_size));
    if let Some(best) = attempts.min_by_key(|attempt| Reverse(attempt.spares.waves_per_simd())) {
        (*spares, job.probes.blocks) = (best.spares, blocks);
        count_in_registers(job, &sites, best.homes, &best.temporaries);
        return Ok(false);
    }
    let direct = Direct::new(job, spares);
    let (blocks, sites) =
        choose_sites(job, wanted, |unit, places| direct.place(job, unit, places))?;
    job.probes.blocks = blocks;
    for site in &sites {
        let counter = direct.count(job, (site.unit, site.place), Need::Waves);
        note_counter(job, site, counter);
    }
    Ok(direct.is_squeezed())
}
