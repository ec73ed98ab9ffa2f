//! Gathering dispatches by kernel, and evaluating the metrics over them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use latchprof_metrics::groups::{ALIKE, WITNESS};
use latchprof_metrics::{Formula, Program, Source, Stack};
use latchprof_run::counter_matrix::Counts;
use latchprof_run::{Gpu, Names};
use latchprof_symbols::demangle;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::columns::Columns;
use super::lines::Plan;
use super::matrices::Counted;
use super::recorded::{self, Size};
use super::screening::{Place, Screen};
use super::{Doubt, Machine, Request, Rotated, Value};
use crate::Filter;

/// Dispatches that are evaluated together, few enough to stay in the nearest cache.
const WINDOW: usize = 512;
/// Less work than this is done before other threads could start.
const ROWS_WORTH_THREADS: usize = 256;
/// The group of a dispatch that is filtered out.
const LEFT_OUT: u32 = u32::MAX;
const POOLED: &str = "all kernels";

/// A counter that took turns with others says little of a kernel in fewer dispatches than this.
const FEW_DISPATCHES: u64 = 3;

/// Counted launches run alone, but do not stand for others that take over this many times as long.
const TYPICAL: f64 = 2.0;

/// The dispatches of one kernel that are alike.
pub struct Group {
    pub name: String,
    pub dispatches: u64,
    pub total_ns: f64,
    /// Whether the kernel has other groups.
    pub is_split: bool,
    /// Whether some counter is from a few of the dispatches only.
    is_sparse: bool,
    pub rotated: Option<Rotated>,
    /// In a recording, the most instructions of any of its launches over the fewest.
    spread: Option<f64>,
}

impl Group {
    /// Why counters from different dispatches may not add up to a picture of the kernel.
    pub fn doubt(&self) -> Option<Doubt> {
        let mean_ns = self.total_ns / self.dispatches as f64;
        let longer = self.rotated.map(|rotated| rotated.uncounted.mean_ns() / mean_ns);
        if let Some(longer) = longer.filter(|&longer| longer.is_finite() && longer > TYPICAL) {
            return Some(Doubt::UnlikeOthers(longer));
        }
        match self.spread {
            Some(spread) => (spread > ALIKE).then_some(Doubt::UnlikeLaunches(spread)),
            None => self.is_sparse.then_some(Doubt::FewDispatches),
        }
    }
}

#[derive(Clone, Copy)]
struct Range {
    min: f64,
    max: f64,
    count: f64,
    sum: f64,
    squares: f64,
}

impl Range {
    const EMPTY: Self =
        Self { min: f64::INFINITY, max: f64::NEG_INFINITY, count: 0.0, sum: 0.0, squares: 0.0 };

    #[inline]
    fn add(&mut self, value: f64) {
        // Plain comparisons are quicker than `min` and `max`, which have to allow for NaN.
        self.min = if value < self.min { value } else { self.min };
        self.max = if value > self.max { value } else { self.max };
        (self.count, self.sum) = (self.count + 1.0, self.sum + value);
        self.squares += value * value;
    }

    fn deviation(&self) -> f64 {
        let scatter = if self.min == self.max {
            0.0
        } else {
            self.squares - self.sum * self.sum / self.count
        };
        (scatter.max(0.0) / (self.count - 1.0)).sqrt()
    }
}

pub struct Tally<'a> {
    /// The kind of GPU that the groups ran on. `None` if there are no groups.
    pub gpu: Option<Gpu>,
    pub groups: Vec<Group>,
    /// Whether a kernel has a counter in some of its dispatches and not in others.
    pub has_gaps: bool,
    /// Each matrix's columns, and the group of each of its rows.
    matrices: Vec<(Columns<'a>, Vec<u32>)>,
    /// For a column of the means and a group, how many dispatches have it, if only some do.
    partly_counted: FxHashMap<(usize, usize), u64>,
}

/// Metrics depend on the GPU, so they are for one kind: that which was busy longest.
fn busiest(matrices: &[Counted], filter: &Filter, warnings: &mut Vec<String>) -> Option<Gpu> {
    let mut kinds = Vec::<(Gpu, f64)>::new();
    for counted in matrices {
        let mut by_gpu = BTreeMap::<_, f64>::new();
        for dispatch in counted.matrix.dispatches.iter().filter(|row| filter.keeps_gpu(row.gpu)) {
            *by_gpu.entry(dispatch.gpu).or_default() += dispatch.duration_ns.max(1.0);
        }
        for (kind, ns) in by_gpu.into_iter().map(|(id, ns)| (counted.kind_of(id), ns)) {
            match kinds.iter_mut().find(|(known, _)| is_like(known, &kind)) {
                Some((_, all_ns)) => *all_ns += ns,
                None => kinds.push((kind, ns)),
            }
        }
    }
    let (gpu, _) = kinds.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    if kinds.len() > 1 {
        warnings.push(format!(
            "The counters are from {} kinds of GPU, and the metrics are for the busiest, {}. Use \
            --gpu, or name one directory, to see another.",
            kinds.len(),
            gpu.name.as_deref().unwrap_or("which has no name")
        ));
    }
    Some(gpu.clone())
}

/// Measured roofs differ a little between like GPUs.
pub fn is_like(a: &Gpu, b: &Gpu) -> bool {
    (&a.name, a.clock_mhz, &a.hardware) == (&b.name, b.clock_mhz, &b.hardware)
}

impl<'a> Tally<'a> {
    pub fn new(
        matrices: &'a [Counted],
        filter: &Filter,
        Request { pool, rows: chosen, .. }: &Request,
        warnings: &mut Vec<String>,
    ) -> Self {
        let gpu = busiest(matrices, filter, warnings);
        let columns: Vec<_> = matrices.iter().map(|counted| Columns::of(&counted.matrix)).collect();
        let mut screen = Screen::new(matrices, &columns);
        let (mut names, mut by_kernel) = (Names::default(), Vec::<Vec<Place>>::new());
        let mut is_chosen = (0..).map(|row| chosen.as_ref().is_none_or(|rows| rows.contains(&row)));
        for (matrix, counted) in matrices.iter().enumerate() {
            let shown = counted.matrix.names.texts().map(demangle);
            let shown: Vec<_> =
                shown.map(|name| filter.keeps_kernel(&name).then_some(name)).collect();
            let (mut kernels, mut is_wanted) = (vec![None; shown.len()], BTreeMap::new());
            let dispatches = counted.matrix.dispatches.iter().zip(&mut is_chosen);
            for (row, (dispatch, is_chosen)) in dispatches.enumerate() {
                let is_wanted = *is_wanted.entry(dispatch.gpu).or_insert_with(|| {
                    let kind = counted.kind_of(dispatch.gpu);
                    gpu.iter().any(|gpu| is_like(gpu, &kind)) && filter.keeps_gpu(dispatch.gpu)
                });
                let Some(name) = &shown[dispatch.name.index()] else { continue };
                let place = Place { matrix, row };
                let is_kept = is_chosen
                    && is_wanted
                    && !counted.shared_rows.contains(&row)
                    && filter.keeps_dispatch(dispatch.id);
                if !is_kept || screen.rejects_negative(place, name) {
                    continue;
                }
                let kernel = *kernels[dispatch.name.index()]
                    .get_or_insert_with(|| names.intern(if *pool { POOLED } else { name }).index());
                by_kernel.resize_with(by_kernel.len().max(kernel + 1), Vec::new);
                by_kernel[kernel].push(place);
            }
        }

        let all_left_out = |counted: &Counted| vec![LEFT_OUT; counted.matrix.dispatches.len()];
        let mut group_of_row: Vec<_> = matrices.iter().map(all_left_out).collect();
        let mut groups = Vec::new();
        // In a recording each size has turns of its own, so its counters must not mix with another's.
        let is_rotated = !*pool && matrices.iter().all(|counted| counted.uncounted.is_some());
        for (name, mut places) in names.texts().zip(by_kernel) {
            if !*pool {
                screen.remove_wild(&mut places, name);
            }
            let mut by_size = BTreeMap::<Option<Size>, Vec<Place>>::new();
            for place in places {
                let size = is_rotated.then(|| recorded::size_of(screen.dispatch(place)));
                by_size.entry(size).or_default().push(place);
            }
            let sizes = Vec::from_iter(by_size.keys().flatten().copied());
            for (size, places) in by_size {
                let sets = if *pool { vec![places] } else { screen.split_unlike(places) };
                let ns = |set: &[Place]| -> f64 {
                    set.iter().map(|&at| screen.dispatch(at).duration_ns.max(0.0)).sum()
                };
                let key = size.map(|size| (name.to_owned(), size));
                let others =
                    matrices.iter().filter_map(|it| it.uncounted.as_ref()?.get(key.as_ref()?));
                let means_ns = Vec::from_iter(sets.iter().map(|set| ns(set) / set.len() as f64));
                let others = recorded::share_out(others.flatten(), &means_ns);
                for (set, uncounted) in sets.iter().zip(others) {
                    set.iter().for_each(|at| group_of_row[at.matrix][at.row] = groups.len() as u32);
                    let rotated = size.map(|size| {
                        let differs = |at: usize| sizes.iter().any(|other| other[at] != size[at]);
                        let [grid, workgroup, lds_bytes] =
                            std::array::from_fn(|at| size[at].filter(|_| differs(at)));
                        Rotated { grid, workgroup, lds_bytes, uncounted }
                    });
                    groups.push(Group {
                        name: name.into(),
                        dispatches: set.len() as u64,
                        total_ns: ns(set),
                        is_split: sets.len() > 1,
                        is_sparse: false,
                        rotated,
                        spread: is_rotated.then(|| screen.spread(WITNESS, set)).flatten(),
                    });
                }
            }
        }
        warnings.extend(screen.warning());
        let matrices = columns.into_iter().zip(group_of_row).collect();
        let gpu = gpu.filter(|_| !groups.is_empty());
        Self { gpu, groups, has_gaps: false, matrices, partly_counted: FxHashMap::default() }
    }

    /// `work` for each number below `count`, in parallel if there is enough of it.
    fn each<T: Send>(&self, count: usize, work: impl Fn(usize) -> T + Sync + Send) -> Vec<T> {
        if self.matrices.iter().map(|(_, rows)| rows.len()).sum::<usize>() < ROWS_WORTH_THREADS {
            (0..count).map(work).collect()
        } else {
            (0..count).into_par_iter().map(work).collect()
        }
    }

    /// Each column's mean for each group, over the dispatches that have it.
    pub fn means(&mut self) -> Columns<'static> {
        let (mut keys, mut sources) = (Names::default(), Vec::<(&str, &str, Vec<_>)>::new());
        for (columns, groups) in &self.matrices {
            for (key, name, counts) in &columns.all {
                let place = keys.intern(key).index();
                sources.extend((place == sources.len()).then(|| (&**key, &**name, Vec::new())));
                sources[place].2.push((counts, groups));
            }
        }
        let means = self.each(sources.len(), |place| {
            let (mut sums, mut window) = (vec![(0.0, 0_u64); self.groups.len()], [0.0; WINDOW]);
            for (counts, groups) in &sources[place].2 {
                for (index, groups) in groups.chunks(WINDOW).enumerate() {
                    counts.load(index * WINDOW, &mut window[..groups.len()]);
                    for (&group, &value) in
                        groups.iter().zip(&window).filter(|(_, value)| !value.is_nan())
                    {
                        if let Some((sum, count)) = sums.get_mut(group as usize) {
                            (*sum, *count) = (*sum + value, *count + 1);
                        }
                    }
                }
            }
            let counts = sums.iter().map(|&(_, count)| count).enumerate();
            let gaps: Vec<_> = counts
                .filter(|&(group, count)| (1..self.groups[group].dispatches).contains(&count))
                .collect();
            (sums.into_iter().map(|(sum, count)| sum / count as f64).collect::<Counts>(), gaps)
        });
        let mut columns = Columns::new(self.groups.len());
        for ((key, name, _), (means, gaps)) in sources.into_iter().zip(means) {
            let column = columns.add(key.into(), name, Cow::Owned(means));
            for (group, count) in gaps {
                self.partly_counted.insert((column, group), count);
                self.has_gaps = true;
                self.groups[group].is_sparse |= count < FEW_DISPATCHES;
            }
        }
        columns
    }

    /// The means of a formula's inputs, each by its column in `means`, over the dispatches that have
    /// them all. A group with no such dispatch keeps the means that it has there.
    fn joint_means(
        &self,
        formula: &Formula,
        channel: usize,
        machine: &Machine,
        means: &Columns,
    ) -> Vec<(usize, Vec<f64>)> {
        let column = |columns: &Columns, input| match columns.find(input, channel, machine)? {
            Source::Column(column) => Some(column),
            Source::Constant(_) => None,
        };
        let inputs = formula.inputs().into_iter();
        let inputs: Vec<_> =
            inputs.filter_map(|input| Some((input, column(means, input)?))).collect();
        if inputs.len() < 2 {
            return Vec::new();
        }
        let mut sums = vec![vec![0.0; self.groups.len()]; inputs.len()];
        let mut dispatches = vec![0.0; self.groups.len()];
        for (columns, groups) in &self.matrices {
            let counts =
                inputs.iter().map(|(input, _)| Some(columns.values(column(columns, input)?)));
            let Some(counts) = counts.collect::<Option<Vec<_>>>() else { continue };
            for (row, &group) in groups.iter().enumerate() {
                if group == LEFT_OUT || counts.iter().any(|counts| counts.get(row).is_nan()) {
                    continue;
                }
                dispatches[group as usize] += 1.0;
                for (sums, counts) in sums.iter_mut().zip(&counts) {
                    sums[group as usize] += counts.get(row);
                }
            }
        }
        let divide = |((_, column), sums): ((_, usize), Vec<f64>)| {
            let mean = |group: usize| match dispatches[group] {
                0.0 => means.values(column).get(group),
                count => sums[group] / count,
            };
            (column, (0..sums.len()).map(mean).collect())
        };
        inputs.into_iter().zip(sums).map(divide).collect()
    }

    /// For each group, the value of each of the plan's instances.
    pub fn values(
        &mut self,
        plan: &Plan,
        machine: &Machine,
        means: &mut Columns,
    ) -> Vec<Vec<Value>> {
        plan.prepare(means);
        self.matrices.iter_mut().for_each(|(columns, _)| plan.prepare(columns));
        let by_instance = self.each(plan.instances.len(), |place| {
            let (metric, instance, mut stack) =
                (plan.metric(place), &plan.instances[place], Stack::default());
            let program = |formula: &Option<Formula>, columns: &Columns| {
                Program::new(formula.as_ref()?, |input| {
                    columns.find(input, instance.channel, machine)
                })
            };
            let joint = match &metric.value {
                Some(formula) if self.has_gaps => {
                    self.joint_means(formula, instance.channel, machine, means)
                }
                _ => Vec::new(),
            };
            let [averages, peaks] = [&metric.value, &metric.peak].map(|formula| {
                let load =
                    |column, out: &mut [f64]| match joint.iter().find(|(of, _)| *of == column) {
                        Some((_, joint)) => out.copy_from_slice(joint),
                        None => means.values(column).load(0, out),
                    };
                Some(program(formula, means)?.run(self.groups.len(), &mut stack, load).to_vec())
            });
            let mut ranges = vec![Range::EMPTY; self.groups.len()];
            for (columns, groups) in
                self.matrices.iter().filter(|_| instance.is_shown && averages.is_some())
            {
                let Some(program) = program(&metric.value, columns) else { continue };
                for (index, groups) in groups.chunks(WINDOW).enumerate() {
                    let load =
                        |column, out: &mut [f64]| columns.values(column).load(index * WINDOW, out);
                    for (&group, &mut value) in
                        groups.iter().zip(program.run(groups.len(), &mut stack, load))
                    {
                        if let Some(range) =
                            ranges.get_mut(group as usize).filter(|_| value.is_finite())
                        {
                            range.add(value);
                        }
                    }
                }
            }
            // The sum turns -0.0 into 0.0.
            let known = |value: f64| value.is_finite().then_some(value + 0.0);
            let average = |group: usize| known(averages.as_ref()?[group]);
            let fewest = |group: usize| {
                let counts =
                    joint.iter().filter_map(|(of, _)| self.partly_counted.get(&(*of, group)));
                counts.copied().min().unwrap_or(self.groups[group].dispatches)
            };
            let value = |(group, range): (usize, Range)| Value {
                avg: average(group),
                launches: match range.count as u64 {
                    0 if average(group).is_some() => fewest(group),
                    count => count,
                },
                min: known(range.min),
                max: known(range.max),
                peak: peaks.as_ref().and_then(|peaks| known(peaks[group])),
                dispatches: range.count as u64,
                deviation: known(range.deviation()).filter(|_| range.count > 1.0),
            };
            ranges.into_iter().enumerate().map(value).collect::<Vec<_>>()
        });
        (0..self.groups.len())
            .map(|group| by_instance.iter().map(|values| values[group]).collect())
            .collect()
    }
}
