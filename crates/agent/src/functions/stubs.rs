//! The machine code between a probed function and the agent.
//!
//! A trampoline calls the entry from the middle of a function, and a compiler lets the callers of a
//! static function keep values in any register that it leaves alone. So both the entry and the return
//! stubs keep every register. As for [rebound calls](crate::calls), each calling place has a return
//! stub of its own for good, so a call needs no state in order to return.
//!
//! A stub first tries a hook for [plain hits](super::plain_hits). That has Windows' calling convention,
//! under which a function keeps `xmm6` to `xmm15` itself, so only the other hits pay for saving those.

use core::arch::global_asm;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use latchprof_wire::STUB_BYTES;
use latchprof_wire::functions::{FunctionBoard, RETURN_COUNT};

use super::{hits, plain_hits};
use crate::calls::place_of_caller;

/// The caller's address for each return stub, or 0.
static RETURNS: [AtomicU64; RETURN_COUNT] = [const { AtomicU64::new(0) }; RETURN_COUNT];

/// What a stub has on the stack while a hook runs.
#[repr(C)]
pub struct Saved {
    /// The last two are there only for a hit that is not plain.
    pub vectors: [[u64; 2]; 8],
    /// In the order of arguments.
    pub arguments: [u64; 6],
    r10_r11_and_flags: [u64; 3],
    /// Where unwinders are to find the function.
    place: u64,
    pub rax: u64,
    pub rbp: u64,
    /// The entry's is in the trampoline, and a return stub's is the function's own.
    pub return_address: u64,
}

const _: () = assert!(core::mem::offset_of!(Saved, rbp) == 216);

global_asm!(
    r#"
    .macro latchprof_run_keeping_all plain, general
        lahf
        seto al
        push rax
        .irp register, r11,r10,r9,r8,rcx,rdx,rsi,rdi
        push \register
        .endr
        // The vectors, and below them the 32 bytes that the convention lets the hook use.
        sub rsp, 160
        and rsp, -16
        .irp n, 0,1,2,3,4,5
        movups [rbp - 216 + 16 * \n], xmm\n
        .endr
        lea rcx, [rbp - 216]
        call \plain
        test al, al
        jnz 2f
        sub rsp, 96
        movups [rbp - 120], xmm6
        movups [rbp - 104], xmm7
        .irp n, 8,9,10,11,12,13,14,15
        movaps [rsp + 16 * (\n - 8)], xmm\n
        .endr
        lea rdi, [rbp - 216]
        call \general
        .irp n, 8,9,10,11,12,13,14,15
        movaps xmm\n, [rsp + 16 * (\n - 8)]
        .endr
        movups xmm6, [rbp - 120]
        movups xmm7, [rbp - 104]
        mov rdi, [rbp - 88]
        mov rsi, [rbp - 80]
    2:
        .irp n, 0,1,2,3,4,5
        movups xmm\n, [rbp - 216 + 16 * \n]
        .endr
        lea rsp, [rbp - 72]
        .irp register, rdx,rcx,r8,r9,r10,r11,rax
        pop \register
        .endr
        add al, 127
        sahf
        mov rax, [rbp - 8]
    .endm

    .pushsection .text.latchprof_probe_stubs, "ax", @progbits
    .globl latchprof_probe_entry, latchprof_probe_returns
    .hidden latchprof_probe_entry, latchprof_probe_returns
    .type latchprof_probe_entry, @function
    .type latchprof_probe_returns, @function

    .balign 16
latchprof_probe_entry:
    .cfi_startproc
    // The trampoline has stepped over the red zone.
    .cfi_def_cfa_offset 136
    .cfi_offset rip, -136
    endbr64
    push rbp
    .cfi_def_cfa_offset 144
    .cfi_offset rbp, -144
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    push rax
    mov rax, [rbp + 8]
    push [rax - 27]
    // Unwinders go on at the site, since the trampoline has no unwind information.
    .cfi_offset rip, -160
    latchprof_run_keeping_all {on_plain_hit}, {on_hit}
    leave
    .cfi_def_cfa rsp, 136
    .cfi_restore rbp
    ret 128
    .cfi_endproc
    .size latchprof_probe_entry, . - latchprof_probe_entry

    .balign 16
latchprof_probe_returns:
    .cfi_startproc
    // These are the rules of a rebound call's return stub, which has the same layout.
    .cfi_escape 0x16, 7, 2, 0x77, 0
    .cfi_escape 0x10, 16, 13, 0x80, 0, 0x09, 0xf0, 0x1a, 0x12, 0x23, 6, 0x94, 4, 0x22, 0x23, 10
    .set .Lprobe_return, 0
    .rept {returns}
    .byte 0xcc, 0xcc, 0xcc, 0xcc, 0xff, 0x35
    .long {callers} + 8 * .Lprobe_return - . - 4
    .byte 0xe9
    .long .Lprobe_leave - . - 4
    int3
    .set .Lprobe_return, .Lprobe_return + 1
    .endr
    .cfi_endproc
.Lprobe_leave:
    .cfi_startproc
    push rbp
    .cfi_def_cfa_offset 16
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    push rax
    push rax
    latchprof_run_keeping_all {on_plain_return}, {on_return}
    leave
    .cfi_def_cfa rsp, 8
    .cfi_restore rbp
    // The function's own return has used the processor's prediction up.
    lea rsp, [rsp + 8]
    .cfi_def_cfa_offset 0
    notrack jmp [rsp - 8]
    .cfi_endproc
    .size latchprof_probe_returns, . - latchprof_probe_returns
    .popsection
    "#,
    returns = const RETURN_COUNT,
    callers = sym RETURNS,
    on_plain_hit = sym plain_hits::on_hit,
    on_plain_return = sym plain_hits::on_return,
    on_hit = sym hits::on_hit,
    on_return = sym hits::on_return,
);

/// Where in its stub a function returns to.
const RETURN_OFFSET: u64 = 4;

unsafe extern "C" {
    static latchprof_probe_entry: u8;
    static latchprof_probe_returns: u8;
}

#[inline]
fn first_return() -> u64 {
    (&raw const latchprof_probe_returns).addr() as u64
}

#[inline]
pub fn is_in_return_stub(address: u64) -> bool {
    address.wrapping_sub(first_return()) < RETURN_COUNT as u64 * STUB_BYTES
}

/// The caller of a function that returns to `address`, whether or not its return is awaited.
#[inline]
pub fn caller(address: u64) -> u64 {
    let place = address.wrapping_sub(first_return()) / STUB_BYTES;
    RETURNS.get(place as usize).map_or(address, |caller| caller.load(Relaxed))
}

/// The address to return to in place of `caller`, if there is room for its stub.
#[inline(always)]
pub fn return_stub(caller: u64, board: &FunctionBoard) -> Option<u64> {
    Some(
        first_return()
            + place_of_caller(caller, &RETURNS, &board.returns)? as u64 * STUB_BYTES
            + RETURN_OFFSET,
    )
}

/// Tells a new recorder where the stubs are, and where they return to.
pub fn describe(board: &FunctionBoard) {
    board.return_stubs.store(first_return(), Relaxed);
    for (caller, shared) in RETURNS.iter().map(|cell| cell.load(Relaxed)).zip(&board.returns) {
        if caller != 0 {
            shared.store(caller, Relaxed);
        }
    }
    board.entry.store((&raw const latchprof_probe_entry).addr() as u64, Release);
}
