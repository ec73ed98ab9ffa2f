//! Which metrics are evaluated, and which are shown where.

use latchprof_metrics::{Arch, Catalogue, Entry, Listing, Metric, Place, Source};
use rustc_hash::FxHashMap;

use super::columns::Columns;
use super::{Machine, MetricsError, Request};

/// With more counters than this, they are shown only when asked for.
const FEW_COUNTERS: usize = 100;

/// A metric at one of the places where it is shown.
#[derive(Clone, Debug)]
pub struct Line {
    /// With its channel's number, if it has one.
    pub id: String,
    /// In rocprof-compute's tables.
    pub place: Option<Place>,
    /// Of the L2 cache.
    pub channel: Option<usize>,
    /// Whether an earlier line has the same metric.
    pub is_repeated: bool,
    pub(super) instance: usize,
}

/// A metric, for one channel if it has them.
#[derive(Clone, Debug)]
pub struct Instance {
    metric: usize,
    pub channel: usize,
    pub is_shown: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    metrics: Vec<Metric>,
    pub instances: Vec<Instance>,
    pub lines: Vec<Line>,
    by_id: FxHashMap<String, usize>,
}

/// Like `counter`, `counter.SQ_WAVES` or `SQ_WAVES`.
fn names_counters(word: &str, recorded: &Columns) -> bool {
    let is_named = |counter: &str| {
        [counter, counter.split('[').next().unwrap_or(counter)]
            .iter()
            .any(|alias| alias.eq_ignore_ascii_case(word))
    };
    word.starts_with("counter") || recorded.counters().any(is_named)
}

fn listing(
    request: &Request,
    machine: &Machine,
    recorded: &Columns,
    warnings: &mut Vec<String>,
) -> Result<Listing, MetricsError> {
    if let Some(arch) = machine.arch {
        let built_in = || Catalogue::built_in().into();
        return Ok(request.catalogue.clone().unwrap_or_else(built_in).on(arch));
    }
    let known = Arch::ALL.map(Arch::name).join(", ");
    let reason = match &machine.name {
        Some(name) => format!("there are no metrics for {name}, only for {known}"),
        None => format!(
            "the input does not say which GPU it is from. Put its sysinfo.csv or agent_info.csv \
            beside it, or give --machine arch=NAME with one of {known}"
        ),
    };
    if !request.selection.0.iter().all(|word| names_counters(word, recorded)) {
        return Err(MetricsError::UnknownGpu(reason));
    }
    warnings.push(format!("Counters are shown as they were recorded: {reason}."));
    Ok(Listing::default())
}

impl Plan {
    pub fn new(
        request: &Request,
        machine: &Machine,
        recorded: &Columns,
        warnings: &mut Vec<String>,
    ) -> Result<Self, MetricsError> {
        let (mut listing, selection) =
            (listing(request, machine, recorded, warnings)?, &request.selection);
        let are_wanted = selection.0.iter().any(|word| names_counters(word, recorded));
        if are_wanted || machine.arch.is_none() || recorded.counters().count() <= FEW_COUNTERS {
            for counter in recorded.counters() {
                listing.entries.push(Entry { metric: listing.metrics.len(), place: None });
                listing.metrics.push(Metric::of_counter(counter));
            }
        }
        if let Some(arch) = machine.arch.filter(|_| !request.is_checked) {
            selection.check(arch, &listing).map_err(|error| match error.counter(arch) {
                Some(counter) => MetricsError::NotCounted(counter.into()),
                None => error.into(),
            })?;
        }
        let Listing { mut metrics, entries } = listing;
        metrics.iter_mut().for_each(|metric| request.normalisation.apply(metric));

        let (mut instances, mut lines, mut by_id) = (Vec::new(), Vec::new(), FxHashMap::default());
        let channels = recorded.channels().max(1);
        let is_of_channels = |entry: &Entry| metrics[entry.metric].is_per_channel();
        let in_one_row = |a: &Entry, b: &Entry| {
            is_of_channels(a) && b.place.as_ref().is_some_and(|place| place.column > 0)
        };
        for row in entries.chunk_by(in_one_row) {
            let count = if is_of_channels(&row[0]) { channels } else { 1 };
            for (number, entry) in
                (0..count).flat_map(|number| row.iter().map(move |entry| (number, entry)))
            {
                let (metric, channel) =
                    (&metrics[entry.metric], is_of_channels(entry).then_some(number));
                let id = metric.id.replace("[i]", &format!("[{number}]"));
                let place = entry
                    .place
                    .clone()
                    .map(|place| Place { row: channel.unwrap_or(place.row), ..place });
                let instance = *by_id.entry(id.clone()).or_insert_with(|| {
                    instances.push(Instance {
                        metric: entry.metric,
                        channel: number,
                        is_shown: false,
                    });
                    instances.len() - 1
                });
                if selection.keeps(metric, &id, place.as_ref()) {
                    let is_repeated = std::mem::replace(&mut instances[instance].is_shown, true);
                    lines.push(Line { id, place, channel, is_repeated, instance });
                }
            }
        }
        Ok(Self { metrics, instances, lines, by_id })
    }

    pub fn metric(&self, instance: usize) -> &Metric {
        &self.metrics[self.instances[instance].metric]
    }

    pub fn find(&self, id: &str) -> Option<usize> {
        self.by_id.get(id).copied()
    }

    /// Makes `columns` ready for every metric to look its inputs up.
    pub fn prepare(&self, columns: &mut Columns) {
        let mut inputs: Vec<_> = self.metrics.iter().flat_map(Metric::inputs).collect();
        inputs.sort_unstable();
        inputs.dedup();
        inputs.into_iter().for_each(|input| columns.prepare(input));
    }

    pub fn lacks(
        &self,
        instance: usize,
        means: &Columns,
        row: usize,
        machine: &Machine,
    ) -> Vec<String> {
        let channel = self.instances[instance].channel;
        let inputs = self.metric(instance).value.iter().flat_map(|formula| formula.inputs());
        let lacking = inputs.filter(|input| match means.find(input, channel, machine) {
            Some(Source::Column(place)) => means.values(place).get(row).is_nan(),
            source => source.is_none(),
        });
        let name = |input: String| {
            input.split('@').next().unwrap_or_default().replace("[i]", &format!("[{channel}]"))
        };
        lacking.map(|input| name(input.to_string())).collect()
    }
}
