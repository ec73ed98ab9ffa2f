//! A report as CSV, and as Markdown.

use latchprof_analysis::{Figures, Summary, Timed};

use super::text::overview_text;
use super::{doubts, gpus, probes, region_tables, stragglers};
use crate::DEFAULT_ROWS;
use crate::compare::words::time;
use crate::grid::{Cell, code, csv_line, markdown_table, prose};
use crate::metrics::tables as metric_tables;
use crate::names::shorten;
use crate::units::{count, percent};

const NAME_WIDTH: usize = 90;

/// Each table's word in CSV, its title, and its rows.
fn tables(summary: &Summary) -> impl Iterator<Item = (&'static str, &'static str, Vec<&Timed>)> {
    let events = summary.events.iter().map(|(kind, rows)| {
        (kind.description().csv_word, kind.description().title, rows.iter().collect())
    });
    events.chain([(
        "region",
        "Regions",
        summary.regions.iter().map(|region| &region.timed).collect(),
    )])
}

/// Total, mean, median, minimum, maximum and standard deviation.
fn times(figures: &Figures) -> [Option<f64>; 6] {
    let [total, min, max] =
        [figures.total, figures.min, figures.max].map(|ns| ns.map(|ns| ns as f64));
    [total, figures.mean(), figures.median, min, max, figures.deviation]
}

/// One table of all kinds of rows, with `top` of each if that is given.
pub fn report_csv(summary: &Summary, top: Option<usize>) -> String {
    let top = top.unwrap_or(usize::MAX);
    let mut text = "kind,name,calls,total_ns,mean_ns,median_ns,min_ns,max_ns,stddev_ns,bytes,self_samples,total_samples,probe\n".to_owned();
    let mut add = |kind, name, numbers: &[Option<f64>]| {
        let probe = summary.probes.probe_of(name).filter(|_| kind == "kernel");
        let cells = [Cell::Text(kind), Cell::Text(name)]
            .into_iter()
            .chain(numbers.iter().copied().map(Cell::Number))
            .chain([Cell::Text(probe.unwrap_or(""))]);
        text += &csv_line(&cells.collect::<Vec<_>>());
    };
    for (kind, _, rows) in tables(summary) {
        for row in rows.into_iter().take(top) {
            add(
                kind,
                &row.name,
                &[
                    &[Some(row.figures.calls as f64)][..],
                    &times(&row.figures),
                    &[row.bytes.map(|bytes| bytes as f64), None, None],
                ]
                .concat(),
            );
        }
    }
    for row in summary.functions.iter().take(top) {
        add(
            if row.is_python { "python_function" } else { "function" },
            &row.name,
            &[
                &[None; 8][..],
                &[row.self_samples, row.total_samples].map(|samples| Some(samples as f64)),
            ]
            .concat(),
        );
    }
    text
}

/// With `top` rows in each table.
pub fn report_markdown(summary: &Summary, top: Option<usize>) -> String {
    let indented = |text: String| text.lines().map(|line| format!("    {line}\n")).collect();
    let mut blocks: Vec<String> = vec![indented(overview_text(summary))];
    blocks.extend(summary.warnings.iter().map(|warning| format!("> {}\n", prose(warning))));
    blocks.extend(Some(gpus::unsure_text(summary)).filter(|text| !text.is_empty()).map(indented));
    blocks.extend(stragglers::unsure(&summary.ranks).iter().map(|text| prose(text) + "\n"));
    let lost = doubts::of_totals(summary);
    blocks.extend(summary.metrics.iter().flat_map(|metrics| metric_tables::markdown(metrics, top)));
    blocks.extend(probes::markdown(summary, top));
    let (regions, top) = (region_tables::markdown(summary, top), top.unwrap_or(DEFAULT_ROWS));
    for (kind, title, rows) in tables(summary).filter(|(.., rows)| !rows.is_empty()) {
        let line = |row: &Timed| {
            let is_probed = kind == "kernel" && summary.probes.probe_of(&row.name).is_some();
            let mark = if is_probed { " (probed)" } else { "" };
            [code(&shorten(&row.name, NAME_WIDTH)) + mark, count(row.figures.calls)]
                .into_iter()
                .chain(times(&row.figures).map(time))
                .collect()
        };
        let headings =
            ["name", "calls", "total", "mean", "median", "min", "max", "stddev"].map(String::from);
        blocks.push(format!(
            "### {title}{lost}\n\n{}",
            markdown_table(&headings, 1, rows.into_iter().take(top).map(line))
        ));
    }
    blocks.extend(regions);
    for (title, is_python) in [("Python", true), ("CPU", false)] {
        let mut rows = summary.functions.iter().filter(|row| row.is_python == is_python).peekable();
        if rows.peek().is_none() {
            continue;
        }
        let lines = rows.take(top).map(|row| {
            vec![
                code(&shorten(&row.name, NAME_WIDTH)),
                percent(row.self_samples, summary.samples),
                percent(row.total_samples, summary.samples),
            ]
        });
        let too_few = doubts::too_few_to_rank(summary, is_python);
        let too_few = too_few.map_or(String::new(), |words| format!(": {words}"));
        blocks.push(format!(
            "### {title} functions{too_few}{lost}\n\n{}",
            markdown_table(&["name", "self", "total"].map(String::from), 1, lines)
        ));
    }
    blocks.join("\n")
}
