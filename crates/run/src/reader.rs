//! Opening a run, whether it is finished, in progress or cut short.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::chunk::{Chunk, Form};
use crate::counter_matrix::CounterMatrix;
use crate::cut::{Cut, Placing};
use crate::directory::{Description, FORMAT, Manifest, VERSION, read_json};
use crate::journal::Journal;
use crate::revision::{Reviser, Revision};
use crate::row::NULL;
use crate::{
    Column, Error, MemoryPart, Names, PartInfo, Row, RunDirectory, Selection, Table, Window,
    run_starts,
};

/// A recording or an imported trace: a [`Part`] for each process.
pub struct Run {
    pub(crate) parts: Vec<Stored>,
    /// In a narrowed run, when the whole run began on each part's clock.
    pub(crate) starts: Option<Vec<i64>>,
    pub(crate) selection: Selection,
}

pub(crate) enum Stored {
    Files { run: RunDirectory, part: String },
    Memory { info: Box<PartInfo>, journals: Vec<Arc<Journal>>, matrix: Option<Arc<CounterMatrix>> },
    Narrowed { whole: Box<Stored>, cut: Arc<Cut> },
    Revised { stored: Box<Stored>, reviser: Arc<dyn Reviser> },
}

impl Run {
    pub(crate) fn of(parts: impl Iterator<Item = Stored>) -> Self {
        Self { parts: parts.collect(), starts: None, selection: Selection::default() }
    }

    /// Opens the run in the directory `path`.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let run = RunDirectory(path.into());
        path.metadata().map_err(Error::reading(path))?;
        let manifest = match read_json::<Manifest>(&run.manifest()) {
            Err(Error::Read { cause, .. })
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Err(Error::NotARun(path.into()));
            }
            manifest => manifest?,
        };
        if manifest.format != FORMAT {
            return Err(Error::damaged(&run.manifest(), format!("its format is not {FORMAT}")));
        }
        if manifest.version > VERSION {
            return Err(Error::TooNew { path: path.into(), version: manifest.version });
        }
        let parts = stems(&run.parts(), "json")?.into_iter();
        Ok(Self::of(parts.map(|(part, _)| Stored::Files { run: run.clone(), part })))
    }

    /// A run that is held in memory.
    pub fn in_memory(parts: impl IntoIterator<Item = impl Into<MemoryPart>>) -> Self {
        let mut parts: Vec<MemoryPart> = parts.into_iter().map(Into::into).collect();
        parts.sort_by(|a, b| a.writer.info.host.cmp(&b.writer.info.host));
        Self::of(parts.into_iter().map(MemoryPart::finish))
    }

    /// Whether `path` is a run's directory.
    pub fn is_at(path: &Path) -> bool {
        let run = RunDirectory(path.into());
        run.parts().is_dir() && run.manifest().exists()
            || read_json::<Manifest>(&run.manifest())
                .is_ok_and(|manifest| manifest.format == FORMAT)
    }

    /// Opens each part as it is reached. The parts of one host come together.
    pub fn parts(&self) -> impl Iterator<Item = Result<Part, Error>> {
        self.parts.iter().map(Self::open_part)
    }

    /// The description of each part, in the order of [`Self::parts`].
    pub fn infos(&self) -> Result<Vec<PartInfo>, Error> {
        self.parts().map(|part| Ok(part?.info)).collect()
    }

    /// Opens the part that [`Self::parts`] gives at `place`.
    pub fn part(&self, place: usize) -> Option<Result<Part, Error>> {
        self.parts.get(place).map(Self::open_part)
    }

    /// How many parts the run has.
    pub fn part_count(&self) -> usize {
        self.parts.len()
    }

    /// What the run has been [narrowed](Self::narrowed) to.
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// For each part, what its clock read at the start of the run. `infos` are those of all the parts.
    pub fn starts<'a>(&self, infos: impl IntoIterator<Item = &'a PartInfo> + Clone) -> Vec<i64> {
        self.starts.clone().unwrap_or_else(|| run_starts(infos))
    }

    pub(crate) fn open_part(stored: &Stored) -> Result<Part, Error> {
        match stored {
            Stored::Narrowed { whole, cut } => {
                let whole = Self::open_part(whole)?;
                Ok(Part { whole: Some(Arc::new(whole.clone())), ..whole.with_cut(cut.clone()) })
            }
            Stored::Revised { stored, reviser } => {
                let revision = Some(Revision::new(reviser.clone()).into());
                Ok(Part { revision, ..Self::open_part(stored)? })
            }
            Stored::Files { run, part } => {
                let part = Part::open(run, part)?;
                if part.info.dropped_ns > 0 { part.clipped_at_start() } else { Ok(part) }
            }
            Stored::Memory { info, journals, matrix } => Ok(Part {
                matrix: matrix.clone(),
                info: (**info).clone(),
                sealed: Vec::new(),
                cuts: Vec::new(),
                whole: None,
                revision: None,
                journals: journals
                    .iter()
                    .map(|journal| (PathBuf::new(), journal.clone()))
                    .collect(),
            }),
        }
    }
}

/// The files in `directory` with this extension, in order, without those that copying tools hide.
fn stems(directory: &Path, extension: &str) -> Result<Vec<(String, PathBuf)>, Error> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(Error::reading(directory))?,
    };
    let mut files = Vec::new();
    for entry in entries {
        let path = entry.map_err(Error::reading(directory))?.path();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        if path.extension().is_some_and(|found| found == extension) && !stem.starts_with('.') {
            files.push((stem, path));
        }
    }
    files.sort();
    Ok(files)
}

/// One process's share of a run.
#[derive(Clone)]
pub struct Part {
    /// The process, and how it was recorded.
    pub info: PartInfo,
    sealed: Vec<(Table, PathBuf, u32)>,
    journals: Vec<(PathBuf, Arc<Journal>)>,
    matrix: Option<Arc<CounterMatrix>>,
    /// What narrows its rows, the first to be applied first.
    pub(crate) cuts: Vec<Arc<Cut>>,
    whole: Option<Arc<Part>>,
    revision: Option<Arc<Revision>>,
}

impl Part {
    fn open(run: &RunDirectory, part: &str) -> Result<Self, Error> {
        // A recorder may be sealing these journals, oldest first. Reading them newest first means
        // that once one is gone, so are all before it, and their Parquet is whole.
        let (mut journals, mut first_unsealed) = (Vec::new(), u64::MAX);
        for (number, path) in stems(&run.journals(part), "journal")?.into_iter().rev() {
            let Ok(number) = number.parse() else { continue };
            let bytes = match fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => break,
                bytes => bytes.map_err(Error::reading(&path))?,
            };
            journals.insert(0, (path, Arc::new(Journal::new(bytes))));
            first_unsealed = number;
        }
        let Description { info, files } = read_json(&run.info(part))?;
        let mut info =
            journals.iter().rev().find_map(|(_, journal)| journal.info()).unwrap_or(info);
        for (path, journal) in &journals {
            if let Some(offset) = journal.damaged_at {
                info.warnings.push(format!(
                    "{} is damaged at byte {offset}; what it held after that is missing.",
                    path.display()
                ));
            }
        }
        let mut sealed = Vec::new();
        for &table in Table::ALL {
            for &(number, checksum) in files.get(table.name()).into_iter().flatten() {
                if number < first_unsealed {
                    sealed.push((table, run.parquet(table, part, number), checksum));
                }
            }
        }
        Ok(Self {
            info,
            sealed,
            journals,
            matrix: None,
            cuts: Vec::new(),
            whole: None,
            revision: None,
        })
    }

    /// The part as it was before its run was narrowed.
    pub fn whole(&self) -> &Self {
        self.whole.as_deref().unwrap_or(self)
    }

    /// What `cut` leaves of the part.
    pub(crate) fn with_cut(&self, cut: Arc<Cut>) -> Self {
        let mut part = self.chunks_during(&[cut.window]);
        part.info = cut.info.clone();
        part.cuts.extend(Some(cut).filter(|cut| !cut.keeps_all()));
        part
    }

    /// The part without the files that have no row in any of `windows`. It may still have any other row.
    pub fn chunks_during(&self, windows: &[Window]) -> Self {
        let mut part = self.clone();
        if windows != [Window::ALWAYS] {
            part.sealed.retain(|&(table, ref path, checksum)| {
                Chunk { table, path, form: Form::Parquet { checksum }, cuts: &[] }
                    .may_overlap(windows)
            });
        }
        part
    }

    /// The pieces of `table`, in the order that they were written.
    pub fn chunks(&self, table: Table) -> Vec<Chunk<'_>> {
        let (mut chunks, cuts) = (Vec::new(), &self.cuts[..]);
        if !cuts.is_empty() && Placing::of(table) == Placing::Sum {
            return chunks;
        }
        let stored = || Self { revision: None, cuts: Vec::new(), ..self.whole().clone() };
        if let Some(journal) = self.revision.as_ref().and_then(|it| it.rows_of(table, stored)) {
            let chunk = Chunk { table, path: Path::new(""), form: Form::Journal(journal), cuts };
            return Vec::from_iter(journal.batches(table).next().map(|_| chunk));
        }
        for &(_, ref path, checksum) in self.sealed.iter().filter(|(of, ..)| *of == table) {
            chunks.push(Chunk { table, path, form: Form::Parquet { checksum }, cuts });
        }
        for (path, journal) in &self.journals {
            if journal.batches(table).next().is_some() {
                chunks.push(Chunk { table, path, form: Form::Journal(journal), cuts });
            }
        }
        if let Some(matrix) = self.matrix.as_ref().filter(|_| table == Table::Counters) {
            let forms = matrix.stretches().map(|(first, end)| Form::Matrix(matrix, first, end));
            chunks.extend(forms.map(|form| Chunk { table, path: Path::new(""), form, cuts }));
        }
        chunks
    }

    /// Whether `table` has any rows.
    pub fn has(&self, table: Table) -> bool {
        !self.chunks(table).is_empty()
    }

    /// The part's hardware counters, with a row for each dispatch, if it has any.
    pub fn counter_matrix(&self) -> Result<Option<Arc<CounterMatrix>>, Error> {
        match self.matrix.clone().filter(|_| self.cuts.is_empty()) {
            None if self.has(Table::Counters) => {
                let matrix = CounterMatrix::of(self)?;
                Ok((!matrix.dispatches.is_empty()).then(|| matrix.into()))
            }
            matrix => Ok(matrix),
        }
    }

    /// Gives `each` every row of `table`, adding their texts to `names`.
    pub fn scan<R: Row>(
        &self,
        table: Table,
        names: &mut Names,
        mut each: impl FnMut(R, &Names),
    ) -> Result<(), Error> {
        self.chunks(table).iter().try_for_each(|chunk| chunk.scan(names, &mut each))
    }

    /// Gives `each` the values that one integer column of `table` has.
    pub(crate) fn scan_column(
        &self,
        table: Table,
        name: &'static str,
        mut each: impl FnMut(i64),
    ) -> Result<(), Error> {
        self.chunks(table).iter().try_for_each(|chunk| {
            chunk.scan_batches(&[Column::integer(name)], &mut Names::default(), &mut |cells, _| {
                cells[0].iter().copied().filter(|&cell| cell != NULL).for_each(&mut each);
                Ok(())
            })
        })
    }
}
