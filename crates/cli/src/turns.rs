//! `compare --commands`: recording commands in turns, so that each meets the same machine.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use latchprof_record::{Observer, Options, Progress, Signals, launch};
use latchprof_run::RunDirectory;
use tempfile::TempDir;

use crate::output::{self, say};
use crate::record::DEFAULT_FREQUENCY;

const LABELS: [&str; 2] = ["old", "new"];
/// The comparison has stdout to itself, and no run can take input from a later one.
const REDIRECTIONS: &str = "exec >&2 </dev/null; ";

/// A run for each command, which lasts as long as this does.
pub struct Recorded {
    pub runs: Vec<PathBuf>,
    _directory: TempDir,
}

/// A run keeps its warnings, and the comparison shows them.
struct Quiet;

impl Observer for Quiet {
    fn started(&mut self, _: &[String], _: Option<Duration>) {}

    fn progress(&mut self, _: Progress) {}

    fn stopped(&mut self, failure: Option<&anyhow::Error>) {
        failure.into_iter().for_each(output::error);
    }
}

pub fn record(commands: &[OsString], repeats: u32) -> Result<Recorded> {
    let signals = Signals::take_over()?;
    let directory = TempDir::with_prefix("latchprof-")
        .context("cannot make a directory for the recordings; set TMPDIR to a place with room")?;
    let runs = Vec::from(LABELS.map(|label| directory.path().join(label)));
    let directories: Vec<_> =
        runs.iter().map(|run| RunDirectory::create(run)).collect::<Result<_, _>>()?;
    for repeat in 0..repeats {
        let options = Options {
            agent: Some(crate::AGENT),
            sample_period: Some(Duration::from_secs(1) / DEFAULT_FREQUENCY),
            children: true,
            repeat,
            ..Options::default()
        };
        for ((command, run), label) in commands.iter().zip(&directories).zip(LABELS) {
            say(&format!("Recording the {label} command, {} of {repeats}\n", repeat + 1));
            let mut script = OsString::from(REDIRECTIONS);
            script.push(command);
            let shell = ["/bin/sh".into(), "-c".into(), script];
            let launched = launch(&shell, run, &options, &signals, &mut Quiet)?;
            ensure!(!launched.interrupted, "interrupted, so nothing was compared");
            ensure!(!launched.failed, "a recording failed, so nothing was compared");
            ensure!(
                launched.status == 0,
                "the {label} command ended with status {}, so nothing was compared: {}",
                launched.status,
                command.display()
            );
        }
    }
    Ok(Recorded { runs, _directory: directory })
}
