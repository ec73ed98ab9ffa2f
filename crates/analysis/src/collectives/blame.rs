//! Adding up each calling place's waits and transfers, and saying who caused the waits and how.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use latchprof_run::Names;
use latchprof_run::tables::Pattern;
use latchprof_symbols::demangle;
use rustc_hash::FxHashMap;

use super::delays::{self, Call, Wait};
use super::matching::Matching;
use super::record::{Site, Stage, Transport};
use super::sampling::{self, scramble};
use super::{CollectiveUse, LateRank, WaitsOverTime, over_time};
use crate::busy::length;
use crate::spending::{self, Contrast};
use crate::{Doubt, Excess};

/// A place with more of its time unmatched than this has a doubt.
const MAX_UNMATCHED: f64 = 0.1;
/// A sample whose time scales up to this share of the true total is taken to stand for all of it.
const MIN_REPRESENTED: f64 = 0.8;
/// Causes are looked for at so many places, for so many ranks of each, in so many of their delays.
const MAX_EXPLAINED_PLACES: usize = 256;
const MAX_EXPLAINED_RANKS: usize = 8;
const MAX_CONTRASTS: usize = 256;

/// One wait: the number of its matching, and its own number there.
type WaitId = (u32, u32);

/// What is known of one place over all ranks. Sums over a sample are scaled up.
#[derive(Default)]
struct Sums {
    calls: u64,
    total_ns: u64,
    bytes: Option<u64>,
    room_bytes: u64,
    /// The room of the receives whose messages are known, and the size of those.
    filled: Option<(u128, u128)>,
    /// The time of calls that only start operations, which cannot wait.
    starting_ns: u64,
    matched_ns: Option<f64>,
    moved_bytes: f64,
    moving_ns: f64,
    /// How many calls each one in the sample stands for, and whether it has too few slices for that.
    weight: f64,
    is_thin: bool,
    /// By the rank that is to blame.
    waits: BTreeMap<u32, Vec<WaitId>>,
}

impl Sums {
    fn add_call(&mut self, call: &Call, wait_ns: u64, weight: f64) {
        let mut bytes = Some(0);
        for (operation, outcome) in call.operations.iter().zip(call.outcomes) {
            let is_receive = operation.pattern == Pattern::Receive;
            if let Some((room, sent)) = operation.known_bytes().zip(outcome.sent_bytes) {
                let (all_room, all_sent) = self.filled.get_or_insert_default();
                *all_room += u128::from(room);
                *all_sent += u128::from(sent);
            }
            // A matched probe gives no room, so its size is known only if every message was kept.
            if let (None, Some(sent), 1.0) = (operation.known_bytes(), outcome.sent_bytes, weight) {
                self.bytes = Some(self.bytes.unwrap_or(0).saturating_add(sent));
            }
            let own = if is_receive { outcome.sent_bytes } else { operation.known_bytes() };
            bytes = bytes.zip(own).map(|(sum, own)| own.saturating_add(sum));
        }
        let first = &call.operations[0];
        if first.stage == Stage::Start || !call.is_matched() || !call.decisive().is_counted {
            return;
        }
        *self.matched_ns.get_or_insert(0.0) += weight * first.duration_ns() as f64;
        if let Some(bytes) = bytes {
            // A non-blocking operation may have been moving ever since it was started.
            let posted_ns = call.operations.iter().map(|it| it.posted_ns).min();
            let from_ns = posted_ns.filter(|_| wait_ns == 0).unwrap_or(first.start_ns);
            self.moved_bytes += bytes as f64;
            self.moving_ns += length(from_ns, first.end_ns).saturating_sub(wait_ns) as f64;
        }
    }

    /// What to multiply the scaled sums of a sample by, given the true total.
    fn scale(&self) -> f64 {
        let blocking_ns = self.total_ns.saturating_sub(self.starting_ns) as f64;
        let represented = self.matched_ns.unwrap_or(0.0) / blocking_ns;
        match represented {
            _ if self.weight <= 1.0 => 1.0,
            // The sample has a rare long call, or is tiny, so it can only stand for itself.
            _ if self.is_thin || represented > 1.0 / MIN_REPRESENTED => 1.0 / self.weight,
            MIN_REPRESENTED.. => 1.0 / represented,
            // It has missed some long calls, whose time stays unmatched.
            _ => 1.0,
        }
    }

    /// The sizes of receives are those of their sends, so they are known as far as those are.
    fn all_bytes(&self) -> Option<u64> {
        if self.room_bytes == 0 {
            return self.bytes.or(self.filled.map(|_| 0));
        }
        let (room, sent) = self.filled?;
        let received = (u128::from(self.room_bytes) * sent).checked_div(room)?;
        Some(self.bytes.unwrap_or(0).saturating_add(received as u64))
    }
}

/// The matchings of a run, each with its waits.
struct Jobs<'a> {
    matchings: &'a [Matching<'a>],
    waits: Vec<Vec<Wait>>,
}

impl Jobs<'_> {
    fn get(&self, (job, number): WaitId) -> (&Wait, f64) {
        (&self.waits[job as usize][number as usize], self.matchings[job as usize].weight())
    }

    fn sum_ns(&self, waits: &[WaitId]) -> f64 {
        waits.iter().map(|&id| self.get(id)).map(|(wait, weight)| weight * wait.ns() as f64).sum()
    }

    /// The time in which at least one of `waits` went on.
    fn wall_ns(&self, waits: &mut [WaitId]) -> f64 {
        waits.sort_by_cached_key(|&id| (id.0, self.get(id).0.from_ns));
        let (mut sum_ns, mut reached) = (0.0, (0, i64::MIN));
        for &mut id in waits {
            let (wait, weight) = self.get(id);
            let (_, from_ns) = reached.max((id.0, wait.from_ns));
            sum_ns += weight * length(from_ns, wait.to_ns) as f64;
            reached = reached.max((id.0, wait.to_ns));
        }
        sum_ns
    }

    /// On what the rank behind `waits` spent more time than those who waited for it.
    fn causes(&self, waits: &[WaitId], names: &Names) -> Vec<Excess> {
        // Of all who waited for one arrival, the one who waited longest is compared with it.
        let mut origins = Vec::from_iter(waits.iter().map(|&id| (id.0, self.get(id).0.origin)));
        origins.sort_by_cached_key(|&id| (id.0, self.get(id).0.to_ns, self.get(id).0.from_ns));
        origins.dedup_by_key(|id| (id.0, self.get(*id).0.to_ns));
        // Each delay's chance of being chosen is in proportion to its length.
        let priority = |&id: &WaitId| {
            let chance = (scramble(id.1.into()) >> 11) as f64 / (1_u64 << 53) as f64;
            Reverse((self.get(id).0.ns() as f64 / chance) as u64)
        };
        origins.sort_by_cached_key(priority);
        let least_ns = origins.get(MAX_CONTRASTS).map_or(0.0, |id| priority(id).0 as f64);
        let mut late_ns = 0.0;
        let mut spendings = Vec::new();
        for &id in origins.iter().take(MAX_CONTRASTS) {
            let ((wait, weight), matching) = (self.get(id), &self.matchings[id.0 as usize]);
            let spent = |record: u32| {
                let [from_ns, to_ns] =
                    [wait.since_ns, wait.to_ns].map(|ns| matching.clocks.own(record as usize, ns));
                matching.records[record as usize].activity.between(from_ns, to_ns)
            };
            let weight = weight * (least_ns / wait.ns().max(1) as f64).max(1.0);
            late_ns += weight * wait.ns() as f64;
            spendings.push((spent(wait.awaited), spent(wait.record), weight));
        }
        let contrasts = spendings.iter().map(|(late, other, weight)| Contrast {
            late,
            others: vec![other],
            weight: *weight,
        });
        spending::causes(&Vec::from_iter(contrasts), late_ns, names)
    }
}

fn add_up(jobs: &Jobs) -> FxHashMap<(Site, bool), Sums> {
    let mut places = FxHashMap::<_, Sums>::default();
    for (job, (matching, waits)) in jobs.matchings.iter().zip(&jobs.waits).enumerate() {
        let is_on_gpu = matching.transport == Transport::Gpu;
        let key = |record: usize, place: u32| {
            (matching.records[record].places[place as usize].site, is_on_gpu)
        };
        for (number, record) in matching.records.iter().enumerate() {
            for place in &record.places {
                let sums = places.entry((place.site, is_on_gpu)).or_default();
                sums.calls += place.calls;
                sums.total_ns = sums.total_ns.saturating_add(place.total_ns);
                sums.starting_ns = sums.starting_ns.saturating_add(place.starting_ns);
                sums.room_bytes = sums.room_bytes.saturating_add(place.room_bytes);
                sums.bytes = sums.bytes.into_iter().chain(place.bytes).reduce(u64::saturating_add);
                sums.weight = sums.weight.max(matching.weight());
                sums.is_thin |= sampling::is_thin(matching.level, record.recorded_ns);
            }
            for call in Call::all(matching, number) {
                let start_ns = matching.clocks.common(number, call.operations[0].start_ns);
                let wait_ns = call.decisive().awaited.map_or(0, |(_, ns)| length(start_ns, ns));
                let sums = places.entry(key(number, call.operations[0].place)).or_default();
                sums.add_call(&call, wait_ns, matching.weight());
            }
        }
        for (wait, number) in waits.iter().zip(0..).filter(|(wait, _)| wait.is_counted) {
            let late = matching.records[waits[wait.origin as usize].awaited as usize];
            let sums = places.entry(key(wait.record as usize, wait.place)).or_default();
            sums.waits.entry(late.rank.unwrap_or(0)).or_default().push((job as u32, number));
        }
    }
    places
}

/// The ranks that were late, the latest first. Their times are multiplied by `scale`.
fn late_ranks(sums: &mut Sums, jobs: &Jobs, scale: f64) -> Vec<LateRank> {
    let late = sums.waits.iter_mut().map(|(&rank, waits)| LateRank {
        rank,
        caused_wait_ns: (scale * jobs.sum_ns(waits)).round() as u64,
        gain_ns: (scale * jobs.wall_ns(waits)).round() as u64,
        causes: Vec::new(),
    });
    let mut late = Vec::from_iter(late.filter(|rank| rank.caused_wait_ns > 0));
    late.sort_by_key(|rank| Reverse(rank.caused_wait_ns));
    late
}

fn row(
    (site, is_on_gpu): (Site, bool),
    sums: &mut Sums,
    jobs: &Jobs,
    names: &Names,
) -> CollectiveUse {
    let scale = sums.scale();
    let late = late_ranks(sums, jobs, scale);
    let matched_ns = sums.matched_ns.map(|ns| (scale * ns).round() as u64);
    let matched_ns = matched_ns.into_iter().chain(Some(sums.starting_ns).filter(|&ns| ns > 0));
    let matched_ns = matched_ns.reduce(u64::saturating_add).map(|ns| ns.min(sums.total_ns));
    let caused_ns = late.iter().map(|rank| rank.caused_wait_ns).fold(0, u64::saturating_add);
    let wait_ns = matched_ns.map(|ns| ns.min(caused_ns));
    let mut waits = Vec::from_iter(sums.waits.values().flatten().copied());
    let unmatched_ns = sums.total_ns - matched_ns.unwrap_or(0);
    let is_unsure = unmatched_ns as f64 > MAX_UNMATCHED * sums.total_ns as f64;
    CollectiveUse {
        name: demangle(&names[site.name]).into_owned(),
        function: site.function.map(|function| names[function].into()),
        source: site.file.zip(site.line).map(|(file, line)| format!("{}:{line}", &names[file])),
        is_on_gpu,
        calls: sums.calls,
        bytes: sums.all_bytes(),
        total_ns: sums.total_ns,
        wait_ns,
        transfer_ns: matched_ns.zip(wait_ns).map(|(matched_ns, wait_ns)| matched_ns - wait_ns),
        bytes_per_second: (sums.moved_bytes > 0.0 && sums.moving_ns > 0.0)
            .then(|| 1e9 * sums.moved_bytes / sums.moving_ns),
        gain_ns: wait_ns.map(|_| (scale * jobs.wall_ns(&mut waits)).round() as u64),
        late,
        is_sampled: sums.weight > 1.0,
        doubt: is_unsure.then_some(Doubt::UnmatchedWaits),
    }
}

/// Each place that communicates, with the longest total first, and when the ranks waited.
pub fn places(
    matchings: &[Matching],
    names: &Names,
    taint: Option<Doubt>,
) -> (Vec<CollectiveUse>, Option<WaitsOverTime>) {
    let jobs = Jobs { matchings, waits: matchings.iter().map(delays::of).collect() };
    let each = add_up(&jobs).into_iter();
    let mut rows =
        Vec::from_iter(each.map(|(key, mut sums)| (row(key, &mut sums, &jobs, names), sums)));
    rows.sort_by_cached_key(|(row, _)| {
        (Reverse(row.total_ns), row.name.clone(), row.source.clone(), row.function.clone())
    });
    for (row, sums) in rows.iter_mut().take(MAX_EXPLAINED_PLACES) {
        for late in row.late.iter_mut().take(MAX_EXPLAINED_RANKS) {
            late.causes = jobs.causes(&sums.waits[&late.rank], names);
        }
    }
    let rows = rows.into_iter().map(|(row, _)| CollectiveUse { doubt: taint.or(row.doubt), ..row });
    (rows.collect(), over_time::of(matchings, &jobs.waits))
}
