//! Debug information that is installed apart from its binary, where gdb would look for it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use latchprof_inject::open_regular;
use object::Object;

use super::Binary;

pub const DEBUG_DIRECTORY: &str = "/usr/lib/debug";

fn open(owner: &Binary, path: PathBuf) -> Option<Binary> {
    let file = open_regular(&owner.root.join(path.strip_prefix("/").ok()?))?;
    Binary::new(file, path, owner.root.clone())
}

/// A build id as paths and servers spell it.
pub fn hexadecimal(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Where a `directory` of debug files has the one whose build id is `hex`.
pub fn in_directory(directory: &Path, hex: &str) -> Option<PathBuf> {
    let (first, rest) = hex.split_at_checked(2)?;
    Some(directory.join(format!(".build-id/{first}/{rest}.debug")))
}

fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    in_directory(Path::new(DEBUG_DIRECTORY), &hexadecimal(id))
}

fn has_build_id(binary: &Binary, id: &[u8]) -> bool {
    binary.elf().build_id() == Ok(Some(id))
}

/// The file that was split from `binary`. One from another build is never taken.
pub fn separate(binary: &Binary) -> Option<Binary> {
    let elf = binary.elf();
    let id = elf.build_id().ok().flatten();
    let linked = || {
        let (name, checksum) = elf.gnu_debuglink().ok()??;
        let directory = binary.path.parent()?;
        let directories = [
            directory.into(),
            directory.join(".debug"),
            Path::new(DEBUG_DIRECTORY).join(directory.strip_prefix("/").ok()?),
        ];
        let mut candidates = directories
            .into_iter()
            .map(|directory| directory.join(OsStr::from_bytes(name)))
            .filter(|path| *path != binary.path);
        candidates.find_map(|path| {
            open(binary, path).filter(|found| {
                id.map_or_else(
                    || crc32fast::hash(found.data()) == checksum,
                    |id| has_build_id(found, id),
                )
            })
        })
    };
    id.and_then(by_build_id).and_then(|path| open(binary, path)).or_else(linked)
}

/// The [`separate`] file, unless `binary` has debug information of its own.
pub fn if_needed(binary: &Binary) -> Option<Binary> {
    (!binary.elf().has_debug_symbols()).then(|| separate(binary))?
}

/// The file that holds what `dwz` found `debug` to share with others.
pub fn supplement(debug: &Binary) -> Option<Binary> {
    let (name, id) = debug.elf().gnu_debugaltlink().ok()??;
    let paths = [
        debug.path.parent().map(|directory| directory.join(OsStr::from_bytes(name))),
        by_build_id(id),
    ];
    paths
        .into_iter()
        .flatten()
        .find_map(|path| open(debug, path).filter(|found| has_build_id(found, id)))
}
