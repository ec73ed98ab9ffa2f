//! Hardware counters with a row for each dispatch and a column for each counter.
//!
//! A full set has a thousand counters a dispatch, which is too many to hold as rows of the
//! `counters` table. A matrix and that table convert to each other.

mod counts;

use std::ops::Range;

use rustc_hash::FxHashMap;

pub use self::counts::Counts;
use crate::row::NULL;
use crate::tables::{CountedLaunch, Counter, Kernel};
use crate::{Cell, Column, Error, Name, Names, Part, Table};

/// Counting goes on for up to this long around a kernel, and for much less at times.
pub const COUNTING_MARGIN_NS: i64 = 100_000;
const CELLS_IN_STRETCH: usize = 1 << 13;

/// One execution of a kernel. Any of its numbers may be NaN, for missing.
#[derive(Clone, Copy, Debug)]
pub struct Dispatch {
    /// The kernel's symbol, among the matrix's `names`.
    pub name: Name,
    /// The dispatch's number among the process's kernels.
    pub id: Option<i64>,
    /// The id of the GPU that ran the kernel.
    pub gpu: Option<i64>,
    /// When the kernel began.
    pub start_ns: Option<i64>,
    /// How long the kernel ran. It has a fraction where the tool that joined the passes left one,
    /// and is negative where the input has the kernel end before it starts.
    pub duration_ns: f64,
    /// The sizes and resources that the kernel was launched with.
    pub launch: Launch,
}

/// The sizes and resources of a dispatch, as formulas take them. NaN stands for a missing value.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// Work-items in the whole grid.
    pub grid: f64,
    /// Work-items in a workgroup.
    pub workgroup: f64,
    /// Shared memory for each workgroup.
    pub lds_bytes: f64,
    /// Private memory for each work-item.
    pub scratch_bytes: f64,
    /// Vector registers.
    pub vgprs: f64,
    /// Accumulation registers.
    pub agprs: f64,
    /// Scalar registers.
    pub sgprs: f64,
}

impl From<&Kernel> for Dispatch {
    fn from(kernel: &Kernel) -> Self {
        let number = |value: Option<i64>| value.map_or(f64::NAN, |value| value as f64);
        let product = |x, y: Option<i64>, z: Option<i64>| {
            number(x) * y.unwrap_or(1) as f64 * z.unwrap_or(1) as f64
        };
        Self {
            name: kernel.name,
            id: kernel.dispatch_id,
            gpu: kernel.gpu,
            start_ns: Some(kernel.start_ns),
            duration_ns: kernel.duration_ns as f64,
            launch: Launch {
                grid: product(kernel.grid_x, kernel.grid_y, kernel.grid_z),
                workgroup: product(kernel.workgroup_x, kernel.workgroup_y, kernel.workgroup_z),
                lds_bytes: number(kernel.lds_bytes),
                scratch_bytes: number(kernel.scratch_bytes),
                vgprs: number(kernel.vgprs),
                agprs: number(kernel.agprs),
                sgprs: number(kernel.sgprs),
            },
        }
    }
}

impl Dispatch {
    /// The dispatch of `kernel`, with its times missing.
    pub fn untimed(kernel: &Kernel) -> Self {
        Self { start_ns: None, duration_ns: f64::NAN, ..kernel.into() }
    }

    /// The dispatch as a row of the kernels table, less its times.
    pub fn kernel(&self, name: Name) -> Kernel {
        let known = |value: f64| (!value.is_nan()).then_some(value as i64);
        Kernel {
            name,
            dispatch_id: self.id,
            gpu: self.gpu,
            grid_x: known(self.launch.grid),
            workgroup_x: known(self.launch.workgroup),
            lds_bytes: known(self.launch.lds_bytes),
            scratch_bytes: known(self.launch.scratch_bytes),
            vgprs: known(self.launch.vgprs),
            agprs: known(self.launch.agprs),
            sgprs: known(self.launch.sgprs),
            ..Default::default()
        }
    }
}

/// What was counted in some dispatches.
#[derive(Clone, Debug, Default)]
pub struct CounterMatrix {
    /// The kernels' symbols.
    pub names: Names,
    /// The dispatch that each row is about.
    pub dispatches: Vec<Dispatch>,
    /// The columns' names, as the input spells them.
    pub counters: Names,
    /// The counts of each of `counters`, in the same order.
    pub columns: Vec<Counts>,
}

impl CounterMatrix {
    /// The place of a counter's column, which is added if it is new.
    pub fn column(&mut self, counter: &str) -> usize {
        let place = self.counters.intern(counter).index();
        self.columns.resize_with(self.columns.len().max(place + 1), Counts::default);
        place
    }

    pub(crate) fn of(part: &Part) -> Result<Self, Error> {
        let (mut matrix, mut names) = (Self::default(), Names::default());
        let (mut rows, mut columns) = (FxHashMap::default(), FxHashMap::default());
        part.scan(Table::Counters, &mut names, |row: Counter, names| {
            let Counter { name, dispatch_id, gpu, counter, value } = row;
            let row = *rows.entry((name, dispatch_id, gpu)).or_insert_with(|| {
                let name = matrix.names.intern(&names[name]);
                let kernel = Kernel { name, dispatch_id, gpu, ..Default::default() };
                matrix.dispatches.push(Dispatch::untimed(&kernel));
                matrix.dispatches.len() - 1
            });
            let column = *columns.entry(counter).or_insert_with(|| matrix.column(&names[counter]));
            let before = matrix.columns[column].get(row);
            matrix.columns[column].set(row, if before.is_nan() { value } else { before + value });
        })?;
        part.scan(Table::CountedLaunches, &mut names, |launch: CountedLaunch, _| {
            if let Some(&row) = rows.get(&(launch.name, launch.dispatch_id, launch.gpu)) {
                let dispatch = &mut matrix.dispatches[row];
                *dispatch = Dispatch {
                    name: dispatch.name,
                    start_ns: launch.start_ns,
                    duration_ns: launch.duration_ns.map_or(f64::NAN, |ns| ns as f64),
                    ..(&launch.kernel()).into()
                };
            }
        })?;
        if part.has(Table::CountedLaunches) {
            return Ok(matrix);
        }
        part.scan(Table::Kernels, &mut names, |kernel: Kernel, _| {
            if let Some(&row) = rows.get(&(kernel.name, kernel.dispatch_id, kernel.gpu)) {
                let dispatch = &mut matrix.dispatches[row];
                *dispatch = Dispatch { name: dispatch.name, ..(&kernel).into() };
            }
        })?;
        Ok(matrix)
    }

    /// Ranges of dispatches that are each a modest number of rows as a table.
    pub(crate) fn stretches(&self) -> impl Iterator<Item = (usize, usize)> {
        let (rows, step) = (self.dispatches.len(), CELLS_IN_STRETCH / self.columns.len().max(1));
        (0..rows).step_by(step.max(1)).map(move |first| (first, rows.min(first + step.max(1))))
    }

    /// The `wanted` columns of the counters table for some dispatches.
    pub(crate) fn as_table(
        &self,
        rows: Range<usize>,
        wanted: &[Column],
        names: &mut Names,
    ) -> Vec<Vec<i64>> {
        let counters: Vec<_> = self.counters.texts().map(|text| names.intern(text)).collect();
        let mut table = vec![Vec::new(); wanted.len()];
        for (row, dispatch) in rows.clone().zip(&self.dispatches[rows]) {
            let kernel = names.intern(&self.names[dispatch.name]);
            let values =
                counters.iter().zip(&self.columns).map(|(name, counts)| (name, counts.get(row)));
            for (counter, value) in values.filter(|(_, value)| !value.is_nan()) {
                for (column, cells) in wanted.iter().zip(&mut table) {
                    cells.push(match column.name {
                        "name" => kernel.to_cell(),
                        "dispatch_id" => dispatch.id.to_cell(),
                        "gpu" => dispatch.gpu.to_cell(),
                        "counter" => counter.to_cell(),
                        "value" => value.to_cell(),
                        _ => NULL,
                    });
                }
            }
        }
        table
    }
}
