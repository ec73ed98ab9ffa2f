//! A document for a terminal.

use std::collections::{BTreeSet, HashMap};

use unicode_width::UnicodeWidthStr;

use crate::WIDTH;
use crate::document::{Block, Document, Layout, Row, Subject, Table};
use crate::names::{printable, shorten, without_middle};
use crate::namesakes::suffixes;

impl Document<'_> {
    /// The document as text that fits a terminal.
    pub fn to_text(&self) -> String {
        let sections = self.sections.iter().filter(|section| section.has_words()).map(|section| {
            let title = section.title.as_ref().map(|title| paragraph("", title));
            title.unwrap_or_default() + &blocks(&section.blocks)
        });
        let command = self.command.as_ref().map(|line| without_middle(line, WIDTH) + "\n");
        command.unwrap_or_default() + &Vec::from_iter(sections).join("\n")
    }
}

/// Wraps `text` after `prefix`, which the following lines are indented to.
pub fn paragraph(prefix: &str, text: &str) -> String {
    let indent = " ".repeat(prefix.width());
    let options = textwrap::Options::new(WIDTH).initial_indent(prefix).subsequent_indent(&indent);
    textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation))
        + "\n"
}

fn blocks(blocks: &[Block]) -> String {
    let mut text = String::new();
    let mut follows_panel = false;
    for block in blocks {
        let is_panel = matches!(block, Block::Panel(_));
        if is_panel || follows_panel {
            text.push('\n');
        }
        follows_panel = is_panel;
        text += &self::block(block);
    }
    text
}

fn block(block: &Block) -> String {
    match block {
        Block::Finding(text) | Block::Paragraph(text) | Block::Note(text) => paragraph("", text),
        Block::Warning(text) => paragraph("Warning: ", text),
        Block::List(items) => items.iter().map(|item| paragraph("  ", item)).collect(),
        Block::Heading(text) => format!("\n{}", paragraph("  ", text)),
        Block::Table(content) => table(content),
        Block::Card(card) => paragraph("", &card.finding) + &blocks(&card.blocks),
        Block::Panel(panel) => {
            let about = panel.about.as_ref().map(|about| format!("  ({})", printable(about)));
            let about = about.unwrap_or_default();
            let name = shorten(&panel.name, WIDTH.saturating_sub(about.width()));
            format!("{name}{about}\n{}", blocks(&panel.blocks))
        }
        Block::Picture(_) => String::new(),
    }
}

pub fn table(table: &Table) -> String {
    let mut text = match table.layout {
        Layout::FiguresFirst | Layout::Unheaded => figures_first(table),
        Layout::SubjectFirst => subject_first(table),
        Layout::Stacked => stacked(table),
    };
    text.extend(table.left_out.iter().map(|line| paragraph("  ", line)));
    text
}

fn cells(row: &Row) -> impl Iterator<Item = String> {
    row.cells.iter().map(|cell| printable(&cell.to_string()))
}

/// Aligns each column to the right, in `least_width` or as much as its widest cell needs.
fn aligned(lines: &[Vec<String>], least_width: usize) -> Vec<String> {
    let columns = lines.iter().map(Vec::len).max().unwrap_or(0);
    let widest = |column: usize| {
        let cells = lines.iter().filter_map(|line| line.get(column));
        cells.map(|cell| cell.width()).fold(least_width, usize::max)
    };
    let widths = Vec::from_iter((0..columns).map(widest));
    let pad = |(cell, width): (&String, &usize)| " ".repeat(2 + width - cell.width()) + cell;
    lines.iter().map(|line| line.iter().zip(&widths).map(pad).collect()).collect()
}

/// A row's indentation, prefix and subject, in at most `room` columns.
fn label(row: &Row, room: usize) -> String {
    let mut lead = row.indentation("  ");
    lead.extend(row.prefix.iter().map(|prefix| printable(prefix) + " "));
    let room = room.saturating_sub(lead.width());
    match &row.subject {
        Subject::Name(name) => lead + &shorten(name, room),
        Subject::Words(words) => lead + &without_middle(&printable(words), room),
    }
}

/// Each row's label and aside, in at most `room` columns.
fn labels(rows: &[Row], room: usize) -> Vec<String> {
    let short = Vec::from_iter(rows.iter().map(|row| label(row, room)));
    // Instances of one template can shorten alike, and are then told apart by the words in which they
    // differ, or else by their places.
    let mut subjects = HashMap::<&str, BTreeSet<&str>>::new();
    for (row, label) in rows.iter().zip(&short) {
        subjects.entry(label).or_default().insert(row.subject.as_str());
    }
    let namesakes = subjects.values().filter(|alike| alike.len() > 1);
    let suffixes =
        HashMap::<_, _>::from_iter(namesakes.flat_map(|alike| suffixes(alike, room / 2)));
    let with_aside = |(place, (row, short)): (usize, (&Row, &String))| {
        let is_name = matches!(row.subject, Subject::Name(_));
        let aside = if is_name && subjects[short.as_str()].len() > 1 {
            suffixes[row.subject.as_str()].clone().or(Some(format!(" #{}", place + 1)))
        } else {
            let aside = row.aside.as_ref().map(|aside| format!("  {}", printable(aside)));
            aside.filter(|aside| short.width().min(room / 2) + aside.width() <= room)
        };
        match aside {
            Some(aside) => label(row, room.saturating_sub(aside.width())) + &aside,
            None => short.clone(),
        }
    };
    rows.iter().zip(&short).enumerate().map(with_aside).collect()
}

fn figures_first(table: &Table) -> String {
    let mut headings = Vec::new();
    if table.layout != Layout::Unheaded {
        headings.extend(table.has_verdicts().then(String::new));
        headings.extend(table.headings.iter().map(|heading| printable(heading)));
    }
    let figures = |row: &Row| {
        Vec::from_iter(row.verdict.map(|badge| badge.word.into()).into_iter().chain(cells(row)))
    };
    let lines = Vec::from_iter([headings].into_iter().chain(table.rows.iter().map(figures)));
    let lines = aligned(&lines, 0);
    let room = WIDTH.saturating_sub(lines.last().map_or(0, |line| line.width()) + 2);

    let mut text = String::new();
    if table.layout != Layout::Unheaded {
        text += &format!("{}  {}\n", lines[0], printable(&table.subject));
    }
    let mut group = &None;
    for ((row, figures), label) in table.rows.iter().zip(&lines[1..]).zip(labels(&table.rows, room))
    {
        if row.group != *group {
            group = &row.group;
            text.extend(group.iter().map(|(_, label)| paragraph("", label)));
        }
        text += &format!("{figures}  {label}\n");
    }
    text
}

fn subject_first(table: &Table) -> String {
    const FIGURES_START: usize = 48;
    let line = |prefix: Option<&str>, subject: &str, cells: Vec<String>| {
        let figures: String = cells.iter().map(|cell| format!(" {cell:>7}")).collect();
        let lead = printable(&format!("  {:7} {subject}", prefix.unwrap_or_default()));
        let start = FIGURES_START.min(WIDTH.saturating_sub(figures.width()));
        match start.checked_sub(lead.width()) {
            Some(padding) => format!("{lead}{}{figures}\n", " ".repeat(padding)),
            None => format!("{lead}\n{}{figures}\n", " ".repeat(start)),
        }
    };
    let row = |row: &Row| line(row.prefix.as_deref(), row.subject.as_str(), cells(row).collect());
    line(None, &table.subject, table.headings.clone())
        + &String::from_iter(table.rows.iter().map(row))
}

fn stacked(table: &Table) -> String {
    const INDENT: &str = "        ";
    let headings = table.headings.iter().map(|heading| printable(heading)).collect();
    let rows = table.rows.iter().map(|row| cells(row).collect());
    let lines = aligned(&Vec::from_iter([headings].into_iter().chain(rows)), 8);
    let labels = labels(&table.rows, WIDTH - INDENT.len());

    let mut text = format!("  {}\n", lines[0]);
    for ((row, figures), label) in table.rows.iter().zip(&lines[1..]).zip(labels) {
        let verdict = row.verdict.map_or("", |badge| badge.word);
        text += &format!("{verdict:6}  {label}\n  {figures}\n");
        text.extend(row.notes.iter().map(|note| paragraph(INDENT, note)));
    }
    text
}
