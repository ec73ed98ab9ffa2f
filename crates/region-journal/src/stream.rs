//! One thread's end of a journal.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::fence;

use crate::layout::{MAX_NAME_BYTES, Owner, tail};
use crate::records::{Encoder, Last, Mark, mark_bytes, preface_bytes};
use crate::writer::{JournalWriter, Pages};

/// About a second, in ticks of either clock.
const LONGEST_BETWEEN_ANCHORS: u64 = 1 << 31;

/// A region's name, for use with one [`Stream`].
pub struct Name {
    /// With a zero after them.
    bytes: Box<[u8]>,
    /// The block that last had it, and its number there.
    defined: Cell<(u32, u32)>,
}

impl Name {
    /// Any bytes will do.
    pub fn new(bytes: &[u8]) -> Self {
        Self { bytes: [bytes, &[0]].concat().into(), defined: Cell::default() }
    }

    /// As they were given.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.bytes.len() - 1]
    }

    /// The name with a zero byte after it, as C has a string.
    #[inline]
    pub fn terminated(&self) -> &[u8] {
        &self.bytes
    }
}

/// Writes a thread's marks.
pub struct Stream {
    journal: &'static JournalWriter,
    owner: Owner,
    tail: Option<Pages>,
    sequence: u32,
    used: usize,
    /// A mark fits for as long as less than this is used.
    limit: usize,
    marks: u64,
    names: u32,
    last: Last,
    anchor_due: u64,
}

impl Stream {
    /// For the calling thread.
    pub fn new(journal: &'static JournalWriter) -> Self {
        let (tail, used, limit, marks, names, last, anchor_due) = Default::default();
        let owner = journal.new_owner();
        let mut stream =
            Self { journal, owner, tail, sequence: 1, used, limit, marks, names, last, anchor_due };
        stream.begin_block(0);
        stream
    }

    /// Goes on in another journal, with the same names.
    pub fn move_to(&mut self, journal: &'static JournalWriter) {
        self.leave();
        (self.journal, self.owner) = (journal, journal.new_owner());
        self.begin_block(0);
    }

    /// Once this returns, the mark is in the file.
    #[inline(always)]
    pub fn push(&mut self, name: &Name, mark: &Mark) {
        let is_ready = self.used < self.limit
            && mark.now < self.anchor_due
            && name.defined.get().0 == self.sequence;
        if !is_ready {
            self.prepare(name, mark.now);
        }
        let Some(tail) = &mut self.tail else { return self.journal.count_lost(1) };
        let mut encoder = Encoder { bytes: tail.records(), used: self.used };
        encoder.mark(name.defined.get().1, mark, &mut self.last);
        (self.used, self.marks) = (encoder.used, self.marks + 1);
        tail.word(tail::STATE).store(u64::from(self.sequence) << 32 | self.used as u64, Release);
    }

    /// Makes room, and writes what the mark will refer to.
    #[cold]
    fn prepare(&mut self, name: &Name, now: u64) {
        let text = &name.bytes[..name.bytes().len().min(MAX_NAME_BYTES)];
        if self.used + preface_bytes(text) >= self.limit {
            self.end_block();
            self.begin_block(preface_bytes(text));
        }
        let Some(tail) = &mut self.tail else { return };
        let mut encoder = Encoder { bytes: tail.records(), used: self.used };
        if now >= self.anchor_due {
            // A rate is used for no longer than it was measured over.
            let (clock, start) = (self.journal.description.clock, self.journal.description.start);
            encoder.anchor(clock.anchor());
            self.anchor_due = now + now.saturating_sub(start.ticks).min(LONGEST_BETWEEN_ANCHORS);
        }
        if name.defined.get().0 != self.sequence {
            encoder.name(text);
            name.defined.set((self.sequence, self.names));
            self.names += 1;
        }
        self.used = encoder.used;
    }

    fn end_block(&mut self) {
        if let Some(tail) = &mut self.tail {
            if self.marks > 0 {
                self.journal.keep(
                    self.owner,
                    self.sequence,
                    &tail.records()[..self.used],
                    self.marks,
                );
            }
            self.sequence += 1;
            tail.word(tail::STATE).store(u64::from(self.sequence) << 32, Release);
            // A reader that sees the next records must see the new sequence number too.
            fence(Release);
        }
        (self.used, self.limit, self.marks, self.names, self.anchor_due) = Default::default();
    }

    fn begin_block(&mut self, preface_bytes: usize) {
        let events = self.journal.description.events.len();
        let needed = preface_bytes + mark_bytes(events) + 1;
        if let Some(small) = self.tail.take_if(|tail| tail.records().len() < needed) {
            self.journal.return_tail(small);
        }
        self.tail = self.tail.take().or_else(|| self.journal.take_tail(needed));
        let Some(tail) = &mut self.tail else { return };
        self.sequence = self.sequence.max((tail.word(tail::STATE).load(Relaxed) >> 32) as u32);
        tail.word(tail::STATE).store(u64::from(self.sequence) << 32, Release);
        tail.word(tail::OWNER).store(self.owner.word(), Release);
        self.limit = tail.records().len() - mark_bytes(events);
        self.last.reset(events);
    }

    fn leave(&mut self) {
        self.end_block();
        self.tail.take().into_iter().for_each(|tail| self.journal.return_tail(tail));
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.leave();
    }
}
