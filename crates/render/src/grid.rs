//! Plain tables as CSV and Markdown.

use latchprof_text::CsvText;

use crate::names::printable;

/// A cell of CSV.
pub enum Cell<'a> {
    Text(&'a str),
    Number(Option<f64>),
}

pub fn csv_line(cells: &[Cell]) -> String {
    let cell = |cell: &Cell| match cell {
        Cell::Text(text) => CsvText(text).to_string(),
        Cell::Number(number) => number.map_or(String::new(), |number| number.to_string()),
    };
    cells.iter().map(cell).collect::<Vec<_>>().join(",") + "\n"
}

/// Prose that may hold users' text, which Markdown must not act on.
pub fn prose(text: &str) -> String {
    let escaped = |letter: char| match letter {
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' | '!' => format!("\\{letter}"),
        '<' | '>' | '&' | '@' => format!("&#{};", letter as u32),
        _ => letter.into(),
    };
    printable(text).chars().map(escaped).collect()
}

/// A name in a table's cell.
pub fn code(name: &str) -> String {
    let name = printable(name).replace('|', "\\|");
    let longest_run = name.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let (fence, padding) =
        ("`".repeat(longest_run + 1), if longest_run > 0 || name.is_empty() { " " } else { "" });
    format!("{fence}{padding}{name}{padding}{fence}")
}

/// The first `names` columns are aligned left, and the rest right. Cells are Markdown already.
pub fn markdown_table(
    headings: &[String],
    names: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let rule = (0..headings.len())
        .map(|column| if column < names { "---" } else { "--:" }.to_owned())
        .collect();
    [headings.to_vec(), rule]
        .into_iter()
        .chain(rows)
        .map(|cells| format!("| {} |\n", cells.join(" | ")))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_end_its_cell_or_its_code() {
        assert_eq!(code("a|b`c\n"), "`` a\\|b`c\\n ``");
        assert_eq!(prose("<img> @all [x](y)"), "&#60;img&#62; &#64;all \\[x\\](y)");
        assert_eq!(
            csv_line(&[Cell::Text("=1+\"a\""), Cell::Number(None), Cell::Number(Some(-2.0))]),
            "\"'=1+\"\"a\"\"\",,-2\n"
        );
    }
}
