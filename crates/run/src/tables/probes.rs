//! What probes in GPU kernels found.

use crate::{Name, row};

row! {
    /// A kernel that was chosen for a probe.
    pub struct Probed {
        /// The kernel's symbol.
        name: Name,
        /// The probe's name, as `--probe` spells it, or `custom` for those of `-e` and `--roofline`.
        probe: Name,
        /// Why the kernel ran without the probe, if it did.
        reason: Option<Name>,
        /// 1 if the kernel calls code that is not probed.
        has_unprobed_calls: i64,
        /// How many lanes a wave has, if the kernel's probes were taken out and put back in turns.
        wave_size: Option<i64>,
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

row! {
    /// A sum over the launches of a kernel that were probed for a roofline.
    pub struct KernelWork {
        /// The kernel's symbol.
        name: Name,
        /// What was added up: one of this type's constants.
        quantity: Name,
        /// For operations, the type of their factors, like `f32` or `bf16`.
        precision: Option<Name>,
        /// The sum, which hours of matrix instructions can take beyond 64 bits.
        amount: f64,
    }
}

impl KernelWork {
    /// The waves that began.
    pub const WAVES: &str = "waves";
    /// The operations of matrix instructions.
    pub const MATRIX: &str = "matrix_operations";
    /// The operations of all other instructions.
    pub const PLAIN: &str = "operations";
    /// The bytes that vector instructions requested of memory.
    pub const VECTOR_BYTES: &str = "vector_bytes";
    /// The bytes that scalar instructions requested of memory.
    pub const SCALAR_BYTES: &str = "scalar_bytes";
    /// The bytes that were requested of LDS.
    pub const LDS_BYTES: &str = "lds_bytes";
    /// The executions of instructions that request an unknown number of bytes.
    pub const UNSIZED: &str = "unsized_accesses";
}

row! {
    /// A stretch of time in which every launch of an [`AlternatingKernel`] began with probes, or none did.
    pub struct ProbeTurn {
        /// When the turn began.
        from_ns: i64,
        /// When the turn ended.
        to_ns: i64,
        /// 1 if the probes were in.
        is_probed: i64,
    }
}

row! {
    /// A probed kernel that took part in [`ProbeTurn`]s. Until then it had its probes in all of them.
    pub struct AlternatingKernel {
        /// The kernel's symbol.
        name: Name,
        /// When it joined.
        from_ns: i64,
    }
}
