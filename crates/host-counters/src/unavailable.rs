//! Why an event cannot be counted.

use std::fmt;
use std::io::{self, ErrorKind};
use std::path::Path;

/// The kinds of obstacle that callers tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The name means nothing, or this machine lacks what it names.
    Absent,
    /// This user may not count it.
    Denied,
    /// The hardware cannot count it together with the others.
    Conflict,
    /// The process has too many files open.
    Descriptors,
    /// The kernel or a library refused for another reason.
    System,
}

/// An obstacle, which displays as a short sentence with the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unavailable {
    /// Its kind.
    pub cause: Cause,
    sentence: String,
}

impl Unavailable {
    pub(crate) fn new(cause: Cause, sentence: impl Into<String>) -> Self {
        Self { cause, sentence: sentence.into() }
    }

    pub(crate) fn absent(sentence: impl Into<String>) -> Self {
        Self::new(Cause::Absent, sentence)
    }

    pub(crate) fn descriptors() -> Self {
        Self::new(Cause::Descriptors, "too many files are open; raise `ulimit -n`")
    }

    pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Self {
        let path = path.display();
        match error.kind() {
            _ if error.raw_os_error() == Some(libc::EMFILE) => Self::descriptors(),
            ErrorKind::PermissionDenied => Self::new(
                Cause::Denied,
                format!("this user may not read {path}; have root run `chmod a+r` on it"),
            ),
            ErrorKind::NotFound => Self::absent(format!("this kernel has no {path}")),
            _ => Self::new(Cause::System, format!("cannot read {path}: {error}")),
        }
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.sentence)
    }
}

impl std::error::Error for Unavailable {}
