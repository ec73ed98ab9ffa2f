//! What probes in GPU kernels found.

use crate::{Name, row};

row! {
    /// A kernel that was chosen for a probe.
    pub struct Probed {
        /// The kernel's symbol.
        name: Name,
        /// The probe's name, as `--probe` spells it.
        probe: Name,
        /// Why the kernel ran without the probe, if it did.
        reason: Option<Name>,
        /// 1 if the kernel calls code that is not probed.
        has_unprobed_calls: i64,
    }
}

row! {
    /// Instructions of a probed kernel that run together, and their counts in all its dispatches.
    pub struct Block {
        /// The kernel's symbol.
        name: Name,
        /// The block's distance in bytes from the original kernel's entry.
        offset: i64,
        /// How many instructions the block has.
        instructions: i64,
        /// How many times a wave went through the block.
        waves: i64,
        /// The active lanes, summed over those passes.
        lanes: Option<i64>,
        /// How many lanes a wave has.
        wave_size: i64,
        /// The file and line that most of the block is from.
        source: Option<Name>,
        /// The file and line of the block's end.
        last_source: Option<Name>,
        /// The offset to which the block's branch leads, if that is backwards.
        back_to: Option<i64>,
        /// 1 if waves end in the block.
        is_exit: i64,
        /// How many of the block's instructions are for the vector ALU.
        valu: i64,
        /// How many are for the matrix units.
        matrix: i64,
        /// How many are for the scalar ALU.
        salu: i64,
        /// How many access vector memory.
        vmem: i64,
        /// How many access scalar memory.
        smem: i64,
        /// How many access LDS.
        lds: i64,
        /// How many are branches.
        branch: i64,
    }
}

row! {
    /// An instruction of a probed kernel that accesses memory or LDS, and its sums.
    pub struct AccessSite {
        /// The kernel's symbol.
        name: Name,
        /// The instruction's distance in bytes from the original kernel's entry.
        offset: i64,
        /// The instruction's mnemonic.
        instruction: Name,
        /// The file and line that the instruction is from.
        source: Option<Name>,
        /// 1 if the instruction accesses LDS, and 0 for memory.
        is_lds: i64,
        /// How many times a wave executed the instruction.
        executions: i64,
        /// The active lanes, summed over the executions.
        lanes: i64,
        /// The sectors of memory, or the cycles of LDS, that the executions took.
        transactions: i64,
        /// The fewest transactions in which the same data could be accessed.
        least_transactions: i64,
    }
}

row! {
    /// One wave of a probed kernel.
    pub struct Wave {
        /// The kernel's symbol.
        name: Name,
        /// When the wave began, on the GPU's own clock, which is not that of other tables.
        start_ns: i64,
        /// How long the wave ran.
        duration_ns: i64,
        /// A number that the waves of one CU share.
        place: i64,
    }
}
