//! Finding the agent in this process, or loading it.

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::OnceLock;

use latchprof_wire::{AGENT_LISTEN, Listen};

use crate::program::Question;

const OTHER_VERSION: &str =
    "the program `latchprof` is of another version than its library; run `latchprof sdk` again";

/// The loaded libraries that may be an agent: one that was preloaded, or that an attach left.
fn candidates() -> Vec<CString> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader passes a library with its name, and the list that it was given below.
        let (name, all) =
            unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *all.cast::<Vec<CString>>()) };
        let path = name.to_string_lossy();
        if path.contains("latchprof-agent") || path.starts_with("/proc/") {
            all.push(name.into());
        }
        0
    }
    let mut all = Vec::<CString>::new();
    // SAFETY: the list outlives the iteration.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut all).cast()) };
    all
}

/// The agent's function in the library at `path`, which stays loaded.
fn entry_in(path: &CStr, flags: c_int) -> Option<Listen> {
    // SAFETY: both names are C strings, and the version in the symbol's name fixes its type.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | flags).as_mut()?;
        let entry = libc::dlsym(library, AGENT_LISTEN.as_ptr()).as_mut()?;
        // Only an agent whose symbols are global hears of a library before that is first called.
        libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL);
        Some(std::mem::transmute::<*mut c_void, Listen>(entry))
    }
}

fn load() -> Result<Listen, String> {
    if let Some(entry) = candidates().iter().find_map(|path| entry_in(path, libc::RTLD_NOLOAD)) {
        return Ok(entry);
    }
    let answer = Question::ask(&["agent"])?.answer();
    if !answer.starts_with(b"/") && !answer.is_empty() {
        return Err(String::from_utf8_lossy(&answer).into());
    }
    let path = CString::new(answer).ok().filter(|path| !path.is_empty());
    path.and_then(|path| entry_in(&path, 0)).ok_or_else(|| OTHER_VERSION.into())
}

/// Fails with a sentence for the user.
pub fn entry() -> Result<Listen, String> {
    static ENTRY: OnceLock<Result<Listen, String>> = OnceLock::new();
    ENTRY.get_or_init(load).clone()
}
