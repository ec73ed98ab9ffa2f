//! Cells as CSV, with their numbers whole and in their basic units.

use latchprof_text::CsvText;

use crate::document::Cell;

pub fn line(cells: impl IntoIterator<Item = Cell>) -> String {
    let field = |cell: Cell| match &cell {
        Cell::Words(text) => CsvText(text).to_string(),
        _ => cell.value().map_or(String::new(), |number| number.to_string()),
    };
    Vec::from_iter(cells.into_iter().map(field)).join(",") + "\n"
}

pub fn number(value: Option<f64>) -> Cell {
    Cell::known(value, Cell::Number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_formula_stays_text_and_a_number_stays_a_number() {
        let cells = [Cell::words("=1+\"a\""), Cell::Missing, Cell::Duration(-2.0)];
        assert_eq!(line(cells), "\"'=1+\"\"a\"\"\",,-2\n");
    }
}
