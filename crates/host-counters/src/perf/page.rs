//! The page in which the kernel publishes a counter's state.

use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::owner::Owner;

const CAN_RDPMC: u64 = 1 << 2;
/// A sample that has nothing but its header.
const RECORD_BYTES: u64 = 8;

/// Only the owner's thread may read one: it is absent in a forked child.
pub struct Page {
    address: NonNull<perf_event_mmap_page>,
    bytes: usize,
    owner: Owner,
}

// SAFETY: a mapping belongs to the whole process.
unsafe impl Send for Page {}

/// Reads a field that the kernel may change whenever it interrupts this thread.
macro_rules! field {
    ($page:expr, $($name:ident).+) => {{
        compiler_fence(SeqCst);
        // SAFETY: the page is mapped for as long as `$page` lives.
        unsafe { (&raw const (*$page.address.as_ptr()).$($name).+).read_volatile() }
    }};
}

impl Page {
    /// Maps it, with a ring of one page if asked. None if the limit on locked memory refuses.
    pub fn map(counter: &OwnedFd, with_ring: bool, owner: Owner) -> Option<Self> {
        // SAFETY: sysconf has no preconditions, and a new mapping disturbs nothing. Read-only, the
        // ring is overwritten for ever and never fills.
        let (address, bytes) = unsafe {
            let bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize * (1 + usize::from(with_ring));
            let (anywhere, file) = (std::ptr::null_mut(), counter.as_raw_fd());
            (libc::mmap(anywhere, bytes, libc::PROT_READ, libc::MAP_SHARED, file, 0), bytes)
        };
        let address = NonNull::new(address.cast()).filter(|_| address != libc::MAP_FAILED)?;
        let page = Self { address, bytes, owner };
        // Older kernels fault it in, which must not happen while faults are counted.
        page.generation();
        Some(page)
    }

    /// Changes whenever the counter is put on a CPU.
    #[inline]
    pub fn generation(&self) -> u32 {
        field!(self, lock)
    }

    /// How many samples the ring has ever held.
    #[inline]
    pub fn samples(&self) -> u64 {
        field!(self, data_head) / RECORD_BYTES
    }

    pub fn allows_rdpmc(&self) -> bool {
        field!(self, __bindgen_anon_1.capabilities) & CAN_RDPMC != 0
    }

    /// The count, if the counter is on the PMU now and has never had to leave it to another.
    #[inline]
    pub fn exact_count(&self, mut rdpmc: impl FnMut(u32) -> u64) -> Option<u64> {
        loop {
            let generation = self.generation();
            let register = field!(self, index).checked_sub(1)?;
            if !self.allows_rdpmc() || field!(self, time_enabled) != field!(self, time_running) {
                return None;
            }
            // The register holds a signed number that is narrower than 64 bits.
            let unused_bits = 64u32.saturating_sub(field!(self, pmc_width).into());
            let since =
                (rdpmc(register) as i64).wrapping_shl(unused_bits).wrapping_shr(unused_bits);
            let count = field!(self, offset).wrapping_add(since);
            if self.generation() == generation {
                return Some(count as u64);
            }
        }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // In a forked child, something else may have been mapped in the hole.
        if self.owner.is_this_process() {
            // SAFETY: the mapping is ours, and nothing refers to it any more.
            unsafe { libc::munmap(self.address.as_ptr().cast(), self.bytes) };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::ManuallyDrop;

    use super::*;

    /// A page as the kernel leaves it for a 48-bit counter in register 2.
    fn made_up(change: impl FnOnce(&mut perf_event_mmap_page)) -> ManuallyDrop<Page> {
        let page = Box::leak(Box::<perf_event_mmap_page>::default());
        (page.index, page.pmc_width, page.time_enabled, page.time_running) = (3, 48, 70, 70);
        page.offset = (1 << 47) + 1000;
        page.__bindgen_anon_1.capabilities = CAN_RDPMC;
        change(page);
        ManuallyDrop::new(Page { address: page.into(), bytes: 0, owner: Owner::caller() })
    }

    #[test]
    fn the_register_is_signed_and_narrow() {
        let rdpmc = |register| if register == 2 { (1 << 47) + 234 } else { 0 };
        assert_eq!(made_up(|_| {}).exact_count(rdpmc), Some(1234));
        assert_eq!(made_up(|page| page.offset = 1000).exact_count(|_| 5), Some(1005));
    }

    #[test]
    fn an_interrupted_read_is_made_again() {
        let (page, mut calls) = (made_up(|page| page.offset = 1000), 0);
        let count = page.exact_count(|_| {
            calls += 1;
            // SAFETY: the page is leaked memory, which only this thread uses.
            let page = unsafe { &mut *page.address.as_ptr() };
            (page.lock, page.offset) = (2, 5000);
            if calls == 1 { 900 } else { 7 }
        });
        assert_eq!(count, Some(5007));
    }

    #[test]
    fn rdpmc_is_not_run_where_it_would_fault_or_mislead() {
        let changes: [fn(&mut perf_event_mmap_page); 3] = [
            |page| page.index = 0,
            |page| page.__bindgen_anon_1.capabilities = 0,
            |page| page.time_running = 69,
        ];
        for change in changes {
            assert_eq!(made_up(change).exact_count(|_| panic!("rdpmc")), None);
        }
    }
}
