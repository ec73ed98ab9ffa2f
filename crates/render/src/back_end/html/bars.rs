//! Bars that are divided into parts.

use maud::{Markup, html};

use super::named;
use crate::document::{Bars, Subject};
use crate::names::printable;
use crate::namesakes::shorten_apart;

const LABEL_WIDTH: usize = 44;

pub fn chart(chart: &Bars) -> Markup {
    let labels = Vec::from_iter(chart.bars.iter().map(|bar| bar.label.as_str()));
    let class = |colour: Option<usize>| colour.map_or("rest".into(), |colour| format!("c{colour}"));
    html! { @if !chart.bars.is_empty() { figure.picture {
        @if !chart.legend.is_empty() {
            ul.legend { @for (colour, meaning) in &chart.legend { li class=(class(*colour)) { (meaning) } } }
        }
        ul.bars { @for (bar, short) in chart.bars.iter().zip(shorten_apart(&labels, LABEL_WIDTH)) {
            li data-events=[bar.events.as_deref().map(super::whole_name)] {
                span { @match &bar.label {
                    Subject::Name(name) => (named(name, &short)),
                    Subject::Words(words) => (printable(words)),
                } }
                span.parts { @for part in &bar.parts {
                    @let percent = 100.0 * part.ns as f64 / bar.whole_ns.max(1) as f64;
                    span class=(class(part.colour)) style=(format!("width:{percent:.2}%")) title=(printable(&part.about)) {}
                } }
                span { (bar.figure) }
            }
        } }
        p.note { (chart.caption) }
    } } }
}
