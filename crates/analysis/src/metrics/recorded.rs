//! What a recording knows beside its counters, since it counted only some launches of a live job.

use std::collections::BTreeSet;
use std::ops::Range;

use latchprof_run::counter_matrix::{COUNTING_MARGIN_NS, CounterMatrix, Dispatch, Launch};
use latchprof_run::tables::{CountedLaunch, Kernel};
use latchprof_run::{Error, Names, Part, Run, Table, row};
use latchprof_symbols::demangle;
use latchprof_text::{abridged, some_of};
use rustc_hash::FxHashMap;

use crate::Filter;

const NAMED: usize = 3;
const NAME_BYTES: usize = 40;

/// Some launches of one kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Launches {
    /// How many there were.
    pub count: u64,
    /// How long they took together.
    pub total_ns: f64,
}

impl Launches {
    pub(super) fn add(&mut self, more: Self) {
        self.count += more.count;
        self.total_ns += more.total_ns;
    }

    /// How long one took on average.
    pub fn mean_ns(&self) -> f64 {
        self.total_ns / self.count as f64
    }
}

/// A launch's grid and workgroup in work-items, and its LDS in bytes. A graph has none of them.
pub type Size = [Option<i64>; 3];

pub fn size_of(dispatch: &Dispatch) -> Size {
    let Launch { grid, workgroup, lds_bytes, .. } = dispatch.launch;
    [grid, workgroup, lds_bytes].map(|size| (!size.is_nan()).then_some(size as i64))
}

/// The timed launches that have no counters, by their kernel's demangled name and size, in sets
/// whose times are within a factor of two.
pub type Uncounted = FxHashMap<(String, Size), Vec<Launches>>;

/// What is to be said of the launches of all of a run's processes.
#[derive(Default)]
pub struct Notes {
    counted: u64,
    spoiled: u64,
    graphs: u64,
    /// The kernels that lost every launch that was counted, and those that kept one.
    lost: BTreeSet<String>,
    kept: BTreeSet<String>,
}

/// The launches of `part` that `filter` keeps and that have no counters, or only `shared` ones.
/// `notes` learns of those that were counted.
pub fn uncounted(
    part: &Part,
    filter: &Filter,
    shared: &BTreeSet<i64>,
    notes: &mut Notes,
) -> Result<Uncounted, Error> {
    let (mut names, mut all) = (Names::default(), FxHashMap::<_, Launches>::default());
    let mut counted_ids = BTreeSet::new();
    part.scan(Table::CountedLaunches, &mut names, |launch: CountedLaunch, names| {
        let is_kept =
            |id: &i64| launch.is_spoiled == 0 && launch.kernels == 1 && !shared.contains(id);
        counted_ids.extend(launch.dispatch_id.filter(is_kept));
        notes.counted += 1;
        notes.spoiled += u64::from(launch.is_spoiled != 0);
        notes.graphs += u64::from(launch.kernels > 1);
        let kernels = if launch.is_spoiled != 0 { &mut notes.lost } else { &mut notes.kept };
        if !kernels.contains(&names[launch.name]) {
            kernels.insert(names[launch.name].into());
        }
    })?;
    part.without_cut_rows().scan(Table::Kernels, &mut names, |kernel: Kernel, _| {
        if kernel.dispatch_id.is_none_or(|id| !counted_ids.contains(&id))
            && filter.keeps_gpu(kernel.gpu)
            && filter.keeps_dispatch(kernel.dispatch_id)
        {
            let size = [kernel.grid_size(), kernel.workgroup_size(), kernel.lds_bytes];
            let like = all.entry((kernel.name, size, kernel.duration_ns.checked_ilog2()));
            like.or_default().add(Launches { count: 1, total_ns: kernel.duration_ns as f64 });
        }
    })?;
    let mut uncounted = Uncounted::default();
    for ((name, size, _), launches) in all {
        uncounted.entry((demangle(&names[name]).into(), size)).or_default().push(launches);
    }
    Ok(uncounted)
}

/// Shares the launches that were not counted out among sets of counted ones, each to the set whose
/// mean time is nearest its own.
pub fn share_out<'a>(
    uncounted: impl Iterator<Item = &'a Launches>,
    means_ns: &[f64],
) -> Vec<Launches> {
    let mut shares = vec![Launches::default(); means_ns.len()];
    for launches in uncounted {
        let distance = |mean_ns: f64| (launches.mean_ns().max(1.0) / mean_ns.max(1.0)).ln().abs();
        let sets = shares.iter_mut().zip(means_ns);
        if let Some((share, _)) = sets.min_by(|a, b| distance(*a.1).total_cmp(&distance(*b.1))) {
            share.add(*launches);
        }
    }
    shares
}

row! {
    struct Work {
        start_ns: i64,
        duration_ns: i64,
        gpu: Option<i64>,
    }
}

/// The rows of the `matrix` of `part` whose GPU was running a kernel of another process of `run`. A
/// recorder keeps one process's queues apart, but no more than that.
pub fn shared_rows(
    run: &Run,
    part: &Part,
    matrix: &CounterMatrix,
    notes: &mut Notes,
) -> Result<BTreeSet<usize>, Error> {
    let mut counted = Vec::<(Option<i64>, Range<i64>, usize)>::new();
    for (row, dispatch) in matrix.dispatches.iter().enumerate() {
        // A launch with no times may have run at any moment.
        let span_ns = dispatch.start_ns.map_or(i64::MIN..i64::MAX, |start_ns| {
            let end_ns = start_ns.saturating_add(dispatch.duration_ns as i64);
            start_ns.saturating_sub(COUNTING_MARGIN_NS)..end_ns.saturating_add(COUNTING_MARGIN_NS)
        });
        counted.push((dispatch.gpu, span_ns, row));
    }
    counted.sort_by_key(|(gpu, span_ns, _)| (*gpu, span_ns.end));
    let (info, mut shared) = (&part.info, BTreeSet::new());
    let is_neighbour = |other: &latchprof_run::PartInfo| {
        (&other.host, other.repeat) == (&info.host, info.repeat)
            && other.pid != info.pid
            && other.gpus.iter().any(|gpu| info.gpus.iter().any(|own| own.id == gpu.id))
    };
    if !run.infos()?.iter().any(is_neighbour) {
        return Ok(shared);
    }
    let (untimed, timed): (Vec<_>, Vec<_>) =
        counted.into_iter().partition(|(_, span_ns, _)| span_ns.start == i64::MIN);
    for other in run.parts() {
        let other = other?;
        if !is_neighbour(&other.info) {
            continue;
        }
        let mut gpus = BTreeSet::new();
        other.scan(Table::Kernels, &mut Names::default(), |work: Work, _| {
            gpus.insert(work.gpu);
            let end_ns = work.start_ns.saturating_add(work.duration_ns);
            // One GPU's counted launches follow one another, so they begin in the order that they end.
            let first = timed.partition_point(|it| (it.0, it.1.end) <= (work.gpu, work.start_ns));
            let beside =
                timed[first..].iter().take_while(|it| it.0 == work.gpu && it.1.start < end_ns);
            shared.extend(beside.map(|(_, _, row)| *row));
        })?;
        shared.extend(untimed.iter().filter(|it| gpus.contains(&it.0)).map(|(_, _, row)| *row));
    }
    notes.spoiled += shared.len() as u64;
    Ok(shared)
}

impl Notes {
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.spoiled > 0 {
            let lost = self.lost.difference(&self.kept);
            let lost =
                Vec::from_iter(lost.map(|it| abridged(&demangle(it), NAME_BYTES).to_string()));
            let none_left = match &lost[..] {
                [] => String::new(),
                lost => format!(" None is left for {}.", some_of(lost, NAMED)),
            };
            warnings.push(format!(
                "The counters of {} of {} counted launches are dropped, since other work may have \
                run on the GPU beside them.{none_left}",
                self.spoiled, self.counted
            ));
        }
        if self.graphs > 0 {
            warnings.push(
                "HIP gave the GPU some graphs in one batch, so each of those is counted as a whole, \
                and not kernel by kernel."
                    .into(),
            );
        }
        warnings
    }
}
