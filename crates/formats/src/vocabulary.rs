//! Each tool's words for the same things.

use latchprof_run::tables::{Allocation, CopyDirection, Kernel, MemoryOperation};
use latchprof_run::{Gpu, PartInfo, Table};
use latchprof_symbols::Library;

/// What rocprofv3 puts before a stochastic sample's kind of instruction, and before its stall.
pub const INSTRUCTION_TYPE_PREFIX: &str = "ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_";
pub const STALL_REASON_PREFIX: &str = "ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_";

/// What rocprofv3 says of a GPU: its key in CSV, or in small letters in JSON, and ours.
pub const AGENT_KEYS: [(&str, &str); 5] = [
    ("Cu_Count", "cus"),
    ("Num_Xcc", "chiplets"),
    ("Num_Shader_Banks", "shader_engines"),
    ("Max_Waves_Per_Cu", "waves_per_cu"),
    ("Device_Id", "chip_id"),
];

/// The figures of `gpu` that rocprofv3 has a key for, by that key in JSON.
pub fn agent_figures(gpu: &Gpu) -> impl Iterator<Item = (String, u64)> {
    let figure = |(theirs, ours): (&str, &str)| {
        Some((theirs.to_lowercase(), *gpu.hardware.get(ours)? as u64))
    };
    AGENT_KEYS.into_iter().filter_map(figure)
}

/// The libraries for whose calls rocprof keeps a file each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Api {
    /// HIP or CUDA.
    Runtime,
    Hsa,
    Rccl,
    Decode,
    Jpeg,
}

impl Api {
    pub const ALL: [Self; 5] = [Self::Runtime, Self::Hsa, Self::Rccl, Self::Decode, Self::Jpeg];

    #[inline]
    pub fn of(call: &str) -> Option<Self> {
        match Library::of_call(call)? {
            Library::Hip => Some(Self::Runtime),
            Library::Hsa => Some(Self::Hsa),
            Library::Rccl => Some(Self::Rccl),
            Library::RocDecode => Some(Self::Decode),
            Library::RocJpeg => Some(Self::Jpeg),
            Library::Cuda | Library::Mpi => None,
        }
    }

    /// The word in the names of rocprofv3's files for this library.
    pub fn word(self) -> &'static str {
        match self {
            Self::Runtime => "hip_api",
            Self::Hsa => "hsa_api",
            Self::Rccl => "rccl_api",
            Self::Decode => "rocdecode_api",
            Self::Jpeg => "rocjpeg_api",
        }
    }

    /// The word in the names of the rocprofv3 files that `call` belongs in.
    pub fn file(call: &str) -> &'static str {
        Self::of(call).unwrap_or(Self::Runtime).word()
    }

    /// The domain that rocprofv3 gives `call`.
    pub fn domain(call: &str) -> &'static str {
        match Self::of(call) {
            Some(Self::Runtime) if call.starts_with('_') => "HIP_COMPILER_API_EXT",
            Some(Self::Runtime) | None => "HIP_RUNTIME_API_EXT",
            Some(Self::Hsa) if call.starts_with("hsa_amd_") => "HSA_AMD_EXT_API",
            Some(Self::Hsa) if call.starts_with("hsa_ext_image_") => "HSA_IMAGE_EXT_API",
            Some(Self::Hsa) if call.starts_with("hsa_ext_program_") => "HSA_FINALIZE_EXT_API",
            Some(Self::Hsa) => "HSA_CORE_API",
            Some(Self::Rccl) => "RCCL_API",
            Some(Self::Decode) => "ROCDECODE_API",
            Some(Self::Jpeg) => "ROCJPEG_API",
        }
    }
}

/// The domain of `call`, if it is one that rocprofv3 traces.
pub fn rocprof_domain(call: &str) -> Option<&'static str> {
    Api::of(call).map(|_| Api::domain(call))
}

/// The word in the names of rocprofv3's files for a row of `table`, and the row's name there.
pub fn rocprof_file_and_name(table: Table, name: &str) -> Option<(&'static str, &str)> {
    Some(match table {
        Table::Kernels => ("kernel", name),
        Table::ApiCalls => (Api::file(name), name),
        Table::Copies => ("memory_copy", rocprof_direction(CopyDirection::named(name))),
        Table::Allocations => ("memory_allocation", rocprof_allocation(name)),
        Table::Regions => ("marker_api", name),
        _ => return None,
    })
}

/// The domain in rocprofv3's statistics for the word in the names of its files.
pub fn statistics_domain(file: &str) -> String {
    if file == "kernel" { "KERNEL_DISPATCH".into() } else { file.to_uppercase() }
}

/// rocprofv3's name for a direction. It has no fills, so that name follows its pattern.
pub fn rocprof_direction(direction: CopyDirection) -> &'static str {
    match direction {
        CopyDirection::HostToDevice => "MEMORY_COPY_HOST_TO_DEVICE",
        CopyDirection::DeviceToHost => "MEMORY_COPY_DEVICE_TO_HOST",
        CopyDirection::DeviceToDevice => "MEMORY_COPY_DEVICE_TO_DEVICE",
        CopyDirection::HostToHost => "MEMORY_COPY_HOST_TO_HOST",
        CopyDirection::Fill => "MEMORY_COPY_FILL",
        CopyDirection::Unknown => "MEMORY_COPY_NONE",
    }
}

/// rocprofv3 numbers the CPU among the GPUs.
pub fn cpu_agent(info: &PartInfo) -> i64 {
    (0..).find(|&id| info.gpus.iter().all(|gpu| gpu.id != id)).unwrap_or_default()
}

/// The agents that a copy goes from and to.
pub fn copy_ends(direction: CopyDirection, gpu: Option<i64>, cpu: i64) -> [Option<i64>; 2] {
    match direction {
        CopyDirection::HostToHost => [Some(cpu), Some(cpu)],
        CopyDirection::HostToDevice => [Some(cpu), gpu],
        CopyDirection::DeviceToHost => [gpu, Some(cpu)],
        CopyDirection::DeviceToDevice | CopyDirection::Fill | CopyDirection::Unknown => [gpu, gpu],
    }
}

/// A grid's size in work-items along each axis, from its size in `blocks` and that of one `block`.
pub fn work_items(blocks: [Option<i64>; 3], block: [Option<i64>; 3]) -> [Option<i64>; 3] {
    [0, 1, 2].map(|axis| blocks[axis]?.checked_mul(block[axis]?))
}

/// A kernel of which only the sizes are known, both in work-items.
pub fn kernel_of_size(grid: [Option<i64>; 3], workgroup: [Option<i64>; 3]) -> Kernel {
    let ([grid_x, grid_y, grid_z], [workgroup_x, workgroup_y, workgroup_z]) = (grid, workgroup);
    Kernel { grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z, ..Kernel::default() }
}

/// The direction of a copy that another tool calls `name`.
pub fn copy_direction(name: &str) -> CopyDirection {
    const SPELLINGS: [(CopyDirection, &[&str]); 5] = [
        (CopyDirection::HostToDevice, &["hosttodevice", "htod", "htoa", "h2d"]),
        (CopyDirection::DeviceToHost, &["devicetohost", "dtoh", "atoh", "d2h"]),
        (
            CopyDirection::DeviceToDevice,
            &["devicetodevice", "dtod", "ptop", "dtoa", "atod", "atoa", "d2d", "p2p"],
        ),
        (CopyDirection::HostToHost, &["hosttohost", "htoh", "h2h"]),
        (CopyDirection::Fill, &["fill", "memset"]),
    ];
    let name = name.replace(['_', ' '], "").to_ascii_lowercase();
    let is_spelled = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let found = SPELLINGS.into_iter().find(|(_, words)| is_spelled(words));
    found.map_or(CopyDirection::Unknown, |(direction, _)| direction)
}

/// Our name for an operation on memory, and rocprofv3's.
const ALLOCATIONS: [(&str, &str); 7] = [
    ("Allocate", "MEMORY_ALLOCATION_ALLOCATE"),
    ("Free", "MEMORY_ALLOCATION_FREE"),
    ("VmemAllocate", "MEMORY_ALLOCATION_VMEM_ALLOCATE"),
    ("VmemFree", "MEMORY_ALLOCATION_VMEM_FREE"),
    ("ScratchAllocate", "SCRATCH_MEMORY_ALLOC"),
    ("ScratchFree", "SCRATCH_MEMORY_FREE"),
    ("ScratchReclaim", "SCRATCH_MEMORY_ASYNC_RECLAIM"),
];

/// Our name for what rocprofv3 calls `operation`.
pub fn allocation_name(operation: &str) -> &str {
    let starts = |theirs: &str| {
        operation.get(..theirs.len()).is_some_and(|start| start.eq_ignore_ascii_case(theirs))
    };
    ALLOCATIONS.iter().find(|(_, theirs)| starts(theirs)).map_or(operation, |(ours, _)| ours)
}

/// An allocation as rocprofv3 has it, which gives the host's memory to the agent `cpu`, and has no
/// records of mappings, references or resets.
pub fn as_in_rocprof(row: Allocation, name: &str, cpu: i64) -> Option<Allocation> {
    use MemoryOperation::*;
    match MemoryOperation::named(name) {
        Some(VmemRetain | VmemMap | VmemUnmap | Reset) => None,
        Some(HostAllocate) => Some(Allocation { gpu: Some(cpu), ..row }),
        _ => Some(row),
    }
}

/// rocprofv3's name for an operation on memory that we call `name`.
pub fn rocprof_allocation(name: &str) -> &str {
    let name = name.strip_prefix("Host").unwrap_or(name);
    ALLOCATIONS.iter().find(|(ours, _)| *ours == name).map_or(name, |(_, theirs)| theirs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tools_copies_get_one_name() {
        for name in [
            "MEMORY_COPY_HOST_TO_DEVICE",
            "HOST_TO_DEVICE",
            "CopyHostToDevice",
            "Memcpy HtoD (Pageable -> Device)",
        ] {
            assert_eq!(copy_direction(name).name(), "HostToDevice");
        }
        let others =
            ["Memcpy DtoH (Device -> Pinned)", "Memcpy PtoP", "Memset (Device)", "async-copy"];
        assert_eq!(
            others.map(|name| copy_direction(name).name()),
            ["DeviceToHost", "DeviceToDevice", "Fill", "UnknownDirection"]
        );
    }
}
