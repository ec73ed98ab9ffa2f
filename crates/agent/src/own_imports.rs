//! Pointing the agent's own imports at glibc.
//!
//! A preloaded library may wrap `close`, `mmap` or `pthread_create`, and its wrappers need not work
//! before its constructor has run, nor on a thread that it did not see start. The agent runs at both
//! times, so it goes round them. Nothing in this file may call an import itself.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use latchprof_loaded_elf::{Image, ProcessAddress, glob_matches_any};

use crate::imports;
use crate::libraries::{self, OwnMemory};

const GLIBC: [&[u8]; 4] = [b"*/libc.so.6", b"*/libc-2.*", b"*/libpthread[.-]*", b"*/libdl[.-]*"];

static IS_DONE: AtomicBool = AtomicBool::new(false);
/// The address of the `calloc` or `free` that replaces glibc's, or 0.
static OWN_ALLOCATOR: AtomicU64 = AtomicU64::new(0);

/// The beginning of `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: u64,
    path: *const c_char,
    dynamic: *const c_void,
    next: *const LinkMap,
}

/// The beginning of `struct r_debug`.
#[repr(C)]
struct LoaderState {
    version: c_int,
    first: *const LinkMap,
}

unsafe extern "C" {
    static _r_debug: LoaderState;
    static __ehdr_start: u8;
}

/// `CStr::from_ptr` would call `strlen`, and the compiler makes that of any plain loop too.
///
/// # Safety
/// `start` is a string that outlasts the result.
unsafe fn string_at<'a>(start: *const c_char) -> &'a CStr {
    // SAFETY: the caller vouches for the bytes up to the first zero.
    unsafe {
        let length = (0..).take_while(|&index| start.add(index).read_volatile() != 0).count();
        CStr::from_bytes_with_nul_unchecked(core::slice::from_raw_parts(start.cast(), length + 1))
    }
}

/// Where `library` has the function `name`.
fn definition(library: &Image<OwnMemory>, name: &CStr) -> Option<u64> {
    library.export(name)?;
    let address = library.symbol(name)?.0;
    if !library.is_indirect(name) {
        return Some(address);
    }
    // SAFETY: on x86-64 a resolver takes no argument, and glibc has been relocated.
    Some(unsafe { core::mem::transmute::<u64, extern "C" fn() -> u64>(address)() })
}

fn bind_to(library: &Image<OwnMemory>, agent: &Image<OwnMemory>) {
    for import in agent.imports() {
        // SAFETY: the name and the slot are in the agent's own tables, which never go away.
        unsafe {
            let name = string_at(core::ptr::with_exposed_provenance(import.name.0 as usize));
            let Some(real) = definition(library, name) else { continue };
            if library.has_code_at(ProcessAddress(imports::read(import.slot))) {
                continue;
            }
            // The heap is the program's, and the agent takes from it only once the program runs.
            if glob_matches_any(&[b"calloc", b"free"], name.to_bytes()) {
                OWN_ALLOCATOR.store(imports::read(import.slot), Relaxed);
            } else {
                imports::write(agent, import.slot, real);
            }
        }
    }
}

/// Points the agent's imports at glibc, once. The loader must be running initialisers, so that its
/// list does not change.
pub fn bind_to_glibc() {
    if IS_DONE.swap(true, Relaxed) {
        return;
    }
    // SAFETY: the linker puts the first symbol at the agent's ELF header. The loader's list is not
    // changing, and glibc's libraries have their headers at their lowest address, which is 0.
    unsafe {
        let Some(agent) = libraries::image_at((&raw const __ehdr_start).addr() as u64) else {
            return;
        };
        libraries::note_agent(&agent);
        let mut next = _r_debug.first;
        while let Some(entry) = next.as_ref() {
            let path = string_at(entry.path).to_bytes();
            if glob_matches_any(&GLIBC, path)
                && let Some(library) = libraries::image_at(entry.bias)
            {
                bind_to(&library, &agent);
            }
            next = entry.next;
        }
    }
}

/// Whether something replaces glibc's `calloc`, which `pthread_create` calls.
pub fn has_own_allocator() -> bool {
    OWN_ALLOCATOR.load(Relaxed) != 0
}

/// Whether the program itself has that, so that any function of its may be running under the allocator's lock.
pub fn has_allocator_in_program() -> bool {
    has_own_allocator() && libraries::is_in_program(OWN_ALLOCATOR.load(Relaxed))
}
