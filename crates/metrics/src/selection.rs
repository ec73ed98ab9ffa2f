//! Choosing metrics by rocprof-compute's numbers, or by our ids.

use rustc_hash::FxHashMap;

use crate::{Arch, Entry, Input, Listing, Metric, Place};

/// Blocks that are not tables of its metrics.
const OTHER_BLOCKS: [(&str, &str); 3] =
    [("0", "Top Stats"), ("1", "System Info"), ("4", "Roofline")];

/// A word that selects nothing.
#[derive(Debug, thiserror::Error)]
#[error("{arch} has no block, table or metric {word}.\n{known}")]
pub struct UnknownBlock {
    arch: &'static str,
    word: String,
    known: String,
}

impl UnknownBlock {
    /// The word, if it is the name of one of `arch`'s counters.
    pub fn counter(&self, arch: Arch) -> Option<&str> {
        crate::events::Collected::named(arch, &self.word).map(|_| &*self.word)
    }
}

/// Words like `2`, `17.2`, `2.1.14`, `l2`, `l2.hit_rate` and `all`. None selects everything.
#[derive(Clone, Debug, Default)]
pub struct Selection(pub Vec<String>);

/// A metric, with rocprof-compute's numbers for it.
#[derive(Debug)]
#[expect(missing_docs)]
pub struct Listed<'a> {
    pub metric: &'a Metric,
    pub numbers: Vec<String>,
}

impl Listed<'_> {
    /// Those that have to be collected for it.
    pub fn counters(&self) -> Vec<String> {
        let inputs = self.metric.inputs().filter(|input| matches!(input, Input::Counter(_)));
        let mut counters: Vec<_> = inputs.map(Input::to_string).collect();
        counters.sort();
        counters.dedup();
        counters
    }
}

fn is_within(name: &str, word: &str) -> bool {
    name.split_at_checked(word.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(word) && (rest.is_empty() || rest.starts_with(['.', '[']))
    })
}

fn selects(word: &str, metric: &Metric, place: Option<&Place>) -> bool {
    let word = word.to_ascii_lowercase();
    // A rounded copy is left out unless it is asked for by its number or its whole id.
    let is_named = if metric.is_rounded { metric.id == word } else { is_within(&metric.id, &word) };
    word == "all"
        || is_named
        || metric.id.strip_prefix("counter.").is_some_and(|counter| is_within(counter, &word))
        || is_within(&word, "4") && is_within(&metric.id, "roofline")
        || place.is_some_and(|place| is_within(&place.number(), &word))
}

impl Selection {
    /// Whether the user named any.
    pub fn is_given(&self) -> bool {
        !self.0.is_empty()
    }

    /// Whether the user asked for this block, which is not a table of metrics.
    pub fn names(&self, block: &str) -> bool {
        self.0.iter().any(|word| is_within(word, block) || word.eq_ignore_ascii_case("all"))
    }

    /// Whether it takes in this metric at this place. For one of each channel, `id` and `place`
    /// have the channel's number.
    pub fn keeps(&self, metric: &Metric, id: &str, place: Option<&Place>) -> bool {
        !self.is_given() || self.0.iter().any(|word| word == id || selects(word, metric, place))
    }

    /// The metrics that it takes in, each once. A rounded copy is listed as its original.
    pub fn list<'a>(&self, listing: &'a Listing) -> Vec<Listed<'a>> {
        let (mut all, mut places) = (Vec::<(Listed, bool)>::new(), FxHashMap::default());
        for entry in &listing.entries {
            let metric = &listing.metrics[entry.metric];
            let place = *places.entry(metric.id.trim_end_matches(".rounded")).or_insert(all.len());
            all.extend(
                (place == all.len()).then(|| (Listed { metric, numbers: Vec::new() }, false)),
            );
            let (listed, is_kept) = &mut all[place];
            listed.metric = if metric.is_rounded { listed.metric } else { metric };
            let number = |place: &Place| {
                if metric.is_per_channel() {
                    format!("{}.*", place.table.number)
                } else {
                    place.number()
                }
            };
            listed.numbers.extend(entry.place.as_ref().map(number));
            *is_kept |= !self.is_given() || self.0.iter().any(|word| is_in(word, listing, entry));
        }
        all.into_iter().filter_map(|(listed, is_kept)| is_kept.then_some(listed)).collect()
    }

    /// Refuses a word that selects nothing.
    pub fn check(&self, arch: Arch, listing: &Listing) -> Result<(), UnknownBlock> {
        let is_known = |word: &&String| {
            OTHER_BLOCKS.iter().any(|(number, _)| word.split('.').next() == Some(number))
                || *word == "counter"
                || listing.entries.iter().any(|entry| is_in(word, listing, entry))
        };
        match self.0.iter().find(|word| !is_known(word)) {
            Some(word) => {
                Err(UnknownBlock { arch: arch.name(), word: word.clone(), known: known(listing) })
            }
            None => Ok(()),
        }
    }
}

fn is_in(word: &str, listing: &Listing, entry: &Entry) -> bool {
    let metric = &listing.metrics[entry.metric];
    let is_number = |text: &str| text.parse::<usize>().is_ok();
    let without_channel = match word.strip_suffix(']') {
        Some(open) => open.rsplit_once('['),
        None => word.rsplit_once('.').filter(|(table, _)| table.contains('.')),
    };
    let without_channel =
        without_channel.filter(|(_, channel)| metric.is_per_channel() && is_number(channel));
    selects(without_channel.map_or(word, |(stem, _)| stem), metric, entry.place.as_ref())
}

fn known(listing: &Listing) -> String {
    let tables = listing.entries.iter().filter_map(|entry| Some(&entry.place.as_ref()?.table));
    let blocks =
        tables.filter_map(|table| Some((table.number.split_once('.')?.0, table.block_title)));
    let mut blocks: Vec<_> = blocks.chain(OTHER_BLOCKS).collect();
    blocks.sort_by_key(|&(number, _)| (number.len(), number));
    blocks.dedup();
    let mut groups: Vec<_> =
        listing.metrics.iter().filter_map(|metric| metric.id.split('.').next()).collect();
    groups.push("counter");
    groups.sort_unstable();
    groups.dedup();
    let blocks: String =
        blocks.iter().map(|(number, title)| format!("{number:>2} {title}\n")).collect();
    format!(
        "{blocks}Or give all, a group ({}), or a number or id from `latchprof list metrics`.",
        groups.join(", ")
    )
}
