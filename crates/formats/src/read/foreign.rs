//! Profiles that latchprof knows by sight and cannot read, so that it can say what they are.

use std::path::Path;

use super::sqlite::{self, Database};
use super::text::Text;

pub const REMEDY: &str = "Record the job with `latchprof record -- COMMAND`, or with rocprofv3 or \
    the PyTorch profiler, whose files latchprof reads";

/// Binary formats without a signature, by how their names end.
const ENDINGS: [(&str, &str); 5] = [
    (".xplane.pb", "an XPlane profile from JAX or TensorFlow"),
    (".pftrace", "a Perfetto trace"),
    (".otf2", "an OTF2 trace"),
    (".nsys-rep", "a report from Nsight Systems"),
    (".att", "a thread trace from rocprofv3"),
];
/// Databases, by a table that each has.
const TABLES: [(&str, &str); 2] = [
    ("rocpd_op", "an rpd database from rocmProfileData"),
    ("StringIds", "a database from Nsight Systems"),
];

fn format_of(path: &Path) -> Option<&'static str> {
    let name = path.file_name()?.to_string_lossy();
    if let Some((_, format)) = ENDINGS.iter().find(|(ending, _)| name.ends_with(ending)) {
        return Some(format);
    }
    if !Text::open(path, &|_| {}).ok()?.rest().starts_with(sqlite::MAGIC) {
        return None;
    }
    let database = Database::open(path, &|_| {}).ok()?;
    TABLES.iter().find(|(table, _)| database.has(table)).map(|&(_, format)| format)
}

/// What the file is and what to do about it, if it is such a profile.
pub fn refusal(path: &Path) -> Option<String> {
    Some(format!("it is {}, a format that latchprof does not read. {REMEDY}", format_of(path)?))
}
