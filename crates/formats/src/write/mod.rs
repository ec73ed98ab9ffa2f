//! Writing a run in the formats that other tools read.

mod csv;
mod destination;
mod event;
mod folded;
mod papi;
mod pc_samples;
mod perfetto;
mod ranks;
mod rocpd;
pub mod rocprofv3;
mod rocprofv3_json;
mod rocprofv3_selection;
mod rocprofv3_summary;
mod statistics;
mod workload;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use latchprof_analysis::Clock;
use latchprof_run::{Run, RunDirectory, Table};
use latchprof_symbols::{demangle, demangle_for_rocprof};

use self::destination::Destination;
use self::ranks::Ranks;
pub use self::workload::Workload;

/// What a run can be written as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Format {
    Run,
    Perfetto,
    Rocpd,
    Rocprofv3Csv,
    Folded,
    /// Folded stacks of both running and waiting threads.
    FoldedWall,
    Papi,
}

/// After any of these, nothing is left at the destination.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs)]
pub enum WriteError {
    #[error(transparent)]
    Run(#[from] latchprof_run::Error),
    #[error("{} already exists, and a recording is never overwritten; choose another \
        name with -o", .0.display())]
    Exists(PathBuf),
    #[error("there is nothing to write: this format holds {0}, and the input has none")]
    Nothing(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
}

type Result<T, E = WriteError> = std::result::Result<T, E>;

/// How a symbol is shown.
type Naming = fn(&str) -> Cow<str>;

/// What an export has to leave out, or to fill in.
#[derive(Default)]
struct Notes(Vec<String>);

impl Notes {
    fn add(&mut self, note: &str) {
        if !self.0.iter().any(|known| known == note) {
            self.0.push(note.into());
        }
    }
}

const UNTIMED_REGIONS: &str = "Regions that have no start time, as in PAPI's files, \
    cannot go on a timeline and were left out.";

impl Format {
    fn tables(self) -> &'static [Table] {
        use Table::*;
        match self {
            Self::Run => Table::ALL,
            Self::Perfetto => &[Kernels, ApiCalls, Copies, Allocations, Counters, Regions, Samples],
            Self::Rocpd => &[Kernels, ApiCalls, Copies, Allocations, Counters, Regions],
            Self::Rocprofv3Csv => {
                &[Kernels, ApiCalls, Copies, Allocations, Counters, Regions, Summaries, PcSamples]
            }
            Self::Folded => &[Samples],
            Self::FoldedWall => &[Samples, Waits],
            Self::Papi => &[Regions, RegionValues],
        }
    }
}

/// Writes `run` at `path`, and returns warnings.
pub fn export(run: &Run, format: Format, path: &Path) -> Result<Vec<String>> {
    use Table::*;
    let (mut notes, mut present) = (Notes::default(), Vec::new());
    let mut ranks = Ranks::default();
    for part in run.parts() {
        let part = part?;
        ranks.add(&part, format);
        part.info.warnings.iter().for_each(|warning| notes.add(warning));
        if format != Format::Run && (part.info.lost_events > 0 || !part.info.complete) {
            notes.add("The recording is unfinished or lost events, which the export cannot show.");
        }
        if part.info.repeat > 0 && !matches!(format, Format::Run | Format::Rocprofv3Csv) {
            notes.add("This format has no repeats, so they all become one run.");
        }
        for &table in Table::ALL {
            if part.has(table) && !present.contains(&table) {
                present.push(table);
            }
        }
    }
    let names = |tables: &[Table]| {
        tables.iter().map(|table| table.name().replace('_', " ")).collect::<Vec<_>>().join(", ")
    };
    if format != Format::Run && !present.iter().any(|table| format.tables().contains(table)) {
        return Err(WriteError::Nothing(names(format.tables())));
    }
    let unmissed = [Stacks, Locations, Frames, Threads, Callers, Messages, Waits, Unfinished];
    present.retain(|&table| {
        // The format's own rows of counters say which launches were counted.
        let holder = if table == CountedLaunches { Counters } else { table };
        !format.tables().contains(&holder) && !unmissed.contains(&table)
    });
    if !present.is_empty() {
        notes.add(&format!("This format has no place for the input's {}.", names(&present)));
    }

    ranks.warnings(format).for_each(|warning| notes.add(&warning));

    let destination = match format {
        Format::Run | Format::Rocprofv3Csv | Format::Papi => Destination::new_directory(path)?,
        Format::Rocpd => Destination::new_file(path)?,
        Format::Perfetto | Format::Folded | Format::FoldedWall => Destination::any_file(path)?,
    };
    let draft = destination.draft();
    match format {
        Format::Run => run.save(&RunDirectory::create(draft)?)?,
        Format::Perfetto => perfetto::write(run, draft, demangle, &mut notes)?,
        Format::Rocpd => rocpd::write(run, draft, demangle_for_rocprof, &mut notes)?,
        Format::Rocprofv3Csv => csv::write(run, draft, &mut notes)?,
        Format::Folded => folded::write(run, Clock::Cpu, draft)?,
        Format::FoldedWall => folded::write(run, Clock::Wall, draft)?,
        Format::Papi => papi::write(run, draft)?,
    }
    destination.publish()?;
    Ok(notes.0)
}
