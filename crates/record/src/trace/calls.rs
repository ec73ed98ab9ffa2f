//! One thread's calls: pairing the ends of rebound ones, and finding what is nested in what.

use std::collections::VecDeque;

use latchprof_run::Name;

/// Deeper calls than this, or more that never returned, push the oldest out.
const MAX_KEPT: usize = 1 << 12;

pub struct OpenCall {
    pub name: Name,
    pub sequence: u64,
    pub start_ns: i64,
    pub frame: u32,
    pub is_jumped_to: bool,
}

/// Finished calls with consecutive numbers, so that any call around one is around them all.
struct Finished {
    first: u64,
    last: u64,
    ns: i64,
}

#[derive(Default)]
pub struct Calls {
    open: VecDeque<OpenCall>,
    /// Left by an exception or `longjmp`, or waiting on the stack of a coroutine.
    passed: VecDeque<OpenCall>,
    forgotten: u64,
    finished: VecDeque<Finished>,
}

impl Calls {
    pub fn change_thread(&mut self) {
        *self = Self { forgotten: self.abandoned(), ..Self::default() };
    }

    pub fn enter(&mut self, call: OpenCall) {
        // The stack grows down, so a call can be around this one only if its frame is higher.
        let is_passed = |old: &mut OpenCall| call.frame.wrapping_sub(old.frame) as i32 >= 0;
        while !call.is_jumped_to
            && let Some(old) = self.open.pop_back_if(is_passed)
        {
            self.passed.push_back(old);
        }
        self.open.push_back(call);
        for calls in [&mut self.open, &mut self.passed] {
            self.forgotten += calls.drain(..calls.len().saturating_sub(MAX_KEPT)).count() as u64;
        }
    }

    /// The call that ends. If it was jumped to, ask again for the one that jumped.
    pub fn leave(&mut self, frame: u32) -> Option<OpenCall> {
        let is_it = |call: &OpenCall| call.frame == frame;
        let Some(place) = self.open.iter().rposition(is_it) else {
            return self.passed.remove(self.passed.iter().rposition(is_it)?);
        };
        self.passed.extend(self.open.drain(place + 1..));
        self.open.pop_back()
    }

    /// The call that the thread is in, or the outermost of several.
    pub fn outermost(&self) -> Option<&OpenCall> {
        self.open.front()
    }

    /// How many calls the thread has left without returning from them.
    pub fn abandoned(&self) -> u64 {
        self.forgotten + self.passed.len() as u64
    }

    /// Notes the end of call number `sequence`, and returns its time in the calls inside it.
    #[inline]
    pub fn finish(&mut self, sequence: u64, duration_ns: i64) -> Option<i64> {
        let (mut last, mut nested_ns) = (sequence, None::<i64>);
        while let Some(inner) = self.finished.pop_back_if(|inner| inner.first > sequence) {
            last = last.max(inner.last);
            nested_ns = Some(nested_ns.unwrap_or(0).saturating_add(inner.ns));
        }
        match self.finished.back_mut() {
            Some(before) if before.last + 1 == sequence => {
                (before.last, before.ns) = (last, before.ns.saturating_add(duration_ns));
            }
            _ => {
                if self.finished.len() == MAX_KEPT {
                    self.finished.pop_front();
                }
                self.finished.push_back(Finished { first: sequence, last, ns: duration_ns });
            }
        }
        nested_ns.map(|ns| ns.min(duration_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_calls_directly_inside_count_as_nested() {
        // 1, then 2 around (3 around 4) and 5, then 6, in the order that they end.
        let ends = [(1, 7), (4, 10), (3, 30), (5, 20), (2, 100), (6, 9)];
        let mut calls = Calls::default();
        let nested = ends.map(|(sequence, ns)| calls.finish(sequence, ns));
        assert_eq!(nested, [None, None, Some(10), None, Some(50), None]);
    }

    #[test]
    fn a_call_that_was_left_by_longjmp_is_abandoned_and_its_caller_still_ends() {
        let mut calls = Calls::default();
        // The stack grows down: 1 calls 2, which is left, and then 1 calls 3 in its place.
        for (sequence, frame) in [(1, 100), (2, 90), (3, 90)] {
            let name = Name::default();
            calls.enter(OpenCall { name, sequence, start_ns: 0, frame, is_jumped_to: false });
        }
        let ended = [90, 100].map(|frame| calls.leave(frame).map(|call| call.sequence));
        assert_eq!((ended, calls.abandoned()), ([Some(3), Some(1)], 1));
    }
}
