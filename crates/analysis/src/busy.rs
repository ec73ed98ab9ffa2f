//! When one GPU had work, and when it had none.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use latchprof_run::Table;
use latchprof_run::tables::CopyDirection;
use latchprof_symbols::is_collective;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// A thread of one of a host's parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Launcher {
    pub part: u32,
    /// 0 if it is not known.
    pub thread: u32,
}

impl Launcher {
    pub fn new(part: usize, thread: Option<i64>) -> Self {
        Self { part: part as u32, thread: thread.unwrap_or(0) as u32 }
    }
}

/// Stands for a missing correlation id, in half the room of an `Option`. It sorts last.
pub const NO_LAUNCH: i64 = i64::MAX;

/// What a GPU is busy with. Where several run at once, the time goes to the first of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WorkKind {
    Compute,
    Communication,
    Copy,
}

impl WorkKind {
    /// In the order of their numbers.
    pub const ALL: [Self; 3] = [Self::Compute, Self::Communication, Self::Copy];

    /// TraceLens counts a memset as compute, and these figures are meant to be comparable with its.
    pub fn of(table: Table, name: &str) -> Self {
        match table {
            Table::Kernels if is_collective(name) => Self::Communication,
            Table::Copies if CopyDirection::named(name) != CopyDirection::Fill => Self::Copy,
            _ => Self::Compute,
        }
    }
}

/// A GPU's busy time, in three parts that add up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BusySplit {
    /// With a memset or a kernel running, other than one that communicates.
    pub compute_ns: u64,
    /// With a communication kernel running, and no compute to hide it.
    pub exposed_communication_ns: u64,
    /// With only copies running.
    pub exposed_copy_ns: u64,
}

impl BusySplit {
    pub(crate) fn add(&mut self, other: Self) {
        self.compute_ns = self.compute_ns.saturating_add(other.compute_ns);
        self.exposed_communication_ns =
            self.exposed_communication_ns.saturating_add(other.exposed_communication_ns);
        self.exposed_copy_ns = self.exposed_copy_ns.saturating_add(other.exposed_copy_ns);
    }
}

/// The time that some spans cover, given in the order of their starts.
struct Coverage {
    ns: u64,
    reached_ns: i64,
}

impl Coverage {
    #[inline]
    fn add(&mut self, start_ns: i64, end_ns: i64) {
        self.ns = self.ns.saturating_add(length(start_ns.max(self.reached_ns), end_ns));
        self.reached_ns = self.reached_ns.max(end_ns);
    }
}

/// A kernel or a copy, or the idle time that one ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start_ns: i64,
    pub end_ns: i64,
    pub launcher: Launcher,
    /// The correlation id of the call that launched the work, or [`NO_LAUNCH`].
    pub launch: i64,
}

/// Takes work in any order, and turns it into idle spans as far as no earlier work can come.
pub struct Timeline {
    /// Lists of work, which are merged rather than joined and sorted: each is nearly in order.
    waiting: Vec<(WorkKind, Vec<Span>)>,
    compute: Coverage,
    compute_or_communication: Coverage,
    pub busy_ns: u64,
    pub idle_ns: u64,
    /// The idle time before the first work.
    pub lead_ns: u64,
    /// Up to where all is settled.
    reached_ns: Option<i64>,
    last_launcher: Option<Launcher>,
}

impl Timeline {
    /// Without a `start_ns`, the time before the first work is left out.
    pub fn starting_at(start_ns: Option<i64>) -> Self {
        let nothing = || Coverage { ns: 0, reached_ns: start_ns.unwrap_or(i64::MIN) };
        Self {
            waiting: Vec::new(),
            compute: nothing(),
            compute_or_communication: nothing(),
            busy_ns: 0,
            idle_ns: 0,
            lead_ns: 0,
            reached_ns: start_ns,
            last_launcher: None,
        }
    }

    pub fn add(&mut self, kind: WorkKind, work: Vec<Span>) {
        self.waiting.push((kind, work));
    }

    /// Of the work that is settled.
    pub fn split(&self) -> BusySplit {
        let (compute_ns, kernels_ns) = (self.compute.ns, self.compute_or_communication.ns);
        BusySplit {
            compute_ns,
            exposed_communication_ns: kernels_ns.saturating_sub(compute_ns),
            exposed_copy_ns: self.busy_ns.saturating_sub(kernels_ns),
        }
    }

    /// Settles the work that starts before `horizon_ns`, and gives `each` the idle spans that it
    /// ends, in order.
    pub fn settle(&mut self, horizon_ns: i64, mut each: impl FnMut(Span)) {
        let mut lists = std::mem::take(&mut self.waiting);
        lists.par_iter_mut().for_each(|(_, list)| sort_by_start(list));
        let mut rests: Vec<_> = lists.iter().map(|(_, list)| list.as_slice()).collect();
        let head = |rest: &[Span], index: usize| {
            let first = rest.first().filter(|span| span.start_ns < horizon_ns)?;
            Some(Reverse((first.start_ns, index)))
        };
        let mut heads: BinaryHeap<_> =
            rests.iter().enumerate().filter_map(|(index, rest)| head(rest, index)).collect();
        while let Some(Reverse((_, index))) = heads.pop() {
            // One list goes on until another has earlier work. Of equal starts, the first list's comes first.
            let last_ns = heads.peek().map_or(horizon_ns - 1, |&Reverse((start_ns, other))| {
                start_ns - i64::from(other < index)
            });
            let (kind, mut rest) = (lists[index].0, rests[index]);
            while let Some((&work, later)) = rest.split_first()
                && work.start_ns <= last_ns
            {
                if let Some(idle) = self.pass(kind, work) {
                    each(idle);
                }
                rest = later;
            }
            rests[index] = rest;
            heads.extend(head(rest, index));
        }
        let unsettled = lists.iter().zip(rests).filter(|(_, rest)| !rest.is_empty());
        self.waiting.extend(unsettled.map(|((kind, _), rest)| (*kind, rest.into())));
    }

    /// Counts the next work, and returns the idle span before it.
    #[inline(always)]
    fn pass(&mut self, kind: WorkKind, work: Span) -> Option<Span> {
        let Span { start_ns, end_ns, launcher, .. } = work;
        if kind == WorkKind::Compute {
            self.compute.add(start_ns, end_ns);
        }
        if kind != WorkKind::Copy {
            self.compute_or_communication.add(start_ns, end_ns);
        }
        let reached_ns = self.reached_ns.unwrap_or(start_ns);
        self.busy_ns = self.busy_ns.saturating_add(length(start_ns.max(reached_ns), end_ns));
        self.idle_ns = self.idle_ns.saturating_add(length(reached_ns, start_ns));
        if self.last_launcher.is_none() {
            self.lead_ns = self.idle_ns;
        }
        (self.reached_ns, self.last_launcher) = (Some(reached_ns.max(end_ns)), Some(launcher));
        (reached_ns < start_ns).then_some(Span { start_ns: reached_ns, end_ns: start_ns, ..work })
    }

    /// The idle span after the last work, which is put down to the thread that launched that.
    pub fn end_at(&mut self, end_ns: i64) -> Option<Span> {
        let (start_ns, launcher) = (self.reached_ns?, self.last_launcher?);
        let span = Span { start_ns, end_ns, launcher, launch: NO_LAUNCH };
        self.idle_ns = self.idle_ns.saturating_add(length(span.start_ns, end_ns));
        (span.start_ns < end_ns).then_some(span)
    }
}

/// Work is stored in order but for short stretches, so only each of those is sorted.
fn sort_by_start(spans: &mut [Span]) {
    if spans.is_sorted_by_key(|span| span.start_ns) {
        return;
    }
    // Each stretch's first place and latest start. None has a start before those of an earlier one.
    let mut stretches = Vec::<(usize, i64)>::new();
    for (place, &Span { start_ns, .. }) in spans.iter().enumerate() {
        let mut own = (place, start_ns);
        while let Some((first, latest_ns)) =
            stretches.pop_if(|(_, latest_ns)| *latest_ns > start_ns)
        {
            own = (first, latest_ns.max(own.1));
        }
        stretches.push(own);
    }
    let mut end = spans.len();
    for &(first, _) in stretches.iter().rev() {
        spans[first..end].sort_by_key(|span| span.start_ns);
        end = first;
    }
}

/// 0 if the end is not after the start.
#[inline]
pub fn length(start_ns: i64, end_ns: i64) -> u64 {
    end_ns.saturating_sub(start_ns).max(0) as u64
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn idle_time_is_each_nanosecond_that_no_work_covers(
            work in prop::collection::vec((0..200_i64, 0..20_i64), 1..30),
            horizon in 0..200_i64,
        ) {
            let spans = work.iter().map(|&(start_ns, ns)| Span { start_ns, end_ns: start_ns + ns, launcher: Launcher::new(0, None), launch: NO_LAUNCH });
            let (early, late): (Vec<_>, Vec<_>) = spans.clone().partition(|span| span.start_ns < horizon + 9);
            let mut timeline = Timeline::starting_at(Some(0));
            let mut idle = Vec::new();
            early.chunks(7).for_each(|list| timeline.add(WorkKind::Compute, list.into()));
            timeline.settle(horizon, |span| idle.push(span));
            timeline.add(WorkKind::Copy, late);
            timeline.settle(i64::MAX, |span| idle.push(span));
            idle.extend(timeline.end_at(250));

            let uncovered: Vec<_> = (0..250).filter(|ns| !spans.clone().any(|span| (span.start_ns..span.end_ns).contains(ns))).collect();
            prop_assert_eq!((timeline.idle_ns, timeline.busy_ns), (uncovered.len() as u64, 250 - uncovered.len() as u64));
            prop_assert_eq!(idle.iter().flat_map(|span| span.start_ns..span.end_ns).collect::<Vec<_>>(), uncovered);
        }

        #[test]
        fn each_busy_nanosecond_goes_to_the_first_kind_that_covers_it(
            work in prop::collection::vec((0..200_i64, 0..40_i64, 0..3_usize), 1..30),
        ) {
            let mut timeline = Timeline::starting_at(None);
            for &(start_ns, ns, kind) in &work {
                let span = Span { start_ns, end_ns: start_ns + ns, launcher: Launcher::new(0, None), launch: NO_LAUNCH };
                timeline.add(WorkKind::ALL[kind], vec![span]);
            }
            timeline.settle(i64::MAX, |_| {});

            let mut expected = [0; 3];
            for moment in 0..250 {
                let running = work.iter().filter(|(start_ns, ns, _)| (*start_ns..start_ns + ns).contains(&moment));
                running.map(|&(.., kind)| kind).min().into_iter().for_each(|kind| expected[kind] += 1);
            }
            let split = timeline.split();
            prop_assert_eq!([split.compute_ns, split.exposed_communication_ns, split.exposed_copy_ns], expected);
        }
    }
}
