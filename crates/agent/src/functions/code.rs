//! Changing the first bytes of instructions that other threads may be running.
//!
//! Processors fetch an aligned word of code whole, so a change within one is a single store. A jump
//! that lies in two goes in behind a gate: its first two bytes become a jump to themselves, which holds
//! any thread that comes, while the rest is changed.

use core::ops::Range;
use core::ptr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use latchprof_wire::functions::{JUMP_BYTES, PAGE_BYTES};

use crate::threads;

const JUMP_BITS: u64 = (1 << (8 * JUMP_BYTES)) - 1;
const GATE: u64 = 0xfeeb;
const GATE_BITS: u64 = 0xffff;
/// A thread may wait at a gate for as long as it takes to change so many.
const GATES_AT_ONCE: usize = 32;

/// Keeps some code writable.
pub struct Writable(Range<u64>);

fn protect(range: &Range<u64>, more: i32) -> bool {
    let start = range.start & !(PAGE_BYTES as u64 - 1);
    let (pages, bytes) = (ptr::without_provenance_mut(start as usize), range.end - start);
    // SAFETY: the pages stay readable and executable, as the caller of `Writable::new` says that they are.
    unsafe { libc::mprotect(pages, bytes as usize, libc::PROT_READ | libc::PROT_EXEC | more) == 0 }
}

impl Writable {
    /// # Safety
    /// The range is mapped for reading and running alone, and stays so until the result is dropped.
    pub unsafe fn new(range: Range<u64>) -> Option<Self> {
        protect(&range, libc::PROT_WRITE).then(|| Self(range))
    }
}

impl Drop for Writable {
    fn drop(&mut self) {
        protect(&self.0, 0);
    }
}

/// The [`JUMP_BYTES`] at `address`.
///
/// # Safety
/// They are mapped.
pub unsafe fn bytes_at(address: u64) -> u64 {
    let start = ptr::with_exposed_provenance::<u8>(address as usize);
    // SAFETY: the caller vouches for them.
    (0..JUMP_BYTES)
        .rev()
        .fold(0, |word, at| word << 8 | u64::from(unsafe { start.add(at).read_volatile() }))
}

/// Gives the `bits` of the bytes at `address` this `value`, by one store for each word that they are in.
///
/// # Safety
/// They are writable, and no other thread changes those words.
unsafe fn store(address: u64, bits: u64, value: u64) {
    let shift = 8 * (address % 8);
    let (bits, value) = (u128::from(bits) << shift, u128::from(value & bits) << shift);
    for (word, low) in [(address & !7, 0), ((address & !7) + 8, 64)] {
        if (bits >> low) as u64 != 0 {
            // SAFETY: the word is aligned, and the caller vouches for it.
            let word =
                unsafe { AtomicU64::from_ptr(ptr::with_exposed_provenance_mut(word as usize)) };
            word.store(word.load(SeqCst) & !(bits >> low) as u64 | (value >> low) as u64, SeqCst);
        }
    }
}

/// Makes every thread fetch its instructions anew.
fn synchronise_cores() {
    // SAFETY: the call takes no pointer.
    let membarrier = |command: i32| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) };
    if membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE) != 0 {
        // A kernel before 4.16, or a sandbox. What a processor has fetched lasts for microseconds.
        threads::sleep(Duration::from_micros(200));
    }
}

/// Changes of sites in writable code. Dropping it finishes them.
#[derive(Default)]
pub struct Changes {
    /// The sites that have a gate, with the bytes that they are to have.
    gated: [(u64, u64); GATES_AT_ONCE],
    count: usize,
    is_registered: bool,
}

impl Changes {
    /// Gives the site at `address` the bytes `new`.
    ///
    /// # Safety
    /// The site stays writable until this is dropped, and the bytes that differ are those of one instruction.
    pub unsafe fn set(&mut self, address: u64, new: u64) {
        // SAFETY: the caller vouches for the site. Within one word, and behind a gate, no thread sees half a change.
        unsafe {
            let changed = (bytes_at(address) ^ new) & JUMP_BITS;
            if (u128::from(changed) << (8 * (address % 8))) >> 64 == 0 {
                return store(address, changed, new);
            }
            // Registering takes milliseconds, in which no thread may be held.
            if !core::mem::replace(&mut self.is_registered, true) {
                libc::syscall(
                    libc::SYS_membarrier,
                    libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE,
                    0,
                    0,
                );
            }
        }
        if let Some(cell) = self.gated.get_mut(self.count) {
            *cell = (address, new);
        }
        self.count += 1;
        if self.count == GATES_AT_ONCE {
            self.pass_gates();
        }
    }

    fn pass_gates(&mut self) {
        let gated = self.gated.get(..core::mem::take(&mut self.count)).unwrap_or_default();
        if gated.is_empty() {
            return;
        }
        // SAFETY: `set` was told that they are writable, and the recorder puts no gate across two words.
        unsafe {
            // This copies the pages, which would otherwise be done while threads wait.
            gated.iter().for_each(|&(address, _)| store(address, JUMP_BITS, bytes_at(address)));
            gated.iter().for_each(|&(address, _)| store(address, GATE_BITS, GATE));
            synchronise_cores();
            gated.iter().for_each(|&(address, new)| store(address, JUMP_BITS & !GATE_BITS, new));
            synchronise_cores();
            gated.iter().for_each(|&(address, new)| store(address, GATE_BITS, new));
        }
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        self.pass_gates();
    }
}
