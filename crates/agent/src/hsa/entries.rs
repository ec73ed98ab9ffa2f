//! What each of the agent's hooks in ROCr's table stands in for. A hook is known by its place in their list.

use core::mem::transmute_copy;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_loaded_elf::ProcessAddress;

use crate::{imports, libraries};

/// How many hooks there are.
pub const PLACES: usize = 32;

/// The places of the functions that ring a doorbell and that swap a write index.
pub const RING: usize = 1;
pub const SWAP_WRITE_INDEX: usize = 18;

/// The runtime's own function for each hook.
pub static REAL: [AtomicU64; PLACES] = [const { AtomicU64::new(0) }; PLACES];
/// Where the entry of each hook is.
pub static ENTRIES: [AtomicU64; PLACES] = [const { AtomicU64::new(0) }; PLACES];

/// The runtime's function that the hook at `PLACE` stands in for.
///
/// # Safety
/// `F` is a pointer to a function with that one's signature.
#[inline(always)]
pub unsafe fn real<const PLACE: usize, F>() -> F {
    let address = REAL.get(PLACE).map_or(0, |real| real.load(Relaxed));
    // SAFETY: the address was stored before the hook was put in, and the caller vouches for the type.
    unsafe { transmute_copy(&address) }
}

/// Whether the hook at `place` was reached straight from the table. A tool that has just come in
/// front of it hides the caller, so HIP's work would be counted twice.
pub fn is_first(place: usize) -> bool {
    let entry = ENTRIES.get(place).map(|entry| ProcessAddress(entry.load(Relaxed)));
    // SAFETY: the entry was stored before its hook was put in, and is in the library that is being called.
    entry.is_some_and(|entry| libraries::is_in_agent(unsafe { imports::read(entry) }))
}

/// Declares a hook that passes its return address on, in the register of the fifth argument.
macro_rules! with_return_address {
    ($(#[$doc:meta])* $hook:ident, $body:ident) => {
        $(#[$doc])*
        #[unsafe(naked)]
        pub unsafe extern "C" fn $hook<const PLACE: usize>() -> u32 {
            core::arch::naked_asm!(".cfi_startproc", "endbr64", "mov r8, [rsp]", "jmp {}", ".cfi_endproc", sym $body::<PLACE>)
        }
    };
}
pub(super) use with_return_address;
