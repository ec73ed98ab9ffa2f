//! Opening an input, with a sign of life if that takes long.

use std::cell::Cell;
use std::io::{ErrorKind, IsTerminal, stderr};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use latchprof_analysis::metrics::MetricsError;
use latchprof_formats::ReadError;
use latchprof_record::{DebugFiles, Notice, is_in_foreground};
use latchprof_render::printable;
use latchprof_run::{Error, Reviser, Run, Selection};

use crate::output::{say, warning};

const QUIET_AT_FIRST: Duration = Duration::from_millis(500);
const REDRAW_EVERY: Duration = Duration::from_millis(200);

/// Calls `read`, and again if a file of its run went missing meanwhile. A flight recorder removes
/// its oldest files as it goes, and the run's description then no longer lists them.
pub fn read_afresh<T>(mut read: impl FnMut() -> Result<T>) -> Result<T> {
    const RETRIES: usize = 10;
    let is_gone = |cause: &(dyn std::error::Error + 'static)| {
        let error = match (cause.downcast_ref(), cause.downcast_ref()) {
            (Some(MetricsError::Run(error)), _) | (_, Some(ReadError::Run(error))) => Some(error),
            _ => cause.downcast_ref(),
        };
        matches!(error, Some(Error::Read { cause, .. }) if cause.kind() == ErrorKind::NotFound)
    };
    for _ in 0..RETRIES {
        match read() {
            Err(error) if error.chain().any(is_gone) => {}
            result => return result,
        }
    }
    read()
}

/// Opens an input, and narrows it to `selection`.
pub fn open_narrowed(path: &Path, selection: &Selection) -> Result<Run> {
    open(path)?.narrowed(selection).with_context(|| path.display().to_string())
}

pub fn open(path: &Path) -> Result<Run> {
    if path.is_dir() {
        path.read_dir().with_context(|| {
            format!(
                "cannot read {}; a run is private to \
            the user who recorded it",
                path.display()
            )
        })?;
    }
    let (next_draw, is_shown) = (Cell::new(Instant::now() + QUIET_AT_FIRST), Cell::new(false));
    let run = latchprof_formats::open(path, &|share| {
        if Instant::now() >= next_draw.get() {
            next_draw.set(Instant::now() + REDRAW_EVERY);
            if stderr().is_terminal() && is_in_foreground(stderr()) {
                say(&format!("\rReading: {:.0}%\x1b[K", 100.0 * share));
                is_shown.set(true);
            }
        }
    });
    if is_shown.get() {
        say("\r\x1b[K");
    }
    // A comparison opens many runs of one program, and must not ask a server again for each.
    static DEBUG_FILES: LazyLock<Arc<dyn Reviser>> =
        LazyLock::new(|| Arc::new(DebugFiles::new(tell_of_debug_files)));
    Ok(run?.revised(&DEBUG_FILES))
}

fn tell_of_debug_files(notice: Notice) {
    let is_watched = stderr().is_terminal() && is_in_foreground(stderr());
    match notice {
        Notice::Asking(file) if is_watched => {
            say(&format!("Asking debuginfod for {}\x1b[K\r", printable(file)));
        }
        Notice::Answered if is_watched => say("\x1b[K"),
        Notice::Asking(_) | Notice::Answered => {}
        Notice::Warning(text) => warning(text),
    }
}
