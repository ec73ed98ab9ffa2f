//! A whole run's tables by name, and the parts of them that need no timeline.

use latchprof_run::tables::SummaryRow;
use latchprof_run::{Error, Name, Names, Part, Table, row};
use serde::{Deserialize, Serialize};

use crate::Filter;
use crate::regions::Regions;
use crate::timed::{ByName, Tally};

#[derive(Default, Serialize, Deserialize)]
pub struct Tables {
    pub kernels: ByName,
    pub api_calls: ByName,
    pub copies: ByName,
    pub allocations: ByName,
    pub regions: Regions,
    /// Some rows are known only from another tool's summary.
    pub has_summaries: bool,
}

row! {
    struct Allocation {
        name: Name,
        duration_ns: i64,
        gpu: Option<i64>,
        bytes: Option<i64>,
    }
}

impl Tables {
    pub fn merge(&mut self, other: Self) {
        self.kernels.merge(other.kernels);
        self.api_calls.merge(other.api_calls);
        self.copies.merge(other.copies);
        self.allocations.merge(other.allocations);
        self.regions.merge(other.regions);
        self.has_summaries |= other.has_summaries;
    }

    /// Adds all but the kernels, copies and calls that have times.
    pub fn add_untimed(&mut self, part: &Part, filter: &Filter) -> Result<(), Error> {
        self.regions.add(part, filter)?;
        let (mut names, mut tally) = (Names::default(), Tally::default());
        part.scan(Table::Allocations, &mut names, |row: Allocation, _| {
            if filter.keeps_gpu(row.gpu) {
                tally.add(row.name, row.duration_ns, row.bytes);
            }
        })?;
        self.allocations.absorb(&tally, &names);
        part.scan(Table::Summaries, &mut names, |row: SummaryRow, names| {
            self.has_summaries = true;
            let table = match Table::named(&names[row.table_name]) {
                Some(Table::Kernels) if filter.keeps_gpu(None) && filter.keeps_dispatch(None) => {
                    &mut self.kernels
                }
                Some(Table::Copies) if filter.keeps_gpu(None) => &mut self.copies,
                Some(Table::Allocations) if filter.keeps_gpu(None) => &mut self.allocations,
                Some(Table::ApiCalls) => &mut self.api_calls,
                Some(Table::Regions) => {
                    return self.regions.add_summary(&names[row.name], row.into());
                }
                _ => return,
            };
            table.add_summary(&names[row.name], row.into());
        })
    }
}
