//! The tables of a report for a terminal.

use latchprof_analysis::{Function, Summary, Timed};

use super::{doubts, region_tables};
use crate::DEFAULT_ROWS;
use crate::table::{Row, table};
use crate::units::{bytes, count, duration, percent};

/// Each with as many rows as were `asked` for. One with no rows is empty.
pub fn sections(summary: &Summary, asked: Option<usize>) -> [String; 10] {
    let top = asked.unwrap_or(DEFAULT_ROWS);
    let (mut kernels, calls) = (summary.kernels().to_vec(), summary.calls_by_share());
    for row in kernels.iter_mut().filter(|row| summary.probes.probe_of(&row.name).is_some()) {
        row.name.insert_str(0, "probed: ");
    }
    // Lost events may have been of any kind, so the mark goes on every title.
    let marked = |section: String| section.replacen('\n', &(doubts::of_totals(summary) + "\n"), 1);
    [
        summed_section("Kernels", ["median", "max", "kernel"], &kernels, top, spread),
        region_tables::tree_text(summary, asked),
        regions_section(summary, top),
        region_tables::imbalance_text(summary, asked),
        region_tables::counters_text(summary, asked),
        summed_section("API calls", ["median", "max", "call"], &calls, top, spread),
        summed_section(
            "Copies",
            ["size", "rate", "direction"],
            &summary.events[latchprof_run::EventKind::Copy],
            top,
            size_and_rate,
        ),
        summed_section(
            "Allocations",
            ["size", "max", "operation"],
            &summary.events[latchprof_run::EventKind::Allocation],
            top,
            size_and_max,
        ),
        functions_section(summary, top, true),
        functions_section(summary, top, false),
    ]
    .map(marked)
}

fn section(title: String, table: String, rows: usize, top: usize) -> String {
    match rows {
        0 => String::new(),
        _ if rows <= top => format!("{title}\n{table}"),
        _ => format!(
            "{title}\n{table}  … and {} more (--top {rows} shows all)\n",
            count((rows - top) as u64)
        ),
    }
}

fn known(figure: Option<String>) -> String {
    figure.unwrap_or("-".into())
}

fn time(ns: Option<u64>) -> String {
    known(ns.map(|ns| duration(ns as f64)))
}

fn calls(rows: &[Timed]) -> u64 {
    rows.iter().map(|row| row.figures.calls).fold(0, u64::saturating_add)
}

/// The two columns in which tables differ.
type Extra = fn(&Timed) -> [String; 2];

fn spread(row: &Timed) -> [String; 2] {
    [known(row.figures.median.map(duration)), time(row.figures.max)]
}

fn size_and_max(row: &Timed) -> [String; 2] {
    [known(row.bytes.map(|size| bytes(size as f64))), time(row.figures.max)]
}

fn size_and_rate(row: &Timed) -> [String; 2] {
    let moved = row.bytes.zip(row.figures.total.filter(|&ns| ns > 0));
    [
        row.bytes.map(|size| bytes(size as f64)),
        moved.map(|(size, ns)| bytes(size as f64 * 1e9 / ns as f64) + "/s"),
    ]
    .map(known)
}

fn summed_section(
    title: &str,
    headings: [&str; 3],
    rows: &[Timed],
    top: usize,
    extra: Extra,
) -> String {
    let total_ns = rows.iter().try_fold(0_u64, |sum, row| Some(sum.saturating_add(row.own_ns()?)));
    let taking = total_ns.map_or(String::new(), |ns| format!(" taking {}", duration(ns as f64)));
    timed_section(
        format!("{title}: {}{taking}", count(calls(rows))),
        ("share", total_ns),
        headings,
        rows,
        top,
        extra,
    )
}

fn timed_section(
    title: String,
    (share, whole_ns): (&str, Option<u64>),
    [first, second, noun]: [&str; 3],
    rows: &[Timed],
    top: usize,
    extra: Extra,
) -> String {
    // Statistics have a mean and no median.
    let wants_mean = first == "median" && rows.iter().any(|row| row.figures.median.is_none());
    let line = |row: &Timed| {
        let mut extra = extra(row);
        if wants_mean {
            extra[0] = known(row.figures.mean().map(duration));
        }
        let share = known(row.own_ns().zip(whole_ns).map(|(own, whole)| percent(own, whole)));
        let figures = [share, time(row.figures.total), count(row.figures.calls)]
            .into_iter()
            .chain(extra)
            .collect();
        Row { figures, name: row.name.clone(), aside: None }
    };
    let lines: Vec<_> = rows.iter().take(top).map(line).collect();
    let headings = [share, "total", "calls", if wants_mean { "mean" } else { first }, second];
    section(title, table(&headings, noun, &lines), rows.len(), top)
}

/// A tree in which each name comes once has said it all.
fn regions_section(summary: &Summary, top: usize) -> String {
    let shows_tree = region_tables::shows_tree(summary);
    if shows_tree && summary.region_tree.size() == summary.regions.len() {
        return String::new();
    }
    let regions: Vec<_> = summary.regions.iter().map(|region| region.timed.clone()).collect();
    let by_name = if shows_tree { " by name" } else { "" };
    // Regions nest, so their sum means nothing.
    let title = format!("Regions{by_name}: {} passes", count(calls(&regions)));
    let whole_ns = summary.wall_ns.or(regions.first().and_then(|longest| longest.figures.total));
    let share = if summary.wall_ns.is_some() { "of wall" } else { "of top" };
    timed_section(title, (share, whole_ns), ["median", "max", "region"], &regions, top, spread)
}

fn functions_section(summary: &Summary, top: usize, of_python: bool) -> String {
    let line = |function: &Function| Row {
        figures: [function.self_samples, function.total_samples]
            .map(|samples| percent(samples, summary.samples))
            .into(),
        name: function.name.clone(),
        aside: function
            .hottest_line
            .as_ref()
            .map(|(file, line)| format!("{}:{line}", file.rsplit('/').next().unwrap_or(file))),
    };
    // The C library's way into `main` is on every stack, and says nothing.
    let is_telling = |function: &&Function| {
        function.is_python == of_python
            && (of_python || function.self_samples > 0 || !function.name.starts_with('_'))
    };
    let functions: Vec<_> = summary.functions.iter().filter(is_telling).collect();
    let lines: Vec<_> = functions.iter().copied().take(top).map(line).collect();
    let readings = summary.python_readings;
    let basis = doubts::too_few_to_rank(summary, of_python).unwrap_or_else(|| {
        if of_python {
            format!("{} readings, as shares of all CPU time", count(readings))
        } else {
            format!("{} samples", count(summary.samples))
        }
    });
    let title = format!("{} functions: {basis}", if of_python { "Python" } else { "CPU" });
    section(
        title,
        table(&["self", "total"], "function and hottest line", &lines),
        functions.len(),
        top,
    )
}
