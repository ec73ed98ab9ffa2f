//! A comparison's page.

use latchprof_analysis::compare::{Change, Comparison, Kind, Outcome, Row, Side, Verdict};
use maud::{Markup, html};

use super::charts::{ChangeScale, histograms};
use super::kernels::{self, Counted};
use super::table::{self, Cell, table};
use super::{MAX_KERNELS, MAX_ROWS, Pictures, Section, canvases, name, page, roofline, warnings};
use crate::compare::words::{self, added, change, interval};
use crate::compare::{findings, metrics as compare_metrics};
use crate::metrics::words::{known, with_unit};
use crate::names::{printable, shorten};

const LEADING_CHANGES: usize = 6;

/// The baseline and one other side.
struct Pair<'a> {
    comparison: &'a Comparison,
    sides: [&'a Side; 2],
    /// 0 for the first after the baseline.
    place: usize,
    top: Option<usize>,
}

fn badge(verdict: &str) -> Markup {
    html! { span class={ "badge " (verdict) } { (verdict) } }
}

/// With `top` rows in each table.
pub fn compare_html(
    comparison: &Comparison,
    sides: &[Side],
    pictures: &Pictures,
    top: Option<usize>,
) -> String {
    let pair =
        |place: usize| Pair { comparison, sides: [&sides[0], &sides[place + 1]], place, top };
    let pairs: Vec<_> = (0..sides.len() - 1).map(pair).collect();
    let of_each = |part: fn(&Pair) -> Markup| {
        html! {
            @for pair in &pairs {
                @let body = part(pair);
                @if pairs.len() > 1 && !body.0.is_empty() { h3 { (printable(&comparison.sides[pair.place + 1].0)) } }
                (body)
            }
        }
    };
    let findings = html! {
        @if let Some(gate) = findings::gate(comparison) {
            p class={ "lead " (if comparison.outcome == Some(Outcome::Passed) { "" } else { "slower" }) } { (printable(&gate.outcome)) }
            ul.sentences { @for failure in gate.failures.iter().take(MAX_KERNELS) { li {
                @if failure.is_row { (name(failure.name)) } @else { (failure.name) }
                " in " (printable(failure.label)) ": " (failure.amount)
            } } }
        }
        (of_each(|pair| pair.findings()))
        (warnings(&comparison.warnings))
    };
    let labels: Vec<_> = comparison.sides.iter().map(words::described).collect();
    let flames = (1..sides.len()).map(|side| {
        canvases::flame(
            &pictures.flame,
            Some((side, &format!("{} against {}", labels[side], labels[0]))),
        )
    });
    let timelines = pictures.timelines.iter().zip(&comparison.sides);
    let sections = [
        ("Findings", findings),
        ("Changes", of_each(|pair| pair.changes())),
        ("Flame graph", html! { @for flame in flames { (flame) } }),
        (
            "Timeline",
            html! { @for (own, (label, _)) in timelines { (canvases::timeline(own, Some(label))) } },
        ),
        ("Metrics", of_each(|pair| pair.metrics())),
        ("Roofline", of_each(|pair| pair.roofline())),
    ];
    let title = format!("{} against {}", labels[1..].join(", "), labels[0]);
    let subtitle = format!("Noise floor {}%", known(Some(100.0 * comparison.settings.noise_floor)));
    page(&title, &subtitle, sections.map(|(title, body)| Section::new(title, body)))
}

impl<'a> Pair<'a> {
    /// For columns, which long ones would widen.
    fn labels(&self) -> [String; 2] {
        let labels = [0, self.place + 1].map(|side| printable(&self.comparison.sides[side].0));
        let are_short = labels.iter().all(|label| label.len() <= 14);
        if are_short { labels } else { ["baseline", "new"].map(String::from) }
    }

    fn rows(&self) -> impl Iterator<Item = (&'a Row, &'a Change)> + use<'a> {
        words::shown_for(self.comparison, self.place)
    }

    /// The row's names on both sides.
    fn names(&self, row: &'a Row) -> Option<[(&'a Side, &'a str); 2]> {
        let (old, new) = row.baseline.as_ref().zip(row.against[self.place].amount.as_ref())?;
        Some([(self.sides[0], &old.name), (self.sides[1], &new.name)])
    }

    fn counted(&self, row: &'a Row) -> Option<(Counted<'a>, Counted<'a>)> {
        let [old, new] = self
            .names(row)
            .filter(|_| row.kind == Kind::Kernel)?
            .map(|(side, name)| side.counted(name));
        old.zip(new)
    }

    fn findings(&self) -> Markup {
        let totals = Vec::from_iter(self.comparison.totals_of(self.place));
        let mut moved = Vec::from_iter(self.rows());
        moved.retain(|(_, row)| !matches!(row.judgement.verdict, Verdict::Same | Verdict::Unsure));
        moved.sort_by_key(|(_, row)| !row.judgement.is_shown());
        moved.truncate(LEADING_CHANGES);
        html! {
            p.lead { (printable(&findings::headline(self.comparison, self.place))) }
            div.cards {
                @if !totals.is_empty() { article.card {
                    h3 { "Totals" }
                    ul.shares.verdicts { @for (total, judged) in totals { li {
                        @let [before, after, change, interval] = findings::figures(total, judged, self.place);
                        (badge(words::verdict(judged.judgement.verdict)))
                        span { (words::total_name(total.measure)) " " small { (before) " → " (after) } }
                        b { (change) } small { (interval) }
                    } } }
                    @for sentence in findings::sentences(self.comparison, self.place) { p { (printable(&sentence)) } }
                } }
                article.card {
                    h3 { "Rows" }
                    p.big { (words::tally(self.comparison, self.place)) }
                    @if moved.is_empty() { p { "No row's time is shown to have changed for each call." } }
                    ul.shares.verdicts { @for (row, judged) in moved { li {
                        (badge(words::verdict(judged.judgement.verdict))) span { (name(&shorten(&row.name, 44))) }
                        b { (change(judged.judgement.change)) } small { (added(judged.added_ns)) }
                    } } }
                }
            }
        }
    }

    fn changes(&self) -> Markup {
        let (rows, top) = (Vec::from_iter(self.rows()), self.top.unwrap_or(MAX_ROWS));
        let changes = rows
            .iter()
            .take(top)
            .filter(|(_, own)| own.share >= 0.01)
            .filter_map(|(_, own)| own.judgement.change);
        let scale = ChangeScale::over(changes, self.comparison.settings.noise_floor);
        let cells = |&(row, own): &(&'a Row, &Change)| {
            let notes = words::notes(row, own, self.comparison.basis, |other| shorten(other, 60));
            let (judgement, [before, after]) = (&own.judgement, words::compared(row, own));
            let shapes = self.names(row).and_then(|names| Side::histograms(row.kind, names));
            vec![
                Cell::Words(badge(words::verdict(judgement.verdict))),
                Cell::Words(
                    html! { (name(&row.name)) small.below { (words::kind(row.kind)) @for note in notes { " · " (note) } } },
                ),
                Cell::Figure(before),
                Cell::Figure(after),
                Cell::Figure(change(judgement.change)),
                Cell::Chart(
                    html! { (scale.draw(judgement)) @if judgement.interval.is_some() { small.below { (interval(judgement.interval)) } } },
                ),
                Cell::Figure(added(own.added_ns)),
                Cell::Chart(histograms(shapes.as_ref().map_or(&[], |both| both))),
            ]
        };
        let [old, new] = self.labels();
        let headings =
            ["verdict", "name", &old, &new, "change", "95% interval", "in all", "durations"];
        html! { @if !rows.is_empty() {
            p.note { (findings::rows_title(self.comparison, self.place)) }
            (table(&headings, rows.iter().map(cells), top))
            p.note { "Left of the line is faster, and the band is the noise floor. Grey bars are the baseline's durations." }
        } }
    }

    fn metrics(&self) -> Markup {
        let [old, new] = self.labels();
        let shown = self
            .rows()
            .filter_map(|(row, _)| Some((row, compare_metrics::shown(row, self.place)?)));
        html! { @for (place, (row, (sentence, metrics))) in shown.take(self.top.unwrap_or(MAX_KERNELS)).enumerate() {
            @let rows = metrics.iter().map(|(metric, own)| vec![
                Cell::Words(badge(compare_metrics::verdict(own.verdict))),
                table::words(&with_unit(&metric.name, &metric.unit)),
                Cell::Figure(known(metric.baseline)),
                Cell::Figure(known(own.value)),
                Cell::Figure(change(own.change)),
                Cell::Figure(interval(own.interval)),
            ]);
            @let moved = html! {
                h4 { (sentence) }
                (table(&["verdict", "metric", &old, &new, "change", "95% interval"], rows, usize::MAX))
            };
            @if let Some((before, now)) = self.counted(row) { (kernels::panel(Some(before), now, place == 0, moved)) }
            @else { details open[place == 0] { summary { (name(&row.name)) } (moved) } }
        } }
    }

    fn roofline(&self) -> Markup {
        let mut rows = Vec::from_iter(self.rows());
        rows.sort_by(|a, b| b.1.share.total_cmp(&a.1.share));
        let pairs = rows.into_iter().filter_map(|(row, _)| self.counted(row));
        let entries = pairs.filter_map(|(old, new)| roofline::Entry::of(Some(old), new));
        roofline::chart(&Vec::from_iter(entries.take(self.top.unwrap_or(MAX_KERNELS))))
    }
}
