//! The machine code between a caller and a rebound function.
//!
//! Arguments on the stack stay where they are, so the stub's own `call` puts its return address in
//! the place of the caller's. Each caller's address has a return stub of its own, for good. So no
//! state is kept for a call, which may be left by an exception, `longjmp` or a switch of stacks.

use core::arch::global_asm;

use latchprof_wire::{FUNCTION_COUNT, SITE_COUNT};

use super::hooks::{on_enter, on_leave};
use super::stubs::RETURNS;

global_asm!(
    r#"
    .macro latchprof_save
        sub rsp, 328
        .cfi_adjust_cfa_offset 328
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
        movups [rsp + 16 * \n], xmm\n
        .endr
        .set .Lplace, 256
        .irp register, rdx,rax,rcx,rsi,rdi,r8,r9,r10
        mov [rsp + .Lplace], \register
        .set .Lplace, .Lplace + 8
        .endr
        mov rdi, rsp
    .endm
    .macro latchprof_restore
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
        movups xmm\n, [rsp + 16 * \n]
        .endr
        .set .Lplace, 256
        .irp register, rdx,rax,rcx,rsi,rdi,r8,r9,r10
        mov \register, [rsp + .Lplace]
        .set .Lplace, .Lplace + 8
        .endr
        add rsp, 328
        .cfi_adjust_cfa_offset -328
    .endm

    .pushsection .text.latchprof_stubs, "ax", @progbits
    .globl latchprof_entry_stubs, latchprof_return_stubs
    .hidden latchprof_entry_stubs, latchprof_return_stubs
    .type latchprof_entry_stubs, @function
    .type latchprof_return_stubs, @function

    .balign 16
latchprof_entry_stubs:
    .cfi_startproc
    .set .Lnumber, 0
    .rept {functions}
    endbr64
    mov r11d, offset .Lnumber
    .byte 0xe9
    .long .Lenter - . - 4
    int3
    .set .Lnumber, .Lnumber + 1
    .endr
.Lenter:
    latchprof_save
    mov esi, r11d
    call {on_enter}
    mov r11, rax
    latchprof_restore
    cmp qword ptr [rsp - 8], 0
    jne .Lcall
    jmp r11
.Lcall:
    add rsp, 8
    .cfi_adjust_cfa_offset -8
    jmp [rsp - 16]
    .cfi_endproc
    .size latchprof_entry_stubs, . - latchprof_entry_stubs

    .balign 16
latchprof_return_stubs:
    .cfi_startproc
    // libgcc tells frames apart by their CFA, so this empty one keeps rsp + 8 and says: rsp = rsp.
    .cfi_escape 0x16, 7, 2, 0x77, 0
    // rip is at the operand of this stub's mov: stub + 10 + the 32 bits at stub + 6.
    .cfi_escape 0x10, 16, 13, 0x80, 0, 0x09, 0xf0, 0x1a, 0x12, 0x23, 6, 0x94, 4, 0x22, 0x23, 10
    .set .Lnumber, 0
    .rept {sites}
    call r11
    .byte 0x4c, 0x8b, 0x1d
    .long {returns} + 8 * .Lnumber - . - 4
    .byte 0xe9
    .long .Lleave - . - 4
    int3
    .set .Lnumber, .Lnumber + 1
    .endr
.Lleave:
    .cfi_register rip, r11
    push r11
    .cfi_restore rsp
    .cfi_offset rip, -8
    latchprof_save
    call {on_leave}
    latchprof_restore
    ret
    .cfi_endproc
    .size latchprof_return_stubs, . - latchprof_return_stubs
    .popsection
    "#,
    functions = const FUNCTION_COUNT,
    sites = const SITE_COUNT,
    returns = sym RETURNS,
    on_enter = sym on_enter,
    on_leave = sym on_leave,
);
