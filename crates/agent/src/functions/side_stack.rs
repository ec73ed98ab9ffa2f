//! Stacks for the work that a hit rarely has to do. It needs kilobytes, and the hit may be on the small
//! stack of a coroutine or a signal handler.

use core::arch::asm;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use crate::calls::keeping_wide_vectors;
use crate::pages::Pages;

const STACKS: usize = 8;
const STACK_WORDS: usize = 16 << 10;

#[repr(C, align(64))]
struct Stack {
    words: [AtomicU64; STACK_WORDS],
    is_taken: AtomicBool,
}

// SAFETY: they are atomic integers and flags.
static ALL: Pages<[Stack; STACKS]> = unsafe { Pages::new() };

/// How a thread was before it left its own stack.
pub struct Origin {
    /// A bit for each signal that it had blocked, from signal 1 up.
    pub blocked: u64,
    pub stack_pointer: usize,
    work: fn(&Origin),
}

/// It runs under the agent's lock.
pub fn prepare() {
    ALL.get_or_map();
}

/// Frees the stacks of the threads that a fork has left behind.
pub fn in_forked_child() {
    ALL.get().into_iter().flatten().for_each(|stack| stack.is_taken.store(false, Relaxed));
}

/// Blocks these signals alone, and returns those that were blocked. libc's function could have a probe.
#[inline(always)]
fn block(signals: u64) -> u64 {
    let mut before = 0_u64;
    // SAFETY: the kernel reads one set of 8 bytes and writes another.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") libc::SYS_rt_sigprocmask => _,
            in("rdi") libc::SIG_SETMASK, in("rsi") &raw const signals, in("rdx") &raw mut before, in("r10") 8_usize,
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
    }
    before
}

/// Runs `work`, which may call libc, unless no stack is free. Signals wait meanwhile, since a handler
/// may need the thread's own stack, as a garbage collector's does.
#[inline(always)]
pub fn run(work: fn(&Origin)) {
    extern "C" fn enter(origin: &Origin) {
        extern "C" fn call(origin: &Origin) {
            (origin.work)(origin);
        }
        keeping_wide_vectors(call, origin);
    }
    let Some(stack) = ALL.get().into_iter().flatten().find(|it| !it.is_taken.swap(true, Acquire))
    else {
        return;
    };
    let origin =
        Origin { blocked: block(u64::MAX), stack_pointer: (&raw const stack).addr(), work };
    // SAFETY: the stack is aligned and this thread's alone, and the call keeps r12, which has the way back.
    unsafe {
        asm!(
            "mov r12, rsp", "mov rsp, {top}", "call {enter}", "mov rsp, r12",
            top = in(reg) stack.words.as_ptr_range().end, enter = sym enter,
            in("rdi") &raw const origin, out("r12") _, clobber_abi("C"),
        );
    }
    stack.is_taken.store(false, Release);
    block(origin.blocked);
}
