//! The launches in which a recording had the hardware count.

use std::ops::Range;

use super::Kernel;
use crate::{Name, row};

row! {
    /// A launch that had packets for hardware counters around it. Its kernels are in their own table too.
    pub struct CountedLaunch {
        /// The kernel's name, or words for a graph that was counted as a whole.
        name: Name,
        /// The id of its rows of counters, which is that of its first kernel.
        dispatch_id: Option<i64>,
        /// The id of the GPU that ran it.
        gpu: Option<i64>,
        /// The thread that launched it.
        thread: Option<i64>,
        /// When its first kernel began.
        start_ns: Option<i64>,
        /// The time from then until its last kernel ended.
        duration_ns: Option<i64>,
        /// How many kernels it has.
        kernels: i64,
        /// 1 if its counts were dropped, because other work may have added to them.
        is_spoiled: i64,
        /// The work-items in the whole grid. This and the rest are null for a graph.
        grid_size: Option<i64>,
        /// The work-items in a workgroup.
        workgroup_size: Option<i64>,
        /// All the shared memory of a workgroup.
        lds_bytes: Option<i64>,
        /// Private memory for each work-item.
        scratch_bytes: Option<i64>,
        /// Vector registers.
        vgprs: Option<i64>,
        /// Accumulation registers.
        agprs: Option<i64>,
        /// Scalar registers.
        sgprs: Option<i64>,
    }
}

impl CountedLaunch {
    /// The launch of one `kernel`, which ran during `span_ns` if that is known.
    pub fn of(kernel: &Kernel, span_ns: Option<Range<i64>>) -> Self {
        let &Kernel { name, dispatch_id, gpu, thread, .. } = kernel;
        let &Kernel { lds_bytes, scratch_bytes, vgprs, agprs, sgprs, .. } = kernel;
        Self {
            name,
            dispatch_id,
            gpu,
            thread,
            start_ns: span_ns.as_ref().map(|span| span.start),
            duration_ns: span_ns.map(|span| span.end - span.start),
            kernels: 1,
            is_spoiled: 0,
            grid_size: kernel.grid_size(),
            workgroup_size: kernel.workgroup_size(),
            lds_bytes,
            scratch_bytes,
            vgprs,
            agprs,
            sgprs,
        }
    }

    /// The same launch under a graph's `name`, without what is true of only one kernel.
    pub fn as_graph(self, name: Name) -> Self {
        let Self { dispatch_id, gpu, thread, start_ns, duration_ns, kernels, is_spoiled, .. } =
            self;
        let when = Self { start_ns, duration_ns, ..Self::default() };
        Self { name, dispatch_id, gpu, thread, kernels, is_spoiled, ..when }
    }

    /// The launch as a row of the kernels table, less its times.
    pub fn kernel(&self) -> Kernel {
        let &Self { name, dispatch_id, gpu, lds_bytes, scratch_bytes, vgprs, agprs, sgprs, .. } =
            self;
        let (grid_x, workgroup_x) = (self.grid_size, self.workgroup_size);
        let sizes = Kernel { grid_x, workgroup_x, lds_bytes, scratch_bytes, ..Kernel::default() };
        Kernel { name, dispatch_id, gpu, vgprs, agprs, sgprs, ..sizes }
    }
}
