//! ROCr's table of functions. Each function that it exports only jumps through an entry there, so the
//! function's code says where the entry is, and changing that reaches callers that used `dlsym` too.

use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use latchprof_loaded_elf::{Image, ProcessAddress};

use crate::imports;
use crate::libraries::{self, OwnMemory};

/// How the runtime's file name begins.
pub const LIBRARY: &[u8] = b"libhsa-runtime64";

const STUB_BYTES: u64 = 48;
/// The runtime fills this entry in as it starts, and aborts if it is not as it left it. An attach
/// cannot tell that a start is in progress, so the entry is never changed.
const FILLED_IN_LATE: &CStr = c"hsa_amd_image_create";

static IS_STARTING: AtomicBool = AtomicBool::new(false);

/// The entry that the exported function at `function` jumps through, once the table has been made.
fn entry_at(image: &Image<OwnMemory>, function: ProcessAddress) -> Option<ProcessAddress> {
    let code = libraries::code_in(image, function..function + STUB_BYTES);
    let (pointer, offset) = read_stub(code)?;
    let is_variable = |address: &ProcessAddress| {
        address.0.is_multiple_of(8)
            && image.segments().any(|segment| segment.is_data() && segment.range.contains(address))
    };
    let pointer = Some(function + pointer).filter(is_variable)?;
    // SAFETY: it was just found to be an aligned address in the library's data.
    Some(ProcessAddress(unsafe { imports::read(pointer) }) + offset).filter(is_variable)
}

/// The entry of the function `name`.
pub fn entry(image: &Image<OwnMemory>, name: &CStr) -> Option<ProcessAddress> {
    entry_at(image, image.symbol(name)?)
}

/// Whether the function `name` jumps through the table, which may not have been made yet.
pub fn has_entry(image: &Image<OwnMemory>, name: &CStr) -> bool {
    let code = |function| libraries::code_in(image, function..function + STUB_BYTES);
    image.symbol(name).map(code).and_then(read_stub).is_some()
}

/// The name and the entry of each function that has one which may be changed.
pub fn entries<'a>(
    image: &'a Image<OwnMemory>,
) -> impl Iterator<Item = (&'a CStr, ProcessAddress)> {
    image.functions().filter_map(|(name, function)| {
        // SAFETY: it is in the image's table of strings, which the loader has read too.
        let name = unsafe { CStr::from_ptr(ptr::with_exposed_provenance(name.0 as usize)) };
        Some((name, entry_at(image, function).filter(|_| name != FILLED_IN_LATE)?))
    })
}

/// Runs `start`, during which the runtime is filling in its table and may check what is there.
pub fn starting<T>(start: impl FnOnce() -> T) -> T {
    IS_STARTING.store(true, SeqCst);
    let result = start();
    IS_STARTING.store(false, SeqCst);
    result
}

/// Whether the program has started the runtime, and with it any tool that the runtime loads.
pub fn is_started(image: &Image<OwnMemory>) -> bool {
    const NOT_INITIALIZED: u32 = 0x100b;
    if IS_STARTING.load(SeqCst) {
        return false;
    }
    let name = c"hsa_system_get_major_extension_table";
    let Some(function) = entry(image, name).and(image.symbol(name)) else { return false };
    // SAFETY: this is its signature, and its table exists. It takes no lock, and refuses the null.
    unsafe {
        let ask: unsafe extern "C" fn(u16, u16, usize, *mut u8) -> u32 =
            core::mem::transmute(function.0);
        ask(0, 0, 0, ptr::null_mut()) != NOT_INITIALIZED
    }
}

/// Passes over what compilers put around the jump: a frame, and the widening of narrow arguments.
fn skip_padding(mut code: &[u8]) -> &[u8] {
    loop {
        code = match code {
            // endbr64
            [0xf3, 0x0f, 0x1e, 0xfa, rest @ ..]
            // push %rbp; mov %rsp,%rbp; pop %rbp
            | [0x55 | 0x5d, rest @ ..]
            | [0x48, 0x89, 0xe5, rest @ ..]
            // movzx between registers
            | [0x0f, 0xb6 | 0xb7, 0xc0..=0xff, rest @ ..]
            | [0x40..=0x45, 0x0f, 0xb6 | 0xb7, 0xc0..=0xff, rest @ ..]
            // movzbl n(%rsp),%eax; mov %eax,n(%rsp)
            | [0x0f, 0xb6, 0x44, 0x24, _, 0x89, 0x44, 0x24, _, rest @ ..] => rest,
            _ => return code,
        }
    }
}

/// How far the table's pointer is from the start of `code`, and the entry from the table's start.
fn read_stub(code: &[u8]) -> Option<(u64, u64)> {
    let long = |bytes| i64::from(i32::from_le_bytes(bytes)) as u64;
    // mov n(%rip),%rax
    let &[0x48, 0x8b, 0x05, a, b, c, d, ref rest @ ..] = skip_padding(code) else { return None };
    let pointer = long([a, b, c, d]).wrapping_add((code.len() - rest.len()) as u64);
    let is_jump = |rest| skip_padding(rest).starts_with(&[0xff, 0xe0]);
    let offset = match *skip_padding(rest) {
        // jmp *n(%rax)
        [0xff, 0x60, offset @ ..0x80, ..] => offset.into(),
        [0xff, 0xa0, a, b, c, d, ..] => long([a, b, c, d]),
        // mov n(%rax),%rax; jmp *%rax
        [0x48, 0x8b, 0x40, offset @ ..0x80, ref rest @ ..] if is_jump(rest) => offset.into(),
        [0x48, 0x8b, 0x80, a, b, c, d, ref rest @ ..] if is_jump(rest) => long([a, b, c, d]),
        _ => return None,
    };
    Some((pointer, offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_jump_through_a_table_is_taken_for_one() {
        // endbr64; mov 0x100(%rip),%rax; movzbl %dil,%edi; jmp *0x28(%rax)
        let gcc = b"\xf3\x0f\x1e\xfa\x48\x8b\x05\x00\x01\0\0\x40\x0f\xb6\xff\xff\x60\x28";
        assert_eq!(read_stub(gcc), Some((0x10b, 0x28)));
        // mov 0x100(%rip),%rax; mov 0x160(%rax),%rax; jmp *%rax
        let clang = b"\x48\x8b\x05\x00\x01\0\0\x48\x8b\x80\x60\x01\0\0\xff\xe0";
        assert_eq!(read_stub(clang), Some((0x107, 0x160)));
        // mov 0x100(%rip),%rax; mov 0x160(%rax),%rax; ret
        assert_eq!(read_stub(b"\x48\x8b\x05\x00\x01\0\0\x48\x8b\x80\x60\x01\0\0\xc3\xc3"), None);
    }
}
