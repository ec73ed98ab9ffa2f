//! Where the waves of a GPU were seen to be.

use crate::{Name, row};

/// The `state` of a [`PcSample`] whose wave issued its instruction.
pub const ISSUED: &str = "issued";
/// The `name` of a [`PcSample`] whose kernel is not known.
pub const UNKNOWN_KERNEL: &str = "[unknown kernel]";

row! {
    /// One wave at one moment.
    pub struct PcSample {
        /// When the sample was taken.
        time_ns: i64,
        /// The symbol of the kernel, or of the function that it had called, or [`UNKNOWN_KERNEL`].
        name: Name,
        /// The GPU that the wave was on.
        gpu: Option<i64>,
        /// The kernel's dispatch, where another tool's file gives it.
        dispatch_id: Option<i64>,
        /// The call that launched that dispatch.
        correlation_id: Option<i64>,
        /// The instruction's distance in bytes from the entry of that kernel or function.
        offset: Option<i64>,
        /// The instruction as text.
        instruction: Option<Name>,
        /// The file and line that the instruction is from.
        source: Option<Name>,
        /// Which of the wave's lanes 0 to 31 were active.
        exec_lo: Option<i64>,
        /// Which of its lanes 32 to 63 were.
        exec_hi: Option<i64>,
        /// For a stochastic sample: [`ISSUED`], or AMD's word for the stall, such as `waitcnt`.
        state: Option<Name>,
        /// For a stochastic sample: AMD's word for what was issued, such as `valu` or `no_inst`.
        instruction_type: Option<Name>,
        /// For a stochastic sample: how many waves were on the CU.
        waves_on_cu: Option<i64>,
    }
}

impl PcSample {
    /// The wave's EXEC mask.
    pub fn exec(&self) -> Option<u64> {
        Some(u64::from(self.exec_hi? as u32) << 32 | u64::from(self.exec_lo? as u32))
    }

    /// Stores the wave's EXEC mask.
    pub fn set_exec(&mut self, mask: Option<u64>) {
        self.exec_lo = mask.map(|mask| (mask as u32).into());
        self.exec_hi = mask.map(|mask| (mask >> 32) as i64);
    }

    /// The same row, with each name replaced by what `rename` gives for it.
    pub fn renamed(self, mut rename: impl FnMut(Name) -> Name) -> Self {
        Self {
            name: rename(self.name),
            instruction: self.instruction.map(&mut rename),
            source: self.source.map(&mut rename),
            state: self.state.map(&mut rename),
            instruction_type: self.instruction_type.map(&mut rename),
            ..self
        }
    }
}
