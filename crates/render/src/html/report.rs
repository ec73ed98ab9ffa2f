//! A report's page.

use latchprof_analysis::metrics::Metrics;
use latchprof_analysis::{BusySplit, Doubt, Function, Summary, Timed};
use maud::{Markup, html};

use super::charts::{bar, histograms};
use super::table::{Cell, named, of_rows, table, words};
use super::{
    MAX_KERNELS, MAX_ROWS, Pictures, Section, canvases, findings, kernels, page, roofline, source,
};
use crate::compare::words::time;
use crate::names::{printable, shell_word};
use crate::report::gpus::watched_ns;
use crate::report::processes::{RANK_HEADINGS, is_straggler, rank_times};
use crate::report::region_tables::{
    self, COUNTERS_TITLE, IMBALANCE_HEADINGS, IMBALANCE_TITLE, Tree,
};
use crate::report::text::facts;
use crate::report::{doubts, stragglers};
use crate::table::Row;
use crate::units::{bytes, count, percent};

/// Of the run at `path`, with `top` rows in each table.
pub fn report_html(
    path: &str,
    summary: &Summary,
    pictures: &Pictures,
    top: Option<usize>,
) -> String {
    let (rows, kernels) = (top.unwrap_or(MAX_ROWS), top.unwrap_or(MAX_KERNELS));
    let command = Vec::from_iter(summary.command.iter().map(|word| shell_word(word))).join(" ");
    let timed =
        |noun, all: &[Timed], class| timed(summary, noun, &Vec::from_iter(all), class, rows);
    let counted = summary.metrics.as_ref();
    let sections = [
        ("Findings", findings::of(summary)),
        ("Timeline", html! { @for own in &pictures.timelines { (canvases::timeline(own, None)) } }),
        ("Flame graph", canvases::flame(&pictures.flame, None)),
        ("Kernels", timed("kernel", summary.kernels(), "now")),
        (
            "Limits",
            html! { @if let Some(metrics) = counted { (kernels::of_report(metrics, kernels)) } },
        ),
        ("Roofline", html! { @if let Some(metrics) = counted { (one_roofline(metrics)) } }),
        ("Hot blocks", source::sections(summary, pictures.read_source, kernels, rows)),
        ("Regions", regions(summary, rows)),
        ("Calls", timed("call", &summary.calls_by_share(), "idle")),
        ("Copies", timed("direction", &summary.events[latchprof_run::EventKind::Copy], "now")),
        (
            "Allocations",
            timed("operation", &summary.events[latchprof_run::EventKind::Allocation], "now"),
        ),
        ("Python", functions(summary, true, rows)),
        ("Functions", functions(summary, false, rows)),
        ("GPUs", gpus(summary, rows)),
        ("Ranks", ranks(summary, top.unwrap_or(8 * MAX_ROWS))),
        ("Processes", processes(summary, rows)),
    ];
    let title = if command.is_empty() { path } else { &command };
    page(
        title,
        &facts(summary).join(" · "),
        sections.map(|(title, body)| Section::new(title, body)),
    )
}

fn one_roofline(metrics: &Metrics) -> Markup {
    let entries =
        metrics.kernels.iter().filter_map(|own| roofline::Entry::of(None, (metrics, own)));
    roofline::chart(&Vec::from_iter(entries.take(roofline::MAX_POINTS)))
}

fn ns(ns: Option<u64>) -> Cell {
    Cell::Figure(time(ns.map(|ns| ns as f64)))
}

fn share(part: Option<u64>, whole: u64, class: &str) -> [Cell; 2] {
    [
        Cell::Figure(part.map_or("-".into(), |part| percent(part, whole))),
        Cell::Chart(bar(part.unwrap_or(0) as f64 / whole as f64, class)),
    ]
}

fn timed(summary: &Summary, noun: &str, all: &[&Timed], class: &str, top: usize) -> Markup {
    let whole_ns = match noun {
        // They nest, so their sum means nothing.
        "region" => summary.region_tree.total_ns(),
        _ => all.iter().filter_map(|row| row.own_ns()).fold(0, u64::saturating_add),
    };
    let has_sizes = all.iter().any(|row| row.bytes.is_some());
    let has_shapes = all.iter().any(|row| row.histogram.is_some() && row.figures.calls > 1);
    let cells = |row: &&Timed| {
        let (figures, probe) = (&row.figures, summary.probes.probe_of(&row.name));
        let mut cells =
            vec![named(&row.name, probe.filter(|_| noun == "kernel").map(|_| "probed"))];
        cells.extend(share(row.own_ns(), whole_ns, class));
        cells.extend([ns(figures.total), Cell::Figure(count(figures.calls))]);
        cells.extend([figures.mean(), figures.median].map(|ns| Cell::Figure(time(ns))));
        cells.push(ns(figures.max));
        cells.extend(
            has_sizes
                .then(|| Cell::Figure(row.bytes.map_or("-".into(), |size| bytes(size as f64)))),
        );
        let shape = row.histogram.as_deref().map_or(&[][..], std::slice::from_ref);
        cells.extend(has_shapes.then(|| Cell::Chart(histograms(shape))));
        cells
    };
    let mut headings = vec![noun, "share", "", "total", "calls", "mean", "median", "max"];
    headings.extend(has_sizes.then_some("size"));
    headings.push("durations");
    html! {
        @if !all.is_empty() { (unsure(summary.has_losses.then_some(Doubt::LostEvents))) }
        (table(&headings, all.iter().map(cells), top))
    }
}

/// The mark that goes above a table.
fn unsure(doubt: Option<Doubt>) -> Markup {
    html! { @if let Some(doubt) = doubt { p.note { "Unsure, because " (doubts::reason(doubt)) "." } } }
}

fn regions(summary: &Summary, top: usize) -> Markup {
    let by_name: Vec<_> = summary.regions.iter().map(|region| &region.timed).collect();
    let tree = Tree::of(summary, Some(top)).map(|Tree { headings, rows, closing }| {
        let cells = rows.into_iter().map(|(branch, figures)| {
            let indent = format!("padding-left:{}em", branch.depth.min(24));
            let name =
                Cell::Words(html! { span style=(indent) { (super::name(&branch.path.name)) } });
            Vec::from_iter([name].into_iter().chain(figures.into_iter().map(Cell::Figure)))
        });
        html! { (table(&[&["region"], &headings[..]].concat(), cells, top)) p.note { (closing) } }
    });
    let imbalances = region_tables::imbalances(summary, Some(top)).filter(|rows| !rows.is_empty());
    let mut counters = Vec::new();
    for region in region_tables::counters(summary, Some(top)) {
        let outer = region.parent.map(|parent| format!("in {}", crate::names::shorten(parent, 40)));
        let mut about = Some(Vec::from_iter(outer.into_iter().chain([region.rates])).join(" "));
        for Row { figures, name, aside } in region.rows {
            let names =
                [named(region.name, about.take().as_deref()), named(&name, aside.as_deref())];
            counters.push(Vec::from_iter(
                names.into_iter().chain(figures.into_iter().map(Cell::Figure)),
            ));
        }
    }
    html! {
        @if let Some(tree) = tree { h3 { "By path" } (tree) h3 { "By name" } }
        (timed(summary, "region", &by_name, "region", top))
        @if let Some(rows) = imbalances { h3 { (IMBALANCE_TITLE) } (of_rows("region", &IMBALANCE_HEADINGS, rows, top)) }
        @if !counters.is_empty() {
            h3 { (COUNTERS_TITLE) }
            (table(&["region", "event", "total", "each pass"], counters, top))
        }
    }
}

fn functions(summary: &Summary, of_python: bool, top: usize) -> Markup {
    let cells = |own: &Function| {
        let line = (own.hottest_line.as_ref())
            .map(|(file, line)| format!("{}:{line}", file.rsplit('/').next().unwrap_or(file)));
        let mut cells = vec![named(&own.name, None), words(&line.unwrap_or_default())];
        for samples in [own.self_samples, own.total_samples] {
            cells.extend(share(Some(samples), summary.samples, "cpu"));
        }
        cells
    };
    let all = Vec::from_iter(summary.functions.iter().filter(|own| own.is_python == of_python));
    let few = doubts::too_few_to_rank(summary, of_python).map(|_| Doubt::FewSamples);
    let lost = summary.has_losses.then_some(Doubt::LostEvents);
    html! {
        @if !all.is_empty() { (unsure(few.or(lost))) }
        (table(&["function", "hottest line", "self", "", "total", ""], all.into_iter().map(cells), top))
    }
}

fn gpus(summary: &Summary, top: usize) -> Markup {
    let rows = summary.gpus.iter().map(|gpu| {
        let name = gpu.name.clone().unwrap_or_default() + &doubts::mark(gpu.doubt);
        let mut cells = vec![words(&gpu.host), Cell::Figure(gpu.id.to_string()), words(&name)];
        cells.extend(share(Some(gpu.busy_ns), watched_ns(gpu), "now"));
        let BusySplit { compute_ns, exposed_communication_ns, exposed_copy_ns } = gpu.split;
        cells.extend(
            [compute_ns, exposed_communication_ns, exposed_copy_ns, gpu.idle_ns].map(Some).map(ns),
        );
        cells
    });
    let headings = [
        "host",
        "GPU",
        "name",
        "busy",
        "",
        "compute",
        "exposed communication",
        "exposed copies",
        "idle",
    ];
    let says_more = summary.gpus.len() > 2 || summary.gpus.iter().any(|gpu| gpu.doubt.is_some());
    html! { @if says_more { (table(&headings, rows, top)) } }
}

fn ranks(summary: &Summary, top: usize) -> Markup {
    let rows = summary.ranks.each.iter().map(|rank| {
        let host = html! { (printable(&rank.host)) @if is_straggler(summary, rank) { " " span.badge.slower { "straggler" } } };
        let names = [Cell::Figure(rank.rank.to_string()), Cell::Words(host)];
        Vec::from_iter(names.into_iter().chain(rank_times(rank).map(ns)))
    });
    html! {
        (unsure(summary.ranks.doubt))
        (table(&[&["rank", "host"], &RANK_HEADINGS[..]].concat(), rows, top))
        @for sentence in stragglers::unsure(&summary.ranks) { p.note { (sentence) } }
    }
}

fn processes(summary: &Summary, top: usize) -> Markup {
    let rows = summary.each_process.iter().map(|own| {
        vec![
            named(&own.command.join(" "), None),
            Cell::Figure(own.pid.map_or("-".into(), |pid| pid.to_string())),
            ns(own.cpu_ns),
            Cell::Figure(own.kernels.map_or("not traced".into(), |(kernels, _)| count(kernels))),
            ns(own.kernels.map(|(_, ns)| ns)),
        ]
    });
    let says_more = summary.each_process.len() > summary.repeats.max(summary.ranks.each.len());
    html! { @if says_more { (table(&["command", "pid", "CPU", "kernels", "GPU"], rows, top)) } }
}
