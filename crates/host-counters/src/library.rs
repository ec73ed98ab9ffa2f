//! Libraries that are used if they are installed.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

/// Never unloaded, so its functions stay valid.
pub struct Library(NonNull<c_void>);

impl Library {
    pub fn open(name: &CStr) -> Option<Self> {
        // SAFETY: the name is a C string.
        NonNull::new(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL) })
            .map(Self)
    }

    /// # Safety
    /// `F` is a function pointer with the symbol's own signature.
    pub unsafe fn function<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the handle is open, and the name is a C string.
        let address = NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })?;
        // SAFETY: the caller vouches for the type.
        Some(unsafe { std::mem::transmute_copy(&address) })
    }
}
