//! A document as one page that needs no network.
//!
//! Tables and small charts are plain HTML and SVG, which `maud` escapes. The timeline and the flame
//! graph are drawn by scripts, from JSON, and those only ever set text.

mod canvases;
mod charts;
mod hierarchy;
mod limits;
mod listing;
mod memory;
mod roofline;
mod source;
mod table;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::document::{Block, Document, Picture, Section};
use crate::names::{printable, shorten, without_middle};

const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 4] = [
    include_str!("page.js"),
    include_str!("tables.js"),
    include_str!("timeline.js"),
    include_str!("flame.js"),
];
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'nonce-own'; img-src data:";

impl Document<'_> {
    /// The document as a web page.
    pub fn to_html(&self) -> String {
        let title = without_middle(&printable(self.command.as_ref().unwrap_or(&self.input)), 200);
        let mut topics = Vec::new();
        for (place, sections) in self.sections.chunk_by(|a, b| a.name == b.name).enumerate() {
            let highlighted = if place == 0 { &self.sections[..] } else { &[] };
            let body = html! {
                (body(&sections[0], highlighted))
                @for section in &sections[1..] {
                    @if let Some(title) = &section.title { h3 { (printable(title)) } }
                    (body(section, &[]))
                }
            };
            // A picture may turn out to have nothing to draw.
            if !body.0.is_empty() {
                topics.push((&sections[0], body));
            }
        }
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    link rel="icon" href="data:,";
                    title { (title) " – latchprof" }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    nav aria-label="Sections" {
                        span.brand { "latchprof" }
                        div { @for (first, _) in &topics { a href={ "#" (id(first)) } { (first.name) } } }
                        button #theme type="button" { "Dark" }
                    }
                    main {
                        header { h1 { (title) } }
                        @for (first, body) in &topics { section id=(id(first)) {
                            h2 { (printable(first.title.as_deref().unwrap_or(first.name))) }
                            (body)
                        } }
                    }
                    div #tip hidden {}
                    script nonce="own" { "'use strict';\n" @for script in SCRIPTS { (PreEscaped(script)) } }
                }
            }
        };
        page.into_string() + "\n"
    }
}

fn id(section: &Section) -> String {
    section.name.to_lowercase().replace(' ', "-")
}

/// A section's blocks. Its cards stand together in a grid, with one for each highlight of `highlighted`.
fn body(section: &Section, highlighted: &[Section]) -> Markup {
    let (cards, others): (Vec<_>, Vec<_>) =
        section.blocks.iter().partition(|block| matches!(block, Block::Card(_)));
    let grid = html! {
        (blocks(cards))
        @for section in highlighted { @if let Some(highlight) = &section.highlight {
            article.card.highlight data-of=(id(section)) {
                h3 { a href={ "#" (id(section)) } { (printable(section.title.as_deref().unwrap_or(section.name))) } }
                (table::table(highlight))
            }
        } }
    };
    html! {
        (blocks(others))
        @if !grid.0.is_empty() { div.cards { (grid) } }
    }
}

fn blocks<'a>(all: impl IntoIterator<Item = &'a Block<'a>>) -> Markup {
    let mut is_first_panel = true;
    html! { @for block in all { @match block {
        Block::Finding(text) => p.lead { (printable(text)) },
        Block::Paragraph(text) => p { (printable(text)) },
        Block::Note(text) => p.note { (printable(text)) },
        Block::Warning(text) => p.warning { strong { "Warning:" } " " (printable(text)) },
        Block::List(items) => ul.sentences { @for item in items { li { (printable(item)) } } },
        Block::Heading(text) => h4 { (printable(text)) },
        Block::Table(content) => (table::table(content)),
        Block::Card(card) => article.card {
            p.lead { (printable(&card.finding)) }
            (charts::bar(card.fraction, None))
            (blocks(&card.blocks))
        },
        Block::Panel(panel) => details open[std::mem::take(&mut is_first_panel)] {
            summary {
                (name(&panel.name))
                @if let Some(gist) = &panel.gist { " " span.badge.good { (printable(gist)) } }
                @if let Some(about) = &panel.about { " " small { "(" (printable(about)) ")" } }
            }
            (blocks(&panel.blocks))
        },
        Block::Picture(content) => (picture(content)),
    } } }
}

fn picture(picture: &Picture) -> Markup {
    match picture {
        Picture::Timeline { tracks, label } => canvases::timeline(tracks, *label),
        Picture::Flame { flame, against } => canvases::flame(flame, against.as_ref()),
        Picture::Limits { baseline, kernel } => limits::diagrams(*baseline, *kernel),
        Picture::Roofline(kernels) => roofline::chart(kernels),
        Picture::Memory(memory) => memory::chart(memory),
        Picture::Source { kernel, read } => source::listings(kernel, *read),
        Picture::Listing { kernel, probed, read } => listing::listing(kernel, *probed, *read),
    }
}

/// A user's name for something, with more of it in the tooltip if it is long.
fn name(text: &str) -> Markup {
    let (short, long) = (shorten(text, 110), shorten(text, 600));
    html! { code title=[(short != long).then_some(long)] { (short) } }
}
