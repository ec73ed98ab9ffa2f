//! A document as GitHub's Markdown, for a pull request's comment.

use crate::document::{Block, Document, Row, Subject, Table, Tone};
use crate::names::{printable, shorten};

const NAME_WIDTH: usize = 90;

impl Document<'_> {
    /// The document as Markdown.
    pub fn to_markdown(&self) -> String {
        let mut paragraphs = Vec::from_iter(self.command.as_deref().map(code));
        for section in self.sections.iter().filter(|section| section.has_words()) {
            paragraphs.extend(section.title.as_ref().map(|title| format!("### {}", prose(title))));
            add_blocks(&mut paragraphs, &section.blocks);
        }
        paragraphs.join("\n\n") + "\n"
    }
}

fn add_blocks(paragraphs: &mut Vec<String>, blocks: &[Block]) {
    for block in blocks {
        match block {
            Block::Finding(text) => paragraphs.push(format!("**{}**", prose(text))),
            Block::Paragraph(text) | Block::Note(text) => paragraphs.push(prose(text)),
            Block::Warning(text) => paragraphs.push(format!("> Warning: {}", prose(text))),
            Block::List(items) => {
                let items = items.iter().map(|item| format!("- {}", prose(item)));
                paragraphs.push(Vec::from_iter(items).join("\n"));
            }
            Block::Heading(text) => paragraphs.push(format!("##### {}", prose(text))),
            Block::Table(content) => {
                paragraphs.push(table(content));
                paragraphs.extend(content.left_out.as_deref().map(prose));
            }
            Block::Card(card) => {
                paragraphs.push(format!("**{}**", prose(&card.finding)));
                add_blocks(paragraphs, &card.blocks);
            }
            Block::Panel(panel) => {
                let about = panel.about.as_ref().map(|about| format!(" ({})", prose(about)));
                paragraphs.push(format!("#### {}{}", name(&panel.name), about.unwrap_or_default()));
                add_blocks(paragraphs, &panel.blocks);
            }
            Block::Picture(_) => {}
        }
    }
}

fn table(table: &Table) -> String {
    let mut headings = Vec::from_iter(table.has_groups().then(|| "in".into()));
    headings.extend(table.has_verdicts().then(|| "verdict".into()));
    headings.push(prose(&table.subject));
    let mut rule = vec!["---".to_owned(); headings.len()];
    headings.extend(table.headings.iter().map(|heading| prose(heading)));
    rule.resize(headings.len(), "--:".into());

    let columns = headings.len();
    let mut lines = vec![headings, rule];
    let mut group = &None;
    for row in &table.rows {
        let starts_group = std::mem::replace(&mut group, &row.group) != &row.group;
        let label =
            |(_, label): &(usize, String)| if starts_group { prose(label) } else { String::new() };
        let mut cells = Vec::from_iter(row.group.as_ref().map(label));
        cells.extend(row.verdict.map(|badge| match badge.tone {
            Tone::Bad | Tone::Good => format!("**{}**", badge.word),
            Tone::Changed | Tone::Neutral => badge.word.into(),
        }));
        cells.push(subject(row));
        cells.extend(row.cells.iter().map(|cell| prose(&cell.to_string())));
        cells.resize(columns, String::new());
        lines.push(cells);
    }
    Vec::from_iter(lines.iter().map(|cells| format!("| {} |", cells.join(" | ")))).join("\n")
}

fn subject(row: &Row) -> String {
    let mut text = row.indentation("&emsp;");
    text.extend(row.prefix.iter().map(|prefix| prose(prefix) + " "));
    text += &match &row.subject {
        Subject::Name(text) => name(text),
        Subject::Words(text) => prose(text),
    };
    text.extend(row.aside.iter().map(|aside| format!(" {}", prose(aside))));
    text.extend(row.notes.iter().map(|note| format!("<br>{}", prose(note))));
    text
}

/// Escapes what Markdown, or GitHub's mentions and references, would act on.
fn prose(text: &str) -> String {
    let escaped = |letter: char| match letter {
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' | '!' => format!("\\{letter}"),
        '<' | '>' | '&' | '@' => format!("&#{};", letter as u32),
        _ => letter.into(),
    };
    printable(text).chars().map(escaped).collect()
}

/// A name from a program, as code that cannot end its table's cell.
fn name(name: &str) -> String {
    code(&shorten(name, NAME_WIDTH).replace('|', "\\|"))
}

/// Code between more backticks than it has in a row itself.
fn code(text: &str) -> String {
    let longest_run = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let padding = if longest_run > 0 || text.is_empty() { " " } else { "" };
    format!("{fence}{padding}{}{padding}{fence}", printable(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_end_its_cell_or_its_code() {
        assert_eq!(name("a|b`c\n"), "`` a\\|b`c\\n ``");
        assert_eq!(prose("<img> @all [x](y)"), "&#60;img&#62; &#64;all \\[x\\](y)");
    }
}
