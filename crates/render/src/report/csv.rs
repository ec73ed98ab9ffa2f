//! A report as one table for programs. Its columns are public: `docs/report.md` describes them.

use latchprof_analysis::{Summary, Timed};
use latchprof_run::EventKind;

use crate::back_end::csv::{line, number};
use crate::document::Cell;

const HEADER: &str = "kind,name,calls,total_ns,mean_ns,median_ns,min_ns,max_ns,stddev_ns,bytes,\
    self_samples,total_samples,probe\n";

/// All kinds of rows, with `top` of each if that is given.
pub fn report_csv(summary: &Summary, top: Option<usize>) -> String {
    let top = top.unwrap_or(usize::MAX);
    let mut text = HEADER.to_owned();
    for (kind, rows) in summary.events.iter() {
        for row in rows.iter().take(top) {
            let probe = summary.probes.probe_of(&row.name).filter(|_| kind == EventKind::Kernel);
            text += &timed(kind.description().csv_word, row, probe);
        }
    }
    text.extend(summary.regions.iter().take(top).map(|row| timed("region", &row.timed, None)));
    for function in summary.functions.iter().take(top) {
        let kind = if function.is_python { "python_function" } else { "function" };
        let mut cells = vec![Cell::words(kind), Cell::words(&function.name)];
        cells.resize(10, Cell::Missing);
        cells.extend([function.self_samples, function.total_samples].map(Cell::Count));
        cells.push(Cell::words(""));
        text += &line(cells);
    }
    text
}

fn timed(kind: &str, Timed { name, figures, bytes, .. }: &Timed, probe: Option<&str>) -> String {
    line([
        Cell::words(kind),
        Cell::words(name),
        Cell::Count(figures.calls),
        Cell::nanoseconds(figures.total),
        number(figures.mean()),
        number(figures.median),
        Cell::nanoseconds(figures.min),
        Cell::nanoseconds(figures.max),
        number(figures.deviation),
        Cell::known(*bytes, Cell::Count),
        Cell::Missing,
        Cell::Missing,
        Cell::words(probe.unwrap_or_default()),
    ])
}
