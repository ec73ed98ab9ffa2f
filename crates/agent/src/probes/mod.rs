//! Probes in a running program's kernels. The recorder rewrites them; here they are only loaded,
//! switched and read back.

mod hooks;
mod hsa;
mod state;

use core::cell::UnsafeCell;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use core::time::Duration;

use latchprof_wire::{Arena, Header, Loaded, Request, Switch, WINDOW_BYTES};

use self::hsa::{Hsa, INVALID_ARGUMENT, NOT_INITIALIZED, OUT_OF_RESOURCES, Result};
use self::state::State;
use crate::{Source, libraries, patience, shared};

const RUNTIME: &[u8] = b"libhsa-runtime64";
/// Requests come in bursts.
const LINGER: Duration = Duration::from_millis(5);

struct Guarded(AtomicBool, UnsafeCell<State>);

// SAFETY: the state is reached only while the flag is held.
unsafe impl Sync for Guarded {}

static STATE: Guarded = Guarded(AtomicBool::new(false), UnsafeCell::new(State::EMPTY));
static IS_HOOKED: AtomicBool = AtomicBool::new(false);
/// The code object that is being received. Only the agent's thread uses it.
static STAGED: (AtomicPtr<u8>, AtomicUsize) =
    (AtomicPtr::new(ptr::null_mut()), AtomicUsize::new(0));

fn with_state<T>(work: impl FnOnce(&mut State) -> T) -> T {
    while STATE.0.swap(true, Acquire) {
        // SAFETY: no preconditions.
        unsafe { libc::usleep(100) };
    }
    // SAFETY: the flag is held.
    let result = work(unsafe { &mut *STATE.1.get() });
    STATE.0.store(false, Release);
    result
}

fn find_runtime() -> Option<Hsa> {
    let mut found = None;
    libraries::named(RUNTIME, |image| found = found.or_else(|| Hsa::of(image)));
    found
}

pub struct Probes;

impl Source for Probes {
    fn is_present(&self) -> bool {
        false
    }

    fn start(&self, arena: Arena) {
        let mailbox = arena.mailbox();
        if mailbox.is_wanted.load(Acquire) == 1
            && mailbox.is_hooked.load(Relaxed) == 0
            && let Some(hsa) = find_runtime()
        {
            IS_HOOKED.store(true, Relaxed);
            mailbox.is_hooked.store(hooks::set(&hsa, true).into(), Release);
        }
    }

    fn stop(&self, _: &Header) {
        if IS_HOOKED.swap(false, Relaxed)
            && let Some(hsa) = find_runtime()
        {
            hooks::set(&hsa, false);
        }
    }

    fn forget_session(&self) {
        patience::renew();
    }
}

/// Puts the original kernels back. It calls the runtime, so not under the agent's lock.
pub fn end() {
    let _ = with_state(State::restore);
    stage(0);
}

pub fn in_forked_child() {
    STATE.0.store(false, Relaxed);
    hooks::in_forked_child();
    with_state(State::in_forked_child);
}

/// Replaces the staged memory.
fn stage(bytes: usize) {
    let (flags, access) =
        (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the mapping is this thread's alone. Mapping no bytes fails.
    unsafe {
        let new = Some(libc::mmap(ptr::null_mut(), bytes, access, flags, -1, 0))
            .filter(|&new| new != libc::MAP_FAILED);
        let (old, old_bytes) = (
            STAGED.0.swap(new.unwrap_or_default().cast(), Relaxed),
            STAGED.1.swap(new.map_or(0, |_| bytes), Relaxed),
        );
        if !old.is_null() {
            libc::munmap(old.cast(), old_bytes);
        }
    }
}

fn list(state: &mut State, window: *mut u8) -> Result<u64> {
    let hsa = match &mut state.hsa {
        Some(hsa) => hsa,
        none => none.insert(find_runtime().ok_or(NOT_INITIALIZED)?),
    };
    if !hsa.is_open() {
        hsa.open()?;
        // SAFETY: the handler is in a library that is never unloaded.
        unsafe { libc::atexit(hooks::at_exit) };
    }
    let all = state.list()?;
    let count = all.len().min(WINDOW_BYTES / size_of::<Loaded>());
    // SAFETY: that many fit the window, which is aligned.
    unsafe { window.cast::<Loaded>().copy_from_nonoverlapping(all.as_ptr(), count) };
    Ok(count as u64)
}

fn perform(state: &mut State, request: Request, window: *mut u8) -> Result<u64> {
    let fitting = |bytes: u64| {
        usize::try_from(bytes).ok().filter(|&bytes| bytes <= WINDOW_BYTES).ok_or(INVALID_ARGUMENT)
    };
    let (own, staged) =
        (window.expose_provenance() as u64, || (STAGED.0.load(Relaxed), STAGED.1.load(Relaxed)));
    // SAFETY: each length was found to fit the window or the staged memory. The recorder vouches
    // for its addresses on the GPU, once their owner is found to be loaded.
    unsafe {
        match request {
            Request::List => return list(state, window),
            Request::ReadHost { address, bytes } => {
                // The kernel makes an error of memory that is not there.
                let to = libc::iovec { iov_base: window.cast(), iov_len: fitting(bytes)? };
                let from =
                    libc::iovec { iov_base: ptr::without_provenance_mut(address as usize), ..to };
                let read = libc::process_vm_readv(
                    crate::threads::own_id() as libc::pid_t,
                    &raw const to,
                    1,
                    &raw const from,
                    1,
                    0,
                );
                (read == to.iov_len as isize).then_some(()).ok_or(INVALID_ARGUMENT)?
            }
            Request::ReadDevice { owner, address, bytes } => {
                state.owner(owner)?;
                state.runtime()?.copy(own, address, fitting(bytes)?)?
            }
            Request::WriteDevice { owner, address, bytes } => {
                state.owner(owner)?;
                state.runtime()?.copy(address, own, fitting(bytes)?)?
            }
            Request::Stage { offset, bytes, total } => {
                if offset == 0 {
                    stage(total as usize);
                }
                let (start, length) = staged();
                (offset.saturating_add(bytes) <= length as u64 && length > 0)
                    .then_some(())
                    .ok_or(OUT_OF_RESOURCES)?;
                start.add(offset as usize).copy_from_nonoverlapping(window, fitting(bytes)?)
            }
            Request::Find { owner, key } => {
                return Ok(state.find(state.owner(owner)?, key).unwrap_or(0));
            }
            Request::Load { owner, key } => {
                let (hsa, owner, (start, length)) =
                    (state.runtime()?, state.owner(owner)?, staged());
                (length > 0).then_some(()).ok_or(INVALID_ARGUMENT)?;
                let base = state.hold(owner, key, || {
                    hsa.load(owner.agent, core::slice::from_raw_parts(start, length))
                });
                stage(0);
                return base;
            }
            Request::Allocate { owner, key, bytes } => {
                let (hsa, owner) = (state.runtime()?, state.owner(owner)?);
                return state.find(owner, key).map_or_else(
                    || state.hold(owner, key, || Ok((0, hsa.allocate(owner.agent, bytes)?))),
                    Ok,
                );
            }
            Request::Switch { owner, count } => {
                fitting(count.saturating_mul(size_of::<Switch>() as u64))?;
                state.switch(
                    state.owner(owner)?,
                    core::slice::from_raw_parts(window.cast(), count as usize),
                )?
            }
            Request::Restore => state.restore()?,
        }
    }
    Ok(0)
}

/// Answers the recorder for as long as it has requests.
pub fn serve(arena: Arena) {
    let mailbox = arena.mailbox();
    while let Some((number, request)) = mailbox.begin() {
        mailbox.answer(number, with_state(|state| perform(state, request, arena.window())));
        shared::wake(&mailbox.answered);
        shared::wait(&mailbox.asked, number, LINGER);
    }
}
