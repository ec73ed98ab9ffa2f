//! Taking turns with other helpers, which would otherwise mistake each other for a debugger, or
//! each load a copy of the library.

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};

use crate::{Error, Process};

/// Longer than another's whole search for a thread.
const TIMEOUT: Duration = Duration::from_secs(6);

/// Ends when it is dropped or its holder dies.
pub struct Turn {
    _lock: Option<File>,
}

impl Turn {
    pub fn take(process: Process) -> Result<Self, Error> {
        // Only the process's owner can open this. Anybody else is told why not by a later step.
        let lock = File::open(process.path("fd")).ok();
        let began = Instant::now();
        while let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            if began.elapsed() > TIMEOUT {
                return Err(Error::Occupied);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(Self { _lock: lock })
    }
}
