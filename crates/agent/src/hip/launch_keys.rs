//! Telling from a HIP call's arguments which kernel it launches, before its packet has a slot.
//!
//! Counting needs that, so that a launch which is not counted leaves its queue as it would have been.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use latchprof_wire::{RING_COUNT, mix_key};

use super::arguments::Layout;
use super::roles::{self, Role};
use crate::writer::Writer;

static IS_WANTED: AtomicBool = AtomicBool::new(false);
/// For each thread, the key of the launch that it is in, or 0. Only that thread uses it.
static KEYS: [AtomicU64; RING_COUNT] = [const { AtomicU64::new(0) }; RING_COUNT];

/// What a thread is going to write in the slot that it reserves next.
pub enum NextPacket {
    /// It is in no call of HIP's that launches.
    Unknown,
    /// A kernel, or what HIP puts ahead of it. Launches of one kernel at one size have the same key.
    Kernel(u64),
    /// A kernel that the call's arguments do not name.
    AnyKernel,
    /// Something that follows the call's kernel.
    Other,
}

/// Has launches given keys from now on, or no longer.
pub fn name_launches(is_wanted: bool) {
    IS_WANTED.store(is_wanted, Relaxed);
}

/// Runs as a call with this `role` and `layout` begins.
///
/// # Safety
/// `arguments` is the filled-in union of that call.
#[inline]
pub unsafe fn enter(writer: &Writer, role: Role, layout: Option<Layout>, arguments: *const u8) {
    if IS_WANTED.load(Relaxed)
        && let Some(cell) = KEYS.get(writer.ring())
    {
        // SAFETY: the caller vouches for the arguments.
        let (launched, size) = unsafe {
            (role.launched(arguments), layout.and_then(|layout| layout.launch_size(arguments)))
        };
        let sizes = size.map(|size| {
            let ([x, y, z], [a, b, c]) = (size.grid, size.workgroup.map(u64::from));
            [x, y << 32 ^ z, a | b << 11 | c << 22 | u64::from(size.dynamic_lds_bytes) << 33]
        });
        let key = launched.map(|launched| sizes.into_iter().flatten().fold(launched, mix_key));
        cell.store(key.unwrap_or(0), Relaxed);
    }
}

/// What this thread is going to write in the slot that it reserves next.
#[inline]
pub fn next_packet(writer: &Writer) -> NextPacket {
    let Some(launch) = roles::launch_in_progress(writer) else { return NextPacket::Unknown };
    match KEYS.get(writer.ring()).map_or(0, |key| key.load(Relaxed)) {
        0 => NextPacket::AnyKernel,
        key if launch.is_graph => NextPacket::Kernel(mix_key(key, launch.packets.into())),
        key if launch.packets == 0 => NextPacket::Kernel(key),
        _ => NextPacket::Other,
    }
}

/// Whether this thread is in the launch of a graph.
pub fn is_launching_graph(writer: &Writer) -> bool {
    roles::launch_in_progress(writer).is_some_and(|launch| launch.is_graph)
}
