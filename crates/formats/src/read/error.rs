//! Why an input could not be read.

use std::path::{Path, PathBuf};

const WHAT_WE_READ: &str = "latchprof reads its own runs, and these files or directories of them:
rocprofv3 CSV, JSON and rocpd (.db)
rocprof v1 results.csv, results.json and results.db
rocprof-compute and Omniperf workload directories
rocmProfileData databases (.rpd)
Nsight Systems' SQLite export (.sqlite)
JAX and TensorFlow profiles (.xplane.pb, .trace.json.gz)
PyTorch profiler traces, and any other Chrome trace (.json)
PAPI high-level output (papi_hl_output)
The text formats may be gzipped.";

/// Each message names the file and, where there is one, the place and the remedy.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs)]
pub enum ReadError {
    #[error(transparent)]
    Run(#[from] latchprof_run::Error),
    #[error("{} {what}.\n{WHAT_WE_READ}", path.display())]
    Unknown { path: PathBuf, what: &'static str },
    #[error("{}{}: {message}", path.display(), line.map_or(String::new(), |line| format!(", line {line}")))]
    Bad { path: PathBuf, line: Option<u64>, message: String },
}

/// What is wrong with the text of a cell. The message follows its column's heading.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CellError {
    #[error(
        "is {0}: a spreadsheet has rounded it, which destroys timestamps. Use the original file, \
         or import the columns as text before saving"
    )]
    Rounded(String),
    #[error("is `{0}`, which is not a whole number. Correct or remove the row")]
    NotWhole(String),
    #[error("is `{0}`, which is not a number. Correct or remove the row")]
    NotANumber(String),
    #[error(
        "is `{0}`, and between semicolons that point may mark thousands or decimals. Save the \
         file without thousands separators, or with commas between its cells"
    )]
    AmbiguousPoint(String),
}

/// The number in a cell, or `None` if the cell is empty.
pub type CellValue<T> = Result<Option<T>, CellError>;

/// What is wrong with a row of a table.
#[derive(Debug, thiserror::Error)]
pub enum RowError {
    /// A column's heading, and the fault in its cell. The box keeps every cell's `Result` small.
    #[error("{} {}", .0.0, .0.1)]
    Cell(Box<(String, CellError)>),
    #[error("the row does not have the header's {0} columns. Correct or remove it")]
    Ragged(usize),
    #[error("it ends before it starts")]
    EndsBeforeStart,
    #[error("it has no count of calls")]
    NoCount,
}

impl RowError {
    /// Whether a spreadsheet has dropped a number's digits, which no cut in the file can explain.
    pub fn is_rounding(&self) -> bool {
        matches!(self, Self::Cell(fault) if matches!(fault.1, CellError::Rounded(_)))
    }
}

/// A reader's error, which does not know its file.
#[derive(Debug)]
pub enum Problem {
    /// The file ends early. All that came before has been taken.
    CutShort,
    /// The file is whole, and holds nothing that we read. The text says what it is.
    Foreign(String),
    Bad {
        line: Option<u64>,
        message: String,
    },
}

pub type Result<T, E = Problem> = std::result::Result<T, E>;

impl Problem {
    pub fn new(message: impl ToString) -> Self {
        Self::Bad { line: None, message: message.to_string() }
    }

    pub fn at(line: u64, message: impl ToString) -> Self {
        Self::Bad { line: Some(line), message: message.to_string() }
    }

    pub fn in_file(self, path: &Path) -> ReadError {
        let (line, message) = match self {
            Self::CutShort => (
                None,
                "it is cut short before its first record; copy it again from the original".into(),
            ),
            Self::Foreign(message) => (None, message),
            Self::Bad { line, message } => (line, message),
        };
        ReadError::Bad { path: path.into(), line, message }
    }
}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        Self::new(format!("cannot read it: {error}"))
    }
}
