//! The calls and kernels that never ended.

use latchprof_analysis::{Summary, Unfinished, UnfinishedKind, Whereabouts};

use super::waits::{awaited, code};
use crate::document::{Block, Cell, Length, Row, Section, Table};
use crate::names::shorten;
use crate::phrases::{capitalised, ranks};
use crate::units::{count, duration};

const NAME_WIDTH: usize = 48;
const MAX_SENTENCES: usize = 3;

/// Those of one name, longest first.
fn grouped<'a>(rows: impl Iterator<Item = &'a Unfinished>) -> Vec<Vec<&'a Unfinished>> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| (row.kind, &row.name));
    let groups = rows.chunk_by(|a, b| (a.kind, &a.name) == (b.kind, &b.name));
    let mut groups = Vec::from_iter(groups.map(<[_]>::to_vec));
    groups.sort_by_key(|group| (group[0].kind, std::cmp::Reverse(group[0].duration_ns)));
    groups
}

fn ranks_of(group: &[&Unfinished]) -> Vec<u32> {
    let mut numbers = Vec::from_iter(group.iter().filter_map(|row| row.rank));
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}

/// Whether the report opens with an unfinished call or kernel in which the job may be stuck.
pub fn dominates(summary: &Summary) -> bool {
    summary.wall_time.unfinished.iter().any(Unfinished::dominates)
}

/// Whether that is a kernel, so that the GPU's idle time before it is beside the point.
pub fn kernel_dominates(summary: &Summary) -> bool {
    let mut rows = summary.wall_time.unfinished.iter();
    rows.any(|row| row.kind != UnfinishedKind::Call && row.dominates())
}

/// For the report's opening: those that dominate the recording, and what a crash cut short.
pub fn findings(summary: &Summary) -> Vec<String> {
    let wall = &summary.wall_time;
    let is_notable =
        |row: &&Unfinished| row.dominates() || row.kind == UnfinishedKind::KernelInFlight;
    let groups = grouped(wall.unfinished.iter().filter(is_notable));
    let (in_flight, lasting): (Vec<_>, Vec<_>) =
        groups.iter().partition(|group| group[0].kind == UnfinishedKind::KernelInFlight);
    let mut sentences = Vec::from_iter(kernels_in_flight(&in_flight));
    sentences.extend(lasting.iter().take(MAX_SENTENCES).map(|group| still_open(group)));
    let most_ranks = lasting.iter().max_by_key(|group| ranks_of(group).len());
    let outside = most_ranks.map(|group| wall.ranks_outside(&group[0].name)).unwrap_or_default();
    let mut outside = Vec::from_iter(outside);
    outside.sort_by_key(|(_, numbers)| numbers.len());
    sentences
        .extend(outside.iter().take(MAX_SENTENCES).map(|(at, numbers)| elsewhere(at, numbers)));
    sentences
}

fn kernels_in_flight(groups: &[&Vec<&Unfinished>]) -> Option<String> {
    let named = groups.iter().take(MAX_SENTENCES).map(|group| {
        let (name, age) =
            (shorten(&group[0].name, NAME_WIDTH), duration(group[0].duration_ns as f64));
        let numbers = ranks_of(group);
        let whose =
            if numbers.is_empty() { String::new() } else { format!(" by {}", ranks(&numbers)) };
        format!("{name}, launched{whose} {age} before")
    });
    let mut named = Vec::from_iter(named);
    if groups.len() > named.len() {
        named.push(format!("{} more", count((groups.len() - named.len()) as u64)));
    }
    (!named.is_empty()).then(|| format!("In flight at the end: {}", named.join("; ")))
}

fn still_open(group: &[&Unfinished]) -> String {
    let (longest, numbers) = (group[0], ranks_of(group));
    let name = shorten(&longest.name, NAME_WIDTH);
    let shortest_ns = group.iter().map(|row| row.duration_ns).min().unwrap_or(0);
    let time = match duration(shortest_ns as f64) {
        time if shortest_ns >= longest.process_ns / 20 * 19 => format!("for all {time} recorded"),
        time => format!("for the last {time}"),
    };
    if longest.kind == UnfinishedKind::Kernel {
        let whose =
            if numbers.is_empty() { String::new() } else { format!(" of {}", ranks(&numbers)) };
        return format!("The kernel {name}{whose} never ended: it was running {time}");
    }
    let is_one_line = group.iter().all(|row| row.caller == longest.caller);
    let caller = longest.caller.as_ref().filter(|_| is_one_line);
    let caller = caller.map(|place| format!(", from {},", code(place, 32))).unwrap_or_default();
    let who = match (numbers.len(), group.len()) {
        (0, 1) => "a thread was".into(),
        (0, threads) => format!("{} threads were", count(threads as u64)),
        (1, _) => format!("{} was", ranks(&numbers)),
        _ => format!("{} were", ranks(&numbers)),
    };
    format!("{name} never returned: {who} in it{caller} {time}")
}

fn elsewhere(at: &Whereabouts, numbers: &[u32]) -> String {
    let (verb, place) = (if numbers.len() == 1 { "was" } else { "were" }, code(&at.code, 32));
    let doing = match at.reason {
        Some(reason) => format!("in {place}, {}", awaited(reason)),
        None => format!("running {place}"),
    };
    capitalised(&format!("{} {verb} {doing}", ranks(numbers)))
}

/// The table of them all.
pub fn section(summary: &Summary, length: Length) -> Section<'_> {
    let groups = grouped(summary.wall_time.unfinished.iter());
    let row = |group: &Vec<&Unfinished>| {
        let kind = match group[0].kind {
            UnfinishedKind::Kernel => "kernel",
            UnfinishedKind::KernelInFlight => "launch",
            UnfinishedKind::Call => "call",
        };
        let longest = Cell::nanoseconds(group[0].duration_ns);
        let numbers = Some(ranks_of(group)).filter(|numbers| !numbers.is_empty());
        Row::named(&group[0].name, [longest, Cell::Count(group.len() as u64), Cell::words(kind)])
            .with_aside(numbers.map(|numbers| ranks(&numbers)))
    };
    let rows = groups.iter().take(length.rows()).map(row);
    let table = Table::new("name", &["longest", "count", "kind"], rows).out_of(groups.len());
    Section::new("Waits", [Block::Table(table)]).titled("Not finished when the recording ended")
}
