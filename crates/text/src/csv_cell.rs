//! CSV cells that a spreadsheet shows as text, and never runs as a formula.

use std::fmt::{self, Display};

/// A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

fn needs_guard(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(FORMULA_STARTS)
}

/// Displays as a quoted CSV cell, with an apostrophe in front if it could be taken for a formula.
pub struct CsvText<'a>(pub &'a str);

impl Display for CsvText<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let guard = if needs_guard(self.0) { "'" } else { "" };
        write!(formatter, "\"{guard}{}\"", self.0.replace('"', "\"\""))
    }
}

/// The text of a cell without the apostrophe that [`CsvText`] may have put in front of it.
#[inline]
pub fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| needs_guard(text)).unwrap_or(cell)
}
