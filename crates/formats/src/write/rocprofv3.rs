//! One process's files, under the names that rocprofv3 gives them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use latchprof_analysis::{ByName, Timed};
use latchprof_run::tables::NamedDuration;
use latchprof_run::{Names, Part, Run, Table};
use latchprof_symbols::demangle_for_rocprof;
use tempfile::TempDir;

pub use super::rocprofv3_selection::{CounterValues, Selection};
pub use super::rocprofv3_summary::Summary;
use super::{Naming, Notes, Result, csv, perfetto, rocpd, rocprofv3_json};
use crate::vocabulary::{rocprof_file_and_name, statistics_domain};

/// A value of `--output-format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Format {
    Csv,
    Json,
    Pftrace,
    Rocpd,
}

/// What to write.
#[derive(Clone)]
pub struct Output {
    /// Each gives its own files.
    pub formats: Vec<Format>,
    /// Whether CSV and JSON get statistics too.
    pub has_statistics: bool,
    /// Whether kernels keep their symbols as names.
    pub is_mangled: bool,
}

/// By domain, with the largest total first.
pub type Statistics = BTreeMap<String, Vec<Timed>>;

impl Output {
    fn naming(&self) -> Naming {
        if self.is_mangled { |symbol| Cow::Borrowed(symbol) } else { demangle_for_rocprof }
    }

    /// The figures of all that `part` holds.
    pub fn statistics(&self, part: &Part) -> Result<Statistics> {
        let mut by_file = BTreeMap::<&str, ByName>::new();
        for table in
            [Table::Kernels, Table::ApiCalls, Table::Copies, Table::Allocations, Table::Regions]
        {
            part.scan(table, &mut Names::default(), |row: NamedDuration, names| {
                if let Some((file, name)) = rocprof_file_and_name(table, &names[row.name]) {
                    by_file.entry(file).or_default().add(name, row.duration_ns);
                }
            })?;
        }
        let rows = |(file, by_name): (&str, ByName)| {
            let naming: Naming = if file == "kernel" { self.naming() } else { |name| name.into() };
            (statistics_domain(file), by_name.into_rows(naming))
        };
        Ok(by_file.into_iter().map(rows).collect())
    }

    /// Writes the one process of `run` to files whose names begin with `stem`, each whole or not at
    /// all. As rocprofv3 does, it replaces older ones. Returns their paths.
    pub fn write(&self, run: &Run, directory: &Path, stem: &str) -> Result<Vec<PathBuf>> {
        fs::create_dir_all(directory)?;
        let scratch = TempDir::with_prefix_in(".latchprof-", directory)?;
        let results = |extension| scratch.path().join(format!("{stem}_results.{extension}"));
        // They are about what rocprofv3's formats lack, which its users expect.
        let (notes, naming) = (&mut Notes::default(), self.naming());
        for part in run.parts() {
            let part = part?;
            for format in &self.formats {
                match format {
                    Format::Csv => {
                        let prefix = scratch.path().join(stem);
                        csv::write_process(&part, prefix, naming, self.has_statistics, notes)?
                    }
                    Format::Json => {
                        let statistics = self.has_statistics.then(|| self.statistics(&part));
                        let statistics = statistics.transpose()?.unwrap_or_default();
                        rocprofv3_json::write(&part, &results("json"), naming, &statistics)?
                    }
                    Format::Pftrace => perfetto::write(run, &results("pftrace"), naming, notes)?,
                    Format::Rocpd => rocpd::write(run, &results("db"), naming, notes)?,
                }
            }
        }
        let mut paths = Vec::new();
        for draft in fs::read_dir(scratch.path())?.collect::<Result<Vec<_>, _>>()? {
            let path = directory.join(draft.file_name());
            fs::rename(draft.path(), &path)?;
            paths.push(path);
        }
        paths.sort();
        Ok(paths)
    }
}

/// A demangled name without its return type, scopes, template arguments and parameters.
pub(super) fn truncated(name: &str) -> &str {
    let mut depth = 0_usize;
    let bare = name.trim_end_matches(|letter| {
        let was_inside = depth > 0;
        depth += usize::from(")>]".contains(letter));
        depth = depth.saturating_sub("(<[".contains(letter).into());
        was_inside || depth > 0 || letter == ' '
    });
    bare.rsplit([' ', ':']).next().filter(|last| !last.is_empty()).unwrap_or(name)
}
