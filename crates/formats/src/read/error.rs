//! Why an input could not be read.

use std::path::{Path, PathBuf};

const WHAT_WE_READ: &str = "latchprof reads its own runs, and these files or directories of them:
rocprofv3 CSV, JSON and rocpd (.db)
rocprof v1 results.csv, results.json and results.db
rocprof-compute and Omniperf workload directories
PyTorch profiler traces (.json)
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
