//! Sending what HIP's and HSA's hooks see done to GPU memory, with the code that asked for it.
//!
//! A hook is called from within the runtime, so the program's own frame is found with the C++
//! unwinder, which every AMD runtime has loaded. That walks only the runtime's frames and one more.

use core::cell::UnsafeCell;
use core::ffi::{c_int, c_void};
use core::mem::transmute;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use latchprof_wire::{Arena, CallSite, Event, MemoryEvent, MemoryOperation, name_key};

use crate::lock::AGENT_LOCK;
use crate::source::Source;
use crate::writer::{Output, Writer};
use crate::{libraries, markers, threads};

type Step = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
type Backtrace = unsafe extern "C" fn(Step, *mut c_void) -> c_int;
type GetIp = unsafe extern "C" fn(*mut c_void) -> u64;

/// A step's answers to the unwinder.
const GO_ON: c_int = 0;
const STOP: c_int = 5;
const MOST_FRAMES: u32 = 48;
/// How the names of the libraries begin that allocate only on a program's behalf.
const RUNTIMES: [&[u8]; 8] = [
    b"libamdhip64",
    b"libhsa-runtime64",
    b"libamdocl",
    b"libOpenCL",
    b"libomptarget",
    b"libLLVMOffload",
    b"libomp.",
    b"libgomp",
];

/// `_Unwind_Backtrace` and `_Unwind_GetIP`, or zeros. They are used under the agent's lock.
static UNWINDER: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// The path of the program, which the loader lists without one.
struct ProgramPath {
    bytes: UnsafeCell<[u8; 1024]>,
    length: AtomicUsize,
}

// SAFETY: the bytes are written under the agent's lock, and only while the length is 0.
unsafe impl Sync for ProgramPath {}

static PROGRAM: ProgramPath =
    ProgramPath { bytes: UnsafeCell::new([0; 1024]), length: AtomicUsize::new(0) };

impl ProgramPath {
    fn learn(&self) {
        if self.length.load(Relaxed) == 0 {
            let (to, room) = (self.bytes.get(), size_of::<[u8; 1024]>());
            // SAFETY: the path ends in a zero, the bytes have that room, and nobody reads them yet.
            let length = unsafe { libc::readlink(c"/proc/self/exe".as_ptr(), to.cast(), room) };
            self.length.store(length.max(0) as usize, Release);
        }
    }

    fn get(&self) -> &[u8] {
        // SAFETY: so many bytes have been written, and never change again.
        unsafe { core::slice::from_raw_parts(self.bytes.get().cast(), self.length.load(Acquire)) }
    }
}

/// The source of the callers of allocations. The runtimes' own sources see the allocations.
pub struct Callers;

impl Source for Callers {
    fn start(&self, _: Arena) {
        PROGRAM.learn();
    }
}

/// Where the code at `address` is, and the path of its file. It runs under the agent's lock.
///
/// # Safety
/// That code stays loaded for as long as the path is used.
pub unsafe fn call_site(address: u64) -> Option<(CallSite, &'static [u8])> {
    // SAFETY: the caller vouches for it.
    let (path, bias) = unsafe { libraries::around(address) }?;
    let path = if path.is_empty() { PROGRAM.get() } else { path };
    Some((CallSite { path_key: name_key(path), address, bias }, path))
}

/// The callers that have been found, each with the path of its file.
#[derive(Default)]
struct Walk {
    frames: u32,
    found: [Option<(CallSite, &'static [u8])>; 2],
}

impl Walk {
    /// Takes the next frame's return address, and returns whether it wants another.
    fn take(&mut self, address: u64) -> bool {
        self.frames += 1;
        if libraries::is_in_agent(address) {
            return self.frames < MOST_FRAMES;
        }
        // SAFETY: code that is on this thread's stack stays loaded until the hook has returned.
        let Some((site, path)) = (unsafe { call_site(address) }) else { return false };
        let file = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        if !RUNTIMES.iter().any(|runtime| file.starts_with(runtime))
            && let Some(vacant) = self.found.iter_mut().find(|found| found.is_none())
        {
            *vacant = Some((site, path));
        }
        self.frames < MOST_FRAMES && self.found.contains(&None)
    }

    /// The calling thread's first callers outside the runtimes.
    fn of_this_thread() -> Self {
        unsafe extern "C" fn step(context: *mut c_void, walk: *mut c_void) -> c_int {
            let [_, get_ip] = &UNWINDER;
            // SAFETY: the unwinder passes its context and our walk, and `get_ip` is of that unwinder.
            let wants_more = unsafe {
                let address = transmute::<u64, GetIp>(get_ip.load(Relaxed))(context);
                (*walk.cast::<Walk>()).take(address)
            };
            if wants_more { GO_ON } else { STOP }
        }
        let mut walk = Self::default();
        // The unwinder reads the loader's list, during which no other thread may fork.
        let Some(_locked) = AGENT_LOCK.lock_unless_held_here() else { return walk };
        if let Some(backtrace) = find_unwinder() {
            // SAFETY: that is its type, and the walk outlives the call.
            unsafe { transmute::<u64, Backtrace>(backtrace)(step, (&raw mut walk).cast()) };
        }
        walk
    }
}

/// The address of `_Unwind_Backtrace`. It runs under the agent's lock, in a call of a runtime.
fn find_unwinder() -> Option<u64> {
    static UNLOADS: AtomicU64 = AtomicU64::new(0);
    let ([backtrace, get_ip], unloads) = (&UNWINDER, libraries::unloads());
    if UNLOADS.swap(unloads, Relaxed) != unloads || backtrace.load(Relaxed) == 0 {
        let found = libraries::find_in(b"libgcc_s", |image| {
            image.symbol(c"_Unwind_Backtrace").zip(image.symbol(c"_Unwind_GetIP"))
        });
        let (first, second) = found.unwrap_or_default();
        backtrace.store(first.0, Relaxed);
        get_ip.store(second.0, Relaxed);
    }
    Some(backtrace.load(Relaxed)).filter(|&address| address != 0)
}

/// Tells the recorder that the figures of memory lack something that is done during a pause.
#[cold]
#[inline(never)]
pub fn note_unrecorded(out: Output) {
    out.send(Event::Memory(MemoryEvent::new(MemoryOperation::Unrecorded, 0, 0)));
}

/// Sends what this thread has just done.
pub fn send(writer: &Writer, mut event: MemoryEvent) {
    use MemoryOperation::*;
    if markers::is_paused_for(writer) {
        writer.with_output(note_unrecorded);
        return;
    }
    let is_allocation = matches!(event.operation, Allocate | HostAllocate | Create);
    let walk =
        if is_allocation { threads::keeping_errno(Walk::of_this_thread) } else { Walk::default() };
    writer.with_output(|out| {
        for (caller, (site, path)) in event.callers.iter_mut().zip(walk.found.into_iter().flatten())
        {
            if out.try_send_name(site.path_key, path) {
                *caller = site;
            }
        }
        out.send(Event::Memory(event));
    });
}
