//! The waits of one job's calls, each traced back to the rank with which it began.
//!
//! A rank can be late only because it had to wait itself, as when a delay travels along a chain of
//! neighbours. The blame then goes to the rank that it waited for.

use super::matching::{Matching, Outcome};
use super::record::{Operation, Transport};
use crate::busy::length;

/// How many earlier waits of a late rank are searched for its longest.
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
        waits.push(Wait {
            record: record as u32,
            place: operation.place,
            awaited,
            origin: waits.len() as u32,
            is_counted: outcome.is_counted,
            since_ns: since_ns.min(from_ns),
            from_ns,
            to_ns,
        });
    }
}

/// The latest of one record's `waits` that ended after `from_ns`, and by `to_ns`.
fn ended(waits: &[Wait], from_ns: i64, to_ns: i64) -> impl Iterator<Item = &Wait> {
    let earlier = &waits[..waits.partition_point(|it| it.from_ns < to_ns)];
    let latest = earlier.iter().rev().take(MAX_SEARCHED).take_while(move |it| it.to_ns > from_ns);
    latest.filter(move |it| it.to_ns <= to_ns)
}

/// The origin of `wait`, if half of it is explained by the late rank's having waited longer itself.
/// `own` are all the waits of the rank that waited, and `theirs` those of the late one.
fn passed_on(wait: &Wait, own: &[Wait], theirs: &[Wait]) -> Option<u32> {
    let part_ns = |other: &Wait| length(other.from_ns.max(wait.since_ns), other.to_ns);
    let sum_ns =
        |waits, to_ns| ended(waits, wait.since_ns, to_ns).map(part_ns).fold(0, u64::saturating_add);
    let excess_ns = sum_ns(theirs, wait.to_ns).saturating_sub(sum_ns(own, wait.from_ns));
    let longest = ended(theirs, wait.since_ns, wait.to_ns).max_by_key(|other| part_ns(other))?;
    (excess_ns > wait.ns() / 2).then_some(longest.origin)
}

/// All the waits of `matching`, with those of each record together and in order.
pub fn of(matching: &Matching) -> Vec<Wait> {
    let (mut waits, mut starts) = (Vec::new(), vec![0]);
    for record in 0..matching.ranked {
        add_waits(matching, record, &mut waits);
        starts.push(waits.len());
    }
    let mut in_order = Vec::from_iter(0..waits.len());
    in_order.sort_by_key(|&number| waits[number].to_ns);
    for number in in_order {
        let of = |record: u32| &waits[starts[record as usize]..starts[record as usize + 1]];
        let mut wait = waits[number];
        let (own, theirs) = (of(wait.record), of(wait.awaited));
        // A wait of either for the other put the two in step, unless it was slight beside this one.
        let earlier =
            ended(own, wait.since_ns, wait.from_ns).filter(|it| it.awaited == wait.awaited);
        let mutual =
            ended(theirs, wait.since_ns, wait.from_ns).filter(|it| it.awaited == wait.record);
        let meetings = earlier.chain(mutual).filter(|it| it.ns() >= wait.ns() / 4);
        wait.since_ns = meetings.map(|it| it.to_ns).fold(wait.since_ns, i64::max);
        // A GPU does other work while one of its kernels waits, so that need not make it late.
        if matching.transport == Transport::Host {
            let origin = passed_on(&wait, own, theirs);
            let is_another = |&origin: &u32| waits[origin as usize].awaited != wait.record;
            wait.origin = origin.filter(is_another).unwrap_or(wait.origin);
        }
        waits[number] = wait;
    }
    waits
}
