//! Fitting one track's events into a number of stretches, without losing their count or time.

use latchprof_run::Name;

use super::Stretch;

#[derive(Clone, Copy)]
struct Slice {
    count: u64,
    total_ns: u64,
    longest: (u64, Name),
}

pub struct Thinner {
    /// Shorter events are merged.
    slice_ns: u64,
    slices: Vec<Option<Slice>>,
    whole: Vec<Stretch>,
    most_whole: usize,
}

impl Thinner {
    /// For `events` that begin within `duration_ns`.
    pub fn new(events: usize, share: usize, duration_ns: u64) -> Self {
        if events <= share {
            return Self { slice_ns: 0, slices: Vec::new(), whole: Vec::new(), most_whole: events };
        }
        let slices = (share / 2).max(1);
        let slice_ns = duration_ns / slices as u64 + 1;
        Self { slice_ns, slices: vec![None; slices], whole: Vec::new(), most_whole: share }
    }

    /// Returns the event's stretch, if it stays whole.
    #[inline]
    pub fn add(&mut self, start_ns: u64, duration_ns: u64, name: Name) -> Option<&mut Stretch> {
        if duration_ns >= self.slice_ns && self.whole.len() < self.most_whole {
            return Some(self.whole.push_mut(Stretch {
                start_ns,
                duration_ns,
                name,
                ..Stretch::default()
            }));
        }
        let place = start_ns.checked_div(self.slice_ns);
        if let Some(slice) = place.and_then(|place| self.slices.get_mut(place as usize)) {
            let slice = slice.get_or_insert(Slice { count: 0, total_ns: 0, longest: (0, name) });
            (slice.count, slice.total_ns) =
                (slice.count + 1, slice.total_ns.saturating_add(duration_ns));
            if duration_ns > slice.longest.0 {
                slice.longest = (duration_ns, name);
            }
        }
        None
    }

    pub fn finish(self) -> Vec<Stretch> {
        let mut all = self.whole;
        all.extend(self.slices.into_iter().zip(0..).filter_map(|(slice, place): (_, u64)| {
            let Slice { count, total_ns, longest: (_, name) } = slice?;
            let (start_ns, merged) = (place * self.slice_ns, Some((count, total_ns)));
            Some(Stretch {
                start_ns,
                duration_ns: self.slice_ns,
                name,
                merged,
                ..Stretch::default()
            })
        }));
        all.sort_by_key(|stretch| (stretch.start_ns, std::cmp::Reverse(stretch.duration_ns)));
        all
    }
}

#[cfg(test)]
mod tests {
    use latchprof_run::Names;

    use super::*;

    #[test]
    fn a_long_event_stays_whole_and_the_short_ones_keep_their_count_and_time() {
        let (mut thinner, name) = (Thinner::new(1001, 20, 10_000), Names::default().intern("k"));
        (0..1000).for_each(|at| _ = thinner.add(at * 10, 3, name));
        thinner.add(17, 5000, name);
        let (whole, merged): (Vec<_>, Vec<_>) =
            thinner.finish().into_iter().partition(|slice| slice.merged.is_none());
        assert_eq!(
            whole,
            [Stretch { start_ns: 17, duration_ns: 5000, name, ..Stretch::default() }]
        );
        let sums =
            merged.iter().flat_map(|slice| slice.merged).reduce(|a, b| (a.0 + b.0, a.1 + b.1));
        assert_eq!((merged.len(), sums), (10, Some((1000, 3000))));
    }
}
