//! Finished kernels and copies.

use core::ffi::{CStr, c_char, c_int};
use core::mem::offset_of;

use latchprof_wire::{Correlation, Direction, Event, GpuWork};

use super::{SKIP, TRACE, UNWANTED};
use crate::threads::Writer;

pub const DISPATCH: u32 = 0;
const COPY: u32 = 1;

/// `activity_record_t`.
#[repr(C)]
pub struct Record {
    domain: u32,
    kind: u32,
    operation: u32,
    correlation: u64,
    begin_ns: u64,
    end_ns: u64,
    device: u32,
    queue: u64,
    detail: Detail,
}

#[repr(C)]
union Detail {
    bytes: u64,
    kernel_name: *const c_char,
}

const _: () = assert!(offset_of!(Record, correlation) == 16 && offset_of!(Record, detail) == 56);

/// What an OpenCL command type says of a copy's direction.
fn direction(kind: u32) -> Direction {
    match kind {
        0x11f3 | 0x1201 | 0x4506 => Direction::DeviceToHost,
        0x11f4 | 0x1202 | 0x4505 => Direction::HostToDevice,
        0x1207 => Direction::Fill,
        // HIP calls a buffer-to-buffer copy "DeviceToDevice", but pinned host memory is a buffer.
        _ => Direction::Unknown,
    }
}

/// # Safety
/// `record` is what the runtime passed for this domain.
pub unsafe fn on_work(operation: u32, record: *const Record) -> c_int {
    if operation != DISPATCH && operation != COPY {
        return SKIP;
    }
    // Null asks whether we want such records, and 1 announces one.
    if record.addr() <= 1 {
        return TRACE;
    }
    let Some(writer) = Writer::current() else { return TRACE };
    // SAFETY: anything else is a finished record.
    let record = unsafe { &*record };
    if record.correlation & UNWANTED != 0 {
        return TRACE;
    }
    let work = GpuWork {
        correlation: Correlation(record.correlation),
        begin_ns: record.begin_ns,
        end_ns: record.end_ns,
        gpu: record.device,
        queue: record.queue,
    };
    // SAFETY: the operation says which member is set, and a name lasts until we return.
    unsafe {
        if operation == COPY {
            let (direction, bytes) = (direction(record.kind), record.detail.bytes);
            writer.with_arena(|arena| writer.send(arena, Event::Copy { work, direction, bytes }));
        // Waits and writes on a stream come as dispatches with no name.
        } else if !record.detail.kernel_name.is_null() {
            let name = CStr::from_ptr(record.detail.kernel_name).to_bytes();
            let event = |name_key| Event::Kernel { work, name_key };
            writer.with_arena(|arena| writer.send_named(arena, name, event));
        }
    }
    TRACE
}
