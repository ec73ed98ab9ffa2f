//! Turning one thread's samples into stacks.

use latchprof_inject::Process;
use latchprof_loaded_elf::ProcessAddress;

use super::stitching::{Stitcher, Walked};
use crate::clock::now_ns;
use crate::code::{AddressSpace, Cursor, LiveStack, StackCopy, StackFrame, UnwindCache, WalkEnd};
use crate::trace::returns_of;

#[derive(Default)]
pub struct ThreadSamples {
    stitcher: Stitcher,
    /// Where the walk of the latest sample ran out of its copy.
    cursor: Option<Box<Cursor>>,
}

impl ThreadSamples {
    /// Adds a sample of a thread of `process`, and shows `inspect` the frames in its copy.
    pub fn add(
        &mut self,
        process: Process,
        time_ns: i64,
        stack: &StackCopy,
        space: &AddressSpace,
        cache: &mut UnwindCache,
        inspect: impl FnOnce(&[StackFrame]),
    ) {
        let returns = returns_of(process);
        let (frames, end) = space.walk_copy(stack, |word| returns.restore(word), cache);
        inspect(&frames);
        self.cursor = None;
        self.stitcher.add(match end {
            WalkEnd::Outermost => Walked::whole(time_ns, frames),
            WalkEnd::Lost => Walked::cut(time_ns, frames, None),
            WalkEnd::OutOfReach(cursor) => {
                let function = frames.last().and_then(|last| space.function_at(last.address));
                self.cursor = function.is_some().then_some(cursor);
                Walked::cut(time_ns, frames, function)
            }
        });
    }

    /// Adds a sample that is in no code that we know.
    pub fn add_unknown(&mut self, time_ns: i64) {
        let nowhere = StackFrame { address: ProcessAddress(0), stack_pointer: ProcessAddress(0) };
        self.cursor = None;
        self.stitcher.add(Walked::whole(time_ns, vec![nowhere]));
    }

    /// If the latest sample was cut, looks for its callers on the live stack of `thread`, which is
    /// not stopped for that. Returns whether it found any.
    pub fn read_further(
        &mut self,
        process: Process,
        thread: Process,
        space: &AddressSpace,
        cache: &mut UnwindCache,
    ) -> bool {
        let Some(cursor) = self.cursor.take() else { return false };
        let returns = returns_of(process);
        let mut live = LiveStack::of(thread);
        let read = |address| live.word(address).map(|word| returns.restore(word));
        let (frames, WalkEnd::Outermost) = space.walk(*cursor, read, cache) else { return false };
        self.stitcher.add_reading(&frames[1..], now_ns());
        true
    }

    /// Whether [`Self::next`] has anything left to do.
    pub fn is_in_use(&self) -> bool {
        self.stitcher.is_in_use()
    }

    /// The time and the stack of the oldest sample that need not wait beyond `now_ns`.
    pub fn next(
        &mut self,
        now_ns: i64,
        space: &AddressSpace,
    ) -> Option<(i64, Vec<ProcessAddress>)> {
        self.stitcher.next(now_ns, &|address| space.function_at(address))
    }
}
