//! The opening of a report: the answers, before the pictures.

use latchprof_analysis::{Activity, GpuUse, Summary};
use maud::{Markup, html};

use super::charts::bar;
use super::{name, warnings};
use crate::metrics::words::bound;
use crate::names::{printable, shorten};
use crate::report::processes::straggler_text;
use crate::report::text::{idle_row, is_lower_bound};
use crate::units::{count, duration, percent};

const MAX_GPUS: usize = 2;
const LINES: usize = 5;

/// Lines of a label, a bar and two figures.
fn shares(lines: impl Iterator<Item = (Markup, u64)>, whole_ns: u64, class: &str) -> Markup {
    html! { ul.shares { @for (label, ns) in lines.take(LINES) { li {
        span { (label) }
        (bar(ns as f64 / whole_ns as f64, class))
        b { (percent(ns, whole_ns)) }
        small { (duration(ns as f64)) }
    } } } }
}

fn watched_ns(gpu: &GpuUse) -> u64 {
    gpu.busy_ns.saturating_add(gpu.idle_ns)
}

fn gpu_card(gpu: &GpuUse, others: usize) -> Markup {
    let is_explained = (gpu.idle_causes.iter())
        .any(|cause| !matches!(cause.activity, Activity::Unknown | Activity::Unsampled));
    let causes = gpu.idle_causes.iter().filter(|cause| cause.duration_ns >= gpu.idle_ns / 100).map(
        |cause| {
            let row = idle_row(cause, gpu.idle_ns);
            (html! { (row.name) " " small { (row.aside.unwrap_or_default()) } }, cause.duration_ns)
        },
    );
    html! { article.card {
        h3 {
            "GPU " (gpu.id)
            @if let Some(name) = &gpu.name { " · " (printable(name)) }
            @if others > 0 { " on " (printable(&gpu.host)) ", among the idlest of " (count((others + MAX_GPUS) as u64)) }
        }
        p.big {
            @if is_lower_bound(gpu) { "at least " }
            (percent(gpu.busy_ns, watched_ns(gpu))) " "
            small { "busy, of " (duration(watched_ns(gpu) as f64)) }
        }
        @if is_explained && gpu.idle_ns > 0 {
            p { "While it sat idle for " (duration(gpu.idle_ns as f64)) ", the launching thread was:" }
            (shares(causes, gpu.idle_ns, "idle"))
        } @else { (bar(gpu.busy_ns as f64 / watched_ns(gpu) as f64, "now")) }
    } }
}

fn kernels_card(summary: &Summary) -> Option<Markup> {
    let all = &summary.kernels;
    let total_ns =
        all.iter().map(|row| row.figures.total).reduce(|a, b| Some(a?.saturating_add(b?)))??;
    let launches = all.iter().fold(0, |sum, row| row.figures.calls.saturating_add(sum));
    let lines = all.iter().map(|row| {
        let counted = summary.metrics.as_ref().and_then(|metrics| metrics.kernel(&row.name));
        let limit = counted.filter(|kernel| kernel.diagnosis.doubt.is_none()).map(|own| bound(own.diagnosis.bound));
        (html! { (name(&shorten(&row.name, if limit.is_some() { 28 } else { 44 }))) " " small { (limit.unwrap_or_default()) } }, row.figures.total.unwrap_or(0))
    });
    Some(html! { article.card {
        h3 { "Kernels" }
        p.big { (duration(total_ns as f64)) " " small { "in " (count(launches)) @if launches == 1 { " launch" } @else { " launches" } } }
        (shares(lines, total_ns, "now"))
    } })
}

fn cpu_card(summary: &Summary) -> Option<Markup> {
    let has_python = summary.functions.iter().any(|own| own.is_python);
    let each_ns = summary.sampled_ns.checked_div(summary.samples)?;
    let busiest =
        summary.functions.iter().filter(|own| own.is_python == has_python && own.self_samples > 0);
    let lines = busiest
        .map(|own| (name(&shorten(&own.name, 44)), own.self_samples.saturating_mul(each_ns)));
    Some(html! { article.card {
        h3 { "CPU" }
        p.big { (duration(summary.sampled_ns as f64)) " " small { "from " (count(summary.samples)) " samples" } }
        (shares(lines, summary.sampled_ns, "cpu"))
    } })
}

/// A GPU's card says more of them.
fn calls_card(summary: &Summary) -> Option<Markup> {
    let mut all =
        Vec::from_iter(summary.api_calls.iter().filter_map(|row| Some((&row.name, row.own_ns()?))));
    all.sort_by_key(|&(_, ns)| !ns);
    let total_ns = all
        .iter()
        .map(|&(_, ns)| ns)
        .reduce(u64::saturating_add)
        .filter(|_| summary.gpus.is_empty())?;
    Some(html! { article.card {
        h3 { "Calls" }
        p.big { (duration(total_ns as f64)) " " small { "over all threads" } }
        (shares(all.into_iter().map(|(call, ns)| (name(call), ns)), total_ns, "idle"))
    } })
}

fn regions_card(summary: &Summary) -> Option<Markup> {
    let whole_ns = Some(summary.region_tree.total_ns()).filter(|&ns| ns > 0)?;
    let lines = summary
        .regions
        .iter()
        .filter_map(|own| Some((name(&own.timed.name), own.timed.figures.total?)));
    Some(html! { article.card {
        h3 { "Regions" }
        p.big { (duration(whole_ns as f64)) " " small { "over all threads" } }
        (shares(lines, whole_ns, "region"))
    } })
}

pub fn of(summary: &Summary) -> Markup {
    let mut gpus: Vec<_> = summary.gpus.iter().collect();
    let busy = |gpu: &GpuUse| gpu.busy_ns as f64 / watched_ns(gpu).max(1) as f64;
    gpus.sort_by(|a, b| busy(a).total_cmp(&busy(b)));
    let others = gpus.len().saturating_sub(MAX_GPUS);
    let mut cards: Vec<_> =
        gpus.into_iter().take(MAX_GPUS).map(|gpu| gpu_card(gpu, others)).collect();
    cards.extend(
        [kernels_card(summary), calls_card(summary), cpu_card(summary), regions_card(summary)]
            .into_iter()
            .flatten(),
    );
    let straggler = straggler_text(summary);
    html! {
        @if !straggler.is_empty() { p.lead { (straggler) } }
        @if cards.is_empty() { p { "No kernels, regions or CPU samples were found." } }
        div.cards { @for card in cards { (card) } }
        (warnings(&summary.warnings))
    }
}
