//! What several targets do with their input. An error is a fine answer to it, and a panic is not.

use std::io::Write;
use std::path::Path;

use latchprof_analysis::{Filter, summarize};
use tempfile::NamedTempFile;

/// A temporary file that holds `bytes`.
pub fn file_with(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// Opens `path` and sums it up, as `latchprof report` does.
pub fn report(path: &Path) {
    if let Ok(run) = latchprof_formats::open(path, &|_| {}) {
        let _ = summarize(&run, &Filter::default());
    }
}
