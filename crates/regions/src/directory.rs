//! `papi_hl_output`: setting the last run aside, and taking a name of our own there.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use latchprof_region_journal::{Description, EXTENSION, Reader};

use crate::machine;

pub const NAME: &str = "papi_hl_output";
/// A process with no rank, or whose rank is taken, gets a number from here up.
const FIRST_SPARE: u32 = 500_000;
/// A thousand ranks must not each look at a thousand files.
const SAMPLED_FILES: usize = 8;

fn is_journal(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == EXTENSION)
}

/// A journal is locked for as long as its process runs. After an exec, it is still this run's.
fn is_in_use(path: &Path, process: &Description) -> bool {
    let Some(file) = is_journal(path).then(|| File::open(path).ok()).flatten() else {
        return false;
    };
    matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock))
        || Reader::open(file).map_or(true, |other| other.description.identity == process.identity)
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

/// The files that an earlier run left.
fn earlier_run(directory: &Path, process: &Description) -> Vec<PathBuf> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    let Some(rank) = process.rank else {
        // A process that still runs may have started this one, and others that have ended.
        files.retain(|path| path.is_file());
        return if files.iter().any(|path| is_in_use(path, process)) { Vec::new() } else { files };
    };
    let stem = format!("rank_{rank:06}");
    let is_rerun = files
        .iter()
        .any(|path| path.file_stem() == Some(stem.as_ref()) && !is_in_use(path, process));
    let launched = machine::launcher_start();
    let is_old = |path: &PathBuf| modified(path).is_some_and(|time| Some(time) < launched);
    if !is_rerun && !files.iter().take(SAMPLED_FILES).any(is_old) {
        return Vec::new();
    }
    files.retain(|path| (is_rerun || is_old(path)) && path.is_file() && !is_in_use(path, process));
    files
}

fn stamp(time: SystemTime) -> String {
    let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
    // SAFETY: zeros are valid for the structure, and both pointers are to locals.
    let at = unsafe {
        let mut at: libc::tm = std::mem::zeroed();
        libc::localtime_r(&raw const seconds, &raw mut at);
        at
    };
    let day = format!("{}{:02}{:02}", at.tm_year + 1900, at.tm_mon + 1, at.tm_mday);
    format!("{day}-{:02}{:02}{:02}", at.tm_hour, at.tm_min, at.tm_sec)
}

/// Files move one by one, since ranks of the new run may be using the directory already. The place
/// is named after the file that moves last, so every rank that helps chooses the same.
fn set_aside(directory: &Path, files: Vec<PathBuf>) {
    let mut files: Vec<_> =
        files.into_iter().filter_map(|path| Some((modified(&path)?, path))).collect();
    files.sort();
    let Some(((first, _), (last, _))) = files.first().zip(files.last()) else { return };
    let mut places = (0..).map(|again| {
        let suffix = if again == 0 { String::new() } else { format!("-{again}") };
        directory.with_file_name(format!("{NAME}-{}{suffix}", stamp(*last)))
    });
    // One that was filled before these files were written holds another run of the same second.
    let Some(place) = places.find(|place| modified(place).is_none_or(|time| time > *first)) else {
        return;
    };
    let _ = DirBuilder::new().mode(0o700).create(&place);
    for (_, path) in &files {
        // Unlike a rename, a link never replaces what another rank has moved there.
        let new = place.join(path.file_name().unwrap_or_default());
        let _ = match fs::hard_link(path, &new) {
            Ok(()) => fs::remove_file(path),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            Err(_) => fs::rename(path, new),
        };
    }
}

/// A new, locked file for a journal in `parent`. Only the first process of a family sets a run aside.
pub fn claim(parent: &Path, process: &Description, is_forked: bool) -> io::Result<(PathBuf, File)> {
    let directory = std::path::absolute(parent)?.join(NAME);
    fs::create_dir_all(parent)?;
    DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
    if !is_forked {
        set_aside(&directory, earlier_run(&directory, process));
    }
    let spares = (process.pid % FIRST_SPARE + FIRST_SPARE)..;
    for number in process.rank.filter(|_| !is_forked).into_iter().chain(spares) {
        let path = directory.join(format!("rank_{number:06}.{EXTENSION}"));
        if path.with_extension("json").exists() {
            continue;
        }
        match OpenOptions::new().read(true).write(true).create_new(true).mode(0o644).open(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            // Some file systems have no locks.
            file => return file.inspect(|file| _ = file.lock()).map(|file| (path, file)),
        }
    }
    unreachable!("numbers do not run out")
}
