//! Where the stubs of `stub_code` are, and which caller each return stub belongs to.

use core::arch::asm;
use core::arch::x86_64::__cpuid;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use latchprof_loaded_elf::ProcessAddress;
use latchprof_wire::{CallTable, FUNCTION_COUNT, SITE_COUNT, STUB_BYTES};

/// How far the search for a caller's stub goes.
const MAX_PROBES: usize = 64;

/// The caller's address for each return stub, or 0.
pub static RETURNS: [AtomicU64; SITE_COUNT] = [const { AtomicU64::new(0) }; SITE_COUNT];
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
    fifth_argument: u64,
    sixth_argument: u64,
    r10: u64,
    /// The return stub that is to make the call, or 0 to jump to the function.
    pub through: u64,
    pub return_address: u64,
}

const _: () = assert!(core::mem::offset_of!(Frame, return_address) == 328);

impl Frame {
    /// What a function that has returned gave as its result.
    #[inline]
    pub fn result(&self) -> u64 {
        self.rax
    }

    /// Where the caller has put the arguments that are not in registers.
    #[inline]
    pub fn stack_arguments(&self) -> *const u64 {
        core::ptr::with_exposed_provenance(core::ptr::from_ref(self).addr() + size_of::<Self>())
    }

    /// Fills `words` with the first arguments of a call that is beginning.
    ///
    /// # Safety
    /// The function takes at least that many integers or pointers.
    #[inline]
    pub unsafe fn copy_arguments(&self, words: &mut [u64]) {
        let in_registers = [
            &self.first_argument,
            &self.second_argument,
            &self.third_argument,
            &self.fourth_argument,
            &self.fifth_argument,
            &self.sixth_argument,
        ];
        for (place, word) in words.iter_mut().enumerate() {
            let on_stack = || self.stack_arguments().wrapping_add(place - in_registers.len());
            let source = in_registers.get(place).map_or_else(on_stack, |&word| word);
            // SAFETY: the caller vouches for it. A volatile read cannot become a call of `memcpy`.
            *word = unsafe { source.read_volatile() };
        }
    }
}

unsafe extern "C" {
    static latchprof_entry_stubs: u8;
    static latchprof_return_stubs: u8;
}

/// The address of the entry stub of function `number`.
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

/// Which return stub `address` is in.
#[inline]
pub fn site_number(address: u64) -> u16 {
    (address.wrapping_sub(first_return()) / STUB_BYTES) as u16
}

/// The caller of a function that returns to `address`, whether or not its call is traced.
#[inline]
pub fn caller(address: u64) -> u64 {
    let place = address.wrapping_sub(first_return()) / STUB_BYTES;
    RETURNS.get(place as usize).map_or(address, |caller| caller.load(Relaxed))
}

/// Tells a new recorder where the stubs return to, for the stacks that it samples.
pub fn prepare(table: &CallTable) {
    HAS_XSAVE.store(__cpuid(1).ecx & 1 << 27 != 0, Relaxed);
    table.return_stubs.store(first_return(), Relaxed);
    for (caller, shared) in RETURNS.iter().map(|cell| cell.load(Relaxed)).zip(&table.returns) {
        if caller != 0 {
            shared.store(caller, Relaxed);
        }
    }
}

/// The place of `caller` in a table of `callers`, which it is given if it is new and there is room. The
/// recorder's copy of the table is `shared`.
#[inline(always)]
pub fn place_of_caller<const N: usize>(
    caller: u64,
    callers: &[AtomicU64; N],
    shared: &[AtomicU64; N],
) -> Option<usize> {
    let first = (caller.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
    for place in (first..first + MAX_PROBES).map(|place| place % N) {
        let cell = callers.get(place)?;
        if cell.load(Relaxed) == 0 && cell.compare_exchange(0, caller, Relaxed, Relaxed).is_ok() {
            shared.get(place)?.store(caller, Relaxed);
        }
        if cell.load(Relaxed) == caller {
            return Some(place);
        }
    }
    None
}

/// The stub that returns to `caller`, if there is room for one.
#[inline]
pub fn return_stub(caller: u64, table: &CallTable) -> Option<u64> {
    Some(first_return() + place_of_caller(caller, &RETURNS, &table.returns)? as u64 * STUB_BYTES)
}

/// Enough of the address of a call's return address to tell the call from the thread's others.
#[inline]
pub fn frame_name(slot: usize) -> u32 {
    (slot >> 3) as u32
}

/// Runs code that calls libc, which clears the upper parts of vector arguments. The agent's own
/// code is SSE, which leaves them alone.
pub fn keeping_wide_vectors<T>(work: extern "C" fn(&T), argument: &T) {
    /// x87, SSE, AVX and AVX-512.
    const PARTS: u32 = 0xe7;
    #[repr(C, align(64))]
    struct Saved([u64; 344]);
    if !HAS_XSAVE.load(Relaxed) {
        return work(argument);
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
            in("rdi") argument,
            clobber_abi("C"),
        );
    }
}
