//! How long each step took, against the time at which it began.

use latchprof_analysis::{Place, StepTimes, Steps};
use maud::{Markup, html};

use super::plot::{LEFT, Plot, RIGHT};
use crate::names::shorten;
use crate::units::{count, duration, moment};

pub fn chart(steps: &Steps, times: &StepTimes) -> Markup {
    let end_ns = |&(place, ns): &(Place, u64)| place.start_ns.saturating_add_unsigned(ns);
    let first_ns = times.steps.iter().map(|(place, _)| place.start_ns).min();
    let Some((first_ns, last_ns)) = first_ns.zip(times.steps.iter().map(end_ns).max()) else {
        return html! {};
    };
    let margin_ns = (last_ns as f64 - first_ns as f64) / 100.0;
    let plot = Plot { span_ns: first_ns as f64 - margin_ns..last_ns as f64, bottom: 200.0 };
    let longest_ns = times.steps.iter().map(|&(_, ns)| ns).max().unwrap_or(0).max(1) as f64;
    let stands_out =
        |place: &Place| steps.slowest.iter().any(|it| it.stands_out && it.place == *place);
    let label = format!(
        "{} steps, of which the longest took {}",
        count(steps.count),
        duration(steps.max_ns as f64)
    );
    html! { figure.picture {
        svg.plot.steps role="img" aria-label=(label) viewBox=(plot.view_box()) {
            (plot.value_axis(longest_ns, duration))
            (plot.time_axis())
            path.median d=(format!("M{LEFT} {}H{RIGHT}", plot.y((steps.median_ns / longest_ns).min(1.0)))) {}
            @for step @ (place, ns) in &times.steps {
                circle.outlier[stands_out(place)] cx=(plot.x(place.start_ns as f64)) cy=(plot.y(*ns as f64 / longest_ns))
                    r="4" data-from=(place.start_ns) data-to=(end_ns(step)) {
                    title {
                        (duration(*ns as f64)) " at " (moment(place.start_ns))
                        @if let Some(rank) = place.rank { ", rank " (rank) }
                    }
                }
            }
        }
        p.note {
            "How long each step of " code { (shorten(&steps.name, 60)) } " took, against when it began. The dashed line is the median, "
            (duration(steps.median_ns)) ". Click a step to see it on the timeline."
            @if times.steps.iter().any(|(place, _)| stands_out(place)) { " Red ones stand out." }
            @if times.is_thinned { " There are too many to draw, so each short stretch shows only its fastest and its slowest." }
            @if times.other_processes > 0 { " " (count(times.other_processes as u64)) " more processes are not drawn." }
        }
    } }
}
