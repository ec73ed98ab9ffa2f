//! A row for each rank, and the imbalance of each measure.

use latchprof_analysis::{Measure, RankUse, Spread, Summary};

use super::{doubts, processes, stragglers};
use crate::document::{Block, Cell, Length, Picture, Row, Section, Table};

pub fn section(summary: &Summary, length: Length) -> Section<'_> {
    let ranks = &summary.ranks;
    if ranks.each.is_empty() {
        return Section::empty();
    }
    let is_straggler =
        |rank: &RankUse| ranks.findings().iter().any(|delay| delay.ranks.contains(&rank.rank));
    let has_gpus = ranks.each.iter().any(|rank| rank.gpu_ns.max(rank.communication_ns) > Some(0));
    let gpu_columns = if has_gpus { 2 } else { 0 };
    let row = |rank: &RankUse| {
        let on_gpu = [rank.gpu_ns, rank.communication_ns].into_iter().take(gpu_columns);
        let times =
            [Some(rank.wall_ns)].into_iter().chain(on_gpu).chain([rank.cpu_ns, rank.mpi_ns]);
        let cells = [Cell::Id(rank.rank.into())].into_iter().chain(times.map(Cell::nanoseconds));
        Row::about(&rank.host, cells).with_aside(is_straggler(rank).then(|| "(straggler)".into()))
    };
    let work = |rank: &RankUse| (is_straggler(rank), rank.gpu_ns, rank.cpu_ns);
    let (shown, left_out) = processes::busiest(&ranks.each, length, work);
    let headings =
        [&["rank", "wall"], &["kernels", "collectives"][..gpu_columns], &["CPU work", "in MPI"]]
            .concat();
    let table = Table { left_out, ..Table::new("host", &headings, shown.into_iter().map(row)) };

    let mut sentences = Vec::new();
    if !ranks.spreads.is_empty() {
        let each = Vec::from_iter(ranks.spreads.iter().map(imbalance));
        sentences.push(format!("Imbalance, max over mean: {}", each.join(", ")));
    }
    sentences.extend(stragglers::unsure(ranks));
    let waits = summary.waits_over_time.as_ref().map(Picture::Ranks).map(Block::Picture);
    Section::new("Ranks", waits.into_iter().chain([Block::Table(table), Block::List(sentences)]))
        .titled(format!("Ranks{}", doubts::mark(ranks.doubt)))
}

fn imbalance(spread: &Spread) -> String {
    let what = match spread.measure {
        Measure::Gpu => "in kernels",
        Measure::Cpu => "CPU work",
        Measure::OutsideMpi => "outside MPI",
        Measure::OutsideCommunication => "outside collectives",
        Measure::Phase => "work",
    };
    format!("{what} {:.2} (rank {})", spread.max_over_mean(), spread.slowest)
}
