//! Functions of other libraries that a source intercepts. `calls` does the rebinding.

use core::ffi::CStr;

/// A function with up to two integer arguments, and an integer result or none.
pub type Real = unsafe extern "C" fn(u64, u64) -> u64;
/// Runs in place of a function, and is given that function after its arguments.
pub type Wrapper = unsafe extern "C" fn(u64, u64, Real) -> u64;
/// Is shown the first four integer arguments of a call, which then goes ahead unchanged.
pub type Observer = fn([u64; 4]);

/// What happens when the program calls a hooked function.
#[derive(Clone, Copy)]
pub enum Action {
    /// The wrapper runs in place of the function.
    Wrap(Wrapper),
    /// The observer runs, and then the function.
    Observe(Observer),
}

/// A function to intercept.
pub struct Hook {
    /// The function's dynamic symbol.
    pub name: &'static CStr,
    /// What a call of it leads to.
    pub action: Action,
}

impl Hook {
    /// Has `wrapper` run in place of the function `name`.
    pub const fn wrap(name: &'static CStr, wrapper: Wrapper) -> Self {
        Self { name, action: Action::Wrap(wrapper) }
    }

    /// Has `observer` run before the function `name`.
    pub const fn observe(name: &'static CStr, observer: Observer) -> Self {
        Self { name, action: Action::Observe(observer) }
    }
}
