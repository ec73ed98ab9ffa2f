//! What `report` and `compare` show to people, before it has a format.
//!
//! The modules `report` and `compare` choose, order and word everything, and put it in a
//! [`Document`]. The back ends only lay it out, so text, Markdown and HTML cannot disagree. The one
//! difference between them is that only a page can draw a [`Picture`] or a [`Chart`].

mod cell;
mod picture;
mod table;

pub use self::cell::Cell;
pub use self::picture::{
    Bar, BarPart, Bars, Chart, CountedKernel, ExplainedGap, Picture, Pictures, Timeline,
};
pub use self::table::{Badge, Layout, Row, Subject, Table, Tone};
use crate::units::count;

/// A whole report or comparison.
pub struct Document<'a> {
    /// What was read, for the title of a page.
    pub(crate) input: String,
    /// The command line that was recorded, where that is known.
    pub(crate) command: Option<String>,
    pub(crate) sections: Vec<Section<'a>>,
}

/// One topic. A section with no blocks is not shown.
pub struct Section<'a> {
    /// A word or two for a page's navigation. Neighbours with the same name share one entry there.
    pub name: &'static str,
    pub title: Option<String>,
    pub blocks: Vec<Block<'a>>,
    /// A few rows of its table, which a page repeats at its top as a card.
    pub highlight: Option<Table>,
}

/// A part of a section. All its strings are plain text, which the back ends escape.
pub enum Block<'a> {
    /// A conclusion, which should stand out.
    Finding(String),
    Paragraph(String),
    /// A remark on what is above it.
    Note(String),
    Warning(String),
    /// Sentences that stand side by side.
    List(Vec<String>),
    /// The title of the table that follows.
    Heading(String),
    Table(Table),
    Card(Card<'a>),
    Panel(Panel<'a>),
    Picture(Picture<'a>),
}

/// A finding with its evidence, such as how busy one GPU was and why.
pub struct Card<'a> {
    pub finding: String,
    /// The finding's figure from 0 to 1, for a bar.
    pub fraction: f64,
    pub blocks: Vec<Block<'a>>,
}

/// The details of one kernel or region. On a page it can be folded.
pub struct Panel<'a> {
    pub name: String,
    /// What follows the name, like `12 dispatches of 3 ms`.
    pub about: Option<String>,
    /// The gist of `blocks`, to be read while they are folded away.
    pub gist: Option<String>,
    pub blocks: Vec<Block<'a>>,
}

impl<'a> Document<'a> {
    pub(crate) fn new(
        input: String,
        command: Option<String>,
        sections: impl IntoIterator<Item = Section<'a>>,
    ) -> Self {
        let sections = sections.into_iter().filter(|section| !section.blocks.is_empty()).collect();
        Self { input, command, sections }
    }
}

impl<'a> Section<'a> {
    pub fn new(name: &'static str, blocks: impl IntoIterator<Item = Block<'a>>) -> Self {
        let mut blocks = Vec::from_iter(blocks);
        blocks.retain(|block| !block.is_empty());
        Self { name, title: None, blocks, highlight: None }
    }

    pub fn empty() -> Self {
        Self::new("", [])
    }

    pub fn titled(self, title: impl Into<String>) -> Self {
        Self { title: Some(title.into()), ..self }
    }

    /// Whether it has anything for a format that cannot draw.
    pub fn has_words(&self) -> bool {
        self.blocks.iter().any(|block| !matches!(block, Block::Picture(_)))
    }

    pub fn with_highlight(self, highlight: Option<Table>) -> Self {
        Self { highlight: highlight.filter(|table| !table.rows.is_empty()), ..self }
    }
}

impl Block<'_> {
    fn is_empty(&self) -> bool {
        match self {
            Self::List(items) => items.is_empty(),
            Self::Table(table) => table.rows.is_empty(),
            _ => false,
        }
    }
}

/// How many rows and panels a document has.
#[derive(Clone, Copy)]
pub enum Length {
    /// The first few, to be read from top to bottom.
    Brief,
    /// Hundreds, for a page that folds and searches them.
    Long,
    /// As many as `--top` asks for.
    Top(usize),
}

impl Length {
    /// How many of something to show, if there are `brief` in a brief document and `long` in a long one.
    pub(crate) fn choose(self, brief: usize, long: usize) -> usize {
        match self {
            Self::Brief => brief,
            Self::Long => long,
            Self::Top(asked) => asked,
        }
    }

    /// How many rows an ordinary table has.
    pub(crate) fn rows(self) -> usize {
        self.choose(10, 500)
    }

    /// How many kernels get a panel.
    pub(crate) fn panels(self) -> usize {
        self.choose(5, 12)
    }
}

/// The line that says what was left out, like `… and 7 more kernels (--top 12 shows all)`.
pub fn left_out(shown: usize, all: usize, what: &str) -> Option<String> {
    let more = all.saturating_sub(shown);
    (more > 0).then(|| format!("… and {} {what} (--top {all} shows all)", count(more as u64)))
}
