//! Who sends how much to whom.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::matching::Matching;
use super::record::Route;

/// All the messages from one rank to another. Collectives are not in it, since the library
/// chooses the way that their data takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic {
    /// The sender's rank in the job.
    pub from: u32,
    /// The receiver's rank in the job.
    pub to: u32,
    /// How many messages there were.
    pub messages: u64,
    /// Their total size.
    pub bytes: u64,
}

/// With the most bytes first.
pub fn of(matchings: &[Matching]) -> Vec<Traffic> {
    let mut pairs = FxHashMap::default();
    for matching in matchings {
        let mut peers = FxHashMap::default();
        for record in &matching.records {
            for stream in &record.streams {
                let Route::To(peer) = stream.route else { continue };
                let group = record.groups[stream.group as usize].group;
                let to = if group.members.is_some() {
                    Some(peer)
                } else {
                    let record_of = peers.entry(group).or_insert_with(|| matching.peers(&group));
                    record_of(peer).and_then(|place| matching.records[place].rank)
                };
                let Some((from, to)) = record.rank.zip(to) else { continue };
                let sum =
                    pairs.entry((from, to)).or_insert(Traffic { from, to, messages: 0, bytes: 0 });
                sum.messages += u64::from(stream.count);
                sum.bytes = sum.bytes.saturating_add(stream.bytes);
            }
        }
    }
    let mut all = Vec::from_iter(pairs.into_values());
    all.sort_unstable_by_key(|pair| (Reverse(pair.bytes), pair.from, pair.to));
    all
}
