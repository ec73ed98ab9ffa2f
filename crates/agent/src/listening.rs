//! Serving the program's region library, which asks for its kernels' hardware counters.
//!
//! The hooks work only during a recording. Where no recorder has begun one, the agent begins one of
//! its own, whose events it throws away, and gives that up when a recorder attaches.

use core::ptr;
use core::sync::atomic::Ordering::Acquire;

use latchprof_wire::{Listener, Listening};

use crate::{hsa, session};

/// As [`latchprof_wire::Listen`] says.
pub fn listen(listener: &'static Listener, is_hurried: bool) -> Listening {
    if !(hsa::counters::is_on() && is_listening(listener)) {
        let listening = session::with_any_recording(|arena| {
            let is_first = hsa::counters::listener::get().is_none();
            if arena.mailbox().is_wanted.load(Acquire) == 1
                || is_first && arena.counters().is_wanted.load(Acquire) == 1
            {
                return Listening::Recorded;
            }
            if is_first {
                hsa::begin_listening(listener);
            }
            if is_listening(listener) { Listening::Yes } else { Listening::No }
        });
        match listening.unwrap_or(Listening::No) {
            Listening::Yes if hsa::counters::is_on() => {}
            Listening::Yes if !hsa::has_started() => return Listening::Yes,
            Listening::Yes | Listening::No => return Listening::No,
            Listening::Recorded => return Listening::Recorded,
        }
    }
    if is_hurried {
        hsa::counters::wake_collector();
    }
    Listening::Yes
}

fn is_listening(listener: &Listener) -> bool {
    hsa::counters::listener::get().is_some_and(|known| ptr::eq(known, listener))
}
