//! Tables of functions out of NVIDIA's libraries.

use core::cell::UnsafeCell;
use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::text::Text;

/// A library that is never closed.
pub struct Library(pub NonNull<c_void>);

impl Library {
    /// Waits for another thread that is still initialising it. Not with the agent's lock held,
    /// which a library's initialisers take.
    pub fn open(path: &Text, flags: c_int) -> Option<Self> {
        // SAFETY: the path ends in a zero.
        NonNull::new(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | flags) }).map(Self)
    }
}

/// Declares a table whose `of` gives it, or the name of a function that the library lacks. Each
/// function returns a status, where 0 is success. Older libraries may lack those that are `optional`.
macro_rules! functions {
    ($table:ident { $($field:ident: $symbol:literal ($($argument:ty),*),)* } optional { $($newer:ident: $newer_symbol:literal ($($newer_argument:ty),*),)* }) => {
        pub struct $table {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> u32,)*
            $(pub $newer: Option<unsafe extern "C" fn($($newer_argument),*) -> u32>,)*
        }

        impl $table {
            fn of(library: &$crate::cuda::library::Library) -> Result<Self, &'static core::ffi::CStr> {
                Ok(Self {
                    // SAFETY: the handle is open, and the symbol is a function with this signature.
                    $($field: unsafe {
                        core::mem::transmute::<
                            *mut core::ffi::c_void,
                            Option<unsafe extern "C" fn($($argument),*) -> u32>,
                        >(libc::dlsym(library.0.as_ptr(), $symbol.as_ptr()))
                    }
                    .ok_or($symbol)?,)*
                    // SAFETY: the handle is open, and the symbol is absent or has this signature.
                    $($newer: unsafe {
                        core::mem::transmute::<
                            *mut core::ffi::c_void,
                            Option<unsafe extern "C" fn($($newer_argument),*) -> u32>,
                        >(libc::dlsym(library.0.as_ptr(), $newer_symbol.as_ptr()))
                    },)*
                })
            }
        }
    };
}
pub(super) use functions;

/// A value that is set once and then read from any thread.
pub struct Kept<T> {
    is_claimed: AtomicBool,
    is_set: AtomicBool,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: one thread writes the value, before any can read it.
unsafe impl<T: Sync> Sync for Kept<T> {}

impl<T> Kept<T> {
    pub const fn new() -> Self {
        Self {
            is_claimed: AtomicBool::new(false),
            is_set: AtomicBool::new(false),
            value: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    pub fn get(&self) -> Option<&T> {
        // SAFETY: once set, it never changes.
        self.is_set.load(Acquire).then(|| unsafe { (*self.value.get()).assume_init_ref() })
    }

    /// Of several threads the first wins, and the others wait for it.
    pub fn keep(&self, value: T) -> &T {
        if !self.is_claimed.swap(true, Acquire) {
            // SAFETY: only this thread has claimed it, and nobody reads it yet.
            unsafe { (*self.value.get()).write(value) };
            self.is_set.store(true, Release);
        }
        loop {
            if let Some(value) = self.get() {
                return value;
            }
            core::hint::spin_loop();
        }
    }
}
