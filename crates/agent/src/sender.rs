//! Sending a batch of events, which may be more than a ring holds.

use latchprof_wire::{Arena, Event, Reported, Ring, name_key};

use crate::threads::Writer;

const STEP_MICROSECONDS: u32 = 500;
/// A recorder that takes nothing for a tenth of a second is stopped or starved.
const STEPS: u32 = 200;

/// Unlike a hook it waits for room, since the program does not wait for it.
pub struct Sender<'a> {
    arena: Arena<'a>,
    writer: Option<&'static Writer>,
    steps_left: u32,
}

impl<'a> Sender<'a> {
    pub fn new(arena: Arena<'a>) -> Self {
        Self { arena, writer: Writer::current(), steps_left: STEPS }
    }

    pub fn count_lost(&self, events: u64) {
        self.arena.header().lost.fetch_add(events, core::sync::atomic::Ordering::Relaxed);
    }

    fn write(&mut self, write: impl Fn(Ring) -> bool) {
        let attempt = |writer: &Writer| {
            let in_ring = |arena: Arena| {
                writer.announced_ring(arena).map(|(ring, announced)| announced && write(ring))
            };
            writer.with_arena(in_ring).flatten()
        };
        while let Some(is_written) = self.writer.and_then(attempt) {
            if is_written {
                self.steps_left = STEPS;
                return;
            }
            let Some(left) = self.steps_left.checked_sub(1) else { break };
            self.steps_left = left;
            // SAFETY: no preconditions.
            unsafe { libc::usleep(STEP_MICROSECONDS) };
        }
        self.count_lost(1);
    }

    pub fn send(&mut self, event: Reported) {
        event.encode(|words| self.write(|ring| ring.push_event(Event::Reported { words })));
    }

    /// Sends the event that `event` makes from `name`'s key.
    pub fn named(&mut self, name: &[u8], event: impl FnOnce(u64) -> Reported) {
        let key = name_key(name);
        event(key).encode(|words| {
            self.write(|ring| {
                ring.push_name_once(key, name) && ring.push_event(Event::Reported { words })
            })
        });
    }

    pub fn warn(&mut self, sentence: impl AsRef<[u8]>) {
        self.named(sentence.as_ref(), |key| Reported::Warning { key });
    }
}
