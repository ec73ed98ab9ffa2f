//! Whether a counted launch had its GPU to itself, by the times of the process's other work.
//!
//! This is asked only where the agent could not hold the other queues back.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashSet;

/// A second's work, at the rate of the quickest programs.
const MAX_REMEMBERED: usize = 1 << 18;

/// A GPU, and a queue on it unless that is not known.
pub type Place = (Option<i64>, Option<i64>);

/// The latest work of one process.
#[derive(Default)]
pub struct RecentWork {
    work: VecDeque<(Place, Range<i64>)>,
    /// The latest end of what has been forgotten.
    forgotten_until_ns: i64,
    /// The queues that have had work with no times.
    untimed: FxHashSet<Place>,
}

impl RecentWork {
    pub fn add(&mut self, place: Place, span_ns: Option<Range<i64>>) {
        let Some(span_ns) = span_ns else {
            self.untimed.extend((self.untimed.len() < MAX_REMEMBERED).then_some(place));
            return;
        };
        self.work.push_back((place, span_ns));
        if self.work.len() > MAX_REMEMBERED
            && let Some((_, oldest)) = self.work.pop_front()
        {
            self.forgotten_until_ns = self.forgotten_until_ns.max(oldest.end);
        }
    }

    /// Whether other work may have run on the GPU within `margin_ns` of a launch.
    pub fn may_overlap(&self, (gpu, queue): Place, span_ns: &Range<i64>, margin_ns: i64) -> bool {
        let is_elsewhere = |&(other_gpu, other_queue): &Place| {
            (other_gpu == gpu || other_gpu.is_none()) && other_queue != queue
        };
        let overlaps = |(place, other): &(Place, Range<i64>)| {
            // Work with no known queue may be the launch's own neighbour, which its bracket keeps out.
            let margin_ns = if place.1.is_some() { margin_ns } else { 0 };
            is_elsewhere(place)
                && other.start < span_ns.end.saturating_add(margin_ns)
                && span_ns.start.saturating_sub(margin_ns) < other.end
        };
        span_ns.start.saturating_sub(margin_ns) < self.forgotten_until_ns
            || self.untimed.iter().any(is_elsewhere)
            || self.work.iter().any(overlaps)
    }
}
