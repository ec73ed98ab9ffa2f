//! Markers as regions. They get no ids, which are the region journal's, and so nest by their times.

use latchprof_run::Name;
use latchprof_run::tables::Region;
use latchprof_wire::Marker;
use rustc_hash::FxHashMap;

/// A limit on what the target can make the recorder hold.
const MAX_OPEN: usize = 1 << 20;

#[derive(Clone, Copy)]
struct Open {
    name: Name,
    start_ns: i64,
    thread: Option<i64>,
}

impl Open {
    fn until(self, end_ns: i64) -> Region {
        let Self { name, start_ns, thread } = self;
        let duration_ns = end_ns.saturating_sub(start_ns).max(0);
        Region { name, start_ns: Some(start_ns), duration_ns, thread, ..Default::default() }
    }
}

#[derive(Default)]
struct Nested {
    open: Vec<(u32, Open)>,
    latest_ns: i64,
}

#[derive(Default)]
pub struct Ranges {
    by_ring: FxHashMap<usize, Nested>,
    pushed: usize,
    started: FxHashMap<u64, Open>,
    /// A stop may be read before its start, which is on another ring. It waits for one more pass.
    early_stops: [FxHashMap<u64, i64>; 2],
    /// Those that could not be kept, or had no name.
    pub dropped: u64,
}

impl Ranges {
    pub fn change_thread(&mut self, ring: usize) {
        self.pushed -= self.by_ring.remove(&ring).map_or(0, |nested| nested.open.len());
    }

    pub fn end_pass(&mut self) {
        self.early_stops.swap(0, 1);
        self.early_stops[0].clear();
    }

    pub fn open(&self) -> usize {
        self.pushed + self.started.len()
    }

    /// Returns the region that `marker` completes.
    pub fn take(
        &mut self,
        marker: Marker,
        (ring, thread): (usize, Option<i64>),
        time_ns: i64,
        names: &FxHashMap<u64, Name>,
    ) -> Option<Region> {
        let has_room = self.open() < MAX_OPEN;
        let nested = self.by_ring.entry(ring).or_default();
        // The clocks' relation is measured again and again, which must not change an order.
        let time_ns = time_ns.max(nested.latest_ns.saturating_add(1));
        nested.latest_ns = time_ns;
        let mut begin = |name_key| {
            let name = names.get(&name_key).filter(|_| has_room);
            self.dropped += u64::from(name.is_none());
            Some(Open { name: *name?, start_ns: time_ns, thread })
        };
        let mut leave = |depth| {
            let kept = nested.open.partition_point(|&(outer, _)| outer < depth);
            self.pushed -= nested.open.len() - kept;
            nested.open.drain(kept..).next().filter(|&(opened_at, _)| opened_at == depth)
        };
        match marker {
            Marker::Mark { name_key } => Some(begin(name_key)?.until(time_ns)),
            Marker::Label { .. } => None,
            Marker::Push { depth, name_key } => {
                leave(depth);
                nested.open.push((depth, begin(name_key)?));
                self.pushed += 1;
                None
            }
            Marker::Pop { depth } => Some(leave(depth)?.1.until(time_ns)),
            Marker::Start { id, name_key } => {
                let open = begin(name_key)?;
                if let Some(stop_ns) =
                    self.early_stops.iter_mut().find_map(|stops| stops.remove(&id))
                {
                    return Some(open.until(stop_ns));
                }
                self.started.insert(id, open);
                None
            }
            Marker::Stop { id } => {
                let open = self.started.remove(&id);
                if open.is_none() && self.early_stops[0].len() < MAX_OPEN {
                    self.early_stops[0].insert(id, time_ns);
                }
                Some(open?.until(time_ns))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use latchprof_run::Names;

    use super::*;

    /// The start and duration of each region. Each marker has its ring and its time, and is read in a
    /// pass of its own.
    fn regions(markers: &[(usize, i64, Marker)]) -> Vec<(i64, i64)> {
        let names = FxHashMap::from_iter([(1, Names::default().intern("range"))]);
        let mut ranges = Ranges::default();
        let take = |&(ring, time_ns, marker)| {
            ranges.end_pass();
            let region = ranges.take(marker, (ring, None), time_ns, &names)?;
            Some((region.start_ns?, region.duration_ns))
        };
        markers.iter().filter_map(take).collect()
    }

    #[test]
    fn a_range_whose_pop_was_lost_does_not_take_that_of_the_one_around_it() {
        let push = |depth| Marker::Push { depth, name_key: 1 };
        let markers = [(0, 10, push(0)), (0, 20, push(1)), (0, 50, Marker::Pop { depth: 0 })];
        assert_eq!(regions(&markers), [(10, 40)]);
    }

    #[test]
    fn a_stop_waits_one_pass_for_a_start_on_another_ring() {
        let (start, stop) = (Marker::Start { id: 7, name_key: 1 }, Marker::Stop { id: 7 });
        assert_eq!(regions(&[(1, 30, stop), (0, 10, start)]), [(10, 20)]);
        assert_eq!(regions(&[(1, 30, stop), (1, 31, Marker::Stop { id: 8 }), (0, 40, start)]), []);
    }
}
