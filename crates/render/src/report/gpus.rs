//! How each GPU spent its time, in words.

use std::cmp::Reverse;

use latchprof_analysis::{Activity, BusySplit, GpuUse, IdleCause, Summary};

use super::doubts;
use crate::WIDTH;
use crate::names::{shorten, without_middle};
use crate::table::{Row, paragraph, table};
use crate::units::{duration, percent};

const MAX_IDLE_CAUSES: usize = 5;
/// With more GPUs than this, only the idlest has its idle time explained.
const MAX_EXPLAINED_GPUS: usize = 2;
const MAX_GPUS: usize = 16;

pub fn watched_ns(gpu: &GpuUse) -> u64 {
    gpu.busy_ns.saturating_add(gpu.idle_ns)
}

/// For the report's opening: the GPUs whose figures are not tainted.
pub fn opening_text(summary: &Summary) -> String {
    let mut text = lines(summary, |gpu| gpu.doubt.is_none());
    let mut tainted = summary.gpus.iter().filter_map(|gpu| Some((gpu.id, gpu.doubt?)));
    if let Some((id, doubt)) = tainted.next() {
        let which = match tainted.count() {
            0 => format!("GPU {id}"),
            others => format!("{} GPUs", others + 1),
        };
        text += &paragraph(
            "",
            &format!("The busy time of {which} is unsure, because {}", doubts::reason(doubt)),
        );
    }
    text
}

/// The GPUs that the opening leaves out, with their marks.
pub fn unsure_text(summary: &Summary) -> String {
    lines(summary, |gpu| gpu.doubt.is_some())
}

fn lines(summary: &Summary, is_wanted: fn(&&GpuUse) -> bool) -> String {
    let mut gpus: Vec<_> = summary.gpus.iter().filter(is_wanted).collect();
    let idle_share = |gpu: &GpuUse| gpu.idle_ns as f64 / watched_ns(gpu).max(1) as f64;
    if gpus.len() > MAX_EXPLAINED_GPUS {
        gpus.sort_by(|a, b| idle_share(b).total_cmp(&idle_share(a)));
    }
    let several_hosts = summary.gpus.iter().any(|gpu| gpu.host != summary.gpus[0].host);
    let mut text = String::new();
    for (index, gpu) in gpus.iter().enumerate().take(MAX_GPUS) {
        text += &gpu_lines(gpu, several_hosts, index == 0 || gpus.len() <= MAX_EXPLAINED_GPUS);
    }
    if gpus.len() > MAX_GPUS {
        text += &format!("… and {} busier GPUs\n", gpus.len() - MAX_GPUS);
    }
    text
}

/// Whether to say "at least", which makes no sense before "<0.1%".
pub fn is_lower_bound(gpu: &GpuUse) -> bool {
    let watched_ns = gpu.busy_ns.saturating_add(gpu.idle_ns);
    gpu.may_have_been_busier() && !percent(gpu.busy_ns, watched_ns).starts_with(['<', '>'])
}

/// The parts of the busy time as shares of the time watched, unless nearly all is compute.
pub fn split_text(gpu: &GpuUse) -> Option<String> {
    let BusySplit { compute_ns, exposed_communication_ns, exposed_copy_ns } = gpu.split;
    if exposed_communication_ns.saturating_add(exposed_copy_ns) <= watched_ns(gpu) / 100 {
        return None;
    }
    let parts = [
        ("compute", compute_ns),
        ("exposed communication", exposed_communication_ns),
        ("exposed copies", exposed_copy_ns),
    ];
    let parts = parts.into_iter().filter(|&(_, ns)| ns > 0);
    let parts = parts.map(|(what, ns)| format!("{} {what}", percent(ns, watched_ns(gpu))));
    Some(Vec::from_iter(parts).join(", "))
}

fn gpu_lines(gpu: &GpuUse, with_host: bool, explain: bool) -> String {
    let name = gpu.name.as_ref().filter(|name| !name.is_empty());
    let mut text = paragraph(
        "",
        &format!(
            "GPU {}{}{} was busy {}{} of {}{}",
            gpu.id,
            name.map_or(String::new(), |name| format!(" ({name})")),
            if with_host { format!(" on {}", gpu.host) } else { String::new() },
            if is_lower_bound(gpu) { "at least " } else { "" },
            percent(gpu.busy_ns, watched_ns(gpu)),
            duration(watched_ns(gpu) as f64),
            doubts::mark(gpu.doubt),
        ),
    );
    text.extend(split_text(gpu).map(|split| paragraph("  ", &split)));
    let rows: Vec<_> = idle_rows(gpu).into_iter().map(|(row, _)| row).collect();
    if explain && !rows.is_empty() {
        text += &format!(
            "While it sat idle for {}, the launching thread was:\n",
            duration(gpu.idle_ns as f64)
        );
        text += &table(&[], "", &rows);
    }
    text
}

/// The largest causes of a GPU's idle time, each with its time, or none if none is known. Those that
/// rest on too few samples are not named, and share one row.
pub fn idle_rows(gpu: &GpuUse) -> Vec<(Row, u64)> {
    let (thin, sound): (Vec<_>, Vec<_>) =
        gpu.idle_causes.iter().partition(|cause| cause.has_few_samples());
    let says_something = |cause: &&IdleCause| {
        cause.region.is_some() || !matches!(cause.activity, Activity::Unknown | Activity::Unsampled)
    };
    if !sound.iter().any(says_something) {
        return Vec::new();
    }
    let largest = sound.into_iter().take(MAX_IDLE_CAUSES);
    let mut rows: Vec<_> =
        largest.map(|cause| (idle_row(cause, gpu.idle_ns), cause.duration_ns)).collect();
    let thin_ns = thin.iter().map(|cause| cause.duration_ns).fold(0, u64::saturating_add);
    let figures = vec![percent(thin_ns, gpu.idle_ns), duration(thin_ns as f64)];
    let name = "outside traced calls, with too few samples to say where".into();
    rows.push((Row { figures, name, aside: None }, thin_ns));
    rows.retain(|&(_, ns)| ns > 0 && ns >= gpu.idle_ns / 100);
    rows.sort_by_key(|&(_, ns)| Reverse(ns));
    rows.truncate(MAX_IDLE_CAUSES);
    rows
}

fn idle_row(cause: &IdleCause, idle_ns: u64) -> Row {
    let activity = match &cause.activity {
        Activity::Queued => "not late: the next work was already queued".into(),
        Activity::Call(name) => format!("in {}", shorten(name, 55)),
        Activity::Function(name) => format!("running {}", shorten(name, 50)),
        Activity::Python(code) => {
            let verb = if code.is_running { "running" } else { "waiting in" };
            let file = code.file.as_deref().map(|path| path.rsplit('/').next().unwrap_or(path));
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
    let name = match (&cause.region, &cause.activity) {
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
    Row {
        figures: vec![percent(cause.duration_ns, idle_ns), duration(cause.duration_ns as f64)],
        name,
        aside,
    }
}
