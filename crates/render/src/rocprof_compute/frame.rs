//! One table, with each figure once for every workload.

use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::names::{printable, shorten};
use latchprof_text::CsvText;

/// Of a name in the terminal.
const WIDEST: usize = 60;
/// Those that a difference follows.
const MAIN_COLUMNS: [&str; 3] = ["Avg", "Value", "Count"];

pub(super) enum Cell {
    Text(String),
    /// One for each workload.
    Figures(Vec<Option<f64>>),
}

/// A table of `rocprof-compute analyze`.
pub struct Frame {
    pub(super) number: String,
    pub(super) title: String,
    /// The first is that of the rows' numbers, which CSV leaves out.
    pub(super) headings: Vec<String>,
    pub(super) rows: Vec<Vec<Cell>>,
    pub(super) decimals: usize,
}

impl Frame {
    /// What `--save-dfs` calls it.
    pub fn file_name(&self) -> String {
        format!("{}_{}.csv", self.number, self.title.replace([' ', '/'], "_"))
    }

    /// With the workload's number, from 1, where there are several.
    fn columns(&self) -> Vec<(&str, Option<usize>)> {
        let mut columns = Vec::new();
        for (place, heading) in self.headings.iter().map(String::as_str).enumerate() {
            match self.rows.first().map(|row| &row[place]) {
                Some(Cell::Figures(figures)) if figures.len() > 1 => {
                    columns.extend((1..=figures.len()).map(|number| (heading, Some(number))));
                    columns.extend(MAIN_COLUMNS.contains(&heading).then_some(("Abs Diff", None)));
                }
                _ => columns.push((heading, None)),
            }
        }
        columns
    }

    /// Each cell, and whether it is a figure.
    fn written(&self, row: &[Cell]) -> Vec<(String, bool)> {
        let number = |value: Option<f64>| {
            let text = value.map_or(String::new(), |value| format!("{value:.*}", self.decimals));
            let is_zero = text.bytes().all(|byte| b"-0.".contains(&byte));
            if is_zero { text.replace('-', "") } else { text }
        };
        let mut cells = Vec::new();
        for (cell, heading) in row.iter().zip(&self.headings) {
            let (base, others) = match cell {
                Cell::Figures(figures) => (figures[0], &figures[1..]),
                Cell::Text(text) => {
                    cells.push((text.clone(), false));
                    continue;
                }
            };
            let difference = |other: Option<f64>| Some(other? - base?);
            cells.push((number(base), true));
            for &other in others {
                let percent = match difference(other).zip(base) {
                    Some((0.0, _)) => Some(0.0),
                    Some((_, 0.0)) | None => None,
                    Some((difference, base)) => Some(100.0 * difference / base),
                };
                let change = percent.map(|_| format!(" ({}%)", number(percent)));
                cells.push((number(other) + &change.unwrap_or_default(), true));
            }
            if let Some(&last) = others.last().filter(|_| MAIN_COLUMNS.contains(&&**heading)) {
                cells.push((number(difference(last)), true));
            }
        }
        cells
    }

    /// As `--save-dfs` writes it.
    pub fn csv(&self) -> String {
        let columns = self.columns();
        let headings: Vec<_> = columns[1..].iter().map(|(heading, _)| *heading).collect();
        let line = |row: &Vec<Cell>| {
            let cell = |(text, is_figure): &(String, bool)| match is_figure {
                true => text.clone(),
                false => CsvText(text).to_string(),
            };
            self.written(row)[1..].iter().map(cell).collect::<Vec<_>>().join(",") + "\n"
        };
        headings.join(",") + "\n" + &self.rows.iter().map(line).collect::<String>()
    }

    /// For people.
    pub fn text(&self) -> String {
        let heading = |(heading, number): (&str, Option<usize>)| {
            (number.map_or(heading.into(), |number| format!("{heading} [{number}]")), false)
        };
        let mut lines = vec![self.columns().into_iter().map(heading).collect::<Vec<_>>()];
        lines.extend(self.rows.iter().map(|row| self.written(row)));
        for (text, _) in lines.iter_mut().flatten() {
            *text = if text.width() > WIDEST { shorten(text, WIDEST) } else { printable(text) };
        }
        let widths: Vec<_> = (0..lines[0].len())
            .map(|column| lines.iter().map(|line| line[column].0.width()).max().unwrap_or(0))
            .collect();
        let line = |cells: &Vec<(String, bool)>| {
            let cell = |((text, is_figure), width): (&(String, bool), &usize)| {
                let padding = " ".repeat(width - text.width());
                if *is_figure {
                    format!(" {padding}{text} │")
                } else {
                    format!(" {text}{padding} │")
                }
            };
            format!("│{}\n", cells.iter().zip(&widths).map(cell).collect::<String>())
        };
        let rule: Vec<_> = widths.iter().map(|width| "═".repeat(width + 2)).collect();
        let (head, body) = (line(&lines[0]), lines[1..].iter().map(line).collect::<String>());
        format!("{} {}\n{head}╞{}╡\n{body}", self.number, self.title, rule.join("╪"))
    }

    pub(super) fn json(&self) -> Value {
        let cell = |cell: &Cell| match cell {
            Cell::Text(text) => json!(text),
            Cell::Figures(figures) => json!(figures),
        };
        let rows: Value =
            self.rows.iter().map(|row| row.iter().map(cell).collect::<Value>()).collect();
        json!({ "id": self.number, "title": self.title, "columns": self.headings, "rows": rows })
    }
}
