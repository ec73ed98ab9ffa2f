//! The calls that take GPU memory or give it back.
//!
//! The runtime does not show a tracer what a call returns, and a call that fails may leave an old
//! pointer where its result would go. So that place holds [`UNSET`] during the call, and gets its
//! old value back if the runtime has not written there.

use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use latchprof_wire::MemoryOperation::{self, *};
use latchprof_wire::{Correlation, GpuId, MemoryEvent, RING_COUNT};

use super::runtime;
use crate::source::{self, WhichGpu};
use crate::writer::Writer;
use crate::{allocations, threads};

/// No pointer or handle has this value.
const UNSET: u64 = 0xdead_0000_0000_0001;
/// The handles up to this one stand for a default stream of the thread's GPU.
const LAST_DEFAULT_STREAM: u64 = 2;
/// The word of `hipMemAllocationProp` that has its location: the type, and then the GPU.
const LOCATION: usize = 1;
const LOCATION_DEVICE: u32 = 1;

/// Where a call's size is. The numbers count the words of the runtime's union of arguments.
#[derive(Clone, Copy)]
pub enum Size {
    Plain,
    /// Word 2 points to the pitch that the runtime has chosen, and word 5 is the height.
    Pitched,
    /// The pitch follows the result, and words 6 and 7 are the height and the depth.
    Volume,
}

/// How to tell which GPU has the memory.
#[derive(Clone, Copy)]
pub enum Place {
    /// The runtime knows the pointer's owner.
    Owner,
    /// The memory may be anywhere at first, and counts for the thread's GPU.
    CurrentGpu,
    /// Memory of a pool may have no owner to ask for, and is then on the GPU of the stream at this word.
    Stream(usize),
    /// Word 3 points to a `hipMemAllocationProp`.
    Properties,
    Host,
}

/// What a call does with memory.
#[derive(Clone, Copy)]
pub enum Effect {
    /// Word 0 points to the result, and word 2 is the size unless that is said otherwise.
    Takes(MemoryOperation, Size, Place),
    /// Word 0 is the pointer or handle.
    Gives(MemoryOperation),
    /// Word 0 points to the result.
    Retains,
    /// The words are the address, the size, an offset and the handle.
    Maps,
    /// The words are the address and the size.
    Unmaps,
    Resets,
}

/// The calls that have an effect, by name.
pub const EFFECTS: [(&[&[u8]], Effect); 15] = [
    (&[b"hipMalloc", b"hipExtMallocWithFlags"], Effect::Takes(Allocate, Size::Plain, Place::Owner)),
    (
        &[b"hipMallocPitch", b"hipMemAllocPitch"],
        Effect::Takes(Allocate, Size::Pitched, Place::Owner),
    ),
    (&[b"hipMalloc3D"], Effect::Takes(Allocate, Size::Volume, Place::Owner)),
    (&[b"hipMallocManaged"], Effect::Takes(Allocate, Size::Plain, Place::CurrentGpu)),
    (&[b"hipMallocAsync"], Effect::Takes(Allocate, Size::Plain, Place::Stream(3))),
    (&[b"hipMallocFromPoolAsync"], Effect::Takes(Allocate, Size::Plain, Place::Stream(4))),
    (
        &[
            b"hipHostMalloc",
            b"hipHostAlloc",
            b"hipExtHostAlloc",
            b"hipMallocHost",
            b"hipMemAllocHost",
        ],
        Effect::Takes(HostAllocate, Size::Plain, Place::Host),
    ),
    (&[b"hipMemCreate"], Effect::Takes(Create, Size::Plain, Place::Properties)),
    (&[b"hipFree", b"hipFreeAsync"], Effect::Gives(Free)),
    (&[b"hipHostFree", b"hipFreeHost"], Effect::Gives(HostFree)),
    (&[b"hipMemRelease"], Effect::Gives(Release)),
    (&[b"hipMemRetainAllocationHandle"], Effect::Retains),
    (&[b"hipMemMap"], Effect::Maps),
    (&[b"hipMemUnmap"], Effect::Unmaps),
    (&[b"hipDeviceReset"], Effect::Resets),
];

/// The call that a thread is in. Only that thread uses it.
#[repr(align(32))]
struct CurrentCall {
    /// Its correlation id, or 0. Some of these calls make another, which is not to count again.
    call: AtomicU64,
    /// Its place in [`EFFECTS`].
    effect: AtomicUsize,
    begin_ns: AtomicU64,
    /// What was in the place of its result.
    old_result: AtomicU64,
}

// SAFETY: it is atomic integers, for which zeros are valid.
static CURRENT: [CurrentCall; RING_COUNT] = unsafe { core::mem::zeroed() };
/// For each of HIP's numbers for a GPU, one more than its node, or 0 if that is not known yet.
static NODES: [AtomicU32; 128] = [const { AtomicU32::new(0) }; 128];

/// Forgets what the last recording learnt.
pub fn forget() {
    NODES.iter().for_each(|node| node.store(0, Relaxed));
}

/// Forgets the calls of the parent's other threads, in a forked child.
pub fn forget_calls() {
    let in_use = CURRENT.iter().filter(|current| current.call.load(Relaxed) != 0);
    in_use.for_each(|current| current.call.store(0, Relaxed));
}

/// The driver's node for the GPU that HIP numbers `ordinal`. The thread's call has succeeded, so
/// asking changes no error that the program could see.
fn node_of(writer: &Writer, ordinal: u32) -> Option<u32> {
    let known = NODES.get(ordinal as usize)?;
    if known.load(Relaxed) == 0 {
        // A call that is made inside `with_output` is not traced.
        writer.is_muted.store(true, Relaxed);
        let place = writer.with_output(|_| runtime::pci_address(ordinal));
        writer.is_muted.store(false, Relaxed);
        known.store(source::node_of(WhichGpu::AtPci(place??))?.wrapping_add(1), Relaxed);
    }
    known.load(Relaxed).checked_sub(1)
}

/// # Safety
/// `address` is that of at least `index + 1` words.
unsafe fn word_at(address: u64, index: usize) -> u64 {
    // SAFETY: the caller vouches for it.
    unsafe { ptr::with_exposed_provenance::<u64>(address as usize).add(index).read_unaligned() }
}

/// The first words of the runtime's union of arguments.
type Arguments = [u64; 8];

impl Size {
    /// # Safety
    /// The call has this size, and has succeeded with these `arguments`.
    unsafe fn read(self, arguments: &Arguments) -> u64 {
        // SAFETY: the runtime has just written each pitch.
        unsafe {
            match self {
                Self::Plain => arguments[2],
                Self::Pitched => word_at(arguments[2], 0).saturating_mul(arguments[5]),
                Self::Volume => word_at(arguments[0], 1)
                    .saturating_mul(arguments[6])
                    .saturating_mul(arguments[7]),
            }
        }
    }
}

impl Place {
    /// The GPU's node if it can be told, or `Err` for memory of the host.
    ///
    /// # Safety
    /// The call has this place, and has returned `address` for these `arguments`.
    unsafe fn read(
        self,
        writer: &Writer,
        arguments: &Arguments,
        address: u64,
    ) -> Result<Option<u32>, ()> {
        // SAFETY: the runtime has accepted the stream.
        let of_stream = |stream| node_of(writer, unsafe { runtime::gpu_of(stream) });
        Ok(match self {
            Self::Owner => source::node_of(WhichGpu::Holding(address)).or_else(|| of_stream(0)),
            Self::CurrentGpu => of_stream(0),
            Self::Stream(word) => {
                let stream = arguments.get(word).copied().filter(|&it| it > LAST_DEFAULT_STREAM);
                source::node_of(WhichGpu::Holding(address))
                    .or_else(|| of_stream(stream.unwrap_or(0)))
            }
            Self::Properties => {
                // SAFETY: the runtime has just read the properties.
                let location = unsafe { word_at(arguments[3], LOCATION) };
                if location as u32 != LOCATION_DEVICE {
                    return Err(());
                }
                node_of(writer, (location >> 32) as u32)
            }
            Self::Host => None,
        })
    }
}

impl Effect {
    /// Where the call's result goes, if it has one.
    fn result(self, arguments: &Arguments) -> Option<*mut u64> {
        let has_result = matches!(self, Self::Takes(..) | Self::Retains) && arguments[0] != 0;
        has_result.then(|| ptr::with_exposed_provenance_mut(arguments[0] as usize))
    }

    /// Fills in what the call did, unless that was nothing.
    ///
    /// # Safety
    /// The `arguments` are the call's, and `event` has its result or else its first argument.
    unsafe fn describe(
        self,
        writer: &Writer,
        arguments: &Arguments,
        event: MemoryEvent,
    ) -> Option<MemoryEvent> {
        let [_, bytes, _, handle, ..] = *arguments;
        Some(match self {
            Self::Resets => {
                // SAFETY: the stream is null.
                let node = node_of(writer, unsafe { runtime::gpu_of(0) });
                MemoryEvent { operation: Reset, gpu: node.map(GpuId::KfdNode), address: 0, ..event }
            }
            _ if event.address == 0 => return None,
            Self::Takes(operation, size, place) => {
                // SAFETY: the call has given a result, so it has succeeded.
                let (bytes, node) =
                    unsafe { (size.read(arguments), place.read(writer, arguments, event.address)) };
                MemoryEvent { operation, bytes, gpu: node.ok()?.map(GpuId::KfdNode), ..event }
            }
            Self::Gives(operation) => MemoryEvent { operation, ..event },
            Self::Retains => MemoryEvent { operation: Retain, ..event },
            Self::Maps => MemoryEvent { operation: Map, bytes, handle, ..event },
            Self::Unmaps => MemoryEvent { operation: Unmap, bytes, ..event },
        })
    }
}

/// # Safety
/// `arguments` is the runtime's union.
unsafe fn copy_of(arguments: *const u8) -> Arguments {
    // SAFETY: the union is longer. It is the runtime's memory, so a word that the call has not set
    // holds whatever was there, and such words are never used.
    unsafe { arguments.cast::<Arguments>().read_volatile() }
}

/// Runs as the call with the correlation id `call` begins.
///
/// # Safety
/// `arguments` is the filled-in union of a call with the `effect` at this place in [`EFFECTS`].
pub unsafe fn enter(effect: usize, writer: &Writer, call: u64, arguments: *const u8) {
    let Some(current) = CURRENT.get(writer.ring()) else { return };
    if current.call.load(Relaxed) != 0 {
        return;
    }
    current.call.store(call, Relaxed);
    current.effect.store(effect, Relaxed);
    let Some(&(_, effect)) = EFFECTS.get(effect) else { return };
    // SAFETY: the union is longer than that, and the runtime is about to write the result too.
    unsafe {
        if let Some(result) = effect.result(&copy_of(arguments)) {
            current.old_result.store(result.read_unaligned(), Relaxed);
            result.write_unaligned(UNSET);
        }
    }
    current.begin_ns.store(threads::boot_time_ns(), Relaxed);
}

/// Runs as the call with the correlation id `call` returns, even if the recording has ended.
///
/// # Safety
/// `arguments` is what [`enter`] was given for this call.
pub unsafe fn leave(writer: &Writer, call: u64, arguments: *const u8) {
    let is_ours = |current: &&CurrentCall| current.call.load(Relaxed) == call;
    let Some(current) = CURRENT.get(writer.ring()).filter(is_ours) else { return };
    current.call.store(0, Relaxed);
    let Some(&(_, effect)) = EFFECTS.get(current.effect.load(Relaxed)) else { return };
    let (begin_ns, end_ns) = (current.begin_ns.load(Relaxed), threads::boot_time_ns());
    // SAFETY: the caller vouches for the arguments, and `enter` has written the result's place.
    let event = unsafe {
        let arguments = copy_of(arguments);
        let mut address = arguments[0];
        if let Some(result) = effect.result(&arguments) {
            address = result.read_unaligned();
            if address == UNSET {
                return result.write_unaligned(current.old_result.load(Relaxed));
            }
        }
        let blank = MemoryEvent::new(Unrecorded, begin_ns, end_ns);
        let blank = MemoryEvent { correlation: Correlation(call), address, ..blank };
        threads::keeping_errno(|| effect.describe(writer, &arguments, blank))
    };
    if let Some(event) = event {
        allocations::send(writer, event);
    }
}
