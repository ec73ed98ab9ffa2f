//! PyTorch's operators by name, and by shape.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use latchprof_analysis::{Operator, OperatorTimes, Operators, Shape, Summary};
use latchprof_text::file_name;

use super::doubts::marked_for_losses;
use super::timed::SHARE_AND_TOTAL;
use crate::document::{Block, Cell, Length, Row, Section, Table};
use crate::names::{shorten, without_middle};
use crate::units::{count, duration, percent};

const NAME: &str = "Operators";
/// Less GPU time than this share may lack an operator without a remark.
const SLIGHT_SHARE: u64 = 100;

/// The time by which operators are ranked.
#[derive(Clone, Copy)]
struct Measure {
    is_gpu: bool,
    whole_ns: u64,
}

impl Measure {
    fn of(operators: &Operators) -> Self {
        let host = operators.each.iter().map(|operator| operator.times.self_host_ns);
        match operators.gpu_ns() {
            0 => Self { is_gpu: false, whole_ns: host.fold(0, u64::saturating_add) },
            ns => Self { is_gpu: true, whole_ns: ns.saturating_add(operators.outside_ns) },
        }
    }

    fn ns(self, times: &OperatorTimes) -> u64 {
        if self.is_gpu { times.gpu_ns } else { times.self_host_ns }
    }

    fn heading(self) -> &'static str {
        if self.is_gpu { "GPU" } else { "self" }
    }

    fn cells(self, times: &OperatorTimes) -> Vec<Cell> {
        let ns = self.ns(times);
        vec![Cell::Share(ns, self.whole_ns), Cell::nanoseconds(ns), Cell::Count(times.calls)]
    }
}

/// An operator's name where a column is narrow: without the `aten::` that nearly all have.
pub fn brief_name(operator: &str, width: usize) -> String {
    without_middle(operator.strip_prefix("aten::").unwrap_or(operator), width)
}

/// The line that calls `operator`, as far as it fits beside the operator's whole name.
fn line(operator: &Operator) -> Option<String> {
    const ROOM: usize = 38;
    const FILE_WIDTHS: RangeInclusive<usize> = 8..=24;
    let (file, line) = operator.source.as_ref()?.source.as_ref()?;
    let room = ROOM.saturating_sub(operator.name.len()).min(*FILE_WIDTHS.end());
    FILE_WIDTHS.contains(&room).then(|| format!("{}:{line}", without_middle(file_name(file), room)))
}

pub fn by_name(summary: &Summary, length: Length) -> Section<'_> {
    let operators = &summary.operators;
    let measure = Measure::of(operators);
    // Those that only call others, or only make views, would bury the rest.
    let is_listed =
        |operator: &&Operator| measure.ns(&operator.times) > 0 || !matches!(length, Length::Brief);
    let row = |operator: &Operator| {
        let mut cells = measure.cells(&operator.times);
        cells.push(Cell::nanoseconds(operator.times.host_ns));
        Row::named(&operator.name, cells).with_aside(line(operator))
    };
    let rows = operators.each.iter().filter(is_listed).take(length.rows()).map(row);
    let host = if measure.is_gpu { "host" } else { "total" };
    let table = Table::new("operator", &["share", measure.heading(), "calls", host], rows);
    if table.rows.is_empty() {
        return Section::empty();
    }
    let table = table.without_slivers(length).out_of(operators.each.len());
    let highlight = Some(table.excerpt(SHARE_AND_TOTAL, |_| true));
    let calls = count(operators.each.iter().map(|operator| operator.times.calls).sum());
    let title = match measure.is_gpu {
        true => format!("Operators, by the GPU time that they launched: {calls} calls"),
        false => format!("Operators: {calls} calls taking {}", duration(measure.whole_ns as f64)),
    };
    let bars = super::bars::of_operators(&operators.each, |times| measure.ns(times));
    let blocks = [bars, Block::Table(table), Block::List(remarks(operators, measure))];
    marked_for_losses(summary, Section::new(NAME, blocks).titled(title).with_highlight(highlight))
}

fn remarks(operators: &Operators, measure: Measure) -> Vec<String> {
    let &Operators { outside_ns, in_graphs_ns, lacks_shapes, .. } = operators;
    let mut remarks = Vec::new();
    if measure.is_gpu && outside_ns > measure.whole_ns / SLIGHT_SHARE {
        let why = match in_graphs_ns > outside_ns / 2 {
            true => "it was replayed from graphs whose capture is not in the run",
            false => "it was launched outside operators, or by calls that are not in the run",
        };
        let share = percent(outside_ns, measure.whole_ns);
        remarks.push(format!("{share} of the GPU's time has no operator: {why}."));
    }
    if lacks_shapes {
        remarks
            .push("There were too many shapes to keep, so some calls are listed with none.".into());
    }
    remarks
}

pub fn by_shape(summary: &Summary, length: Length) -> Section<'_> {
    let measure = Measure::of(&summary.operators);
    let each = summary.operators.each.iter();
    let shapes =
        each.flat_map(|operator| operator.shapes.iter().map(move |shape| (operator, shape)));
    let mut shapes = Vec::from_iter(shapes.filter(|(_, shape)| measure.ns(&shape.times) > 0));
    shapes.sort_by_key(|(_, shape)| Reverse(measure.ns(&shape.times)));
    let all = shapes.len();
    shapes.truncate(length.rows());
    // Each operator's shapes stand together, in the order of its largest.
    let ranked = shapes.clone();
    let place_of = |operator: &Operator| ranked.iter().position(|(it, _)| it.name == operator.name);
    shapes.sort_by_key(|(operator, _)| place_of(operator));
    let has_rates = shapes.iter().any(|(_, shape)| shape.arithmetic.is_some());
    let row = |&(operator, shape): &(&Operator, &Shape)| {
        let mut cells = measure.cells(&shape.times);
        if has_rates {
            let flops = shape.arithmetic.and_then(|work| shape.rate(work.flops));
            let bytes = shape.arithmetic.and_then(|work| shape.rate(work.bytes?));
            cells.extend([
                Cell::known(flops, Cell::Flops),
                Cell::known(bytes, Cell::BytesPerSecond),
            ]);
        }
        let group = place_of(operator).map(|place| (place, shorten(&operator.name, 70)));
        Row { group, ..Row::about(shape.inputs.to_string(), cells) }
    };
    let mut headings = vec!["share", measure.heading(), "calls"];
    headings.extend(["FLOP/s", "traffic"].into_iter().filter(|_| has_rates));
    let table = Table::new("inputs", &headings, shapes.iter().map(row));
    let section = Section::new(NAME, [Block::Table(table.without_slivers(length).out_of(all))]);
    marked_for_losses(summary, section.titled("Operators by shape"))
}
