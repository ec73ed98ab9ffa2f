//! What is kept of a call between its two callbacks.
//!
//! PyTorch holds one `ObserverContext` for each call, and ends by calling its virtual destructor. The
//! agent has no allocator, so its contexts are a fixed number of places for each thread, and their
//! destructor only marks a place as vacant. Any thread may run that, at any time after a recording.

use core::cell::UnsafeCell;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use latchprof_wire::RING_COUNT;

use super::python::Position;
use crate::mapping;
use crate::writer::Writer;

/// How many calls that one thread began can be open at once.
const PLACES: usize = 128;

/// A call that has begun.
#[derive(Clone, Copy)]
pub struct Begun {
    /// The number of the recording in which it began.
    pub recording: u32,
    pub tid: u32,
    /// The address of its `RecordFunction`.
    pub record: usize,
    /// Where its thread was in Python.
    pub position: Position,
    pub name_key: u64,
    pub inputs_key: u64,
    pub line_key: u64,
    pub time: u64,
}

/// An `ObserverContext`.
#[repr(C)]
pub struct Context {
    destructors: UnsafeCell<*const [extern "C" fn(&Context); 2]>,
    is_open: AtomicBool,
    call: UnsafeCell<Begun>,
}

extern "C" fn destroy(context: &Context) {
    context.is_open.store(false, Release);
}

/// The virtual table of a class with only a destructor: the one that does not free, and the one that does.
static DESTRUCTORS: [extern "C" fn(&Context); 2] = [destroy, destroy];
static CONTEXTS: AtomicPtr<[[Context; PLACES]; RING_COUNT]> = AtomicPtr::new(ptr::null_mut());

/// Maps the places for good, and returns whether they are there. It runs under the agent's lock.
pub fn prepare() -> bool {
    if CONTEXTS.load(Relaxed).is_null() {
        CONTEXTS.store(mapping::zeros(), Release);
    }
    !CONTEXTS.load(Relaxed).is_null()
}

/// A place that only this thread can fill.
pub struct Vacancy {
    context: &'static Context,
    /// The open call in the place before, which is usually the one around the new call.
    pub previous: Option<&'static Begun>,
}

/// The first vacant place of the thread that has `writer`, which is the calling thread.
#[inline]
pub fn vacancy(writer: &Writer) -> Option<Vacancy> {
    // SAFETY: the pages are never unmapped, and zeros are a vacant place.
    let places = unsafe { CONTEXTS.load(Acquire).as_ref() }?.get(writer.ring())?;
    let mut previous = None;
    for context in places {
        if !context.is_open.load(Acquire) {
            return Some(Vacancy { context, previous });
        }
        previous = Some(context.call());
    }
    None
}

impl Vacancy {
    /// The context for PyTorch to hold until `call` has ended.
    #[inline]
    pub fn fill(self, call: Begun) -> &'static Context {
        // SAFETY: nobody else uses a vacant place of this thread's.
        unsafe {
            *self.context.destructors.get() = &raw const DESTRUCTORS;
            *self.context.call.get() = call;
        }
        self.context.is_open.store(true, Relaxed);
        self.context
    }
}

impl Context {
    /// The call that has this place.
    #[inline]
    pub fn call(&self) -> &Begun {
        // SAFETY: it changes only once the place is vacant, and then only on the thread that owns it.
        unsafe { &*self.call.get() }
    }
}
