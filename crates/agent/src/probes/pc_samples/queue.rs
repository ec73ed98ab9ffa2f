//! The samples that ROCr has delivered and the recorder has yet to take.
//!
//! ROCr delivers on the agent's thread during a flush, and on a thread of its own when a buffer fills.
//! No thread of the program's comes here, except to end the sessions as it exits.

use core::ffi::c_void;

use latchprof_wire::{RawPcSample, WINDOW_BYTES};

use super::BUFFER_BYTES;
use super::api::CopySamples;
use crate::lock::Lock;
use crate::mapping;

/// ROCr's `perf_sample_snapshot_v1_t`. A host trap's sample is the same, without the snapshot.
#[derive(Clone, Copy)]
#[repr(C)]
struct Delivered {
    pc: u64,
    exec_mask: u64,
    place: [u32; 5],
    perf_snapshot_data: [u32; 3],
    timestamp: u64,
    correlation_id: u64,
}

struct Buffers {
    delivered: [Delivered; BUFFER_BYTES / size_of::<Delivered>()],
    waiting: [RawPcSample; WINDOW_BYTES / size_of::<RawPcSample>()],
}

pub struct Queue {
    buffers: Option<&'static mut Buffers>,
    length: usize,
    lost: usize,
}

pub static QUEUE: Lock<Queue> = Lock::new(Queue { buffers: None, length: 0, lost: 0 });

/// Maps the queue's memory, unless it has been. Returns `None` if there is none.
pub fn open() -> Option<()> {
    let mut queue = QUEUE.lock();
    if queue.buffers.is_none() {
        // SAFETY: the mapping is new, and zeros are valid for the integers that it holds.
        queue.buffers = Some(unsafe { mapping::zeros::<Buffers>().as_mut() }?);
    }
    Some(())
}

/// Drops what is waiting, and gives the memory back.
pub fn close() {
    let mut queue = QUEUE.lock();
    if let Some(buffers) = queue.buffers.take() {
        // SAFETY: that was the only reference to the mapping.
        unsafe { libc::munmap(core::ptr::from_mut(buffers).cast(), size_of::<Buffers>()) };
    }
    queue.length = 0;
    queue.lost = 0;
}

/// ROCr's callback. It has `bytes` of samples from the GPU `node`, and has dropped `lost`.
pub unsafe extern "C" fn receive(
    node: *mut c_void,
    bytes: usize,
    lost: usize,
    copy: CopySamples,
    session: *mut c_void,
) {
    let queue = &mut *QUEUE.lock();
    let count = bytes / size_of::<Delivered>();
    let mut kept = 0;
    if let Some(Buffers { delivered, waiting }) = &mut queue.buffers
        && bytes <= size_of_val(delivered)
        // SAFETY: the runtime has given the function and the session for this call, and there is room.
        && unsafe { copy(session, bytes, delivered.as_mut_ptr().cast()) } == 0
    {
        for (place, sample) in waiting.iter_mut().skip(queue.length).zip(&*delivered).take(count) {
            let [snapshot, more, _] = sample.perf_snapshot_data;
            *place = RawPcSample {
                pc: sample.pc,
                time_ns: sample.timestamp,
                exec: sample.exec_mask,
                snapshot,
                node: node.addr() as u16,
                wave_count: more as u8 & 0x3f,
                is_mid_macro: (more >> 31) as u8,
            };
            kept += 1;
        }
    }
    queue.length += kept;
    queue.lost = queue.lost.saturating_add(lost).saturating_add(count - kept);
}

/// Moves what is waiting to `window`, and returns the answer to `Request::TakeSamples`.
///
/// # Safety
/// `window` is the arena's.
pub unsafe fn take(window: *mut u8) -> u64 {
    let mut queue = QUEUE.lock();
    let (length, lost) = (core::mem::take(&mut queue.length), core::mem::take(&mut queue.lost));
    if let Some(buffers) = &queue.buffers {
        let window = window.cast::<RawPcSample>();
        // SAFETY: the queue is no larger than the window, which is aligned.
        unsafe { window.copy_from_nonoverlapping(buffers.waiting.as_ptr(), length) };
    }
    (lost.min(u32::MAX as usize) as u64) << 32 | length as u64
}
