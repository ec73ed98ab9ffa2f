//! The opening of a report: the answers, before the pictures.

use latchprof_analysis::{Doubt, GpuUse, MIN_SAMPLES, Summary, Timed};
use maud::{Markup, html};

use super::charts::bar;
use super::{name, warnings};
use crate::metrics::words::bound;
use crate::names::{printable, shorten};
use crate::report::gpus::{idle_rows, is_lower_bound, split_text, watched_ns};
use crate::report::{doubts, steps, stragglers};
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

fn gpu_card(gpu: &GpuUse, others: usize) -> Markup {
    let rows = idle_rows(gpu);
    let is_explained = !rows.is_empty();
    let causes = rows.into_iter().map(|(row, ns)| {
        (html! { (printable(&row.name)) " " small { (printable(&row.aside.unwrap_or_default())) } }, ns)
    });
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
        @if let Some(split) = split_text(gpu) { p { (split) } }
        @if is_explained {
            p { "While it sat idle for " (duration(gpu.idle_ns as f64)) ", the launching thread was:" }
            (shares(causes, gpu.idle_ns, "idle"))
        } @else { (bar(gpu.busy_ns as f64 / watched_ns(gpu) as f64, "now")) }
    } }
}

fn kernels_card(summary: &Summary) -> Option<Markup> {
    let is_unprobed = |row: &&Timed| summary.probes.probe_of(&row.name).is_none();
    let all: Vec<_> = summary.kernels().iter().filter(is_unprobed).collect();
    let total_ns =
        all.iter().map(|row| row.figures.total).reduce(|a, b| Some(a?.saturating_add(b?)))??;
    let launches = all.iter().fold(0, |sum, row| row.figures.calls.saturating_add(sum));
    let lines = all.iter().map(|row| {
        let counted = summary.metrics.as_ref().and_then(|metrics| metrics.kernel(&row.name));
        let limit = counted.filter(|kernel| kernel.diagnosis.doubt.is_none()).map(|own| bound(own.diagnosis.bound));
        (html! { (name(&shorten(&row.name, if limit.is_some() { 28 } else { 44 }))) " " small { (limit.unwrap_or_default()) } }, row.figures.total.unwrap_or(0))
    });
    Some(html! { article.card {
        h3 { "Kernels" @if all.len() < summary.kernels().len() { " without probes" } }
        p.big { (duration(total_ns as f64)) " " small { "in " (count(launches)) @if launches == 1 { " launch" } @else { " launches" } } }
        (shares(lines, total_ns, "now"))
    } })
}

fn cpu_card(summary: &Summary) -> Option<Markup> {
    let has_python = summary.functions.iter().any(|own| own.is_python)
        && doubts::too_few_to_rank(summary, true).is_none();
    if doubts::too_few_to_rank(summary, has_python).is_some() {
        return None;
    }
    let each_ns = summary.sampled_ns.checked_div(summary.samples)?;
    let busiest = summary
        .functions
        .iter()
        .filter(|own| own.is_python == has_python && own.self_samples >= MIN_SAMPLES);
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
    let mut all = Vec::from_iter(
        summary.events[latchprof_run::EventKind::ApiCall]
            .iter()
            .filter_map(|row| Some((&row.name, row.own_ns()?))),
    );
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

/// Why some cards are left out, if they are.
fn left_out(summary: &Summary) -> Option<String> {
    let lost = summary.has_losses.then_some(Doubt::LostEvents);
    let few = doubts::too_few_to_rank(summary, false).filter(|_| summary.samples > 0);
    let doubt = lost.or(summary.gpus.iter().find_map(|gpu| gpu.doubt));
    let reason = doubts::reason(doubt.or(few.map(|_| Doubt::FewSamples))?);
    Some(format!("Some figures are unsure, because {reason}. They are only in the tables below."))
}

pub fn of(summary: &Summary) -> Markup {
    let mut gpus: Vec<_> = summary.gpus.iter().filter(|gpu| gpu.doubt.is_none()).collect();
    let busy = |gpu: &GpuUse| gpu.busy_ns as f64 / watched_ns(gpu).max(1) as f64;
    gpus.sort_by(|a, b| busy(a).total_cmp(&busy(b)));
    let others = gpus.len().saturating_sub(MAX_GPUS);
    let mut cards: Vec<_> =
        gpus.into_iter().take(MAX_GPUS).map(|gpu| gpu_card(gpu, others)).collect();
    if !summary.has_losses {
        let totals = [kernels_card, calls_card, cpu_card, regions_card];
        cards.extend(totals.into_iter().filter_map(|card| card(summary)));
    }
    let left_out = left_out(summary);
    html! {
        @if let Some(all) = &summary.steps { p.lead { (printable(&steps::sentence(all))) } }
        @for sentence in stragglers::opening(summary) { p.lead { (printable(&sentence)) } }
        @if let Some(note) = &left_out { p.note { (note) } }
        @if cards.is_empty() && left_out.is_none() { p { "No kernels, regions or CPU samples were found." } }
        div.cards { @for card in cards { (card) } }
        (warnings(&summary.warnings))
    }
}
