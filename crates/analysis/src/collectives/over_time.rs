//! When each rank waited, and for whom, on a grid that a chart can hold.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::delays::{Call, Wait};
use super::matching::Matching;
use super::record::Transport;
use crate::busy::length;

const COLUMNS: i64 = 120;
/// With more ranks than this, neighbours share a row.
const MAX_ROWS: usize = 32;

/// The waits of one job's ranks against time. Of several repeats, it has the first.
#[derive(Clone, Debug)]
pub struct WaitsOverTime {
    /// When the first column begins, from the start of the run.
    pub start_ns: i64,
    /// How long each column is.
    pub column_ns: i64,
    /// In order of rank.
    pub rows: Vec<WaitingRanks>,
    /// Whether the waits are in kernels, and not in calls.
    pub is_on_gpu: bool,
    /// Whether they are scaled up from a sample of the calls.
    pub is_sampled: bool,
}

/// One rank, or a few neighbours.
#[derive(Clone, Debug)]
pub struct WaitingRanks {
    /// The lowest rank and the highest.
    pub ranks: (u32, u32),
    /// For each column, the time that the mean rank waited, by the rank with which the delay began.
    /// `None` has the time in operations that could not be matched, which may be waits or transfers.
    pub columns: Vec<BTreeMap<Option<u32>, f64>>,
}

/// A stretch of one record's own clock in which it waited for a record, or in an unmatched operation.
struct Held {
    record: usize,
    late: Option<usize>,
    from_ns: i64,
    to_ns: i64,
}

/// The times in which ranks were held, in the sample of `matching`, whose waits are `waits`.
fn held<'a>(matching: &'a Matching, waits: &'a [Wait]) -> impl Iterator<Item = Held> + 'a {
    let matched = waits.iter().filter(|wait| wait.is_counted).map(|wait| {
        let (record, late) = (wait.record as usize, waits[wait.origin as usize].awaited as usize);
        let [from_ns, to_ns] = [wait.from_ns, wait.to_ns].map(|ns| matching.clocks.own(record, ns));
        Held { record, late: Some(late), from_ns, to_ns }
    });
    let unmatched = (0..matching.ranked).flat_map(move |record| {
        let calls = Call::all(matching, record).filter(|call| !call.is_matched());
        let operations = calls.map(|call| call.operations[0]);
        let sampled = operations.filter(move |it| matching.is_sampled(record, it.start_ns));
        sampled.map(move |it| Held { record, late: None, from_ns: it.start_ns, to_ns: it.end_ns })
    });
    matched.chain(unmatched)
}

/// `waits` has those of each of `matchings`. If ranks wait in kernels and in calls, the longer count.
pub fn of(matchings: &[Matching], waits: &[Vec<Wait>]) -> Option<WaitsOverTime> {
    let jobs = matchings.iter().zip(waits).filter(|(matching, _)| matching.ranked > 1);
    let (matching, waits) = jobs.max_by_key(|(matching, waits)| {
        let lengths = held(matching, waits).map(|it| length(it.from_ns, it.to_ns));
        (Reverse(matching.records[0].repeat), lengths.fold(0, u64::saturating_add))
    })?;
    let records = &matching.records[..matching.ranked];
    let in_run = |record: usize, own_ns: i64| own_ns.saturating_sub(records[record].run_start_ns);
    let spans = || records.iter().map(|record| record.recorded_ns).enumerate();
    let start_ns = spans().map(|(record, span)| in_run(record, span.0)).min()?;
    let end_ns = spans().map(|(record, span)| in_run(record, span.1)).max()?;
    let column_ns = end_ns.saturating_sub(start_ns).max(0) / COLUMNS + 1;

    let together = records.len().div_ceil(MAX_ROWS);
    let rank = |record: usize| records[record].rank.unwrap_or(0);
    let row = |first: usize| WaitingRanks {
        ranks: (rank(first), rank((first + together).min(records.len()) - 1)),
        columns: vec![BTreeMap::new(); COLUMNS as usize],
    };
    let mut rows = Vec::from_iter((0..records.len()).step_by(together).map(row));
    for Held { record, late, from_ns, to_ns } in held(matching, waits) {
        let members = together.min(records.len() - record / together * together);
        let [from_ns, to_ns] = [from_ns, to_ns].map(|ns| {
            let ns = in_run(record, ns).saturating_sub(start_ns);
            ns.clamp(0, column_ns.saturating_mul(COLUMNS) - 1)
        });
        for column in from_ns / column_ns..=to_ns / column_ns {
            let ns =
                to_ns.min(column_ns.saturating_mul(column + 1)) - from_ns.max(column * column_ns);
            let sum =
                rows[record / together].columns[column as usize].entry(late.map(rank)).or_default();
            *sum += matching.weight() * ns as f64 / members as f64;
        }
    }
    let (is_on_gpu, is_sampled) = (matching.transport == Transport::Gpu, matching.level > 0);
    Some(WaitsOverTime { start_ns, column_ns, rows, is_on_gpu, is_sampled })
}
