//! A recording for one of the other tools' commands, which show no progress and no summary.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use latchprof_record::{CannotStart, Observer, Options, Progress, Signals, attach, launch};
use latchprof_run::RunDirectory;

use crate::output::{self, Warned, say};
use crate::record::status_of_failed_start;

/// What the user is told.
pub struct Console {
    /// The process to attach to, if no program is started.
    pub pid: Option<u32>,
    pub warned: Warned,
}

impl Console {
    pub fn new(pid: Option<u32>) -> Self {
        Self { pid, warned: Warned::default() }
    }
}

impl Observer for Console {
    fn started(&mut self, warnings: &[String], _: Option<Duration>) {
        self.warned.say(warnings);
        self.pid.inspect(|pid| say(&format!("Attached to {pid}. Enter or Ctrl-C detaches.\n")));
    }

    fn progress(&mut self, _: Progress) {}

    fn stopped(&mut self, failure: Option<&anyhow::Error>) {
        failure.into_iter().for_each(output::error);
    }
}

/// Records the console's process, or else `command`. Returns the exit status, and whether the user
/// asked to stop.
pub fn record(
    command: &[OsString],
    run: &RunDirectory,
    options: &Options,
    signals: &Signals,
    console: &mut Console,
) -> Result<(u8, bool)> {
    if let Some(pid) = console.pid {
        return Ok((0, attach(pid, run, options, signals, console)?.is_break()));
    }
    match launch(command, run, options, signals, console) {
        Ok(end) if end.status == 0 => Ok((end.failed.into(), end.interrupted)),
        Ok(end) => Ok((end.status as u8, end.interrupted)),
        Err(error) => {
            let Some(CannotStart { cause, .. }) = error.downcast_ref() else { return Err(error) };
            output::error(&error);
            Ok((status_of_failed_start(cause), true))
        }
    }
}
