//! Tables that take no room in a process until it needs them.

use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE};

/// A `T` in pages of its own, which are never unmapped: a hook may outlast its recording.
pub struct Pages<T>(AtomicPtr<T>);

impl<T: Sync> Pages<T> {
    /// # Safety
    /// Zeros are a valid `T`, at any moment: it is made of atomic integers.
    pub const unsafe fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null, or to zeroed pages that stay mapped.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// Maps the pages if need be. Callers take turns, by a lock of theirs.
    pub fn get_or_map(&self) -> Option<&T> {
        if self.get().is_none() {
            let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
            let start = crate::mapping::map(size_of::<T>(), PROT_READ | PROT_WRITE, flags, -1, 0);
            if start != MAP_FAILED {
                self.0.store(start.cast(), Release);
            }
        }
        self.get()
    }

    /// Makes it all zeros, and gives its memory back.
    pub fn clear(&self) {
        let start = self.0.load(Acquire);
        // SAFETY: the pages are this table's, and its readers may find zeros at any moment.
        unsafe {
            // Pages that `mlockall` has locked cannot be given back.
            if !start.is_null()
                && libc::madvise(start.cast(), size_of::<T>(), libc::MADV_DONTNEED) != 0
            {
                start.write_bytes(0, 1);
            }
        }
    }
}

/// The places in a table of `size` entries, a power of two, at which `key` may be.
#[inline]
pub fn places(key: u64, size: usize) -> impl Iterator<Item = usize> + Clone {
    const TRIES: usize = 16;
    let first = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
    (first..first + TRIES).map(move |place| place & (size - 1))
}
