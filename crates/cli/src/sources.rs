//! The source files that a page quotes.

use std::fs;
use std::path::Path;

/// A run may come from someone else, and the page may go to them: it must not name just any file.
const EXTENSIONS: [&str; 16] = [
    "c", "cc", "cl", "cpp", "cu", "cuh", "cxx", "f", "f90", "h", "hip", "hpp", "hxx", "inc", "inl",
    "py",
];
const MAX_BYTES: u64 = 16 << 20;

pub fn read(path: &str) -> Option<String> {
    let path = Path::new(path).canonicalize().ok()?;
    let extension = path.extension()?.to_str()?.to_lowercase();
    let file = path.metadata().ok()?;
    if !EXTENSIONS.contains(&&*extension) || !file.is_file() || file.len() > MAX_BYTES {
        return None;
    }
    latchprof_text::read_to_string(fs::File::open(path).ok()?).ok()
}
