//! What the probes that users write have found, summed over a run's processes.

use std::collections::{BTreeMap, BTreeSet};

use latchprof_notation::UserProbe;
use latchprof_run::tables::{INLINED, Measure, MeasureSite, PLACED};
use latchprof_run::{Error, Name, Names, Part, Table};
use serde::{Deserialize, Serialize};

/// What one action found for one key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measured {
    /// How many hits it rests on.
    pub hits: u64,
    /// Their number, sum, least or most.
    pub value: f64,
    /// For a histogram: each bucket's least value, that of the next, and its hits, in order.
    pub buckets: Vec<(f64, f64, u64)>,
}

impl Measured {
    fn add(&mut self, action: &str, other: Self) {
        self.value = match action.split('(').next() {
            _ if self.hits == 0 => other.value,
            Some("min") => self.value.min(other.value),
            Some("max") => self.value.max(other.value),
            _ => self.value + other.value,
        };
        self.hits = self.hits.saturating_add(other.hits);
        for (low, high, hits) in other.buckets {
            match self.buckets.binary_search_by(|(known, ..)| known.total_cmp(&low)) {
                Ok(place) => self.buckets[place].2 = self.buckets[place].2.saturating_add(hits),
                Err(place) => self.buckets.insert(place, (low, high, hits)),
            }
        }
    }
}

/// One probe's results.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MeasuredProbe {
    /// As it was written.
    pub text: String,
    /// In the order in which they first had a result.
    pub actions: Vec<String>,
    /// For each key, what each action found.
    rows: BTreeMap<Option<String>, BTreeMap<String, Measured>>,
    /// The functions or kernels that had it, each with its calls that gave no values.
    pub placed: BTreeMap<String, u64>,
    /// The functions or kernels that could not take it, each with the reason.
    pub refused: BTreeMap<String, String>,
    /// For each of its functions, those that have a copy inlined.
    pub inlined: BTreeMap<String, BTreeSet<String>>,
    /// Whether it was in kernels for only some turns.
    was_alternated: bool,
}

impl MeasuredProbe {
    fn add(&mut self, key: Option<String>, action: String, found: Measured) {
        self.add_action(&action);
        self.rows.entry(key).or_default().entry(action.clone()).or_default().add(&action, found);
    }

    fn add_action(&mut self, action: &String) {
        if !self.actions.contains(action) {
            self.actions.push(action.clone());
        }
    }

    /// Each key with what each action found, the largest result of the first action first.
    pub fn rows(&self) -> Vec<(Option<&str>, &BTreeMap<String, Measured>)> {
        let mut rows = Vec::from_iter(self.rows.iter().map(|(key, found)| (key.as_deref(), found)));
        let size = |found: &BTreeMap<String, Measured>| {
            self.actions.first().and_then(|first| found.get(first)).map_or(0.0, |it| it.value)
        };
        rows.sort_by(|a, b| size(b.1).total_cmp(&size(a.1)));
        rows
    }

    /// Whether the results of an `action` lack calls that were only counted, or launches that had no probes.
    pub fn is_partial(&self, action: &str) -> bool {
        let is_whole =
            || action == "count" && self.text.parse::<UserProbe>().is_ok_and(|it| it.counts_all());
        self.was_alternated || self.placed.values().any(|&unrecorded| unrecorded > 0) && !is_whole()
    }

    /// Whether it is in kernels, and not in CPU functions.
    pub fn is_in_kernels(&self) -> bool {
        self.text.trim_start().to_lowercase().starts_with("kernel")
    }
}

/// A run's probes, in the order in which they were given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measures(pub Vec<MeasuredProbe>);

impl Measures {
    fn probe(&mut self, text: &str) -> &mut MeasuredProbe {
        let place = self.0.iter().position(|probe| probe.text == text).unwrap_or_else(|| {
            self.0.push(MeasuredProbe { text: text.into(), ..MeasuredProbe::default() });
            self.0.len() - 1
        });
        &mut self.0[place]
    }

    pub(crate) fn add(&mut self, part: &Part) -> Result<(), Error> {
        let text = |name: Option<Name>, names: &Names| name.map(|name| names[name].to_owned());
        part.scan(Table::MeasureSites, &mut Names::default(), |row: MeasureSite, names| {
            let (probe, name) = (self.probe(&names[row.probe]), names[row.name].to_owned());
            probe.was_alternated |= probe.is_in_kernels() && part.has(Table::AlternatingKernels);
            let reason = text(row.reason, names).unwrap_or_default();
            match &names[row.state] {
                PLACED => {
                    let unrecorded = probe.placed.entry(name).or_default();
                    *unrecorded =
                        unrecorded.saturating_add(row.unrecorded.unwrap_or(0).max(0) as u64);
                }
                INLINED => _ = probe.inlined.entry(reason).or_default().insert(name),
                _ => _ = probe.refused.insert(name, reason),
            }
        })?;
        part.scan(Table::Measures, &mut Names::default(), |row: Measure, names| {
            let hits = row.hits.max(0) as u64;
            let buckets =
                Vec::from_iter(row.low.zip(row.high).map(|(low, high)| (low, high, hits)));
            let found = Measured { hits, value: row.value, buckets };
            self.probe(&names[row.probe]).add(
                text(row.key, names),
                names[row.action].into(),
                found,
            );
        })
    }

    pub(crate) fn merge(&mut self, other: Self) {
        for MeasuredProbe { text, actions, rows, placed, refused, inlined, was_alternated } in
            other.0
        {
            let probe = self.probe(&text);
            actions.iter().for_each(|action| probe.add_action(action));
            for (key, found) in rows {
                found.into_iter().for_each(|(action, found)| probe.add(key.clone(), action, found));
            }
            for (name, more) in placed {
                let unrecorded = probe.placed.entry(name).or_default();
                *unrecorded = unrecorded.saturating_add(more);
            }
            probe.refused.extend(refused);
            probe.was_alternated |= was_alternated;
            for (name, hosts) in inlined {
                probe.inlined.entry(name).or_default().extend(hosts);
            }
        }
    }
}
