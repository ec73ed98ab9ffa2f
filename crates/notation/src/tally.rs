//! Adding up a probe's hits by their keys.

use rustc_hash::FxHashMap;

use crate::probe::{Action, Value};

/// How many keys a probe can have.
pub const MAX_KEYS: usize = 4;
/// A probe keeps this many distinct keys in one process.
pub const MOST_ROWS: usize = 100_000;
/// The key of the hits beyond those.
pub const OTHER_KEYS: &str = "[other keys]";

/// A word for each of a probe's keys, and then zeros. Only the caller knows what they mean.
pub type Key = [u64; MAX_KEYS];

/// What one action found for one key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Total {
    /// Which action it is.
    pub action: Action,
    /// For a histogram, the least value of this bucket and the least of the next.
    pub bucket: Option<(f64, f64)>,
    /// How many hits it rests on.
    pub hits: u64,
    /// Their number, sum, least or most.
    pub value: f64,
}

/// One probe's totals since they were last taken.
pub struct Tally {
    actions: Vec<Action>,
    /// With no key for the hits beyond [`MOST_ROWS`].
    totals: FxHashMap<Option<Key>, Vec<Total>>,
    has_left_out: bool,
}

/// Lanes have a bucket each. Other values have one for each power of two, on both sides of zero.
fn bucket(value: Value, number: f64) -> (f64, f64) {
    const SIGN_AND_EXPONENT: u64 = !0 << 52;
    let power = f64::from_bits(number.to_bits() & SIGN_AND_EXPONENT);
    match number {
        _ if value == Value::Lanes => (number, number + 1.0),
        _ if power == 0.0 => (0.0, 0.0),
        0.0.. => (power, 2.0 * power),
        _ if number == power => (power, power / 2.0),
        _ => (2.0 * power, power),
    }
}

impl Tally {
    /// An empty tally of these `actions`.
    pub fn new(actions: &[Action]) -> Self {
        Self { actions: actions.into(), totals: FxHashMap::default(), has_left_out: false }
    }

    /// Whether some value was infinite or NaN, and so is in no total.
    pub fn has_left_out(&self) -> bool {
        self.has_left_out
    }

    /// Adds so many `hits` that are alike. `number` gives each action's value, which for a count is any,
    /// or `None` to leave that action out.
    #[inline]
    pub fn add(&mut self, key: Key, hits: u64, number: impl Fn(Action) -> Option<f64>) {
        let has_room = self.totals.len() < MOST_ROWS || self.totals.contains_key(&Some(key));
        let totals = self.totals.entry(has_room.then_some(key)).or_default();
        for &action in &self.actions {
            let Some(number) = number(action) else { continue };
            if !number.is_finite() {
                self.has_left_out = true;
                continue;
            }
            let bucket =
                if let Action::Hist(value) = action { Some(bucket(value, number)) } else { None };
            let value = match action {
                Action::Min(_) | Action::Max(_) => number,
                Action::Count | Action::Hist(_) => hits as f64,
                Action::Time | Action::Sum(_) => number * hits as f64,
            };
            let Some(total) =
                totals.iter_mut().find(|it| (it.action, it.bucket) == (action, bucket))
            else {
                totals.push(Total { action, bucket, hits, value });
                continue;
            };
            total.hits += hits;
            total.value = match action {
                Action::Min(_) => total.value.min(value),
                Action::Max(_) => total.value.max(value),
                _ => total.value + value,
            };
        }
    }

    /// The keys that have had hits since the last time, with their totals. The hits beyond
    /// [`MOST_ROWS`] have no key.
    pub fn take(&mut self) -> Vec<(Option<Key>, Vec<Total>)> {
        let changed = self.totals.iter_mut().filter(|(_, totals)| !totals.is_empty());
        changed.map(|(&key, totals)| (key, std::mem::take(totals))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_number_is_in_its_bucket() {
        for (number, expected) in [
            (0.0, (0.0, 0.0)),
            (1.0, (1.0, 2.0)),
            (1023.0, (512.0, 1024.0)),
            (0.3, (0.25, 0.5)),
            (-1.0, (-1.0, -0.5)),
            (-3.0, (-4.0, -2.0)),
        ] {
            assert_eq!(bucket(Value::Time, number), expected);
        }
    }

    #[test]
    fn hits_beyond_the_most_keys_are_kept_together() {
        let mut tally = Tally::new(&[Action::Count]);
        (0..MOST_ROWS as u64 + 5).for_each(|key| tally.add([key, 0, 0, 0], 2, |_| Some(1.0)));
        let (_, others) = tally.take().into_iter().find(|(key, _)| key.is_none()).unwrap();
        assert_eq!(others[0].value, 10.0);
    }
}
