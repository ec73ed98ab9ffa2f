//! Results go to stdout or a file, and all else to stderr.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write, stderr, stdout};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use latchprof_render::{paragraph, printable};

/// A closed or full stderr must not end a recording, so failures are ignored.
pub fn say(text: &str) {
    let _ = stderr().write_all(text.as_bytes());
}

/// Wrapped for a terminal, and on one line for a log.
fn message(prefix: &str, text: &str) {
    say(&if stderr().is_terminal() {
        paragraph(prefix, text)
    } else {
        format!("{prefix}{}\n", printable(text))
    });
}

pub fn error(error: &anyhow::Error) {
    for (index, line) in format!("{error:#}").lines().enumerate() {
        message(if index == 0 { "latchprof: " } else { "           " }, line);
    }
}

/// Ends the program as a mistake in its arguments does.
pub fn wrong_usage(message: &str) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("{message}\n")).exit()
}

pub fn warning(text: &str) {
    message("latchprof: warning: ", text);
}

/// The warnings that have been given, so that none is given twice.
#[derive(Default)]
pub struct Warned(HashSet<String>);

impl Warned {
    pub fn say(&mut self, warnings: impl IntoIterator<Item = impl AsRef<str>>) {
        for text in warnings {
            if self.0.insert(text.as_ref().into()) {
                warning(text.as_ref());
            }
        }
    }
}

/// Refuses a destination that is `input` or inside it.
pub fn check_destination(destination: &Path, input: &Path) -> Result<()> {
    let destination = std::path::absolute(destination)?;
    let existing = destination.ancestors().find_map(|path| path.canonicalize().ok());
    let inside = existing
        .zip(input.canonicalize().ok())
        .is_some_and(|(existing, input)| existing.starts_with(input));
    ensure!(
        !inside,
        "{} would change the input, which is never written to; choose another place with -o",
        destination.display()
    );
    Ok(())
}

/// CSV keeps names as they are, and a terminal would obey their control characters. `-o` can name
/// a terminal too, as `/dev/tty` or `/dev/stdout`.
fn write_results(results: &str, mut destination: impl Write + IsTerminal) -> io::Result<()> {
    if !destination.is_terminal() {
        return destination.write_all(results.as_bytes());
    }
    let shown = String::from_iter(results.lines().map(|line| printable(line) + "\n"));
    destination.write_all(shown.as_bytes())
}

pub fn deliver(results: &str, file: Option<&Path>) -> Result<()> {
    if let Some(path) = file {
        return File::create(path)
            .and_then(|file| write_results(results, file))
            .with_context(|| format!("cannot write {}", path.display()));
    }
    match write_results(results, stdout()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the results"),
    }
}
