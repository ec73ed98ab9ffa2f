//! What can go wrong with a run's files.

use std::io;
use std::path::{Path, PathBuf};

/// Each message names the file and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs)]
pub enum Error {
    #[error("{} already exists, and a run is never overwritten; choose another name \
        with -o", .0.display())]
    Exists(PathBuf),
    #[error("{} is not a run: it has no manifest.json; give the directory that \
        `latchprof record` wrote", .0.display())]
    NotARun(PathBuf),
    #[error("{} has format version {version}, which needs a newer latchprof", path.display())]
    TooNew { path: PathBuf, version: u64 },
    #[error("{} is damaged ({reason}); copy it again from the original run", path.display())]
    Damaged { path: PathBuf, reason: String },
    #[error("{0}")]
    NotSelectable(String),
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
}

impl Error {
    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Read { path: path.into(), cause }
    }

    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Write { path: path.into(), cause }
    }

    pub(crate) fn damaged(path: &Path, reason: impl ToString) -> Self {
        Self::Damaged { path: path.into(), reason: reason.to_string() }
    }
}
