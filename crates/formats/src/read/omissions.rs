//! What was left out of an input, gathered over all its files into a warning for each reason.

use std::collections::BTreeMap;

const NAMED: usize = 4;
const NAME_BYTES: usize = 60;
/// A damaged file can have any number of distinct names.
const MAX_NAMES: usize = 1000;

/// Why something was left out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// It overruns later work on its stream.
    Overrun,
    /// Its start or end is missing, or it ends before it starts.
    InvalidTimes,
    /// It is a count, size or total below zero.
    Negative,
    /// It is a dispatch without times, of a kernel that is timed elsewhere in the input.
    Untimed,
    /// It is a kind of record that no reader takes.
    UnreadRecord,
    /// It is a file that no reader takes.
    UnreadFile,
}

#[derive(Default)]
struct Tally {
    total: u64,
    by_name: BTreeMap<String, u64>,
}

impl Tally {
    fn add_name(&mut self, name: &str, count: u64) {
        if let Some(known) = self.by_name.get_mut(name) {
            *known = known.saturating_add(count);
        } else if self.by_name.len() < MAX_NAMES {
            self.by_name.insert(name.into(), count);
        }
    }

    /// The commonest names, each as `describe` gives it from its count.
    fn list(&self, describe: impl Fn(&str, u64) -> String) -> String {
        let mut names: Vec<_> = self.by_name.iter().map(|(name, &count)| (name, count)).collect();
        names.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        names.truncate(NAMED);
        let others = names.iter().fold(self.total, |left, (_, count)| left.saturating_sub(*count));
        let described: Vec<_> = names.iter().map(|&(name, count)| describe(name, count)).collect();
        match others {
            0 => described.join(", "),
            _ => format!("{} and {others} more", described.join(", ")),
        }
    }
}

/// `name`, cut to a length that suits a warning.
pub fn shortened(name: &str) -> String {
    latchprof_text::abridged(name, NAME_BYTES)
}

#[derive(Default)]
pub struct Omissions(BTreeMap<Reason, Tally>);

impl Omissions {
    /// Notes that `count` things called `name` were left out.
    pub fn add(&mut self, reason: Reason, name: &str, count: u64) {
        if count > 0 {
            let tally = self.0.entry(reason).or_default();
            tally.total = tally.total.saturating_add(count);
            tally.add_name(name, count);
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (reason, other) in other.0 {
            let tally = self.0.entry(reason).or_default();
            tally.total = tally.total.saturating_add(other.total);
            other.by_name.iter().for_each(|(name, &count)| tally.add_name(name, count));
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(reason, tally)| {
            let names = tally.list(|name, _| name.into());
            let counted = tally.list(|name, count| format!("{count} of {}", shortened(name)));
            match reason {
                Reason::Overrun => format!(
                    "Left out, since work on one stream runs in turn and so the duration must be \
                    wrong: {names}."
                ),
                Reason::InvalidTimes => {
                    format!("Rows with no valid start and end times were left out: {counted}.")
                }
                Reason::Negative => {
                    format!("Negative counts, sizes or times were left out: {counted}.")
                }
                Reason::Untimed => format!(
                    "Dispatches without times were left out of the calls of kernels that are timed \
                    elsewhere in the input, though any counters are kept: {counted}."
                ),
                Reason::UnreadRecord => format!(
                    "Left out, since latchprof does not read them: {}.",
                    tally.list(|name, count| format!("{} ({count})", shortened(name)))
                ),
                Reason::UnreadFile => {
                    format!("Files in no format that latchprof reads were left out: {names}.")
                }
            }
        })
    }
}
