//! What the runtime passes to a tracer, and what it takes back.
//!
//! `tests/programs/layouts.cpp` holds the same offsets against AMD's headers.

use core::ffi::{c_char, c_int};
use core::mem::offset_of;

use crate::writer::Writer;

/// The domain of the events about kernels and copies.
pub const DOMAIN_GPU_WORK: u32 = 2;
/// The domain of the events about API calls.
pub const DOMAIN_API: u32 = 3;
/// The operations of [`DOMAIN_GPU_WORK`] that are recorded.
pub const DISPATCH: u32 = 0;
pub const COPY: u32 = 1;
/// The tracer's answers, which say whether it wants to hear more of an event.
pub const TRACE: c_int = 0;
pub const SKIP: c_int = -1;

/// Marks the id of a call that is made during a pause. Its work is timed all the same, since HIP 6
/// must not launch a graph untimed.
pub const UNWANTED: u64 = 1 << 63;

/// What the runtime runs as a call begins or ends.
pub type CallHook = unsafe extern "C" fn(u32, *mut CallRecord);

/// `hip_api_trace_data_t`, which the runtime leaves uninitialised on its stack.
#[repr(C)]
pub struct CallRecord {
    pub correlation: u64,
    phase: u32,
    pub arguments: [u64; 187],
    phase_data: *mut u64,
    /// The next two words are the tracer's own.
    pub begin: u64,
    pub writer: &'static Writer,
    pub on_enter: Option<CallHook>,
    pub on_exit: Option<CallHook>,
}

/// `activity_record_t`.
#[repr(C)]
pub struct WorkRecord {
    domain: u32,
    pub kind: u32,
    operation: u32,
    pub correlation: u64,
    pub begin_ns: u64,
    pub end_ns: u64,
    pub device: u32,
    pub queue: u64,
    pub detail: Detail,
}

/// The last member of a [`WorkRecord`], which its operation chooses.
#[repr(C)]
pub union Detail {
    pub bytes: u64,
    pub kernel_name: *const c_char,
}

const _: () = {
    assert!(offset_of!(CallRecord, arguments) == 16 && offset_of!(CallRecord, on_enter) == 1536);
    assert!(offset_of!(WorkRecord, correlation) == 16 && offset_of!(WorkRecord, detail) == 56);
};
