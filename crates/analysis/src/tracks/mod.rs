//! A run's timeline, cut down to what a page can hold.

mod events;
mod thinning;

use std::collections::BTreeMap;
use std::ops::Range;

use latchprof_run::tables::Thread;
use latchprof_run::{Error, Name, Names, Part, PartInfo, Run, Table};

use self::thinning::Thinner;
use crate::Filter;

const MAX_PROCESSES: usize = 16;
const MAX_TRACKS: usize = 160;

/// What a track of a thread shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs)]
pub enum OnThread {
    Regions,
    Calls,
    Samples,
}

/// What a track shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// The kernels of one GPU and queue.
    Queue(Option<i64>, Option<i64>),
    /// The copies of one GPU.
    Copies(Option<i64>),
    /// Something of one thread's.
    Thread(Option<i64>, OnThread),
}

/// One event, or the short ones that began in a slice of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    /// From the timeline's start.
    pub start_ns: u64,
    /// The event's, or the slice's.
    pub duration_ns: u64,
    /// The event's, or that of the longest.
    pub name: Name,
    /// For a slice: how many events, and their total time.
    pub merged: Option<(u64, u64)>,
}

/// One row of the timeline.
#[derive(Clone, Debug)]
pub struct Track {
    /// Its place in [`Tracks::processes`].
    pub process: usize,
    /// What it shows.
    pub lane: Lane,
    /// Its thread's.
    pub thread_name: Option<String>,
    /// By their starts, and the longer of two first.
    pub stretches: Vec<Stretch>,
}

/// A timeline.
#[derive(Default)]
pub struct Tracks {
    /// What stretches refer to, not demangled.
    pub names: Names,
    /// Those that are shown.
    pub processes: Vec<PartInfo>,
    /// By process.
    pub tracks: Vec<Track>,
    /// From the first event to the end of the last.
    pub duration_ns: u64,
    /// Whether long gaps between processes have been closed.
    pub has_cuts: bool,
    /// How many processes and how many tracks of the shown ones are left out.
    pub left_out: (usize, usize),
}

/// The straggler's, then those of the first repeat and the lowest ranks.
fn choose(run: &Run, straggler: Option<u32>) -> Result<(Vec<Part>, usize), Error> {
    let (mut chosen, mut all) = (Vec::new(), 0);
    let order = |part: &Part| (part.info.repeat, part.info.rank, part.info.start_ns, part.info.pid);
    for part in run.parts() {
        chosen.push(part?);
        chosen
            .sort_by_key(|part| (straggler.is_none() || part.info.rank != straggler, order(part)));
        chosen.truncate(MAX_PROCESSES);
        all += 1;
    }
    chosen.sort_by_key(order);
    let left_out = all - chosen.len();
    Ok((chosen, left_out))
}

/// Where each process goes on the timeline.
struct Placing {
    /// For each, its own time at the timeline's start.
    zeros: BTreeMap<usize, i64>,
    duration_ns: u64,
    has_cuts: bool,
}

impl Placing {
    /// A gap that is longer than all the processes together would leave nothing to see.
    fn of(mut spans: Vec<(usize, Range<i64>)>) -> Self {
        spans.sort_by_key(|(_, span)| span.start);
        let all_ns = spans
            .iter()
            .fold(0, |sum, (_, slice)| slice.end.saturating_sub(slice.start).saturating_add(sum));
        let mut zero_ns = spans.first().map_or(0, |(_, first)| first.start);
        let (mut zeros, mut reached_ns, mut has_cuts) = (BTreeMap::new(), zero_ns, false);
        for (process, span) in spans {
            let gap_ns = span.start.saturating_sub(reached_ns);
            if gap_ns > all_ns {
                (zero_ns, has_cuts) = (zero_ns.saturating_add(gap_ns - all_ns / 20), true);
            }
            zeros.insert(process, zero_ns);
            reached_ns = reached_ns.max(span.end);
        }
        Self { zeros, duration_ns: reached_ns.abs_diff(zero_ns), has_cuts }
    }
}

impl Tracks {
    /// With about `most` stretches. A track with more than its share has its short events merged.
    pub fn of(
        run: &Run,
        filter: &Filter,
        straggler: Option<u32>,
        most: usize,
    ) -> Result<Self, Error> {
        let ((parts, other_processes), mut names) = (choose(run, straggler)?, Names::default());
        let is_spread = parts.iter().any(|part| part.info.host != parts[0].info.host);
        let shift = |part: &Part| part.info.clock_offset_ns.filter(|_| is_spread).unwrap_or(0);

        let (mut sizes, mut spans) = (Vec::new(), Vec::new());
        for (process, part) in parts.iter().enumerate() {
            let (mut counts, mut first_ns, mut last_ns) =
                (BTreeMap::<Lane, usize>::new(), i64::MAX, i64::MIN);
            events::scan(part, filter, &mut names, |event| {
                let start_ns = event.start_ns.saturating_add(shift(part));
                first_ns = first_ns.min(start_ns);
                last_ns = last_ns.max(start_ns.saturating_add(event.duration_ns));
                *counts.entry(event.lane).or_default() += 1;
            })?;
            spans.extend((!counts.is_empty()).then_some((process, first_ns..last_ns)));
            sizes.extend(counts.into_iter().map(|(lane, count)| (count, process, lane)));
        }
        let Placing { zeros, duration_ns, has_cuts } = Placing::of(spans);

        // The GPUs' tracks are kept first, then the fullest.
        sizes.sort_by_key(|&(count, _, lane)| (matches!(lane, Lane::Thread(..)), !count));
        let other_tracks = sizes.len().saturating_sub(MAX_TRACKS);
        sizes.truncate(MAX_TRACKS);
        sizes.sort();
        let (mut thinners, mut left) = (BTreeMap::new(), most);
        for (place, &(count, process, lane)) in sizes.iter().enumerate() {
            let share = count.min(left / (sizes.len() - place));
            left -= share;
            thinners.insert((process, lane), Thinner::new(count, share, duration_ns));
        }

        let mut thread_names = BTreeMap::new();
        for (process, part) in parts.iter().enumerate() {
            events::scan(part, filter, &mut names, |event| {
                if let Some(thinner) = thinners.get_mut(&(process, event.lane)) {
                    let start_ns =
                        event.start_ns.saturating_add(shift(part)).abs_diff(zeros[&process]);
                    thinner.add(start_ns, event.duration_ns as u64, event.name);
                }
            })?;
            part.scan(Table::Threads, &mut Names::default(), |row: Thread, names| {
                thread_names.insert((process, row.thread), names[row.name].to_owned());
            })?;
        }
        let track = |((process, lane), thinner): ((usize, Lane), Thinner)| {
            let thread = if let Lane::Thread(thread, _) = lane { thread } else { None };
            let thread_name = thread.and_then(|id| thread_names.get(&(process, id)).cloned());
            Track { process, lane, thread_name, stretches: thinner.finish() }
        };
        Ok(Self {
            names,
            tracks: thinners.into_iter().map(track).collect(),
            processes: parts.into_iter().map(|part| part.info).collect(),
            duration_ns,
            has_cuts,
            left_out: (other_processes, other_tracks),
        })
    }
}
