//! Pairing each rank's k-th collective of a name with the other ranks'.
//!
//! No rank leaves a collective before the last has entered, so the rank with the shortest came last,
//! and the rest of the others' time was waiting. That needs no common clock. But it holds only if
//! they are one collective of all the ranks, which is checked by the counts and by the times.

use latchprof_run::Origin;

use super::waits::{Arrival, Transport, Waits};

/// The share of collectives whose times must fit for the pairing to be believed.
const MIN_FITTING: f64 = 0.9;
/// Two hosts' clocks are taken to run apart by this much at most.
const MAX_DRIFT: f64 = 1e-3;

/// One collective, over all ranks. The lists are in the order of the ranks.
pub struct Collective<'a> {
    pub arrivals: Vec<&'a Arrival>,
    /// How long each rank waited in it for the last, and in other calls since the one before.
    pub waits_ns: Vec<f64>,
    /// How many collectives it stands for, if only a sample was kept.
    pub weight: f64,
    /// How far into the run it came, from 0 to 1.
    pub progress: f64,
}

impl Collective<'_> {
    pub fn mean_wait_ns(&self) -> f64 {
        super::mean(self.waits_ns.iter().copied())
    }

    pub fn last_to_arrive(&self) -> &Arrival {
        let arrivals = self.arrivals.iter().zip(&self.waits_ns);
        arrivals.min_by(|a, b| a.1.total_cmp(b.1)).map_or(self.arrivals[0], |(arrival, _)| arrival)
    }
}

fn extremes(values: impl Iterator<Item = i64>) -> (i64, i64) {
    values.fold((i64::MAX, i64::MIN), |(least, most), value| (least.min(value), most.max(value)))
}

fn range(values: impl Iterator<Item = i64>) -> f64 {
    let (least, most) = extremes(values);
    most.saturating_sub(least) as f64
}

/// One collective's times on each rank's system clock.
struct Times {
    starts: Vec<i64>,
    ends: Vec<i64>,
    shortest_ns: f64,
    longest_ns: f64,
}

impl Times {
    fn of(arrivals: &[&Arrival], offsets: &[i64]) -> Self {
        let on_clock = |time: fn(&Arrival) -> i64| {
            let each = arrivals.iter().zip(offsets);
            each.map(|(arrival, &offset)| time(arrival).saturating_add(offset)).collect()
        };
        let (shortest, longest) =
            extremes(arrivals.iter().map(|arrival| arrival.duration_ns() as i64));
        Self {
            starts: on_clock(|arrival| arrival.start_ns),
            ends: on_clock(|arrival| arrival.end_ns),
            shortest_ns: shortest as f64,
            longest_ns: longest as f64,
        }
    }

    fn last_start_ns(&self) -> i64 {
        extremes(self.starts.iter().copied()).1
    }

    fn end_range_ns(&self) -> f64 {
        range(self.ends.iter().copied())
    }

    /// Whether it can be one collective, if the ranks' clocks agree.
    fn fits_one_clock(&self, transport: Transport) -> bool {
        let overlaps = self.last_start_ns() <= extremes(self.ends.iter().copied()).0;
        // A process may have to wait for a core before it can leave, but a kernel does not.
        let ends_together = self.end_range_ns() <= self.shortest_ns + self.longest_ns / 100.0;
        overlaps && (ends_together || transport == Transport::Mpi)
    }

    /// Whether it ended about as long after `earlier` on every rank, whatever their clocks.
    fn keeps_step_with(&self, earlier: &Self) -> bool {
        let steps =
            self.ends.iter().zip(&earlier.ends).map(|(end, before)| end.saturating_sub(*before));
        let drift_ns = MAX_DRIFT * self.ends[0].abs_diff(earlier.ends[0]) as f64;
        let slack = |times: &Self| times.shortest_ns + times.longest_ns / 10.0;
        range(steps) <= slack(self) + slack(earlier) + drift_ns
    }
}

/// Whether the ranks' clocks may differ by as much as the ends of their collectives do.
fn clocks_may_differ(ranks: &[&Waits], offsets: &[i64], times: &[Times]) -> bool {
    let host = &ranks[0].host;
    let is_one_host = !host.is_empty() && ranks.iter().all(|waits| waits.host == *host);
    // After an attach, equal counts can come from windows that are a collective apart.
    let began_late =
        |waits: &&Waits| matches!(waits.origin, Origin::Attach | Origin::DelayedLaunch);
    // Recordings that seem to begin together were not timed by clocks that are far apart.
    let beginnings = ranks
        .iter()
        .zip(offsets)
        .map(|(waits, &offset)| waits.recorded_from_ns.saturating_add(offset));
    let began_together =
        range(beginnings) < super::mean(times.iter().map(Times::end_range_ns)) / 4.0;
    !is_one_host && !ranks.iter().any(began_late) && !began_together
}

/// The collectives of one repeat, or `None` if the ranks' do not pair up.
pub fn pair<'a>(ranks: &[&'a Waits]) -> Option<Vec<Collective<'a>>> {
    let first = ranks[0];
    if ranks
        .iter()
        .any(|waits| waits.counts != first.counts || waits.arrivals.len() != first.arrivals.len())
    {
        return None;
    }
    let mut paired: Vec<Vec<&Arrival>> = vec![Vec::new(); first.arrivals.len()];
    for waits in ranks {
        let mut arrivals: Vec<_> = waits.arrivals.iter().collect();
        arrivals.sort_by_key(|arrival| (arrival.name, arrival.ordinal));
        paired.iter_mut().zip(arrivals).for_each(|(collective, arrival)| collective.push(arrival));
    }
    paired.sort_by_key(|arrivals| arrivals[0].end_ns);

    // A host's processes share one clock, but each measured its offset apart.
    let is_one_host = ranks.iter().all(|waits| waits.host == first.host);
    let offsets: Vec<_> =
        ranks.iter().map(|waits| if is_one_host { 0 } else { waits.clock_offset_ns }).collect();
    let times: Vec<_> = paired.iter().map(|arrivals| Times::of(arrivals, &offsets)).collect();
    let is_mostly = |fits: &[bool]| {
        fits.iter().filter(|&&fits| fits).count() as f64 >= MIN_FITTING * fits.len() as f64
    };
    let mut fits: Vec<_> =
        times.iter().map(|times| times.fits_one_clock(first.transport)).collect();
    let has_one_clock = is_mostly(&fits);
    if !has_one_clock {
        let in_step = times.windows(2).map(|pair| pair[1].keeps_step_with(&pair[0]));
        fits = [true].into_iter().chain(in_step).collect();
        if times.len() < 2 || !is_mostly(&fits) || !clocks_may_differ(ranks, &offsets, &times) {
            return None;
        }
    }

    let (kept, weight) = (paired.len(), first.collectives() as f64 / paired.len() as f64);
    let mut collectives = Vec::new();
    for (place, (arrivals, times)) in paired.into_iter().zip(times).enumerate() {
        let last_start_ns = times.last_start_ns();
        let wait = |(arrival, &start_ns): (&&Arrival, &i64)| {
            let mut ns = arrival.duration_ns() as f64 - times.shortest_ns;
            if has_one_clock {
                // Time after the last rank came was spent on the transfer, or without a core.
                ns = ns.min(last_start_ns.saturating_sub(start_ns) as f64);
            }
            ns + arrival.other_waits_ns as f64
        };
        if fits[place] {
            let waits_ns = arrivals.iter().zip(&times.starts).map(wait).collect();
            collectives.push(Collective {
                arrivals,
                waits_ns,
                weight,
                progress: place as f64 / kept as f64,
            });
        }
    }
    Some(collectives)
}
