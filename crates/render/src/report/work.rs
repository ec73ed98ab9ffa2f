//! The roofline that probes give, and what probes cost.

use latchprof_analysis::{Launches, Summary, Unpaired, WorkOfKernel};

use crate::document::{Block, Cell, Length, Row, Section, Table};
use crate::names::shorten;

const NAME_WIDTH: usize = 60;
const ABOUT_BYTES: &str = "Bytes are those that instructions request. Probes know nothing of caches, so \
    these are not the traffic of the GPU's memory. Rates are of one GPU: they are the counts of \
    launches with probes, wave for wave, over the times of launches without.";

/// Why some launches of a kernel give no rates and no cost.
pub fn reason(unpaired: Unpaired) -> &'static str {
    match unpaired {
        Unpaired::TooFewLaunches => {
            "it did not run both with and without probes; record for longer"
        }
        Unpaired::OtherSizes => {
            "its launches with and without probes differ in size; record for longer"
        }
        Unpaired::OtherWork => {
            "a few of its launches took much of its time; record for longer, or attach after its start-up"
        }
        Unpaired::OtherWaves => "it is not certain which of its launches had probes",
    }
}

pub fn roofline(summary: &Summary, length: Length) -> Section<'_> {
    let mut kernels = summary.probed_work.in_order();
    kernels.retain(|(_, kernel)| kernel.counted.waves > 0.0);
    if kernels.is_empty() {
        return Section::empty();
    }
    let shown = || kernels.iter().take(length.rows());
    let rates = shown().map(|&(name, kernel)| {
        let cells = [
            Cell::known(kernel.flops_per_second(), Cell::Flops),
            Cell::known(kernel.bytes_per_second(), Cell::BytesPerSecond),
            Cell::known(kernel.counted.intensity(), Cell::Number),
        ];
        Row::named(name, cells)
    });
    let counts = shown().map(|&(name, WorkOfKernel { counted, .. })| {
        let mut precisions = Vec::from_iter(&counted.operations);
        precisions.sort_by(|(_, one), (_, other)| other.total_cmp(one));
        let share = |(precision, &operations): (&String, &f64)| {
            format!("{} {precision}", Cell::Percent(100.0 * operations / counted.flops()))
        };
        let cells = [
            super::measures::cell("sum", counted.flops()),
            Cell::known(counted.bytes(), Cell::Bytes),
            Cell::Bytes(counted.lds_bytes),
            Cell::words(Vec::from_iter(precisions.into_iter().map(share)).join(", ")),
        ];
        Row::named(name, cells)
    });
    let rates = Table::new("kernel", &["FLOP/s", "requests", "FLOP/byte"], rates);
    let counts =
        Table::new("counted while probed", &["FLOPs", "memory", "LDS", "precision"], counts);
    let mut blocks = Vec::from([rates, counts].map(|it| Block::Table(it.out_of(kernels.len()))));
    blocks.push(Block::Note(ABOUT_BYTES.into()));
    Section::new("Roofline from probes", blocks).titled("Roofline from probes")
}

pub fn cost(summary: &Summary, length: Length) -> Section<'_> {
    let kernels = summary.probed_work.in_order();
    let paired = Vec::from_iter(kernels.iter().filter(|(_, kernel)| kernel.cost().is_some()));
    let rows = paired.iter().take(length.rows()).map(|&&(name, kernel)| {
        let figures =
            |it: Launches| [Cell::Count(it.count), Cell::Duration(it.total_ns / it.count as f64)];
        let both = [kernel.unprobed, kernel.probed].into_iter().flat_map(figures);
        Row::named(name, [Cell::known(kernel.cost(), Cell::Ratio)].into_iter().chain(both))
    });
    let table = Table::new("kernel", &["cost", "without", "each", "with", "each"], rows);
    let mut blocks =
        Vec::from_iter((!paired.is_empty()).then(|| Block::Table(table.out_of(paired.len()))));
    let unpaired = kernels.iter().filter_map(|(name, kernel)| {
        let (name, why) = (shorten(name, NAME_WIDTH), reason(kernel.unpaired?));
        Some(match kernel.cost() {
            Some(_) => format!("The times of {name} leave out some processes, where {why}."),
            None => format!("{name} has no times to compare: {why}."),
        })
    });
    blocks.extend(unpaired.take(length.rows()).map(Block::Note));
    Section::new("Cost of probes", blocks)
        .titled("What probes cost, from launches without and with them")
}
