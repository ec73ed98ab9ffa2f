//! Joining the passes of a program that was run once for each set of counters.

use std::collections::BTreeMap;

use latchprof_run::Names;
use latchprof_run::counter_matrix::CounterMatrix;
use latchprof_symbols::demangle;
use rustc_hash::FxHashMap;

/// What to tell the user, if anything was dropped. `dropped` has, for each kernel's name, how many
/// of its dispatches some pass lacked.
fn about_dropped(dropped: &BTreeMap<&str, usize>) -> Option<String> {
    let (name, &most) = dropped.iter().max_by_key(|(_, count)| **count)?;
    let all: usize = dropped.values().sum();
    Some(format!(
        "{all} {} not in every pass, and {} dropped in joining the counters: {most} of {}{}. \
         The program has to launch the same kernels at the same sizes each time it runs.",
        if all == 1 { "dispatch is" } else { "dispatches are" },
        if all == 1 { "was" } else { "were" },
        latchprof_text::abridged(name, 60),
        if all == most { "" } else { ", and others" },
    ))
}

/// The counters of several passes, as if one pass had counted them all.
pub struct JoinedPasses {
    /// The dispatches that every pass has, as the first describes them. A counter that several
    /// have is the first one's.
    pub matrix: CounterMatrix,
    /// For each pass, how long it took over each of the matrix's dispatches.
    durations_ns: Vec<Vec<f64>>,
    /// Tells of the dispatches that some pass lacks, which are not in the matrix.
    pub warning: Option<String>,
}

impl JoinedPasses {
    /// Gives each dispatch its mean duration over the passes, in whole nanoseconds as the kernels
    /// table has it. A negative duration is kept as it is, so that no mean hides it.
    pub fn average_durations(&mut self) {
        for (row, dispatch) in self.matrix.dispatches.iter_mut().enumerate() {
            let known = self.durations_ns.iter().map(|pass| pass[row]).filter(|ns| !ns.is_nan());
            let mean = known.clone().sum::<f64>() / known.clone().count() as f64;
            dispatch.duration_ns = known.clone().find(|&ns| ns < 0.0).unwrap_or(mean.round());
        }
    }
}

/// A kernel, its grid, and how many such dispatches came before.
type Key = (usize, u64, usize);

/// Each row's key, in the order of the rows.
fn keys(pass: &CounterMatrix, kernels: &mut Names, with_grid: bool) -> Vec<Key> {
    let shared: Vec<_> =
        pass.names.texts().map(|name| kernels.intern(demangle(name).trim()).index()).collect();
    let mut order: Vec<_> = (0..pass.dispatches.len()).collect();
    // Dispatches are written as they finish, which need not be as they were launched.
    order.sort_by_key(|&row| pass.dispatches[row].id);
    let (mut keys, mut seen) = (vec![Key::default(); order.len()], FxHashMap::default());
    for row in order {
        let dispatch = &pass.dispatches[row];
        let (kernel, grid) = (shared[dispatch.name.index()], dispatch.launch.grid as u64);
        let grid = if with_grid { grid } else { 0 };
        let before: &mut usize = seen.entry((kernel, grid)).or_default();
        keys[row] = (kernel, grid, *before);
        *before += 1;
    }
    keys
}

/// The k-th dispatch of a kernel at one grid size is taken to be the same in every pass.
pub fn join_passes(passes: Vec<CounterMatrix>) -> JoinedPasses {
    let mut kernels = Names::default();
    let with_grid =
        passes.iter().flat_map(|pass| &pass.dispatches).all(|row| !row.launch.grid.is_nan());
    let keys: Vec<_> = passes.iter().map(|pass| keys(pass, &mut kernels, with_grid)).collect();
    let mut found = FxHashMap::<Key, Vec<usize>>::default();
    for (row, key) in keys.iter().flat_map(|keys| keys.iter().enumerate()) {
        found.entry(*key).or_default().push(row);
    }
    let (mut dropped, kernels) = (BTreeMap::new(), kernels.texts().collect::<Vec<_>>());
    for (kernel, ..) in found.extract_if(|_, rows| rows.len() < passes.len()).map(|(key, _)| key) {
        *dropped.entry(kernels[kernel]).or_default() += 1;
    }
    let kept: Vec<_> = keys.iter().take(1).flatten().filter_map(|key| found.get(key)).collect();

    let (mut matrix, mut durations_ns) = (CounterMatrix::default(), Vec::new());
    for (place, pass) in passes.into_iter().enumerate() {
        let rows: Vec<_> = kept.iter().map(|rows| rows[place]).collect();
        let is_in_order = rows.iter().copied().eq(0..pass.dispatches.len());
        durations_ns.push(rows.iter().map(|&row| pass.dispatches[row].duration_ns).collect());
        for (counter, counts) in pass.counters.texts().zip(pass.columns) {
            if matrix.counters.intern(counter).index() == matrix.columns.len() {
                matrix.columns.push(if is_in_order {
                    counts
                } else {
                    rows.iter().map(|&row| counts.get(row)).collect()
                });
            }
        }
        if place == 0 {
            matrix.dispatches = rows.iter().map(|&row| pass.dispatches[row]).collect();
            matrix.names = pass.names;
        }
    }
    JoinedPasses { matrix, durations_ns, warning: about_dropped(&dropped) }
}
