//! The program's environment, without `getenv`: a program such as bash has its own, which is not
//! for other threads to call, nor for a hook.

use core::ffi::{CStr, c_char};

use crate::text::bytes_at;

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

/// The value of the variable `name`, which is empty if it is not set. Ask seldom from the agent's
/// thread, since `setenv` may move the list.
pub fn variable(name: &CStr) -> &'static [u8] {
    // SAFETY: the list is null or ends in null, and glibc never frees its strings.
    unsafe {
        let mut next = environ;
        while let Some(&entry) = next.as_ref().filter(|entry| !entry.is_null()) {
            let rest = bytes_at(entry).strip_prefix(name.to_bytes());
            if let Some(value) = rest.and_then(|rest| rest.strip_prefix(b"=")) {
                return value;
            }
            next = next.add(1);
        }
    }
    &[]
}
