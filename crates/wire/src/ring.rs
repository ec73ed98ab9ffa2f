//! A queue of 64-bit words from one thread of the target to the recorder.

use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU32, AtomicU64};

/// loom follows every atomic, and runs its tests on small stacks.
const REMEMBERED_NAMES: usize = if cfg!(test) { 8 } else { 992 };
/// How far ahead the writer asks for memory.
const PREFETCH_WORDS: u64 = 128;

/// Each side writes its own cache lines.
#[repr(C, align(128))]
struct Apart<T>(T);

#[repr(C)]
struct WriterState {
    head: AtomicU64,
    lost: AtomicU64,
    thread: AtomicU32,
}

/// A ring's positions, which count words and only grow.
#[repr(C)]
pub(crate) struct Control {
    writer: Apart<WriterState>,
    tail: Apart<AtomicU64>,
    sent_names: [AtomicU64; REMEMBERED_NAMES],
}

/// The ring's positions contradict each other, and what it held was discarded.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupt;

/// One writer and one reader. Every index is masked, so wrong positions cannot reach outside it.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    control: &'a Control,
    words: &'a [AtomicU64],
}

impl<'a> Ring<'a> {
    /// The length of `words` is a power of two.
    #[inline]
    pub(crate) fn new(control: &'a Control, words: &'a [AtomicU64]) -> Self {
        Self { control, words }
    }

    #[inline]
    fn word(&self, position: u64) -> Option<&'a AtomicU64> {
        self.words.get(position as usize & self.words.len().wrapping_sub(1))
    }

    /// Appends one event whole, or returns false if there is no room for it.
    #[inline(always)]
    pub fn push(&self, length: usize, event: impl IntoIterator<Item = u64>) -> bool {
        self.append(
            length,
            #[inline(always)]
            |head| self.write(head, event),
        )
    }

    /// Does the same for an event in `parts`, which compiles to less than a chain of them does.
    #[inline(always)]
    pub fn push_parts(&self, [first, second, third]: [&[u64]; 3]) -> bool {
        self.append(
            first.len() + second.len() + third.len(),
            #[inline(always)]
            |head| {
                let after_first = head.wrapping_add(first.len() as u64);
                self.write(head, first.iter().copied());
                self.write(after_first, second.iter().copied());
                self.write(after_first.wrapping_add(second.len() as u64), third.iter().copied());
            },
        )
    }

    #[inline(always)]
    fn write(&self, position: u64, values: impl IntoIterator<Item = u64>) {
        for (offset, value) in values.into_iter().enumerate() {
            if let Some(word) = self.word(position.wrapping_add(offset as u64)) {
                word.store(value, Relaxed);
            }
        }
    }

    #[inline(always)]
    fn append(&self, length: usize, write: impl FnOnce(u64)) -> bool {
        let head = self.control.writer.0.head.load(Relaxed);
        let used = head.wrapping_sub(self.control.tail.0.load(Acquire));
        if used.saturating_add(length as u64) > self.words.len() as u64 {
            return false;
        }
        write(head);
        self.prefetch(head.wrapping_add(PREFETCH_WORDS));
        self.control.writer.0.head.store(head.wrapping_add(length as u64), Release);
        true
    }

    /// A line was last touched a lap ago, and by the reader's processor.
    #[inline]
    fn prefetch(&self, position: u64) {
        if let Some(word) = self.word(position) {
            // SAFETY: it is only a hint, and every x86-64 processor accepts it.
            unsafe {
                core::arch::asm!("prefetchw [{}]", in(reg) core::ptr::from_ref(word), options(nostack, preserves_flags, readonly));
            }
        }
    }

    /// Whether the recorder has left at least half of it free.
    #[inline(always)]
    pub fn is_half_empty(&self) -> bool {
        let used = self
            .control
            .writer
            .0
            .head
            .load(Relaxed)
            .wrapping_sub(self.control.tail.0.load(Acquire));
        used <= self.words.len() as u64 / 2
    }

    /// The words that have yet to be written for the first time, up to as many as have been.
    pub fn next_unwritten(&self) -> &'a [AtomicU64] {
        let head = self.control.writer.0.head.load(Relaxed) as usize;
        let unwritten = self.words.get(head..).unwrap_or_default();
        unwritten.get(..head).unwrap_or(unwritten)
    }

    /// The writer counts an event that it had to drop.
    pub fn count_lost(&self) {
        self.control.writer.0.lost.store(self.lost().wrapping_add(1), Relaxed);
    }

    /// How many events the writer has dropped.
    pub fn lost(&self) -> u64 {
        self.control.writer.0.lost.load(Relaxed)
    }

    /// Where the writer notes which thread it last announced. A ring outlives its thread.
    #[inline]
    pub fn announced_thread(&self) -> &'a AtomicU32 {
        &self.control.writer.0.thread
    }

    /// Where the writer notes that it has sent the name with this key. Keys share cells, so a name
    /// may be sent again.
    pub fn sent_name(&self, key: u64) -> Option<&'a AtomicU64> {
        self.control.sent_names.get(key as usize % REMEMBERED_NAMES)
    }

    /// Drops everything written so far.
    pub fn discard(&self) {
        self.control.tail.0.store(self.control.writer.0.head.load(Acquire), Release);
    }

    /// Moves everything written so far into `out`.
    pub fn drain(&self, out: &mut impl Extend<u64>) -> Result<(), Corrupt> {
        let head = self.control.writer.0.head.load(Acquire);
        let tail = self.control.tail.0.load(Relaxed);
        let length = head.wrapping_sub(tail) as usize;
        if length == 0 {
            return Ok(());
        }
        let sound = length <= self.words.len();
        if sound {
            let start = tail as usize & self.words.len().wrapping_sub(1);
            let (wrapped, first) = self.words.split_at_checked(start).ok_or(Corrupt)?;
            let load = |word: &AtomicU64| word.load(Relaxed);
            out.extend(first.iter().take(length).map(load));
            out.extend(wrapped.iter().take(length.saturating_sub(first.len())).map(load));
        }
        self.control.tail.0.store(head, Release);
        if sound { Ok(()) } else { Err(Corrupt) }
    }
}

#[cfg(test)]
impl Default for Control {
    fn default() -> Self {
        let (head, lost, thread, tail) = Default::default();
        let sent_names = core::array::from_fn(|_| AtomicU64::default());
        Self { writer: Apart(WriterState { head, lost, thread }), tail: Apart(tail), sent_names }
    }
}

#[cfg(test)]
impl Control {
    /// As a target that writes to memory at random would.
    pub(crate) fn overwrite_head(&self, position: u64) {
        self.writer.0.head.store(position, Relaxed);
    }
}
