//! Finding devices in sysfs.

use std::path::{Path, PathBuf};

/// A directory of /sys/class, or of the tree that `LATCHPROF_SYSFS` names in place of /sys.
pub fn class(name: &str) -> PathBuf {
    let root = std::env::var_os("LATCHPROF_SYSFS").filter(|root| !root.is_empty());
    PathBuf::from(root.unwrap_or_else(|| "/sys".into())).join("class").join(name)
}

/// The entries that are named `prefix` and a number, in the order of the numbers.
pub fn numbered(directory: &Path, prefix: &str) -> Vec<(u32, PathBuf)> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let mut found: Vec<_> = entries
        .filter_map(|entry| {
            Some((entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?, entry.path()))
        })
        .collect();
    found.sort_unstable();
    found
}

/// A file's one line.
pub fn attribute(directory: &Path, name: &str) -> Option<String> {
    Some(std::fs::read_to_string(directory.join(name)).ok()?.trim().into())
}
