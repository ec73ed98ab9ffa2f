//! What the user's own probes found.

use std::collections::BTreeMap;

use latchprof_analysis::{Measured, MeasuredProbe, Summary};

use crate::document::{Block, Cell, Length, Row, Section, Table};
use crate::names::shorten;
use crate::units::count;

const NAME_WIDTH: usize = 40;
const MOST_NAMED: usize = 3;

pub fn section(summary: &Summary, length: Length) -> Section<'_> {
    Section::new("Your probes", summary.measures.0.iter().flat_map(|probe| blocks(probe, length)))
}

/// A value of an `action`, in its unit.
pub fn cell(action: &str, value: f64) -> Cell {
    const MOST_EXACT: f64 = (1_u64 << 53) as f64;
    match action {
        _ if action == "time" || action.ends_with("(time)") => Cell::Duration(value),
        _ if value.fract() == 0.0 && value.abs() < MOST_EXACT => Cell::SignedCount(value as i64),
        _ => Cell::Number(value),
    }
}

/// What follows `by` in the probe.
fn keys(probe: &MeasuredProbe) -> &str {
    let actions = probe.text.rsplit(':').next().unwrap_or_default();
    actions.split_once(" by ").map_or("", |(_, keys)| keys.trim())
}

fn heading(probe: &MeasuredProbe, action: &str) -> String {
    if probe.is_partial(action) { format!("partial {action}") } else { action.into() }
}

fn blocks<'a>(probe: &MeasuredProbe, length: Length) -> Vec<Block<'a>> {
    let rows = probe.rows();
    let (histograms, totals): (Vec<_>, Vec<_>) =
        probe.actions.iter().map(String::as_str).partition(|action| action.starts_with("hist("));
    let mut blocks = vec![Block::Finding(probe.text.clone())];
    if !totals.is_empty() {
        let each = |action| {
            [heading(probe, action)].into_iter().chain((action == "time").then(|| "each".into()))
        };
        let headings = Vec::from_iter(totals.iter().copied().flat_map(each));
        let headings = Vec::from_iter(headings.iter().map(String::as_str));
        let row = |&(key, found): &(Option<&str>, &BTreeMap<String, Measured>)| {
            let cells = totals.iter().flat_map(|&action| {
                let found = found.get(action);
                let total = Cell::known(found, |found| cell(action, found.value));
                let mean = |found: &Measured| Cell::Duration(found.value / found.hits as f64);
                let mean =
                    (action == "time").then(|| Cell::known(found.filter(|it| it.hits > 0), mean));
                [total].into_iter().chain(mean)
            });
            Row::about(key.unwrap_or("in all"), cells)
        };
        let shown = rows.iter().take(length.rows()).map(row);
        blocks.push(Block::Table(Table::new(keys(probe), &headings, shown).out_of(rows.len())));
    }
    for action in histograms {
        let found =
            Vec::from_iter(rows.iter().filter_map(|(key, found)| Some((*key, found.get(action)?))));
        let most = length.panels();
        blocks.extend(found.iter().take(most).map(|(key, found)| histogram(action, *key, found)));
        blocks.extend(crate::document::left_out(most, found.len(), "more keys").map(Block::Note));
    }
    if rows.is_empty() && !probe.placed.is_empty() && !probe.is_partial("") {
        blocks.push(Block::Note("It was never hit, or its condition never held.".into()));
    }
    blocks.extend(notes(probe).into_iter().map(Block::Note));
    blocks
}

fn histogram<'a>(action: &str, key: Option<&str>, found: &Measured) -> Block<'a> {
    let row = |&(low, high, hits): &(f64, f64, u64)| {
        let is_one_value = high == low || high == low + 1.0 && action == "hist(lanes)";
        let [low, high] = [low, high].map(|bound| cell(action, bound));
        let range = if is_one_value { low.to_string() } else { format!("{low} to under {high}") };
        Row::about(range, [Cell::Share(hits, found.hits), Cell::Count(hits)])
    };
    let subject =
        key.map_or(action.into(), |key| format!("{action} for {}", shorten(key, NAME_WIDTH)));
    Block::Table(Table::new(&subject, &["share", "hits"], found.buckets.iter().map(row)))
}

fn some_of<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    let more = names.len().saturating_sub(MOST_NAMED);
    let named =
        Vec::from_iter(names.take(MOST_NAMED).map(|name| shorten(name, NAME_WIDTH))).join(", ");
    if more == 0 { named } else { format!("{named} and {} more", count(more as u64)) }
}

fn notes(probe: &MeasuredProbe) -> Vec<String> {
    let kind = if probe.is_in_kernels() { "kernel" } else { "function" };
    let mut notes = Vec::new();
    if probe.placed.len() > 1 && !keys(probe).contains(kind) {
        notes.push(format!(
            "This is the sum of {}; `by {kind}` keeps them apart.",
            some_of(probe.placed.keys())
        ));
    }
    if probe.is_in_kernels()
        && probe.actions.iter().any(|it| it == "time" || it.ends_with("(time)"))
    {
        notes.push(
            "Times are each wave's own, and waves run side by side. Reading the clock makes a wave \
            wait, so timing disturbs what it times: most of all between lines, in a short loop."
                .into(),
        );
    }
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    probe.refused.iter().for_each(|(name, reason)| by_reason.entry(reason).or_default().push(name));
    for (reason, names) in by_reason {
        notes.push(format!("Not in {}: {reason}.", some_of(names.into_iter())));
    }
    let busy = Vec::from_iter(probe.placed.iter().filter(|&(_, &unrecorded)| unrecorded > 0));
    if !busy.is_empty() {
        notes.push(format!(
            "Calls of {} that could not be recorded, as when they come too fast: {}. What is marked as partial, \
            and any histogram, lacks them.",
            some_of(busy.iter().map(|(name, _)| *name)),
            count(busy.iter().map(|(_, unrecorded)| **unrecorded).fold(0, u64::saturating_add))
        ));
    }
    for (name, hosts) in probe.inlined.iter().take(MOST_NAMED) {
        let name = shorten(name, NAME_WIDTH);
        notes.push(format!(
            "Copies of {name} are inlined into {}, and are not counted.",
            some_of(hosts.iter())
        ));
    }
    if let more @ 1.. = probe.inlined.len().saturating_sub(MOST_NAMED) {
        notes.push(format!("So are copies of {} more functions.", count(more as u64)));
    }
    notes
}
