//! The table of traced calls: those that the program made, and then those that runtimes made for it.

use std::cmp::Reverse;

use latchprof_analysis::{Summary, Timed};
use latchprof_run::EventKind;
use latchprof_symbols::{Library, is_fortran_mpi};

use super::doubts;
use super::timed::{self, Column, SHARE_AND_TOTAL, Whole};
use crate::document::{Block, Cell, Length, Section};
use crate::units::{count, duration};

/// A brief table has this many of the runtimes' own calls at most.
const BRIEF_INNER_ROWS: usize = 3;

/// An interface is a runtime's if this part of its time is inside that runtime's calls. The rest can
/// be large, since HIP starts and shuts down HSA outside any call.
const LEAST_INSIDE: u64 = 20;

type Layer = fn(&str) -> bool;

/// Interfaces that programs call, each with the one that it is built on.
const LAYERS: [(Layer, Layer); 3] = [
    (|call| Library::of_call(call) == Some(Library::Hip), |call| call.starts_with("hsa_")),
    (
        |call| call.starts_with("cuda"),
        |call| Library::of_call(call) == Some(Library::Cuda) && !call.starts_with("cuda"),
    ),
    (is_fortran_mpi, |call| call.starts_with("MPI_")),
];

/// The calls of the program, and those of the interfaces that it used mostly through another.
fn partition(all: &[Timed]) -> (Vec<&Timed>, Vec<&Timed>) {
    let sum = |layer: Layer, ns: fn(&Timed) -> u64| {
        all.iter().filter(|row| layer(&row.name)).map(ns).fold(0, u64::saturating_add)
    };
    let is_used = |&(upper, lower): &(Layer, Layer)| {
        sum(upper, |row| row.nested_ns) > sum(lower, |row| row.own_ns().unwrap_or(0)) / LEAST_INSIDE
    };
    let lower = Vec::from_iter(LAYERS.into_iter().filter(is_used).map(|(_, lower)| lower));
    // The compiler adds calls like `__hipPushCallConfiguration` around each launch.
    all.iter().partition(|row| {
        !row.name.starts_with("__hip") && !lower.iter().any(|is_lower| is_lower(&row.name))
    })
}

pub fn section(summary: &Summary, length: Length) -> Section<'_> {
    let all = &summary.events[EventKind::ApiCall];
    let all_ns = all.iter().try_fold(0_u64, |sum, row| Some(sum.saturating_add(row.own_ns()?)));
    let (mut rows, mut inner) = partition(all);
    inner.sort_by_key(|row| Reverse(row.own_ns()));
    rows.truncate(length.rows());
    let of_program = rows.len();
    let room = (length.rows() - of_program).min(length.choose(BRIEF_INNER_ROWS, usize::MAX));
    rows.extend(inner.into_iter().take(room));

    let (whole, columns) = (Whole { heading: "share", ns: all_ns }, [Column::Typical, Column::Max]);
    let mut table = timed::table("call", &rows, whole, &columns, Length::Top(rows.len()));
    for (place, (row, timed)) in table.rows.iter_mut().zip(&rows).enumerate() {
        if place >= of_program {
            row.group = Some((1, "Calls that the runtime made for the program".into()));
        } else if let Some((ns, all_ns)) = timed.timed_ns.zip(all_ns) {
            row.cells[0] = Cell::Share(ns.min(all_ns), all_ns);
        }
    }
    let table = table.without_slivers(length).out_of(all.len());
    // With a GPU, the opening already names the calls that kept it waiting.
    let highlight =
        summary.gpus.is_empty().then(|| table.excerpt(SHARE_AND_TOTAL, |it| it.group.is_none()));
    let taking = all_ns.map(|ns| format!(" taking {}", duration(ns as f64))).unwrap_or_default();
    let (title, calls) =
        (EventKind::ApiCall.description().title, timed::all_calls(&Vec::from_iter(all)));
    let section = Section::new(title, [Block::Table(table)])
        .titled(format!("{title}: {}{taking}", count(calls)));
    doubts::marked_for_losses(summary, section.with_highlight(highlight))
}
