//! Surviving a file system that cannot back a page of a journal.
//!
//! One that copies on write needs a new block each time that a mapped page is dirtied, and a network
//! file system may refuse too. When it is full, the kernel answers a store with SIGBUS. The handler
//! here then puts plain memory in the mapping's place, and leaves every other SIGBUS to the program.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Once, OnceLock};
use std::{mem, process, ptr};

/// A mapping of a journal. It is never freed, so that the handler can walk the list without a lock.
pub struct Guarded {
    start: usize,
    /// 0 once it has been unmapped.
    length: AtomicUsize,
    /// A forked child does not inherit the mapping.
    process: u32,
    has_faulted: &'static AtomicBool,
    next: AtomicPtr<Guarded>,
}

static FIRST: AtomicPtr<Guarded> = AtomicPtr::new(ptr::null_mut());
static PROGRAM_S_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

impl Guarded {
    /// From now on a fault in this range sets `has_faulted`, and turns the range into zeros.
    pub fn new(start: *mut u8, length: usize, has_faulted: &'static AtomicBool) -> &'static Self {
        static INSTALLED: Once = Once::new();
        INSTALLED.call_once(install);
        let guarded: &Self = Box::leak(Box::new(Self {
            start: start.expose_provenance(),
            length: length.into(),
            process: process::id(),
            has_faulted,
            next: AtomicPtr::default(),
        }));
        let _ = FIRST.fetch_update(Release, Relaxed, |first| {
            guarded.next.store(first, Relaxed);
            Some(ptr::from_ref(guarded).cast_mut())
        });
        guarded
    }

    /// Call this before the range is unmapped.
    pub fn end(&self) {
        self.length.store(0, Release);
    }

    fn containing(address: usize) -> Option<&'static Self> {
        // SAFETY: each link is null or leads to an entry that is never freed.
        let follow = |link: &AtomicPtr<Self>| unsafe { link.load(Acquire).as_ref() };
        let process = process::id();
        std::iter::successors(follow(&FIRST), |entry| follow(&entry.next)).find(|entry| {
            entry.process == process
                && address.wrapping_sub(entry.start) < entry.length.load(Acquire)
        })
    }

    /// The whole range is replaced, so that the file is left as it was after the last whole record.
    fn replace(&self) -> bool {
        self.has_faulted.store(true, Release);
        let start = ptr::with_exposed_provenance_mut(self.start);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the range is the journal's own, and any bytes are valid in it.
        unsafe { libc::mmap(start, self.length.load(Acquire), access, flags, -1, 0) == start }
    }
}

fn install() {
    // SAFETY: zeros are a valid action, and the handler's library is never unloaded.
    unsafe {
        let mut old: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGBUS, ptr::null(), &raw mut old);
        let _ = PROGRAM_S_ACTION.set(old);
        let new = libc::sigaction {
            sa_sigaction: on_bus_error as Handler as usize,
            sa_flags: old.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO,
            ..old
        };
        libc::sigaction(libc::SIGBUS, &raw const new, ptr::null_mut());
    }
}

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

unsafe extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel describes the signal, with an address if it is a fault.
    let fault = unsafe { ((*info).si_code > 0).then(|| (*info).si_addr().addr()) };
    if fault.and_then(Guarded::containing).is_some_and(Guarded::replace) {
        return;
    }
    let Some(action) = PROGRAM_S_ACTION.get() else { return };
    // SAFETY: the program's handler is called as its flags say that the kernel would call it.
    unsafe {
        if action.sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        match action.sa_sigaction {
            libc::SIG_IGN if fault.is_none() => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                // A fault happens again by itself, at the instruction that a core dump should show.
                if fault.is_none() {
                    libc::raise(signal);
                }
            }
            handler if action.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
            handler => mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(signal),
        }
    }
}
