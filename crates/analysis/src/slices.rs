//! Sums over equal slices of time, for a page that has no room for every event.
//!
//! A slice's width is a power of two, and it begins at a multiple of that from the start of the run.
//! So the edges of wider slices are also edges of narrower ones, and between two edges the sums are
//! exactly those of a report on that window.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// No event is spread over more slices, and a run begins with about this many.
const MAX_SLICES: i64 = 4096;
const WIDEST_LOG2: u32 = 62;

/// What the events of one key add up to in one slice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SliceSums {
    /// How many events began before the slice, and reach into it.
    pub entered: u64,
    /// How many events began in the slice.
    pub begun: u64,
    /// The part of their time that is in the slice.
    pub ns: u64,
}

/// The sums of each key in each slice. Slices widen as needed to keep the number of sums bounded.
pub struct Slices<K> {
    width_log2: u32,
    sums: FxHashMap<(i64, K), SliceSums>,
    most: usize,
}

impl<K: Copy + Hash + Ord> Slices<K> {
    /// For a run of about `duration_ns`, with room for `most` sums.
    pub(crate) fn new(duration_ns: u64, most: usize) -> Self {
        let width_log2 = (duration_ns / MAX_SLICES as u64).max(1).ilog2() + 1;
        Self { width_log2, sums: FxHashMap::default(), most }
    }

    /// Adds an event that lasts from `start_ns` to `end_ns`.
    pub(crate) fn add_interval(&mut self, key: K, start_ns: i64, end_ns: i64) {
        let last_ns = end_ns.saturating_sub(1).max(start_ns);
        while (last_ns >> self.width_log2) - (start_ns >> self.width_log2) > MAX_SLICES {
            self.widen();
        }
        let first = start_ns >> self.width_log2;
        for slice in first..=last_ns >> self.width_log2 {
            let from_ns = slice << self.width_log2;
            let to_ns = from_ns.saturating_add(self.width_ns());
            let ns = end_ns.min(to_ns).saturating_sub(start_ns.max(from_ns)).max(0) as u64;
            let is_first = slice == first;
            self.add(
                slice,
                key,
                SliceSums { entered: (!is_first).into(), begun: is_first.into(), ns },
            );
        }
        self.fit();
    }

    /// Adds a sample that stands for `ns`.
    pub(crate) fn add_moment(&mut self, key: K, time_ns: i64, ns: u64) {
        self.add(time_ns >> self.width_log2, key, SliceSums { entered: 0, begun: 1, ns });
        self.fit();
    }

    fn add(&mut self, slice: i64, key: K, more: SliceSums) {
        if self.is_overfull() && self.width_log2 == WIDEST_LOG2 {
            return;
        }
        let sums = self.sums.entry((slice, key)).or_default();
        sums.entered += more.entered;
        sums.begun += more.begun;
        sums.ns = sums.ns.saturating_add(more.ns);
    }

    fn is_overfull(&self) -> bool {
        self.sums.len() > self.most
    }

    fn fit(&mut self) {
        while self.is_overfull() && self.width_log2 < WIDEST_LOG2 {
            self.widen();
        }
    }

    fn widen(&mut self) {
        for ((slice, key), sums) in std::mem::take(&mut self.sums) {
            // What enters the second of a pair has been counted in the first.
            let entered = if slice & 1 == 0 { sums.entered } else { 0 };
            self.add(slice >> 1, key, SliceSums { entered, ..sums });
        }
        self.width_log2 += 1;
    }

    /// How long each slice is.
    pub fn width_ns(&self) -> i64 {
        1 << self.width_log2
    }

    /// Each slice's number with a key's sums, in order. `None` if there were too many keys.
    pub fn rows(&self) -> Option<Vec<(i64, K, SliceSums)>> {
        let mut rows =
            Vec::from_iter(self.sums.iter().map(|(&(slice, key), &sums)| (slice, key, sums)));
        rows.sort_unstable_by_key(|&(slice, key, _)| (slice, key));
        (!self.is_overfull()).then_some(rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn between_any_two_edges_the_sums_are_those_of_the_clipped_events() {
        let events =
            Vec::from_iter((0..500).map(|at| (37 * at - 900, 37 * at - 900 + at * at % 700)));
        let mut slices = Slices::new(20_000, 30);
        events.iter().for_each(|&(start_ns, end_ns)| slices.add_interval((), start_ns, end_ns));
        let (width_ns, rows) = (slices.width_ns(), slices.rows().unwrap());
        assert_eq!(width_ns, 1024);
        for (first, last) in (-1..18).flat_map(|first| (first..18).map(move |last| (first, last))) {
            let window =
                latchprof_run::Window { from_ns: first * width_ns, to_ns: (last + 1) * width_ns };
            let inside = events.iter().filter(|event| window.overlaps(event.0, event.1));
            let clipped =
                inside.map(|event| event.1.min(window.to_ns) - event.0.max(window.from_ns));
            let (mut calls, mut ns) = (0, 0);
            for &(slice, (), sums) in rows.iter().filter(|row| (first..=last).contains(&row.0)) {
                calls += sums.begun + if slice == first { sums.entered } else { 0 };
                ns += sums.ns;
            }
            assert_eq!((calls as usize, ns as i64), (clipped.clone().count(), clipped.sum()));
        }
    }

    #[test]
    fn too_many_keys_give_no_sums() {
        let mut slices = Slices::new(1000, 10);
        (0..100).for_each(|key| slices.add_interval(key, i64::MIN + key, i64::MAX));
        assert_eq!(slices.rows(), None);
    }
}
