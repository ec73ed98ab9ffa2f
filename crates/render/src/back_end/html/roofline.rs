//! Kernels under their roofs, at each level of memory.

use latchprof_analysis::metrics::{Level, Point, Roof};
use maud::{Markup, html};

use super::name;
use crate::document::CountedKernel;
use crate::metrics::words::{self, extent};
use crate::units::figure;

const PLOT: (f64, f64) = (640.0, 360.0);
/// Those of further kernels are grey, and named only by their tooltips.
const NAMED: usize = 8;
const MAX_POINTS: usize = 300;

/// A kernel, and in a comparison its baseline.
struct Entry<'a> {
    name: &'a str,
    before: Option<Point>,
    now: Point,
    /// Tells it from the kernel's other entries, if there are any.
    extent: Option<String>,
}

impl<'a> Entry<'a> {
    /// `None` for a kernel that does no floating-point work.
    fn of(before: Option<CountedKernel>, now: CountedKernel<'a>) -> Option<Self> {
        let (_, kernel) = now;
        let entry = Self {
            name: &kernel.name,
            before: before.map(|(_, old)| old.point.clone()),
            now: kernel.point.clone(),
            extent: kernel.is_split.then(|| format!(" ({})", extent(kernel))),
        };
        Level::ALL.iter().any(|&level| point(&entry.now, level).is_some()).then_some(entry)
    }
}

/// FLOP/byte and GFLOP/s.
fn point(kernel: &Point, level: Level) -> Option<(f64, f64)> {
    let point = kernel.levels[level as usize].intensity.zip(kernel.gflops)?;
    (point.0.is_normal() && point.1.is_normal() && point.0.min(point.1) > 0.0).then_some(point)
}

/// The level's, and that of the kernel's mix of work.
fn roofs(kernel: &Point, level: Level) -> Option<(Roof, Roof)> {
    kernel.levels[level as usize].roof.zip(kernel.compute_roof)
}

fn label(roof: Roof, unit: &str) -> String {
    format!("{} {unit}{}", figure(roof.rate), if roof.is_measured { "" } else { "*" })
}

/// Whole powers of ten.
struct Axis {
    low: f64,
    high: f64,
}

impl Axis {
    fn around(values: impl Iterator<Item = f64>) -> Self {
        let powers = values.map(|value| value.log10().clamp(-30.0, 30.0));
        let (low, high) =
            powers.fold((30.0, -30.0), |(low, high), level| (level.min(low), level.max(high)));
        Self { low: (low - 0.3).floor(), high: (high + 0.2).ceil() }
    }

    fn place(&self, value: f64) -> f64 {
        (value.log10() - self.low) / (self.high - self.low)
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (self.low as i32..=self.high as i32).map(|power| 10_f64.powi(power))
    }
}

fn tick(value: f64) -> String {
    if (1e-4..1.0).contains(&value) {
        format!("{value:.4}").trim_end_matches('0').into()
    } else {
        figure(value).replace(".00", "").replace(".0", "")
    }
}

fn plot(entries: &[Entry], level: Level) -> Option<Markup> {
    let points = entries.iter().flat_map(|entry| entry.before.iter().chain([&entry.now]));
    let points: Vec<_> = points.filter_map(|kernel| point(kernel, level)).collect();
    points.first()?;
    let named =
        entries.iter().take(NAMED).flat_map(|entry| entry.before.iter().chain([&entry.now]));
    let mut all_roofs: Vec<_> = named.filter_map(|kernel| roofs(kernel, level)).collect();
    all_roofs.sort_by(|a, b| b.1.rate.total_cmp(&a.1.rate).then(b.0.rate.total_cmp(&a.0.rate)));
    let is_near = |a: Roof, b: Roof| (a.rate / b.rate - 1.0).abs() < 0.01;
    all_roofs.dedup_by(|a, b| is_near(a.0, b.0) && is_near(a.1, b.1));
    let ridges = all_roofs.iter().map(|(slope, top)| (top.rate / slope.rate, top.rate));
    let corners = || points.iter().copied().chain(ridges.clone());
    let (across, up) = (
        Axis::around(corners().map(|corner| corner.0)),
        Axis::around(corners().map(|corner| corner.1)),
    );
    let at = |(x, y): (f64, f64)| {
        ((PLOT.0 * across.place(x)).round(), (PLOT.1 * (1.0 - up.place(y))).round())
    };
    let mut last_label_y = f64::MIN;
    Some(html! {
        svg.roofline viewBox="-76 -14 742 424" role="img" aria-label={ "Roofline at " (words::level(level)) } {
            @for x in across.ticks() {
                path.grid d=(format!("M{} 0V{}", at((x, 1.0)).0, PLOT.1)) {}
                text x=(at((x, 1.0)).0) y=(PLOT.1 + 18.0) text-anchor="middle" { (tick(x)) }
            }
            @for y in up.ticks() {
                path.grid d=(format!("M0 {}H{}", at((1.0, y)).1, PLOT.0)) {}
                text x="-8" y=(at((1.0, y)).1 + 4.0) text-anchor="end" { (tick(y)) }
            }
            text.title x=(PLOT.0 / 2.0) y=(PLOT.1 + 42.0) text-anchor="middle" { "FLOP for each byte at " (words::level(level)) }
            text.title transform=(format!("translate(-62 {})rotate(-90)", PLOT.1 / 2.0)) text-anchor="middle" { "GFLOP/s" }
            @for (place, &(slope, top)) in all_roofs.iter().enumerate() {
                @let (gbps, gflops) = (slope.rate, top.rate);
                @let first_x = 10_f64.powf(across.low).max(10_f64.powf(up.low) / gbps);
                @let (start, ridge) = (at((first_x, first_x * gbps)), at((gflops / gbps, gflops)));
                path.roof d=(format!("M{} {}L{} {}H{}", start.0, start.1, ridge.0, ridge.1, PLOT.0)) {}
                @if ridge.1 - std::mem::replace(&mut last_label_y, ridge.1) > 16.0 {
                    text x=(PLOT.0 - 4.0) y=(ridge.1 - 6.0) text-anchor="end" { (label(top, "GFLOP/s")) }
                }
                @if place == 0 {
                    @let degrees = (ridge.1 - start.1).atan2(ridge.0 - start.0).to_degrees();
                    text x="24" y="-8" transform=(format!("translate({} {})rotate({degrees:.0})", start.0, start.1)) { (label(slope, "GB/s")) }
                }
            }
            @for (place, entry) in entries.iter().enumerate().rev() { @if let Some(now) = point(&entry.now, level) {
                @let (x, y) = at(now);
                g class={ "c" (place.min(NAMED)) } {
                    title { (crate::names::shorten(entry.name, 100)) (entry.extent.as_deref().unwrap_or("")) ": " @if entry.now.is_lower_bound { "at least " } (figure(now.1)) " GFLOP/s at " (figure(now.0)) " FLOP/byte" }
                    @if let Some(old) = entry.before.as_ref().and_then(|old| point(old, level)).map(at) { (arrow(old, (x, y))) }
                    circle cx=(x) cy=(y) r="5" {}
                    @if place < NAMED { text x=(x + 7.0) y=(y + 16.0) { (place + 1) } }
                }
            } }
        }
    })
}

fn arrow(from: (f64, f64), to: (f64, f64)) -> Markup {
    let (dx, dy) = (to.0 - from.0, to.1 - from.1);
    let tip = dx.hypot(dy) - 6.0;
    html! {
        circle.old cx=(from.0) cy=(from.1) r="5" {}
        @if tip > 6.0 {
            path.arrow d=(format!("M5 0H{tip:.0}m-5-4l5 4l-5 4"))
                transform=(format!("translate({} {})rotate({:.0})", from.0, from.1, dy.atan2(dx).to_degrees())) {}
        }
    }
}

pub fn chart(kernels: &[(Option<CountedKernel>, CountedKernel)]) -> Markup {
    let entries = kernels.iter().filter_map(|&(before, now)| Entry::of(before, now));
    let entries = Vec::from_iter(entries.take(MAX_POINTS));
    let plot_at = |&level: &Level| Some((words::level(level), plot(&entries, level)?));
    let plots = Vec::from_iter(Level::ALL.iter().filter_map(plot_at));
    html! { @if !plots.is_empty() { div.pair.wide {
        div.tabs {
            div.tools { @for (place, (label, _)) in plots.iter().enumerate() {
                button type="button" aria-pressed=(place == 0) { (label) }
            } }
            @for (place, (_, plot)) in plots.iter().enumerate() { div.tab hidden[place > 0] { (plot) } }
        }
        div {
            ol.legend { @for (place, entry) in entries.iter().enumerate().take(NAMED) {
                li class={ "c" (place) } { (name(entry.name)) (entry.extent.as_deref().unwrap_or("")) }
            } }
            @if entries.iter().flat_map(|entry| entry.before.iter().chain([&entry.now])).any(|point| point.is_lower_bound) {
                p.warning { "The input lacks the counters of some precisions, so points may belong higher and further right." }
            }
            p.note {
                @if entries.iter().any(|entry| entry.before.is_some()) { "Each arrow leads from the baseline's ring to the new dot. " }
                "A flat roof is that of a kernel's level mix of precisions. One with * is the specification's, not measured."
            }
        }
    } } }
}
