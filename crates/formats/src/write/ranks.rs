//! What an export loses of a parallel job's ranks.

use std::collections::BTreeSet;

use latchprof_run::Part;
use latchprof_text::some_of;

use super::Format;

/// How many ranks a warning lists.
const LISTED: usize = 8;

#[derive(Default)]
pub struct Ranks {
    all: BTreeSet<u32>,
    /// The ranks with a process that has rows which the format holds.
    exported: BTreeSet<u32>,
    /// Whether two such processes have the same rank, counting one with no rank as rank 0.
    has_shared_number: bool,
    numbers: BTreeSet<u32>,
}

impl Ranks {
    pub fn add(&mut self, part: &Part, format: Format) {
        self.all.extend(part.info.rank);
        if format.tables().iter().any(|&table| part.has(table)) {
            self.exported.extend(part.info.rank);
            self.has_shared_number |= !self.numbers.insert(part.info.rank.unwrap_or(0));
        }
    }

    pub fn warnings(&self, format: Format) -> impl Iterator<Item = String> {
        let absent = Vec::from_iter(self.all.difference(&self.exported).map(u32::to_string));
        let of_absent = (!absent.is_empty() && format != Format::Run).then(|| {
            format!(
                "These ranks have nothing that this format holds, and were left out: {}.",
                some_of(&absent, LISTED)
            )
        });
        let of_numbers = match format {
            _ if self.exported.is_empty() => None,
            Format::Run | Format::Perfetto => None,
            Format::Rocpd | Format::Rocprofv3Csv => Some(
                "This format has no ranks, so they become processes with only a host and a pid, \
                and a report on the export cannot name a straggler. `--to run` keeps them.",
            ),
            Format::Folded | Format::FoldedWall => (self.exported.len() > 1).then_some(
                "This format has no ranks, so their stacks are added together. `--rank` exports one.",
            ),
            Format::Papi => self.has_shared_number.then_some(
                "This format has one file for each rank. A further process of a rank takes the \
                next free number, so the files' numbers are not all the job's ranks.",
            ),
        };
        of_absent.into_iter().chain(of_numbers.map(String::from))
    }
}
