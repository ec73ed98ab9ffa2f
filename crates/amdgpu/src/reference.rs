//! The kernel that `latchprof selftest` runs, for any GPU that takes probes, and what it does.
//!
//! ```text
//! kernel(unsigned *sums):
//!     lds[64 * id] = id; value = lds[64 * id]; sum = 0
//!     repeat TRIPS times: sum += value
//!     if (id < NARROW_LANES) sum += 1
//!     atomicAdd(&sums[64 * id], sum)
//! ```
//!
//! Lanes are 256 bytes apart, so each has a sector of memory to itself and all share a bank of LDS.

use std::ops::Range;

use crate::isa::EXEC;
use crate::object::linked::{KernelSource, link};
use crate::rewrite::assembler::Assembler;
use crate::rewrite::assembler::Value::{Number, Scalar, Vector};
use crate::{Descriptor, Family, Target};

const TRIPS: u32 = 5;
const NARROW_LANES: u32 = 16;
const STRIDE_SHIFT: u32 = 8;

/// The scalar registers. The first two arrive with the address of the kernel's argument.
const ARGUMENTS: u32 = 0;
const SUMS: u32 = 2;
const TRIPS_LEFT: u32 = 4;
const SAVED_EXEC: u32 = 6;
const SGPRS: u32 = 8;
const VCC: u32 = 106;
/// The vector registers. The first arrives with the work-item's id.
const ID: u32 = 0;
const OFFSET: u32 = 1;
const VALUE: u32 = 2;
const SUM: u32 = 3;
const VGPRS: u32 = 4;

/// The reference kernel for one GPU. Its ranges are bytes from its entry.
pub struct Reference {
    target: &'static Target,
    words: Vec<u32>,
    repeated: Range<i64>,
    /// Where only the first lanes are active.
    narrowed: Range<i64>,
    /// What waves without any of those lanes skip.
    skipped: Range<i64>,
}

fn wave_size(target: &Target) -> u32 {
    if target.family == Family::Gfx9 { 64 } else { 32 }
}

impl Reference {
    /// The work-items of a workgroup.
    pub const WORKGROUP: u32 = 128;
    /// The bytes from one work-item's sum to the next one's.
    pub const STRIDE: usize = 1 << STRIDE_SHIFT;
    /// How many of its instructions access memory or LDS.
    pub const ACCESSES: usize = 3;

    /// What each workgroup adds to the sum of work-item `id`.
    pub fn sum(id: u32) -> u32 {
        TRIPS * id + u32::from(id < NARROW_LANES)
    }

    /// Assembles it.
    pub fn new(target: &'static Target) -> Self {
        let mut code = Assembler::new(target, wave_size(target), false);
        code.scalar_load("s_load_dwordx2 s_load_b64", SUMS, ARGUMENTS, 0);
        code.vector("v_lshlrev_b32", OFFSET, &[Number(STRIDE_SHIFT as i32), Vector(ID)]);
        let address = ("address", Vector(OFFSET));
        code.emit("ds_write_b32 ds_store_b32", &[address, ("src0", Vector(ID))], 0);
        code.emit("ds_read_b32 ds_load_b32", &[address, ("dst", Vector(VALUE))], 0);
        code.vector("v_mov_b32", SUM, &[Number(0)]);
        code.quiet_scalar("s_mov_b32", TRIPS_LEFT, &[Number(TRIPS as i32)]);
        code.wait_for_all();

        let loop_start = code.offset();
        code.vector("v_add_u32 v_add_nc_u32", SUM, &[Vector(VALUE), Vector(SUM)]);
        code.quiet_scalar("s_add_i32 s_add_co_i32", TRIPS_LEFT, &[Scalar(TRIPS_LEFT), Number(-1)]);
        code.compare("s_cmp_lg_u32", TRIPS_LEFT, Number(0));
        code.with_immediate("s_cbranch_scc1", ((loop_start - code.offset() - 4) / 4) as u16);
        let repeated = loop_start..code.offset();

        let is_narrow =
            [("dst", Scalar(VCC)), ("src0", Number(NARROW_LANES as i32)), ("src1", Vector(ID))];
        code.emit("v_cmp_gt_u32", &is_narrow, 0);
        // EXEC changes with the first word of each `mask`, before the wait that RDNA4 adds.
        let narrowed_start = code.offset() + 4;
        code.mask("s_and_saveexec", SAVED_EXEC, &[Scalar(VCC)]);
        code.with_immediate("s_cbranch_execz", 1);
        let skipped_start = code.offset();
        code.add_to_vector(SUM, 1);
        let skipped = skipped_start..code.offset();
        let narrowed = narrowed_start..code.offset() + 4;
        code.mask("s_or", EXEC, &[Scalar(EXEC), Scalar(SAVED_EXEC)]);

        code.atomic_add_word([OFFSET, SUM], SUMS);
        code.with_immediate("s_endpgm", 0);
        Self { target, words: code.finish().words, repeated, narrowed, skipped }
    }

    /// A code object with a copy of the kernel under each of `names`.
    pub fn code_object(&self, names: &[&str]) -> Vec<u8> {
        let (target, lds_bytes) = (self.target, Self::WORKGROUP << STRIDE_SHIFT);
        let descriptor = Descriptor::with_one_pointer(target, wave_size(target), lds_bytes)
            .with_room(target, SGPRS, VGPRS, 0);
        let kernel = KernelSource {
            descriptor,
            words: &self.words,
            sgprs: SGPRS + target.extra_sgprs(),
            vgprs: VGPRS,
            workgroup_size: Self::WORKGROUP,
        };
        link(target, names, &kernel)
    }

    /// The waves of a workgroup.
    pub fn waves(&self) -> u32 {
        Self::WORKGROUP / wave_size(self.target)
    }

    /// Where its blocks begin, if only branches end them.
    pub fn block_offsets(&self) -> [i64; 5] {
        [0, self.repeated.start, self.repeated.end, self.skipped.start, self.skipped.end]
    }

    /// How many times the waves of one workgroup execute the instruction at `offset`, and the sum of
    /// their active lanes.
    pub fn executions(&self, offset: i64) -> [u32; 2] {
        let trips = if self.repeated.contains(&offset) { TRIPS } else { 1 };
        let waves = if self.skipped.contains(&offset) { 1 } else { self.waves() };
        let lanes = if self.narrowed.contains(&offset) { NARROW_LANES } else { Self::WORKGROUP };
        [trips * waves, trips * lanes]
    }
}
