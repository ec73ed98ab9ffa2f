//! The tables of time in which nothing ended: waits, and what was still open at the end.

use crate::{Name, row};

row! {
    /// A stretch in which a thread was off its processor. A long one is stored in pieces.
    pub struct Wait {
        /// When the stretch began, to within the time between two readings.
        start_ns: i64,
        /// How long the stretch lasted. For brief waits, it is their time between two readings.
        duration_ns: i64,
        /// The thread that waited.
        thread: i64,
        /// Its system call, or `[no call]`; or `[core]` if it was ready to run.
        call: Name,
        /// The innermost [`super::Stack`] node of its native stack, if that was read.
        stack_id: Option<i64>,
        /// The same for its Python stack, which is of the same moment.
        python_stack_id: Option<i64>,
        /// 1 if it is a later piece of one wait, and otherwise 0.
        continues: i64,
        /// For `[core]`, the cores to which the thread was bound, like `0,1`, if it could use more.
        bound_to: Option<Name>,
    }
}

/// The `kind` of an [`Unfinished`] call.
pub const UNFINISHED_CALL: &str = "api_call";
/// The `kind` of an [`Unfinished`] kernel that its queue was seen to be in.
pub const RUNNING_KERNEL: &str = "kernel";
/// The `kind` of an [`Unfinished`] kernel that was launched and not seen to end, by a process that
/// died or was waiting for its GPU.
pub const KERNEL_IN_FLIGHT: &str = "kernel_in_flight";

row! {
    /// A call or a kernel that had not ended when the recording did.
    pub struct Unfinished {
        /// [`UNFINISHED_CALL`], [`RUNNING_KERNEL`] or [`KERNEL_IN_FLIGHT`].
        kind: Name,
        /// The function, or the kernel's symbol.
        name: Name,
        /// When the call began or the kernel was queued, or else the recording began.
        start_ns: i64,
        /// The time from then to the end.
        duration_ns: i64,
        /// The thread that made the call or launched the kernel.
        thread: Option<i64>,
    }
}
