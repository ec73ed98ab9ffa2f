//! The GPU memory that a process held, over time.

use std::fmt::Write;

use latchprof_analysis::MemoryUse;
use maud::{Markup, html};

use crate::units::{bytes, duration};

const WIDTH: f64 = 960.0;
const HEIGHT: f64 = 190.0;
/// The edges of the plot, which leave room for the axes' labels.
const LEFT: f64 = 64.0;
const RIGHT: f64 = WIDTH - 8.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 24.0;

pub fn chart(memory: &MemoryUse) -> Markup {
    let (peak, length_ns) =
        (memory.total.peak_bytes.max(1) as f64, memory.recorded_ns.max(1) as f64);
    let x = |ns: f64| (10.0 * (LEFT + (RIGHT - LEFT) * ns / length_ns)).round() / 10.0;
    let y = |held: f64| (10.0 * (BOTTOM - (BOTTOM - TOP) * held / peak)).round() / 10.0;
    let mut outline = format!("M{LEFT} {BOTTOM}");
    for &(ns, held) in &memory.steps {
        let _ = write!(outline, "H{}V{}", x(ns as f64), y(held as f64));
    }
    let label =
        format!("GPU memory in use over {}, with a peak of {}", duration(length_ns), bytes(peak));
    html! { figure {
        svg.memory role="img" aria-label=(label) viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) {
            @for held in [0.0, peak / 2.0, peak] {
                path.grid d=(format!("M{LEFT} {}H{RIGHT}", y(held))) {}
                text x=(LEFT - 8.0) y=(y(held) + 4.0) text-anchor="end" { (bytes(held)) }
            }
            @for (share, anchor) in [(0.0, "start"), (0.25, "middle"), (0.5, "middle"), (0.75, "middle"), (1.0, "end")] {
                text x=(x(share * length_ns)) y=(HEIGHT - 6.0) text-anchor=(anchor) { (duration(share * length_ns)) }
            }
            path.area d=(format!("{outline}H{RIGHT}V{BOTTOM}")) {}
            path.held d=(format!("{outline}H{RIGHT}")) {}
            circle cx=(x(memory.peak_ns as f64)) cy=(TOP) r="3.5" {}
        }
    } }
}
