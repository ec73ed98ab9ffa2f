//! The labels that a program gives its kernels, as with Kokkos's `parallel_for("label", ...)`.
//!
//! A label holds for what its thread launches until the next. Calls that the agent numbers are
//! placed among the labels by their numbers, and those that a runtime records by their times.

use std::collections::VecDeque;

use latchprof_run::Name;
use latchprof_wire::Correlation;
use rustc_hash::FxHashMap;

/// For each thread, this is twice what a runtime lets it get ahead of the GPU.
const KEPT_CHANGES: usize = 1 << 18;
/// How many of a runtime's calls back a kernel can find its label.
const KEPT_CALLS: usize = 1 << 20;
/// A limit on what a target, which is not trusted, can make the recorder hold.
const MAX_CHANGES: usize = 1 << 22;

/// From here on, a thread's kernels have `label`.
#[derive(Clone, Copy)]
pub struct Change {
    /// The number of the thread's last call before the change.
    pub sequence: u64,
    pub time_ns: i64,
    pub label: Option<Name>,
}

/// The labels of one program of one process.
#[derive(Default)]
pub struct Labels {
    by_thread: FxHashMap<i64, VecDeque<Change>>,
    changes: usize,
    /// In the place that the id of a runtime's call gives: that id, and the label of its kernels.
    of_calls: Vec<Option<(u64, Name)>>,
}

impl Labels {
    pub fn change(&mut self, thread: i64, change: Change) {
        if self.changes == MAX_CHANGES {
            *self = Self::default();
        }
        let changes = self.by_thread.entry(thread).or_default();
        if changes.len() == KEPT_CHANGES {
            changes.pop_front();
        } else {
            self.changes += 1;
        }
        changes.push_back(change);
    }

    /// Events of `thread` were lost. The end of its label may be among them, so that label is void.
    pub fn note_loss(&mut self, thread: i64) {
        if let Some(last) = self.by_thread.get_mut(&thread).and_then(VecDeque::back_mut) {
            last.label = None;
        }
    }

    /// The label of the last change of `thread` that `is_before` something.
    fn after(&self, thread: Option<i64>, is_before: impl Fn(&Change) -> bool) -> Option<Name> {
        let changes = self.by_thread.get(&thread?)?;
        changes[changes.partition_point(is_before).checked_sub(1)?].label
    }

    /// `thread` was in the call with this `id` at `time_ns`.
    #[inline]
    pub fn note_call(&mut self, id: u64, thread: Option<i64>, time_ns: i64) {
        if self.changes > 0
            && Correlation(id).ring().is_none()
            && let Some(label) = self.after(thread, |change| change.time_ns < time_ns)
        {
            self.of_calls.resize(KEPT_CALLS, None);
            self.of_calls[id as usize % KEPT_CALLS] = Some((id, label));
        }
    }

    /// The label of the kernels that `thread` launched with the call that has this `id`.
    pub fn of(&self, id: u64, thread: Option<i64>) -> Option<Name> {
        if Correlation(id).ring().is_some() {
            return self.after(thread, |change| change.sequence < Correlation(id).sequence());
        }
        let (known, label) = (*self.of_calls.get(id as usize % KEPT_CALLS)?)?;
        (known == id).then_some(label)
    }
}

#[cfg(test)]
mod tests {
    use latchprof_run::Names;

    use super::*;

    /// Thread 7 labels what comes after its call 10 at 100 ns, up to its call 12 at 200 ns.
    fn one_label() -> (Labels, Option<Name>) {
        let (mut labels, label) = (Labels::default(), Some(Names::default().intern("axpy")));
        labels.change(7, Change { sequence: 10, time_ns: 100, label });
        labels.change(7, Change { sequence: 12, time_ns: 200, label: None });
        (labels, label)
    }

    #[test]
    fn a_label_holds_for_the_calls_of_its_thread_up_to_its_end() {
        let (labels, label) = one_label();
        let of = |sequence, thread| labels.of(Correlation::new(0, sequence).0, Some(thread));
        assert_eq!([10, 11, 12, 13].map(|sequence| of(sequence, 7)), [None, label, label, None]);
        assert_eq!(of(11, 8), None);
    }

    #[test]
    fn a_runtime_s_own_calls_are_placed_by_time() {
        let (mut labels, label) = one_label();
        for (id, time_ns) in [(1, 50), (2, 150), (3, 250)] {
            labels.note_call(id, Some(7), time_ns);
        }
        assert_eq!([1, 2, 3].map(|id| labels.of(id, Some(7))), [None, label, None]);
    }

    #[test]
    fn a_label_whose_end_may_be_lost_names_nothing() {
        let (mut labels, label) = one_label();
        labels.change(7, Change { sequence: 20, time_ns: 300, label });
        labels.note_loss(7);
        let of = |sequence| labels.of(Correlation::new(0, sequence).0, Some(7));
        assert_eq!([11, 30].map(of), [label, None]);
    }
}
