//! A report as one table for programs. Its columns are public: `docs/report.md` describes them.

use latchprof_analysis::{Place, Summary, Timed};
use latchprof_run::EventKind;

use super::causes;
use crate::back_end::csv::{line, number};
use crate::document::Cell;

const HEADER: &str = "kind,name,calls,total_ns,mean_ns,median_ns,min_ns,max_ns,stddev_ns,bytes,\
    self_samples,total_samples,probe,start_ns\n";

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
        cells.extend([Cell::words(""), Cell::Missing]);
        text += &line(cells);
    }
    for step in summary
        .steps
        .iter()
        .flat_map(|steps| &steps.slowest)
        .filter(|step| step.is_slow())
        .take(top)
    {
        text += &outlier("slow_step", causes::of_step(step), &step.place, step.duration_ns);
    }
    for gap in summary.gpus.iter().flat_map(|gpu| gpu.longest_gaps.iter().take(top)) {
        text += &outlier("gap", causes::of_gap(gap), &gap.place, gap.duration_ns);
    }
    text
}

/// One gap or step, with its cause as its name.
fn outlier(kind: &str, cause: Option<String>, place: &Place, duration_ns: u64) -> String {
    let mut cells = vec![Cell::words(kind), Cell::words(cause.unwrap_or_default())];
    cells.extend([Cell::Count(1), Cell::nanoseconds(duration_ns)]);
    cells.resize(13, Cell::Missing);
    cells.push(Cell::Id(place.start_ns));
    line(cells)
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
        Cell::Missing,
    ])
}
