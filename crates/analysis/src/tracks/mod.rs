//! A run's timeline, cut down to what a page can hold. Its times count from the start of the run, as
//! `--from` and `--to` do.

mod events;
mod launches;
mod placing;
mod sums;
mod thinning;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::Range;

use latchprof_run::tables::Thread;
use latchprof_run::{Error, Name, Names, PartInfo, Run, Selection, Table};
use rustc_hash::FxHashMap;

pub use self::events::Detail;
use self::events::{Correlation, Event};
use self::launches::Launchers;
pub use self::launches::{Launch, LaunchSite};
pub(crate) use self::placing::choose_processes;
use self::placing::{Placing, Process};
pub use self::sums::SlicedSums;
use self::thinning::Thinner;
use crate::{CallTree, Filter, steps};

const MAX_TRACKS: usize = 160;
/// There is room for one sum of a slice for this many stretches.
const STRETCHES_PER_SUM: usize = 4;

/// What a track of a thread shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs)]
pub enum OnThread {
    Regions,
    Calls,
    Samples,
    Waits,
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

impl Lane {
    /// Whether its events have a measured start and end, and so have rows in a report's tables.
    fn is_traced(self) -> bool {
        !matches!(self, Self::Thread(_, OnThread::Samples | OnThread::Waits))
    }
}

/// One event, or the short ones that began in a slice of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stretch {
    /// From the start of [`Tracks::span_ns`].
    pub start_ns: u64,
    /// The event's, or the slice's.
    pub duration_ns: u64,
    /// The event's, or that of the longest.
    pub name: Name,
    /// For a slice: how many events, and their total time.
    pub merged: Option<(u64, u64)>,
    /// An index of [`Tracks::details`].
    pub detail: Option<usize>,
    /// For a kernel or copy whose launch was traced.
    pub launch: Option<Launch>,
    correlation: Option<Correlation>,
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
    /// For each region with its step's number in its name, the name that tables give it.
    pub unnumbered: BTreeMap<Name, Name>,
    /// The distinct details of the events.
    pub details: Vec<Detail>,
    /// The distinct sites of the launches.
    pub sites: Vec<LaunchSite>,
    /// Those that are shown.
    pub processes: Vec<PartInfo>,
    /// By process.
    pub tracks: Vec<Track>,
    /// From the first event to the end of the last.
    pub span_ns: Range<i64>,
    /// The part of the run that it is of.
    pub selection: Selection,
    /// Whether long gaps between processes have been closed, so that later times are not the run's.
    pub has_cuts: bool,
    /// Whether a filter has left out some of the GPUs' work.
    pub is_filtered: bool,
    /// Whether some kernels have no time, and so are not on it.
    pub has_untimed_kernels: bool,
    /// How many processes and how many tracks of the shown ones are left out.
    pub left_out: (usize, usize),
    /// Present if some traced events are merged or left out, so that the tracks cannot give tables.
    pub sums: Option<SlicedSums>,
}

/// Numbers distinct values in the order in which they come.
struct Distinct<T>(FxHashMap<T, usize>);

impl<T: Hash + Eq> Distinct<T> {
    fn new() -> Self {
        Self(FxHashMap::default())
    }

    fn number(&mut self, value: T) -> usize {
        let next = self.0.len();
        *self.0.entry(value).or_insert(next)
    }

    fn into_vec(self) -> Vec<T> {
        let mut all = Vec::from_iter(self.0);
        all.sort_unstable_by_key(|&(_, number)| number);
        all.into_iter().map(|(value, _)| value).collect()
    }
}

/// How many events a track has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Size {
    events: usize,
    process: usize,
    lane: Lane,
}

/// The size of each track, and where each process goes.
fn survey(processes: &[Process], filter: &Filter) -> Result<(Vec<Size>, Placing), Error> {
    let (mut sizes, mut spans, mut names) = (Vec::new(), Vec::new(), Names::default());
    for (process, Process { part, run_start_ns }) in processes.iter().enumerate() {
        let mut counts = BTreeMap::<Lane, usize>::new();
        let (mut first_ns, mut last_ns) = (i64::MAX, i64::MIN);
        let mut count = |event: Event| {
            let start_ns = event.start_ns.saturating_sub(*run_start_ns);
            first_ns = first_ns.min(start_ns);
            last_ns = last_ns.max(start_ns.saturating_add(event.duration_ns));
            *counts.entry(event.lane).or_default() += 1;
        };
        for table in events::TRACED_TABLES {
            events::scan_table(part, table, filter, &mut names, &mut count)?;
        }
        events::scan_sampled(part, &CallTree::load(part)?, &mut names, count)?;
        spans.extend((!counts.is_empty()).then_some((process, first_ns..last_ns)));
        sizes.extend(counts.into_iter().map(|(lane, events)| Size { events, process, lane }));
    }
    Ok((sizes, Placing::of(spans)))
}

/// Fills in a timeline, one process after another.
struct Builder<'a> {
    all: Tracks,
    filter: &'a Filter,
    details: Distinct<Detail>,
    sites: Distinct<LaunchSite>,
}

impl Builder<'_> {
    /// `zero_ns` is the moment on the process's clock that goes at 0 on the timeline.
    fn add(
        &mut self,
        Process { part, .. }: &Process,
        zero_ns: i64,
        mut thinners: BTreeMap<Lane, Thinner>,
    ) -> Result<(), Error> {
        let (names, tree) = (&mut self.all.names, CallTree::load(part)?);
        let first_ns = zero_ns.saturating_add(self.all.span_ns.start);
        let mut add = |event: Event| {
            let Some(thinner) = thinners.get_mut(&event.lane) else { return };
            let start_ns = event.start_ns.abs_diff(first_ns);
            if let Some(whole) = thinner.add(start_ns, event.duration_ns as u64, event.name) {
                whole.detail = event.detail.map(|detail| self.details.number(detail));
                whole.correlation = event.correlation;
            }
        };
        events::scan_in_detail(part, self.filter, names, &mut add)?;
        events::scan_sampled(part, &tree, names, add)?;
        let mut lanes = Vec::from_iter(thinners.into_iter().map(|(lane, it)| (lane, it.finish())));

        let stretches = lanes.iter().flat_map(|(_, stretches)| stretches);
        let work = Vec::from_iter(stretches.filter_map(|it| Some((it.name, it.correlation?))));
        if !work.is_empty() {
            let launchers = Launchers::read(part, &tree, &work, names)?;
            for stretch in lanes.iter_mut().flat_map(|(_, stretches)| stretches) {
                let found =
                    stretch.correlation.and_then(|ids| launchers.of(stretch.name, ids, names));
                stretch.launch = found.map(|(call, site)| Launch {
                    start_ns: call.start_ns.saturating_sub(zero_ns),
                    duration_ns: call.duration_ns.max(0) as u64,
                    site: self.sites.number(site),
                });
            }
        }

        for (name, stem) in steps::unnumbered(part, self.filter.step.as_ref())? {
            self.all.unnumbered.insert(names.intern(&name), names.intern(&stem));
        }
        let mut thread_names = BTreeMap::new();
        part.scan(Table::Threads, &mut Names::default(), |row: Thread, names| {
            thread_names.insert(row.thread, names[row.name].to_owned());
        })?;
        let process = self.all.processes.len();
        self.all.tracks.extend(lanes.into_iter().map(|(lane, stretches)| {
            let thread = if let Lane::Thread(thread, _) = lane { thread } else { None };
            let thread_name = thread.and_then(|id| thread_names.get(&id).cloned());
            Track { process, lane, thread_name, stretches }
        }));
        self.all.has_untimed_kernels |= part.has(Table::UntimedKernels);
        self.all.processes.push(part.info.clone());
        Ok(())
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
        let (processes, other_processes) = choose_processes(run, straggler)?;
        let (mut sizes, Placing { cuts_ns, span_ns }) = survey(&processes, filter)?;
        let duration_ns = span_ns.end.abs_diff(span_ns.start);

        // The GPUs' tracks are kept first, then those of traced events, and of each the fullest.
        let is_thread_s = |size: &Size| matches!(size.lane, Lane::Thread(..));
        sizes.sort_by_key(|size| (is_thread_s(size), !size.lane.is_traced(), Reverse(size.events)));
        let others = sizes.split_off(MAX_TRACKS.min(sizes.len()));
        let mut lacks_events =
            other_processes > 0 || others.iter().any(|size| size.lane.is_traced());
        sizes.sort();
        let mut thinners = Vec::from_iter(processes.iter().map(|_| BTreeMap::new()));
        let mut left = most;
        for (place, &Size { events, process, lane }) in sizes.iter().enumerate() {
            let share = events.min(left / (sizes.len() - place));
            left -= share;
            lacks_events |= share < events && lane.is_traced();
            thinners[process].insert(lane, Thinner::new(events, share, duration_ns));
        }

        let sum_up = || SlicedSums::of(run, filter, duration_ns, most / STRETCHES_PER_SUM);
        let all = Self {
            span_ns,
            selection: run.selection().clone(),
            has_cuts: cuts_ns.values().any(|&ns| ns > 0),
            is_filtered: filter.narrows(),
            left_out: (other_processes, others.len()),
            sums: lacks_events.then(sum_up).transpose()?,
            ..Self::default()
        };
        let mut builder = Builder { all, filter, details: Distinct::new(), sites: Distinct::new() };
        for (place, (process, thinners)) in processes.iter().zip(thinners).enumerate() {
            let cut_ns = cuts_ns.get(&place).copied().unwrap_or(0);
            builder.add(process, process.run_start_ns.saturating_add(cut_ns), thinners)?;
        }
        Ok(Self {
            details: builder.details.into_vec(),
            sites: builder.sites.into_vec(),
            ..builder.all
        })
    }
}
