//! What `compare` shows. Each module makes the sections on one topic, and [`comparison`] lists them.

pub mod data;
mod findings;
pub mod gate;
mod measures;
mod metrics;
mod metrics_data;
mod operators;
mod rows;
mod words;

use latchprof_analysis::compare::{Change, Comparison, Row, Side};
use unicode_width::UnicodeWidthStr;

use crate::document::{Block, Document, Length, Picture, Pictures, Section, Timeline};
use crate::names::{printable, without_middle};
use crate::selection;

/// A comparison of `sides`: for each, the totals and the gate first, and then the rows that moved most.
pub fn comparison<'a>(
    comparison: &'a Comparison,
    sides: &'a [Side],
    pictures: &'a Pictures,
    length: Length,
) -> Document<'a> {
    let pairs = Vec::from_iter((0..sides.len() - 1).map(|side| Pair::new(comparison, sides, side)));
    let labels = Vec::from_iter(comparison.sides.iter().map(words::described));
    let flames = (1..sides.len()).map(|side| Picture::Flame {
        flame: &pictures.flame,
        against: Some((side, format!("{} against {}", labels[side], labels[0]))),
    });
    let timelines = pictures.timelines.iter().zip(&comparison.sides);
    let timelines = timelines.map(|(tracks, (label, _))| {
        let has_losses = tracks.processes.iter().any(|info| info.lost_events > 0);
        Picture::Timeline(Timeline { tracks, label: Some(label), gaps: Vec::new(), has_losses })
    });

    // Probes spoil the times, so what they found is the answer.
    let (probed, unprobed): (Vec<_>, Vec<_>) = pairs.iter().partition(|pair| pair.is_probed());
    let mut sections = Vec::from_iter(probed.iter().map(|pair| metrics::of_probes(pair, length)));
    sections.extend(pairs.iter().map(findings::section));
    if let Some((first, text)) =
        sections.first_mut().zip(selection::sentence(&comparison.selection))
    {
        first.blocks.insert(0, Block::Paragraph(text));
    }
    sections.push(gate::section(comparison, length));
    sections.extend(pairs.iter().map(|pair| measures::section(pair, length)));
    sections.extend(pairs.iter().map(|pair| operators::section(pair, length)));
    sections
        .push(Section::new("Findings", comparison.warnings.iter().cloned().map(Block::Warning)));
    sections.extend(pairs.iter().map(|pair| rows::section(pair, length)));
    sections.push(Section::new("Flame graph", flames.map(Block::Picture)));
    sections.push(Section::new("Timeline", timelines.map(Block::Picture)));
    sections.extend(unprobed.iter().map(|pair| metrics::section(pair, length)));
    sections.extend(pairs.iter().map(|pair| metrics::roofline(pair)));
    Document::new(format!("{} against {}", labels[1..].join(", "), labels[0]), None, sections)
}

/// The baseline and one other side.
struct Pair<'a> {
    comparison: &'a Comparison,
    sides: [&'a Side; 2],
    /// The other side's place in each `against`: 0 for the first after the baseline.
    side: usize,
    /// The rows that either has, with the most time gained or lost first.
    rows: Vec<(&'a Row, &'a Change)>,
}

impl<'a> Pair<'a> {
    fn new(comparison: &'a Comparison, sides: &'a [Side], side: usize) -> Self {
        let all = comparison.rows.iter().map(|row| (row, &row.against[side]));
        // Stray functions would bury the rest.
        let mut rows = Vec::from_iter(all.filter(|(row, change)| {
            (row.baseline.is_some() || change.amount.is_some()) && !row.is_stray(side)
        }));
        let moved_ns = |change: &Change| change.added_ns.unwrap_or(0.0).abs();
        rows.sort_by(|a, b| moved_ns(b.1).total_cmp(&moved_ns(a.1)));
        Self { comparison, sides: [&sides[0], &sides[side + 1]], side, rows }
    }

    /// Whether both sides ran with probes.
    fn is_probed(&self) -> bool {
        self.sides.iter().all(|side| side.has_probes())
    }

    /// The two sides' labels as the headings of columns, or plain words if they are over `width`.
    fn headings(&self, width: usize) -> [String; 2] {
        const LONGEST: usize = 16;
        let label =
            |side: usize| without_middle(&printable(&self.comparison.sides[side].0), LONGEST);
        let [old, new] = [label(0), label(self.side + 1)];
        if old == new || old.width().max(new.width()) > width {
            return ["baseline".into(), "new".into()];
        }
        [old, new]
    }

    /// Words for a title that say which side it is about, where there are several.
    fn which(&self) -> String {
        match &self.comparison.sides[..] {
            [_, _] => String::new(),
            sides => format!(" of {}", sides[self.side + 1].0),
        }
    }

    /// Each side, with its name for `row`, if both have it.
    fn names(&self, row: &'a Row) -> Option<[(&'a Side, &'a str); 2]> {
        let (old, new) = row.baseline.as_ref().zip(row.against[self.side].amount.as_ref())?;
        Some([(self.sides[0], &old.name), (self.sides[1], &new.name)])
    }
}
