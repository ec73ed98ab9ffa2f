//! The longest gaps of the GPUs and the slowest steps, and those that stand out from the usual ones.

use std::cmp::Reverse;

use latchprof_analysis::{Difference, GpuUse, LongGap, Place, SlowStep, Summary, is_long};

use super::{causes, doubts};
use crate::document::{Block, Cell, ExplainedGap, Length, Row, Section, Table};
use crate::units::{duration, moment};

/// A brief report lists those that stand out, and others up to this many in all.
const BRIEF_ROWS: usize = 3;

/// For the report's opening: the step and the gap that stand out most, with what was different.
pub fn findings(summary: &Summary) -> Vec<Block<'_>> {
    let steps = Vec::from_iter(steps(summary).iter().filter(|step| step.stands_out));
    // Whoever stopped a recording at a stall wants it explained, however little it stands out.
    let is_triggered = summary.trigger.is_some();
    let asked_for = self::steps(summary).first().filter(|step| is_triggered && step.is_slow());
    let slowest = steps.first().copied().or(asked_for).filter(|_| !summary.has_losses);
    let mut blocks = slowest.map_or(Vec::new(), |step| about_step(summary, step, steps.len()));
    let mut gaps = gaps(summary).into_iter();
    let is_wanted = |gap: &LongGap| gap.stands_out || is_triggered && slowest.is_none();
    if let Some((gpu, gap)) = gaps.find(|(gpu, gap)| is_wanted(gap) && gpu.doubt.is_none()) {
        blocks.push(Block::Finding(about_gap(summary, gpu, gap)));
        let is_told = slowest.is_some_and(|step| holds(step, gap) && !step.differences.is_empty());
        let table = causes::table(&gap.causes, gap.duration_ns).filter(|_| !is_told);
        let lead = Block::Paragraph("In that gap, the launching thread was:".into());
        blocks.extend(table.map(|table| [lead, Block::Table(table)]).into_iter().flatten());
    }
    blocks
}

fn steps(summary: &Summary) -> &[SlowStep] {
    summary.steps.as_ref().map_or(&[], |steps| &steps.slowest)
}

/// Those of all GPUs, longest first.
fn gaps(summary: &Summary) -> Vec<(&GpuUse, &LongGap)> {
    let each = summary.gpus.iter();
    let mut gaps =
        Vec::from_iter(each.flat_map(|gpu| gpu.longest_gaps.iter().map(move |gap| (gpu, gap))));
    gaps.sort_by_key(|(_, gap)| Reverse(gap.duration_ns));
    gaps
}

/// For a page's timeline: the gaps whose causes are known.
pub fn explained_gaps(summary: &Summary) -> Vec<ExplainedGap<'_>> {
    let sure = gaps(summary).into_iter().filter(|(gpu, _)| gpu.doubt.is_none());
    let explained = sure.filter_map(|(gpu, &LongGap { place, duration_ns, ref causes, .. })| {
        Some(ExplainedGap { gpu, place, duration_ns, causes: causes::table(causes, duration_ns)? })
    });
    explained.collect()
}

/// Whether the middle of `gap` is in `step`.
fn holds(step: &SlowStep, gap: &LongGap) -> bool {
    let middle_ns = gap.place.start_ns.saturating_add_unsigned(gap.duration_ns / 2);
    let into_ns = u64::try_from(middle_ns.saturating_sub(step.place.start_ns));
    step.place.repeat == gap.place.repeat && into_ns.is_ok_and(|ns| ns < step.duration_ns)
}

/// The rank or process, and the repeat, as far as the run has several.
fn whose(summary: &Summary, place: &Place) -> Vec<String> {
    let process = match place.rank {
        _ if summary.each_process.len() <= summary.repeats => None,
        Some(rank) => Some(format!("rank {rank}")),
        None => place.pid.map(|pid| format!("process {pid}")),
    };
    let repeat = (summary.repeats > 1).then(|| format!("repeat {}", place.repeat));
    process.into_iter().chain(repeat).collect()
}

/// Like `at 60.012 s (rank 2)`.
fn when(summary: &Summary, place: &Place) -> String {
    match &whose(summary, place).join(", ")[..] {
        "" => format!("at {}", moment(place.start_ns)),
        whose => format!("at {} ({whose})", moment(place.start_ns)),
    }
}

fn about_step<'a>(summary: &Summary, step: &SlowStep, outliers: usize) -> Vec<Block<'a>> {
    let subject = match outliers {
        0 => "The slowest step took".into(),
        1 => "One step stands out:".into(),
        several => format!("{several} steps stand out. The slowest took"),
    };
    let finding = format!(
        "{subject} {} {}, where the usual takes {}",
        duration(step.duration_ns as f64),
        when(summary, &step.place),
        duration(step.usual_ns)
    );
    let row = |Difference { excess, usual_ns }: &Difference| {
        let times = [usual_ns.saturating_add(excess.excess_ns), *usual_ns];
        Row::about(causes::of_excess(excess), times.map(Cell::nanoseconds))
    };
    let table =
        Table::new("what took longer", &["in it", "usual"], step.differences.iter().map(row));
    vec![Block::Finding(finding), Block::Table(table)]
}

fn about_gap(summary: &Summary, gpu: &GpuUse, gap: &LongGap) -> String {
    let subject = match gpu.longest_gaps.iter().filter(|gap| gap.stands_out).count() {
        0 => format!("The longest gap of GPU {} is", gpu.id),
        1 => format!("One gap of GPU {} stands out:", gpu.id),
        several => format!("{several} gaps of GPU {} stand out. The longest is", gpu.id),
    };
    format!(
        "{subject} {}{} {}, where the usual is {}",
        if gap.is_cut { "at least " } else { "" },
        duration(gap.duration_ns as f64),
        when(summary, &gap.place),
        duration(gpu.median_gap_ns.unwrap_or_default())
    )
}

/// The rows that a document of this `length` lists. A brief one has none for a steady job.
fn listed<T>(
    mut rows: Vec<T>,
    length: Length,
    stands_out: impl Fn(&T) -> bool,
    is_notable: impl Fn(&T) -> bool,
) -> Vec<T> {
    if !matches!(length, Length::Top(_)) {
        let mut place = 0;
        rows.retain(|row| {
            place += 1;
            stands_out(row) || place <= BRIEF_ROWS && is_notable(row)
        });
    }
    rows.truncate(length.rows());
    rows
}

fn aside(remarks: Vec<String>) -> Option<String> {
    (!remarks.is_empty()).then(|| format!("({})", remarks.join(", ")))
}

pub fn gap_section(summary: &Summary, length: Length) -> Section<'_> {
    let is_notable = |(gpu, gap): &(&GpuUse, &LongGap)| is_long(gap.duration_ns, gpu.watched_ns());
    let shown = listed(gaps(summary), length, |(_, gap)| gap.stands_out, is_notable);
    let has_several_hosts = summary.gpus.iter().any(|gpu| gpu.host != summary.gpus[0].host);
    let row = |&(gpu, gap): &(&GpuUse, &LongGap)| {
        let sign = if gap.is_cut { "≥" } else { "" };
        let ns = Cell::Marked(sign, Cell::nanoseconds(gap.duration_ns).into(), "");
        let mut remarks = whose(summary, &gap.place);
        remarks.extend((has_several_hosts && gap.place.rank.is_none()).then(|| gpu.host.clone()));
        remarks.extend(gap.is_warm_up.then(|| "start-up".into()));
        let cause = causes::of_gap(gap).unwrap_or("not known".into());
        Row::about(cause, [ns, Cell::Moment(gap.place.start_ns), Cell::Id(gpu.id)])
            .during(gap.place.start_ns, gap.duration_ns)
            .with_aside(aside(remarks))
    };
    let table =
        Table::new("the launching thread was", &["gap", "at", "GPU"], shown.iter().map(row));
    let mark = doubts::mark(shown.iter().find_map(|(gpu, _)| gpu.doubt));
    Section::new("Stalls", [Block::Table(table)]).titled(format!("Longest GPU gaps{mark}"))
}

pub fn step_section(summary: &Summary, length: Length) -> Section<'_> {
    let is_notable = |step: &&SlowStep| {
        let excess_ns = (step.duration_ns as f64 - step.usual_ns) as u64;
        step.is_slow() && is_long(excess_ns, summary.wall_ns.unwrap_or(u64::MAX))
    };
    let shown = listed(steps(summary).iter().collect(), length, |step| step.stands_out, is_notable);
    let row = |step: &&SlowStep| {
        let unexplained = if step.is_slow() { "not known" } else { "as usual" };
        let mut remarks = whose(summary, &step.place);
        remarks.extend(step.is_warm_up.then(|| "the first".into()));
        let cells = [
            Cell::nanoseconds(step.duration_ns),
            Cell::Duration(step.usual_ns),
            Cell::Moment(step.place.start_ns),
        ];
        Row::about(causes::of_step(step).unwrap_or(unexplained.into()), cells)
            .during(step.place.start_ns, step.duration_ns)
            .with_aside(aside(remarks))
    };
    let table = Table::new("it took longer", &["step", "usual", "at"], shown.iter().map(row));
    let section = Section::new("Stalls", [Block::Table(table)]).titled("Slowest steps");
    doubts::marked_for_losses(summary, section)
}
