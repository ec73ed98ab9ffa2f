//! What the stubs call: the hot path. Nothing here may touch `errno` or call libc's string functions.

use core::sync::atomic::Ordering::{Acquire, Relaxed};

use latchprof_wire::{Event, Limit};

use super::functions;
use super::messages::{self, Signature};
use super::stubs::{self, Frame};
use crate::writer::{Output, Writer};
use crate::{libraries, markers, recording, session};

#[inline]
fn ready_writer() -> Option<&'static Writer> {
    if recording::is_active() { Writer::claimed() } else { None }
}

#[cold]
#[inline(never)]
fn new_writer() -> Option<&'static Writer> {
    extern "C" fn claim((): &()) {
        session::writer();
    }
    if recording::is_active() || session::is_forked_with_hooks() {
        stubs::keeping_wide_vectors(claim, &());
    }
    ready_writer()
}

#[inline]
fn name_of(frame: &Frame) -> u32 {
    stubs::frame_name((&raw const frame.return_address).addr())
}

/// Runs when entry stub `number` is called, and returns the function to run.
pub extern "C" fn on_enter(frame: &mut Frame, number: u32) -> u64 {
    frame.through = 0;
    let Some(function) = functions::get(number as usize) else { return 0 };
    let mut target = function.target.load(Acquire);
    if session::is_forking() {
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
    let signature = function.signature.get();
    if let Some(signature) = signature {
        messages::note_free(signature, frame);
    }
    let caller = frame.return_address;
    if function.is_traced.load(Relaxed)
        // The agent's code includes the return stubs, so this leaves out a call that is traced already.
        && !(function.is_in_table.load(Relaxed) && libraries::is_in_agent(caller))
        && let Some(writer) = ready_writer().or_else(new_writer)
        && !markers::is_paused_for(writer)
    {
        let stub = writer.with_output(|out| begin(out, writer, frame, number as u16, signature));
        frame.through = stub.flatten().unwrap_or(0);
    }
    target
}

/// Returns the return stub, if the call needs one.
#[inline(always)]
fn begin(
    out: Output,
    writer: &Writer,
    frame: &Frame,
    function: u16,
    signature: Option<&'static Signature>,
) -> Option<u64> {
    let arena = out.arena;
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
    out.announce();
    let sequence = writer.next_correlation().sequence();
    let time = out.now();
    let is_sent =
        out.send(Event::Enter { function, sequence, frame: name_of(frame), is_jumped_to, time });
    if let Some(signature) = signature.filter(|_| is_sent) {
        messages::begin(signature, frame, stub.unwrap_or(frame.return_address), writer, out);
    }
    stub.filter(|_| is_sent)
}

/// Runs when a traced function has returned to its return stub.
pub extern "C" fn on_leave(frame: &Frame) {
    if let Some(writer) = ready_writer().filter(|_| !session::is_forking()) {
        writer.with_output(|out| {
            let is_sent = out.send(Event::Leave { frame: name_of(frame), time: out.now() });
            messages::end(frame, is_sent, writer, out);
        });
    }
}
