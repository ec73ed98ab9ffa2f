//! What an allocation's row stands for.

/// What was done with memory. An [`Allocation`](super::Allocation) stores its [name](Self::name).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryOperation {
    /// Memory of a GPU was taken at the row's address.
    Allocate,
    /// The memory at the address was given back, whatever its kind.
    Free,
    /// Pinned memory of the host was taken.
    HostAllocate,
    /// Such memory was given back.
    HostFree,
    /// Memory was taken that has no address yet. The row's address is its handle.
    VmemAllocate,
    /// That handle was given one more reference.
    VmemRetain,
    /// That handle lost a reference. The memory goes once it has neither references nor mappings.
    VmemFree,
    /// The memory with the row's `handle` was mapped at the address.
    VmemMap,
    /// The mappings in the row's bytes from the address on were removed.
    VmemUnmap,
    /// The GPU was reset, which gives back all the process's memory there.
    Reset,
}

impl MemoryOperation {
    const NAMES: [(Self, &str); 10] = [
        (Self::Allocate, "Allocate"),
        (Self::Free, "Free"),
        (Self::HostAllocate, "HostAllocate"),
        (Self::HostFree, "HostFree"),
        (Self::VmemAllocate, "VmemAllocate"),
        (Self::VmemRetain, "VmemRetain"),
        (Self::VmemFree, "VmemFree"),
        (Self::VmemMap, "VmemMap"),
        (Self::VmemUnmap, "VmemUnmap"),
        (Self::Reset, "Reset"),
    ];

    /// The text that a run stores and a report shows.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// The operation of a stored row. Those on scratch memory, which imports have, are not among these.
    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.into_iter().find(|&(_, known)| known == name).map(|(operation, _)| operation)
    }
}
