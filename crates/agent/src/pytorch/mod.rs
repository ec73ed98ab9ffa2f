//! PyTorch's operators and `record_function` labels, through a global `RecordFunction` callback.
//!
//! That is the interface which `torch.profiler` uses, and it has room for both. It is C++ with no
//! stable layout, so the agent stays out of any release that `layout.rs` does not list.

mod callbacks;
mod characters;
mod inputs;
mod keys;
mod layout;
mod library;
mod open_calls;
mod python;
mod python_layout;
mod registration;

use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use latchprof_loaded_elf::Segment;
use latchprof_wire::{Arena, PYTORCH_LIBRARY};

use self::library::{Exports, Library};
use self::python::Python;
use crate::libraries::{self, Cursor};
use crate::session;
use crate::source::Source;

const NO_ROOM: &str =
    "PyTorch's operators are missing: the process had no address space left for them.";
const UNKNOWN_PYTHON: &str = "PyTorch's operators have no lines of Python: those need an ordinary \
    build of CPython 3.8 to 3.14, with the GIL.";

static SEARCHED: Cursor = Cursor::new();
/// Whether this recording has found a PyTorch. It takes only the first.
static IS_FOUND: AtomicBool = AtomicBool::new(false);
/// Whether the callback has been removed, so that a library that loads now must not bring it back.
static HAS_FINISHED: AtomicBool = AtomicBool::new(false);

/// The source of PyTorch's operators and labels.
pub struct PyTorch;

/// Reads a field of one of PyTorch's or Python's objects.
///
/// # Safety
/// A `T` lies at `address`, at its alignment.
#[inline(always)]
unsafe fn read<T>(address: usize) -> T {
    // SAFETY: the caller vouches for it. Another thread may change it, so it is read only once.
    unsafe { ptr::with_exposed_provenance::<T>(address).read_volatile() }
}

impl Source for PyTorch {
    fn is_present(&self) -> bool {
        libraries::has(PYTORCH_LIBRARY.as_bytes())
    }

    fn poll(&self, _: Arena) {
        if library::get().is_some() {
            registration::guard_forks();
        }
    }

    /// By launch this runs as PyTorch is loaded, and so before its first operator.
    fn start(&self, arena: Arena) {
        let is_wanted = arena.header().omits_operators.load(Relaxed) == 0;
        // PyTorch allocates, and a program's own allocator may not be ready before its start.
        if !is_wanted || HAS_FINISHED.load(Relaxed) || session::awaits_start() {
            return;
        }
        let (mut exports, mut extension) = (None, None);
        SEARCHED.advance(|file, image| {
            if file.starts_with(b"libtorch_python") {
                extension = image.segments().find(Segment::is_code).map(|code| code.range.start);
            }
            if file.starts_with(PYTORCH_LIBRARY.as_bytes()) && !IS_FOUND.swap(true, Relaxed) {
                exports = Some(Exports::of(image));
            }
        });
        if let Some(exports) = exports.filter(|_| library::get().is_none()) {
            Library::learn(exports, arena);
        }
        let Some(library) = library::get() else { return };
        // PyTorch's extension module keeps Python loaded, which another host might unload.
        if extension.is_some_and(|extension| !Python::learn(extension)) {
            arena.warn(UNKNOWN_PYTHON);
        }
        if !open_calls::prepare() || !keys::prepare() {
            return arena.warn(NO_ROOM);
        }
        callbacks::begin_recording();
        registration::add(library);
    }

    fn finish(&self) {
        HAS_FINISHED.store(true, Relaxed);
        if let Some(library) = library::get() {
            callbacks::end_recording();
            registration::remove(library);
        }
    }

    fn reset(&self) {
        callbacks::end_recording();
        HAS_FINISHED.store(false, Relaxed);
        IS_FOUND.store(false, Relaxed);
        SEARCHED.rewind();
    }
}
