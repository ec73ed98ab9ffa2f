//! The categories and arguments that rocprofv3 gives its slices, by which other tools know them.
//! Perfetto's own converter to JSON drops a slice that has no category.

use std::borrow::Cow;

use latchprof_run::tables::{Allocation, ApiCall, CopyDirection, Kernel, MemoryCopy, Region};
use latchprof_symbols::Library;

use crate::vocabulary::{Api, copy_ends};

/// What a slice has in common with others. An argument that is not known is left out.
#[derive(PartialEq, Eq, Hash)]
pub struct Description {
    pub category: &'static str,
    pub numbers: Vec<(&'static str, i64)>,
    pub texts: Vec<(&'static str, Cow<'static, str>)>,
}

impl Description {
    fn new<const N: usize>(
        category: &'static str,
        numbers: [(&'static str, Option<i64>); N],
    ) -> Self {
        let known = numbers.into_iter().filter_map(|(name, value)| Some((name, value?)));
        Self { category, numbers: known.collect(), texts: Vec::new() }
    }

    pub fn of_kernel(row: &Kernel) -> Self {
        let mut description = Self::new(
            "kernel_dispatch",
            [
                ("queue", row.queue),
                ("tid", row.thread),
                ("Scratch_Size", row.scratch_bytes),
                ("LDS_Block_Size", row.lds_bytes),
                ("VGPR_Count", row.vgprs),
                ("Accum_VGPR_Count", row.agprs),
                ("SGPR_Count", row.sgprs),
                ("workgroup_size", row.workgroup_size()),
                ("grid_size", row.grid_size()),
                ("stream_ID", row.stream),
            ],
        );
        description.texts.extend(row.gpu.map(|gpu| ("agent", format!("Agent-{gpu}").into())));
        description.texts.push(("agent_type", "GPU".into()));
        description
    }

    /// CUDA's calls pass for HIP's, as they do in our other exports. rocprofv3 has no category for
    /// the calls of other libraries, so those have one of rocprofiler-systems.
    pub fn of_call(row: &ApiCall, name: &str) -> Self {
        let category = match Library::of_call(name) {
            Some(Library::Mpi) => "mpi",
            Some(_) => Api::file(name),
            None => "host",
        };
        Self::new(category, [("tid", row.thread)])
    }

    /// `cpu` is the number of the agent that stands for the host.
    pub fn of_copy(row: &MemoryCopy, name: &str, cpu: i64) -> Self {
        let [source, destination] = copy_ends(CopyDirection::named(name), row.gpu, cpu);
        Self::new(
            "memory_copy",
            [
                ("src_agent", source),
                ("dst_agent", destination),
                ("copy_bytes", row.bytes),
                ("tid", row.thread),
                ("stream_ID", row.queue),
            ],
        )
    }

    pub fn of_allocation(row: &Allocation) -> Self {
        Self::new("memory_allocation", [("bytes", row.bytes), ("tid", row.thread)])
    }

    pub fn of_region(row: &Region) -> Self {
        Self::new("marker_api", [("tid", row.thread)])
    }

    pub fn of_sample(thread: i64) -> Self {
        Self::new("sampling", [("tid", Some(thread))])
    }
}
