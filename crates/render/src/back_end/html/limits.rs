//! A kernel's speed-of-light bars, beside its memory traffic.

use maud::{Markup, html};

use super::charts::bar;
use super::hierarchy;
use crate::document::CountedKernel;
use crate::metrics::words::share;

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

fn speed_of_light(before: Option<CountedKernel>, now: CountedKernel) -> Markup {
    let of_peak =
        |(metrics, kernel): CountedKernel, id| metrics.named(kernel, id).percent_of_peak();
    let lines: Vec<_> = (SPEED_OF_LIGHT.iter())
        .map(|&(label, id)| (label, before.and_then(|old| of_peak(old, id)), of_peak(now, id)))
        .filter(|(_, before, now)| before.or(*now).is_some())
        .collect();
    html! { @if !lines.is_empty() { div {
        h4 { "Speed of light, as a share of the peak" }
        ul.shares.light { @for (label, old, new) in lines { li {
            span { (label) }
            span {
                @if before.is_some() { (bar(old.unwrap_or(0.0) / 100.0, Some("old"))) }
                (bar(new.unwrap_or(0.0) / 100.0, None))
            }
            small { @if before.is_some() { (share(old)) " →" } }
            b { (share(new)) }
        } } }
    } } }
}

pub fn diagrams(before: Option<CountedKernel>, now: CountedKernel) -> Markup {
    html! { div.pair { (speed_of_light(before, now)) (hierarchy::diagram(before, now)) } }
}
