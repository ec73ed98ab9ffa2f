//! What each thread holds, and gives back when it ends.

use std::cell::RefCell;
use std::ffi::{c_int, c_ulong, c_void};
use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::time::Duration;

use crate::status::{EINVAL, EMISC, require, status};
use crate::{library, set_table};

pub type Identify = unsafe extern "C" fn() -> c_ulong;

static IDENTIFY: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);
static USER_LOCKS: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

#[derive(Default)]
struct Thread {
    /// Zero unless it is registered.
    number: u64,
    /// Every set that it has created, or opened counters for.
    sets: Vec<c_int>,
    /// The set that it last started, for each component that has had one.
    started: Vec<(usize, c_int)>,
}

thread_local! {
    /// Rust's destructor would run before the program's exit handlers, which still read counters.
    static THREAD: ManuallyDrop<RefCell<Thread>> = const {
        ManuallyDrop::new(RefCell::new(Thread { number: 0, sets: Vec::new(), started: Vec::new() }))
    };
}

fn with<T: Default>(action: impl FnOnce(&mut Thread) -> T) -> T {
    THREAD.with(|thread| {
        thread.try_borrow_mut().map(|mut state| action(&mut state)).unwrap_or_default()
    })
}

extern "C" fn at_thread_exit(_: *mut c_void) {
    for id in with(std::mem::take).sets {
        let _ = set_table::with(id, |set| {
            set.close_callers_counters();
            Ok(())
        });
    }
}

fn watch_exit() {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let mut key = 0;
    // SAFETY: the library is never unloaded, and the destructor ignores its argument.
    unsafe {
        let create =
            || (libc::pthread_key_create(&mut key, Some(at_thread_exit)) == 0).then_some(key);
        if let Some(key) = *KEY.get_or_init(create) {
            libc::pthread_setspecific(key, std::ptr::dangling());
        }
    }
}

/// The calling thread's number.
pub fn register() -> u64 {
    with(|thread| {
        if thread.number == 0 {
            thread.number = NEXT_NUMBER.fetch_add(1, Relaxed);
        }
        thread.number
    })
}

pub fn note_use_of(id: c_int) {
    with(|thread| {
        if !thread.sets.contains(&id) {
            thread.sets.push(id);
            watch_exit();
        }
    });
}

pub fn last_started(component: usize) -> Option<c_int> {
    with(|thread| Some(thread.started.iter().find(|(known, _)| *known == component)?.1))
}

pub fn note_start(component: usize, id: c_int) {
    note_use_of(id);
    with(|thread| {
        thread.started.retain(|(known, _)| *known != component);
        thread.started.push((component, id));
    });
}

fn identify_by(function: Option<Identify>) {
    if library::add_level(library::THREAD_LEVEL) {
        IDENTIFY.store(function.map_or(std::ptr::null_mut(), |function| function as _), Relaxed);
    }
}

pub fn identify_by_kernel() {
    extern "C" fn thread_id() -> c_ulong {
        // SAFETY: it has no preconditions.
        unsafe { libc::syscall(libc::SYS_gettid) as c_ulong }
    }
    identify_by(Some(thread_id));
}

pub fn forget_identities() {
    IDENTIFY.store(std::ptr::null_mut(), Relaxed);
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_thread_init(function: Option<Identify>) -> c_int {
    status(|| library::require_started().map(|()| identify_by(function)))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_thread_id() -> c_ulong {
    // SAFETY: it is null, or what the program gave to PAPI_thread_init.
    unsafe {
        let function: Option<Identify> = std::mem::transmute(IDENTIFY.load(Relaxed));
        function.map_or(EMISC as c_ulong, |function| function())
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_register_thread() -> c_int {
    status(|| library::require_started().map(|()| _ = register()))
}

/// Destroys the sets that the thread created. Its regions go on.
#[unsafe(no_mangle)]
pub extern "C" fn PAPI_unregister_thread() -> c_int {
    status(|| {
        let (number, sets) =
            with(|thread| (std::mem::take(&mut thread.number), thread.sets.clone()));
        require(number != 0 && library::require_started().is_ok(), EMISC)?;
        for id in sets {
            let _ = set_table::destroy_if(id, |set| require(set.creator == number, EINVAL));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_lock(index: c_int) -> c_int {
    status(|| {
        let lock = USER_LOCKS.get(index as usize).ok_or(EINVAL)?;
        while lock.swap(true, Acquire) {
            std::thread::sleep(Duration::from_micros(1));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_unlock(index: c_int) -> c_int {
    status(|| USER_LOCKS.get(index as usize).map(|lock| lock.store(false, Release)).ok_or(EINVAL))
}
