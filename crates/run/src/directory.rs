//! The files of a run, and the order of writing that keeps it readable at every moment.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::journal::Journal;
use crate::{Error, PartInfo, Table, parquet_file};

pub(crate) const FORMAT: &str = "latchprof-run";
pub(crate) const VERSION: u64 = 1;
/// Linux leaves written pages in memory for 30 s by default.
const BRIEF_NS: i64 = 30_000_000_000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub format: String,
    pub version: u64,
    /// Tells the ranks of one job from those of another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<u32>,
}

/// The contents of `parts/PART.json`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    #[serde(flatten)]
    pub info: PartInfo,
    /// The CRC-32 of each Parquet file, by table and segment, so that a bad copy is noticed.
    pub files: BTreeMap<String, Vec<(u64, u32)>>,
}

/// Where a run's files are.
#[derive(Clone, Debug)]
pub struct RunDirectory(pub(crate) PathBuf);

impl RunDirectory {
    /// The path of the run's directory.
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn manifest(&self) -> PathBuf {
        self.0.join("manifest.json")
    }

    pub(crate) fn parts(&self) -> PathBuf {
        self.0.join("parts")
    }

    pub(crate) fn info(&self, part: &str) -> PathBuf {
        self.parts().join(format!("{part}.json"))
    }

    pub(crate) fn journals(&self, part: &str) -> PathBuf {
        self.parts().join(part)
    }

    pub(crate) fn parquet(&self, table: Table, part: &str, segment: u64) -> PathBuf {
        self.0.join(table.name()).join(format!("part={part}/{segment:06}.parquet"))
    }

    /// Adds a part. Recorders on many hosts can do so at once.
    pub fn add_part(&self, info: &PartInfo) -> Result<PartFiles, Error> {
        private_directory(&self.parts()).map_err(Error::writing(&self.parts()))?;
        let host =
            info.host.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_");
        let mut part = format!("{host}-{}", info.pid.unwrap_or(0));
        let stem = part.len();
        for attempt in 2.. {
            match DirBuilder::new().mode(0o700).create(self.journals(&part)) {
                Ok(()) if !self.info(&part).exists() => break,
                Ok(()) => drop(fs::remove_dir(self.journals(&part))),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(Error::writing(&self.journals(&part))(error)),
            }
            part.replace_range(stem.., &format!("-{attempt}"));
        }
        let files =
            PartFiles { segment: Segment { run: self.clone(), part, number: 1 }, journal: None };
        files.segment.describe(&Description { info: info.clone(), files: BTreeMap::new() })?;
        Ok(files)
    }
}

pub(crate) fn private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).recursive(true).create(path)
}

/// It has to be new, so a link that somebody put in its place is never followed.
pub(crate) fn private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

pub(crate) fn json(value: &impl Serialize) -> Vec<u8> {
    (serde_json::to_string_pretty(value).expect("plain data serialises") + "\n").into_bytes()
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let text = File::open(path).and_then(latchprof_text::read_to_string);
    serde_json::from_str(&text.map_err(Error::reading(path))?)
        .map_err(|error| Error::damaged(path, error))
}

pub(crate) fn checksum(path: &Path) -> Result<u32, Error> {
    fs::read(path).map(|bytes| crc32fast::hash(&bytes)).map_err(Error::reading(path))
}

/// Makes `path` appear whole or not at all.
fn publish(path: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> Result<(), Error> {
    let draft = path.with_extension("tmp");
    let result =
        private_file(&draft).and_then(|file| write(&file)).and_then(|()| fs::rename(&draft, path));
    result.map_err(|error| {
        let _ = fs::remove_file(&draft);
        Error::writing(path)(error)
    })
}

/// A part that is being written.
pub struct PartFiles {
    segment: Segment,
    journal: Option<File>,
}

impl PartFiles {
    /// Appends what a [`PartWriter`](crate::PartWriter) gave to the current journal.
    pub fn append(&mut self, entries: &[u8]) -> Result<(), Error> {
        let path = self.segment.journal();
        let journal = match &mut self.journal {
            Some(journal) => journal,
            none => none.insert(private_file(&path).map_err(Error::writing(&path))?),
        };
        journal.write_all(entries).map_err(Error::writing(&path))
    }

    /// Ends the current journal, and returns it to be sealed.
    pub fn end_segment(&mut self) -> Segment {
        let ended = self.segment.clone();
        self.segment.number += 1;
        self.journal = None;
        ended
    }
}

/// One stretch of a part: a journal at first, then a Parquet file for each table.
#[derive(Clone)]
pub struct Segment {
    pub(crate) run: RunDirectory,
    pub(crate) part: String,
    pub(crate) number: u64,
}

impl Segment {
    fn journal(&self) -> PathBuf {
        self.run.journals(&self.part).join(format!("{:06}.journal", self.number))
    }

    pub(crate) fn describe(&self, description: &Description) -> Result<(), Error> {
        publish(&self.run.info(&self.part), |mut file| file.write_all(&json(description)))
    }

    /// Replaces the journal with Parquet. Seal a part's segments in order. Readers ignore a
    /// segment's Parquet until its journal is gone, so a failure at any step loses nothing.
    pub fn seal(&self) -> Result<(), Error> {
        let path = self.journal();
        let journal = Journal::new(fs::read(&path).map_err(Error::reading(&path))?);
        if let Some(offset) = journal.damaged_at {
            return Err(Error::damaged(&path, format!("at byte {offset}")));
        }
        let mut description: Description = read_json(&self.run.info(&self.part))?;
        description.info = journal.info().unwrap_or(description.info);
        // The journal of a brief process is not on the disk yet either, so a crash of the machine
        // costs nothing more. Waiting for each file of thousands of processes would take minutes.
        let PartInfo { start_ns, end_ns, complete, .. } = description.info;
        let is_brief = complete && self.number == 1 && end_ns.saturating_sub(start_ns) < BRIEF_NS;
        for &table in Table::ALL.iter().filter(|&&table| journal.batches(table).next().is_some()) {
            let sealed = self.run.parquet(table, &self.part, self.number);
            sealed.parent().map_or(Ok(()), private_directory).map_err(Error::writing(&sealed))?;
            publish(&sealed, |file| {
                parquet_file::write(file, &journal, table)?;
                if is_brief { Ok(()) } else { file.sync_data() }
            })?;
            let files = description.files.entry(table.name().into()).or_default();
            files.push((self.number, checksum(&sealed)?));
        }
        self.describe(&description)?;
        fs::remove_file(&path).map_err(Error::writing(&path))?;
        if description.info.complete {
            let _ = fs::remove_dir(self.run.journals(&self.part));
        }
        Ok(())
    }
}
