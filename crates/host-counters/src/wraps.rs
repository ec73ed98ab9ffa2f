//! Following an energy counter across any number of wraps.
//!
//! A region can last for hours, and the counter may wrap within a minute. So a thread reads it too,
//! more often than it can wrap, for as long as some set has it open.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::files::Field;
use crate::own_reads;

/// Twice what any one package or GPU draws.
const MAX_WATTS: f64 = 4000.0;
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

/// How a counter wraps.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    /// Where it returns to zero.
    pub counts: i64,
    /// The energy that so many counts stand for.
    pub joules: f64,
}

#[derive(Debug)]
pub struct Counter {
    path: PathBuf,
    field: Field,
    range: Range,
    /// A forked child lacks the thread.
    process: u32,
    /// The highest reading so far, with its wraps added.
    latest: AtomicI64,
    /// It has been seen beyond its range, so it does not wrap.
    is_wide: AtomicBool,
}

/// Threads' sets share a counter, and its thread.
static FOLLOWED: Mutex<Vec<Weak<Counter>>> = Mutex::new(Vec::new());

impl Counter {
    pub fn follow(path: &Path, field: Field, range: Range) -> Arc<Self> {
        let process = std::process::id();
        // The lock is never awaited: in a forked child, its holder may not exist.
        let mut followed = FOLLOWED.try_lock().ok();
        let mut known = followed.iter().flat_map(|all| all.iter()).filter_map(Weak::upgrade);
        if let Some(counter) = known.find(|known| known.path == path && known.process == process) {
            return counter;
        }
        let (latest, is_wide) = Default::default();
        let counter = Arc::new(Self { path: path.into(), field, range, process, latest, is_wide });
        if let Some(all) = &mut followed {
            all.retain(|known| known.strong_count() > 0);
            all.push(Arc::downgrade(&counter));
        }
        let period = Duration::from_secs_f64(range.joules / MAX_WATTS).max(SHORTEST_PERIOD);
        spawn_reader(Arc::downgrade(&counter), period);
        counter
    }

    /// Call this before reading the file, and give the result to [`Self::unwrapped`].
    pub fn latest(&self) -> i64 {
        self.latest.load(Acquire)
    }

    /// `reading`, with all the wraps before it added.
    pub fn unwrapped(&self, earlier: i64, reading: i64) -> i64 {
        let range = self.range.counts;
        if self.is_wide.fetch_or(reading > range, Relaxed) || reading > range {
            return reading;
        }
        let value = earlier.saturating_add(reading.saturating_sub(earlier).rem_euclid(range));
        self.latest.fetch_max(value, AcqRel);
        value
    }

    fn read(&self) {
        let Ok(file) = File::open(&self.path) else { return };
        let mut buffer = [0; 4096];
        let earlier = self.latest();
        // SAFETY: the buffer is writable for its length.
        let (length, _) = own_reads::tallied(|| unsafe {
            libc::pread(file.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len(), 0)
        });
        if let Some(reading) = length.and_then(|length| self.field.parse(&buffer[..length])) {
            self.unwrapped(earlier, reading);
        }
    }
}

/// The thread inherits a mask that blocks every signal, so that it takes none of the program's.
fn spawn_reader(counter: Weak<Counter>, period: Duration) {
    let read_while_open = move || {
        loop {
            std::thread::sleep(period);
            match counter.upgrade() {
                Some(counter) if !counter.is_wide.load(Relaxed) => counter.read(),
                _ => return,
            }
        }
    };
    // SAFETY: zeros are valid sets of signals, and the calling thread gets its own mask back.
    unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut before);
        let _ = std::thread::Builder::new().name("latchprof-wraps".into()).spawn(read_while_open);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut());
    }
}
