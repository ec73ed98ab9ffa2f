//! Serves the topology from memory, through the stdio calls with which the runtime reads it.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

use libc::{DIR, FILE, dirent};

use super::{hidden, or_errno};
use crate::kfd::{Driver, Errno, topology};
use crate::settings::Settings;

/// The `nodes` directory while it is being read. The runtime reads it to the end, in one thread.
#[derive(Clone, Copy)]
struct Listing {
    /// A real stream, so that `closedir` needs no replacement.
    stream: *mut DIR,
    nodes_left: usize,
}

// SAFETY: a `dirent` is plain integers.
const BLANK_ENTRY: dirent = unsafe { std::mem::zeroed() };

thread_local! {
    static LISTING: Cell<Option<Listing>> = const { Cell::new(None) };
    static ENTRY: Cell<dirent> = const { Cell::new(BLANK_ENTRY) };
}

/// What follows the topology's root in `path`, if it is under there.
///
/// # Safety
/// `path` is null or a C string that outlives the result.
unsafe fn within_topology<'a>(path: *const c_char) -> Option<&'a str> {
    // SAFETY: the caller's promise.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?;
    path.to_str().ok()?.strip_prefix(topology::ROOT)
}

/// `cookie_io_functions_t`: the functions that read, write, seek and close a custom stream.
#[repr(C)]
struct CookieFunctions {
    read: extern "C" fn(*mut c_void, *mut c_char, usize) -> isize,
    others: [usize; 3],
}

unsafe extern "C" {
    fn fopencookie(cookie: *mut c_void, mode: *const c_char, io: CookieFunctions) -> *mut FILE;
}

/// A stream whose reads fail with `EPERM`.
fn forbidden_stream() -> *mut FILE {
    extern "C" fn read(_cookie: *mut c_void, _buffer: *mut c_char, _size: usize) -> isize {
        or_errno(Err(Errno(libc::EPERM)), -1)
    }
    // SAFETY: the mode is a C string, and functions that are null are not called.
    unsafe { fopencookie(null_mut(), c"r".as_ptr(), CookieFunctions { read, others: [0; 3] }) }
}

fn open_topology_file(name: &str) -> Result<*mut FILE, Errno> {
    let text = Settings::get().and_then(|settings| topology::read(settings, name));
    let text = text.ok_or(Errno(libc::ENOENT))?;
    if Settings::get().is_some_and(|settings| topology::is_hidden(settings, name)) {
        return Ok(forbidden_stream());
    }
    // SAFETY: with a null buffer the stream allocates its own, with room for the text and a NUL.
    // It is used only if it was opened.
    unsafe {
        let stream = libc::fmemopen(null_mut(), text.len() + 1, c"w+".as_ptr());
        if stream.is_null() {
            return Err(Errno(libc::ENOMEM));
        }
        libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream);
        libc::rewind(stream);
        Ok(stream)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fopen(path: *const c_char, mode: *const c_char) -> *mut FILE {
    // SAFETY: the caller passes a C string.
    if let Some(name) = unsafe { within_topology(path) } {
        return or_errno(open_topology_file(name), null_mut());
    }
    // SAFETY: that is the type of `fopen`, and the arguments are the caller's.
    unsafe {
        hidden!(c"fopen" as unsafe extern "C" fn(*const c_char, *const c_char) -> *mut FILE)(
            path, mode,
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn opendir(path: *const c_char) -> *mut DIR {
    // SAFETY: that is the type of `opendir`.
    let open = unsafe { hidden!(c"opendir" as unsafe extern "C" fn(*const c_char) -> *mut DIR) };
    // SAFETY: the caller passes a C string.
    if unsafe { within_topology(path) } == Some("nodes")
        && Driver::current().is_some()
        && let Some(settings) = Settings::get()
    {
        // SAFETY: the path is a C string.
        let stream = unsafe { open(c"/".as_ptr()) };
        LISTING.set(Some(Listing { stream, nodes_left: topology::node_count(settings) }));
        return stream;
    }
    // SAFETY: the argument is the caller's.
    unsafe { open(path) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn readdir(stream: *mut DIR) -> *mut dirent {
    let Some(listing) = LISTING.get().filter(|listing| listing.stream == stream) else {
        // SAFETY: that is the type of `readdir`, and the argument is the caller's.
        return unsafe {
            hidden!(c"readdir" as unsafe extern "C" fn(*mut DIR) -> *mut dirent)(stream)
        };
    };
    let Some(node) = listing.nodes_left.checked_sub(1) else {
        LISTING.set(None);
        return null_mut();
    };
    LISTING.set(Some(Listing { stream, nodes_left: node }));
    let mut entry = ENTRY.get();
    entry.d_type = libc::DT_DIR;
    for (slot, byte) in entry.d_name.iter_mut().zip(format!("{node}\0").bytes()) {
        *slot = byte as c_char;
    }
    ENTRY.set(entry);
    ENTRY.with(Cell::as_ptr)
}
