//! Telling what a file is from its contents, and reading it.

use std::path::{Path, PathBuf};

use super::error::{Problem, ReadError, Result};
use super::json::Json;
use super::layout::Rows;
use super::sink::Sink;
use super::sqlite::{self, Database};
use super::text::{Progress, Text};
use super::{
    chrome, csv, nsys, papi, region_journal, rocpd, rocprof_db, rocprofv3_json, rpd, tree,
    workload, xplane,
};

/// Where a recording is there in several formats, the earliest here that has a subject supplies it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Rocpd,
    Rocprofv3Json,
    RocprofDatabase,
    CsvTrace,
    ChromeTrace,
    Rpd,
    Nsys,
    XPlane,
    CsvCounters,
    CsvStatistics,
    CsvDomainStatistics,
    RegionJournal,
    Papi,
    /// A whole directory.
    Workload,
}

pub struct Source {
    pub path: PathBuf,
    pub format: Format,
    /// For CSV.
    pub rows: Option<Rows>,
    pub bytes: u64,
}

impl Source {
    /// `None` if it is nothing that we read.
    pub fn identify(path: &Path) -> Result<Option<Self>> {
        let mut json = Json(Text::open(path, &|_| {})?);
        let mut rows = None;
        let format = if json.0.rest().starts_with(sqlite::MAGIC) {
            database_format(path)?
        } else if latchprof_region_journal::is_journal(json.0.rest()) {
            Some(Format::RegionJournal)
        } else if xplane::recognises(json.0.rest()) {
            Some(Format::XPlane)
        } else if json.0.rest().trim_ascii_start().starts_with(b"{") {
            json_format(&mut json)
        } else if chrome::is_bare_list(json.0.rest()) {
            Some(Format::ChromeTrace)
        } else if let Some(header) = csv::Header::find(json.0.rest()) {
            rows = header.layout.rows();
            let is_by_domain = || {
                memchr::memmem::find(path.as_os_str().as_encoded_bytes(), b"domain_stats.")
                    .is_some()
            };
            rows.map(|rows| match rows {
                Rows::Counters => Format::CsvCounters,
                Rows::Statistics if is_by_domain() => Format::CsvDomainStatistics,
                Rows::Statistics => Format::CsvStatistics,
                _ => Format::CsvTrace,
            })
        } else {
            None
        };
        let bytes = path.metadata()?.len();
        Ok(format.map(|format| Self { path: path.into(), format, rows, bytes }))
    }

    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn read(&self, progress: Progress, sink: &mut Sink) -> Result<(), ReadError> {
        let text = || Text::open(&self.path, progress);
        let json = || text().map(Json);
        let database = || Database::open(&self.path, progress);
        let result = match self.format {
            Format::Workload => return workload::read(&self.path, progress, sink),
            Format::Rocpd => database().and_then(|database| rocpd::read(database, sink)),
            Format::RocprofDatabase => {
                database().and_then(|database| rocprof_db::read(database, sink))
            }
            Format::Rocprofv3Json => rocprofv3_json::read(json, sink),
            Format::ChromeTrace => chrome::read(json, &self.file_name(), sink),
            Format::Rpd => database().and_then(|database| rpd::read(database, sink)),
            Format::Nsys => database().and_then(|database| nsys::read(database, sink)),
            Format::XPlane => xplane::read(&self.path, progress, sink),
            Format::RegionJournal => region_journal::read(&self.path, progress, sink),
            Format::Papi => json().and_then(|json| papi::read(json, &self.file_name(), sink)),
            Format::CsvTrace
            | Format::CsvCounters
            | Format::CsvStatistics
            | Format::CsvDomainStatistics => {
                text().and_then(|text| csv::read(text, tree::subject(&self.file_name()), sink))
            }
        };
        sink.end_file(&self.path, result)
    }
}

/// Why a file that looks like rocprof's CSV is not one, if that is the case.
pub fn explain_unknown(path: &Path) -> Option<Problem> {
    let header = csv::Header::find(Text::open(path, &|_| {}).ok()?.rest())?;
    Some(Problem::new(format!(
        "it has {} of rocprof's columns, but a trace needs a name (Kernel_Name, Function, \
         Direction or Operation), Start_Timestamp and End_Timestamp. Use the file as \
         rocprof wrote it",
        header.layout.known_columns()
    )))
}

fn database_format(path: &Path) -> Result<Option<Format>> {
    if path.extension().is_some_and(|extension| extension == "gz") {
        return Err(Problem::new(
            "a database cannot be read while it is gzipped; unpack it with gunzip",
        ));
    }
    let database = Database::open(path, &|_| {})?;
    let formats = [
        (Format::Rocpd, rocpd::recognises(&database)),
        (Format::RocprofDatabase, rocprof_db::recognises(&database)),
        (Format::Rpd, rpd::recognises(&database)),
        (Format::Nsys, nsys::recognises(&database)),
    ];
    match formats.into_iter().find(|&(_, is_it)| is_it) {
        Some((format, _)) => Ok(Some(format)),
        None => database.finish().map(|()| None),
    }
}

fn json_format(json: &mut Json) -> Option<Format> {
    let mut format = None;
    // An error is how the walk is stopped, and is met again if the file is read.
    let _ = json.members(|json, key| {
        format = match key {
            rocprofv3_json::KEY => Some(Format::Rocprofv3Json),
            chrome::KEY => Some(Format::ChromeTrace),
            _ if papi::KEYS.contains(&key) => Some(Format::Papi),
            _ => return json.skip_unescaped(),
        };
        Err(Problem::CutShort)
    });
    format
}
