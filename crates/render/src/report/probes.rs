//! What probes found in each kernel.

use std::cmp::Reverse;

use latchprof_analysis::{CLASSES, ProbedKernel, Summary};
use latchprof_text::file_name;

use crate::document::{
    Block, Cell, Length, Panel, Picture, Pictures, Row, Section, Table, left_out,
};
use crate::names::shorten;
use crate::units::{count, duration, percent};

/// The kernels with results, those that matter most first.
pub fn measured(summary: &Summary) -> Vec<(&String, &ProbedKernel)> {
    let mut all =
        Vec::from_iter(summary.probes.0.iter().filter(|(_, kernel)| kernel.has_results()));
    all.sort_by_cached_key(|(_, kernel)| Reverse(kernel.weight()));
    all
}

/// The kernels that ran, or have results. A library has thousands that never run.
pub fn relevant(summary: &Summary) -> impl Iterator<Item = (&String, &ProbedKernel)> {
    let ran = summary.kernels().iter().filter_map(|row| summary.probes.0.get_key_value(&row.name));
    measured(summary).into_iter().chain(ran.filter(|(_, kernel)| !kernel.has_results()))
}

pub fn section<'a>(summary: &'a Summary, pictures: &Pictures, length: Length) -> Section<'a> {
    let measured = measured(summary);
    let panel = |&(name, kernel): &(&String, &'a ProbedKernel)| {
        let source = Picture::Source { kernel, read: pictures.read_source };
        let mut blocks = vec![Block::List(sentences(kernel)), Block::Picture(source)];
        let tables = tables(kernel, length.choose(5, 100));
        blocks.extend(tables.into_iter().filter(|table| !table.rows.is_empty()).map(Block::Table));
        let about = kernel.probe.as_ref().map(|probe| format!("with the probe {probe}"));
        Block::Panel(Panel { name: name.clone(), about, gist: None, blocks })
    };
    let mut blocks = Vec::from_iter(measured.iter().take(length.panels()).map(panel));
    let skipped = relevant(summary).filter_map(|(name, kernel)| {
        Some(format!("{} was not probed: {}.", shorten(name, 60), kernel.reason.as_ref()?))
    });
    blocks.extend(skipped.take(length.rows().max(Length::Brief.rows())).map(Block::Note));
    blocks
        .extend(left_out(length.panels(), measured.len(), "more probed kernels").map(Block::Note));
    Section::new("Hot blocks", blocks).titled("What probes found")
}

fn sentences(kernel: &ProbedKernel) -> Vec<String> {
    let mut sentences = Vec::new();
    let executed = kernel.executed();
    if executed > 0 {
        let waves = kernel.launched_waves().map(|waves| format!(" in {} waves", count(waves)));
        let mut mix = Vec::from_iter(kernel.mix().into_iter().zip(CLASSES));
        mix.retain(|&(instructions, _)| instructions > 0);
        mix.sort_by_key(|&(instructions, _)| Reverse(instructions));
        let mix = mix.iter().map(|&(part, class)| format!("{} {class}", percent(part, executed)));
        sentences.push(format!(
            "{} instructions{}: {}.",
            count(executed),
            waves.unwrap_or_default(),
            Vec::from_iter(mix).join(", ")
        ));
    }
    if let Some(share) = kernel.active_lanes() {
        sentences.push(format!("{share:.1}% of its lanes were active."));
    }
    if let Some(ratio) = kernel.waste(false) {
        sentences
            .push(format!("It touches {ratio:.2}x the sectors of memory that its data needs."));
    }
    if let Some(ratio) = kernel.waste(true) {
        sentences
            .push(format!("With bank conflicts, LDS takes {ratio:.2}x the cycles that it could."));
    }
    if let Some((lives, compute_units)) = kernel.waves() {
        let [least, most] = [lives.min, lives.max].map(|ns| duration(ns.unwrap_or(0) as f64));
        let mut sentence = format!(
            "{} waves on {compute_units} CUs lived for {least} to {most}, with a median of {}.",
            count(lives.calls),
            duration(lives.median.unwrap_or(0.0))
        );
        if let Some(ratio) = kernel.imbalance() {
            sentence += &format!(" The longest took {ratio:.2}x the mean.");
        }
        sentences.push(sentence);
    }
    if kernel.has_namesakes() {
        sentences.push(
            "Several kernels have this name, so these are their sums, with no loops or branches."
                .into(),
        );
    }
    if kernel.has_unprobed_calls {
        sentences.push("Functions that it calls through pointers are not counted.".into());
    }
    sentences
}

/// A row about the instruction at `offset` in the kernel, like `gemm.hip:12 +0x40`.
fn place(offset: i64, source: Option<&str>, cells: impl IntoIterator<Item = Cell>) -> Row {
    let line = source.map_or(String::new(), |path| format!("{} ", file_name(path)));
    let sign = if offset < 0 { '-' } else { '+' };
    Row::named(format!("{line}{sign}{:#x}", offset.unsigned_abs()), cells)
}

fn tables(kernel: &ProbedKernel, top: usize) -> [Table; 4] {
    let executed = kernel.executed();
    let mut hottest = Vec::from_iter(kernel.blocks().filter(|block| block.waves > 0));
    hottest.sort_by_key(|block| Reverse(block.executed()));
    let blocks = hottest.into_iter().take(top).map(|block| {
        let cells = [
            Cell::Share(block.executed(), executed),
            Cell::Count(block.waves),
            Cell::Count(block.instructions),
            Cell::known(block.lanes, |lanes| Cell::Number(lanes as f64 / block.waves as f64)),
        ];
        place(block.offset, block.source.as_deref(), cells)
    });
    let loops = kernel.loops().into_iter().take(top).map(|found| {
        let cells = [Cell::Share(found.executed, executed), Cell::Count(found.passes)];
        place(found.offset, found.source, cells)
    });
    let branches = kernel.divergences().into_iter().take(top).map(|branch| {
        let idled = Cell::Share(branch.idled as u64, executed.saturating_mul(kernel.wave_size));
        let [before, after] = branch.lanes.map(Cell::Number);
        place(branch.offset, branch.source, [idled, before, after])
    });
    let accesses = kernel.accesses().into_iter().take(top).map(|access| {
        let each = |all: u64| Cell::Number(all as f64 / access.executions as f64);
        let unit = Cell::words(if access.is_lds { "cycles" } else { "sectors" });
        let cells =
            [Cell::Count(access.executions), each(access.transactions), each(access.least), unit];
        place(access.offset, access.source.as_deref(), cells)
            .with_aside(Some(access.instruction.clone()))
    });
    [
        Table::new("hot block", &["share", "waves", "instructions", "lanes"], blocks),
        Table::new("loop", &["share", "passes"], loops),
        Table::new("divergent branch", &["idled", "lanes before", "after"], branches),
        Table::new("access", &["executions", "each takes", "least", "unit"], accesses),
    ]
}
