//! The buffers that CUPTI fills. Its callbacks only pass them on, so that they never wait.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use super::cupti::{Activity, CUPTI, Cupti};
use crate::{recording, threads};

/// A buffer comes back only when it is full or all its kernels have ended. This one holds about
/// 900 launches, which is what a kill can lose.
const BYTES: usize = (256 << 10) - 64;
/// The most buffers that wait to be read, which is 64 MiB.
const MAX_WAITING: usize = 256;

/// A buffer for records. It is from the C heap and has our fields last, since a client that
/// displaces us may be given one, and free it.
#[repr(C)]
pub struct Buffer {
    records: [u8; BYTES],
    filled: usize,
    next: *mut Buffer,
}

static SPARE: [AtomicPtr<Buffer>; 32] = [const { AtomicPtr::new(ptr::null_mut()) }; 32];
/// The buffers that have come back and have not been read, the latest first.
static WAITING: AtomicPtr<Buffer> = AtomicPtr::new(ptr::null_mut());
static WAITING_COUNT: AtomicUsize = AtomicUsize::new(0);
static IS_WANTED: AtomicBool = AtomicBool::new(false);
static LAST_HEARD_NS: AtomicU64 = AtomicU64::new(0);

/// When CUPTI last called on us.
pub fn last_heard_ns() -> u64 {
    LAST_HEARD_NS.load(Relaxed)
}

/// Keeps the buffers that come back from now on.
pub fn begin() {
    IS_WANTED.store(true, Relaxed);
}

/// Frees all buffers, and any that come back from now on.
pub fn end() {
    IS_WANTED.store(false, Relaxed);
    take_waiting(|_| {});
    for spare in &SPARE {
        // SAFETY: it is null, or a buffer that only this cell referred to.
        unsafe { libc::free(spare.swap(ptr::null_mut(), Acquire).cast()) };
    }
}

/// Gives CUPTI a buffer. It never refuses, since that can crash CUPTI before 12.9.
pub unsafe extern "C" fn requested(buffer: *mut *mut u8, bytes: *mut usize, limit: *mut usize) {
    LAST_HEARD_NS.store(threads::boot_time_ns(), Relaxed);
    let mut spares = SPARE.iter().map(|spare| spare.swap(ptr::null_mut(), Acquire));
    // SAFETY: CUPTI passes three places to write to.
    unsafe {
        let new = || threads::keeping_errno(|| libc::calloc(1, size_of::<Buffer>()).cast());
        let given = spares.find(|spare| !spare.is_null()).unwrap_or_else(new);
        (*buffer, *bytes, *limit) = (given.cast(), if given.is_null() { 0 } else { BYTES }, 0);
    }
}

/// Takes a buffer back from CUPTI.
pub unsafe extern "C" fn completed(
    _: *mut c_void,
    _: u32,
    at: *mut u8,
    bytes: usize,
    filled: usize,
) {
    // Any other size is an earlier client's.
    if at.is_null() || bytes != BYTES {
        return;
    }
    LAST_HEARD_NS.store(threads::boot_time_ns(), Relaxed);
    let buffer = at.cast::<Buffer>();
    // SAFETY: it is one of ours, and CUPTI has finished with it.
    unsafe {
        (*buffer).filled = filled.min(BYTES);
        if !IS_WANTED.load(Relaxed) {
            return libc::free(at.cast());
        }
        if WAITING_COUNT.load(Relaxed) >= MAX_WAITING {
            let cupti = *CUPTI.lock();
            if let Some(cupti) = &cupti {
                recording::count_lost((*buffer).records(cupti).count() as u64);
            }
            return recycle(buffer);
        }
        WAITING_COUNT.fetch_add(1, Relaxed);
        let _ = WAITING.fetch_update(Release, Relaxed, |next| {
            (*buffer).next = next;
            Some(buffer)
        });
    }
}

/// # Safety
/// Nothing else refers to `buffer`.
unsafe fn recycle(buffer: *mut Buffer) {
    let keep = |spare: &AtomicPtr<Buffer>| {
        spare.compare_exchange(ptr::null_mut(), buffer, Release, Relaxed).is_ok()
    };
    if !SPARE.iter().any(keep) {
        // SAFETY: the caller vouches for it.
        unsafe { libc::free(buffer.cast()) };
    }
}

/// Shows `read` the buffers that have come back, in order.
pub fn take_waiting(mut read: impl FnMut(&mut Buffer)) {
    let (mut latest, mut first) = (WAITING.swap(ptr::null_mut(), AcqRel), ptr::null_mut());
    // SAFETY: the list is this thread's alone now.
    unsafe {
        while let Some(buffer) = latest.as_mut() {
            (latest, buffer.next, first) = (buffer.next, first, latest);
        }
        while let Some(buffer) = first.as_mut() {
            read(buffer);
            first = buffer.next;
            recycle(buffer);
            WAITING_COUNT.fetch_sub(1, Relaxed);
        }
    }
}

impl Buffer {
    /// The buffer's records. Only CUPTI knows how long a record is in its version.
    pub fn records(&mut self, cupti: &Cupti) -> impl Iterator<Item = *const Activity> {
        let mut record = ptr::null();
        core::iter::from_fn(move || {
            // SAFETY: `record` is null, or the last one that CUPTI found in this buffer.
            let found = self.filled > 0
                && unsafe {
                    (cupti.next_record)(self.records.as_mut_ptr(), self.filled, &raw mut record)
                } == 0;
            found.then_some(record)
        })
    }
}
