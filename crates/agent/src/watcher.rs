//! The agent's own thread: starting it in a launched process, and waiting until it has gone.

use core::ffi::c_void;
use core::mem::{MaybeUninit, transmute};
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use latchprof_wire::{AGENT_STACK_BYTES, AGENT_THREAD};

use crate::{libraries, threads};

/// The id of the last thread that served a recording, or 0.
static THREAD: AtomicU32 = AtomicU32::new(0);
/// The `pthread_t` of the agent's thread, while it serves.
static HANDLE: AtomicU64 = AtomicU64::new(0);

type Routine = extern "C" fn(*mut c_void) -> *mut c_void;

/// Makes the calling thread the agent's.
pub fn take_over() {
    THREAD.store(threads::tid(), Relaxed);
    HANDLE.store(threads::handle(), Relaxed);
    // SAFETY: the name fits the 16 bytes that the kernel reads.
    unsafe { libc::syscall(libc::SYS_prctl, libc::PR_SET_NAME, AGENT_THREAD.as_ptr()) };
}

/// Forgets the thread, in a forked child.
pub fn forget() {
    THREAD.store(0, Relaxed);
    HANDLE.store(0, Relaxed);
}

/// The `pthread_t` of the agent's thread. Once that has ended, it may be another's until the next recording.
#[inline]
pub fn handle() -> u64 {
    HANDLE.load(Relaxed)
}

/// The id of the agent's thread, whose calls are no part of the program.
pub fn tid() -> u32 {
    THREAD.load(Relaxed)
}

/// Whether the kernel still counts the agent's thread as one of this process's.
pub fn exists() -> bool {
    // SAFETY: signal 0 is only a question.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), THREAD.load(Relaxed), 0) == 0 }
}

/// What glibc takes from every stack for thread-local data, which a Fortran program has much of.
///
/// # Safety
/// `attributes` has been initialised.
unsafe fn least_stack_bytes(attributes: *const libc::pthread_attr_t) -> Option<usize> {
    let find =
        |library| libraries::find_in(library, |image| image.symbol(c"__pthread_get_minstack"));
    let function = find(b"libc").or_else(|| find(b"libpthread"));
    type Function = unsafe extern "C" fn(*const libc::pthread_attr_t) -> usize;
    // SAFETY: it has had this signature since glibc 2.15, and the caller vouches for the argument.
    Some(unsafe { transmute::<u64, Function>(function?.0)(attributes) })
}

/// Starts a thread that runs `routine`, and returns whether it could.
pub fn spawn(routine: Routine) -> bool {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (mut attributes, mut thread) = (MaybeUninit::uninit(), 0);
    // SAFETY: the signal sets and the attributes are each filled in before they are read.
    unsafe {
        // glibc keeps an ended thread's stack, and by default that is as large as `ulimit -s`.
        libc::pthread_attr_init(attributes.as_mut_ptr());
        if let Some(least) = least_stack_bytes(attributes.as_ptr()) {
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), least + AGENT_STACK_BYTES);
        }
        // The thread inherits the mask, and so never takes a signal that is meant for the program.
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let error =
            libc::pthread_create(&raw mut thread, attributes.as_ptr(), routine, ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        error == 0 && libc::pthread_detach(thread) == 0
    }
}
