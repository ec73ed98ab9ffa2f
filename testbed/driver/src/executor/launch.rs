//! Splits a dispatch into waves, and gives each the state that the ABI promises and no more.

use std::array;

use super::descriptor::Descriptor;
use super::registers::{EXEC, FIRST_AGPR, TTMP7, TTMP8, TTMP9};
use super::wave::{POISON, State, Wave};
use super::{Isa, field, is_set};
use crate::address_space::View;
use crate::gpu::Dispatch;

/// Firmware that preloads arguments skips the code that would otherwise load them.
const PRELOAD_STUB_BYTES: u64 = 256;
const MAX_WORKGROUP_ITEMS: u64 = 1024;
const MAX_LDS_BYTES: u32 = 64 << 10;

pub struct Launch<'a> {
    pub packet: &'a Dispatch,
    pub packet_address: u64,
    pub queue_address: u64,
    pub dispatch_id: u64,
    /// Whether all workgroups have to run at once, since they may wait for each other.
    pub is_cooperative: bool,
}

pub struct Workgroup {
    number: u64,
    id: [u32; 3],
    /// Smaller than the packet's at the edge of a grid that is no multiple of it.
    size: [u32; 3],
}

impl Workgroup {
    pub fn items(&self) -> usize {
        self.size.iter().product::<u32>() as usize
    }
}

impl Launch<'_> {
    /// Refuses a dispatch that hardware could not start.
    pub(super) fn check(&self, kernel: &Descriptor) -> Result<(), String> {
        let items: u64 = self.packet.workgroup_size.map(u64::from).iter().product();
        if !(1..=MAX_WORKGROUP_ITEMS).contains(&items) {
            return Err(format!("a workgroup cannot have {items} work-items"));
        }
        if items > u64::from(kernel.waves_per_simd() * kernel.simds) * kernel.lanes as u64 {
            let registers = kernel.vgprs + kernel.agprs;
            return Err(format!("a workgroup of {items} does not fit with {registers} VGPRs each"));
        }
        let (lds, scratch) = (self.packet.group_segment_size, self.packet.private_segment_size);
        if !(kernel.lds_bytes..=MAX_LDS_BYTES).contains(&lds) || scratch < kernel.scratch_bytes {
            return Err(format!(
                "the packet gives {lds} bytes of LDS and {scratch} of scratch, \
                 but the descriptor asks for {} and {}",
                kernel.lds_bytes, kernel.scratch_bytes
            ));
        }
        Ok(())
    }

    pub(super) fn workgroups(&self) -> impl Iterator<Item = Workgroup> {
        let (grid, full) = (self.packet.grid_size, self.packet.workgroup_size.map(u32::from));
        let [x, y, z] = array::from_fn(|axis| u64::from(grid[axis].div_ceil(full[axis])));
        (0..(x * y).saturating_mul(z)).map(move |number| {
            let id = [number % x, number / x % y, number / x / y].map(|id| id as u32);
            let size = array::from_fn(|axis| full[axis].min(grid[axis] - id[axis] * full[axis]));
            Workgroup { number, id, size }
        })
    }

    /// Makes `wave` the one at `index` in `group`.
    pub(super) fn start(
        &self,
        wave: &mut Wave,
        kernel: &Descriptor,
        group: &Workgroup,
        index: usize,
        memory: &mut View,
    ) -> Result<(), String> {
        wave.state = State::Running;
        wave.pc = kernel.entry + if kernel.preloaded.is_empty() { 0 } else { PRELOAD_STUB_BYTES };
        (wave.lanes, wave.group, wave.index) = (kernel.lanes, group.number, index as u32);
        wave.has_released_vgprs = false;
        wave.waits.clear();

        wave.scc = true;
        wave.scalars.fill(POISON);
        wave.vectors[..kernel.vgprs as usize].fill([POISON; 64]);
        wave.vectors[FIRST_AGPR as usize..][..kernel.agprs as usize].fill([POISON; 64]);
        let scratch = if kernel.has_scratch { self.packet.private_segment_size } else { 0 };
        wave.scratch.clear();
        wave.scratch.resize(scratch as usize * kernel.lanes, POISON as u8);

        self.set_scalar_inputs(wave, kernel, group, memory)?;
        set_work_items(wave, kernel, group, index * kernel.lanes);
        Ok(())
    }

    fn set_scalar_inputs(
        &self,
        wave: &mut Wave,
        kernel: &Descriptor,
        group: &Workgroup,
        memory: &mut View,
    ) -> Result<(), String> {
        // Only GPUs that find scratch by themselves have any here, so the two inputs that describe it stay undefined.
        let inputs = [
            (4, None),
            (2, Some(self.packet_address)),
            (2, Some(self.queue_address)),
            (2, Some(self.packet.kernarg_address)),
            (2, Some(self.dispatch_id)),
            (2, None),
            (1, Some(self.packet.private_segment_size.into())),
        ];
        let mut next = 0;
        for (bit, (words, value)) in inputs.into_iter().enumerate() {
            if is_set(kernel.user_inputs, bit as u32) {
                if let Some(value) = value {
                    let halves = [value as u32, (value >> 32) as u32];
                    wave.scalars[next..][..words].copy_from_slice(&halves[..words]);
                }
                next += words;
            }
        }
        if next + kernel.preloaded.clone().count() > kernel.user_sgprs {
            return Err("bad kernel descriptor: its inputs exceed the user SGPR count".to_owned());
        }
        for (register, word) in wave.scalars[next..].iter_mut().zip(kernel.preloaded.clone()) {
            *register = memory.read_word(self.packet.kernarg_address + 4 * word)?;
        }
        if kernel.isa == Isa::Gfx1201 {
            let [x, y, z] =
                array::from_fn(|axis| group.id[axis] * u32::from(kernel.wants_group_id[axis]));
            wave.scalars[TTMP9 as usize] = x;
            wave.scalars[TTMP7 as usize] = y | z << 16;
            wave.scalars[TTMP8 as usize] = POISON & !(31 << 25) | wave.index << 25;
            return Ok(());
        }
        let ids = (0..3).filter(|&axis| kernel.wants_group_id[axis]).map(|axis| group.id[axis]);
        wave.scalars[kernel.user_sgprs..].iter_mut().zip(ids).for_each(|(to, id)| *to = id);
        Ok(())
    }
}

/// Sets EXEC, and packs each lane's place in the workgroup into v0.
fn set_work_items(wave: &mut Wave, kernel: &Descriptor, group: &Workgroup, first_item: usize) {
    let active = (group.items() - first_item).min(kernel.lanes);
    wave.set(wave.mask_register(EXEC), u64::MAX >> (64 - active));
    let ([width, height, _], item) = (group.size, first_item as u32);
    let (mut x, mut y, mut z) = (item % width, item / width % height, item / width / height);
    let wanted = (1 << (10 * kernel.item_id_dimensions.min(3))) - 1;
    for packed in &mut wave.vectors[0][..active] {
        *packed = (x | y << 10 | z << 20) & wanted;
        x += 1;
        if x == width {
            (x, y) = (0, (y + 1) % height);
            z += u32::from(y == 0);
        }
    }
    // gfx908 has a register for each dimension instead.
    if kernel.isa == Isa::Gfx908 {
        for axis in (0..kernel.item_id_dimensions.min(3)).rev() {
            for lane in 0..active {
                wave.vectors[axis][lane] = field(wave.vectors[0][lane], 10 * axis as u32, 10);
            }
        }
    }
}
