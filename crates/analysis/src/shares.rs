//! Dividing a run into shares that can be read apart, on one machine or on many.

use std::collections::BTreeSet;

use latchprof_run::{Error, EventKind, Origin, PartInfo, Run, Table};
use serde::{Deserialize, Serialize};

use crate::wall::together;

/// Shares are read side by side while they have no more chunks than this in all.
const CHUNKS_AT_ONCE: usize = 48;

/// From when to when a host's GPUs were watched, as far as that is known.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Watch {
    pub start_ns: Option<i64>,
    pub end_ns: Option<i64>,
    /// Whether the time before the first work is a gap after earlier work, and not the program's start.
    pub starts_in_gap: bool,
    /// Whether the time after the last work is a gap that had yet to end, and not the program's exit.
    pub ends_in_gap: bool,
}

impl Watch {
    fn of<'a>(infos: impl Iterator<Item = &'a PartInfo> + Clone) -> Self {
        let each = || infos.clone();
        // Other tools do not say when they were watching, and work not reported by the end is unseen.
        let seen_from_start = each().all(|info| info.origin != Origin::Import);
        let seen_to_end = each().all(|info| info.unreported_launches == 0 && info.complete);
        // An edge of a window was watched if there is work beyond it.
        let has_earlier_work = each().any(|info| info.excerpt.has_earlier_work);
        let has_later_work = each().any(|info| info.excerpt.has_later_work);
        let start_ns = each().filter_map(|info| info.gpu_start_ns).min();
        let end_ns = each().filter_map(|info| info.gpu_end_ns).max();
        let has_exited = |info: &PartInfo| {
            info.exit_status.is_some() && info.exit_signal.is_none() && !info.excerpt.lacks_end
        };
        Self {
            starts_in_gap: has_earlier_work,
            ends_in_gap: has_later_work || !each().any(has_exited),
            start_ns: start_ns
                .or(each().map(|info| info.start_ns).min())
                .filter(|_| seen_from_start || has_earlier_work),
            end_ns: end_ns
                .or(each().map(|info| info.end_ns).max())
                .filter(|_| seen_from_start && seen_to_end || has_later_work),
        }
    }
}

/// One process, or those that used a GPU at the same time: its idle time is between all their work.
#[derive(Debug, Serialize, Deserialize)]
pub struct Share {
    /// Their places in the run.
    pub(crate) parts: Vec<usize>,
    /// For each of those, what its clock read at the start of the run.
    pub(crate) run_starts: Vec<i64>,
    pub(crate) watch: Watch,
    /// How many chunks of events they have.
    chunks: usize,
}

struct Member {
    place: usize,
    info: PartInfo,
    /// `None` if it may have used any.
    gpus: Option<BTreeSet<i64>>,
}

impl Share {
    /// In the order in which they are to be merged.
    pub fn plan(run: &Run) -> Result<Vec<Self>, Error> {
        let (mut members, mut chunks) = (Vec::new(), Vec::new());
        for (place, part) in run.parts().enumerate() {
            let part = part?;
            let tables = EventKind::ALL.iter().map(|kind| kind.table()).chain([Table::Regions]);
            chunks.push(tables.map(|table| part.chunks(table).len()).sum::<usize>());
            let has_work = EventKind::gpu_work_tables().any(|table| part.has(table));
            let gpus =
                BTreeSet::from_iter(part.info.gpus.iter().filter(|_| has_work).map(|gpu| gpu.id));
            let is_known = part.info.complete && has_work != gpus.is_empty();
            members.push(Member { place, gpus: is_known.then_some(gpus), info: part.info });
        }
        let starts = run.starts(members.iter().map(|member| &member.info));
        members.sort_by(|a, b| {
            let [a, b] = [a, b].map(|one| (&one.info.host, one.info.repeat, one.info.start_ns));
            a.cmp(&b)
        });
        let (mut shares, mut later) = (Vec::new(), &members[..]);
        while !later.is_empty() {
            let (count, _) = together(later.iter().map(|member| &member.info));
            let watch = Watch::of(later[..count].iter().map(|member| &member.info));
            for parts in by_gpu(&later[..count]) {
                let run_starts = parts.iter().map(|&place| starts[place]).collect();
                let chunks = parts.iter().map(|&place| chunks[place]).sum();
                shares.push(Self { parts, run_starts, watch, chunks });
            }
            later = &later[count..];
        }
        Ok(shares)
    }

    /// Runs of `shares` to read at once. Small ones cannot each keep all cores busy, while large ones
    /// side by side would only multiply the memory.
    pub(crate) fn side_by_side(mut shares: &[Self]) -> impl Iterator<Item = &[Self]> {
        std::iter::from_fn(move || {
            let mut chunks = 0;
            let fitting = shares.iter().take_while(|share| {
                chunks += share.chunks.max(1);
                chunks <= CHUNKS_AT_ONCE
            });
            let count = fitting.count().max(1);
            shares.split_off(..count)
        })
    }
}

/// The places of `members`, in groups that have no GPU in common.
fn by_gpu(members: &[Member]) -> Vec<Vec<usize>> {
    let mut groups = Vec::<(BTreeSet<i64>, Vec<usize>)>::new();
    for (index, member) in members.iter().enumerate() {
        let Some(mut gpus) = member.gpus.clone() else {
            return vec![members.iter().map(|member| member.place).collect()];
        };
        let mut indices = vec![index];
        for (others, more) in
            Vec::from_iter(groups.extract_if(.., |(used, _)| !used.is_disjoint(&gpus)))
        {
            gpus.extend(others);
            indices.extend(more);
        }
        indices.sort_unstable();
        groups.push((gpus, indices));
    }
    groups.sort_by_key(|(_, indices)| indices[0]);
    let places =
        |(_, indices): (_, Vec<usize>)| indices.iter().map(|&at| members[at].place).collect();
    groups.into_iter().map(places).collect()
}
