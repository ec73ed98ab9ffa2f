//! A whole run's tables by name, and the parts of them that need no timeline.

use std::collections::BTreeMap;

use latchprof_run::tables::SummaryRow;
use latchprof_run::{Error, EventKind, Name, Names, Part, PerKind, Table, row};
use serde::{Deserialize, Serialize};

use crate::Filter;
use crate::regions::Regions;
use crate::resources::{KernelResources, Launch, ResourceTally};
use crate::timed::{ByName, Tally};

#[derive(Default, Serialize, Deserialize)]
pub struct Tables {
    pub events: PerKind<ByName>,
    pub resources: KernelResources,
    pub regions: Regions,
    /// Some rows are known only from another tool's summary.
    pub has_summaries: bool,
}

row! {
    struct Event {
        name: Name,
        duration_ns: i64,
        gpu: Option<i64>,
        bytes: Option<i64>,
    }
}

impl Tables {
    pub fn merge(&mut self, mut other: Self) {
        for &kind in EventKind::ALL {
            self.events[kind].merge(std::mem::take(&mut other.events[kind]));
        }
        self.resources.merge(other.resources);
        self.regions.merge(other.regions);
        self.has_summaries |= other.has_summaries;
    }

    /// Adds the kernels that have no time, and returns how many each GPU had.
    pub fn add_untimed_kernels(
        &mut self,
        part: &Part,
        filter: &Filter,
    ) -> Result<BTreeMap<Option<i64>, u64>, Error> {
        let (mut names, mut by_gpu) = (Names::default(), BTreeMap::new());
        let (mut tally, mut resources) = (Tally::default(), ResourceTally::default());
        part.scan(Table::UntimedKernels, &mut names, |launch: Launch, _| {
            if filter.keeps_gpu(launch.gpu) {
                *by_gpu.entry(launch.gpu).or_default() += 1;
                if filter.keeps_dispatch(None) {
                    tally.add_untimed(launch.name);
                    resources.add(&launch);
                }
            }
        })?;
        self.events[EventKind::Kernel].absorb(&tally, &names);
        self.resources.absorb(&resources, &names);
        Ok(by_gpu)
    }

    /// Adds all but the regions, and the calls and GPU work that `host::read` adds as it builds the timeline.
    pub fn add_others(&mut self, part: &Part, filter: &Filter) -> Result<(), Error> {
        let keeps = |kind: EventKind, gpu| filter.keeps_gpu(gpu) || !kind.table().has_column("gpu");
        let mut names = Names::default();
        for &kind in EventKind::ALL {
            if kind == EventKind::ApiCall || kind.description().is_gpu_work {
                continue;
            }
            let mut tally = Tally::default();
            part.scan(kind.table(), &mut names, |event: Event, _| {
                if keeps(kind, event.gpu) {
                    tally.add(event.name, event.duration_ns, event.bytes);
                }
            })?;
            self.events[kind].absorb(&tally, &names);
        }
        part.scan(Table::Summaries, &mut names, |row: SummaryRow, names| {
            self.has_summaries = true;
            let table = Table::named(&names[row.table_name]);
            if table == Some(Table::Regions) {
                self.regions.add_summary(&names[row.name], row.into());
            } else if let Some(kind) = table.and_then(EventKind::of)
                && keeps(kind, None)
                && (kind != EventKind::Kernel || filter.keeps_dispatch(None))
            {
                self.events[kind].add_summary(&names[row.name], row.into());
            }
        })
    }
}
