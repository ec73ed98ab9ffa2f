//! Metrics for people: each kernel's diagnosis, then the tables that were asked for.

use latchprof_analysis::metrics::{Bound, KernelMetrics, Line, Metrics};
use latchprof_metrics::MACHINE_VALUES;
use unicode_width::UnicodeWidthStr;

use super::words::{self, known, share};
use crate::WIDTH;
use crate::grid::{code, markdown_table, prose};
use crate::names::{printable, shorten};
use crate::table::{Row, paragraph, table};
use crate::units::{count, duration};

const DEFAULT_KERNELS: usize = 5;
/// Shown unasked under a kernel whose limit is not known.
const MAX_UNASKED: usize = 12;
const NAME_WIDTH: usize = 39;
pub const FIGURES: [&str; 4] = ["avg", "min", "max", "of peak"];
const ROOFLINE: [&str; 6] = ["GB/s", "roof", "of roof", "FLOP/byte", "GFLOP/s", "attainable"];

/// A metric's number, its name and unit, and its figures or why it has none.
pub type Cells = (String, String, Result<[String; 4], String>);

fn cells(metrics: &Metrics, kernel: &KernelMetrics, line: &Line) -> Cells {
    let (metric, value) = (metrics.metric(line), kernel.value(line));
    let channel = line.channel.map_or(String::new(), |channel| format!(" [{channel}]"));
    let name = words::with_unit(&(metric.name.clone() + &channel), &metric.unit);
    let of_peak = share(value.percent_of_peak()) + if value.is_above_peak() { "!" } else { "" };
    let figures = match (value.avg, &metrics.lacks(kernel, line)[..]) {
        (Some(_), _) => Ok([known(value.avg), known(value.min), known(value.max), of_peak]),
        _ if metric.value.is_none() => Err("not on this GPU".into()),
        (_, []) => Err("nothing to divide by".into()),
        (_, lacks) => Err(format!("needs {}", words::some_of(lacks, 1))),
    };
    (line.place.as_ref().map_or(String::new(), |place| place.number()), name, figures)
}

/// Each with its title.
pub fn tables(metrics: &Metrics, kernel: &KernelMetrics) -> Vec<(String, Vec<Cells>)> {
    let cells = |line| cells(metrics, kernel, line);
    if metrics.selection.is_given() {
        let title = |line: &Line| match &line.place {
            Some(place) => format!("{} {}", place.table.number, place.table.title),
            None => line.id.split('.').next().unwrap_or_default().into(),
        };
        let tables = metrics.lines().chunk_by(|a, b| title(a) == title(b));
        return tables.map(|lines| (title(&lines[0]), lines.iter().map(cells).collect())).collect();
    }
    let is_worth_showing = |line: &&Line| {
        let metric = metrics.metric(line);
        let is_counted =
            metric.inputs().any(|input| matches!(input, latchprof_metrics::Input::Counter(_)));
        let is_stand_in =
            kernel.diagnosis.bound == Bound::Unknown && is_counted && !metric.is_rounded;
        !line.is_repeated && (metric.is_added || is_stand_in && kernel.value(line).avg.is_some())
    };
    let mut lines: Vec<_> = metrics.lines().iter().filter(is_worth_showing).collect();
    lines.sort_by_key(|line| (!metrics.metric(line).is_added, kernel.value(line).avg == Some(0.0)));
    let added = lines.iter().filter(|line| metrics.metric(line).is_added).count();
    let rows: Vec<_> = lines.into_iter().take(MAX_UNASKED.max(added)).map(cells).collect();
    Vec::from_iter((!rows.is_empty()).then(|| (String::new(), rows)))
}

fn text_row((number, name, figures): &Cells) -> String {
    let (name, right) = (printable(name), |cells: &[String; 4]| {
        cells.iter().map(|cell| format!(" {cell:>7}")).collect::<String>()
    });
    let figures = figures.as_ref().map_or_else(|reason| format!(" {}", printable(reason)), right);
    let lead = format!("  {number:7} {name}");
    let room = (10 + NAME_WIDTH - 1).min(WIDTH.saturating_sub(figures.width()));
    match room.checked_sub(lead.width()) {
        Some(padding) => format!("{lead}{}{figures}\n", " ".repeat(padding)),
        None => format!("{lead}\n{}{figures}\n", " ".repeat(room)),
    }
}

/// For each level: its name, and the figures of [`ROOFLINE`].
fn roofline(kernel: &KernelMetrics) -> Vec<(&'static str, Vec<String>)> {
    let point = &kernel.point;
    let row = |level: &latchprof_analysis::metrics::LevelUse| {
        let roof = level.roof.map_or("-".into(), |roof| {
            known(Some(roof.rate)) + if roof.is_measured { "" } else { "*" }
        });
        let rest = [level.intensity, point.gflops, point.attainable(level)].map(|value| {
            let mark = if point.is_lower_bound && value.is_some() { "≥" } else { "" };
            format!("{mark}{}", known(value))
        });
        (
            words::level(level.level),
            [known(level.gbps), roof, share(level.share())].into_iter().chain(rest).collect(),
        )
    };
    point.levels.iter().map(row).collect()
}

const ROOFLINE_TITLE: &str = "4 Roofline (a roof with * is the specification's, not measured)";

const LOWER_BOUND: &str = "≥ marks a lower bound: the input lacks the counters of some precisions.";

fn machine_line(metrics: &Metrics) -> Option<String> {
    let values = MACHINE_VALUES.map(|name| {
        format!(
            "{name}={}",
            metrics.machine.value(name).map_or("?".into(), |value| value.to_string())
        )
    });
    metrics
        .selection
        .names("1")
        .then(|| format!("The GPU, in the terms of --machine: {}", values.join(", ")))
}

pub fn extent(kernel: &KernelMetrics) -> String {
    match (kernel.dispatches, kernel.total_ns > 0.0) {
        (1, true) => format!("1 dispatch of {}", duration(kernel.total_ns)),
        (all, true) => {
            format!("{} dispatches of {}", count(all), duration(kernel.total_ns / all as f64))
        }
        (all, false) => format!("{} untimed", count(all)),
    }
}

fn rest(metrics: &Metrics, top: usize) -> Option<String> {
    let more = metrics.kernels.len().checked_sub(top).filter(|&more| more > 0)?;
    Some(format!(
        "… and {} more kernels (choose with -k, or --top {})\n",
        count(more as u64),
        more + top
    ))
}

/// Sections for `top` kernels.
pub fn text(metrics: &Metrics, top: Option<usize>) -> Vec<String> {
    let top = top.unwrap_or(DEFAULT_KERNELS);
    let mut opening =
        paragraph("", &format!("What limits each kernel on {}:", words::gpu(&metrics.machine)));
    opening.extend(machine_line(metrics).map(|line| paragraph("", &line)));
    let mut sections = vec![opening];
    for kernel in metrics.kernels.iter().take(top) {
        let extent = extent(kernel);
        let mut text =
            format!("{}  ({extent})\n", shorten(&kernel.name, WIDTH - extent.width() - 4));
        text.extend(
            words::diagnosis(metrics, kernel).iter().map(|sentence| paragraph("  ", sentence)),
        );
        if metrics.selection.names("4") {
            let rows = roofline(kernel).into_iter().map(|(name, figures)| Row {
                figures,
                name: name.into(),
                aside: None,
            });
            text += &format!(
                "\n  {ROOFLINE_TITLE}\n{}",
                table(&ROOFLINE, "level", &rows.collect::<Vec<_>>())
            );
            if kernel.point.is_lower_bound {
                text += &paragraph("  ", LOWER_BOUND);
            }
        }
        for (title, rows) in tables(metrics, kernel) {
            let (number, title) = title.split_once(' ').unwrap_or(("", &title));
            text += if metrics.selection.is_given() { "\n" } else { "" };
            text += &text_row(&(number.into(), title.into(), Ok(FIGURES.map(String::from))));
            text.extend(rows.iter().map(text_row));
        }
        sections.push(text);
    }
    let mut closing = rest(metrics, top).unwrap_or_default();
    if !metrics.selection.is_given() && metrics.machine.arch.is_some() {
        closing += "For tables, add -b 2 (speed-of-light), -b 4 (roofline) or -b all.\n";
        if metrics.kernels.iter().take(top).any(|own| own.diagnosis.bound == Bound::Unknown) {
            closing +=
                "To collect the counters that are lacking, see `latchprof list metrics --help`.\n";
        }
    }
    sections.push(closing);
    sections
}

/// Blocks for `top` kernels.
pub fn markdown(metrics: &Metrics, top: Option<usize>) -> Vec<String> {
    let top = top.unwrap_or(DEFAULT_KERNELS);
    let mut blocks =
        vec![format!("### What limits each kernel on {}\n", prose(&words::gpu(&metrics.machine)))];
    blocks.extend(machine_line(metrics).map(|line| prose(&line) + "\n"));
    let headings = |first: &[&str], rest: &[&str]| {
        first.iter().chain(rest).map(|heading| prose(heading)).collect::<Vec<_>>()
    };
    for kernel in metrics.kernels.iter().take(top) {
        blocks.push(format!("#### {} ({})\n", code(&shorten(&kernel.name, 90)), extent(kernel)));
        blocks.push(
            words::diagnosis(metrics, kernel)
                .iter()
                .map(|sentence| format!("- {}\n", prose(sentence)))
                .collect(),
        );
        if metrics.selection.names("4") {
            let rows = roofline(kernel).into_iter().map(|(name, figures)| {
                [name.into()].into_iter().chain(figures.iter().map(|cell| prose(cell))).collect()
            });
            blocks.push(markdown_table(&headings(&[ROOFLINE_TITLE], &ROOFLINE), 1, rows));
            if kernel.point.is_lower_bound {
                blocks.push(prose(LOWER_BOUND) + "\n");
            }
        }
        for (title, rows) in tables(metrics, kernel) {
            let row = |(number, name, figures): Cells| {
                let figures = figures
                    .unwrap_or_else(|reason| [reason, String::new(), String::new(), String::new()]);
                [number, name].iter().chain(&figures).map(|cell| prose(cell)).collect()
            };
            blocks.push(markdown_table(
                &headings(&["", &title], &FIGURES),
                2,
                rows.into_iter().map(row),
            ));
        }
    }
    blocks.extend(rest(metrics, top));
    blocks
}
