//! From a recording's counted launches to a workload's dispatches, each of which has every counter.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use latchprof_analysis::metrics::join_passes;
use latchprof_metrics::groups::{ALIKE, WITNESS};
use latchprof_run::counter_matrix::{CounterMatrix, Dispatch};
use latchprof_run::tables::CountedLaunch;
use latchprof_run::{Names, Run, Table};
use latchprof_symbols::demangle;
use latchprof_text::{abridged, some_of};

const NAMED: usize = 3;
const NAME_BYTES: usize = 40;

/// A word of `-d`.
pub fn parse_range(text: &str) -> Result<RangeInclusive<usize>, &'static str> {
    let (first, last) = text.split_once([':', '-']).unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(a, b)| a..=b);
    range.filter(|range| !range.is_empty()).ok_or("expected a number like 3, or a range like 5:8")
}

/// The `rows` of `matrix`, in that order, with the counters that any of them has.
fn excerpt(matrix: &CounterMatrix, rows: &[usize]) -> CounterMatrix {
    let dispatches = rows.iter().map(|&row| matrix.dispatches[row]).collect();
    let mut excerpt =
        CounterMatrix { names: matrix.names.clone(), dispatches, ..Default::default() };
    for (counter, counts) in matrix.counters.texts().zip(&matrix.columns) {
        if rows.iter().any(|&row| !counts.get(row).is_nan()) {
            let place = excerpt.column(counter);
            excerpt.columns[place] = rows.iter().map(|&row| counts.get(row)).collect();
        }
    }
    excerpt
}

fn in_order(matrix: &CounterMatrix) -> Vec<usize> {
    let mut rows = Vec::from_iter(0..matrix.dispatches.len());
    rows.sort_by_key(|&row| (matrix.dispatches[row].start_ns, matrix.dispatches[row].id));
    rows
}

fn joined(passes: Vec<CounterMatrix>) -> (CounterMatrix, Option<String>) {
    let mut joined = join_passes(passes);
    joined.average_durations();
    (excerpt(&joined.matrix, &in_order(&joined.matrix)), joined.warning)
}

/// The dispatches of each process of a program that was run once for each group. With any `wanted`
/// numbers, only those are kept.
pub fn of_passes(
    run: &Run,
    wanted: &[RangeInclusive<usize>],
    warnings: &mut Vec<String>,
) -> Result<Vec<CounterMatrix>> {
    // A process is the same in every pass if it has the same place among that pass's processes.
    let mut repeats = BTreeMap::<u32, BTreeMap<_, _>>::new();
    for part in run.parts() {
        let part = part?;
        if let Some(matrix) = part.counter_matrix()? {
            // A launch whose counts were dropped keeps its place, or all later ones would be mispaired.
            let (mut matrix, mut names) = (Arc::unwrap_or_clone(matrix), Names::default());
            part.scan(Table::CountedLaunches, &mut names, |launch: CountedLaunch, names| {
                if launch.is_spoiled != 0 {
                    let name = matrix.names.intern(&names[launch.name]);
                    let duration_ns = launch.duration_ns.map_or(f64::NAN, |ns| ns as f64);
                    let (start_ns, sizes) = (launch.start_ns, (&launch.kernel()).into());
                    matrix.dispatches.push(Dispatch { name, start_ns, duration_ns, ..sizes });
                }
            })?;
            let info = part.info;
            repeats.entry(info.repeat).or_default().insert((info.rank, info.pid), matrix);
        }
    }
    let mut repeats = Vec::from_iter(repeats.into_values().map(BTreeMap::into_values));
    let mut matrices = Vec::new();
    while let passes = Vec::from_iter(repeats.iter_mut().filter_map(Iterator::next))
        && !passes.is_empty()
    {
        let (matrix, warning) = joined(passes);
        warnings.extend(warning);
        let is_wanted = |row: &usize| wanted.is_empty() || wanted.iter().any(|it| it.contains(row));
        matrices.push(excerpt(
            &matrix,
            &Vec::from_iter((0..matrix.dispatches.len()).filter(is_wanted)),
        ));
    }
    Ok(matrices)
}

/// In order, the launches that did as much work as is usual for their kernel and size. Only those can
/// be taken for one another.
fn usual_rows(matrix: &CounterMatrix) -> Vec<usize> {
    let witness = matrix.counters.texts().position(|counter| counter == WITNESS);
    let work = |row: usize| witness.map_or(0.0, |column| matrix.columns[column].get(row));
    let kind = |row: usize| {
        let Dispatch { name, launch, .. } = matrix.dispatches[row];
        (name, [launch.grid, launch.workgroup].map(f64::to_bits))
    };
    let (mut rows, mut by_kind) = (in_order(matrix), BTreeMap::<_, Vec<f64>>::new());
    rows.iter().for_each(|&row| by_kind.entry(kind(row)).or_default().push(work(row)));
    by_kind.values_mut().for_each(|all| all.sort_by(f64::total_cmp));
    rows.retain(|&row| {
        let all = &by_kind[&kind(row)];
        let median = all[all.len() / 2];
        work(row).max(median) <= ALIKE * work(row).min(median)
    });
    rows
}

/// The dispatches of each process of a job in which `group_count` groups took turns. Each is put
/// together from one launch of its kernel for each group.
pub fn of_rotation(
    run: &Run,
    group_count: usize,
    warnings: &mut Vec<String>,
) -> Result<Vec<CounterMatrix>> {
    let (mut matrices, mut left_out) = (Vec::new(), BTreeSet::new());
    for part in run.parts() {
        let Some(matrix) = part?.counter_matrix()? else { continue };
        let mut groups = BTreeMap::<Vec<bool>, Vec<usize>>::new();
        for row in usual_rows(&matrix) {
            let is_counted = matrix.columns.iter().map(|counts| !counts.get(row).is_nan());
            groups.entry(is_counted.collect()).or_default().push(row);
        }
        let passes = Vec::from_iter(groups.values().map(|rows| excerpt(&matrix, rows)));
        let whole = (passes.len() >= group_count).then(|| joined(passes).0);
        let names = |matrix: &CounterMatrix| {
            BTreeSet::from_iter(matrix.dispatches.iter().map(|it| matrix.names[it.name].to_owned()))
        };
        left_out.extend(&names(&matrix) - &whole.as_ref().map(names).unwrap_or_default());
        matrices.extend(whole);
    }
    let named =
        Vec::from_iter(left_out.iter().map(|it| abridged(&demangle(it), NAME_BYTES).to_string()));
    warnings.extend((!named.is_empty()).then(|| {
        format!(
            "Kernels that were not launched {group_count} times alike lack some counters, and \
            are left out: {}. Attach for longer, or choose fewer blocks with -b.",
            some_of(&named, NAMED)
        )
    }));
    Ok(matrices)
}
