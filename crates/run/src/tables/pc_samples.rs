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
        /// The instruction's distance in bytes from the entry of that kernel or function.
        offset: Option<i64>,
        /// The instruction as text.
        instruction: Option<Name>,
        /// The file and line that the instruction is from.
        source: Option<Name>,
        /// How many of the wave's lanes were active.
        lanes: Option<i64>,
        /// For a stochastic sample: [`ISSUED`], or AMD's word for the stall, such as `waitcnt`.
        state: Option<Name>,
    }
}
