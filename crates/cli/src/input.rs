//! Opening an input, with a sign of life if that takes long.

use std::cell::Cell;
use std::io::{IsTerminal, stderr};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use latchprof_record::is_in_foreground;
use latchprof_run::{Run, Selection};

use crate::output::say;

const QUIET_AT_FIRST: Duration = Duration::from_millis(500);
const REDRAW_EVERY: Duration = Duration::from_millis(200);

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
    Ok(run?)
}
