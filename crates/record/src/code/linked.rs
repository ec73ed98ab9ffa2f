//! The files that a program is linked with, and whether it can come to run any others.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use latchprof_inject::open_regular;
use latchprof_loaded_elf::glob_matches_any;
use object::{Object, ObjectSymbol};

use super::Binary;

/// A program that imports one of these may come to run code that it was not linked with.
const BRINGS_MORE: [&[u8]; 7] =
    [b"dlopen", b"dlmopen", b"exec[lv]*", b"fexecve", b"posix_spawn*", b"system", b"popen"];

/// The files that the loader would map for `program`, and last that itself.
fn linked_files(program: &OsStr) -> Option<Vec<PathBuf>> {
    let path = std::env::var_os("PATH").filter(|_| !program.as_encoded_bytes().contains(&b'/'));
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let directories = Vec::from_iter(std::env::split_paths(&path.unwrap_or_default()));
    let program =
        directories.iter().map(|it| it.join(program)).find(is_program)?.canonicalize().ok()?;
    let listed = Command::new("ldd")
        .arg(&program)
        .stdin(Stdio::null())
        .output()
        .ok()
        .filter(|it| it.status.success())?;
    let lines = String::from_utf8_lossy(&listed.stdout).into_owned();
    let libraries = lines
        .lines()
        .filter_map(|line| line.rsplit_once(" (0x")?.0.rsplit(['\t', '>']).next())
        .map(|it| Path::new(it.trim()));
    let is_loader = |path: &Path| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("ld-"))
    };
    Some(
        libraries
            .filter(|it| !is_loader(it))
            .filter_map(|it| it.canonicalize().ok())
            .chain([program])
            .collect(),
    )
}

/// The libraries of `program` that can be opened, and last the program itself.
pub fn linked_binaries(program: &OsStr) -> Vec<Arc<Binary>> {
    let open = |path: PathBuf| Binary::new(open_regular(&path)?, path, "/".into()).map(Arc::new);
    linked_files(program).into_iter().flatten().filter_map(open).collect()
}

impl Binary {
    /// Whether it imports a symbol that matches one of `globs`.
    pub fn imports_any(&self, globs: &[&[u8]]) -> bool {
        let elf = self.elf();
        let mut imports = elf.dynamic_symbols().filter(|it| it.is_undefined());
        imports.any(|it| it.name_bytes().is_ok_and(|name| glob_matches_any(globs, name)))
    }

    /// Whether it can load a library or start a program.
    pub fn brings_more(&self) -> bool {
        self.imports_any(&BRINGS_MORE)
    }
}
