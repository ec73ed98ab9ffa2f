//! Where the GPUs' waves were sampled: by kernel, and in each by source line and instruction.

use std::cmp::Reverse;

use latchprof_analysis::{SampleCounts, SampledKernel, Summary};
use latchprof_run::tables::UNKNOWN_KERNEL;
use latchprof_text::file_name;

use crate::document::{Block, Cell, Length, Panel, Picture, Pictures, Row, Section, Table};
use crate::units::{count, percent};

/// With fewer samples, chance alone can move a share by 10 points.
pub const ENOUGH_SAMPLES: u64 = 100;

pub fn section<'a>(summary: &'a Summary, pictures: &Pictures, length: Length) -> Section<'a> {
    let (kernels, total) = (summary.pc_samples.kernels(), summary.pc_samples.total());
    if kernels.is_empty() {
        return Section::empty();
    }
    let has_states = kernels.iter().any(|(_, kernel)| kernel.counts.with_state() > 0);
    let columns = Columns { whole: total, has_states };
    let rows = kernels.iter().take(length.rows());
    let rows = rows.map(|(name, kernel)| Row::named(*name, columns.cells(&kernel.counts)));
    let mut blocks = vec![
        Block::Table(Table::new("kernel", columns.headings(), rows).out_of(kernels.len())),
        Block::Note(note(total, has_states)),
    ];
    let has_panel = |(_, kernel): &&(&str, &SampledKernel)| {
        let is_sliver = matches!(length, Length::Brief) && kernel.counts.samples < total / 100;
        !is_sliver
            && kernel.instructions.iter().any(|(it, _)| it.text.is_some() || it.offset.is_some())
    };
    for &(name, kernel) in kernels.iter().filter(has_panel).take(length.panels()) {
        let mut inside = Vec::from_iter(sentences(name, kernel).map(Block::Paragraph));
        let probed =
            summary.probes.0.get(name).filter(|it| it.has_results() && !it.has_namesakes());
        inside.push(Block::Picture(Picture::Listing {
            kernel,
            probed,
            read: pictures.read_source,
        }));
        let tables = tables(kernel, length.choose(5, 100)).into_iter();
        inside.extend(tables.filter(|table| !table.rows.is_empty()).map(Block::Table));
        let about = Some(format!("{} of the samples", percent(kernel.counts.samples, total)));
        blocks.push(Block::Panel(Panel { name: name.into(), about, gist: None, blocks: inside }));
    }
    Section::new("PC samples", blocks).titled("Where the GPU's waves were")
}

fn note(total: u64, has_states: bool) -> String {
    let mut note =
        format!("{} PC samples. A share is of waves' time, not of the GPU's.", count(total));
    if !has_states {
        note +=
            " Host traps give no stall reasons, and land up to two instructions from the cause.";
    }
    note
}

fn sentences(name: &str, kernel: &SampledKernel) -> impl Iterator<Item = String> {
    let counts = &kernel.counts;
    let stalls = counts.stalls().into_iter();
    let stalls = stalls
        .map(|(reason, samples)| format!("{} {reason}", percent(samples, counts.with_state())));
    let stalls = Vec::from_iter(stalls).join(", ");
    let is_few = counts.samples < ENOUGH_SAMPLES;
    let unplaced = kernel.instructions.iter().filter(|(it, _)| it.source.is_none());
    let unplaced: u64 = unplaced.map(|(_, counts)| counts.samples).sum();
    let about_lines = if unplaced == counts.samples {
        let is_the_user_s = name != UNKNOWN_KERNEL && !name.starts_with("__amd_rocclr_");
        is_the_user_s.then(|| "It has no source lines; compile it with -g for those.".to_owned())
    } else {
        let share = percent(unplaced, counts.samples);
        (unplaced > counts.samples / 100)
            .then(|| format!("{share} of its samples are in code that the compiler gave no line."))
    };
    [
        is_few.then(|| {
            format!("Its samples ({}) are too few for these shares to be sure.", counts.samples)
        }),
        (!stalls.is_empty()).then(|| format!("Stalled in its samples: {stalls}.")),
        about_lines,
    ]
    .into_iter()
    .flatten()
}

/// The figures that every table here has.
struct Columns {
    whole: u64,
    has_states: bool,
}

impl Columns {
    fn headings(&self) -> &'static [&'static str] {
        let all = &["share", "samples", "lanes", "stalled", "mostly for"];
        &all[..if self.has_states { 5 } else { 3 }]
    }

    fn cells(&self, counts: &SampleCounts) -> Vec<Cell> {
        let known = Some(counts.with_state()).filter(|&known| known > 0);
        let mut cells = vec![
            Cell::Share(counts.samples, self.whole),
            Cell::Count(counts.samples),
            Cell::known(counts.mean_lanes(), Cell::Number),
            Cell::known(known, |known| Cell::Share(known - counts.issued(), known)),
            Cell::known(counts.stalls().first(), |(reason, _)| Cell::words(*reason)),
        ];
        cells.truncate(self.headings().len());
        cells
    }
}

fn tables(kernel: &SampledKernel, top: usize) -> [Table; 2] {
    let columns =
        Columns { whole: kernel.counts.samples, has_states: kernel.counts.with_state() > 0 };
    let lines = kernel.lines();
    let line_rows = lines.iter().take(top);
    let line_rows =
        line_rows.map(|(line, counts)| Row::about(file_name(line), columns.cells(counts)));

    let mut instructions = Vec::from_iter(&kernel.instructions);
    instructions.sort_by_key(|(_, counts)| Reverse(counts.samples));
    let instruction_rows = instructions.iter().take(top).map(|(instruction, counts)| {
        let offset = instruction.offset.map_or(String::new(), |offset| format!("{offset:+#x} "));
        let text = instruction.text.as_deref().unwrap_or("[not decoded]");
        let line = instruction.source.as_deref().map(|line| file_name(line).to_owned());
        // An instruction's text needs the room that more figures would take.
        let stall = counts.stalls().first().map(|&(reason, samples)| {
            format!("{} {reason}", percent(samples, counts.with_state()))
        });
        let stall = columns.has_states.then(|| Cell::known(stall, Cell::Words));
        let cells = [Cell::Share(counts.samples, columns.whole)].into_iter().chain(stall);
        Row::about(offset + text, cells).with_aside(line)
    });
    let headings: &[_] = if columns.has_states { &["share", "stalled"] } else { &["share"] };
    [
        Table::new("line", columns.headings(), line_rows).out_of(lines.len()),
        Table::new("instruction", headings, instruction_rows).out_of(instructions.len()),
    ]
}
