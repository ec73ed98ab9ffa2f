//! What the requests for PC samples carry. `docs/pc-samples.md` gives the method.

/// How a GPU takes samples. The numbers are ROCr's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SamplingMethod {
    /// The driver interrupts waves. Its interval is in microseconds.
    HostTrap = 0,
    /// The hardware takes snapshots of waves, with their stalls. Its interval is in cycles.
    Stochastic = 1,
}

/// A way of sampling that a GPU offers: ROCr's `hsa_ven_amd_pcs_configuration_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct SamplingOffer {
    /// The number of a [`SamplingMethod`].
    pub method: u32,
    /// The unit of the interval. ROCr gives each method's own unit the method's number.
    pub unit: u32,
    /// The shortest interval.
    pub min_interval: u64,
    /// The longest interval.
    pub max_interval: u64,
    /// Bit 0 says that the interval has to be a power of two.
    pub flags: u64,
}

/// One sample, as the agent passes it on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct RawPcSample {
    /// The address on the GPU of the wave's instruction.
    pub pc: u64,
    /// When the sample was taken, on `CLOCK_BOOTTIME`.
    pub time_ns: u64,
    /// The wave's EXEC mask.
    pub exec: u64,
    /// For a stochastic sample, `perf_snapshot_data`.
    pub snapshot: u32,
    /// The process's number for the GPU's node.
    pub node: u16,
    /// How many waves were on the CU, from `perf_snapshot_data1`.
    pub wave_count: u8,
    /// 1 if bit 31 of `perf_snapshot_data1` is set, which gfx950 uses to correct `pc`.
    pub is_mid_macro: u8,
}

/// Why the agent will not sample a GPU. It answers with the number in place of a runtime's status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SamplingObstacle {
    /// ROCr is older than PC sampling.
    OldRuntime = 0x1_0000,
    /// ROCr would read its buffers through a pointer, but the CPU cannot reach the GPU's memory.
    SmallBar,
    /// This ROCr writes past the end of its buffer, and what lies there could not be made safe.
    Overrun,
}

impl SamplingObstacle {
    /// The obstacle that an answer's `status` stands for, if it is one.
    pub fn of(status: u32) -> Option<Self> {
        let all = [Self::OldRuntime, Self::SmallBar, Self::Overrun];
        all.into_iter().find(|&obstacle| obstacle as u32 == status)
    }
}
