//! The machine code between a caller and a rebound function.
//!
//! Arguments on the stack stay where they are, so the stub's own `call` puts its return address in
//! the place of the caller's. Each caller's address has a return stub of its own, for good. So no
//! state is kept for a call, which may be left by an exception, `longjmp` or a switch of stacks.

use core::arch::x86_64::__cpuid;
use core::arch::{asm, global_asm};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use latchprof_wire::{CallTable, FUNCTION_COUNT, ProcessAddress, SITE_COUNT, STUB_BYTES};

use super::hooks::{on_enter, on_leave};
use crate::libraries;

/// How far the search for a caller's stub goes.
const MAX_PROBES: usize = 64;

/// The caller's address for each return stub, or 0.
static RETURNS: [AtomicU64; SITE_COUNT] = [const { AtomicU64::new(0) }; SITE_COUNT];
static HAS_XSAVE: AtomicBool = AtomicBool::new(false);

/// What a stub has on the stack while a hook runs.
#[repr(C)]
pub struct Frame {
    vectors: [[u64; 2]; 16],
    pub third_argument: u64,
    rax: u64,
    pub fourth_argument: u64,
    pub second_argument: u64,
    pub first_argument: u64,
    other_registers: [u64; 3],
    /// The return stub that is to make the call, or 0 to jump to the function.
    pub through: u64,
    pub return_address: u64,
}

const _: () = assert!(core::mem::offset_of!(Frame, return_address) == 328);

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

unsafe extern "C" {
    static latchprof_entry_stubs: u8;
    static latchprof_return_stubs: u8;
}

#[inline]
pub fn entry(number: usize) -> ProcessAddress {
    ProcessAddress((&raw const latchprof_entry_stubs).addr() as u64) + number as u64 * STUB_BYTES
}

/// Which entry stub `address` is, if any.
#[inline]
pub fn entry_number(address: u64) -> Option<usize> {
    let number = (address.wrapping_sub(entry(0).0) / STUB_BYTES) as usize;
    (number < FUNCTION_COUNT).then_some(number)
}

#[inline]
fn first_return() -> u64 {
    (&raw const latchprof_return_stubs).addr() as u64
}

#[inline]
pub fn is_in_return_stub(address: u64) -> bool {
    address.wrapping_sub(first_return()) < SITE_COUNT as u64 * STUB_BYTES
}

pub fn is_in_agent(address: ProcessAddress) -> bool {
    let mut is_inside = false;
    libraries::named(b"", |image| {
        is_inside |= image.has_code_at(entry(0)) && image.has_code_at(address)
    });
    is_inside
}

/// Tells a new recorder where the stubs return to, for the stacks that it samples.
pub fn prepare(table: &CallTable) {
    HAS_XSAVE.store(__cpuid(1).ecx & 1 << 27 != 0, Relaxed);
    table.return_stubs.store(first_return(), Relaxed);
    let known = RETURNS.iter().map(|own| own.load(Relaxed)).zip(&table.returns);
    known.filter(|&(own, _)| own != 0).for_each(|(own, shared)| shared.store(own, Relaxed));
}

/// The stub that returns to `caller`, if there is room for one.
#[inline]
pub fn return_stub(caller: u64, table: &CallTable) -> Option<u64> {
    let first = (caller.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
    (first..first + MAX_PROBES).map(|place| place % SITE_COUNT).find_map(|place| {
        let own = RETURNS.get(place)?;
        if own.load(Relaxed) == 0 && own.compare_exchange(0, caller, Relaxed, Relaxed).is_ok() {
            table.returns.get(place)?.store(caller, Relaxed);
        }
        (own.load(Relaxed) == caller).then(|| first_return() + place as u64 * STUB_BYTES)
    })
}

/// Runs code that calls libc, which clears the upper parts of vector arguments. The agent's own
/// code is SSE, which leaves them alone.
pub fn keeping_wide_vectors(work: extern "C" fn()) {
    /// x87, SSE, AVX and AVX-512.
    const PARTS: u32 = 0xe7;
    #[repr(C, align(64))]
    struct Saved([u64; 344]);
    if !HAS_XSAVE.load(Relaxed) {
        return work();
    }
    let mut saved = core::mem::MaybeUninit::<Saved>::uninit();
    // SAFETY: those parts take 2,688 bytes. The header at 512 is cleared, as `xrstor` requires.
    unsafe {
        asm!(
            ".irp n, 0,1,2,3,4,5,6,7",
            "mov qword ptr [r12 + 512 + 8 * \\n], 0",
            ".endr",
            "mov eax, {parts}", "xor edx, edx", "xsave64 [r12]",
            "call rcx",
            "mov eax, {parts}", "xor edx, edx", "xrstor64 [r12]",
            parts = const PARTS,
            in("r12") saved.as_mut_ptr(),
            in("rcx") work,
            clobber_abi("C"),
        );
    }
}
