//! Finding a formula's inputs among what was recorded.

use std::borrow::Cow;

use latchprof_metrics::{Channel, Counter, Input, LAUNCH_VALUES, Source};
use latchprof_run::counter_matrix::{CounterMatrix, Counts, Dispatch, Launch};
use rustc_hash::FxHashMap;

use super::Machine;

/// One spelling for a counter, whichever GPU and tool recorded it. A launch's values have small
/// letters, so cannot clash.
fn key(counter: &str) -> String {
    counter.to_ascii_uppercase().replace("TCC_EA0_", "TCC_EA_")
}

/// What formulas know of a dispatch besides its counters, in the order of [`LAUNCH_VALUES`].
fn launch_values(dispatch: &Dispatch) -> [f64; LAUNCH_VALUES.len()] {
    let Launch { grid, workgroup, lds_bytes, scratch_bytes, vgprs, agprs, sgprs } = dispatch.launch;
    [dispatch.duration_ns, grid, workgroup, lds_bytes, scratch_bytes, vgprs, agprs, sgprs]
}

/// Named columns, with a row for each dispatch or for each kernel.
#[derive(Clone, Debug, Default)]
pub struct Columns<'a> {
    /// Each one's key, its name as recorded, and its values.
    pub all: Vec<(String, String, Cow<'a, Counts>)>,
    places: FxHashMap<String, usize>,
    rows: usize,
}

impl<'a> Columns<'a> {
    pub fn new(rows: usize) -> Self {
        Self { rows, ..Default::default() }
    }

    pub fn of(matrix: &'a CounterMatrix) -> Self {
        let mut columns = Self::new(matrix.dispatches.len());
        for (place, name) in LAUNCH_VALUES.into_iter().enumerate() {
            let values = matrix.dispatches.iter().map(|dispatch| launch_values(dispatch)[place]);
            columns.add(name.into(), name, Cow::Owned(values.collect()));
        }
        for (name, counts) in matrix.counters.texts().zip(&matrix.columns) {
            columns.add(key(name), name, Cow::Borrowed(counts));
        }
        columns
    }

    pub fn add(&mut self, key: String, name: &str, values: Cow<'a, Counts>) -> usize {
        *self.places.entry(key.clone()).or_insert_with(|| {
            self.all.push((key, name.into(), values));
            self.all.len() - 1
        })
    }

    pub fn values(&self, place: usize) -> &Counts {
        &self.all[place].2
    }

    /// Those that were recorded, by their names there.
    pub fn counters(&self) -> impl Iterator<Item = &str> {
        let is_recorded = |key: &str| !LAUNCH_VALUES.contains(&key) && !key.contains(['*', '@']);
        self.all.iter().filter(move |(key, ..)| is_recorded(key)).map(|(_, name, _)| &**name)
    }

    /// One more than the highest L2 channel that was recorded.
    pub fn channels(&self) -> usize {
        let number = |key: &str| key.strip_suffix(']')?.rsplit_once('[')?.1.parse::<u8>().ok();
        self.all
            .iter()
            .filter_map(|(key, ..)| number(key))
            .max()
            .map_or(0, |last| usize::from(last) + 1)
    }

    pub fn counter(&self, name: &str) -> Option<usize> {
        let key = key(name);
        // rocprofv3 adds up a counter's instances by itself.
        let summed = || self.places.get(key.strip_suffix("_SUM")?);
        self.places.get(&key).or_else(summed).copied()
    }

    /// Adds the column for `input`, if it is a sum over channels.
    pub fn prepare(&mut self, input: &Input) {
        let Input::Counter(counter @ Counter { channel: Some(Channel::All), .. }) = input else {
            return;
        };
        let start = key(&counter.name) + "[";
        let is_channel = |key: &str| key.starts_with(&start) && key.ends_with(']');
        let channels: Vec<_> = self.all.iter().filter(|(key, ..)| is_channel(key)).collect();
        if !channels.is_empty() {
            let (mut sums, mut one) = (vec![0.0; self.rows], vec![0.0; self.rows]);
            for (.., counts) in channels {
                counts.load(0, &mut one);
                sums.iter_mut().zip(&one).for_each(|(sum, count)| *sum += count);
            }
            self.add(start + "*]", "", Cow::Owned(sums.into_iter().collect()));
        }
    }

    pub fn find(&self, input: &Input, channel: usize, machine: &Machine) -> Option<Source> {
        let Counter { name, pass, channel: written } = match input {
            Input::Machine(name) => return machine.value(name).map(Source::Constant),
            Input::Launch(name) => return self.places.get(*name).copied().map(Source::Column),
            Input::Counter(counter) => counter,
        };
        let name: Cow<str> = match written {
            None => name.into(),
            Some(Channel::Each) => format!("{name}[{channel}]").into(),
            Some(Channel::One(channel)) => format!("{name}[{channel}]").into(),
            Some(Channel::All) => format!("{name}[*]").into(),
        };
        let in_pass = pass.as_ref().and_then(|pass| self.counter(&format!("{name}@{pass}")));
        in_pass.or_else(|| self.counter(&name)).map(Source::Column)
    }
}
