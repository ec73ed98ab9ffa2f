//! What limits a kernel: its diagnosis, its speed-of-light bars and its memory traffic.

use latchprof_analysis::metrics::{KernelMetrics, Metrics};
use maud::{Markup, html};

use super::charts::bar;
use super::table::{Cell, table, words};
use super::{hierarchy, name};
use crate::metrics::tables::{self as metric_tables, FIGURES, extent};
use crate::metrics::words::{self as metric_words, diagnosis, known, share, verdict};
use crate::names::printable;
use crate::units::count;

/// A kernel's metrics in one run.
pub type Counted<'a> = (&'a Metrics, &'a KernelMetrics);

const SPEED_OF_LIGHT: [(&str, &str); 12] = [
    ("Vector ALUs busy", "valu.utilization"),
    ("Matrix units busy", "mfma.utilization"),
    ("Scalar ALUs busy", "salu.utilization"),
    ("Vector FLOP rate", "valu.flop_rate"),
    ("Active lanes", "valu.active_lanes"),
    ("Active CUs", "cu.active"),
    ("Occupancy", "waves.occupancy"),
    ("LDS bandwidth", "lds.bandwidth"),
    ("L1 bandwidth", "l1.bandwidth"),
    ("L2 bandwidth", "l2.bandwidth"),
    ("Memory reads", "fabric.read_bandwidth"),
    ("Memory writes", "fabric.write_bandwidth"),
];

fn speed_of_light(before: Option<Counted>, now: Counted) -> Markup {
    let of_peak = |(metrics, kernel): Counted, id| metrics.named(kernel, id).percent_of_peak();
    let lines: Vec<_> = (SPEED_OF_LIGHT.iter())
        .map(|&(label, id)| (label, before.and_then(|own| of_peak(own, id)), of_peak(now, id)))
        .filter(|(_, before, now)| before.or(*now).is_some())
        .collect();
    html! { @if !lines.is_empty() { div {
        h4 { "Speed of light, as a share of the peak" }
        ul.shares.light { @for (label, old, new) in lines { li {
            span { (label) }
            span {
                @if before.is_some() { (bar(old.unwrap_or(0.0) / 100.0, "old")) }
                (bar(new.unwrap_or(0.0) / 100.0, "now"))
            }
            small { @if before.is_some() { (share(old)) " →" } }
            b { (share(new)) }
        } } }
    } } }
}

/// A panel that opens, with `more` at its end.
pub fn panel(before: Option<Counted>, now: Counted, is_open: bool, more: Markup) -> Markup {
    let (metrics, kernel) = now;
    html! { details open[is_open] {
        summary {
            (name(&kernel.name)) " "
            @if let Some((_, old)) = before.filter(|(_, old)| old.diagnosis.bound != kernel.diagnosis.bound) {
                span.badge { (verdict(&old.diagnosis)) } " → "
            }
            span.badge.limit { (verdict(&kernel.diagnosis)) } " " small { (extent(kernel)) }
        }
        ul.sentences { @for sentence in diagnosis(metrics, kernel) { li { (printable(&sentence)) } } }
        div.pair { (speed_of_light(before, now)) (hierarchy::diagram(before, now)) }
        (more)
    } }
}

fn asked_tables(metrics: &Metrics, kernel: &KernelMetrics) -> Markup {
    let cells = |(number, name, figures): metric_tables::Cells| {
        let figures =
            figures.unwrap_or_else(|why| [printable(&why), known(None), known(None), known(None)]);
        Vec::from_iter([words(&number), words(&name)].into_iter().chain(figures.map(Cell::Figure)))
    };
    html! { @for (title, rows) in metric_tables::tables(metrics, kernel) {
        h4 { (printable(&title)) }
        (table(&[&["number", "metric"], &FIGURES[..]].concat(), rows.into_iter().map(cells), usize::MAX))
    } }
}

pub fn of_report(metrics: &Metrics, top: usize) -> Markup {
    let more = metrics.kernels.len().saturating_sub(top);
    html! {
        p { "From hardware counters, on " (printable(&metric_words::gpu(&metrics.machine))) "." }
        @for (place, kernel) in metrics.kernels.iter().take(top).enumerate() {
            (panel(None, (metrics, kernel), place == 0, asked_tables(metrics, kernel)))
        }
        @if more > 0 { p.note { (count(more as u64)) " more kernels are not in this page; choose with -k or --top." } }
    }
}
