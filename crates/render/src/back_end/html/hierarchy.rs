//! The way from the compute units to memory, with a kernel's traffic on it.

use latchprof_analysis::metrics::Level;
use maud::{Markup, html};

use crate::document::CountedKernel;
use crate::metrics::words::{known, level, share};

const BOX: (f64, f64) = (150.0, 44.0);

const PIPE_LENGTH: f64 = 52.0;

/// Each level, and the corner of its box.
const PLACES: [(Level, f64, f64); 4] = [
    (Level::L1, 0.0, 88.0),
    (Level::L2, 0.0, 184.0),
    (Level::Hbm, 0.0, 280.0),
    (Level::Lds, 270.0, 88.0),
];

/// The metric that a level's box shows, and its word.
fn inside(level: Level) -> Option<(&'static str, &'static str)> {
    match level {
        Level::L1 => Some(("l1.hit_rate", "hit")),
        Level::L2 => Some(("l2.hit_rate", "hit")),
        Level::Lds => Some(("lds.utilization", "busy")),
        Level::Hbm => None,
    }
}

/// Like `12 → 34`.
fn both(
    before: Option<CountedKernel>,
    now: CountedKernel,
    figure: impl Fn(CountedKernel) -> String,
) -> String {
    before.map_or(String::new(), |before| figure(before) + " → ") + &figure(now)
}

/// A pipe is as wide as the share of its roof that the traffic takes.
pub fn diagram(before: Option<CountedKernel>, now: CountedKernel) -> Markup {
    if now.1.point.levels.iter().all(|traffic| traffic.gbps.is_none()) {
        return html! {};
    }
    html! { div {
        h4 { "Memory hierarchy" }
        svg.hierarchy viewBox="-1 -1 552 326" role="img" aria-label="Traffic at each level of memory" {
            rect.units width="420" height="36" rx="6" {}
            text.title x="210" y="23" text-anchor="middle" { "Compute units" }
            @for (this_level, x, y) in PLACES {
                @let (from, inside) = (y - PIPE_LENGTH, inside(this_level));
                @let traffic = |(_, kernel): CountedKernel| kernel.point.levels[this_level as usize];
                @let (middle, used) = (x + BOX.0 / 2.0, traffic(now).share().unwrap_or(0.0));
                @let pipe = format!("M{middle} {from}V{y}");
                path.roof d=(pipe) {}
                @if used > 0.0 {
                    path.flow.full[used >= 70.0] d=(pipe) stroke-width=(format!("{:.1}", (0.36 * used).clamp(1.0, 36.0))) {}
                }
                text.title x=(middle + 26.0) y=(from + 23.0) { (both(before, now, |side| known(traffic(side).gbps))) " GB/s" }
                text x=(middle + 26.0) y=(from + 39.0) { (both(before, now, |side| share(traffic(side).share()))) " of its roof" }
                rect x=(x) y=(y) width=(BOX.0) height=(BOX.1) rx="6" {}
                text.title x=(middle) y=(y + if inside.is_some() { 19.0 } else { 27.0 }) text-anchor="middle" { (level(this_level)) }
                @if let Some((id, word)) = inside {
                    text x=(middle) y=(y + 35.0) text-anchor="middle" {
                        (both(before, now, |(metrics, kernel)| share(metrics.named(kernel, id).avg))) " " (word)
                    }
                }
            }
        }
    } }
}
