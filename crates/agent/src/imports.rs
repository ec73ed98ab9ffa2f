//! Changing where a library's call to another leads.

use core::ptr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use latchprof_loaded_elf::{Image, ProcessAddress};

use crate::libraries::OwnMemory;

const PAGE: u64 = 4096;

/// A system call that goes through no import, since the agent changes its own with this module.
///
/// # Safety
/// The call is sound with these arguments.
unsafe fn system_call(number: i64, [rdi, rsi, rdx, r10, r8, r9]: [u64; 6]) -> i64 {
    let result;
    // SAFETY: the caller vouches for the call, and the kernel changes only these three registers.
    unsafe {
        core::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") rdi, in("rsi") rsi, in("rdx") rdx, in("r10") r10, in("r8") r8, in("r9") r9,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Adding zero to a word fails, harmlessly, if it cannot be written.
fn is_writable(ProcessAddress(word): ProcessAddress) -> bool {
    const ADD_ZERO: u64 = (libc::FUTEX_OP_ADD as u64) << 28;
    const WAKE: u64 = (libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG) as u64;
    // SAFETY: it changes nothing and wakes nobody.
    unsafe { system_call(libc::SYS_futex, [word, WAKE, 0, 0, word, ADD_ZERO]) >= 0 }
}

/// Reads a word of a library's data, which another thread may be changing.
///
/// # Safety
/// The word is an aligned one in a library that stays loaded meanwhile.
pub unsafe fn read(word: ProcessAddress) -> u64 {
    // SAFETY: the caller vouches for it.
    unsafe { AtomicU64::from_ptr(ptr::with_exposed_provenance_mut(word.0 as usize)) }.load(Relaxed)
}

/// Changes a word of the loader's tables, and returns whether it could.
///
/// # Safety
/// The word is an aligned one in `image`, which the loader has finished with and keeps meanwhile.
pub unsafe fn write(image: &Image<OwnMemory>, address: ProcessAddress, new: u64) -> bool {
    let word = ptr::with_exposed_provenance_mut::<u64>(address.0 as usize);
    let page = address.0 & !(PAGE - 1);
    // Some linkers put the tables on a page with code, which other threads may be running.
    let access = libc::PROT_READ | if image.has_code_at(address) { libc::PROT_EXEC } else { 0 };
    let is_protected = !is_writable(address);
    // SAFETY: the caller vouches for the word, and its page gets back the protection that it had.
    unsafe {
        let protect =
            |access| system_call(libc::SYS_mprotect, [page, PAGE, access as u64, 0, 0, 0]);
        if is_protected && protect(access | libc::PROT_WRITE) != 0 {
            return false;
        }
        AtomicU64::from_ptr(word).store(new, Release);
        if is_protected {
            protect(access);
        }
    }
    true
}
