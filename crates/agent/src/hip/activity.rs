//! Finished kernels and copies.

use core::ffi::{CStr, c_char, c_int};
use core::mem::offset_of;
use core::ops::RangeInclusive;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_wire::{Arena, Correlation, Direction, Event, GpuWork};

use super::{SKIP, TRACE, UNWANTED, roles, streams};
use crate::threads::Writer;

pub const DISPATCH: u32 = 0;
const COPY: u32 = 1;
/// `CL_COMMAND_TASK`, the command that stands for all of a graph's stored packets.
const GRAPH_BATCH: u32 = 0x11f1;
/// These may have freed a graph's names by the time that they report it (ROCm/rocm-systems#6897).
const VERSIONS_THAT_FREE_NAMES: RangeInclusive<u32> = 712..=713;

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
        roles::note_queued();
        return TRACE;
    }
    // SAFETY: anything else is a finished record.
    let record = unsafe { &*record };
    if record.correlation & UNWANTED == 0
        && let Some(writer) = Writer::current()
    {
        // SAFETY: the record is the runtime's, for this operation.
        writer.with_arena(|arena| unsafe { send(arena, writer, operation, record) });
    }
    streams::note_reported(record.correlation);
    TRACE
}

/// Version 0 is one that has not been asked yet.
fn keeps_names_of_graphs(arena: Arena) -> bool {
    let version = arena.header().hip_version.load(Relaxed) / 100_000;
    version != 0 && !VERSIONS_THAT_FREE_NAMES.contains(&version)
}

/// # Safety
/// `record` is what the runtime passed with `operation`, and its call has not returned.
unsafe fn send(arena: Arena, writer: &Writer, operation: u32, record: &Record) {
    let work = GpuWork {
        correlation: Correlation(record.correlation),
        begin_ns: record.begin_ns,
        end_ns: record.end_ns,
        gpu: record.device,
        queue: record.queue,
    };
    if operation == COPY {
        // SAFETY: a copy's record has this member.
        let bytes = unsafe { record.detail.bytes };
        return writer.send(arena, Event::Copy { work, direction: direction(record.kind), bytes });
    }
    // SAFETY: a dispatch's record has this member.
    let name = unsafe { record.detail.kernel_name };
    let is_batched = record.kind == GRAPH_BATCH;
    let name = if is_batched && !keeps_names_of_graphs(arena) {
        &[]
    } else if name.is_null() {
        // Waits and writes on a stream come as dispatches with no name.
        return;
    } else {
        // SAFETY: the name lasts until the runtime's call returns.
        unsafe { CStr::from_ptr(name) }.to_bytes()
    };
    writer.send_named(arena, name, |name_key| Event::Kernel { work, name_key, is_batched });
}
