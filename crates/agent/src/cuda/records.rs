//! CUPTI's activity records. Each release adds fields at their ends, and these are the beginnings.
//!
//! `tests/programs/cuda/layouts.c` holds the same offsets against NVIDIA's headers.

use core::ffi::c_char;
use core::mem::offset_of;

use latchprof_wire::{
    Correlation, Direction, GpuEvent, GpuId, GpuWork, KernelDetails, LaunchSize, MemoryEvent,
    MemoryOperation,
};

use super::cupti::{Activity, Cupti, DRIVER_CALLS, RUNTIME_CALLS};
use crate::sender::Sender;
use crate::text::bytes_at;
use crate::watcher;

/// CUPTI's numbers for the kinds of record.
const COPY: u32 = 1;
const FILL: u32 = 2;
pub const DRIVER_CALL: u32 = 4;
const RUNTIME_CALL: u32 = 5;
const KERNEL: u32 = 10;
const PEER_COPY: u32 = 22;
/// It is enabled apart from the others, which do without it if it is refused.
pub const MEMORY: u32 = 49;

/// The kinds of record, in the order that they are enabled, so that work finds its call.
pub const KINDS: [u32; 6] = [RUNTIME_CALL, DRIVER_CALL, KERNEL, COPY, FILL, PEER_COPY];

#[repr(C)]
struct Call {
    kind: u32,
    number: u32,
    begin_ns: u64,
    end_ns: u64,
    pid: u32,
    tid: u32,
    id: u32,
}

#[repr(C)]
struct Kernel {
    kind: u32,
    configuration: u16,
    registers: u16,
    caches: [u32; 2],
    begin_ns: u64,
    end_ns: u64,
    completed_ns: u64,
    gpu: u32,
    context: u32,
    stream: u32,
    blocks: [u32; 3],
    block: [u32; 3],
    static_shared_bytes: u32,
    dynamic_shared_bytes: u32,
    local_bytes: u32,
    total_local_bytes: u32,
    call: u32,
    grid_id: u64,
    name: *const c_char,
}

/// A fill begins the same way, with its value in place of the direction.
#[repr(C)]
struct Transfer {
    kind: u32,
    direction: u8,
    source_kind: u8,
    destination_kind: u8,
    bytes: u64,
    begin_ns: u64,
    end_ns: u64,
    gpu: u32,
    context: u32,
    stream: u32,
    call: u32,
}

#[repr(C)]
struct PeerCopy {
    /// Its `call` is something else.
    transfer: Transfer,
    places: [u32; 3],
    call: u32,
}

#[repr(C)]
struct Memory {
    kind: u32,
    operation: u32,
    memory_kind: u32,
    call: u32,
    address: u64,
    bytes: u64,
    time_ns: u64,
    program_counter: u64,
    pid: u32,
    gpu: u32,
}

const _: () = {
    assert!(offset_of!(Memory, address) == 16 && offset_of!(Memory, gpu) == 52);
    assert!(offset_of!(Call, tid) == 28 && offset_of!(Call, id) == 32);
    assert!(offset_of!(Kernel, registers) == 6 && offset_of!(Kernel, gpu) == 40);
    assert!(offset_of!(Kernel, call) == 92 && offset_of!(Kernel, name) == 104);
    assert!(offset_of!(Transfer, call) == 44 && offset_of!(PeerCopy, call) == 60);
};

/// CUDA's arrays are device memory.
fn direction(code: u8) -> Direction {
    match code {
        1 | 3 => Direction::HostToDevice,
        2 | 4 => Direction::DeviceToHost,
        5..=8 | 10 => Direction::DeviceToDevice,
        9 => Direction::HostToHost,
        _ => Direction::Unknown,
    }
}

fn work(call: u32, gpu: u32, stream: u32, begin_ns: u64, end_ns: u64) -> GpuWork {
    let correlation = Correlation::of_runtime(call);
    GpuWork { correlation, begin_ns, end_ns, gpu: GpuId::Ordinal(gpu), queue: stream.into() }
}

impl Kernel {
    fn send(&self, sender: &mut Sender) {
        // SAFETY: CUPTI keeps names until it is finalised.
        let name = unsafe { bytes_at(self.name) };
        if self.end_ns == 0 {
            return sender.send_named(name, |name_key| GpuEvent::Unfinished { name_key });
        }
        let work = work(self.call, self.gpu, self.stream, self.begin_ns, self.end_ns);
        let details = Some(KernelDetails {
            size: LaunchSize::of_blocks(self.blocks, self.block, self.dynamic_shared_bytes),
            registers: self.registers.into(),
            static_lds_bytes: self.static_shared_bytes,
            scratch_bytes: self.local_bytes,
            stream: self.stream,
        });
        let kernel = |name_key| GpuEvent::Kernel { work, name_key, is_batched: false, details };
        sender.send_named(name, kernel);
    }
}

impl Transfer {
    fn send(&self, call: u32, sender: &mut Sender) {
        let direction = if self.kind == FILL { Direction::Fill } else { direction(self.direction) };
        if self.end_ns != 0 {
            let work = work(call, self.gpu, self.stream, self.begin_ns, self.end_ns);
            sender.send(GpuEvent::copy(work, direction, self.bytes, self.is_pageable(direction)));
        }
    }

    fn is_pageable(&self, direction: Direction) -> Option<bool> {
        const PAGEABLE: u8 = 1;
        const PINNED: u8 = 2;
        let host_s_kind = match direction {
            Direction::HostToDevice => self.source_kind,
            Direction::DeviceToHost => self.destination_kind,
            _ => return None,
        };
        matches!(host_s_kind, PAGEABLE | PINNED).then_some(host_s_kind == PAGEABLE)
    }
}

impl Memory {
    /// A module's variables are no allocations of the program's, and are left out.
    fn send(&self, sender: &mut Sender) {
        const ALLOCATION: u32 = 1;
        const RELEASE: u32 = 2;
        const PINNED: u32 = 2;
        const DEVICE: u32 = 3;
        const MANAGED: u32 = 5;
        let gpu = Some(GpuId::Ordinal(self.gpu));
        let (operation, gpu) = match (self.operation, self.memory_kind) {
            (ALLOCATION, PINNED) => (MemoryOperation::HostAllocate, None),
            (RELEASE, PINNED) => (MemoryOperation::HostFree, None),
            (ALLOCATION, DEVICE | MANAGED) => (MemoryOperation::Allocate, gpu),
            (RELEASE, DEVICE | MANAGED) => (MemoryOperation::Free, gpu),
            _ => return,
        };
        sender.send_memory(MemoryEvent {
            correlation: Correlation::of_runtime(self.call),
            gpu,
            address: self.address,
            bytes: self.bytes,
            ..MemoryEvent::new(operation, self.time_ns, self.time_ns)
        });
    }
}

impl Call {
    fn send(&self, cupti: &Cupti, sender: &mut Sender) {
        let &Self { id, tid, begin_ns, end_ns, .. } = self;
        let domain = if self.kind == DRIVER_CALL { DRIVER_CALLS } else { RUNTIME_CALLS };
        if end_ns != 0 && tid != watcher::tid() {
            let call = |name_key| GpuEvent::RuntimeCall { name_key, id, tid, begin_ns, end_ns };
            sender.send_named(cupti.call_name(domain, self.number), call);
        }
    }
}

/// Sends the event that `record` stands for, if it is of a kind that is recorded.
///
/// # Safety
/// `record` is one that `cupti` found in a buffer, and so is aligned to 8 bytes.
pub unsafe fn send(record: *const Activity, cupti: &Cupti, sender: &mut Sender) {
    // SAFETY: the kind says which record it is.
    unsafe {
        match (*record).kind {
            KERNEL => (*record.cast::<Kernel>()).send(sender),
            DRIVER_CALL | RUNTIME_CALL => (*record.cast::<Call>()).send(cupti, sender),
            COPY | FILL => {
                let transfer = &*record.cast::<Transfer>();
                transfer.send(transfer.call, sender);
            }
            MEMORY => (*record.cast::<Memory>()).send(sender),
            PEER_COPY => {
                let copy = &*record.cast::<PeerCopy>();
                copy.transfer.send(copy.call, sender);
            }
            _ => {}
        }
    }
}
