//! Mapping memory away from where the program's own mappings come and go.
//! [`latchprof_wire::APART_BYTES`] says why.

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_wire::APART_BYTES;

const PAGE_BYTES: usize = 4096;

/// How much has been asked for so far.
static TAKEN: AtomicUsize = AtomicUsize::new(0);

/// As `mmap` with no address, and with no `MAP_FIXED` among the `flags`.
pub fn map(bytes: usize, access: c_int, flags: c_int, file: c_int, offset: i64) -> *mut c_void {
    let length = bytes.saturating_add(PAGE_BYTES) & !(PAGE_BYTES - 1);
    let below = TAKEN.fetch_add(length, Relaxed).wrapping_add(length) % APART_BYTES as usize;
    let own_page = (&raw const TAKEN).addr() & !(PAGE_BYTES - 1);
    let hint = ptr::without_provenance_mut(own_page.saturating_sub(APART_BYTES as usize + below));
    // SAFETY: the address is only a hint, so the mapping replaces nothing.
    unsafe { libc::mmap(hint, bytes, access, flags & !libc::MAP_FIXED, file, offset) }
}

/// Zeros with the size of a `T`, which take memory only where they are written, or null.
pub fn zeros<T>() -> *mut T {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let pages = map(size_of::<T>(), libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
    if pages == libc::MAP_FAILED { ptr::null_mut() } else { pages.cast() }
}
