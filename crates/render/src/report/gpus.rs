//! How each GPU spent its time.

use latchprof_analysis::{BusySplit, Doubt, GpuUse, Summary};

use super::{causes, doubts};
use crate::document::{Block, Card, Cell, Length, Row, Section, Table};
use crate::units::{duration, percent};

/// With more GPUs than this, only the idlest has its idle time explained.
const MAX_EXPLAINED_GPUS: usize = 2;
/// With more GPUs than this, the idlest get a sentence each, and a table has them all.
const MAX_CARDS: usize = 16;

/// For the report's opening: the GPUs whose figures are not tainted.
pub fn findings(summary: &Summary) -> Vec<Block<'_>> {
    let mut blocks = cards(summary, |gpu| gpu.doubt.is_none());
    let mut tainted = summary.gpus.iter().filter_map(|gpu| Some((gpu.id, gpu.doubt?)));
    if let Some((id, doubt)) = tainted.next() {
        let which = match tainted.count() {
            0 => format!("GPU {id}"),
            others => format!("{} GPUs", others + 1),
        };
        let reason = doubts::reason(doubt);
        blocks.push(Block::Note(format!("The busy time of {which} is unsure, because {reason}")));
    }
    blocks
}

/// The GPUs that the opening leaves out, with their marks.
pub fn unsure(summary: &Summary) -> Section<'_> {
    Section::new("GPUs", cards(summary, |gpu| gpu.doubt.is_some()))
}

/// A table of the GPUs of a job that has too many for a sentence each.
pub fn all(summary: &Summary, length: Length) -> Section<'_> {
    if summary.gpus.len() <= MAX_CARDS {
        return Section::empty();
    }
    let mut gpus = Vec::from_iter(&summary.gpus);
    gpus.sort_by(|a, b| a.busy_fraction().total_cmp(&b.busy_fraction()));
    let row = |gpu: &&GpuUse| {
        let BusySplit { compute_ns, exposed_communication_ns, exposed_copy_ns } = gpu.split;
        let times = [compute_ns, exposed_communication_ns, exposed_copy_ns, gpu.idle_ns];
        let mut cells = vec![Cell::Id(gpu.id), Cell::Share(gpu.busy_ns, gpu.watched_ns())];
        cells.extend(times.map(Cell::nanoseconds));
        Row::about(&gpu.host, cells).with_aside(gpu.doubt.map(|_| "(unsure)".into()))
    };
    let headings = ["GPU", "busy", "compute", "communication", "copies", "idle"];
    let table = Table::new("host", &headings, gpus.iter().take(length.rows()).map(row));
    Section::new("GPUs", [Block::Table(table.out_of(gpus.len()))])
        .titled("GPUs, the idlest first, with communication and copies where nothing hid them")
}

fn cards(summary: &Summary, is_wanted: fn(&&GpuUse) -> bool) -> Vec<Block<'_>> {
    let mut gpus = Vec::from_iter(summary.gpus.iter().filter(is_wanted));
    let explains_all = gpus.len() <= MAX_EXPLAINED_GPUS;
    if !explains_all {
        gpus.sort_by(|a, b| a.busy_fraction().total_cmp(&b.busy_fraction()));
    }
    let has_several_hosts = summary.gpus.iter().any(|gpu| gpu.host != summary.gpus[0].host);
    let mut blocks = Vec::new();
    for (place, gpu) in gpus.iter().enumerate().take(MAX_CARDS) {
        let mut card = card(gpu, has_several_hosts);
        if place == 0 || explains_all {
            card.blocks.extend(idle_time(gpu));
        }
        blocks.push(Block::Card(card));
    }
    if gpus.len() > MAX_CARDS {
        blocks.push(Block::Note(format!("… and {} busier GPUs", gpus.len() - MAX_CARDS)));
    }
    blocks
}

fn card(gpu: &GpuUse, names_host: bool) -> Card<'_> {
    let mut finding = format!("GPU {}", gpu.id);
    if let Some(name) = gpu.name.as_ref().filter(|name| !name.is_empty()) {
        finding += &format!(" ({name})");
    }
    if names_host {
        finding += &format!(" on {}", gpu.host);
    }
    if gpu.watched_ns() == 0 && gpu.untimed_kernels > 0 {
        finding += " ran only kernels that have no time, so how busy it was is not known";
        return Card { finding, fraction: 0.0, blocks: Vec::new() };
    }
    // "At least" makes no sense before "<0.1%".
    let fraction = gpu.busy_fraction();
    let may_be_more = gpu.may_have_been_busier()
        || gpu.untimed_kernels > 0
        || gpu.doubt == Some(Doubt::OtherWork);
    let is_lower_bound = may_be_more && (fraction == 0.0 || fraction >= 0.0005);
    finding += &format!(
        " was busy {}{} of {}{}",
        if is_lower_bound { "at least " } else { "" },
        percent(gpu.busy_ns, gpu.watched_ns()),
        duration(gpu.watched_ns() as f64),
        doubts::mark(gpu.doubt),
    );
    let blocks = Vec::from_iter(split(gpu).map(|parts| Block::List(vec![parts])));
    Card { finding, fraction, blocks }
}

/// The parts of the busy time as shares of the time watched, unless nearly all is compute.
fn split(gpu: &GpuUse) -> Option<String> {
    let BusySplit { compute_ns, exposed_communication_ns, exposed_copy_ns } = gpu.split;
    if exposed_communication_ns.saturating_add(exposed_copy_ns) <= gpu.watched_ns() / 100 {
        return None;
    }
    let parts = [
        ("compute", compute_ns),
        ("exposed communication", exposed_communication_ns),
        ("exposed copies", exposed_copy_ns),
    ];
    let parts = parts.into_iter().filter(|&(_, ns)| ns > 0);
    let parts = parts.map(|(what, ns)| format!("{} {what}", percent(ns, gpu.watched_ns())));
    Some(Vec::from_iter(parts).join(", "))
}

fn idle_time(gpu: &GpuUse) -> Vec<Block<'_>> {
    let Some(table) = causes::table(&gpu.idle_causes, gpu.idle_ns) else { return Vec::new() };
    let idle = duration(gpu.idle_ns as f64);
    let lead = format!("While it sat idle for {idle}, the launching thread was:");
    vec![Block::Paragraph(lead), Block::Table(table)]
}
