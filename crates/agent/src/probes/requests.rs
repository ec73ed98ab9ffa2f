//! Carrying out the recorder's requests.

use core::time::Duration;

use latchprof_wire::{Arena, LoadedObject, Request, SamplingOffer, Switch, WINDOW_BYTES, futex};

use super::hsa::{Hsa, INVALID_ARGUMENT, NOT_INITIALIZED, OUT_OF_RESOURCES, Result};
use super::state::{STATE, State};
use super::{hooks, pc_samples};
use crate::lock::Lock;
use crate::threads;

/// How long the agent's thread waits for another request, since they come in bursts.
const LINGER: Duration = Duration::from_millis(5);

/// The code object that is being received, in a mapping of its own.
pub static STAGED: Lock<&mut [u8]> = Lock::new(&mut []);

/// Replaces the staged memory with `bytes` of zeros, or with none if they cannot be had.
pub fn stage(staged: &mut &'static mut [u8], bytes: usize) {
    let old = core::mem::take(staged);
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: nothing else refers to either mapping. Mapping or unmapping no bytes fails.
    unsafe {
        libc::munmap(old.as_mut_ptr().cast(), old.len());
        let new = crate::mapping::map(bytes, access, libc::MAP_PRIVATE | libc::MAP_ANON, -1, 0);
        if new != libc::MAP_FAILED {
            *staged = core::slice::from_raw_parts_mut(new.cast(), bytes);
        }
    }
}

fn list(state: &mut State, window: *mut u8) -> Result<u64> {
    let hsa = match &mut state.hsa {
        Some(hsa) => hsa,
        none => none.insert(Hsa::find().ok_or(NOT_INITIALIZED)?),
    };
    if !hsa.is_open() {
        hsa.open()?;
        // SAFETY: the handler is in a library that is never unloaded.
        unsafe { libc::atexit(hooks::at_exit) };
    }
    let all = state.list()?;
    let count = all.len().min(WINDOW_BYTES / size_of::<LoadedObject>());
    // SAFETY: that many fit the window, which is aligned.
    unsafe { window.cast::<LoadedObject>().copy_from_nonoverlapping(all.as_ptr(), count) };
    Ok(count as u64)
}

/// `bytes`, if the window has room for them.
fn fitting(bytes: u64) -> Result<usize> {
    if bytes <= WINDOW_BYTES as u64 { Ok(bytes as usize) } else { Err(INVALID_ARGUMENT) }
}

fn perform(state: &mut State, request: Request, window: *mut u8) -> Result<u64> {
    let window_address = window.expose_provenance() as u64;
    // SAFETY: each length was found to fit the window. The recorder vouches for its addresses on the
    // GPU, once their owner is found to be loaded.
    unsafe {
        match request {
            Request::List => return list(state, window),
            Request::ReadHost { address, bytes } => {
                if threads::read_memory(window, address as usize, fitting(bytes)?) as u64 != bytes {
                    return Err(INVALID_ARGUMENT);
                }
            }
            Request::ReadDevice { owner, address, bytes } => {
                state.owner(owner)?;
                state.runtime()?.copy(window_address, address, fitting(bytes)?)?
            }
            Request::WriteDevice { owner, address, bytes } => {
                state.owner(owner)?;
                state.runtime()?.copy(address, window_address, fitting(bytes)?)?
            }
            Request::Stage { offset, bytes, total } => {
                let mut staged = STAGED.lock();
                if offset == 0 {
                    stage(&mut staged, total as usize);
                }
                let part = offset as usize..offset.saturating_add(bytes) as usize;
                let part = staged.get_mut(part).ok_or(OUT_OF_RESOURCES)?;
                part.as_mut_ptr().copy_from_nonoverlapping(window, fitting(bytes)?)
            }
            Request::Find { owner, key } => {
                return Ok(state.find(state.owner(owner)?, key).unwrap_or(0));
            }
            Request::Load { owner, key } => {
                let (hsa, owner) = (state.runtime()?, state.owner(owner)?);
                let mut staged = STAGED.lock();
                if staged.is_empty() {
                    return Err(INVALID_ARGUMENT);
                }
                let base = state.hold(owner, key, || hsa.load(owner.agent, &staged));
                stage(&mut staged, 0);
                return base;
            }
            Request::Allocate { owner, key, bytes } => {
                let (hsa, owner) = (state.runtime()?, state.owner(owner)?);
                return match state.find(owner, key) {
                    Some(address) => Ok(address),
                    None => state.hold(owner, key, || Ok((0, hsa.allocate(owner.agent, bytes)?))),
                };
            }
            Request::Switch { owner, count } => {
                fitting(count.saturating_mul(size_of::<Switch>() as u64))?;
                let switches = core::slice::from_raw_parts(window.cast(), count as usize);
                state.switch(state.owner(owner)?, switches)?
            }
            Request::SwitchBack { owner, count } => {
                fitting(count.saturating_mul(size_of::<Switch>() as u64))?;
                let switches = core::slice::from_raw_parts(window.cast(), count as usize);
                state.undo(state.owner(owner)?, switches)?
            }
            Request::Restore => state.restore()?,
            Request::ListSamplingOffers { owner } => {
                let room = WINDOW_BYTES / size_of::<SamplingOffer>();
                let mut places = core::slice::from_raw_parts_mut(window.cast(), room).iter_mut();
                pc_samples::each_offer(state.owner(owner)?.agent, |offer| {
                    if let Some(place) = places.next() {
                        *place = offer;
                    }
                })?;
                return Ok((room - places.len()) as u64);
            }
            Request::StartSampling { owner, method, interval } => {
                let agent = state.owner(owner)?.agent;
                return state.sampling.start(agent, method as u32, interval);
            }
            Request::TakeSamples => {
                state.sampling.flush()?;
                return Ok(pc_samples::queue::take(window));
            }
            Request::StopSampling => state.sampling.stop(),
        }
    }
    Ok(0)
}

/// Answers the recorder for as long as it has requests.
pub fn serve(arena: Arena) {
    let mailbox = arena.mailbox();
    while let Some((number, request)) = mailbox.begin() {
        let result = perform(&mut STATE.lock(), request, arena.window());
        mailbox.answer(number, result);
        futex::wake(&mailbox.answered);
        futex::wait(&mailbox.asked, number, LINGER);
    }
}
