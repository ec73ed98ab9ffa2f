//! Registers that neither a kernel nor anything that it calls can touch.

use std::collections::BTreeSet;

use super::borrowing::Lane;
use super::points::Unit;
use crate::isa::{Named, RegisterSet};
use crate::{Descriptor, Family, Kernel, Occupancy, Target};

/// These hold a wave's ids at its entry, and serve the probes at its exits.
const INPUT_VGPRS: u32 = 3;
const NAMEABLE_VGPRS: u32 = 256;

/// Hands them out, lowest first.
#[derive(Clone)]
pub struct Spares {
    target: &'static Target,
    original: Descriptor,
    workgroup_size: u32,
    original_sgprs: u32,
    agprs: u32,
    sgprs: Vec<u32>,
    vgprs: Vec<u32>,
    /// Those that are left over in registers into which the kernel spills.
    pub idle_lanes: Vec<Lane>,
    /// One more than the highest that was taken.
    pub sgprs_end: u32,
    pub vgprs_end: u32,
    /// The scalar registers that may be awaiting a load.
    pub loaded: RegisterSet,
}

fn take_pair(free: &mut Vec<u32>, end: &mut u32) -> Option<u32> {
    let place = free.windows(2).position(|two| two[0].is_multiple_of(2) && two[1] == two[0] + 1)?;
    let first = free.drain(place..place + 2).next()?;
    *end = (first + 2).max(*end);
    Some(first)
}

fn take_one(free: &mut Vec<u32>, end: &mut u32) -> Option<u32> {
    let first = (!free.is_empty()).then(|| free.remove(0))?;
    *end = (first + 1).max(*end);
    Some(first)
}

fn idle_lanes(units: &[Unit], wave_size: u32) -> Vec<Lane> {
    let used: BTreeSet<_> = units
        .iter()
        .flat_map(|unit| &unit.single_lanes)
        .map(|&(register, lane)| (register, lane % wave_size))
        .collect();
    let is_by_lanes = |&register: &u32| {
        let is_indexed =
            |unit: &Unit| unit.lowest_indexed_vgpr.is_some_and(|lowest| lowest <= register);
        register >= INPUT_VGPRS
            && !units.iter().any(|unit| unit.whole_vectors.has(register) || is_indexed(unit))
    };
    let registers: BTreeSet<_> =
        used.iter().map(|&(register, _)| register).filter(is_by_lanes).collect();
    let lanes =
        registers.into_iter().flat_map(|register| (0..wave_size).map(move |lane| (register, lane)));
    lanes.filter(|lane| !used.contains(lane)).collect()
}

impl Spares {
    pub fn of(
        target: &'static Target,
        kernel: &Kernel,
        units: &[Unit],
        has_unknown_callees: bool,
    ) -> Self {
        let (original, mut named, mut loaded) =
            (kernel.descriptor, Named::default(), RegisterSet::default());
        let (all, plain) = (original.allocated_vgprs(target), original.plain_vgprs(target));
        let mut agprs = kernel.agprs.unwrap_or(NAMEABLE_VGPRS);
        for unit in units {
            named |= unit.named;
            loaded |= unit.loaded;
            if let Some(lowest) =
                if has_unknown_callees { Some(0) } else { unit.lowest_indexed_vgpr }
            {
                named.vectors.add(lowest..plain);
                agprs = NAMEABLE_VGPRS;
            }
            if has_unknown_callees || unit.indexes_sgprs {
                named.read_scalars.add(0..original.allocated_sgprs(target));
                loaded = RegisterSet::ALL;
            }
        }
        let agprs = agprs.max(named.accumulators.end_below(NAMEABLE_VGPRS)).min(all - plain);
        let scalars = named.scalars();
        // RDNA4's hazards go by pairs, and the kernel has waits only for its own uses of them.
        let is_taken = |number: u32| {
            scalars.has(number)
                || target.family == Family::Gfx12
                    && (scalars.has(number ^ 1) || number ^ 1 < original.input_sgprs())
        };
        let mut spares = Self {
            target,
            original,
            workgroup_size: kernel.workgroup_size,
            original_sgprs: kernel.sgprs_in_use(target),
            agprs,
            sgprs: (original.input_sgprs()..target.sgprs())
                .filter(|&number| !is_taken(number))
                .collect(),
            vgprs: Vec::new(),
            idle_lanes: if has_unknown_callees {
                Vec::new()
            } else {
                idle_lanes(units, original.wave_size())
            },
            sgprs_end: 0,
            vgprs_end: 0,
            loaded,
        };
        // A workgroup has to fit its CU. And code that names vector registers past its own would
        // find others there if the accumulators moved.
        let needed =
            kernel.workgroup_size.div_ceil(original.wave_size()).div_ceil(original.simds(target));
        let least = spares.waves_by_vgprs(0).min(needed).max(1);
        let may_grow =
            !target.is_unified() || agprs == 0 || named.vectors.end_below(NAMEABLE_VGPRS) <= plain;
        let mut vgprs: Vec<_> =
            (INPUT_VGPRS..NAMEABLE_VGPRS).filter(|&number| !named.vectors.has(number)).collect();
        vgprs.truncate(vgprs.partition_point(|&number| {
            number < plain
                || may_grow
                    && number.next_multiple_of(4) + agprs < 512
                    && spares.waves_by_vgprs(number + 1) >= least
        }));
        spares.vgprs = vgprs;
        spares
    }

    fn waves_by_vgprs(&self, vgprs: u32) -> u32 {
        let mut descriptor = self.original.with_room(self.target, 0, vgprs, self.agprs);
        descriptor.0[..4].fill(0);
        Occupancy::of(self.target, &descriptor, 0, self.workgroup_size).waves
    }

    fn waves(&self, sgprs_end: u32) -> u32 {
        let sgprs = self.original_sgprs.max(sgprs_end + self.target.extra_sgprs());
        Occupancy::of(self.target, &self.descriptor(), sgprs, self.workgroup_size).waves
    }

    /// The kernel's occupancy with the registers that have been taken.
    pub fn waves_per_simd(&self) -> u32 {
        self.waves(self.sgprs_end)
    }

    /// The kernel's descriptor, with room for the registers that have been taken.
    pub fn descriptor(&self) -> Descriptor {
        self.original.with_room(self.target, self.sgprs_end, self.vgprs_end, self.agprs)
    }

    /// How many scalar registers can be had at no cost in occupancy.
    pub fn costless_sgprs(&self) -> usize {
        let now = self.waves_per_simd();
        self.sgprs.partition_point(|&number| {
            self.target.family != Family::Gfx9 || self.waves(number + 1) >= now
        })
    }

    /// One more than the highest scalar register that can be named at no such cost.
    pub fn costless_sgprs_end(&self) -> u32 {
        let now = self.waves_per_simd();
        (16..=self.target.sgprs()).rfind(|&end| self.waves(end) >= now).unwrap_or(16)
    }

    pub fn sgpr(&mut self) -> Option<u32> {
        take_one(&mut self.sgprs, &mut self.sgprs_end)
    }

    pub fn sgpr_pair(&mut self) -> Option<u32> {
        take_pair(&mut self.sgprs, &mut self.sgprs_end)
    }

    pub fn vgpr(&mut self) -> Option<u32> {
        take_one(&mut self.vgprs, &mut self.vgprs_end)
    }

    pub fn vgpr_pair(&mut self) -> Option<u32> {
        take_pair(&mut self.vgprs, &mut self.vgprs_end)
    }

    /// Keeps the lowest scalar registers from being handed out.
    pub fn forget_sgprs_below(&mut self, end: u32) {
        self.sgprs.retain(|&number| number >= end);
    }

    /// Makes sure that so many scalar registers exist, for a probe that may use any.
    pub fn require_sgprs(&mut self, count: u32) {
        self.sgprs_end = self.sgprs_end.max(count);
    }
}
