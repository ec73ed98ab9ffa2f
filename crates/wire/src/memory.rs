//! What a program does with GPU memory, in the same words for every runtime.

use crate::gpu::{halves, pair};
use crate::{Correlation, GpuId};

/// What was done, and what [`MemoryEvent::address`] then means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryOperation {
    /// Memory of a GPU was taken at the address.
    Allocate,
    /// The memory at the address was given back, whatever its kind.
    Free,
    /// Pinned memory of the host was taken at the address.
    HostAllocate,
    /// Such memory was given back.
    HostFree,
    /// Memory was taken that has no address yet. The address is its handle.
    Create,
    /// That handle was given one more reference.
    Retain,
    /// That handle lost a reference.
    Release,
    /// The memory with the event's `handle` was mapped at the address.
    Map,
    /// The mappings from the address on were removed.
    Unmap,
    /// A GPU was reset, which gives back all the process's memory there.
    Reset,
    /// One of the others was done while recording was paused.
    Unrecorded,
}

/// A return address in the program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CallSite {
    /// The key of the path of the program or library that it is in, or 0 if it is not known.
    pub path_key: u64,
    /// Where it is in the process.
    pub address: u64,
    /// What the loader added to that file's addresses.
    pub bias: u64,
}

/// The content of an [`Event::Memory`](crate::Event::Memory).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryEvent {
    /// What was done.
    pub operation: MemoryOperation,
    /// The call that did it, on the ring of the event.
    pub correlation: Correlation,
    /// When that began, on `CLOCK_BOOTTIME`.
    pub begin_ns: u64,
    /// When it had been done.
    pub end_ns: u64,
    /// The GPU that has the memory, if that is known.
    pub gpu: Option<GpuId>,
    /// The memory's address, or its handle.
    pub address: u64,
    /// Its size, or 0 if the call does not give one.
    pub bytes: u64,
    /// The handle of the memory that is mapped.
    pub handle: u64,
    /// For an allocation, the first two callers outside the runtime, innermost first.
    pub callers: [CallSite; 2],
}

impl MemoryEvent {
    /// How many words follow the event's first.
    pub(crate) const WORDS: usize = 14;

    /// An event of which only the operation and its times are known so far.
    pub fn new(operation: MemoryOperation, begin_ns: u64, end_ns: u64) -> Self {
        let (correlation, callers) = (Correlation(0), Default::default());
        let (gpu, address, bytes, handle) = (None, 0, 0, 0);
        Self { operation, correlation, begin_ns, end_ns, gpu, address, bytes, handle, callers }
    }

    pub(crate) fn encode(self) -> [u64; Self::WORDS] {
        let gpu = match self.gpu {
            None => 0,
            Some(GpuId::KfdNode(node)) => pair(node, 1),
            Some(GpuId::Ordinal(ordinal)) => pair(ordinal, 2),
        };
        let [first, second] = self.callers;
        [
            self.operation as u64,
            self.correlation.0,
            self.begin_ns,
            self.end_ns,
            gpu,
            self.address,
            self.bytes,
            self.handle,
            first.path_key,
            first.address,
            first.bias,
            second.path_key,
            second.address,
            second.bias,
        ]
    }

    pub(crate) fn decode(words: [u64; Self::WORDS]) -> Option<Self> {
        use MemoryOperation::*;
        const ALL: [MemoryOperation; 11] = [
            Allocate,
            Free,
            HostAllocate,
            HostFree,
            Create,
            Retain,
            Release,
            Map,
            Unmap,
            Reset,
            Unrecorded,
        ];
        let [operation, correlation, begin_ns, end_ns, gpu, address, bytes, handle, sites @ ..] =
            words;
        let site = |&[path_key, address, bias]: &[u64; 3]| CallSite { path_key, address, bias };
        Some(Self {
            operation: ALL.into_iter().find(|&known| known as u64 == operation)?,
            correlation: Correlation(correlation),
            begin_ns,
            end_ns,
            gpu: match halves(gpu) {
                (node, 1) => Some(GpuId::KfdNode(node)),
                (ordinal, 2) => Some(GpuId::Ordinal(ordinal)),
                _ => None,
            },
            address,
            bytes,
            handle,
            callers: [site(sites.first_chunk()?), site(sites.last_chunk()?)],
        })
    }
}
