//! Charts that fit in a line.

use latchprof_analysis::Histogram;
use maud::{Markup, html};

use crate::document::{Cell, Chart, Tone};
use crate::units::{count, duration, figure};

const HISTOGRAM_HEIGHT: f64 = 26.0;
const BIN_WIDTH: usize = 4;
const INTERVAL_WIDTH: f64 = 140.0;

/// The class in `page.css` that gives a tone its colour.
pub fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Bad => "bad",
        Tone::Good => "good",
        Tone::Changed => "changed",
        Tone::Neutral => "neutral",
    }
}

/// `fraction` of a track. It has its section's colour, unless `class` gives another.
pub fn bar(fraction: f64, class: Option<&str>) -> Markup {
    let percent = if fraction.is_finite() { 100.0 * fraction.clamp(0.0, 1.0) } else { 0.0 };
    html! { span.bar aria-hidden="true" { span class=[class] style=(format!("width:{percent:.1}%")) {} } }
}

pub fn heading(chart: &Chart) -> &'static str {
    match chart {
        Chart::Durations(_) => "durations",
        Chart::Change { .. } => "faster or slower",
    }
}

/// How to read a column of such charts.
pub fn caption(chart: &Chart) -> Option<String> {
    let Chart::Change { noise_floor, .. } = chart else { return None };
    Some(format!(
        "Left of the line is faster, and the band is the noise floor of {}%. Grey bars are the \
        baseline's durations.",
        figure(100.0 * noise_floor)
    ))
}

pub fn draw(chart: &Chart) -> Markup {
    match *chart {
        Chart::Durations(ref all) => histograms(all),
        Chart::Change { change: None, .. } => html! {},
        Chart::Change { change: Some(change), interval, tone, reach, noise_floor } => {
            // Half as long and twice as long are equally far from no change.
            let x = |change: f64| {
                let place = (change.max(-0.999).ln_1p() / reach).clamp(-1.0, 1.0);
                (INTERVAL_WIDTH / 2.0 + place * (INTERVAL_WIDTH / 2.0 - 5.0)).round()
            };
            html! {
                svg class={ "interval " (class(tone)) } role="img" aria-label=(Cell::known(interval, Cell::Interval))
                    width=(INTERVAL_WIDTH) height="24" {
                    rect x=(x(-noise_floor)) width=(x(noise_floor) - x(-noise_floor)) height="24" {}
                    path.zero d=(format!("M{} 0v24", x(0.0))) {}
                    @if let Some((low, high)) = interval {
                        path.range d=(format!("M{} 7v10m0-5H{}m0-5v10", x(low), x(high))) {}
                    }
                    circle cx=(x(change)) cy="12" r="3.5" {}
                }
            }
        }
    }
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

/// One histogram, or a baseline's and another's in the same bins.
fn histograms(all: &[Histogram]) -> Markup {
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
