//! A document as one page that needs no network.
//!
//! Tables and most charts are plain HTML and SVG, which `maud` escapes. The timeline, the flame graph
//! and the roofline are drawn from JSON by the modules in `script/`, and those only ever set text.

mod bars;
mod charts;
mod facts;
mod flame;
mod hierarchy;
mod limits;
mod listing;
mod memory;
mod numbering;
mod plot;
mod ranks;
mod roofline;
mod script;
mod source;
mod steps;
mod table;
mod timeline;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::document::{Block, Document, Picture, Section};
use crate::names::{printable, shorten, without_middle};
use crate::namesakes::shorten_apart;

const STYLE: &str = include_str!("page.css");
const NAME_WIDTH: usize = 110;
/// The names in a card have only this much room.
const CARD_NAME_WIDTH: usize = 46;
/// No compiler's name is longer, and a hostile one must not fill the page.
const WHOLE_NAME_BYTES: usize = 20_000;
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'nonce-own'; img-src data:";

impl Document<'_> {
    /// The document as a web page.
    pub fn to_html(&self) -> String {
        let title = without_middle(&printable(self.command.as_ref().unwrap_or(&self.input)), 200);
        let mut topics = Vec::<(&Section, Markup)>::new();
        for (place, sections) in self.sections.chunk_by(|a, b| a.name == b.name).enumerate() {
            let highlighted = if place == 0 { &self.sections[..] } else { &[] };
            let body = html! {
                (body(&sections[0], highlighted))
                @for section in &sections[1..] {
                    @if let Some(title) = &section.title { h3 { (printable(title)) } }
                    (body(section, &[]))
                }
            };
            // A name stands once in the menu, so warnings that come later join the topic before them.
            let is_repeat = topics.iter().any(|(first, _)| first.name == sections[0].name);
            if let Some((_, earlier)) =
                topics.last_mut().filter(|_| is_repeat && sections[0].title.is_none())
            {
                earlier.0 += &body.0;
            } else if !body.0.is_empty() {
                // A picture may turn out to have nothing to draw.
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
                    script type="module" nonce="own" { (PreEscaped(script::joined())) }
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
                (table::table(highlight, CARD_NAME_WIDTH))
            }
        } }
    };
    html! {
        (blocks(others))
        @if !grid.0.is_empty() { div.cards { (grid) } }
    }
}

fn blocks<'a>(all: impl IntoIterator<Item = &'a Block<'a>>) -> Markup {
    let (all, mut is_first_panel) = (Vec::from_iter(all), true);
    let panel_name =
        |block: &&'a Block| if let Block::Panel(panel) = block { &*panel.name } else { "" };
    let short_names = shorten_apart(&Vec::from_iter(all.iter().map(panel_name)), NAME_WIDTH);
    html! { @for (block, short_name) in all.into_iter().zip(short_names) { @match block {
        Block::Finding(text) => p.lead { (printable(text)) },
        Block::Paragraph(text) => p { (printable(text)) },
        Block::Note(text) => p.note { (printable(text)) },
        Block::Warning(text) => p.warning { strong { "Warning:" } " " (printable(text)) },
        Block::List(items) => ul.sentences { @for item in items { li { (printable(item)) } } },
        Block::Heading(text) => h4 { (printable(text)) },
        Block::Table(content) => (table::table(content, NAME_WIDTH)),
        Block::Card(card) => article.card {
            p.lead { (printable(&card.finding)) }
            (charts::bar(card.fraction, None))
            (blocks(&card.blocks))
        },
        Block::Panel(panel) => details open[std::mem::take(&mut is_first_panel)] {
            summary {
                (named(&panel.name, &short_name))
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
        Picture::Timeline(content) => timeline::figure(content),
        Picture::Steps(steps, times) => steps::chart(steps, times),
        Picture::Ranks(waits) => ranks::chart(waits),
        Picture::Bars(content) => bars::chart(content),
        Picture::Flame { flame, against } => flame::figure(flame, against.as_ref()),
        Picture::Limits { baseline, kernel } => limits::diagrams(*baseline, *kernel),
        Picture::Roofline(kernels) => roofline::figure(kernels),
        Picture::Memory(memory) => memory::chart(memory),
        Picture::Source { kernel, read } => source::listings(kernel, *read),
        Picture::Listing { kernel, probed, read } => listing::listing(kernel, *probed, *read),
    }
}

/// All of a user's name for something, to be copied or matched.
fn whole_name(name: &str) -> String {
    printable(&name[..name.floor_char_boundary(WHOLE_NAME_BYTES)])
}

/// A user's name for something in its `short` form, with the whole in the tooltip.
fn named(name: &str, short: &str) -> Markup {
    html! { code title=[Some(whole_name(name)).filter(|whole| whole != short)] { (short) } }
}

fn name(name: &str) -> Markup {
    named(name, &shorten(name, NAME_WIDTH))
}

/// Each button stands for a key.
fn zoom_buttons() -> Markup {
    html! {
        button type="button" data-key="+" aria-label="Zoom in" { "+" }
        button type="button" data-key="-" aria-label="Zoom out" { "−" }
        button type="button" data-key="0" { "Reset" }
    }
}

/// A search box whose matches are visited one after another.
fn finder(prompt: &str) -> Markup {
    html! { span.finder {
        input type="search" placeholder=(prompt) aria-label=(prompt);
        button type="button" data-step="-1" aria-label="Previous match" hidden { "‹" }
        button type="button" data-step="1" aria-label="Next match" hidden { "›" }
        output {}
    } }
}
