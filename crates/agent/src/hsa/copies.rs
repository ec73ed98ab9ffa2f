//! Copies that are asked of ROCr: a program's own, and the parts of HIP's.

use core::ptr;

use latchprof_wire::{Correlation, Direction, Event, GpuEvent, GpuId, GpuWork};

use super::abi::Packet;
use super::api::{self, Api};
use super::callers;
use super::signals::{self, Transfer};
use crate::writer::Writer;
use crate::{calls, hip, markers, session, threads};

const POINTER_UNKNOWN: u32 = 0;
const POINTER_LOCKED: u32 = 2;

/// What a call of one of ROCr's three functions for copying has on its stack.
#[repr(C)]
pub struct Call {
    in_registers: [u64; 6],
    return_address: u64,
    /// The function with the fewest arguments has two here. The rest is then its caller's.
    on_stack: [u64; 4],
}

/// `hsa_amd_pointer_info_t`, as far as every release has it.
#[derive(Default)]
#[repr(C)]
struct PointerInfo {
    size: u32,
    kind: u32,
    addresses_size_and_data: [u64; 4],
    owner: u64,
}

/// The GPU whose memory `address` is in. Programs name a GPU as the `agent` of pinned memory too.
///
/// # Safety
/// `agent` is 0, or one that the runtime has given.
pub unsafe fn gpu_holding(api: &Api, address: u64, agent: u64) -> Option<u32> {
    let mut info = PointerInfo { size: size_of::<PointerInfo>() as u32, ..PointerInfo::default() };
    // SAFETY: the runtime only looks the address up, and fills in no more than `size` bytes.
    unsafe {
        (api.functions.pointer_info)(address, (&raw mut info).cast(), 0, 0, 0);
        match info.kind {
            POINTER_UNKNOWN | POINTER_LOCKED => None,
            _ => api.gpu_of(if info.owner == 0 { agent } else { info.owner }),
        }
    }
}

/// Has `watch` time a part of the HIP copy that this thread is making, if that may go unreported. The
/// part is on the first of the `agents` that is a GPU.
///
/// # Safety
/// The agents are ones that the runtime has given.
unsafe fn watch_part(
    writer: &Writer,
    agents: [u64; 2],
    watch: impl FnOnce(&dyn Fn(u64) -> bool) -> bool,
) {
    let Some((sequence, api)) = hip::watched_copy(writer).zip(api::get()) else { return };
    // SAFETY: the caller vouches for the agents.
    let Some(gpu) = agents.into_iter().find_map(|agent| unsafe { api.gpu_of(agent) }) else {
        return;
    };
    let announce = |ticket| {
        let event = Event::Gpu(GpuEvent::CopyPart { ticket, sequence, gpu });
        writer.with_output(|out| out.send(event)) == Some(true)
    };
    if !watch(&announce) {
        announce(0);
    }
}

/// Takes the `packet` of a kernel with which HIP copies or fills on the GPU `agent`.
#[inline(never)]
pub fn watch_kernel_part(writer: &Writer, packet: &Packet, agent: u64) {
    let signal = if packet.is_dispatch() { packet.completion() } else { 0 };
    // SAFETY: the runtime gave the agent, and a packet that the GPU has yet to take has a live signal.
    unsafe {
        watch_part(writer, [agent; 2], |announce| signals::watch_kernel(signal, agent, announce))
    }
}

impl Call {
    /// The copy's GPU, direction and size, if a GPU has any part in it.
    ///
    /// # Safety
    /// The arguments are those of `hsa_amd_memory_async_copy_rect` if it `is_rectangle`, and else begin
    /// as those of `hsa_amd_memory_async_copy`.
    unsafe fn describe(&self, api: &Api, is_rectangle: bool) -> Option<(u32, Direction, u64)> {
        use Direction::*;
        // SAFETY: the caller vouches for the arguments, which the runtime is about to read too.
        unsafe {
            if is_rectangle {
                let [.., range, agent] = self.in_registers;
                let range = ptr::with_exposed_provenance::<[u32; 3]>(range as usize).as_ref()?;
                let bytes =
                    range.iter().fold(1_u64, |bytes, &side| bytes.saturating_mul(side.into()));
                let directions = [HostToHost, HostToDevice, DeviceToHost, DeviceToDevice];
                let direction = *directions.get(self.on_stack[0] as u32 as usize)?;
                return Some((api.gpu_of(agent)?, direction, bytes));
            }
            let [to, to_agent, from, from_agent, bytes, _] = self.in_registers;
            match (gpu_holding(api, from, from_agent), gpu_holding(api, to, to_agent)) {
                (Some(gpu), Some(_)) => Some((gpu, DeviceToDevice, bytes)),
                (Some(gpu), None) => Some((gpu, DeviceToHost, bytes)),
                (None, Some(gpu)) => Some((gpu, HostToDevice, bytes)),
                (None, None) => {
                    Some((api.gpu_of(from_agent).or(api.gpu_of(to_agent))?, Unknown, bytes))
                }
            }
        }
    }

    /// # Safety
    /// As for [`Self::describe`].
    unsafe fn transfer(&self, writer: &Writer, is_rectangle: bool) -> Option<Transfer> {
        let api = api::get().filter(|_| !markers::is_paused_for(writer))?;
        // SAFETY: the caller vouches for the arguments.
        let (gpu, direction, bytes) = unsafe { self.describe(&api, is_rectangle) }?;
        // SAFETY: it only sets flags. It is set for each copy, since HIP and OpenCL clear it for theirs.
        unsafe { (api.functions.profile_copies)(true) };
        let own_thread = Correlation::of_thread(writer.ring());
        let correlation = callers::cause(writer, self.return_address).unwrap_or(own_thread);
        writer.with_output(|out| out.announce());
        let (begin_ns, gpu) = (threads::boot_time_ns(), GpuId::KfdNode(gpu));
        let work = GpuWork { correlation, begin_ns, end_ns: 0, gpu, queue: GpuWork::NO_QUEUE };
        // The runtime never completes the signal of an empty copy.
        (bytes > 0).then_some(Transfer { work, direction, bytes })
    }

    /// Makes the call of the function at `real`, and records its copy if that `is_watched`.
    ///
    /// # Safety
    /// As for [`Self::describe`], and the arguments are those of `real`.
    pub unsafe fn make(&self, real: u64, is_rectangle: bool, is_watched: bool) -> u32 {
        type Function =
            unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u32;
        let ([a, b, c, d, e, f], [g, h, i, j]) = (self.in_registers, self.on_stack);
        let signal = if is_rectangle { j } else { h };
        // SAFETY: the caller vouches for the function and its arguments, and it ignores any others.
        unsafe {
            let submit =
                || core::mem::transmute::<u64, Function>(real)(a, b, c, d, e, f, g, h, i, j);
            if !is_watched {
                return submit();
            } else if hip::reports_work_of(calls::caller(self.return_address)) {
                if let Some(writer) = Writer::claimed() {
                    let agents = if is_rectangle { [f, f] } else { [d, b] };
                    watch_part(writer, agents, |announce| {
                        signals::watch_copy_part(signal, announce)
                    });
                }
                return submit();
            }
            match threads::keeping_errno(|| self.transfer(session::writer()?, is_rectangle)) {
                Some(transfer) => signals::watch_copy(signal, transfer, submit),
                None => {
                    signals::before_sharing(signal);
                    submit()
                }
            }
        }
    }
}
