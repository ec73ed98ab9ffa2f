//! The user's cache, where the libraries that are preloaded into programs are kept.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

/// The owner that a user namespace shows for users whom it does not know, the host's root too.
const UNMAPPED_USER: u32 = 65534;

/// The user's cache if there is one, and the directory that stands in for it.
fn directories() -> (Option<PathBuf>, PathBuf) {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    let temporary = env::temp_dir().join(format!("latchprof-{}", geteuid()));
    (cache.map(|cache| cache.join("latchprof")), temporary)
}

/// A directory that lasts between recordings, and that only this user can write to.
pub fn cache_directory() -> Option<PathBuf> {
    let (cache, temporary) = directories();
    cache
        .into_iter()
        .chain([temporary])
        .find(|path| path.is_absolute() && make_private(path).is_ok())
}

/// The file outlasts the recorder, since the program's children load it whenever they start.
/// Fails with the cause and the remedy.
pub fn install(name: &str, library: &[u8]) -> Result<PathBuf, String> {
    let (cache, temporary) = directories();
    let cached = cache.and_then(|cache| install_in(&cache, name, library).ok());
    cached.map_or_else(|| install_in(&temporary, name, library), Ok).map_err(|error| {
        format!(
            "cannot put a library in {}: {error}. Set XDG_CACHE_HOME to a directory of yours that \
            can hold programs",
            temporary.display()
        )
    })
}

/// Whether another user could put a directory of their own in its place, as when `sudo` keeps `HOME`.
fn is_under_another_user(directory: &Path) -> bool {
    let is_in_namespace =
        || fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.contains("4294967295"));
    let is_foreign = |metadata: fs::Metadata| {
        let is_open = metadata.is_dir() && metadata.mode() & 0o1002 == 0o002;
        is_open || metadata.uid() != 0 && !(metadata.uid() == UNMAPPED_USER && is_in_namespace())
    };
    let resolved = directory.ancestors().find_map(|path| path.canonicalize().ok());
    let mut above = directory.ancestors().chain(resolved.iter().flat_map(|path| path.ancestors()));
    above.any(|path| path.symlink_metadata().is_ok_and(is_foreign))
}

fn make_private(directory: &Path) -> io::Result<()> {
    let unsuitable = |reason| Err(io::Error::other(reason));
    if geteuid().is_root() && is_under_another_user(directory) {
        return unsuitable("other users can replace it");
    }
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let metadata = fs::symlink_metadata(directory)?;
    if !metadata.is_dir() || metadata.uid() != geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return unsuitable("other users can write to it");
    }
    Ok(())
}

fn install_in(directory: &Path, name: &str, library: &[u8]) -> io::Result<PathBuf> {
    let unsuitable = |reason| Err(io::Error::other(reason));
    if !directory.is_absolute()
        || directory.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
    {
        return unsuitable("LD_PRELOAD cannot name it");
    }
    make_private(directory)?;
    if statvfs(directory)?.flags().contains(FsFlags::ST_NOEXEC) {
        return unsuitable("it is mounted noexec");
    }
    let path = directory.join(format!("{name}-{:08x}.so", crc32fast::hash(library)));
    if !fs::read(&path).is_ok_and(|installed| installed == library) {
        let mut draft = tempfile::NamedTempFile::new_in(directory)?;
        draft.write_all(library)?;
        draft.persist(&path)?;
    }
    Ok(path)
}

/// What to set in a program's environment for it to load `library`.
pub fn preloading(library: &Path) -> [(&'static OsStr, OsString); 2] {
    let extended = |name: &'static str, addition: &OsStr| {
        let existing = env::var_os(name).filter(|value| !value.is_empty());
        let all: Vec<_> = existing.as_deref().into_iter().chain([addition]).collect();
        (OsStr::new(name), all.join(OsStr::new(":")))
    };
    [
        extended("LD_PRELOAD", library.as_os_str()),
        // AddressSanitizer would refuse to start behind any preloaded library.
        extended("ASAN_OPTIONS", OsStr::new("verify_asan_link_order=0")),
    ]
}
