//! The tables of any stretch of a run whose timeline lacks some events.

use latchprof_run::{Error, Name, Names, Run, Table};

use super::events::{TRACED_TABLES, scan_table};
use crate::slices::Slices;
use crate::{Filter, steps};

/// The sums of all of a run's traced events, by table and name.
pub struct SlicedSums {
    /// What the keys refer to, not demangled.
    pub names: Names,
    /// The first of a key is an index of [`Self::TABLES`].
    pub slices: Slices<(usize, Name)>,
}

impl SlicedSums {
    /// The tables that are summed.
    pub const TABLES: [Table; 4] = TRACED_TABLES;

    /// Reads every process of a run of about `duration_ns`, into `most` sums.
    pub(super) fn of(
        run: &Run,
        filter: &Filter,
        duration_ns: u64,
        most: usize,
    ) -> Result<Self, Error> {
        let (mut names, mut slices) = (Names::default(), Slices::new(duration_ns, most));
        let starts = run.starts(&run.infos()?);
        for (part, run_start_ns) in run.parts().zip(starts) {
            let part = part?;
            for (place, table) in Self::TABLES.into_iter().enumerate() {
                let mut renamed = rustc_hash::FxHashMap::default();
                if table == Table::Regions {
                    for (name, stem) in steps::unnumbered(&part, filter.step.as_ref())? {
                        renamed.insert(names.intern(&name), names.intern(&stem));
                    }
                }
                scan_table(&part, table, filter, &mut names, |event| {
                    let name = renamed.get(&event.name).copied().unwrap_or(event.name);
                    let start_ns = event.start_ns.saturating_sub(run_start_ns);
                    slices.add_interval(
                        (place, name),
                        start_ns,
                        start_ns.saturating_add(event.duration_ns),
                    );
                })?;
            }
        }
        Ok(Self { names, slices })
    }
}
