//! Narrowing one part to a window and to some of its threads.
//!
//! Rows are dropped and shortened as they are read, by their table's columns. A new table with
//! `start_ns`, `duration_ns`, `time_ns` or `thread` therefore needs nothing here.

mod nested;
mod rows;

use std::sync::Arc;

use self::nested::NestedTimes;
use crate::{Error, EventKind, Names, Part, PartInfo, Table, row};

/// A stretch of time on a part's clock, without its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The first moment in it.
    pub from_ns: i64,
    /// The first moment after it.
    pub to_ns: i64,
}

impl Window {
    pub(crate) const ALWAYS: Self = Self { from_ns: i64::MIN, to_ns: i64::MAX };

    /// Whether some of the time from `start_ns` to `end_ns` is in it, or that moment if they are equal.
    #[inline]
    pub fn overlaps(self, start_ns: i64, end_ns: i64) -> bool {
        start_ns < self.to_ns && (self.from_ns < end_ns || self.from_ns <= start_ns)
    }

    #[inline]
    fn holds(self, start_ns: i64, end_ns: i64) -> bool {
        self.from_ns <= start_ns && end_ns <= self.to_ns
    }

    /// The start and the length of the part of an interval that is in it.
    #[inline]
    fn clip(self, start_ns: i64, end_ns: i64) -> (i64, i64) {
        let start_ns = start_ns.max(self.from_ns);
        (start_ns, end_ns.min(self.to_ns).saturating_sub(start_ns))
    }
}

/// What places a table's rows in time and on a thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placing {
    /// A row lasts for `duration_ns` from `start_ns`.
    Interval,
    /// A row is at the moment in this column.
    Moment(&'static str),
    /// A row has the counts of the row of this other table that has the same id in this column.
    Owner(Table, &'static str),
    /// The rows only describe what other rows refer to, and are all kept.
    Description,
    /// The rows are sums over the whole process, which cannot be narrowed.
    Sum,
}

impl Placing {
    pub(crate) fn of(table: Table) -> Self {
        use Table::*;
        match table {
            Stacks | Locations | Frames | Threads | Callers | Probed => Self::Description,
            Counters => Self::Owner(Kernels, "dispatch_id"),
            RegionValues => Self::Owner(Regions, "region_id"),
            UntimedKernels => Self::Moment("queued_ns"),
            // A wave's start is on the GPU's own clock.
            Waves => Self::Sum,
            _ if table.has_column("start_ns") => Self::Interval,
            _ if table.has_column("time_ns") => Self::Moment("time_ns"),
            _ => Self::Sum,
        }
    }
}

/// Some ids, as runs from a first to a last, in order.
#[derive(Clone, Default)]
struct Ids(Vec<(i64, i64)>);

impl Ids {
    fn add(&mut self, id: i64) {
        match self.0.last_mut() {
            Some((_, last)) if last.checked_add(1) == Some(id) => *last = id,
            _ => self.0.push((id, id)),
        }
    }

    /// Call this once all are added.
    fn sort(&mut self) {
        self.0.sort_unstable();
        self.0.dedup_by(|later, earlier| {
            let is_joined = later.0 <= earlier.1.saturating_add(1);
            if is_joined {
                earlier.1 = earlier.1.max(later.1);
            }
            is_joined
        });
    }

    fn has(&self, id: i64) -> bool {
        let place = self.0.partition_point(|&(_, last)| last < id);
        self.0.get(place).is_some_and(|&(first, _)| first <= id)
    }
}

/// How one part is narrowed.
#[derive(Clone)]
pub(crate) struct Cut {
    /// The description of what is left.
    pub info: PartInfo,
    pub window: Window,
    /// Empty for all of them.
    threads: Vec<i64>,
    /// Whether a row that crosses an edge is dropped, and not shortened.
    drops_crossing: bool,
    /// For each table with an owner, the ids of the owners that are wholly inside the window.
    owners: Vec<(Table, Arc<Ids>)>,
    nested: NestedTimes,
}

row! {
    struct RegionTimes {
        start_ns: Option<i64>,
        instances: Option<i64>,
    }
}

impl Cut {
    fn plain(info: &PartInfo, window: Window, threads: &[i64]) -> Self {
        Self {
            info: info.clone(),
            window,
            threads: threads.into(),
            drops_crossing: false,
            owners: Vec::new(),
            nested: NestedTimes::default(),
        }
    }

    /// Reads what it has to know of `part` to narrow it.
    pub fn of(part: &Part, window: Window, threads: &[i64]) -> Result<Self, Error> {
        // An edge beyond the part's own cuts nothing, so sums over the process stay.
        let info = &part.info;
        let window = Window {
            from_ns: if info.start_ns < window.from_ns { window.from_ns } else { i64::MIN },
            to_ns: if window.to_ns < info.end_ns { window.to_ns } else { i64::MAX },
        };
        let mut cut = Self::plain(info, window, threads);
        if cut.keeps_all() {
            return Ok(cut);
        }
        let inside = part.with_cut(Arc::new(Self { drops_crossing: true, ..cut.clone() }));
        for &table in Table::ALL.iter().filter(|&&table| part.has(table)) {
            if let Placing::Owner(owner, column) = Placing::of(table) {
                // A recording also counts graphs, and kernels that have no times.
                let is_recorded = table == Table::Counters && part.has(Table::CountedLaunches);
                let owner = if is_recorded { Table::CountedLaunches } else { owner };
                let mut ids = Ids::default();
                inside.scan_column(owner, column, |id| ids.add(id))?;
                ids.sort();
                cut.owners.push((table, Arc::new(ids)));
            }
        }
        if window != Window::ALWAYS {
            cut.nested = NestedTimes::of(part, window)?;
        }
        cut.describe_edges(part);
        cut.warn_of_sums(part)?;
        Ok(cut)
    }

    pub fn keeps_all(&self) -> bool {
        self.window == Window::ALWAYS && self.threads.is_empty()
    }

    fn describe_edges(&mut self, part: &Part) {
        let (Window { from_ns, to_ns }, info) = (self.window, &mut self.info);
        let work = EventKind::gpu_work_tables().flat_map(|table| part.chunks(table));
        let starts = Vec::from_iter(work.map(|chunk| chunk.bounds("start_ns")));
        info.excerpt.lacks_threads |= !self.threads.is_empty();
        if from_ns != i64::MIN {
            info.start_ns = from_ns;
            info.excerpt.lacks_start = true;
            info.excerpt.has_earlier_work |= starts.iter().any(|&(first_ns, _)| first_ns < from_ns);
        }
        if to_ns != i64::MAX {
            info.end_ns = to_ns;
            info.excerpt.lacks_end = true;
            info.excerpt.has_later_work |= starts.iter().any(|&(_, last_ns)| to_ns <= last_ns);
        }
        for time_ns in [&mut info.gpu_start_ns, &mut info.gpu_end_ns].into_iter().flatten() {
            *time_ns = (*time_ns).max(from_ns).min(to_ns);
        }
        // Launches that were never reported are the last ones of the recording.
        if info.excerpt.has_later_work {
            info.unreported_launches = 0;
            info.unreported_kernels.clear();
        }
    }

    fn warn_of_sums(&mut self, part: &Part) -> Result<(), Error> {
        let is_sum = |table: &&Table| Placing::of(**table) == Placing::Sum && part.has(**table);
        let mut sums = Vec::from_iter(Table::ALL.iter().filter(is_sum).map(|table| table.name()));
        if self.window != Window::ALWAYS {
            let mut has_untimed = false;
            part.scan(Table::Regions, &mut Names::default(), |row: RegionTimes, _| {
                has_untimed |= row.start_ns.is_none() || row.instances.is_some();
            })?;
            sums.extend(has_untimed.then_some("regions that have no start time"));
        }
        if !sums.is_empty() {
            self.info.warnings.push(format!(
                "Sums over a whole process cannot be narrowed to a window or a thread, so these \
                are left out: {}.",
                sums.join(", ")
            ));
        }
        Ok(())
    }
}

impl Part {
    /// The part's events in `window`, cut off at its edges. Its description stays as it is.
    pub(crate) fn during(&self, window: Window) -> Self {
        self.with_cut(Arc::new(Cut::plain(&self.info, window, &[])))
    }

    /// The part from its `start_ns` on, for one whose tables also have earlier rows.
    pub fn clipped_at_start(&self) -> Result<Self, Error> {
        let (mut longer, from_ns) = (self.clone(), self.info.start_ns);
        longer.info.start_ns = i64::MIN;
        let cut = Cut::of(&longer, Window { from_ns, ..Window::ALWAYS }, &[])?;
        Ok(self.with_cut(cut.into()))
    }

    /// A narrowed part without the rows that cross an edge of its window, whose times are not their own.
    pub fn without_cut_rows(&self) -> Self {
        let mut part = self.clone();
        for cut in &mut part.cuts {
            Arc::make_mut(cut).drops_crossing = true;
        }
        part
    }
}
