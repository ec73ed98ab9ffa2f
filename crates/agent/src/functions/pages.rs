//! The pages that hold trampolines. They are never unmapped, and no place in one is written twice.

use core::ptr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_wire::functions::{MAX_TRAMPOLINE_PAGES, Outcome, PAGE_BYTES, TRAMPOLINE_BYTES};

use super::code::Writable;
use crate::pages::{Pages, places};

const ENTRIES: usize = 4 * MAX_TRAMPOLINE_PAGES;

/// The addresses of the pages that the agent has mapped. No order can have it write to another.
// SAFETY: they are atomic integers.
static OWN: Pages<[AtomicU64; ENTRIES]> = unsafe { Pages::new() };

fn map_if_new(page: u64) -> Option<()> {
    let own = OWN.get_or_map()?;
    let mut cells = places(page, ENTRIES).filter_map(|place| own.get(place));
    let cell = cells.find(|cell| [0, page].contains(&cell.load(Relaxed)))?;
    if cell.load(Relaxed) == page {
        return Some(());
    }
    let (wanted, access) =
        (ptr::without_provenance_mut(page as usize), libc::PROT_READ | libc::PROT_EXEC);
    // SAFETY: the address is only a hint, so the mapping replaces nothing, and only that is unmapped.
    unsafe {
        let mapped =
            libc::mmap(wanted, PAGE_BYTES, access, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
        if mapped != wanted && mapped != libc::MAP_FAILED {
            libc::munmap(mapped, PAGE_BYTES);
        }
        (mapped == wanted).then(|| cell.store(page, Relaxed))
    }
}

/// Writes trampolines, and keeps the last one's page writable for the next.
#[derive(Default)]
pub struct Trampolines(Option<(u64, Writable)>);

impl Trampolines {
    /// Writes `code` at `start`, where no trampoline has been. It runs under the agent's lock.
    pub fn write(&mut self, start: u64, code: [u64; TRAMPOLINE_BYTES / 8]) -> Result<(), Outcome> {
        let page = start & !(PAGE_BYTES as u64 - 1);
        if page == 0 || !start.is_multiple_of(TRAMPOLINE_BYTES as u64) {
            return Err(Outcome::NoRoom);
        }
        if self.0.as_ref().is_none_or(|(open, _)| *open != page) {
            map_if_new(page).ok_or(Outcome::NoRoom)?;
            // SAFETY: the page is the agent's, and holds only code.
            let writable = unsafe { Writable::new(page..page + PAGE_BYTES as u64) };
            self.0 = Some((page, writable.ok_or(Outcome::Denied)?));
        }
        // SAFETY: the place is aligned and lies in that page, and no jump leads to it yet.
        unsafe {
            ptr::with_exposed_provenance_mut::<[u64; 8]>(start as usize).write_volatile(code)
        };
        Ok(())
    }
}
