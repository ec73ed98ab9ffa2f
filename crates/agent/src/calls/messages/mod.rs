//! The sizes, communicators and peers of the calls of MPI, RCCL and NCCL.
//!
//! A call's arguments are copied as it begins, and read once it has succeeded: only then are its
//! handles known to be valid. `docs/collectives.md` lists what is asked of the libraries.

mod arguments;
mod communicators;
mod frees;
mod library;
mod operations;
mod signatures;

use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use latchprof_wire::message::MessageEvent;
use latchprof_wire::{Event, RING_COUNT, SITE_COUNT, name_key};

use self::arguments::Arguments;
use self::communicators::Described;
pub use self::library::find as find_libraries;
use self::library::{Mpi, Query};
use self::operations::Finished;
pub use self::signatures::Signature;
use self::signatures::{Binding, MAX_ARGUMENTS, Role};
use super::stubs::{self, Frame};
use crate::lock::AGENT_LOCK;
use crate::writer::{Output, Writer};
use crate::{allocations, mapping, threads};

/// A call that is given more requests than this is seen to end only the first so many.
const MAX_REQUESTS: usize = 1024;
/// What a non-blocking communicator of NCCL's returns while it is still at work.
const NCCL_IN_PROGRESS: u32 = 7;

/// A function's signature, if it has one. Zeros are a valid one that has none.
pub struct SignatureCell {
    is_set: AtomicBool,
    is_usable: AtomicBool,
    signature: UnsafeCell<MaybeUninit<Signature>>,
}

// SAFETY: the signature is written once, under the agent's lock, before anything says that it is there.
unsafe impl Sync for SignatureCell {}

impl SignatureCell {
    /// Makes it that of the function `symbol`, which is always the same. It runs under the agent's lock.
    pub fn set(&self, symbol: &CStr) {
        let Some(signature) = Signature::of(symbol.to_bytes()) else { return };
        if !self.is_set.swap(true, Relaxed) {
            // SAFETY: nothing reads it before it is usable.
            unsafe { (*self.signature.get()).write(signature) };
        }
        self.is_usable.store(library::is_known(symbol, signature.binding), Release);
    }

    #[inline]
    pub fn get(&self) -> Option<&Signature> {
        // SAFETY: it was written before it became usable, and never again.
        self.is_usable.load(Acquire).then(|| unsafe { (*self.signature.get()).assume_init_ref() })
    }
}

/// The call that a thread is in, and what it has told the recorder. Zeros are a valid one.
struct ThreadState {
    /// The addresses of the call's frame and of its caller, which tell its return from another's.
    frame: usize,
    caller: u64,
    signature: Option<&'static Signature>,
    site: u16,
    /// The frees and the [`RECORDINGS`] that there had been as the call began.
    began: frees::Moment,
    recording: u32,
    words: [u64; MAX_ARGUMENTS],
    request_count: usize,
    requests: [u64; MAX_REQUESTS],
    described: Described,
}

/// The state of each ring's thread, or null until that ring has had a call with arguments. All of
/// them together would take more address space than a detach may leave behind.
static STATES: [AtomicPtr<ThreadState>; RING_COUNT] = [const { AtomicPtr::new(null_mut()) }; _];
/// Counts the recordings that have ended.
static RECORDINGS: AtomicU32 = AtomicU32::new(0);
/// Whether this recording has been told where each site is.
static SENT_SITES: [AtomicBool; SITE_COUNT] = [const { AtomicBool::new(false) }; _];

/// Forgets what the recorder was told, for the next one.
pub fn reset() {
    RECORDINGS.fetch_add(1, Relaxed);
    communicators::forget_all();
    SENT_SITES.iter().filter(|sent| sent.load(Relaxed)).for_each(|sent| sent.store(false, Relaxed));
}

/// Runs `work` on the state of `writer`'s thread, whose `Output` keeps signal handlers out meanwhile.
#[inline(always)]
fn with_state<T>(
    writer: &Writer,
    _: Output,
    work: impl FnOnce(&mut ThreadState) -> T,
) -> Option<T> {
    let state = STATES.get(writer.ring())?.load(Acquire);
    // SAFETY: it is null or mapped for good. No other living thread has this ring, and a thread has
    // one output at a time.
    unsafe { state.as_mut() }.map(work)
}

/// Maps the state of `writer`'s thread, unless its ring has one.
#[inline]
fn prepare_state(writer: &Writer) {
    if let Some(state) = STATES.get(writer.ring()).filter(|state| state.load(Relaxed).is_null()) {
        state.store(threads::keeping_errno(mapping::zeros), Release);
    }
}

/// Notes a call that frees a handle. It has to see them all, also while recording is paused.
#[inline]
pub fn note_free(signature: &Signature, frame: &Frame) {
    #[cold]
    fn note(signature: &Signature, frame: &Frame) -> Option<()> {
        let mut words = [0; MAX_ARGUMENTS];
        *words.first_mut()? = frame.first_argument;
        // SAFETY: the call is beginning, and its one argument is the handle or points to it.
        let arguments = unsafe { Arguments::new(signature, &words) }?;
        let is_by_value = signature.binding == Binding::Nccl;
        let handle = if is_by_value { frame.first_argument } else { arguments.handle_at(0, 0)? };
        frees::note(handle);
        match signature.binding {
            _ if signature.role == Role::FreeDatatype => {}
            Binding::C | Binding::Nccl => communicators::forget(handle),
            Binding::Fortran if Mpi::has_world() => {
                // SAFETY: MPI has been initialised.
                communicators::forget(unsafe { arguments.c_handle(0, Query::CommF2c) }?);
            }
            Binding::Fortran => communicators::forget_all(),
        }
        Some(())
    }
    if matches!(signature.role, Role::FreeCommunicator | Role::FreeDatatype) {
        note(signature, frame);
    }
}

impl ThreadState {
    /// Copies the handles of the requests that a call may end, since it overwrites those.
    #[inline]
    fn copy_requests(&mut self, signature: &Signature) -> Option<()> {
        // SAFETY: the words are those of the call that is beginning.
        let arguments = unsafe { Arguments::new(signature, &self.words) }?;
        let places = &signature.places;
        let count = usize::try_from(arguments.integer(places.requests).unwrap_or(1)).ok()?;
        for (index, copy) in self.requests.iter_mut().take(count).enumerate() {
            *copy = arguments.handle_at(places.request, index)?;
        }
        self.request_count = count.min(MAX_REQUESTS);
        Some(())
    }

    #[cold]
    fn copy_unique_id(&mut self, frame: &Frame) -> Option<()> {
        // SAFETY: `ncclUniqueId` has 128 bytes, and is the only argument on the stack.
        let id = unsafe { frame.stack_arguments().cast::<[u8; 128]>().read() };
        *self.requests.first_mut()? = name_key(&id);
        self.request_count = 1;
        Some(())
    }
}

/// Keeps the arguments of a traced call that is beginning, and that will return to `return_stub`.
#[inline]
pub fn begin(
    signature: &'static Signature,
    frame: &Frame,
    return_stub: u64,
    writer: &Writer,
    out: Output,
) {
    prepare_state(writer);
    with_state(writer, out, |state| {
        let (address, recording) = (core::ptr::from_ref(frame).addr(), RECORDINGS.load(Relaxed));
        // Where Fortran's binding calls C's, the outer call has the program's own line.
        let is_in_fortran = state.signature.is_some_and(|outer| outer.binding == Binding::Fortran);
        if is_in_fortran
            && signature.binding == Binding::C
            && address <= state.frame
            && recording == state.recording
        {
            return;
        }
        (state.frame, state.signature, state.recording) = (address, Some(signature), recording);
        (state.site, state.began) = (stubs::site_number(return_stub), frees::Moment::now());
        state.caller = stubs::caller(return_stub);
        let count = signature.places.arguments + u8::from(signature.binding == Binding::Fortran);
        // SAFETY: the function has that many arguments, each of one word.
        unsafe { frame.copy_arguments(state.words.get_mut(..count.into()).unwrap_or_default()) };
        state.request_count = 0;
        match signature.role {
            Role::EndRequests => _ = state.copy_requests(signature),
            Role::InitRank => _ = state.copy_unique_id(frame),
            _ => {}
        }
    });
}

/// Tells the recorder which file has the place that a call returns to, at `address`.
#[cold]
#[inline(never)]
fn send_site(site: u16, address: u64, out: Output) -> Option<()> {
    // The loader's list is read, during which no other thread may fork. Whoever holds the lock may
    // be waiting for this hook to end, so the site is left for the next call if that takes long.
    let _locked = AGENT_LOCK.lock_within(core::time::Duration::from_millis(20))?;
    // SAFETY: the code that this call is about to return to stays loaded.
    let found = unsafe { allocations::call_site(address) };
    // Code that was compiled as the program ran is in no file, and is not looked for again.
    let is_done = found.is_none_or(|(place, path)| {
        let event = Event::Message(MessageEvent::Site { site, place });
        out.try_send(Some((place.path_key, path)), event)
    });
    SENT_SITES.get(usize::from(site))?.store(is_done, Relaxed);
    Some(())
}

/// Sends what a call did, if [`begin`] kept its arguments and the recorder `has_end` of the call.
#[inline]
pub fn end(frame: &Frame, has_end: bool, writer: &Writer, out: Output) {
    with_state(writer, out, |state| {
        // A call that was left by `longjmp` may have had this frame, but not this return address too.
        let is_this_call = |_: &mut _| {
            state.frame == core::ptr::from_ref(frame).addr() && state.caller == frame.return_address
        };
        let signature = state.signature.take_if(is_this_call)?;
        if !has_end || state.recording != RECORDINGS.load(Relaxed) {
            return None;
        }
        // SAFETY: the words are those of the call that has just returned.
        let arguments = unsafe { Arguments::new(signature, &state.words) }?;
        let asks_nothing = matches!(signature.role, Role::InitRank | Role::Split | Role::EndGroup);
        let is_in_progress = asks_nothing && frame.result() as u32 == NCCL_IN_PROGRESS;
        if !(arguments.has_succeeded(frame.result()) || is_in_progress)
            || arguments.integer_at(signature.places.flag, 0) == Some(0)
        {
            return None;
        }
        let call = Finished {
            signature,
            arguments,
            requests: state.requests.get(..state.request_count)?,
            site: state.site,
            began: state.began,
            out,
        };
        // Whatever the library calls while it answers is not the program's doing, and is not lost.
        let was_muted = writer.is_muted.load(Relaxed);
        writer.is_muted.store(true, Relaxed);
        if !SENT_SITES.get(usize::from(call.site)).is_some_and(|sent| sent.load(Relaxed)) {
            threads::keeping_errno(|| send_site(call.site, frame.return_address, out));
        }
        call.send_all(&mut state.described);
        writer.is_muted.store(was_muted, Relaxed);
        Some(())
    });
}
