//! What each of a job's processes did.

use std::cmp::Reverse;

use latchprof_analysis::{ProcessUse, Summary};
use latchprof_text::file_name;

use crate::document::{Block, Cell, Length, Row, Section, Table};
use crate::names::command_line;
use crate::units::count;

/// Enough for a launcher and two nodes' worth of workers.
const BRIEF_ROWS: usize = 20;
/// A page has a row for every rank of a large job.
const LONG_ROWS: usize = 4000;

/// A row for each process, if there are several at a time.
pub fn section(summary: &Summary, length: Length) -> Section<'_> {
    let all = &summary.each_process;
    let is_known = |process: &ProcessUse| process.cpu_ns.is_some() || process.kernels.is_some();
    if all.len() <= summary.repeats || !all.iter().any(is_known) {
        return Section::empty();
    }
    let has_ranks = all.iter().any(|process| process.rank.is_some());
    let has_gpu = !summary.gpus.is_empty() || !summary.kernels().is_empty();
    let id = |id: Option<u32>| Cell::known(id, |id| Cell::Id(id.into()));
    let row = |process: &ProcessUse| {
        let mut cells = Vec::from_iter(has_ranks.then(|| id(process.rank)));
        cells.extend([id(process.pid), Cell::nanoseconds(process.cpu_ns)]);
        let on_gpu = match process.kernels {
            Some((kernels, ns)) => [Cell::Count(kernels), Cell::nanoseconds(ns)],
            None => [Cell::words("not traced"), Cell::Missing],
        };
        cells.extend(on_gpu.into_iter().filter(|_| has_gpu));
        let mut words = process.command.iter().map(String::as_str);
        let program = words.next().map(file_name);
        let lost = process.lost_events;
        Row::about(command_line(program.into_iter().chain(words)), cells)
            .with_aside((lost > 0).then(|| format!("({} lost)", count(lost))))
    };
    let mut headings = Vec::from_iter(has_ranks.then_some("rank"));
    headings.extend(["pid", "CPU"]);
    headings.extend(["kernels", "GPU"].into_iter().filter(|_| has_gpu));
    let work = |process: &ProcessUse| (process.kernels.map_or(0, |(_, ns)| ns), process.cpu_ns);
    let (shown, left_out) = busiest(all, length, work);
    let table = Table { left_out, ..Table::new("command", &headings, shown.into_iter().map(row)) };
    Section::new("Processes", [Block::Table(table)]).titled("Processes")
}

/// The items of `all` that did the most `work`, in their own order, and a line about the rest.
pub fn busiest<T, W: Ord>(
    all: &[T],
    length: Length,
    work: impl Fn(&T) -> W,
) -> (Vec<&T>, Option<String>) {
    let mut places = Vec::from_iter(0..all.len());
    places.sort_by_key(|&place| Reverse(work(&all[place])));
    places.truncate(length.choose(BRIEF_ROWS, LONG_ROWS));
    places.sort_unstable();
    // `record` prints this too, and has no `--top`.
    let more = all.len() - places.len();
    let left_out = (more > 0).then(|| {
        format!("… and {} that did less (report --top {} shows all)", count(more as u64), all.len())
    });
    (places.into_iter().map(|place| &all[place]).collect(), left_out)
}
