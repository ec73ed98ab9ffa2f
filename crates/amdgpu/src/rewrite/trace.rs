//! The probes `waves` and `memory`, which write records to a buffer that the host provides.

use super::Job;
use super::assembler::{Assembler, Destination, Value};
use super::borrowing::{Lane, Lanes, Temporaries};
use super::spares::Spares;
use crate::isa::{Access, EXEC, RegisterSet};
use crate::manifest::{LANES_BYTES, Probe, RECORD_HEAD_BYTES};
use crate::{Family, Refusal};

/// The offsets in the header.
const CAPACITY: u32 = 8;
const CURSOR: u32 = 16;

/// The registers that write a record.
#[derive(Clone, Copy)]
struct Pen {
    /// A pair. The first then gathers the record's head, a word in each lane.
    data: u32,
    offset: u32,
    /// Three pairs, of which only the first register of `capacity` is used.
    slot: u32,
    record: u32,
    capacity: u32,
}

impl Pen {
    /// Claims a record, and unless the buffer is full, runs `fill` with its address in `record`.
    /// This changes EXEC and SCC.
    fn write(self, code: &mut Assembler, probe: Probe, fill: impl FnOnce(&mut Assembler)) {
        let (Self { data, offset, slot, record, capacity }, zero) = (self, Value::Number(0));
        let add = |code: &mut Assembler, pair: u32, [low, high]: [Value; 2]| {
            code.scalar("s_add_u32 s_add_co_u32", pair, &[Value::Scalar(pair), low]);
            code.scalar("s_addc_u32 s_add_co_ci_u32", pair + 1, &[Value::Scalar(pair + 1), high]);
        };
        code.enable_lanes(0, 1);
        let from = code.program_counter(slot);
        add(code, slot, [Assembler::DISTANCE, zero]);
        code.link(from, Destination::TraceHeader);
        code.scalar_load("s_load_dwordx2 s_load_b64", record, slot, 0);
        code.scalar_load("s_load_dword s_load_b32", capacity, slot, CAPACITY);
        for (register, value) in [(offset, zero), (data, Value::Number(1)), (data + 1, zero)] {
            code.vector("v_mov_b32", register, &[value]);
        }
        code.atomic_add([offset, data], slot, CURSOR, true);
        code.wait_for_all();
        (0..2).for_each(|half| code.read_lane(slot + half, data + half, 0));
        code.after_vector_wrote_scalar();
        code.compare("s_cmp_eq_u32", slot + 1, zero);
        code.scalar("s_cselect_b32", slot, &[Value::Scalar(slot), Value::Number(-1)]);
        code.compare("s_cmp_lt_u32", slot, Value::Scalar(capacity));
        code.if_scc(|code| {
            let factors =
                [Value::Scalar(slot), Value::Number(probe.record_bytes().unwrap_or(0) as i32)];
            code.scalar("s_mul_hi_u32", slot + 1, &factors);
            code.scalar("s_mul_i32", slot, &factors);
            add(code, record, [slot, slot + 1].map(Value::Scalar));
            code.enable_lanes(0, code.wave_size);
            code.lane_offsets(offset, code.wave_size, 2);
            code.vector("v_mov_b32", data, &[zero]);
            fill(code);
        });
    }

    fn put_number(self, code: &mut Assembler, word: u32, number: u32) {
        code.scalar("s_mov_b32", self.slot, &[Value::Number(number as i32)]);
        code.write_lane(self.data, word, Value::Scalar(self.slot));
    }

    fn put_registers(
        self,
        code: &mut Assembler,
        first_word: u32,
        registers: impl IntoIterator<Item = u32>,
    ) {
        registers
            .into_iter()
            .zip(first_word..)
            .for_each(|(scalar, word)| code.write_lane(self.data, word, Value::Scalar(scalar)));
    }

    fn store_head(self, code: &mut Assembler) {
        code.enable_lanes(0, RECORD_HEAD_BYTES / 4);
        code.store([self.offset, self.data], self.record, 0);
    }
}

/// At an exit, the kernel's own registers are free.
const EXIT_PEN: Pen = Pen { data: 0, offset: 2, slot: 0, record: 2, capacity: 4 };

/// Writes a record of the kernel's `number` and then some scalar `registers`.
pub fn write_at_exit(code: &mut Assembler, number: u32, registers: &[u32]) {
    EXIT_PEN.write(code, Probe::Waves, |code| {
        EXIT_PEN.put_number(code, 0, number);
        EXIT_PEN.put_registers(code, 1, registers.iter().copied());
        EXIT_PEN.store_head(code);
    });
}

/// Where a wave keeps its start.
enum Start {
    Pair(u32),
    Lanes([Lane; 2], Temporaries),
}

/// The words of a record are the kernel's number, 0, the start, the end, the hardware's id and the chiplet.
pub fn put_in_waves(job: &mut Job, spares: &mut Spares, number: u32) -> Result<(), Refusal> {
    const END: u32 = 6;
    spares.require_sgprs(END + 2);
    spares.forget_sgprs_below(END + 2);
    let in_lanes = |spares: &mut Spares| {
        let (mut lanes, wave_size) = (Lanes::default(), job.wave_size);
        let places = [lanes.take_any(spares, wave_size)?, lanes.take_any(spares, wave_size)?];
        Some(Start::Lanes(
            places,
            Temporaries::spare(1, spares).complete(1, spares, &mut lanes, wave_size)?,
        ))
    };
    let start = spares
        .sgpr_pair()
        .map(Start::Pair)
        .or_else(|| in_lanes(spares))
        .ok_or(Refusal::Registers)?;
    let mut code = Assembler::new(job.target, job.wave_size, false);
    let read_clock = |code: &mut Assembler, pair| {
        code.real_time(pair);
        code.wait_for_scalars();
    };
    match &start {
        Start::Pair(pair) => read_clock(&mut code, *pair),
        Start::Lanes(lanes, temporaries) => {
            temporaries.lend(&mut code, RegisterSet::default(), |code, [pair]| {
                read_clock(code, pair);
                lanes.iter().zip(pair..).for_each(|(&(register, lane), half)| {
                    code.write_lane(register, lane, Value::Scalar(half))
                });
            })
        }
    }
    job.prologue = code.finish();
    job.at_exits(|code| {
        let pen = EXIT_PEN;
        read_clock(code, END);
        pen.write(code, Probe::Waves, |code| {
            pen.put_number(code, 0, number);
            let start = match start {
                Start::Pair(pair) => pair,
                Start::Lanes(lanes, _) => {
                    lanes
                        .into_iter()
                        .zip(pen.slot..)
                        .for_each(|((register, lane), half)| code.read_lane(half, register, lane));
                    code.after_vector_wrote_scalar();
                    pen.slot
                }
            };
            pen.put_registers(code, 2, [start, start + 1, END, END + 1]);
            let place = if code.family() == Family::Gfx9 { 4 } else { 23 };
            for (register, word) in
                [place].into_iter().chain(code.target.has_chiplets().then_some(20)).zip(6..)
            {
                code.hardware_register(pen.slot, register);
                pen.put_registers(code, word, [pen.slot]);
            }
            pen.store_head(code);
        });
    });
    Ok(())
}

/// The words of a record are the kernel's number, the site's, EXEC, four of the base or resource,
/// and a buffer's scalar offset. Each active lane's one or two words of address follow.
fn record_access(code: &mut Assembler, pen: Pen, saved: u32, access: &Access, numbers: [u32; 2]) {
    pen.write(code, Probe::Memory, |code| {
        numbers.into_iter().zip(0..).for_each(|(number, word)| pen.put_number(code, word, number));
        pen.put_registers(code, 2, saved..saved + code.wave_size / 32);
        // By way of a copy: see `Assembler::forget_vector_reads`.
        for (field, word) in
            access.scalars.clone().zip(4..).chain(access.scalar_offset.zip(Some(8)))
        {
            code.scalar("s_mov_b32", pen.slot, &[Value::Scalar(field)]);
            pen.put_registers(code, word, [pen.slot]);
        }
        pen.store_head(code);
        code.mask("s_mov", EXEC, &[Value::Scalar(saved)]);
        for (register, word) in access.vectors.clone().zip(0..) {
            code.store([pen.offset, register], pen.record, RECORD_HEAD_BYTES + word * LANES_BYTES);
        }
    });
}

/// A probe goes before its access, since a load may overwrite its own address.
pub fn put_in_memory(job: &mut Job, spares: &mut Spares, number: u32) -> Result<(), Refusal> {
    let units = job.units.iter().enumerate();
    let instructions = units.flat_map(|(unit, probed)| {
        probed.function.instructions.iter().enumerate().map(move |placed| (unit, placed))
    });
    let sites: Vec<_> = instructions
        .filter_map(|(unit, (place, found))| Some((unit, place, found.address, found.access()?)))
        .collect();
    if sites.is_empty() {
        return Ok(());
    }
    let registers = |spares: &mut Spares| {
        Some((spares.vgpr_pair()?, spares.vgpr()?, Temporaries::of(4, spares, job.wave_size)?))
    };
    let (data, offset, temporaries) = registers(spares).ok_or(Refusal::Registers)?;
    for (unit, place, address, access) in sites {
        if !job.units[unit].points[place].is_open {
            return Err(Refusal::NoPlace(address));
        }
        let (mut code, mut in_use) = (job.assembler(), RegisterSet::default());
        in_use.add(access.scalars.clone());
        access.scalar_offset.iter().for_each(|&field| in_use.add(field..field + 1));
        let numbers = [number, job.probes.sites.len() as u32];
        temporaries.lend(&mut code, in_use, |code, [saved, slot, record, capacity]| {
            code.scalar("s_cselect_b32", capacity + 1, &[Value::Number(1), Value::Number(0)]);
            code.mask("s_mov", saved, &[Value::Scalar(EXEC)]);
            record_access(
                code,
                Pen { data, offset, slot, record, capacity },
                saved,
                &access,
                numbers,
            );
            code.mask("s_mov", EXEC, &[Value::Scalar(saved)]);
            code.compare("s_cmp_lg_u32", capacity + 1, Value::Number(0));
        });
        job.units[unit].insert(place, code.finish());
        job.probes.sites.push((job.offset(address), access));
    }
    Ok(())
}
