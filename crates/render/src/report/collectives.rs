//! The places that communicate, who kept them waiting, and the traffic between ranks.

use latchprof_analysis::{CollectiveUse, Doubt, LateRank, Role, Summary, Traffic};
use latchprof_text::file_name;

use super::{causes, doubts};
use crate::document::{Block, Cell, Length, Row, Section, Table, left_out};
use crate::names::{shorten, without_middle};
use crate::units::percent;

/// A place with less than this share of the time in communication gives way in a brief report.
const MIN_SHARE: f64 = 0.001;
/// Unmatched time has a column from this share of the time that is shown.
const MIN_UNSURE_SHARE: f64 = 0.02;
/// Ranks that have no core for this share of their time say little about the network's speed.
const MIN_NO_CORE_SHARE: f64 = 0.1;
/// Late ranks are named at a place whose waits last for this share of the run.
const MIN_GAIN_SHARE: f64 = 0.01;
/// A rank is named if it caused this share of a place's wait.
const MIN_CAUSED_SHARE: f64 = 0.1;
const MAX_NAMED_RANKS: usize = 4;

/// Like `MPI_Allreduce at solver.c:41`, in about `width` columns.
pub fn place(row: &CollectiveUse, width: usize) -> String {
    const MIN_WIDTH: usize = 14;
    let room = width.saturating_sub(row.name.len() + " at ".len()).max(MIN_WIDTH);
    let name = shorten(&row.name, width);
    match (&row.source, &row.function) {
        (Some(source), _) => format!("{name} at {}", without_middle(file_name(source), room)),
        (None, Some(function)) => format!("{name} in {}", shorten(function, room)),
        (None, None) => name,
    }
}

fn figures(row: &CollectiveUse, shows_unmatched: bool, length: Length) -> Row {
    let estimate = |ns: Option<u64>| match Cell::nanoseconds(ns) {
        cell if row.is_sampled && ns > Some(0) => Cell::Marked("~", cell.into(), ""),
        cell => cell,
    };
    let unmatched = shows_unmatched.then(|| estimate(Some(row.unmatched_ns())));
    let times = [estimate(row.wait_ns), estimate(row.transfer_ns)].into_iter().chain(unmatched);
    let amounts = [
        Cell::Count(row.calls),
        Cell::known(row.bytes, |bytes| Cell::Bytes(bytes as f64)),
        Cell::known(row.bytes_per_second, Cell::BytesPerSecond),
    ];
    let width = if matches!(length, Length::Long) { 120 } else { 32 };
    Row::about(place(row, width), times.chain(amounts))
}

/// Who kept the others waiting at one place, if that matters in a run of `wall_ns`.
fn blame(row: &CollectiveUse, wall_ns: u64) -> Option<String> {
    let (wait_ns, gain_ns) = row.wait_ns.zip(row.gain_ns)?;
    if gain_ns == 0 || (gain_ns as f64) < MIN_GAIN_SHARE * wall_ns as f64 {
        return None;
    }
    let matters =
        |late: &&LateRank| late.caused_wait_ns as f64 >= MIN_CAUSED_SHARE * wait_ns as f64;
    let words = |late: &LateRank| {
        let doing = late.cause().map(|cause| format!(", {}", causes::of_excess(cause)));
        let share = percent(late.caused_wait_ns, wait_ns);
        format!("rank {} ({share}{})", late.rank, doing.unwrap_or_default())
    };
    let named = Vec::from_iter(row.late.iter().filter(matters).take(MAX_NAMED_RANKS).map(words));
    let who = if named.is_empty() { "many ranks in turn".into() } else { named.join(", ") };
    Some(format!("{} waits for {who}", place(row, 60)))
}

fn notes(summary: &Summary, shown: &[CollectiveUse], is_unsure: bool) -> Vec<Block<'static>> {
    let mut notes = Vec::new();
    if is_unsure {
        let text =
            "Unsure time is of calls that could not be matched, and nobody is blamed for it.";
        notes.push(Block::Note(text.into()));
    }
    let on_host = shown.iter().any(|row| !row.is_on_gpu && row.transfer_ns.is_some());
    if let Some(main) = summary.wall_time.times.get(&Role::Main).filter(|_| on_host)
        && main.core_ns as f64 > MIN_NO_CORE_SHARE * main.total_ns as f64
    {
        notes.push(Block::Note(format!(
            "The ranks had no core for {} of their time, which slows transfers too.",
            percent(main.core_ns, main.total_ns)
        )));
    }
    if shown.iter().any(|row| row.is_sampled && row.wait_ns.is_some()) {
        notes.push(Block::Note("~ is scaled up from a sample of the calls.".into()));
    }
    notes
}

/// The first few of `all` that have [`MIN_SHARE`] of their sum. They are in order of `amount`.
fn leading<T>(all: &[T], length: Length, rows: usize, amount: impl Fn(&T) -> u64) -> &[T] {
    let sum: f64 = all.iter().map(|row| amount(row) as f64).sum();
    let least = if matches!(length, Length::Brief) { MIN_SHARE * sum } else { 0.0 };
    &all[..all.partition_point(|row| amount(row) as f64 >= least).min(rows)]
}

pub fn section(summary: &Summary, length: Length) -> Section<'_> {
    let all = &summary.collectives;
    let shown = leading(all, length, length.rows(), |row| row.total_ns);
    let sum = |ns: fn(&CollectiveUse) -> u64| shown.iter().map(|row| ns(row) as f64).sum::<f64>();
    let is_unsure = sum(CollectiveUse::unmatched_ns) > MIN_UNSURE_SHARE * sum(|row| row.total_ns);
    let mut headings = vec!["waiting", "transfer", "unsure", "calls", "bytes", "bandwidth"];
    headings.retain(|&heading| is_unsure || heading != "unsure");
    let rows = shown.iter().map(|row| figures(row, is_unsure, length));
    let table = Table::new("place", &headings, rows).out_of(all.len());
    let blamed = shown.iter().filter_map(|row| blame(row, summary.wall_ns.unwrap_or(0)));
    let blamed = Block::List(blamed.take(length.panels()).collect());
    let taint = all.iter().filter_map(|row| row.doubt).find(|&it| it != Doubt::UnmatchedWaits);
    Section::new(
        "Communication",
        [Block::Table(table), blamed].into_iter().chain(notes(summary, shown, is_unsure)),
    )
    .titled(format!("Collectives and messages, summed over ranks{}", doubts::mark(taint)))
}

pub fn traffic(summary: &Summary, length: Length) -> Section<'_> {
    let all = &summary.traffic;
    let total = all.iter().map(|pair| pair.bytes).fold(0, u64::saturating_add);
    let row = |pair: &Traffic| {
        let bytes = Cell::Bytes(pair.bytes as f64);
        let cells = [Cell::Share(pair.bytes, total), bytes, Cell::Count(pair.messages)];
        Row::about(format!("{} to {}", pair.from, pair.to), cells)
    };
    let shown = leading(all, length, length.choose(6, 500), |pair| pair.bytes);
    let table = Table {
        left_out: left_out(shown.len(), all.len(), "more pairs"),
        ..Table::new("ranks", &["share", "bytes", "messages"], shown.iter().map(row))
    };
    Section::new("Communication", [Block::Table(table)])
        .titled(format!("Messages between ranks{}", doubts::of_totals(summary)))
}
