//! The sizes and registers of a kernel, from its packet and its descriptor.

use latchprof_amdgpu::{Descriptor, Family, Target};
use latchprof_run::Name;
use latchprof_run::tables::Kernel;
use latchprof_wire::{Dispatch, GpuId, KernelCode};

/// CDNA gives a wave its scalar registers in blocks of this many.
const SGPR_GRANULE: u32 = 16;
/// RDNA gives every wave this many.
const RDNA_SGPRS: u32 = 128;

/// What a descriptor has the GPU set aside, which is how rocprofv3 counts too.
#[derive(Clone, Copy)]
pub struct Resources {
    vgprs: u32,
    agprs: u32,
    sgprs: u32,
    static_lds_bytes: u32,
}

/// A kernel as it is loaded on one GPU.
#[derive(Clone, Copy)]
pub struct Code {
    pub name: Name,
    pub gpu: Option<GpuId>,
    /// Missing on a target that is not known.
    pub resources: Option<Resources>,
}

impl Code {
    pub fn new(name: Name, code: &KernelCode) -> Self {
        let target = str::from_utf8(&code.target).ok();
        let target = target.and_then(|name| Target::named(name.trim_end_matches('\0')));
        let mut descriptor = Descriptor([0; 64]);
        descriptor.0.copy_from_slice(code.descriptor.map(u64::to_le_bytes).as_flattened());
        let resources = target.map(|target| {
            let vgprs = descriptor.plain_vgprs(target);
            // gfx908 has a second file of registers, and gives a wave as many of each.
            let agprs = if target.name == "gfx908" {
                vgprs
            } else {
                descriptor.allocated_vgprs(target) - vgprs
            };
            let sgprs = match target.family {
                Family::Gfx9 => descriptor.allocated_sgprs(target).next_multiple_of(SGPR_GRANULE),
                _ => RDNA_SGPRS,
            };
            Resources { vgprs, agprs, sgprs, static_lds_bytes: descriptor.lds_bytes() }
        });
        Self { name, gpu: code.gpu.map(GpuId::KfdNode), resources }
    }
}

/// A kernel's packet, with what has been learnt about it.
#[derive(Clone, Copy)]
pub struct Packet {
    pub dispatch: Dispatch,
    /// Its dispatch id, which it gets as it is launched.
    pub id: i64,
    pub graph_node: Option<u32>,
    pub resources: Option<Resources>,
}

impl Packet {
    pub fn new(dispatch: Dispatch, id: i64, graph_node: Option<u32>) -> Self {
        Self { dispatch, id, graph_node, resources: None }
    }

    /// A row that has only what the packet says.
    pub fn columns(&self) -> Kernel {
        let Dispatch { grid, workgroup, lds_bytes, scratch_bytes, queue, .. } = self.dispatch;
        let mut row = Kernel {
            queue: Some(queue as i64),
            dispatch_id: Some(self.id),
            lds_bytes: Some(lds_bytes.into()),
            scratch_bytes: Some(scratch_bytes.into()),
            graph_node: self.graph_node.map(i64::from),
            ..Kernel::default()
        };
        [row.grid_x, row.grid_y, row.grid_z] = grid.map(|items| Some(items.into()));
        [row.workgroup_x, row.workgroup_y, row.workgroup_z] = workgroup.map(|n| Some(n.into()));
        if let Some(Resources { vgprs, agprs, sgprs, static_lds_bytes }) = self.resources {
            [row.vgprs, row.agprs, row.sgprs] = [vgprs, agprs, sgprs].map(|n| Some(n.into()));
            row.dynamic_lds_bytes = Some(lds_bytes.saturating_sub(static_lds_bytes).into());
        }
        row
    }
}
