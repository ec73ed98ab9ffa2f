//! Doorbells. A producer rings one by storing the index of its last packet.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The number of doorbells of a GPU, and so the most queues that there can be.
pub const DOORBELLS: u32 = 1024;

/// As if for the packet before the first.
const NEVER_RUNG: u64 = u64::MAX;

/// Where the doorbells of one GPU are. The runtime maps them only after it has created a queue.
#[derive(Default)]
pub struct DoorbellPage {
    address: AtomicU64,
}

impl DoorbellPage {
    /// # Safety
    /// There are [`DOORBELLS`] words at `address`, until `unmap`.
    pub unsafe fn map(&self, address: u64) {
        self.address.store(address, Ordering::Release);
        (0..DOORBELLS).for_each(|index| self.reset(index));
    }

    pub fn unmap(&self) {
        self.address.store(0, Ordering::Release);
    }

    fn word(&self, index: u32) -> Option<&AtomicU64> {
        let first = self.address.load(Ordering::Acquire) as *const AtomicU64;
        // SAFETY: promised to `map`.
        (!first.is_null() && index < DOORBELLS).then(|| unsafe { &*first.add(index as usize) })
    }

    fn reset(&self, index: u32) {
        if let Some(word) = self.word(index) {
            word.store(NEVER_RUNG, Ordering::Relaxed);
        }
    }
}

pub struct Doorbell {
    page: Arc<DoorbellPage>,
    index: u32,
}

impl Doorbell {
    pub fn new(page: Arc<DoorbellPage>, index: u32) -> Self {
        page.reset(index);
        Self { page, index }
    }

    /// Its number, which is also its queue's id.
    pub fn id(&self) -> u32 {
        self.index
    }

    /// Where it is in its page, in bytes.
    pub fn offset(&self) -> u64 {
        u64::from(self.index) * size_of::<u64>() as u64
    }

    /// How many packets the latest ring announced.
    pub fn announced(&self) -> u64 {
        self.page.word(self.index).map_or(0, |word| word.load(Ordering::Acquire).wrapping_add(1))
    }
}
