//! What each operation of one job waited for.

use std::collections::BTreeMap;

use super::clocks::Clocks;
use super::instances::{self, Instance};
use super::record::{Group, Operation, Record, Transport};
use super::{messages, sampling};

/// What became of one operation.
#[derive(Clone, Copy, Default)]
pub struct Outcome {
    /// Whether the other side is known, so that its time can be split.
    pub is_matched: bool,
    /// Whether it is in the sample, and so stands for those that are not.
    pub is_counted: bool,
    /// The record for which it waited, and when that came, on the common clock.
    pub awaited: Option<(u32, i64)>,
    /// For a receive, the size of the message that it got.
    pub sent_bytes: Option<u64>,
}

/// The records of one transport in one repeat, which are known by their places, and their matches.
pub struct Matching<'a> {
    pub transport: Transport,
    /// Those that stand for a rank come first, in its order.
    pub records: Vec<&'a Record>,
    /// How many stand for a rank. Of a rank's several processes, the one with most calls does.
    pub ranked: usize,
    /// The level of `sampling` at which all the records have their operations.
    pub level: u32,
    pub clocks: Clocks,
    /// For each operation of each record.
    pub outcomes: Vec<Vec<Outcome>>,
    /// The collectives that held all of the ranked records together.
    pub instances: Vec<Instance<'a>>,
    /// Whether some collectives that may have held them all together do not pair up.
    pub has_unpaired: bool,
    /// For each group, its ranked members, each with the group's number in that record.
    pub members: BTreeMap<Group, Vec<(usize, u32)>>,
}

impl<'a> Matching<'a> {
    /// `job_size` is the number of ranks, whether they were recorded or not.
    pub fn of(mut all: Vec<&'a Record>, job_size: u32) -> Self {
        let transport = all[0].transport;
        all.sort_by_key(|record| (record.rank, std::cmp::Reverse(record.calls())));
        let (mut records, mut others) = (Vec::<&Record>::new(), Vec::new());
        for record in all {
            let is_first =
                record.rank.is_some() && records.last().is_none_or(|it| it.rank != record.rank);
            if is_first { records.push(record) } else { others.push(record) }
        }
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for (place, record) in records.iter().enumerate() {
            for (membership, number) in record.groups.iter().zip(0..) {
                members.entry(membership.group).or_default().push((place, number));
            }
        }
        let (ranked, level) = (records.len(), records.iter().map(|it| it.level).max().unwrap_or(0));
        records.extend(others);
        let mut matching = Self {
            transport,
            ranked,
            level,
            clocks: Clocks::of(&records),
            outcomes: records
                .iter()
                .map(|it| vec![Outcome::default(); it.operations.len()])
                .collect(),
            records,
            instances: Vec::new(),
            has_unpaired: false,
            members,
        };
        let by_stream = Vec::from_iter(matching.records[..ranked].iter().map(|it| by_stream(it)));
        instances::match_all(&mut matching, &by_stream, job_size);
        messages::match_all(&mut matching, &by_stream);
        matching
    }

    /// How many operations each one in the sample stands for.
    pub fn weight(&self) -> f64 {
        f64::from(1_u32 << self.level)
    }

    /// Whether the moment `ns` of a record's own clock is in the sample.
    pub fn is_sampled(&self, record: usize, ns: i64) -> bool {
        sampling::keeps_moment(self.level, self.records[record].on_system_clock(ns))
    }

    /// The outcome of an `operation` of `record`, which has to be a reference into that record.
    pub fn outcome(&mut self, record: usize, operation: &Operation) -> &mut Outcome {
        let place = self.records[record].operations.element_offset(operation);
        &mut self.outcomes[record][place.expect("the operation is the record's")]
    }

    /// The place of the record of `peer`, which is numbered as the messages of `group` number it.
    pub fn peers(&self, group: &Group) -> impl Fn(u32) -> Option<usize> + use<> {
        let number = |&(place, own): &(usize, u32)| {
            let record = self.records[place];
            let in_group = record.groups[own as usize].group_rank;
            Some((if group.members.is_some() { record.rank? } else { in_group? }, place))
        };
        let members = self.members.get(group).map_or(&[][..], |members| members);
        let mut numbered = Vec::from_iter(members.iter().filter_map(number));
        numbered.sort_unstable();
        // Groups that only have the same size cannot be told apart.
        if numbered.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            numbered.clear();
        }
        move |peer| Some(numbered[numbered.binary_search_by_key(&peer, |it| it.0).ok()?].1)
    }
}

/// For each stream of one record, its operations by ordinal.
pub type ByStream<'a> = Vec<Vec<&'a Operation>>;

fn by_stream(record: &Record) -> ByStream<'_> {
    let mut streams = vec![Vec::new(); record.streams.len()];
    for operation in &record.operations {
        if let Some(stream) = streams.get_mut(operation.stream as usize) {
            stream.push(operation);
        }
    }
    streams.iter_mut().for_each(|stream| stream.sort_by_key(|operation| operation.ordinal));
    streams
}
