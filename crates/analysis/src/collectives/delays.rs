//! The waits of one job's calls, each traced back to the rank with which it began.
//!
//! A rank can be late only because it had to wait itself, as when a delay travels along a chain of
//! neighbours. The blame then goes to the rank that it waited for.

use super::matching::{Matching, Outcome};
use super::record::{Operation, Transport};
use crate::busy::length;

/// So many earlier waits of a late rank are searched for its longest.
const MAX_SEARCHED: usize = 64;

/// The operations of one call or kernel, with their outcomes.
pub struct Call<'a> {
    pub operations: &'a [Operation],
    pub outcomes: &'a [Outcome],
}

impl Call<'_> {
    /// The calls of one record, in order.
    pub fn all<'a>(matching: &'a Matching, record: usize) -> impl Iterator<Item = Call<'a>> {
        let mut rest = &matching.outcomes[record][..];
        let calls = matching.records[record].operations.chunk_by(|_, next| next.continues_call);
        calls.map(move |operations| {
            let outcomes = rest.split_off(..operations.len()).unwrap_or_default();
            Call { operations, outcomes }
        })
    }

    /// With one side unknown, the call may have been waiting for that one.
    pub fn is_matched(&self) -> bool {
        self.outcomes.iter().all(|outcome| outcome.is_matched)
    }

    /// The outcome that decided when the call could end.
    pub fn decisive(&self) -> &Outcome {
        let latest = self.outcomes.iter().max_by_key(|outcome| outcome.awaited.map(|it| it.1));
        latest.unwrap_or(&self.outcomes[0])
    }
}

/// A stretch in which one call waited. Its times are on the common clock.
#[derive(Clone, Copy)]
pub struct Wait {
    /// The record that waited, and its calling place.
    pub record: u32,
    pub place: u32,
    /// The record that it waited for.
    pub awaited: u32,
    /// The number of the wait with which the delay began, which may be this one.
    pub origin: u32,
    pub is_counted: bool,
    /// The last moment at which the two are taken to have been in step.
    pub since_ns: i64,
    pub from_ns: i64,
    pub to_ns: i64,
}

impl Wait {
    pub fn ns(&self) -> u64 {
        length(self.from_ns, self.to_ns)
    }
}

fn add_waits(matching: &Matching, record: usize, waits: &mut Vec<Wait>) {
    let first = waits.len();
    let (from_ns, _) = matching.records[record].recorded_ns;
    let mut ends_by_place = vec![from_ns; matching.records[record].places.len()];
    for call in Call::all(matching, record) {
        let (operation, outcome) = (&call.operations[0], call.decisive());
        let last_end_ns =
            std::mem::replace(&mut ends_by_place[operation.place as usize], operation.end_ns);
        let Some((awaited, to_ns)) = outcome.awaited.filter(|_| call.is_matched()) else {
            continue;
        };
        // A collective of all the members put them in step, and so does each turn of a loop.
        let own_since_ns = if operation.holds_all_together() {
            operation.since_ns
        } else {
            operation.since_ns.max(last_end_ns)
        };
        let [since_ns, from_ns] =
            [own_since_ns, operation.start_ns].map(|ns| matching.clocks.common(record, ns));
        // So did an earlier wait for the same rank, unless it was slight beside this one.
        let mut earlier = waits[first..].iter().rev().take(MAX_SEARCHED);
        let met = earlier.find(|it| it.awaited == awaited && it.ns() >= length(from_ns, to_ns) / 4);
        waits.push(Wait {
            record: record as u32,
            place: operation.place,
            awaited,
            origin: waits.len() as u32,
            is_counted: outcome.is_counted,
            since_ns: met.map_or(since_ns, |it| it.to_ns.max(since_ns)).min(from_ns),
            from_ns,
            to_ns,
        });
    }
}

/// All the waits of `matching`, with those of each record together and in order.
pub fn of(matching: &Matching) -> Vec<Wait> {
    let (mut waits, mut starts) = (Vec::new(), vec![0]);
    for record in 0..matching.ranked {
        add_waits(matching, record, &mut waits);
        starts.push(waits.len());
    }
    // A GPU does other work while one of its kernels waits, so that need not make it late.
    if matching.transport == Transport::Gpu {
        return waits;
    }
    let mut in_order = Vec::from_iter(0..waits.len());
    in_order.sort_by_key(|&number| waits[number].to_ns);
    for number in in_order {
        let wait = waits[number];
        // A record's waits that ended before `to_ns`, each with its part since the two were in step.
        let before = |record: u32, to_ns: i64| {
            let own = &waits[starts[record as usize]..starts[record as usize + 1]];
            let earlier = &own[..own.partition_point(|it| it.from_ns < to_ns)];
            let since =
                earlier.iter().rev().take(MAX_SEARCHED).take_while(|it| it.to_ns > wait.since_ns);
            let ended = since.filter(move |it| it.to_ns <= to_ns);
            ended.map(|it| (length(it.from_ns.max(wait.since_ns), it.to_ns), it.origin))
        };
        let sum =
            |record, to_ns| before(record, to_ns).map(|(ns, _)| ns).fold(0, u64::saturating_add);
        let excess_ns =
            sum(wait.awaited, wait.to_ns).saturating_sub(sum(wait.record, wait.from_ns));
        let longest = before(wait.awaited, wait.to_ns).max();
        if let Some((_, origin)) = longest.filter(|_| excess_ns > wait.ns() / 2) {
            waits[number].origin = origin;
        }
    }
    waits
}
