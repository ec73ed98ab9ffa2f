//! Adding the agent's callback to PyTorch, and removing it.
//!
//! Both are safe while operators run. PyTorch changes its list under a mutex, each thread copies the
//! list when it has changed, and a call in progress keeps the callbacks that it began with. What is
//! not safe is holding that mutex as the program forks, or using the list once `exit` has freed it.

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};
use core::time::Duration;

use super::callbacks::{on_end, on_start};
use super::layout::Callback;
use super::library::Library;
use crate::lock::{AGENT_LOCK, Lock};

/// Removing may wait for the loader, whose lock the thread that forks or exits may hold.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Held while the agent is in PyTorch's list of callbacks.
static IN_LIST: Lock<()> = Lock::new(());
/// PyTorch's handle for the callback, or 0. A forked child inherits both.
static HANDLE: AtomicU64 = AtomicU64::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn __cxa_atexit(
        handler: extern "C" fn(*mut c_void),
        argument: *mut c_void,
        library: *mut c_void,
    ) -> c_int;
}

/// Makes `fork` wait for [`remove`]. Not under the agent's lock, which `fork` takes after glibc's.
pub fn guard_forks() {
    static IS_GUARDED: AtomicBool = AtomicBool::new(false);
    extern "C" fn before() {
        core::mem::forget(IN_LIST.lock_within(LONGEST_WAIT));
    }
    extern "C" fn after() {
        // SAFETY: the lock guards no data, and `before` forgot its guard.
        unsafe { IN_LIST.force_unlock() };
    }
    if !IS_GUARDED.swap(true, Relaxed) {
        // SAFETY: the handlers are functions of a library that is never unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
    }
}

extern "C" fn before_list_is_freed(_: *mut c_void) {
    let _in_list = IN_LIST.lock_within(LONGEST_WAIT);
    IS_EXITING.store(true, Relaxed);
}

/// Adds the callback unless it is there. It runs under the agent's lock, and may leave it to next time.
pub fn add(library: &Library) {
    static WATCHES_EXIT: AtomicBool = AtomicBool::new(false);
    if HANDLE.load(Relaxed) != 0 {
        return;
    }
    let Some(_in_list) = IN_LIST.lock_within(Duration::ZERO) else { return };
    if IS_EXITING.load(Relaxed) || !library.is_loaded() {
        return;
    }
    let callback = Callback::new(on_start, on_end);
    // SAFETY: the release is one whose callbacks have this layout. The list is a static variable of
    // a function, so it is made on first use, even before the library's initialisers have run.
    HANDLE.store(unsafe { (library.functions.add_global_callback)(callback) }, Relaxed);
    if !WATCHES_EXIT.swap(true, Relaxed) {
        // SAFETY: the agent is never unloaded. Handlers run in reverse, so this precedes the list's.
        unsafe { __cxa_atexit(before_list_is_freed, ptr::null_mut(), ptr::null_mut()) };
    }
}

/// Removes the callback. Not under the agent's lock: PyTorch's thread-local data needs the loader's.
pub fn remove(library: &Library) {
    guard_forks();
    let is_loaded = {
        let _locked = AGENT_LOCK.lock();
        library.is_loaded()
    };
    let _in_list = IN_LIST.lock();
    let (handle, functions) = (HANDLE.swap(0, Relaxed), &library.functions);
    if handle != 0 && is_loaded && !IS_EXITING.load(Relaxed) {
        // SAFETY: the library is loaded and its list lives. PyTorch would print a warning if the
        // program had cleared the list.
        unsafe {
            if (functions.has_global_callbacks)() {
                (functions.remove_callback)(handle);
            }
        }
    }
}
