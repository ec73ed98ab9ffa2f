//! What the stubs call: the hot path. Nothing here may touch `errno` or call libc's string functions.

use core::ptr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use latchprof_wire::{Arena, Event, Limit};

use super::functions;
use super::stubs::{self, Frame};
use crate::threads::{self, Writer};
use crate::{markers, session, shared};

/// The thread that is in `fork`, or 0. In the child, other libraries' handlers run before ours, and
/// must not write to the parent's ring.
static FORKING: AtomicU64 = AtomicU64::new(0);

pub fn set_forking(is_forking: bool) {
    FORKING.store(if is_forking { threads::handle() } else { 0 }, Relaxed);
}

#[inline]
fn is_forking() -> bool {
    let forking = FORKING.load(Relaxed);
    forking != 0 && forking == threads::handle()
}

#[inline]
fn ready_writer() -> Option<&'static Writer> {
    if shared::is_active() { Writer::claimed() } else { None }
}

#[cold]
#[inline(never)]
fn new_writer() -> Option<&'static Writer> {
    extern "C" fn claim() {
        markers::writer();
    }
    if shared::is_active() || session::is_forked_with_hooks() {
        stubs::keeping_wide_vectors(claim);
    }
    ready_writer()
}

/// Enough of a frame's address to tell it from the thread's others.
#[inline]
fn name_of(frame: &Frame) -> u32 {
    (ptr::from_ref(frame).addr() >> 3) as u32
}

/// Returns the function to run.
pub extern "C" fn on_enter(frame: &mut Frame, number: u32) -> u64 {
    frame.through = 0;
    let Some(function) = functions::get(number as usize) else { return 0 };
    let mut target = function.target.load(Acquire);
    if is_forking() {
        return target;
    }
    if let Some(observe) = function.observer() {
        let Frame { first_argument, second_argument, third_argument, fourth_argument, .. } = *frame;
        observe([first_argument, second_argument, third_argument, fourth_argument]);
    }
    let wrapper = function.wrapper.load(Acquire);
    if wrapper != 0 {
        frame.third_argument = target;
        target = wrapper;
    }
    if function.is_traced.load(Relaxed)
        && let Some(writer) = ready_writer().or_else(new_writer)
        && !markers::is_paused_for(writer)
    {
        let stub = writer.with_arena(|arena| begin(arena, writer, frame, number as u16));
        frame.through = stub.flatten().unwrap_or(0);
    }
    target
}

/// Returns the return stub, if the call needs one.
#[inline(always)]
fn begin(arena: Arena, writer: &Writer, frame: &Frame, function: u16) -> Option<u64> {
    if !arena.calls().is_named(function.into()) {
        return None;
    }
    let is_jumped_to = stubs::is_in_return_stub(frame.return_address);
    let stub =
        if is_jumped_to { None } else { stubs::return_stub(frame.return_address, arena.calls()) };
    if stub.is_none() && !is_jumped_to {
        arena.header().over_limit(Limit::CallSites).fetch_add(1, Relaxed);
        return None;
    }
    // Announced before the call gets its number, from which on the ring is this thread's.
    writer.announced_ring(arena);
    let (sequence, frame) = (writer.next_correlation().sequence(), name_of(frame));
    let event = Event::Enter { function, sequence, frame, is_jumped_to, time: threads::now(arena) };
    let is_sent = writer.try_send(arena, event);
    stub.filter(|_| is_sent)
}

pub extern "C" fn on_leave(frame: &Frame) {
    if let Some(writer) = ready_writer().filter(|_| !is_forking()) {
        let frame = name_of(frame);
        writer.with_arena(|arena| {
            writer.send(arena, Event::Leave { frame, time: threads::now(arena) })
        });
    }
}
