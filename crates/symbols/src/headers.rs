//! Which source files are not the user's.

const DIRECTORIES: [&str; 4] = ["/include/hip/", "/lib/clang/", "/include/c++/", "/amd_detail/"];

/// Whether GPU code from the file at `path` is inlined into the user's, whose line is the one to give.
pub fn is_system_header(path: &str) -> bool {
    DIRECTORIES.iter().any(|directory| path.contains(directory))
}
