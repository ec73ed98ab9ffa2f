//! Charts that fit in a line.

use latchprof_analysis::Histogram;
use latchprof_analysis::compare::Judgement;
use maud::{Markup, html};

use crate::compare::words::{interval, verdict};
use crate::units::{count, duration};

const HISTOGRAM_HEIGHT: f64 = 26.0;
const BIN_WIDTH: usize = 4;
const INTERVAL_WIDTH: f64 = 180.0;

/// `fraction` of a track. `class` gives its colour.
pub fn bar(fraction: f64, class: &str) -> Markup {
    let percent = if fraction.is_finite() { 100.0 * fraction.clamp(0.0, 1.0) } else { 0.0 };
    html! { span.bar aria-hidden="true" { span class=(class) style=(format!("width:{percent:.1}%")) {} } }
}

/// A bin with anything in it is never too low to see.
fn outline(histogram: &Histogram) -> String {
    let most = histogram.counts.iter().max().map_or(1.0, |&most| most.max(1) as f64);
    let bins = histogram.counts.iter().enumerate().filter(|(_, count)| **count > 0);
    bins.map(|(bin, &count)| {
        let height = (HISTOGRAM_HEIGHT * count as f64 / most).max(2.0);
        format!("M{} {HISTOGRAM_HEIGHT}v-{height:.0}h3v{height:.0}", bin * BIN_WIDTH)
    })
    .collect()
}

/// One, or a baseline's and another's in the same bins.
pub fn histograms(all: &[Histogram]) -> Markup {
    let Some(last) = all.last().filter(|last| last.counts.iter().sum::<u64>() > 1) else {
        return html! {};
    };
    let [low, high] = [last.range_ns.0, last.range_ns.1].map(|ns| duration(ns as f64));
    let calls = count(last.counts.iter().sum());
    let label = format!("{calls} durations from {low} to {high}, on a logarithmic scale");
    html! {
        svg.histogram role="img" aria-label=(label) width=(Histogram::BINS * BIN_WIDTH) height="38" {
            @for (place, histogram) in all.iter().enumerate() {
                path class=(if place + 1 < all.len() { "old" } else { "now" }) d=(outline(histogram)) {}
            }
            text y="37" { (low) }
            text x=(Histogram::BINS * BIN_WIDTH) y="37" text-anchor="end" { (high) }
        }
    }
}

/// A scale on which half as long and twice as long are equally far from no change.
pub struct ChangeScale {
    reach: f64,
    noise_floor: f64,
}

impl ChangeScale {
    pub fn over(changes: impl Iterator<Item = f64>, noise_floor: f64) -> Self {
        let widest = changes.map(|change| change.ln_1p().abs()).fold(0.0, f64::max);
        Self { reach: (1.25 * widest).clamp(0.15, 8_f64.ln()), noise_floor }
    }

    fn x(&self, change: f64) -> f64 {
        let place = (change.max(-0.999).ln_1p() / self.reach).clamp(-1.0, 1.0);
        (INTERVAL_WIDTH / 2.0 + place * (INTERVAL_WIDTH / 2.0 - 5.0)).round()
    }

    /// The change as a dot and its interval as a line, over a band for the noise floor.
    pub fn draw(&self, own: &Judgement) -> Markup {
        let Some(change) = own.change else { return html! {} };
        let (left, right) = (self.x(-self.noise_floor), self.x(self.noise_floor));
        html! {
            svg class={ "interval " (verdict(own.verdict)) } role="img" aria-label=(interval(own.interval))
                width=(INTERVAL_WIDTH) height="24" {
                rect x=(left) width=(right - left) height="24" {}
                path.zero d=(format!("M{} 0v24", INTERVAL_WIDTH / 2.0)) {}
                @if let Some((low, high)) = own.interval {
                    path.range d=(format!("M{} 7v10m0-5H{}m0-5v10", self.x(low), self.x(high))) {}
                }
                circle cx=(self.x(change)) cy="12" r="3.5" {}
            }
        }
    }
}
