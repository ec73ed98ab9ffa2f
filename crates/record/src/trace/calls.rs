//! One thread's calls, and what is nested in what.

use std::collections::VecDeque;

use latchprof_run::Name;

use super::nesting::Nesting;

/// More runs of finished calls than this push the oldest out.
const MAX_KEPT: usize = 1 << 12;

pub struct OpenCall {
    pub name: Name,
    pub sequence: u64,
    pub start_ns: i64,
    /// Whether the function itself was patched, and not the imports of it.
    pub is_patched: bool,
}

/// Finished calls with consecutive numbers, so that any call around one is around them all.
struct Finished {
    first: u64,
    last: u64,
    ns: i64,
}

#[derive(Default)]
pub struct Calls {
    pub open: Nesting<OpenCall>,
    finished: VecDeque<Finished>,
}

impl Calls {
    pub fn change_thread(&mut self) {
        self.open.forget();
        self.finished.clear();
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
}
