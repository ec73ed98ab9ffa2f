//! Surviving other libraries' assertions, some of which damaged input can make false.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `read`, and returns `None` if it panicked.
pub fn catch<T>(read: impl FnOnce() -> T) -> Option<T> {
    let outer = IS_CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(read));
    IS_CATCHING.set(outer);
    result.ok()
}

/// Keeps the panics that [`catch`] catches from printing their messages. Call it once, at start.
pub fn silence_caught() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !IS_CATCHING.get() {
            usual(info);
        }
    }));
}
