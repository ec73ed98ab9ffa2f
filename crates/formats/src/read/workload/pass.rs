//! One file of counters: wide, with a row for each dispatch, or long, with one for each count.

use std::path::Path;
use std::sync::mpsc;

use latchprof_run::Name;
use latchprof_run::counter_matrix::{CounterMatrix, Dispatch};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::read::csv::{self, Header};
use crate::read::error::{Problem, Result, RowError};
use crate::read::events::Fields;
use crate::read::layout::{Field, Layout, Rows};
use crate::read::sink::Sink;
use crate::read::table::{Cells, Row};
use crate::read::text::{Progress, Text};

/// Each level's pass has a counter of this name, which stands for that level's sum over time.
const ACCUMULATOR: &str = "SQ_ACCUM_PREV_HIRES";
const CELLS_IN_BLOCK: usize = 1 << 16;
const BLOCKS_IN_FLIGHT: usize = 4;

/// Finds each counter its column, or none if an earlier pass has it.
struct Columns<'a> {
    level: Option<&'a str>,
    earlier: &'a FxHashSet<String>,
    known: FxHashMap<String, Option<usize>>,
}

impl Columns<'_> {
    fn of(&mut self, counter: &str, matrix: &mut CounterMatrix) -> Option<usize> {
        if let Some(&column) = self.known.get(counter) {
            return column;
        }
        let capitals = counter.trim().to_ascii_uppercase();
        let name = match self.level {
            Some(level) if capitals == ACCUMULATOR => Some(format!("{level}_ACCUM")),
            _ if capitals.starts_with(ACCUMULATOR) => None,
            _ if !self.earlier.contains(&capitals) => Some(counter.trim().into()),
            // A latency is the level over the events that were counted along with it.
            Some(level) if capitals.starts_with("SQ") => Some(format!("{capitals}@{level}")),
            _ => None,
        };
        *self.known.entry(counter.into()).or_insert(name.map(|name| matrix.column(&name)))
    }
}

/// A timestamp as whole nanoseconds and the rest. Joining passes leaves means with decimals.
fn timestamp(row: &Row<impl Cells>, field: Field) -> Result<Option<(i64, f64)>, RowError> {
    match row.integer(field) {
        Err(error) if !error.is_rounding() => {
            let ns = row.real(row.layout.place(field))?;
            Ok(ns.map(|ns| (ns as i64, ns.fract())))
        }
        whole => Ok(whole?.map(|ns| (ns, 0.0))),
    }
}

fn dispatch(row: &Row<impl Cells>, name: Name, is_suspect: bool) -> Result<Dispatch, RowError> {
    let untimed = Dispatch::untimed(&row.kernel(name)?);
    match (timestamp(row, Field::Start)?, timestamp(row, Field::End)?) {
        (start, end) if is_suspect && end < start => Err(RowError::EndsBeforeStart),
        (Some(start), Some(end)) if start.0 >= 0 && end != start => Ok(Dispatch {
            start_ns: Some(start.0),
            duration_ns: end.0.saturating_sub(start.0) as f64 + end.1 - start.1,
            ..untimed
        }),
        _ => Ok(untimed),
    }
}

/// A long file's dispatches. It may hold several passes, which each have their own times.
#[derive(Default)]
struct Long {
    rows: FxHashMap<(Option<i64>, Name, [u64; 3]), usize>,
    /// For each row: its durations, and how many counts had each.
    durations: Vec<Vec<(f64, usize)>>,
}

impl Long {
    fn row_of(&mut self, dispatch: Dispatch, matrix: &mut CounterMatrix) -> usize {
        let launch = dispatch.launch;
        let size = [launch.grid, launch.workgroup, launch.lds_bytes].map(f64::to_bits);
        let row = *self.rows.entry((dispatch.id, dispatch.name, size)).or_insert_with(|| {
            matrix.dispatches.push(dispatch);
            self.durations.push(Vec::new());
            matrix.dispatches.len() - 1
        });
        match self.durations[row].last_mut() {
            _ if dispatch.duration_ns.is_nan() => {}
            Some((ns, counts)) if *ns == dispatch.duration_ns => *counts += 1,
            _ => self.durations[row].push((dispatch.duration_ns, 1)),
        }
        row
    }

    /// A dispatch takes the median duration of its counts, as in rocprof-compute. A negative one is
    /// kept as it is, so that the dispatch is known to be faulty.
    fn finish(self, matrix: &mut CounterMatrix) {
        for (dispatch, mut durations) in matrix.dispatches.iter_mut().zip(self.durations) {
            durations.sort_by(|a, b| a.0.total_cmp(&b.0));
            let all: usize = durations.iter().map(|(_, counts)| counts).sum();
            let nth = |place| {
                let mut each =
                    durations.iter().flat_map(|&(ns, counts)| std::iter::repeat_n(ns, counts));
                each.nth(place).unwrap_or(f64::NAN)
            };
            dispatch.duration_ns = match nth(0) {
                least if least < 0.0 => least,
                _ => nth(all / 2).midpoint(nth(all.saturating_sub(1) / 2)),
            };
        }
    }
}

fn read_long(
    text: Text,
    header: &Header,
    mut columns: Columns,
    matrix: &mut CounterMatrix,
    sink: &mut Sink,
) -> Result<()> {
    let (layout, mut long) = (&header.layout, Long::default());
    let result = csv::each_row(text, header, sink, |cells, is_suspect, _| {
        let row = Row { layout, cells };
        let dispatch = dispatch(&row, matrix.names.intern(&row.name()), is_suspect)?;
        let value = row.real(layout.place(Field::CounterValue))?;
        let place = long.row_of(dispatch, matrix);
        if let Some((column, value)) =
            columns.of(&row.text(Field::CounterName).unwrap_or_default(), matrix).zip(value)
        {
            matrix.columns[column].set(place, value);
        }
        Ok(())
    });
    long.finish(matrix);
    result
}

fn read_wide(
    text: Text,
    header: &Header,
    mut columns: Columns,
    matrix: &mut CounterMatrix,
    sink: &mut Sink,
) -> Result<()> {
    let layout @ Layout { headings, .. } = &header.layout;
    let places = (0..headings.len()).filter(|&place| layout.is_counter(place));
    let mut places: Vec<_> =
        places.filter_map(|place| Some((place, columns.of(&headings[place], matrix)?))).collect();
    let mut seen = FxHashSet::default();
    places.retain(|&(_, column)| seen.insert(column));
    let CounterMatrix { names, dispatches, columns, .. } = matrix;
    let (blocks, arriving) = mpsc::sync_channel::<Vec<f64>>(BLOCKS_IN_FLIGHT);
    let (places, width) = (&places, places.len());
    std::thread::scope(|scope| {
        // Turning rows into columns takes about as long as splitting them.
        scope.spawn(move || {
            let mut local = Vec::new();
            for block in arriving {
                // Another processor's cache is slow to read out of order.
                local.clone_from(&block);
                for (offset, &(_, column)) in places.iter().enumerate() {
                    columns[column].extend(local.chunks_exact(width).map(|row| row[offset]));
                }
            }
        });
        let mut block = Vec::new();
        let result = csv::each_row(text, header, sink, |cells, is_suspect, _| {
            let (row, start) = (Row { layout, cells }, block.len());
            let dispatch = dispatch(&row, names.intern(&row.name()), is_suspect)?;
            block.resize(start + width, 0.0);
            let filled =
                block[start..].iter_mut().zip(places).try_for_each(|(cell, (place, _))| {
                    row.real(Some(*place)).map(|value| *cell = value.unwrap_or(f64::NAN))
                });
            filled.inspect_err(|_| block.truncate(start))?;
            dispatches.push(dispatch);
            if block.len() >= CELLS_IN_BLOCK {
                let next = Vec::with_capacity(block.len());
                let _ = blocks.send(std::mem::replace(&mut block, next));
            }
            Ok(())
        });
        let _ = blocks.send(block);
        drop(blocks);
        result
    })
}

/// All that is whole, and how reading ended. `earlier` has the other passes' counters, in capitals.
pub fn read(
    path: &Path,
    level: Option<&str>,
    earlier: &mut FxHashSet<String>,
    progress: Progress,
    sink: &mut Sink,
) -> (CounterMatrix, Result<()>) {
    let mut matrix = CounterMatrix::default();
    let columns = Columns { level, earlier, known: FxHashMap::default() };
    let result = Text::open(path, progress).and_then(|text| {
        let header = Header::find(text.rest());
        match header.as_ref().and_then(|header| Some((header, header.layout.rows()?))) {
            Some((header, Rows::Counters)) => read_long(text, header, columns, &mut matrix, sink),
            Some((header, Rows::KERNELS)) => read_wide(text, header, columns, &mut matrix, sink),
            _ if text.rest().trim_ascii().is_empty() => Ok(()),
            _ if !text.rest().contains(&b'\n') && text.has_ended() => Err(Problem::CutShort),
            _ => Err(Problem::new(
                "it has no header with Kernel_Name, Start_Timestamp and End_Timestamp. Use the \
                file as rocprof-compute wrote it",
            )),
        }
    });
    earlier.extend(matrix.counters.texts().map(str::to_ascii_uppercase));
    (matrix, result)
}
