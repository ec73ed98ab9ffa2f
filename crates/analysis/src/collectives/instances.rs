//! Joining the members' operations into collectives, and finding whom each member waited for.

use std::cmp::Reverse;

use latchprof_run::tables::Pattern;

use super::alignment::{self, MIN_FITTING, Side};
use super::matching::{ByStream, Matching, Outcome};
use super::record::{Group, Operation, Route, Stage, Transport};

/// One collective that held all the job's recorded ranks together.
pub struct Instance<'a> {
    /// Its place among the collectives of its group, as the first rank counts them.
    pub ordinal: u32,
    /// In the order of the ranks.
    pub operations: Vec<&'a Operation>,
    /// When the last rank came, on the common clock.
    pub last_start_ns: i64,
}

/// The members of one group, with their collectives paired.
struct Paired<'a> {
    /// The members' records.
    records: Vec<usize>,
    /// For each collective that all members have, each one's operation.
    collectives: Vec<Vec<&'a Operation>>,
    /// Whether no member is missing, so that the last of these to come was the last of all.
    is_complete: bool,
    /// Whether the times are of calls that may return at once. Only those that are seen to hold
    /// all the members together then say anything.
    lacks_kernels: bool,
}

fn side<'a>(matching: &Matching<'a>, streams: &ByStream<'a>, member: (usize, u32)) -> Side<'a> {
    let record = matching.records[member.0];
    let is_it = |it: &super::record::Stream| it.group == member.1 && it.route == Route::Collectives;
    let Some(number) = record.streams.iter().position(is_it) else {
        return Side { record, count: 0, collectives: Vec::new() };
    };
    let ended = streams[number].iter().copied().filter(|it| it.stage != Stage::Start);
    Side { record, count: record.streams[number].count, collectives: ended.collect() }
}

/// The operations of each collective that all `sides` have, if their offsets are sure.
fn pair<'a>(sides: &[Side<'a>], group: &Group) -> Option<Vec<Vec<&'a Operation>>> {
    let (first, others) = sides.split_first()?;
    let mut paired = Vec::from_iter(first.collectives.iter().map(|&operation| vec![operation]));
    for other in others {
        let offset = alignment::offset(first, other, group.collective.is_none())?;
        let mut theirs = other.collectives.iter().peekable();
        paired.retain_mut(|operations| {
            let wanted = i64::from(operations[0].ordinal) + offset;
            while theirs.next_if(|it| i64::from(it.ordinal) < wanted).is_some() {}
            let found = theirs.next_if(|it| i64::from(it.ordinal) == wanted);
            operations.extend(found.copied());
            found.is_some()
        });
    }
    Some(paired)
}

fn set_clocks(matching: &mut Matching, group: &Paired) {
    let is_fixed = |&record: &usize| matching.clocks.is_fixed(record);
    let reference = group.records.iter().position(is_fixed).unwrap_or(0);
    // A call that ends a non-blocking collective may come long after that has finished.
    let ends_together = |all: &&Vec<&Operation>| {
        all.iter().all(|it| it.pattern == Pattern::All && it.stage == Stage::Whole)
    };
    let usable = Vec::from_iter(group.collectives.iter().filter(ends_together));
    for (member, &record) in group.records.iter().enumerate() {
        let ends = usable.iter().map(|all| (all[member].end_ns, all[reference].end_ns));
        matching.clocks.set(record, group.records[reference], &Vec::from_iter(ends));
    }
}

/// One member's part in a collective, on the common clock.
struct Times {
    posted_ns: i64,
    start_ns: i64,
    end_ns: i64,
}

fn times(matching: &Matching, group: &Paired, operations: &[&Operation]) -> Vec<Times> {
    let of = |(&record, operation): (&usize, &&Operation)| {
        let [posted_ns, start_ns, end_ns] =
            [operation.posted_ns, operation.start_ns, operation.end_ns]
                .map(|ns| matching.clocks.common(record, ns));
        Times { posted_ns, start_ns, end_ns }
    };
    group.records.iter().zip(operations).map(of).collect()
}

fn root_of(operations: &[&Operation]) -> Option<usize> {
    operations.iter().position(|operation| operation.pattern != Pattern::FromRoot)
}

/// Whether nobody left before those had come whom it needed.
fn is_possible(
    operations: &[&Operation],
    times: &[Times],
    transport: Transport,
    slack_ns: i64,
) -> bool {
    let last_start_ns = times.iter().map(|it| it.posted_ns).max().unwrap_or(0);
    let root_start_ns = root_of(operations).map(|root| times[root].posted_ns);
    let left_in_time = operations.iter().zip(times).all(|(operation, times)| {
        let needed_ns = match operation.pattern {
            Pattern::All => Some(last_start_ns),
            // With no data to pass on, a library may return at once.
            Pattern::FromRoot if operation.bytes != 0 => root_start_ns,
            _ => None,
        };
        needed_ns.is_none_or(|ns| ns <= times.end_ns.saturating_add(slack_ns))
    });
    if transport == Transport::Host || operations[0].pattern != Pattern::All {
        return left_in_time;
    }
    let ends = || times.iter().map(|it| it.end_ns);
    let durations = || operations.iter().map(|it| it.duration_ns());
    let spread_ns = ends().max().unwrap_or(0).abs_diff(ends().min().unwrap_or(0));
    let (shortest_ns, longest_ns) =
        (durations().min().unwrap_or(0), durations().max().unwrap_or(0));
    left_in_time && alignment::end_together(spread_ns, shortest_ns, longest_ns)
}

/// Gives each member's operation its outcome: it waited for the last member that it needed and
/// that came while it was in the call. `arrivals` has each member's moment, in order.
fn note_outcomes(
    matching: &mut Matching,
    (group, operations): (&Paired, &[&Operation]),
    (times, arrivals): (&[Times], &[(i64, usize)]),
    is_counted: bool,
) {
    let root = root_of(operations).map(|root| (times[root].posted_ns, root));
    for (member, (operation, times)) in operations.iter().zip(times).enumerate() {
        let came_before_end = &arrivals[..arrivals.partition_point(|it| it.0 <= times.end_ns)];
        let needed = match operation.pattern {
            Pattern::All => arrivals.last().copied(),
            Pattern::FromRoot if operation.bytes != 0 => root,
            _ => came_before_end.last().copied(),
        };
        let awaited = needed.filter(|&(ns, other)| other != member && ns > times.start_ns);
        let awaited =
            awaited.map(|(ns, other)| (group.records[other] as u32, ns.min(times.end_ns)));
        *matching.outcome(group.records[member], operation) =
            Outcome { is_matched: true, is_counted, awaited, sent_bytes: None };
    }
}

/// Returns whether the times confirm the pairing.
fn settle<'a>(matching: &mut Matching<'a>, group: &Paired<'a>) -> bool {
    let slack = |&record: &usize| matching.clocks.slack_ns(group.records[0], record);
    let slacks: Option<Vec<_>> = group.records.iter().map(slack).collect();
    let Some(slack_ns) = slacks.and_then(|slacks| slacks.into_iter().max()) else { return false };
    let fits = |operations: &&Vec<&'a Operation>| {
        is_possible(operations, &times(matching, group, operations), matching.transport, slack_ns)
    };
    let possible = Vec::from_iter(group.collectives.iter().filter(fits));
    if (possible.len() as f64) < MIN_FITTING * group.collectives.len() as f64 {
        return false;
    }
    for operations in possible {
        let times = times(matching, group, operations);
        let mut arrivals = Vec::from_iter(times.iter().map(|it| it.posted_ns).zip(0..));
        arrivals.sort_unstable();
        // All who wait are in their calls as the last one comes, so they are kept if that moment is.
        let (last_start_ns, last) = arrivals[arrivals.len() - 1];
        let is_counted = matching.is_sampled(group.records[last], operations[last].posted_ns);
        let holds_all = operations[0].pattern == Pattern::All;
        if group.is_complete && (holds_all || !group.lacks_kernels) {
            note_outcomes(matching, (group, operations), (&times, &arrivals), is_counted);
        }
        if holds_all && is_counted && group.records.len() == matching.ranked {
            let (ordinal, operations) = (operations[0].ordinal, operations.clone());
            matching.instances.push(Instance { ordinal, operations, last_start_ns });
        }
    }
    true
}

/// Sets the clocks of `matching`, and the outcomes of its collectives.
pub fn match_all<'a>(matching: &mut Matching<'a>, by_stream: &[ByStream<'a>], job_size: u32) {
    let mut groups = Vec::from_iter(matching.members.clone());
    // The largest groups come first, since they set most clocks by one.
    groups.sort_by_key(|(_, members)| Reverse(members.len()));
    for (group, members) in groups {
        let sides = members.iter().map(|&member| side(matching, &by_stream[member.0], member));
        let sides = Vec::from_iter(sides);
        if sides.iter().all(|side| side.count == 0) {
            continue;
        }
        let size = group.size.unwrap_or(job_size) as usize;
        // With more members than its size, it is several groups that cannot be told apart.
        let collectives = if members.len() <= size { pair(&sides, &group) } else { None };
        let is_settled = collectives.is_some_and(|collectives| {
            let records = members.iter().map(|&(record, _)| record).collect();
            let lacks_kernels = sides[0].record.groups[members[0].1 as usize].lacks_kernels;
            let is_complete = members.len() == size;
            let paired = Paired { records, collectives, is_complete, lacks_kernels };
            set_clocks(matching, &paired);
            settle(matching, &paired)
        });
        let is_of_all = members.len() == matching.ranked;
        let holds_together =
            sides.iter().flat_map(|it| &it.collectives).any(|it| it.holds_all_together());
        matching.has_unpaired |=
            holds_together && if is_of_all { !is_settled } else { group.size.is_none() };
    }
}
