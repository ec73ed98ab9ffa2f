//! Blocks 1 to 18. Rows are paired by our ids, which are the same on every GPU.

use std::collections::HashMap;

use latchprof_analysis::metrics::{Line, Metrics, Value};
use latchprof_metrics::{Listing, MACHINE_VALUES, Place, Shown};

use super::Style;
use super::frame::{Cell, Frame};

type Figure = fn(Value) -> Option<f64>;

/// The columns before the unit, and those after it.
fn columns(shown: Shown) -> [&'static [(&'static str, Figure)]; 2] {
    const AVG: (&str, Figure) = ("Avg", |value| value.avg);
    match shown {
        Shown::Range => [&[AVG, ("Min", |value| value.min), ("Max", |value| value.max)], &[]],
        Shown::Average => [&[AVG], &[]],
        Shown::Rounded => [&[("Value", |value| value.avg)], &[]],
        Shown::Peak => [
            &[AVG],
            &[("Peak", |value| value.peak), ("Pct of Peak", |value| value.percent_of_peak())],
        ],
    }
}

fn system(all: &[&Metrics], decimals: usize) -> Frame {
    let row = |name: &str| {
        let figures = all.iter().map(|metrics| metrics.machine.value(name)).collect();
        vec![Cell::Text(String::new()), Cell::Text(name.into()), Cell::Figures(figures)]
    };
    Frame {
        number: "1.1".into(),
        title: "System Info".into(),
        headings: ["", "Key", "Info"].map(String::from).into(),
        rows: MACHINE_VALUES.map(row).into(),
        decimals,
    }
}

/// A line with the number, title and columns of its table.
fn table_of(line: &Line) -> Option<(&'static str, &'static str, Shown)> {
    match &line.place {
        Some(Place { table, .. }) => Some((table.number, table.title, table.shown)),
        None => line.id.starts_with("roofline.").then_some(("4.1", "Roofline", Shown::Average)),
    }
}

fn frame(all: &[&Metrics], lines: &[(&Metrics, &Line)], style: Style) -> Option<Frame> {
    let (number, title, shown) = table_of(lines[0].1)?;
    let is_of_channels = lines[0].1.channel.is_some();
    let column = |line: &Line| line.place.as_ref().map_or(0, |place| place.column);
    let label = |metrics: &Metrics, line: &Line| {
        line.place.as_ref().map_or(metrics.metric(line).name.clone(), |place| place.label.into())
    };
    let mut headings = Vec::new();
    let mut row = |lines: &[(&Metrics, &Line)]| {
        let (owner, line) = lines[0];
        let unit = &owner.metric(line).unit;
        let (unit, size) = if unit == "ns" { style.time } else { (&**unit, 1.0) };
        let figures = |line: &Line, figure: Figure| {
            let of = |metrics: &&Metrics| {
                Some(figure(metrics.named(metrics.kernels.first()?, &line.id))? / size)
            };
            Cell::Figures(all.iter().map(of).collect())
        };
        // Another GPU's numbers would clash with the baseline's.
        let id = line.place.as_ref().filter(|_| std::ptr::eq(owner, all[0])).map(Place::number);
        let mut cells = vec![("Metric_ID".to_owned(), Cell::Text(id.unwrap_or_default()))];
        cells.push(match line.channel {
            Some(channel) => ("Channel".into(), Cell::Text(channel.to_string())),
            None => ("Metric".into(), Cell::Text(label(owner, line))),
        });
        if lines.len() > 1 {
            let cell = |&(owner, line): &_| (label(owner, line), figures(line, |value| value.avg));
            cells.extend(lines.iter().map(cell));
        } else {
            let cell =
                |&(heading, figure): &(&str, Figure)| (heading.into(), figures(line, figure));
            let [before, after] = columns(shown);
            cells.extend(before.iter().map(cell));
            let has_unit = shown != Shown::Rounded && !is_of_channels;
            cells.extend(has_unit.then(|| ("Unit".into(), Cell::Text(unit.into()))));
            cells.extend(after.iter().map(cell));
        }
        let row;
        (headings, row) = cells.into_iter().unzip();
        row
    };
    let rows: Vec<Vec<_>> = lines.chunk_by(|_, (_, next)| column(next) > 0).map(&mut row).collect();
    Some(Frame {
        number: number.into(),
        title: title.into(),
        headings,
        rows,
        decimals: style.decimals,
    })
}

/// The baseline's rows, and after them those that only another GPU has.
pub fn frames(all: &[&Metrics], style: Style) -> Vec<Frame> {
    let (mut tables, mut owners) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
    for (workload, &metrics) in all.iter().enumerate() {
        for line in metrics.lines() {
            let Some((number, ..)) = table_of(line) else { continue };
            if *owners.entry(&line.id).or_insert(workload) == workload {
                tables.entry(number).or_default().push((metrics, line));
            }
        }
    }
    let mut tables: Vec<_> = tables.into_iter().collect();
    tables.sort_by_key(|(number, _)| {
        number.split('.').map(|step| (step.len(), step)).collect::<Vec<_>>()
    });
    let selection = &all[0].selection;
    let system =
        (!selection.is_given() || selection.names("1")).then(|| system(all, style.decimals));
    system
        .into_iter()
        .chain(tables.iter().filter_map(|(_, lines)| frame(all, lines, style)))
        .collect()
}

/// What `--list-metrics` prints: each number, indented by its depth.
pub fn catalogue(listing: &Listing) -> String {
    let (mut text, mut last) = ("0 -> Top Stats\n1 -> System Info\n".to_owned(), ("", ""));
    for entry in &listing.entries {
        let Some(place @ Place { table, column: 0, .. }) = &entry.place else { continue };
        let block = table.number.split('.').next().unwrap_or_default();
        text.extend((block != last.0).then(|| format!("{block} -> {}\n", table.block_title)));
        text.extend(
            (table.number != last.1).then(|| format!("\t{} -> {}\n", table.number, table.title)),
        );
        let is_one = !listing.metrics[entry.metric].is_per_channel();
        text.extend(is_one.then(|| format!("\t\t{} -> {}\n", place.number(), place.label)));
        last = (block, table.number);
    }
    text
}
