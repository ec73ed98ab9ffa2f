//! Remembering which features have passed on which models of GPU, with an empty file for each in the
//! user's cache. A failure is not remembered, since its cause may be mended.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use latchprof_inject::Process;

use crate::child::Deadline;
use crate::feature::Feature;
use crate::job::runtime_files;

const LOCK_STEP: Duration = Duration::from_millis(20);

/// The passes of one build of latchprof, with one runtime and driver, for one user's jobs.
pub struct Passes {
    /// Tells all those apart from others.
    pub key: String,
    /// There is none if the user has no cache.
    directory: Option<PathBuf>,
}

fn checksum(file: File) -> io::Result<u32> {
    let (mut file, mut hasher) =
        (BufReader::with_capacity(1 << 16, file), crc32fast::Hasher::new());
    while let length @ 1.. = file.fill_buf().map(|bytes| {
        hasher.update(bytes);
        bytes.len()
    })? {
        file.consume(length);
    }
    Ok(hasher.finalize())
}

impl Passes {
    /// Those for the runtime of `process`, or none if it has loaded no AMD runtime.
    pub fn of(process: Process) -> Result<Option<Self>> {
        let process = process.living();
        let runtime = runtime_files(process)?;
        if runtime.is_empty() {
            return Ok(None);
        }
        let user = process.status()?.numbers("Uid").nth(1).unwrap_or(0);
        let driver = ["/proc/sys/kernel/osrelease", "/sys/module/amdgpu/version"];
        let driver = driver.map(|path| fs::read(path).unwrap_or_default()).concat();
        let mut key = format!("{user}-{:08x}", crc32fast::hash(&driver));
        for file in [File::open("/proc/self/exe")?].into_iter().chain(runtime) {
            key += &format!("-{:08x}", checksum(file)?);
        }
        let directory =
            latchprof_record::cache_directory().map(|cache| cache.join("selftests").join(&key));
        Ok(Some(Self { key, directory }))
    }

    fn path(&self, model: u64, feature: Feature) -> Option<PathBuf> {
        Some(self.directory.as_ref()?.join(format!("{}-{model:016x}", feature.name())))
    }

    pub fn has(&self, model: u64, feature: Feature) -> bool {
        self.path(model, feature).is_some_and(|path| path.exists())
    }

    /// Whether `feature` has passed on any model.
    pub fn has_any(&self, feature: Feature) -> bool {
        let files = self.directory.iter().flat_map(fs::read_dir).flatten().flatten();
        let start = format!("{}-", feature.name());
        files.into_iter().any(|file| file.file_name().to_string_lossy().starts_with(&start))
    }

    fn create(&self, path: PathBuf) -> Option<File> {
        fs::create_dir_all(self.directory.as_ref()?).and_then(|()| File::create(path)).ok()
    }

    /// Remembers a pass, or forgets one after a failure. If that cannot be done, it is tested again.
    pub fn note(&self, model: u64, feature: Feature, has_passed: bool) {
        match self.path(model, feature) {
            Some(path) if has_passed => _ = self.create(path),
            Some(path) => _ = fs::remove_file(path),
            None => {}
        }
    }

    /// Waits for other recorders that are testing, such as those of a job's other ranks. The turn
    /// lasts until the result is dropped. Where files cannot be locked, all test at once.
    pub fn take_turn(&self, deadline: Deadline) -> Option<File> {
        let file = self.create(self.directory.as_ref()?.join("lock"))?;
        while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && deadline.check().is_ok() {
            std::thread::sleep(LOCK_STEP);
        }
        Some(file)
    }
}
