//! CPU time by function.

use latchprof_analysis::{Function, MIN_RANKED_SAMPLES, MIN_SAMPLES, Summary};
use latchprof_text::file_name;

use super::doubts;
use crate::document::{Block, Cell, Length, Row, Section, Table};
use crate::units::count;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Python,
    Native,
}

pub fn section(summary: &Summary, language: Language, length: Length) -> Section<'_> {
    let is_python = language == Language::Python;
    // The C library's way into `main` is on every stack, and says nothing.
    let is_telling = |function: &&Function| {
        function.is_python == is_python
            && (is_python || function.self_samples > 0 || !function.name.starts_with('_'))
    };
    let functions = Vec::from_iter(summary.functions.iter().filter(is_telling));
    let rows = functions.iter().take(length.rows()).map(|function| row(function, summary.samples));
    let table =
        Table::new("function and hottest line", &["self", "total"], rows).without_slivers(length);

    let (name, title) = if is_python { ("Python", "Python") } else { ("Functions", "CPU") };
    let basis = too_few_to_rank(summary, language).unwrap_or_else(|| match language {
        Language::Python => {
            format!("{} readings, as shares of all CPU time", count(summary.python_readings))
        }
        Language::Native => format!("{} samples", count(summary.samples)),
    });
    let has_samples = |row: &Row| matches!(row.cells[0], Cell::Share(MIN_SAMPLES.., _));
    let highlight = (surest(summary) == Some(language)).then(|| table.excerpt(&[0], has_samples));
    let mut cells = table.rows.iter().flat_map(|row| &row.cells);
    let has_ranges = cells.any(|cell| matches!(cell, Cell::ShareRange(..)));
    let mut blocks = vec![Block::Table(table.out_of(functions.len()))];
    if has_ranges {
        let note = "A share that the readings cannot give to 5 points is a range, which allows for \
            the time that was not read.";
        blocks.push(Block::List(vec![note.into()]));
    }
    let section = Section::new(name, blocks).titled(format!("{title} functions: {basis}"));
    doubts::marked_for_losses(summary, section.with_highlight(highlight))
}

fn row(function: &Function, all_samples: u64) -> Row {
    let share = |samples, range| match range {
        Some((low, high)) => Cell::ShareRange(low, high),
        None => Cell::Share(samples, all_samples),
    };
    let shares = [
        share(function.self_samples, function.self_range),
        share(function.total_samples, function.total_range),
    ];
    let line =
        function.hottest_line.as_ref().map(|(file, line)| format!("{}:{line}", file_name(file)));
    Row::named(&function.name, shares).with_aside(line)
}

/// The table that is sure enough for the top of a page. Python's says more to its users.
fn surest(summary: &Summary) -> Option<Language> {
    let mut python = summary.functions.iter().filter(|function| function.is_python).peekable();
    let has_python =
        python.peek().is_some() && python.all(|function| function.self_range.is_none());
    let languages = has_python.then_some(Language::Python).into_iter().chain([Language::Native]);
    languages.into_iter().find(|&language| too_few_to_rank(summary, language).is_none())
}

/// Why the functions cannot be ranked, if they cannot.
fn too_few_to_rank(summary: &Summary, language: Language) -> Option<String> {
    match (language, summary.python_readings, summary.samples) {
        (Language::Python, readings @ ..MIN_RANKED_SAMPLES, _) => {
            Some(format!("too few readings ({readings}) to rank them"))
        }
        (Language::Native, _, 1) => Some("1 sample, too few to rank them".into()),
        (_, _, samples @ ..MIN_RANKED_SAMPLES) => {
            Some(format!("{samples} samples, too few to rank them"))
        }
        _ => None,
    }
}
