//! Deciding when a flight recorder's segments and parts have grown too old to keep.

use std::collections::VecDeque;

use latchprof_run::{Error, PartInfo, Segment};

use super::Flight;
use crate::clock::nanoseconds;

/// A row may be written this long after its stack was.
const ROW_DELAY_NS: i64 = 1_000_000_000;

/// Work on a part's files. It has to be done in order, and after the segments that it names are sealed.
pub enum Chore {
    Seal(Segment),
    RemoveThrough(Segment),
    StartPartAt(Segment, i64),
    RemovePart(Segment),
}

impl Chore {
    pub fn run(&self) -> Result<(), Error> {
        match self {
            Self::Seal(segment) => segment.seal(),
            Self::RemoveThrough(segment) => segment.remove_through(),
            Self::StartPartAt(segment, from_ns) => segment.start_part_at(*from_ns),
            Self::RemovePart(segment) => segment.remove_part(),
        }
    }
}

/// A part's counts of what it lost.
#[derive(Clone, Copy, Default)]
struct Losses {
    events: u64,
    samples: u64,
    over_limits: u64,
}

struct Ended {
    segment: Segment,
    time_ns: i64,
    /// What was lost while it was written.
    losses: Losses,
}

/// The segments that one part still has, oldest first.
#[derive(Default)]
pub struct History(VecDeque<Ended>);

impl History {
    /// Notes that `segment` has ended, when its part was as `info` says.
    pub fn add(&mut self, segment: Segment, info: &PartInfo) {
        let since = |all: u64, earlier: fn(&Losses) -> u64| {
            all.saturating_sub(self.0.iter().map(|ended| earlier(&ended.losses)).sum())
        };
        let losses = Losses {
            events: since(info.lost_events, |losses| losses.events),
            samples: since(info.lost_samples.unwrap_or(0), |losses| losses.samples),
            over_limits: since(info.lost_over_limits, |losses| losses.over_limits),
        };
        self.0.push_back(Ended { segment, time_ns: info.end_ns, losses });
    }

    /// Moves the start of a part that is being written, and returns what can then be removed.
    pub fn roll(&mut self, flight: &Flight, now_ns: i64, info: &mut PartInfo) -> Option<Chore> {
        let from_ns = now_ns.saturating_sub(nanoseconds(flight.last));
        info.drop_before(from_ns);
        for ended in self.0.iter_mut().take_while(|ended| ended.time_ns < from_ns) {
            let Losses { events, samples, over_limits } = std::mem::take(&mut ended.losses);
            info.lost_events = info.lost_events.saturating_sub(events);
            info.lost_samples = info.lost_samples.map(|all| all.saturating_sub(samples));
            info.lost_over_limits = info.lost_over_limits.saturating_sub(over_limits);
        }
        let needed_from_ns = from_ns.saturating_sub(flight.segment_ns() + ROW_DELAY_NS);
        let old = self.0.partition_point(|ended| ended.time_ns < needed_from_ns);
        self.0.drain(..old).next_back().map(|ended| Chore::RemoveThrough(ended.segment))
    }

    /// What brings a complete part up to date, if the run is to begin at `from_ns`.
    pub fn roll_complete(&self, from_ns: i64, start_ns: i64) -> Option<Chore> {
        let Ended { segment, time_ns, .. } = self.0.back()?;
        if *time_ns <= from_ns {
            return Some(Chore::RemovePart(segment.clone()));
        }
        (start_ns < from_ns).then(|| Chore::StartPartAt(segment.clone(), from_ns))
    }
}
