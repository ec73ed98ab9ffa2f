//! How each GPU spent its time.

use std::cmp::Reverse;

use latchprof_analysis::{Activity, BusySplit, Doubt, GpuUse, IdleCause, Summary};
use latchprof_text::file_name;

use super::doubts;
use crate::WIDTH;
use crate::document::{Block, Card, Cell, Layout, Length, Row, Section, Table};
use crate::names::{shorten, without_middle};
use crate::units::{duration, percent};

const MAX_IDLE_CAUSES: usize = 5;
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

/// The largest causes of a GPU's idle time, if any is known. Those that rest on too few samples are
/// not named, and share one row.
fn idle_time(gpu: &GpuUse) -> Vec<Block<'_>> {
    let (thin, sound): (Vec<_>, Vec<_>) =
        gpu.idle_causes.iter().partition(|cause| cause.has_few_samples());
    let says_something = |cause: &&IdleCause| {
        cause.region.is_some() || !matches!(cause.activity, Activity::Unknown | Activity::Unsampled)
    };
    if !sound.iter().any(says_something) {
        return Vec::new();
    }
    let largest = sound.into_iter().take(MAX_IDLE_CAUSES);
    let mut causes = Vec::from_iter(largest.map(|cause| (describe(cause), cause.duration_ns)));
    let thin_ns = thin.iter().map(|cause| cause.duration_ns).fold(0, u64::saturating_add);
    causes
        .push((("outside traced calls, with too few samples to say where".into(), None), thin_ns));
    causes.retain(|&(_, ns)| ns > 0 && ns >= gpu.idle_ns / 100);
    if causes.is_empty() {
        return Vec::new();
    }
    causes.sort_by_key(|&(_, ns)| Reverse(ns));
    let rows = causes.into_iter().take(MAX_IDLE_CAUSES).map(|((what, callers), ns)| {
        Row::about(what, [Cell::Share(ns, gpu.idle_ns), Cell::nanoseconds(ns)]).with_aside(callers)
    });
    let idle = duration(gpu.idle_ns as f64);
    vec![
        Block::Paragraph(format!("While it sat idle for {idle}, the launching thread was:")),
        Block::Table(Table::new("doing", &["share", "time"], rows).with_layout(Layout::Unheaded)),
    ]
}

/// What the launching thread was doing, and as many of its callers as fit on the line.
fn describe(cause: &IdleCause) -> (String, Option<String>) {
    let activity = match &cause.activity {
        Activity::Queued => "not late: the next work was already queued".into(),
        Activity::Call(name) => format!("in {}", shorten(name, 55)),
        Activity::Function(name) => format!("running {}", shorten(name, 50)),
        Activity::Python(code) => {
            let verb = if code.is_running { "running" } else { "waiting in" };
            let file = code.file.as_deref().map(file_name);
            let place = file
                .zip(cause.line)
                .map(|(file, line)| format!(" at {}:{line}", without_middle(file, 18)));
            format!("{verb} {}{}", shorten(&code.function, 28), place.unwrap_or_default())
        }
        Activity::Waiting => "off the CPU: asleep, blocked or waiting for a core".into(),
        Activity::WaitingOrInKernel => "off the CPU or in a system call".into(),
        Activity::Unsampled => "outside traced calls".into(),
        Activity::Unknown => "not known".into(),
    };
    let region = cause
        .region
        .as_deref()
        .map(|name| if name.is_empty() { "an unnamed region" } else { name });
    let name = match (region, &cause.activity) {
        (None, _) => activity,
        (Some(region), Activity::Unsampled) => format!("in {}", without_middle(region, 55)),
        (Some(region), Activity::Waiting) => {
            format!("in {}, off the CPU", without_middle(region, 42))
        }
        (Some(region), _) => {
            let room = 53_usize.saturating_sub(activity.chars().count()).max(12);
            format!("in {}, {activity}", without_middle(region, room))
        }
    };
    let callers: Vec<_> = cause
        .callers
        .iter()
        .take_while(|&caller| caller != "_start")
        .take(2)
        .map(|caller| format!("< {}", shorten(caller, 20)))
        .collect();
    let room = (WIDTH - 22).saturating_sub(name.chars().count());
    let aside = (1..=callers.len())
        .rev()
        .map(|shown| callers[..shown].join(" "))
        .find(|aside| aside.chars().count() <= room);
    (name, aside)
}
