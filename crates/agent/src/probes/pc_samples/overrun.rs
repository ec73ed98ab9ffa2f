//! Keeping an older ROCr from zeroing the program's memory as it creates a session.
//!
//! Until March 2025, ROCr gave a count of bytes where its fill takes a count of words. So it zeroes
//! four times the size of its buffers, in the GPU's fine-grained pool. That pool is cut from blocks of
//! 2 MB, and each allocation gets the smallest free stretch that fits. So a hole of just the buffers'
//! size is prepared here, with memory of ours behind it.

use arrayvec::ArrayVec;
use latchprof_wire::SamplingObstacle;

use super::api::{FINE_GRAINED, Pcs};
use crate::environment;
use crate::probes::hsa::{Result, check};

/// ROCr puts a header before the buffers, and rounds the whole up to pages.
const HEADER_PAGE_BYTES: usize = 4096;
const MOST_TRIES: usize = 128;
const REFUSAL: u32 = SamplingObstacle::Overrun as u32;

/// Allocations in one pool, which are freed when it is dropped.
struct Held {
    pcs: Pcs,
    pool: u64,
    addresses: ArrayVec<u64, { 2 * MOST_TRIES }>,
}

impl Held {
    fn allocate(&mut self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the runtime has given the pool, and the address has room.
        check(unsafe { (self.pcs.functions.allocate)(self.pool, bytes, 0, &raw mut address) })?;
        _ = self.addresses.try_push(address);
        Ok(address)
    }

    fn free(&mut self, address: u64) {
        self.addresses.retain(|held| *held != address);
        // SAFETY: the allocation is ours, and nothing uses it.
        unsafe { (self.pcs.functions.free)(address) };
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        while let Some(address) = self.addresses.pop() {
            self.free(address);
        }
    }
}

/// Runs `create`, which has ROCr allocate and zero `bytes` of buffers on the GPU `agent`.
pub fn guarded<T>(
    pcs: Pcs,
    agent: u64,
    bytes: usize,
    create: impl FnOnce() -> Result<T>,
) -> Result<T> {
    // Each allocation is then a mapping of its own, and the fill would run off its end.
    if environment::variable(c"HSA_DISABLE_FRAGMENT_ALLOCATOR") == b"1" {
        return Err(REFUSAL);
    }
    // A pool that is hidden from programs has nothing of theirs, and room for the fill in its block.
    let Some(pool) = pcs.pool(agent, FINE_GRAINED) else { return create() };
    let mut held = Held { pcs, pool, addresses: ArrayVec::new() };
    let hole_bytes = bytes + HEADER_PAGE_BYTES;
    // A hole with no room behind it stays allocated, so that the next try gets another.
    for _ in 0..MOST_TRIES {
        let hole = held.allocate(hole_bytes)?;
        let guard = held.allocate(3 * bytes)?;
        if guard != hole + hole_bytes as u64 {
            held.free(guard);
            continue;
        }
        held.free(hole);
        // This shows that the next allocation of that size goes into the hole.
        if held.allocate(hole_bytes)? == hole {
            held.free(hole);
            return create();
        }
    }
    Err(REFUSAL)
}
