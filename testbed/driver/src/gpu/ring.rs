//! The memory that a queue shares with the runtime.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering};

use super::packet::{TYPE_INVALID, Words};

/// The start of `amd_queue_t` in `amd_hsa_queue.h`.
#[repr(C)]
pub struct Descriptor {
    queue_type: AtomicU32,
    before_write_index: [AtomicU32; 13],
    write_dispatch_id: AtomicU64,
    before_read_index: [AtomicU64; 8],
    read_dispatch_id: AtomicU64,
    scratch_location: [AtomicU64; 5],
    pub scratch_wave64_lane_byte_size: AtomicU32,
    pub queue_properties: AtomicU32,
    scratch_last_used_index: AtomicU64,
    pub queue_inactive_signal: AtomicU64,
}

const _: () = assert!(offset_of!(Descriptor, read_dispatch_id) == 128);
const _: () = assert!(offset_of!(Descriptor, queue_inactive_signal) == 192);

/// `AMD_QUEUE_PROPERTIES_ENABLE_PROFILING`, which `hsa_amd_profiling_set_profiler_enabled` sets.
const PROPERTY_ENABLE_PROFILING: u32 = 1 << 3;
/// `HSA_QUEUE_TYPE_COOPERATIVE`.
const TYPE_COOPERATIVE: u32 = 2;

impl Descriptor {
    pub fn is_cooperative(&self) -> bool {
        self.queue_type.load(Ordering::Relaxed) == TYPE_COOPERATIVE
    }

    pub fn is_profiled(&self) -> bool {
        self.queue_properties.load(Ordering::Acquire) & PROPERTY_ENABLE_PROFILING != 0
    }
}

pub struct Ring {
    base: u64,
    slots: u64,
    descriptor: u64,
}

impl Ring {
    /// # Safety
    /// There are `bytes` of packets at `base`, and `read_pointer` is the read index inside an
    /// `amd_queue_t`. Both outlive the result. Each address in a packet is valid until the packet
    /// completes, as HSA requires.
    pub unsafe fn new(base: u64, bytes: u32, read_pointer: u64) -> Self {
        let slots = u64::from(bytes) / size_of::<Words>() as u64;
        let descriptor = read_pointer - offset_of!(Descriptor, read_dispatch_id) as u64;
        Self { base, slots, descriptor }
    }

    pub fn descriptor(&self) -> &Descriptor {
        // SAFETY: promised to `new`. Every field is atomic, so others may write meanwhile.
        unsafe { &*(self.descriptor as *const Descriptor) }
    }

    pub fn read_index(&self) -> u64 {
        self.descriptor().read_dispatch_id.load(Ordering::Relaxed)
    }

    /// The packet at `index`, which has not been popped, once its producer has written its header.
    pub fn peek(&self, index: u64) -> Option<Words> {
        // A producer may reserve a slot that still holds the packet of the lap before.
        let is_published = index < self.read_index() + self.slots
            && index < self.descriptor().write_dispatch_id.load(Ordering::Acquire)
            && self.header(index).load(Ordering::Acquire) as u8 != TYPE_INVALID;
        // SAFETY: the slot is inside the ring, and a published packet is ours until `pop`.
        is_published.then(|| unsafe { self.slot(index).read() })
    }

    /// Gives the slot of the next packet back to the producers.
    pub fn pop(&self) {
        self.header(self.read_index()).store(TYPE_INVALID.into(), Ordering::Relaxed);
        self.descriptor().read_dispatch_id.fetch_add(1, Ordering::Release);
    }

    /// Where the packet at `index` is.
    pub fn slot(&self, index: u64) -> *mut Words {
        (self.base as *mut Words).wrapping_add((index % self.slots) as usize)
    }

    fn header(&self, index: u64) -> &AtomicU16 {
        // SAFETY: the slot is inside the ring, and starts with its header.
        unsafe { AtomicU16::from_ptr(self.slot(index).cast()) }
    }
}
