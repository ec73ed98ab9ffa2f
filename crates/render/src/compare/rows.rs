//! The rows that explain a comparison: kernels, calls, copies, regions and functions.

use latchprof_analysis::compare::{self, Amount, Change, Note, Side};

use super::{Pair, words};
use crate::document::{Block, Cell, Chart, Layout, Length, Row, Section, Table, Tone};
use crate::names::shorten;
use crate::units::count;

/// A row with less of the time does not widen the axis on which changes are drawn.
const MINOR_SHARE: f64 = 0.01;

pub(super) fn section<'a>(pair: &Pair<'a>, length: Length) -> Section<'a> {
    if pair.rows.is_empty() {
        return Section::empty();
    }
    let shown = &pair.rows[..length.rows().min(pair.rows.len())];
    let major = shown.iter().filter(|(_, change)| change.share >= MINOR_SHARE);
    let widest = major.filter_map(|(_, change)| Some(change.judgement.change?.ln_1p().abs()));
    let reach = (1.25 * widest.fold(0.0, f64::max)).clamp(0.15, 8_f64.ln());

    let [old, new] = pair.headings(usize::MAX);
    let rows = shown.iter().map(|&(compared, change)| row(pair, compared, change, reach));
    let table = Table::new("name", &[&old, &new, "change", "95% interval", "in all"], rows);
    let has_moved = |row: &Row| row.verdict.is_some_and(|badge| badge.tone != Tone::Neutral);
    let highlight = table.excerpt(&[2, 4], has_moved);
    let table = table.with_layout(Layout::Stacked).out_of(pair.rows.len());
    let title = format!(
        "Rows{}, by the time gained or lost in all{}: {}",
        pair.which(),
        words::on_basis(pair.comparison.basis),
        tally(pair)
    );
    let note = "A verdict is for the time of one call, or for all of a function's CPU time.";
    Section::new("Changes", [Block::Note(note.into()), Block::Table(table)])
        .titled(title)
        .with_highlight(Some(highlight))
}

/// Like `1 slower, 12 same`.
fn tally(pair: &Pair) -> String {
    let mut verdicts = Vec::from_iter(pair.rows.iter().map(|(_, change)| change.judgement.verdict));
    verdicts.sort();
    let counts = verdicts
        .chunk_by(|a, b| a == b)
        .map(|alike| format!("{} {}", count(alike.len() as u64), words::verdict(alike[0]).word));
    Vec::from_iter(counts).join(", ")
}

fn row<'a>(pair: &Pair<'a>, compared: &'a compare::Row, change: &Change, reach: f64) -> Row {
    let judgement = &change.judgement;
    let verdict = words::verdict(judgement.verdict);
    let each_ns = |amount: &Option<Amount>| amount.as_ref()?.each_ns;
    let mut cells =
        words::figures(judgement, [each_ns(&compared.baseline), each_ns(&change.amount)]);
    cells.push(Cell::known(change.added_ns, Cell::DurationChange));
    let drawn = Chart::Change {
        change: judgement.change,
        interval: judgement.interval,
        tone: verdict.tone,
        reach,
        noise_floor: pair.comparison.settings.noise_floor,
    };
    // Histograms are of the host's time, which such a row does not show.
    let is_by_gpu_time = change.notes.iter().any(|note| matches!(note, Note::ByGpuTime(_)));
    let names = pair.names(compared).filter(|_| !is_by_gpu_time);
    let histograms = names.and_then(|names| Side::histograms(compared.kind, names));
    Row {
        verdict: Some(verdict),
        prefix: Some(words::kind(compared.kind).into()),
        notes: words::notes(compared, change, pair.comparison.basis, |name| shorten(name, 58)),
        charts: vec![drawn, Chart::Durations(histograms.map(Vec::from).unwrap_or_default())],
        ..Row::named(&compared.name, cells)
    }
}
