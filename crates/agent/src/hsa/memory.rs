//! Memory that a program asks of ROCr itself, and which GPU a pointer or a PCI address is of.

use latchprof_loaded_elf::glob_matches;
use latchprof_wire::{Correlation, GpuId, MemoryEvent, MemoryOperation};

use super::abi::SUCCESS;
use super::entries::{is_first, real, with_return_address};
use super::{api, callers, copies, executables};
use crate::lock::AGENT_LOCK;
use crate::{allocations, calls, environment, hip, libraries, session, threads};

const AGENT_BDFID: u32 = 0xa006;
const AGENT_DOMAIN: u32 = 0xa00f;

/// The node of the GPU whose memory `address` is in. The thread is in a call of HIP's or of ROCr's.
pub fn gpu_with(address: u64) -> Option<u32> {
    let api = api::is_open().then(api::get)??;
    // SAFETY: no agent is named.
    unsafe { copies::gpu_holding(&api, address, 0) }
}

/// The node of the GPU with this PCI domain, bus and device, unless it has several partitions. The
/// thread is in a call of HIP's.
pub fn gpu_at_pci_address(wanted: [u32; 3]) -> Option<u32> {
    let api = api::is_open().then(api::get)??;
    let (mut found, mut count) = (None, 0);
    let visit = |agent| {
        // SAFETY: the runtime has just given the agent.
        let (node, [domain, place]) = unsafe {
            let ask = |attribute| api::info(api.functions.agent_info, agent, attribute) as u32;
            (api.gpu_of(agent), [AGENT_DOMAIN, AGENT_BDFID].map(ask))
        };
        if node.is_some() && [domain, place >> 8 & 0xff, place >> 3 & 0x1f] == wanted {
            (found, count) = (node, count + 1);
        }
    };
    // SAFETY: this thread is in a call of a runtime that keeps ROCr started.
    unsafe { api.for_each_agent(visit) };
    found.filter(|_| count == 1)
}

/// Whether a call of the hook at `place` that returns to `return_address` is the program's. HIP's own
/// are left to the calls of HIP that cause them, as long as those are seen.
fn is_wanted(place: usize, return_address: u64) -> bool {
    let caller = calls::caller(return_address);
    let is_for_hip = hip::reports_work_of(caller) && !hip::lacks_calls();
    api::is_open() && is_first(place) && !is_for_hip && !libraries::is_in_agent(caller)
}

/// Whether `caller` asks for memory that its runtime needs whatever the program does: OpenCL's pools
/// of kernel arguments, or the heap that LLVM's OpenMP runtime gives the GPU with its first code.
fn is_runtime_s_own(caller: u64, bytes: u64, flags: u32) -> bool {
    const EXECUTABLE: u32 = 4;
    const DEFAULT_HEAP_BYTES: u64 = 512 << 20;
    let is_heap = || {
        let setting = str::from_utf8(environment::variable(c"LIBOMPTARGET_HEAP_SIZE")).ok();
        let heap_bytes = setting.and_then(|text| text.parse().ok()).unwrap_or(DEFAULT_HEAP_BYTES);
        // SAFETY: the caller's code stays loaded until its call has returned.
        let library = || unsafe { libraries::around(caller) };
        bytes == heap_bytes
            && executables::take_new_code()
            && AGENT_LOCK
                .lock_unless_held_here()
                .and_then(|_locked| library())
                .is_some_and(|(path, _)| glob_matches(b"*libomptarget*", path))
    };
    flags & EXECUTABLE != 0 && callers::is_opencl(caller) || threads::keeping_errno(is_heap)
}

/// Makes `call`, and if that succeeds, sends the event that `describe` fills in.
fn watch(
    place: usize,
    return_address: u64,
    call: impl FnOnce() -> u32,
    describe: impl FnOnce(&mut MemoryEvent),
) -> u32 {
    let writer =
        threads::keeping_errno(|| is_wanted(place, return_address).then(session::writer)?);
    let Some(writer) = writer else { return call() };
    let is_traced = calls::caller(return_address) != return_address;
    let correlation = if is_traced { writer.last_correlation() } else { Correlation(0) };
    let begin_ns = threads::boot_time_ns();
    let status = call();
    if status == SUCCESS {
        let mut event = MemoryEvent::new(MemoryOperation::Free, begin_ns, threads::boot_time_ns());
        event.correlation = correlation;
        threads::keeping_errno(|| describe(&mut event));
        if event.address != 0 {
            allocations::send(writer, event);
        }
    }
    status
}

with_return_address!(
    /// For `hsa_amd_memory_pool_allocate`.
    allocate_in_pool, allocate_in_pool_for
);
with_return_address!(
    /// For `hsa_memory_allocate`.
    allocate_in_region, allocate_in_region_for
);
with_return_address!(
    /// For the functions that free either kind.
    free, free_for
);

fn describe_allocation(event: &mut MemoryEvent, address: u64, bytes: u64) {
    event.gpu = gpu_with(address).map(GpuId::KfdNode);
    event.operation = match event.gpu {
        Some(_) => MemoryOperation::Allocate,
        None => MemoryOperation::HostAllocate,
    };
    (event.address, event.bytes) = (address, bytes);
}

unsafe extern "C" fn allocate_in_pool_for<const PLACE: usize>(
    pool: u64,
    bytes: u64,
    flags: u32,
    result: *mut u64,
    return_address: u64,
) -> u32 {
    type Allocate = unsafe extern "C" fn(u64, u64, u32, *mut u64) -> u32;
    // SAFETY: the runtime's function gets the program's arguments, and has written the result if
    // it succeeds.
    unsafe {
        let call = || real::<PLACE, Allocate>()(pool, bytes, flags, result);
        if is_runtime_s_own(calls::caller(return_address), bytes, flags) {
            return call();
        }
        watch(PLACE, return_address, call, |event| {
            describe_allocation(event, result.read_unaligned(), bytes)
        })
    }
}

unsafe extern "C" fn allocate_in_region_for<const PLACE: usize>(
    region: u64,
    bytes: u64,
    result: *mut u64,
    _: u64,
    return_address: u64,
) -> u32 {
    type Allocate = unsafe extern "C" fn(u64, u64, *mut u64) -> u32;
    // SAFETY: the runtime's function gets the program's arguments, and has written the result if
    // it succeeds.
    unsafe {
        let call = || real::<PLACE, Allocate>()(region, bytes, result);
        watch(PLACE, return_address, call, |event| {
            describe_allocation(event, result.read_unaligned(), bytes)
        })
    }
}

unsafe extern "C" fn free_for<const PLACE: usize>(
    address: u64,
    _: u64,
    _: u64,
    _: u64,
    return_address: u64,
) -> u32 {
    // SAFETY: the runtime's function gets the program's argument.
    let call = || unsafe { real::<PLACE, unsafe extern "C" fn(u64) -> u32>()(address) };
    let is_on_host =
        is_wanted(PLACE, return_address) && threads::keeping_errno(|| gpu_with(address)).is_none();
    watch(PLACE, return_address, call, |event| {
        event.operation =
            if is_on_host { MemoryOperation::HostFree } else { MemoryOperation::Free };
        event.address = address;
    })
}
