//! Pairing the beginnings and ends of one thread's calls, by their frames.

use std::collections::VecDeque;

/// Deeper calls than this, or more that never returned, push the oldest out.
const MAX_KEPT: usize = 1 << 12;

struct Open<T> {
    frame: u32,
    is_jumped_to: bool,
    call: T,
}

/// The calls that a thread has begun and not ended.
pub struct Nesting<T> {
    open: VecDeque<Open<T>>,
    /// Left by an exception or `longjmp`, or waiting on the stack of a coroutine.
    passed: VecDeque<Open<T>>,
    forgotten: u64,
}

impl<T> Default for Nesting<T> {
    fn default() -> Self {
        Self { open: VecDeque::new(), passed: VecDeque::new(), forgotten: 0 }
    }
}

impl<T> Nesting<T> {
    /// Its thread has ended, and another takes its place.
    pub fn forget(&mut self) {
        *self = Self { forgotten: self.abandoned(), ..Self::default() };
    }

    pub fn enter(&mut self, frame: u32, is_jumped_to: bool, call: T) {
        // The stack grows down, so a call can be around this one only if its frame is higher.
        let is_passed = |old: &mut Open<T>| frame.wrapping_sub(old.frame) as i32 >= 0;
        while !is_jumped_to && let Some(old) = self.open.pop_back_if(is_passed) {
            self.passed.push_back(old);
        }
        self.open.push_back(Open { frame, is_jumped_to, call });
        for calls in [&mut self.open, &mut self.passed] {
            self.forgotten += calls.drain(..calls.len().saturating_sub(MAX_KEPT)).count() as u64;
        }
    }

    /// The call that ends, among those that `may_end` so, and whether it was jumped to. If it was, ask
    /// again for the one that jumped.
    pub fn leave(&mut self, frame: u32, may_end: impl Fn(&T) -> bool) -> Option<(T, bool)> {
        let is_it = |open: &Open<T>| open.frame == frame && may_end(&open.call);
        let ended = match self.open.iter().rposition(is_it) {
            Some(place) => {
                self.passed.extend(self.open.drain(place + 1..));
                self.open.pop_back()
            }
            None => self.passed.remove(self.passed.iter().rposition(is_it)?),
        };
        ended.map(|open| (open.call, open.is_jumped_to))
    }

    /// The call that the thread is in, or the outermost of several.
    pub fn outermost(&self) -> Option<&T> {
        self.open.front().map(|open| &open.call)
    }

    /// How many calls the thread is in.
    pub fn depth(&self) -> usize {
        self.open.len()
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// How many calls the thread has left without returning from them.
    pub fn abandoned(&self) -> u64 {
        self.forgotten + self.passed.len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_was_left_by_longjmp_is_abandoned_and_its_caller_still_ends() {
        let mut calls = Nesting::default();
        // The stack grows down: 1 calls 2, which is left, and then 1 calls 3 in its place.
        for (call, frame) in [(1, 100), (2, 90), (3, 90)] {
            calls.enter(frame, false, call);
        }
        let ended = [90, 100].map(|frame| calls.leave(frame, |_| true).map(|(call, _)| call));
        assert_eq!((ended, calls.abandoned()), ([Some(3), Some(1)], 1));
    }
}
