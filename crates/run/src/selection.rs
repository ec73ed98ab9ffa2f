//! Choosing a window of a run, and some of its ranks, processes or threads.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use crate::cut::{Cut, Window};
use crate::reader::Stored;
use crate::{Error, EventKind, Names, Part, PartInfo, Run, Table, row, run_starts};

/// An error lists this many of the ranks, processes or threads that a run has.
const MAX_LISTED: usize = 24;

/// A part of a run. The default is all of it, and an empty list leaves nothing out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// When the window begins, from the start of the run, or of each repeat.
    pub from_ns: Option<i64>,
    /// When the window ends, counted in the same way.
    pub to_ns: Option<i64>,
    /// The ranks that are wanted.
    pub ranks: Vec<u32>,
    /// The processes that are wanted.
    pub pids: Vec<u32>,
    /// The threads that are wanted.
    pub threads: Vec<i64>,
    /// Whether the processes and threads are of several runs, so that each run needs only one of them.
    pub spans_runs: bool,
}

row! {
    struct OnThread {
        thread: Option<i64>,
        gpu: Option<i64>,
    }
}

impl Selection {
    /// Whether it leaves nothing out.
    pub fn is_everything(&self) -> bool {
        *self == Self { spans_runs: self.spans_runs, ..Self::default() }
    }

    /// The window on the clock of a part for which the run began at `start_ns`.
    fn window(&self, start_ns: i64) -> Window {
        let from_ns = self.from_ns.filter(|&ns| ns > 0);
        Window {
            from_ns: from_ns.map_or(i64::MIN, |ns| start_ns.saturating_add(ns)),
            to_ns: self.to_ns.map_or(i64::MAX, |ns| start_ns.saturating_add(ns)),
        }
    }
}

impl Run {
    /// A view of the run that has only what `selection` chooses. What crosses an edge of the window
    /// is cut off there.
    pub fn narrowed(self, selection: &Selection) -> Result<Self, Error> {
        if selection.is_everything() {
            return Ok(self);
        }
        let infos = self.infos()?;
        let starts = run_starts(&infos);
        let windows = Vec::from_iter(starts.iter().map(|&start_ns| selection.window(start_ns)));
        let mut places = self.chosen_processes(selection, &infos)?;
        if selection.from_ns.or(selection.to_ns).is_some() {
            keep_in_window(&mut places, &infos, &starts, &windows)?;
        }
        let shared_gpus = self.gpus_with_other_work(selection, &infos, &windows, &places)?;

        let mut cuts = BTreeMap::new();
        for &place in &places {
            let part = Self::open_part(&self.parts[place])?;
            let mut cut = Cut::of(&part, windows[place], &selection.threads)?;
            let shared = shared_gpus.get(&(&*part.info.host, part.info.repeat));
            cut.info.excerpt.gpus_with_other_work.extend(shared.into_iter().flatten());
            if places.len() < infos.len() {
                cut.info.ranks = None;
            }
            // An import keeps the warnings about all its files in its first part.
            if cuts.is_empty() && place > 0 && infos[0].origin == crate::Origin::Import {
                cut.info.warnings.extend_from_slice(&infos[0].warnings);
            }
            cuts.insert(place, Arc::new(cut));
        }
        let narrow = |(place, whole)| {
            Some(Stored::Narrowed { whole: Box::new(whole), cut: cuts.remove(&place)? })
        };
        Ok(Self {
            parts: self.parts.into_iter().enumerate().filter_map(narrow).collect(),
            starts: Some(places.iter().map(|&place| starts[place]).collect()),
            selection: selection.clone(),
        })
    }

    /// The places of the parts that have the chosen ranks, processes and threads.
    fn chosen_processes(
        &self,
        selection: &Selection,
        infos: &[PartInfo],
    ) -> Result<Vec<usize>, Error> {
        let mut places = Vec::from_iter(0..infos.len());
        let ranks = |place: usize| Ok(BTreeSet::from_iter(infos[place].rank));
        keep_those_with(&mut places, ["rank", "ranks"], (&selection.ranks, false), ranks)?;
        let pids = |place: usize| Ok(BTreeSet::from_iter(infos[place].pid));
        keep_those_with(
            &mut places,
            ["process", "processes"],
            (&selection.pids, selection.spans_runs),
            pids,
        )?;
        let threads = |place: usize| threads_of(&Self::open_part(&self.parts[place])?);
        keep_those_with(
            &mut places,
            ["thread", "threads"],
            (&selection.threads, selection.spans_runs),
            threads,
        )?;
        Ok(places)
    }

    /// By host and repeat, the GPUs that worked in the window for a process or thread that is left out.
    fn gpus_with_other_work<'a>(
        &self,
        selection: &Selection,
        infos: &'a [PartInfo],
        windows: &[Window],
        chosen: &[usize],
    ) -> Result<BTreeMap<(&'a str, u32), BTreeSet<i64>>, Error> {
        let key = |place: usize| (&*infos[place].host, infos[place].repeat);
        let mut gpus = BTreeMap::from_iter(chosen.iter().map(|&at| (key(at), BTreeSet::new())));
        for (place, stored) in self.parts.iter().enumerate() {
            let is_chosen = chosen.binary_search(&place).is_ok();
            let is_all_chosen = is_chosen && selection.threads.is_empty();
            let Some(gpus) = gpus.get_mut(&key(place)).filter(|_| !is_all_chosen) else { continue };
            let part = Self::open_part(stored)?.during(windows[place]);
            for table in EventKind::gpu_work_tables() {
                part.scan(table, &mut Names::default(), |work: OnThread, _| {
                    if !(is_chosen && work.thread.is_some_and(|id| selection.threads.contains(&id)))
                    {
                        gpus.extend(work.gpu);
                    }
                })?;
            }
        }
        Ok(gpus)
    }
}

fn threads_of(part: &Part) -> Result<BTreeSet<i64>, Error> {
    let (mut threads, mut last) = (BTreeSet::new(), None);
    for &table in Table::ALL.iter().filter(|table| table.has_column("thread")) {
        part.scan(table, &mut Names::default(), |row: OnThread, _| {
            if std::mem::replace(&mut last, row.thread) != row.thread {
                threads.extend(row.thread);
            }
        })?;
    }
    Ok(threads)
}

/// Keeps the `places` whose part has one of the `wanted` numbers. Each of those has to be in some part,
/// unless one is enough.
fn keep_those_with<T: Copy + Ord + Display>(
    places: &mut Vec<usize>,
    [noun, plural]: [&str; 2],
    (wanted, is_one_enough): (&[T], bool),
    numbers_of: impl Fn(usize) -> Result<BTreeSet<T>, Error>,
) -> Result<(), Error> {
    if wanted.is_empty() {
        return Ok(());
    }
    let (mut known, mut kept) = (BTreeSet::new(), Vec::new());
    for &place in &*places {
        let numbers = numbers_of(place)?;
        if wanted.iter().any(|number| numbers.contains(number)) {
            kept.push(place);
        }
        known.extend(numbers);
    }
    *places = kept;
    let absent = wanted.iter().find(|number| !known.contains(number));
    let Some(absent) = absent.filter(|_| !is_one_enough || places.is_empty()) else {
        return Ok(());
    };
    let mut listed = Vec::from_iter(known.iter().take(MAX_LISTED).map(T::to_string));
    if let Some(last) = known.last().filter(|_| known.len() > MAX_LISTED) {
        listed.push(format!("and {} more, up to {last}", known.len() - MAX_LISTED));
    }
    Err(Error::NotSelectable(if known.is_empty() {
        format!("there is no {noun} {absent}: the input names no {plural}; leave that option out")
    } else {
        format!(
            "there is no {noun} {absent}; the {plural} to choose from are {}",
            listed.join(", ")
        )
    }))
}

/// Keeps the `places` whose part was recorded at some moment of its window.
fn keep_in_window(
    places: &mut Vec<usize>,
    infos: &[PartInfo],
    starts: &[i64],
    windows: &[Window],
) -> Result<(), Error> {
    places.retain(|&place| infos[place].start_ns < infos[place].end_ns);
    let since_start = |place: usize, ns: i64| ns.saturating_sub(starts[place]).max(0) as u64;
    let first_ns = places.iter().map(|&place| since_start(place, infos[place].start_ns)).min();
    let last_ns = places.iter().map(|&place| since_start(place, infos[place].end_ns)).max();
    places.retain(|&place| windows[place].overlaps(infos[place].start_ns, infos[place].end_ns));
    let reason = match first_ns.zip(last_ns) {
        _ if !places.is_empty() => return Ok(()),
        None => {
            "the input has no timestamps, so it has no window; leave out --from and --to".into()
        }
        Some((first_ns, last_ns)) => format!(
            "nothing was recorded in that window; give --from and --to between {:.3?} and {:.3?}",
            Duration::from_nanos(first_ns),
            Duration::from_nanos(last_ns)
        ),
    };
    Err(Error::NotSelectable(reason))
}
