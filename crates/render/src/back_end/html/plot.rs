//! The frame of a chart that has the run's time along its bottom.

use std::ops::Range;

use maud::{Markup, html};

pub const WIDTH: f64 = 1200.0;
/// The edges of the plot, which leave room for the axes' labels.
pub const LEFT: f64 = 96.0;
pub const RIGHT: f64 = WIDTH - 8.0;
pub const TOP: f64 = 16.0;
/// The room for the labels below the plot.
const AXIS_HEIGHT: f64 = 24.0;

pub struct Plot {
    pub span_ns: Range<f64>,
    pub bottom: f64,
}

fn to_tenths(length: f64) -> f64 {
    (10.0 * length).round() / 10.0
}

impl Plot {
    pub fn view_box(&self) -> String {
        format!("0 0 {WIDTH} {}", self.bottom + AXIS_HEIGHT)
    }

    pub fn x(&self, ns: f64) -> f64 {
        let Range { start, end } = self.span_ns;
        to_tenths(LEFT + (RIGHT - LEFT) * (ns - start) / (end - start).max(1.0))
    }

    /// The place of a value that is this `share` of the highest.
    pub fn y(&self, share: f64) -> f64 {
        to_tenths(self.bottom - (self.bottom - TOP) * share)
    }

    /// Ticks at round times.
    pub fn time_axis(&self) -> Markup {
        let rough_ns = ((self.span_ns.end - self.span_ns.start) / 9.0).max(1.0);
        let power = 10_f64.powf(rough_ns.log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
        let step_ns = steps.into_iter().find(|&ns| ns >= rough_ns).unwrap_or(10.0 * power);
        let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
        let (unit_ns, unit) =
            units.into_iter().find(|&(ns, _)| self.span_ns.end >= ns).unwrap_or((1.0, "ns"));
        let decimals = (unit_ns / step_ns).log10().ceil().max(0.0) as usize;
        let ticks =
            (0..10).map(|tick| ((self.span_ns.start / step_ns).ceil() + f64::from(tick)) * step_ns);
        html! { @for ns in ticks.filter(|&ns| self.x(ns) < RIGHT - 24.0) {
            path.tick d=(format!("M{} {}v5", self.x(ns), self.bottom)) {}
            text x=(self.x(ns)) y=(self.bottom + 18.0) text-anchor="middle" { (format!("{:.decimals$} {unit}", ns / unit_ns)) }
        } }
    }

    /// Lines at nothing, half and all of `highest`, with labels from `show`.
    pub fn value_axis(&self, highest: f64, show: fn(f64) -> String) -> Markup {
        html! { @for share in [0.0, 0.5, 1.0] {
            path.grid d=(format!("M{LEFT} {}H{RIGHT}", self.y(share))) {}
            text x=(LEFT - 8.0) y=(self.y(share) + 4.0) text-anchor="end" { (show(share * highest)) }
        } }
    }
}
