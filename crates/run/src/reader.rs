//! Opening a run, whether it is finished, in progress or cut short.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::counter_matrix::CounterMatrix;
use crate::directory::{Description, FORMAT, Manifest, VERSION, checksum, read_json};
use crate::journal::{Journal, Translation};
use crate::row::NULL;
use crate::{
    Column, ColumnType, Error, MemoryPart, Names, PartInfo, Row, RunDirectory, Table, parquet_file,
};

/// A recording or an imported trace: a [`Part`] for each process.
pub struct Run {
    parts: Vec<Stored>,
}

pub(crate) enum Stored {
    Files { run: RunDirectory, part: String },
    Memory { info: Box<PartInfo>, journals: Vec<Arc<Journal>>, matrix: Option<Arc<CounterMatrix>> },
}

impl Run {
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
        Ok(Self {
            parts: parts.map(|(part, _)| Stored::Files { run: run.clone(), part }).collect(),
        })
    }

    /// A run that is held in memory.
    pub fn in_memory(parts: impl IntoIterator<Item = impl Into<MemoryPart>>) -> Self {
        let mut parts: Vec<MemoryPart> = parts.into_iter().map(Into::into).collect();
        parts.sort_by(|a, b| a.writer.info.host.cmp(&b.writer.info.host));
        Self { parts: parts.into_iter().map(MemoryPart::finish).collect() }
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

    fn open_part(stored: &Stored) -> Result<Part, Error> {
        match stored {
            Stored::Files { run, part } => Part::open(run, part),
            Stored::Memory { info, journals, matrix } => Ok(Part {
                matrix: matrix.clone(),
                info: (**info).clone(),
                sealed: Vec::new(),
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
pub struct Part {
    /// The process, and how it was recorded.
    pub info: PartInfo,
    sealed: Vec<(Table, PathBuf, u32)>,
    journals: Vec<(PathBuf, Arc<Journal>)>,
    matrix: Option<Arc<CounterMatrix>>,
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
        Ok(Self { info, sealed, journals, matrix: None })
    }

    /// The pieces of `table`, in the order that they were written.
    pub fn chunks(&self, table: Table) -> Vec<Chunk<'_>> {
        let mut chunks = Vec::new();
        for &(_, ref path, checksum) in self.sealed.iter().filter(|(of, ..)| *of == table) {
            chunks.push(Chunk { table, path, form: Form::Parquet { checksum } });
        }
        for (path, journal) in &self.journals {
            if journal.batches(table).next().is_some() {
                chunks.push(Chunk { table, path, form: Form::Journal(journal) });
            }
        }
        if let Some(matrix) = self.matrix.as_ref().filter(|_| table == Table::Counters) {
            let forms = matrix.stretches().map(|(first, end)| Form::Matrix(matrix, first, end));
            chunks.extend(forms.map(|form| Chunk { table, path: Path::new(""), form }));
        }
        chunks
    }

    /// Whether `table` has any rows.
    pub fn has(&self, table: Table) -> bool {
        !self.chunks(table).is_empty()
    }

    /// The part's hardware counters, with a row for each dispatch, if it has any.
    pub fn counter_matrix(&self) -> Result<Option<Arc<CounterMatrix>>, Error> {
        match &self.matrix {
            None if self.has(Table::Counters) => Ok(Some(CounterMatrix::of(self)?.into())),
            matrix => Ok(matrix.clone()),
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
}

/// Some rows of one table.
pub struct Chunk<'a> {
    table: Table,
    path: &'a Path,
    form: Form<'a>,
}

#[derive(Clone, Copy)]
enum Form<'a> {
    Parquet {
        checksum: u32,
    },
    Journal(&'a Journal),
    /// A matrix's dispatches, from one row up to another.
    Matrix(&'a CounterMatrix, usize, usize),
}

impl Chunk<'_> {
    /// A value that no row is below in the column `name`. It is quick to find, and may be far below
    /// them all.
    pub fn lower_bound(&self, name: &'static str) -> i64 {
        if let Form::Parquet { .. } = self.form {
            let from_footer = latchprof_panics::catch(|| {
                parquet_file::minimum(File::open(self.path).ok()?, name)
            });
            return from_footer.flatten().unwrap_or(i64::MIN);
        }
        let column = Column { name, column_type: ColumnType::Integer, optional: true };
        let mut least = i64::MAX;
        let scanned = self.scan_batches(&[column], &mut Names::default(), &mut |columns, _| {
            least = columns[0].iter().copied().fold(least, i64::min);
            Ok(())
        });
        scanned.map_or(i64::MIN, |()| least)
    }

    /// Gives `each` every row, adding their texts to `names`.
    pub fn scan<R: Row>(
        &self,
        names: &mut Names,
        mut each: impl FnMut(R, &Names),
    ) -> Result<(), Error> {
        self.scan_batches(R::COLUMNS, names, &mut |columns, names| {
            if let Some((column, _)) = R::COLUMNS
                .iter()
                .zip(columns)
                .find(|(column, cells)| !column.optional && cells.contains(&NULL))
            {
                return Err(format!("a row has no {}", column.name));
            }
            (0..columns[0].len()).for_each(|index| each(R::at(columns, index), names));
            Ok(())
        })
    }

    pub(crate) fn scan_batches(
        &self,
        wanted: &[Column],
        names: &mut Names,
        each: &mut parquet_file::Batches,
    ) -> Result<(), Error> {
        let journal = match self.form {
            Form::Journal(journal) => journal,
            Form::Matrix(matrix, first, end) => {
                let columns = matrix.as_table(first..end, wanted, names);
                return each(&columns, names).map_err(|reason| Error::damaged(self.path, reason));
            }
            Form::Parquet { checksum: expected } => {
                if checksum(self.path)? != expected {
                    return Err(Error::damaged(self.path, "it has changed since it was written"));
                }
                let file = File::open(self.path).map_err(Error::reading(self.path))?;
                return latchprof_panics::catch(|| parquet_file::read(file, wanted, names, each))
                    .ok_or_else(|| Error::damaged(self.path, "its pages contradict each other"))?
                    .map_err(|error| Error::damaged(self.path, error));
            }
        };
        let (mut columns, mut translation) =
            (vec![Vec::new(); wanted.len()], Translation::new(names));
        for batch in journal.batches(self.table) {
            for (column, cells) in wanted.iter().zip(&mut columns) {
                journal
                    .read(batch, column, &mut translation, cells)
                    .ok_or_else(|| Error::damaged(self.path, "a name is missing"))?;
            }
            each(&columns, translation.names)
                .map_err(|reason| Error::damaged(self.path, reason))?;
        }
        Ok(())
    }
}
