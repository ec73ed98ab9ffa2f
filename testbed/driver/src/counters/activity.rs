//! The SQ events that are simulated: waves from the grid, and instructions from the executor.

use crate::executor::{InstructionMix, Kind};
use crate::gpu::Dispatch;
use crate::target::Target;

const SQ_WAVES: u32 = 4;
const WAVE_SIZE: u64 = 64;

#[derive(Clone, Default)]
pub struct Activity {
    waves: u64,
    pub instructions: InstructionMix,
}

impl Activity {
    /// What is known of a dispatch before it executes.
    pub fn of_grid(dispatch: &Dispatch) -> Self {
        // Along each axis there are so many workgroups of the full size, and perhaps a smaller one.
        let [x, y, z] = [0, 1, 2].map(|axis| {
            let grid = u64::from(dispatch.grid_size[axis]);
            let size = u64::from(dispatch.workgroup_size[axis]).max(1);
            [(grid / size, size), (1, grid % size)]
        });
        let mut waves = 0u64;
        for (columns, width) in x {
            for (rows, height) in y {
                for (layers, depth) in z {
                    let groups = (columns * rows).wrapping_mul(layers);
                    let each = (width * height * depth).div_ceil(WAVE_SIZE);
                    waves = waves.wrapping_add(groups.wrapping_mul(each));
                }
            }
        }
        Self { waves, instructions: InstructionMix::default() }
    }

    pub fn add(&mut self, other: &Self) {
        self.waves += other.waves;
        self.instructions.add(&other.instructions);
    }

    /// The total of an event, or zero if it is not simulated.
    pub fn sq_event(&self, target: &Target, event: u32) -> u64 {
        match event {
            SQ_WAVES => self.waves,
            _ if target.name == "gfx942" => {
                gfx942_kind(event).map_or(0, |kind| self.instructions.count(kind))
            }
            _ => 0,
        }
    }
}

/// What the `SQ_INSTS*` events count, by their numbers in rocprofiler-sdk's `counter_defs.yaml`.
fn gfx942_kind(event: u32) -> Option<Kind> {
    Some(match event {
        25 => Kind::Any,
        26 => Kind::Valu,
        31 => Kind::AddF32,
        32 => Kind::MulF32,
        33 => Kind::FmaF32,
        34 => Kind::TransF32,
        35 => Kind::AddF64,
        36 => Kind::MulF64,
        37 => Kind::FmaF64,
        38 => Kind::TransF64,
        39 => Kind::Int32,
        40 => Kind::Int64,
        41 => Kind::Cvt,
        57 => Kind::VmemWrite,
        58 => Kind::VmemRead,
        59 => Kind::Vmem,
        60 => Kind::Salu,
        61 => Kind::Smem,
        62 => Kind::Flat,
        65 => Kind::Lds,
        69 => Kind::Branch,
        70 => Kind::Sendmsg,
        _ => return None,
    })
}
