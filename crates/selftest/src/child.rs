//! A latchprof that a trial has started, and whose every wait ends at the trial's deadline.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use latchprof_inject::Process;
use nix::sys::signal::{Signal, kill, killpg};

const STEP: Duration = Duration::from_millis(2);
const MOST_LINE_BYTES: u64 = 16 << 10;
const MOST_QUEUED_LINES: usize = 256;
/// A process that is stuck in the GPU's driver does not die, and is then left behind.
const TIME_TO_DIE: Duration = Duration::from_secs(2);

/// When a trial is given up.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    limit: Duration,
    began: Instant,
    is_cancelled: &'a AtomicBool,
}

impl<'a> Deadline<'a> {
    pub fn after(limit: Duration, is_cancelled: &'a AtomicBool) -> Self {
        Self { limit, began: Instant::now(), is_cancelled }
    }

    /// Fails once it has passed.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.is_cancelled.load(Relaxed), "the recording ended first");
        ensure!(self.began.elapsed() < self.limit, "it had not ended after {:?}", self.limit);
        Ok(())
    }
}

pub enum Line {
    /// The test program and its runtime write only there.
    Output(String),
    /// A recorder writes only there.
    Error(String),
}

fn pass_on(stream: impl Read + Send + 'static, kind: fn(String) -> Line, to: SyncSender<Line>) {
    thread::spawn(move || {
        let (mut stream, mut line) = (BufReader::new(stream), Vec::new());
        while stream
            .by_ref()
            .take(MOST_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .is_ok_and(|n| n > 0)
            && to.send(kind(String::from_utf8_lossy(&line).trim().into())).is_ok()
        {
            line.clear();
        }
    });
}

pub struct Child<'a> {
    process: process::Child,
    lines: Receiver<Line>,
    deadline: Deadline<'a>,
    /// The last thing that the test program's runtime said.
    last_output: String,
    /// The last thing that a recorder complained of.
    last_error: String,
}

impl<'a> Child<'a> {
    pub fn start(arguments: &[&OsStr], deadline: Deadline<'a>) -> Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("latchprof").args(arguments).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let die_with_us = || Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?);
        // SAFETY: `prctl` is safe to call between fork and exec.
        let mut process = unsafe { command.pre_exec(die_with_us) }.spawn()?;
        let (sender, lines) = mpsc::sync_channel(MOST_QUEUED_LINES);
        pass_on(process.stdout.take().expect("it is piped"), Line::Output, sender.clone());
        pass_on(process.stderr.take().expect("it is piped"), Line::Error, sender);
        Ok(Self { process, lines, deadline, last_output: String::new(), last_error: String::new() })
    }

    pub fn process(&self) -> Process {
        Process(self.process.id())
    }

    /// A child that has died shows that at the next wait for it.
    pub fn send(&mut self, line: &str) {
        let _ = self.process.stdin.as_mut().map(|input| writeln!(input, "{line}"));
    }

    /// Reads until `find` finds something in a line, or the child has nothing more to say.
    fn search<T>(&mut self, find: impl Fn(&Line) -> Option<T>) -> Result<Option<T>> {
        loop {
            self.deadline.check().map_err(|cause| self.with_last_words(cause.to_string()))?;
            let line = match self.lines.recv_timeout(STEP) {
                Ok(line) => line,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
            };
            if let Some(found) = find(&line) {
                return Ok(Some(found));
            }
            match line {
                Line::Output(text) if !text.is_empty() => self.last_output = text,
                Line::Error(text) if text.starts_with("latchprof: ") || text.starts_with("  ") => {
                    self.last_error = text.trim_start_matches("latchprof: ").into();
                }
                _ => {}
            }
        }
    }

    fn with_last_words(&self, cause: String) -> anyhow::Error {
        match [&self.last_output, &self.last_error].into_iter().find(|text| !text.is_empty()) {
            Some(words) => anyhow!("{cause}. Its last words: {words}"),
            None => anyhow!(cause),
        }
    }

    /// What `find` finds in the first line in which it finds anything.
    pub fn expect<T>(&mut self, find: impl Fn(&Line) -> Option<T>) -> Result<T> {
        match self.search(find)? {
            Some(found) => Ok(found),
            None => Err(self.wait().err().unwrap_or_else(|| anyhow!("it ended too soon"))),
        }
    }

    fn wait(&mut self) -> Result<()> {
        self.search(|_| None::<()>)?;
        let status = loop {
            match self.process.try_wait()? {
                Some(status) => break status,
                None => self.deadline.check().map(|()| thread::sleep(STEP))?,
            }
        };
        // What stands between us and the test program gives a signal as a shell does.
        let signal = status.signal().or(status.code().map(|code| code - 128));
        Err(self.with_last_words(match signal.and_then(|number| Signal::try_from(number).ok()) {
            _ if status.success() => return Ok(()),
            Some(signal) => format!("it died of {signal}"),
            None => format!("it ended with status {}", status.code().unwrap_or(1)),
        }))
    }

    /// Closes its input, and waits until it has ended well.
    pub fn finish(mut self) -> Result<()> {
        self.process.stdin = None;
        self.wait()
    }

    /// Asks a recorder to detach, and waits until it has ended well.
    pub fn terminate(mut self) -> Result<()> {
        kill(self.process().pid(), Signal::SIGTERM)?;
        self.wait()
    }
}

impl Drop for Child<'_> {
    fn drop(&mut self) {
        let began = Instant::now();
        // Until the child has been waited for, no other group can have its id.
        while matches!(self.process.try_wait(), Ok(None)) && began.elapsed() < TIME_TO_DIE {
            let _ = killpg(self.process().pid(), Signal::SIGKILL);
            thread::sleep(STEP);
        }
    }
}
