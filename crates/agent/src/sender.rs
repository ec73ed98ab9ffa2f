//! Sending a batch of events, which may be more than a ring holds.

use latchprof_wire::{Arena, Event, Reported, Ring, name_key};

use crate::patience::{self, Wait};
use crate::threads::Writer;

const STEP_MICROSECONDS: u32 = 500;
/// A recorder that takes nothing for a tenth of a second is stopped or starved.
const STEPS: u32 = 200;
/// About what the recorder spends on an event, so room for one shows that much work.
const EVENT_WORK_NS: u64 = 300;

/// Unlike a hook it waits for room. While that holds the program up, [`patience`] limits it.
pub struct Sender<'a> {
    arena: Arena<'a>,
    writer: Option<&'static Writer>,
    steps_left: u32,
    /// How many events have been written since the last wait.
    written: u64,
}

impl<'a> Sender<'a> {
    pub fn new(arena: Arena<'a>) -> Self {
        Self { arena, writer: Writer::current(), steps_left: STEPS, written: 0 }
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
        let mut wait = None;
        while let Some(is_written) = self.writer.and_then(attempt) {
            if is_written {
                self.steps_left = STEPS;
                self.written += 1;
                return;
            }
            let Some(left) = self.steps_left.checked_sub(1) else { break };
            self.steps_left = left;
            let worked_ns = core::mem::take(&mut self.written) * EVENT_WORK_NS;
            if patience::is_program_held()
                && !wait.get_or_insert_with(Wait::begin).may_go_on(worked_ns)
            {
                self.steps_left = 0;
                break;
            }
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
