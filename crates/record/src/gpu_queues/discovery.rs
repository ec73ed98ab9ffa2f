//! Finding the `amd_queue_t` of each queue in a process's memory.
//!
//! ROCr gives each a page of its own, which the driver's library maps between unmapped guard pages.
//! So only the pages of small mappings need a look. A queue is known by its doorbell signal, which
//! points back to it.

use std::ops::Range;

use latchprof_inject::Mapping;
use latchprof_loaded_elf::{Memory, ProcessAddress};

use super::memory::words;
use super::packet::PACKET_BYTES;

const PAGE_BYTES: usize = 4096;
/// This leaves room for a few allocations whose mappings the kernel has joined.
const SMALL_MAPPING_BYTES: u64 = 16 * PAGE_BYTES as u64;
/// Limits on what a target, which is not trusted, can make us read and hold.
const MAX_PAGES: usize = 1 << 17;
const MAX_QUEUES: usize = 1024;
const MAX_SLOTS: u64 = 1 << 17;
const MAX_NODES: u64 = 1024;

/// Offsets in `amd_queue_t` and `amd_signal_t`.
const WRITE_DISPATCH_ID: u64 = 56;
const READ_DISPATCH_ID: u64 = 128;
const SIGNAL_QUEUE_PTR: u64 = 48;
const HSA_QUEUE_FEATURE_KERNEL_DISPATCH: u64 = 1;

/// After its virtual table, an object of ROCr's has a word that is its own address XOR a code.
const QUEUE_CHECK_CODE: u64 = 0xFA39_06A6_79F9_DB49;
const AGENT_CHECK_CODE: u64 = 0xF6BC_25EB_17E6_F917;

pub struct Queue {
    pub address: ProcessAddress,
    pub ring: ProcessAddress,
    /// How many slots the ring has, which is a power of two.
    pub size: u64,
    pub id: u64,
    pub node: Option<u32>,
}

impl Queue {
    fn at(memory: &impl Memory, address: ProcessAddress) -> Option<Self> {
        let [type_and_features, ring, doorbell, size, id] = words(&memory.bytes::<40>(address)?);
        let is_queue = type_and_features >> 32 == HSA_QUEUE_FEATURE_KERNEL_DISPATCH
            && size.is_power_of_two()
            && size <= MAX_SLOTS
            && memory.u64(ProcessAddress(doorbell) + SIGNAL_QUEUE_PTR)? == address.0;
        let ring = ProcessAddress(ring);
        is_queue.then(|| Self { address, ring, size, id, node: node_of(memory, address) })
    }

    /// From the read index to the write index, or `None` if the queue has been destroyed.
    pub fn indices(&self, memory: &impl Memory) -> Option<Range<u64>> {
        let read = memory.u64(self.address + READ_DISPATCH_ID)?;
        let write = memory.u64(self.address + WRITE_DISPATCH_ID)?;
        let [_, ring, _, size, id] = words(&memory.bytes::<40>(self.address)?);
        let is_same = (ring, size, id) == (self.ring.0, self.size, self.id);
        (is_same && read <= write).then_some(read..write)
    }

    pub fn slot(&self, index: u64) -> ProcessAddress {
        self.ring + index % self.size * PACKET_BYTES as u64
    }
}

/// In order of their ids.
pub fn queues(memory: &impl Memory, mappings: &[Mapping]) -> Vec<Queue> {
    // Reading a device's registers can have effects, so of all devices only the GPU's memory is read.
    let may_hold_one = |mapping: &&Mapping| {
        let is_memory = mapping.path.as_os_str().is_empty() || mapping.is_named(&["renderD"]);
        is_memory && mapping.range.end.0 - mapping.range.start.0 <= SMALL_MAPPING_BYTES
    };
    let pages_of =
        |mapping: &Mapping| (mapping.range.start.0..mapping.range.end.0).step_by(PAGE_BYTES);
    let pages = mappings.iter().filter(may_hold_one).flat_map(pages_of).take(MAX_PAGES);
    let found = pages.filter_map(|page| Queue::at(memory, ProcessAddress(page)));
    let mut queues: Vec<_> = found.take(MAX_QUEUES).collect();
    queues.sort_by_key(|queue| queue.id);
    queues
}

/// The queue's page points to its `AqlQueue`, that to its `Agent`, and that has its `node_id_`.
/// The members move between releases, so the objects are recognised by their check words.
fn node_of(memory: &impl Memory, queue: ProcessAddress) -> Option<u32> {
    let aql_queue = pointee(memory, &memory.bytes::<PAGE_BYTES>(queue)?, QUEUE_CHECK_CODE)?;
    let agent = pointee(memory, &memory.bytes::<1024>(aql_queue)?, AGENT_CHECK_CODE)?;
    let members: [u64; 16] = words(&memory.bytes::<128>(agent)?);
    // `public_handle_` points to the agent itself. Only pointers lie between it and the node, which
    // shares a word with the device's type. That type is 0 for a GPU.
    let mut later = members.into_iter().skip_while(|&word| word != agent.0);
    later.find(|&word| word < MAX_NODES).map(|node| node as u32)
}

/// The first object with this check code that a word of `bytes` points to.
fn pointee(memory: &impl Memory, bytes: &[u8], code: u64) -> Option<ProcessAddress> {
    let words = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let pointers = words.filter(|&word| word >= PAGE_BYTES as u64 && word.is_multiple_of(8));
    pointers.map(ProcessAddress).find(|&object| {
        let check = object + 8;
        memory.u64(check) == Some(check.0 ^ code)
    })
}
