//! Pairing sends with receives.
//!
//! Messages between two ranks with one communicator and tag do not overtake each other, so the
//! ordinals of sends and receives differ by a constant. That is 0 if both ranks were recorded from
//! their start. Otherwise it is the largest with which no message arrives before it was sent.

use latchprof_run::Origin;
use latchprof_run::tables::Pattern;
use rustc_hash::FxHashMap;

use super::alignment::MIN_FITTING;
use super::matching::{ByStream, Matching, Outcome};
use super::record::{Operation, Route, Stage};
use crate::busy::length;

/// Libraries send a message of up to this size at once, with no further call by either side.
const EAGER_BYTES: u64 = 4096;
/// Transports that move data in the background, as RDMA does, are at least this fast.
const SLOWEST_BACKGROUND_NS_PER_BYTE: u64 = 1;

/// One side's operations in a sequence of messages that keep their order.
struct Side<'a> {
    record: usize,
    /// Each with its place in the sequence, in that order.
    operations: Vec<(i64, &'a Operation)>,
}

impl<'a> Side<'a> {
    fn at(&self, ordinal: i64) -> impl Iterator<Item = &'a Operation> {
        let first = self.operations.partition_point(|&(other, _)| other < ordinal);
        let same = self.operations[first..].iter().take_while(move |it| it.0 == ordinal);
        same.map(|&(_, operation)| operation).filter(|it| it.pattern != Pattern::Probe)
    }
}

/// The sends and receives of such a sequence.
struct Channel<'a> {
    sends: Side<'a>,
    receives: Side<'a>,
    slack_ns: i64,
}

impl Channel<'_> {
    /// The most that can be added to a receive's ordinal to get its send's, by what is kept of them.
    fn largest_offset(&self, matching: &Matching) -> Option<i64> {
        let sent_ns = |it: &Operation| matching.clocks.common(self.sends.record, it.posted_ns);
        let sender = matching.records[self.sends.record];
        let watched_ns = matching.clocks.common(self.sends.record, sender.recorded_ns.1);
        let sends = &self.sends.operations;
        let ended = self.receives.operations.iter().filter(|(_, it)| it.stage != Stage::Start);
        let bound = |&(ordinal, receive): &(i64, &Operation)| {
            let end_ns = matching.clocks.common(self.receives.record, receive.end_ns);
            let end_ns = end_ns.saturating_add(self.slack_ns);
            let too_late = match sends.get(sends.partition_point(|it| sent_ns(it.1) <= end_ns)) {
                Some(&(next, _)) => next,
                // A send that is still in progress as the recording ends has no row.
                None if matching.level == 0 && end_ns < watched_ns => sends.last()?.0 + 2,
                None => return None,
            };
            Some(too_late - 1 - ordinal)
        };
        ended.filter_map(bound).min()
    }

    /// Whether nearly all messages arrive after they were sent, and in a buffer that holds them.
    fn is_possible(&self, offset: i64, matching: &Matching) -> bool {
        let (mut pairs, mut possible) = (0, 0);
        for &(ordinal, receive) in &self.receives.operations {
            let send = self.sends.at(ordinal + offset).next();
            let Some(send) = send.filter(|_| receive.stage != Stage::Start) else { continue };
            let end_ns = matching.clocks.common(self.receives.record, receive.end_ns);
            let sent_ns = matching.clocks.common(self.sends.record, send.posted_ns);
            let has_room = send.known_bytes().is_none_or(|bytes| bytes <= receive.bytes);
            pairs += 1;
            possible += u32::from(sent_ns <= end_ns.saturating_add(self.slack_ns) && has_room);
        }
        f64::from(possible) >= MIN_FITTING * f64::from(pairs)
    }
}

/// Whether a started message stood still from `ready_ns` until the other side's call `completion`.
/// Many transports move a large message only while both sides are in MPI. The sign of that is a
/// pause too long to be the transfer, and then an end within that call.
fn has_stalled(bytes: u64, ready_ns: i64, end_ns: i64, completion: [i64; 2]) -> bool {
    let [called_ns, returned_ns] = completion;
    let (pause_ns, rest_ns) = (length(ready_ns, called_ns), length(called_ns, end_ns));
    bytes > EAGER_BYTES
        && called_ns < end_ns
        && pause_ns > rest_ns.max(bytes.saturating_mul(SLOWEST_BACKGROUND_NS_PER_BYTE))
        && length(called_ns, returned_ns) >= rest_ns / 2
}

/// Gives each of `ours` its outcome: it waited if its counterpart was started during its call, or
/// stood still until then.
fn note_outcomes(matching: &mut Matching, ours: &Side, theirs: &Side, offset: i64) {
    let other = matching.records[theirs.record];
    let [from_ns, to_ns] = [other.recorded_ns.0, other.recorded_ns.1]
        .map(|ns| matching.clocks.common(theirs.record, ns));
    for &(ordinal, operation) in &ours.operations {
        let [start_ns, end_ns] = [operation.start_ns, operation.end_ns]
            .map(|ns| matching.clocks.common(ours.record, ns));
        let counterpart = theirs.at(ordinal + offset).next();
        let came = counterpart.map(|it| (it, matching.clocks.common(theirs.record, it.posted_ns)));
        // A small message is sent without the receiver, but no message is received without the sender.
        let came = came.filter(|&(_, ns)| {
            start_ns < ns && (ns <= end_ns || operation.pattern != Pattern::Send)
        });
        let completion = theirs.at(ordinal + offset).find(|it| it.stage == Stage::End);
        let resumed = completion.and_then(|it| {
            let [posted_ns, called_ns, returned_ns] = [it.posted_ns, it.start_ns, it.end_ns]
                .map(|ns| matching.clocks.common(theirs.record, ns));
            let send = if operation.pattern == Pattern::Send { operation } else { it };
            let ready_ns = start_ns.max(posted_ns);
            has_stalled(send.known_bytes()?, ready_ns, end_ns, [called_ns, returned_ns])
                .then_some((it.start_ns, called_ns))
        });
        let came = resumed.or(came.map(|(it, ns)| (it.posted_ns, ns)));
        let came = came.filter(|_| operation.stage != Stage::Start);
        // A counterpart that the sample lacks did not come in any of the sample's slices.
        let is_left_out = matching.level > 0 && from_ns <= start_ns && end_ns <= to_ns;
        let is_counted = match came {
            Some((sampled_ns, _)) => matching.is_sampled(theirs.record, sampled_ns),
            None => matching.is_sampled(ours.record, operation.end_ns),
        };
        *matching.outcome(ours.record, operation) = Outcome {
            is_matched: counterpart.is_some() || is_left_out,
            is_counted,
            awaited: came.map(|(_, ns)| (theirs.record as u32, ns.min(end_ns))),
            sent_bytes: counterpart
                .filter(|_| operation.pattern == Pattern::Receive)
                .and_then(Operation::known_bytes),
        };
    }
}

/// A stream's operations by tag, or all together if tags are not to be used.
fn by_tag<'a>(
    operations: &[&'a Operation],
    has_tags: bool,
) -> FxHashMap<u16, Vec<(i64, &'a Operation)>> {
    let mut sequences = FxHashMap::<_, Vec<_>>::default();
    for &it in operations {
        let (tag, ordinal) = if has_tags { (it.tag, it.ordinal_in_tag) } else { (0, it.ordinal) };
        sequences.entry(tag).or_default().push((ordinal.into(), it));
    }
    sequences
}

/// Matches the sends of one stream with the receives of another. Each is a record and its stream.
fn match_streams<'a>(
    matching: &mut Matching<'a>,
    by_stream: &[ByStream<'a>],
    (sender, sent): (usize, usize),
    (receiver, received): (usize, usize),
) {
    let records = [sender, receiver].map(|record| matching.records[record]);
    let (out, into) = (&records[0].streams[sent], &records[1].streams[received]);
    let Some(slack_ns) = matching.clocks.slack_ns(sender, receiver) else { return };
    let is_whole = records.iter().all(|it| it.origin == Origin::Launch) && out.count == into.count;
    let membership = &records[1].groups[into.group as usize];
    let may_lack_some = membership.lacks_sources || records.iter().any(|record| record.has_losses);
    if membership.lacks_kernels || may_lack_some && !is_whole {
        return;
    }
    let has_tags = !out.lacks_tags && !into.lacks_tags;
    let mut sends = by_tag(&by_stream[sender][sent], has_tags);
    for (tag, operations) in by_tag(&by_stream[receiver][received], has_tags) {
        let channel = Channel {
            sends: Side { record: sender, operations: sends.remove(&tag).unwrap_or_default() },
            receives: Side { record: receiver, operations },
            slack_ns,
        };
        let offset = if is_whole { Some(0) } else { channel.largest_offset(matching) };
        if let Some(offset) = offset.filter(|&offset| channel.is_possible(offset, matching)) {
            note_outcomes(matching, &channel.receives, &channel.sends, offset);
            note_outcomes(matching, &channel.sends, &channel.receives, -offset);
        }
    }
}

/// Sets the outcomes of the sends and receives of `matching`, whose clocks have been set.
pub fn match_all<'a>(matching: &mut Matching<'a>, by_stream: &[ByStream<'a>]) {
    for (group, members) in matching.members.clone() {
        let record_of = matching.peers(&group);
        let (mut sent, mut received) = (Vec::new(), FxHashMap::default());
        for (record, own) in members {
            let streams = matching.records[record].streams.iter().enumerate();
            for (number, stream) in streams.filter(|(_, stream)| stream.group == own) {
                match stream.route {
                    Route::To(peer) => sent.extend(record_of(peer).map(|to| (record, to, number))),
                    Route::From(peer) => {
                        received.extend(record_of(peer).map(|from| ((from, record), number)));
                    }
                    Route::Collectives => {}
                }
            }
        }
        for (sender, receiver, out) in sent {
            if let Some(&into) = received.get(&(sender, receiver)) {
                match_streams(matching, by_stream, (sender, out), (receiver, into));
            }
        }
    }
}
