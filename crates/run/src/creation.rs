//! Starting a run: alone, or as one of a job's ranks, which share it without locks.
//!
//! Each decision is one step of the file system that only one process can win. The first rank's
//! manifest names its job, the others join if it is theirs too, and each takes `ranks/N` for itself.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::directory::{
    FORMAT, Manifest, VERSION, json, private_directory, private_file, read_json,
};
use crate::{Error, RunDirectory};

const DRAFT_PREFIX: &str = ".latchprof-draft";
/// How long another rank may take between two steps of making or removing the run.
const PATIENCE: Duration = Duration::from_secs(10);
/// How often the run may vanish under a rank, as it does when another's program cannot start.
const MAX_MISSES: u32 = 20;
/// Where the launcher gives a job no id, a run older than this is another job's.
const LONGEST_START: Duration = Duration::from_secs(600);

/// One process of a parallel job.
#[derive(Clone, Copy, Debug)]
pub struct Rank {
    /// The rank's number, from 0.
    pub number: u32,
    /// How many ranks the job has, if its launcher says.
    pub of: Option<u32>,
    /// A checksum of what the launcher says of the job.
    pub job: u32,
    /// Whether the checksum tells this job from an earlier one of the same size.
    pub is_job_unique: bool,
}

fn manifest(job: Option<u32>) -> Vec<u8> {
    json(&Manifest { format: FORMAT.into(), version: VERSION, job })
}

fn drafts() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(DRAFT_PREFIX);
    builder
}

impl RunDirectory {
    /// Starts a run, private to its owner, at a path that is new or an empty directory.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let run = Self(path.into());
        run.start(None).map(|()| run)
    }

    /// Starts a run for the job of `rank`, or joins the one that another of its ranks started.
    pub fn join(path: &Path, rank: Rank) -> Result<Self, Error> {
        let (run, began, mut misses) = (Self(path.into()), Instant::now(), 0);
        loop {
            let is_ours = match run.start(Some(rank.job)) {
                Ok(()) => Some(true),
                Err(Error::Exists(_)) => run.is_of_job(rank),
                Err(Error::Write { cause, .. })
                    if cause.kind() == ErrorKind::NotFound && misses < MAX_MISSES =>
                {
                    None
                }
                Err(error) => return Err(error),
            };
            let claim = match is_ours {
                Some(true) => private_file(&run.claim(rank)).map(drop),
                None if misses < MAX_MISSES => Err(ErrorKind::NotFound.into()),
                _ => Err(ErrorKind::AlreadyExists.into()),
            };
            misses += u32::from(is_ours.is_none());
            match claim {
                Ok(()) => return Ok(run),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    return Err(Error::Exists(path.into()));
                }
                Err(error) if error.kind() == ErrorKind::NotFound && began.elapsed() < PATIENCE => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                Err(error) => return Err(Error::writing(path)(error)),
            }
        }
    }

    fn start(&self, job: Option<u32>) -> Result<(), Error> {
        let started = match self.0.symlink_metadata() {
            Ok(_) => self.start_in_place(job),
            Err(_) => self.start_anew(job),
        };
        started.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty => {
                Error::Exists(self.0.clone())
            }
            _ => Error::writing(&self.0)(error),
        })
    }

    /// The directory appears with its manifest in it, so it opens whenever its recorder is killed.
    fn start_anew(&self, job: Option<u32>) -> io::Result<()> {
        let path: PathBuf = std::path::absolute(&self.0)?.components().collect();
        let parent = path.parent().unwrap_or(&path);
        fs::create_dir_all(parent)?;
        let draft = drafts().permissions(Permissions::from_mode(0o700)).tempdir_in(parent);
        // The draft's name would mean nothing to the user.
        let draft = draft.map_err(|error| io::Error::from(error.kind()))?;
        let run = Self(draft.path().into());
        private_file(&run.manifest())?.write_all(&manifest(job))?;
        job.map_or(Ok(()), |_| private_directory(&run.ranks()))?;
        fs::rename(draft.path(), &path).map(|()| drop(draft.keep()))
    }

    fn start_in_place(&self, job: Option<u32>) -> io::Result<()> {
        let is_draft =
            |entry: fs::DirEntry| entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX);
        if !fs::read_dir(&self.0).is_ok_and(|mut all| all.all(|entry| entry.is_ok_and(is_draft))) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let draft = drafts().tempfile_in(&self.0);
        let mut draft = draft.map_err(|error| io::Error::from(error.kind()))?;
        draft.write_all(&manifest(job))?;
        draft.persist_noclobber(self.manifest())?;
        job.map_or(Ok(()), |_| private_directory(&self.ranks()))
    }

    /// `None` if there is no manifest to tell.
    fn is_of_job(&self, rank: Rank) -> Option<bool> {
        let file = self.manifest().symlink_metadata().ok()?;
        // SAFETY: no preconditions.
        if file.uid() != unsafe { libc::geteuid() } {
            return Some(false);
        }
        let age = file.modified().ok().and_then(|time| time.elapsed().ok());
        let is_recent = rank.is_job_unique || age.is_none_or(|age| age < LONGEST_START);
        Some(read_json::<Manifest>(&self.manifest()).ok()?.job == Some(rank.job) && is_recent)
    }

    fn ranks(&self) -> PathBuf {
        self.0.join("ranks")
    }

    fn claim(&self, rank: Rank) -> PathBuf {
        self.ranks().join(rank.number.to_string())
    }

    /// Takes back [`Self::create`] if no part was added, as when the program could not start.
    /// Returns whether it did.
    pub fn remove_if_unused(&self) -> bool {
        let unused = !self.parts().exists();
        if unused {
            let _ = fs::remove_file(self.manifest()).and_then(|()| fs::remove_dir(&self.0));
        }
        unused
    }

    /// Takes back [`Self::join`] for a rank that recorded nothing. The last one removes the run.
    pub fn withdraw(&self, rank: Rank) {
        if fs::remove_file(self.claim(rank)).and_then(|()| fs::remove_dir(self.ranks())).is_ok() {
            self.remove_if_unused();
        }
    }

    /// Tells the job's other ranks that a flight recorder's trigger has fired.
    pub fn announce_trigger(&self) {
        let _ = private_file(&self.ranks().join("triggered"));
    }

    /// Whether any rank has done so.
    pub fn is_triggered(&self) -> bool {
        self.ranks().join("triggered").exists()
    }

    /// Notes that `rank` has finished, and how many `events` it had. Once all ranks have, just one
    /// of them is given the sum.
    pub fn finish_rank(&self, rank: Rank, events: u64) -> Option<u64> {
        let done = self.ranks().join(format!("{}.done.{events}", rank.number));
        private_file(&done).ok()?;
        let events_of = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.split_once(".done.")?.1.parse::<u64>().ok()
        };
        let all: Vec<_> =
            fs::read_dir(self.ranks()).ok()?.flatten().filter_map(events_of).collect();
        let is_last = all.len() >= rank.of? as usize
            && private_file(&self.ranks().join("summarised")).is_ok();
        is_last.then(|| all.into_iter().fold(0, u64::saturating_add))
    }
}
