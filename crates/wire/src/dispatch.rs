//! What the agent reads from the packets in an AMD GPU's queues, and from the kernels that they name.

use crate::gpu::{Correlation, halves, pair};

/// The name of a kernel that neither ROCr's loader nor HIP has one for.
pub const UNNAMED_KERNEL: &str = "(unnamed kernel)";

/// How the names of the kernels begin with which HIP and OpenCL copy, fill and set up.
pub const RUNTIME_KERNELS: &str = "__amd_rocclr_";

/// A kernel's packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dispatch {
    /// The number that a [`GpuEvent::Code`](crate::GpuEvent::Code) gave the kernel.
    pub code: u32,
    /// Work-items in each dimension.
    pub grid: [u32; 3],
    /// Work-items in each dimension of a workgroup.
    pub workgroup: [u16; 3],
    /// All the shared memory of a workgroup.
    pub lds_bytes: u32,
    /// The private memory of each work-item.
    pub scratch_bytes: u32,
    /// The runtime's id for the hardware queue.
    pub queue: u64,
    /// The [`Counts::bracket`](crate::Counts::bracket) that is going to have its counters, or 0.
    pub bracket: u16,
}

/// A kernel as it is loaded on one GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelCode {
    /// The GPU, as a [`GpuId::KfdNode`](crate::GpuId::KfdNode).
    pub gpu: Option<u32>,
    /// The GPU's target, such as `gfx942`, and then zeros. It is all zeros if there is no descriptor.
    pub target: [u8; 8],
    /// The kernel descriptor.
    pub descriptor: [u64; 8],
}

/// Tells a process's HIP streams apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamKey(pub u64);

impl StreamKey {
    /// The stream that a program means by null.
    pub const DEFAULT: Self = Self(0);
    /// The call does not say which stream it uses.
    pub const UNKNOWN: Self = Self(u64::MAX);
}

/// What a packet is put down to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Submitter {
    /// The call or the thread that queued it, if that is known.
    pub cause: Correlation,
    /// The HIP stream that it is for.
    pub stream: StreamKey,
    /// If that call launches a graph, how many of its kernels it had queued before this one.
    pub graph_node: Option<u32>,
}

impl Dispatch {
    #[inline]
    pub(crate) fn encode(self) -> [u64; 5] {
        let Self { code, grid: [x, y, z], workgroup, lds_bytes, scratch_bytes, queue, bracket } =
            self;
        let [a, b, c] = workgroup.map(u64::from);
        let sizes = a | b << 16 | c << 32 | u64::from(bracket) << 48;
        [pair(code, x), pair(y, z), sizes, pair(lds_bytes, scratch_bytes), queue]
    }

    pub(crate) fn decode([first, second, sizes, memory, queue]: [u64; 5]) -> Self {
        let ((code, x), (y, z)) = (halves(first), halves(second));
        let workgroup = [0, 16, 32].map(|shift| (sizes >> shift) as u16);
        let (lds_bytes, scratch_bytes) = halves(memory);
        let bracket = (sizes >> 48) as u16;
        Self { code, grid: [x, y, z], workgroup, lds_bytes, scratch_bytes, queue, bracket }
    }
}

impl KernelCode {
    pub(crate) fn encode(self) -> [u64; 10] {
        let [a, b, c, d, e, f, g, h] = self.descriptor;
        let gpu = self.gpu.map_or(u64::MAX, u64::from);
        [gpu, u64::from_le_bytes(self.target), a, b, c, d, e, f, g, h]
    }

    pub(crate) fn decode([gpu, target, descriptor @ ..]: [u64; 10]) -> Self {
        Self { gpu: gpu.try_into().ok(), target: target.to_le_bytes(), descriptor }
    }
}

impl Submitter {
    /// For work outside HIP.
    pub fn of(cause: Correlation) -> Self {
        Self { cause, stream: StreamKey::UNKNOWN, graph_node: None }
    }

    pub(crate) fn encode(self) -> [u64; 3] {
        [self.cause.0, self.stream.0, self.graph_node.map_or(u64::MAX, u64::from)]
    }

    pub(crate) fn decode([cause, stream, node]: [u64; 3]) -> Self {
        Self {
            cause: Correlation(cause),
            stream: StreamKey(stream),
            graph_node: node.try_into().ok(),
        }
    }
}
