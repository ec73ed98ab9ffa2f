//! The three ways in which NVTX gives a name.

use core::ffi::c_char;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use latchprof_wire::name_key;

use crate::text::{Text, bytes_at};
use crate::threads;

const NARROW: u32 = 1;
const WIDE: u32 = 2;
const REGISTERED: u32 = 3;
const MAX_REGISTERED: usize = 1 << 14;
const MAX_PROBES: usize = 64;

/// Copies that are never freed. A handle is the address of one.
static STRINGS: [AtomicPtr<c_char>; MAX_REGISTERED] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MAX_REGISTERED];

/// A kind of argument that names a range.
pub trait Message {
    /// # Safety
    /// `message` is null, or what NVTX takes for this kind.
    unsafe fn with_name<T>(message: *const Self, work: impl FnOnce(&[u8]) -> T) -> T;
}

impl Message for c_char {
    unsafe fn with_name<T>(message: *const Self, work: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: the caller vouches for it.
        work(unsafe { bytes_at(message) })
    }
}

/// `wchar_t`.
impl Message for u32 {
    #[inline(never)]
    unsafe fn with_name<T>(message: *const Self, work: impl FnOnce(&[u8]) -> T) -> T {
        let (mut name, mut next) = (Text::new(""), message);
        // SAFETY: the string ends in a zero.
        while let Some(&code @ 1..) = unsafe { next.as_ref() } {
            let letter = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
            name.add(letter.encode_utf8(&mut [0; 4]));
            next = next.wrapping_add(1);
        }
        work(name.bytes())
    }
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
pub struct Attributes {
    version: u16,
    bytes: u16,
    appearance: [u32; 7],
    kind: u32,
    message: *const c_char,
}

const _: () = assert!(size_of::<Attributes>() == 48);

impl Message for Attributes {
    unsafe fn with_name<T>(message: *const Self, work: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: the structure gives its own size, and the kind says what the message is.
        unsafe {
            if message.is_null() || usize::from((*message).bytes) < size_of::<Self>() {
                return work(b"(unnamed)");
            }
            match ((*message).kind, (*message).message) {
                // With no tool, registering gives null.
                (REGISTERED, text) if text.is_null() => work(b"(named before the attach)"),
                (NARROW | REGISTERED, text) => c_char::with_name(text, work),
                (WIDE, text) => u32::with_name(text.cast(), work),
                _ => work(b"(unnamed)"),
            }
        }
    }
}

/// A copy of `name` that lasts for good. Some programs register the same name again and again.
pub fn register(name: &[u8]) -> *const c_char {
    let first = name_key(name) as usize % MAX_REGISTERED;
    for cell in STRINGS.iter().cycle().skip(first).take(MAX_PROBES) {
        // SAFETY: a cell holds null or a string, and the copy has room for a zero after the name.
        unsafe {
            if cell.load(Acquire).is_null() {
                let copy = threads::keeping_errno(|| libc::calloc(name.len() + 1, 1)).cast::<u8>();
                if !copy.is_null() {
                    copy.copy_from_nonoverlapping(name.as_ptr(), name.len());
                }
                if cell.compare_exchange(ptr::null_mut(), copy.cast(), AcqRel, Acquire).is_err() {
                    libc::free(copy.cast());
                }
            }
            if bytes_at(cell.load(Acquire)) == name {
                return cell.load(Acquire);
            }
        }
    }
    c"(too many names)".as_ptr()
}
