//! Which rows are data, and what is said of the others.

use super::Header;
use super::line::Line;
use super::rows::{Found, Shape};
use crate::read::error::{Problem, Result};
use crate::read::layout::{Field, Layout};
use crate::read::sink::Sink;
use crate::read::table::{Cells, is_total};

/// A spreadsheet keeps 15 digits.
const LARGEST_EXACT_IN_SPREADSHEET: i64 = 999_999_999_999_999;

/// Whether `line` has neither a name nor a number, like a row of units under the header.
fn is_units(line: &Line, layout: &Layout) -> bool {
    let name = layout.name_place().map_or(&[][..], |place| line.cell(place).0);
    matches!(name, b"" | b"-") && !line.bytes.iter().any(u8::is_ascii_digit)
}

pub struct Intake<'a, F> {
    header: &'a Header,
    sink: &'a mut Sink,
    add: F,
    /// How many timestamps there have been, while all have lost their 16th digit.
    rounded: Option<u64>,
    is_first_row: bool,
}

impl<'a, F: FnMut(&Line, bool, &mut Sink) -> Result<(), String>> Intake<'a, F> {
    /// `add` is given each row of data, and whether the file ends in it, so that it may be cut.
    pub fn new(header: &'a Header, sink: &'a mut Sink, add: F) -> Self {
        Self { header, sink, add, rounded: Some(0), is_first_row: true }
    }

    #[inline]
    pub fn take(&mut self, found: &Found, line_number: impl FnOnce() -> u64) -> Result<()> {
        let (&Found { ref line, shape, is_last }, layout) = (found, &self.header.layout);
        let is_first_row = std::mem::take(&mut self.is_first_row);
        let added = match shape {
            Shape::Blank => return Ok(()),
            Shape::Cut => return Err(Problem::CutShort),
            Shape::Ragged => Err(format!(
                "the row does not have the header's {} columns. Correct or remove it",
                self.header.columns()
            )),
            _ if is_total(line.cell(0).0) && layout.name_place() != Some(0) => Ok(()),
            _ if is_first_row && is_units(line, layout) => Ok(()),
            Shape::Whole | Shape::Doubtful => (self.add)(line, is_last, self.sink),
        };
        if shape == Shape::Doubtful && added.is_ok() {
            self.sink.warn(format!(
                "A file's last line has no end, so it may be truncated. That line's {} was left out.",
                layout.headings[self.header.columns() - 1]
            ));
        }
        match added {
            Ok(()) if self.rounded.is_some() => self.note_timestamps(line),
            Ok(()) => {}
            // Files that were joined end to end repeat their header, and tools add comments.
            Err(_)
                if line.bytes.starts_with(b"#")
                    || Header::find(line.bytes)
                        .is_some_and(|again| again.layout.headings == layout.headings) => {}
            Err(message) if is_last && !message.contains("spreadsheet") => {
                return Err(Problem::CutShort);
            }
            Err(message) => return Err(Problem::at(line_number(), message)),
        }
        Ok(())
    }

    fn note_timestamps(&mut self, line: &Line) {
        let places = [Field::Start, Field::End].map(|field| self.header.layout.place(field));
        for time in places.into_iter().filter_map(|place| line.integer(place?).ok()?) {
            let is_round = time > LARGEST_EXACT_IN_SPREADSHEET && time % 10 == 0;
            self.rounded = self.rounded.filter(|_| is_round).map(|count| count + 1);
        }
    }

    pub fn finish(self) {
        if self.rounded >= Some(8) {
            self.sink.warn(
                "Every timestamp ends in 0, as when a spreadsheet has kept only 15 \
                digits. Durations may be off by 10 ns or more; the original file is exact.",
            );
        }
    }
}
