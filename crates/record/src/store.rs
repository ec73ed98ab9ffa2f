//! The parts being recorded, and what their sources share.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use latchprof_inject::Process;
use latchprof_run::{Error, PartInfo, PartWriter};
use parking_lot::{Mutex, MutexGuard};

use crate::Progress;
use crate::clock::now_ns;
use crate::edges::Edges;
use crate::flight::Flight;
use crate::job::rank_of;

/// The description is written with every flush, so it has to stay small.
const MAX_COMMAND_BYTES: usize = 2048;
const STILL_RUNNING: i64 = i64::MAX;

type Change = Box<dyn FnOnce(&mut PartWriter) + Send>;

/// One process's rows. It is completed once it has ended and nothing but the store holds it.
pub struct Part {
    pub process: Process,
    writer: Mutex<PartWriter>,
    postponed: Mutex<Vec<Change>>,
    end_ns: AtomicI64,
    /// Whether an agent has been in the process. One that was only watched is `gpu_traced` too.
    pub had_agent: AtomicBool,
    pub edges: Mutex<Edges>,
    /// When the oldest launch was made that its GPU runtime has yet to report.
    pub oldest_launch_ns: AtomicI64,
}

impl Part {
    fn new(process: Process, info: PartInfo) -> Self {
        let writer = Mutex::new(PartWriter::new(info));
        Self {
            process,
            writer,
            postponed: Mutex::default(),
            end_ns: STILL_RUNNING.into(),
            had_agent: false.into(),
            edges: Mutex::default(),
            oldest_launch_ns: i64::MAX.into(),
        }
    }

    pub fn writer(&self) -> MutexGuard<'_, PartWriter> {
        let mut writer = self.writer.lock();
        let postponed = std::mem::take(&mut *self.postponed.lock());
        postponed.into_iter().for_each(|change| change(&mut writer));
        writer
    }

    /// Leaves `change` for whoever takes the writer next. A burst of events can hold the writer
    /// for longer than the kernel keeps samples, so the sampler must not wait for it.
    pub fn write_later(&self, change: impl FnOnce(&mut PartWriter) + Send + 'static) {
        self.postponed.lock().push(Box::new(change));
    }

    /// The process had ended by `time_ns`. The earliest such time holds.
    pub fn ended_by(&self, time_ns: i64) {
        self.end_ns.fetch_min(time_ns, Relaxed);
    }

    /// Takes the command and the rank of the program that `process` now runs.
    pub fn describe(&self, process: Process) {
        let (command, rank) = (command_of(process), rank_of(process));
        if !command.is_empty() {
            self.write_later(move |PartWriter { info, .. }| {
                (info.command, info.rank) = (command, rank.or(info.rank));
            });
        }
    }

    /// When it ended, or `i64::MAX`.
    pub fn end_ns(&self) -> i64 {
        self.end_ns.load(Relaxed)
    }

    fn has_ended_by(&self, time_ns: i64) -> bool {
        self.end_ns.load(Relaxed) <= time_ns
    }
}

/// What the sources share.
pub struct Store {
    /// What every part starts from. Nothing before its `start_ns` is kept.
    pub template: PartInfo,
    /// The only process to record, if children are not wanted.
    pub only: Option<Process>,
    pub flight: Option<Flight>,
    /// What has ended a flight recording. It is empty if that was another rank's trigger.
    pub trigger: OnceLock<String>,
    /// Whether the trigger has seen enough to be able to fire.
    pub is_armed: AtomicBool,
    pub events: AtomicU64,
    pub lost: AtomicU64,
    /// When the agents were told to stop. Stacks from after that say nothing of open calls.
    pub tracing_end_ns: AtomicI64,
    /// When the recording ended. A part that is made after that ends then too.
    end_ns: AtomicI64,
    by_process: Mutex<HashMap<Process, Weak<Part>>>,
    new_parts: Mutex<Vec<Arc<Part>>>,
    watermarks: Mutex<Vec<Weak<AtomicI64>>>,
    failure: Mutex<Option<Error>>,
}

/// How far a source has got that may hear of a process only after that has ended. A part is kept
/// open until every such source has passed its end, lest the process get a second one.
pub struct Watermark(Arc<AtomicI64>);

impl Watermark {
    /// The source has asked for the parts of all that it had been sent by `time_ns`.
    pub fn advance(&self, time_ns: i64) {
        self.0.store(time_ns, Release);
    }
}

pub fn shorten_command(arguments: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut room = MAX_COMMAND_BYTES;
    let fit = |mut argument: String| {
        let left = std::mem::take(&mut room);
        if argument.len() < left {
            room = left - argument.len() - 1;
        } else {
            argument.replace_range(argument.floor_char_boundary(left).., "…");
        }
        (left > 0).then_some(argument)
    };
    arguments.into_iter().map_while(fit).collect()
}

pub fn command_of(process: Process) -> Vec<String> {
    let line = std::fs::read(process.living().path("cmdline")).unwrap_or_default();
    shorten_command(String::from_utf8_lossy(&line).split_terminator('\0').map(String::from))
}

/// Whether every thread of `process` has ended. Its first may end long before the rest.
pub fn has_ended(process: Process) -> bool {
    !process.status().is_ok_and(|status| {
        !matches!(status.state(), Some('Z' | 'X')) || status.field("Threads") != Some("1")
    })
}

impl Store {
    pub fn new(template: PartInfo, only: Option<Process>, flight: Option<Flight>) -> Self {
        let (events, lost, by_process, new_parts, watermarks, failure) = Default::default();
        let (end_ns, tracing_end_ns) = (STILL_RUNNING.into(), STILL_RUNNING.into());
        Self {
            template,
            only,
            flight,
            trigger: OnceLock::new(),
            is_armed: false.into(),
            events,
            lost,
            tracing_end_ns,
            end_ns,
            by_process,
            new_parts,
            watermarks,
            failure,
        }
    }

    /// Holds back the completion of parts for as long as the result lasts.
    pub fn watermark(&self) -> Watermark {
        let time_ns = Arc::new(AtomicI64::new(i64::MIN));
        self.watermarks.lock().push(Arc::downgrade(&time_ns));
        Watermark(time_ns)
    }

    /// The time that every source with a [`Watermark`] has passed.
    pub fn settled_ns(&self) -> i64 {
        let watermarks = self.watermarks.lock();
        let times =
            watermarks.iter().filter_map(Weak::upgrade).map(|time_ns| time_ns.load(Acquire));
        times.min().unwrap_or(i64::MAX - 1)
    }

    pub fn wants(&self, process: Process) -> bool {
        self.only.is_none_or(|only| only == process)
    }

    /// The part for the process that had this id at `since_ns`, new if need be.
    pub fn part(&self, process: Process, since_ns: i64) -> Arc<Part> {
        let start_ns = since_ns.max(self.template.start_ns);
        let mut by_process = self.by_process.lock();
        if let Some(part) = by_process
            .get(&process)
            .and_then(Weak::upgrade)
            .filter(|part| !part.has_ended_by(since_ns))
        {
            part.write_later(move |PartWriter { info, .. }| {
                info.start_ns = info.start_ns.min(start_ns);
            });
            return part;
        }
        let info = PartInfo {
            pid: Some(process.0),
            parent_pid: process.status().ok().and_then(|status| status.numbers("PPid").next()),
            command: command_of(process),
            rank: rank_of(process).or(self.template.rank),
            start_ns,
            end_ns: start_ns,
            ..self.template.clone()
        };
        let part = Arc::new(Part::new(process, info));
        part.ended_by(self.end_ns.load(Relaxed));
        by_process.insert(process, Arc::downgrade(&part));
        self.new_parts.lock().push(part.clone());
        part
    }

    /// Counts events that `part` will never have.
    pub fn count_lost(&self, writer: &mut PartWriter, events: u64) {
        writer.info.lost_events = writer.info.lost_events.saturating_add(events);
        if events > 0 {
            writer.info.lost_samples.get_or_insert(0);
        }
        self.lost.fetch_add(events, Relaxed);
    }

    /// Counts CPU samples that `part` will never have.
    pub fn count_lost_samples(&self, writer: &mut PartWriter, samples: u64) {
        self.count_lost(writer, samples);
        writer.info.lost_samples =
            writer.info.lost_samples.map(|lost| lost.saturating_add(samples));
    }

    /// Counts events that were dropped at a limit, which `warning` names. Falling behind is no limit.
    pub fn count_over_limit(
        &self,
        writer: &mut PartWriter,
        events: u64,
        warning: impl Into<String>,
    ) {
        if events > 0 {
            self.count_lost(writer, events);
            writer.info.lost_over_limits = writer.info.lost_over_limits.saturating_add(events);
            writer.warn(warning);
        }
    }

    pub fn progress(&self) -> Progress {
        let elapsed = Duration::from_nanos((now_ns() - self.template.start_ns).max(0) as u64);
        Progress { elapsed, events: self.events.load(Relaxed), lost: self.lost.load(Relaxed) }
    }

    /// Ends every part at `time_ns` at the latest.
    pub fn end_all(&self, time_ns: i64) {
        let by_process = self.by_process.lock();
        self.end_ns.store(time_ns, Relaxed);
        by_process.values().filter_map(Weak::upgrade).for_each(|part| part.ended_by(time_ns));
    }

    /// Whether writing has failed, so that the recording must end.
    pub fn has_failed(&self) -> bool {
        self.failure.lock().is_some()
    }

    /// Why writing has failed, if it has.
    pub fn take_failure(&self) -> Option<Error> {
        self.failure.lock().take()
    }

    /// The parts that have been made since the last call.
    pub fn take_new_parts(&self) -> Vec<Arc<Part>> {
        std::mem::take(&mut *self.new_parts.lock())
    }

    /// Now, or the end of the recording.
    pub fn recorded_until_ns(&self) -> i64 {
        self.end_ns.load(Relaxed).min(now_ns())
    }

    /// Whether `part` ended by `settled_ns` and only the caller holds it. If so, nobody gets it again.
    pub fn close_if_complete(&self, part: &Arc<Part>, settled_ns: i64) -> bool {
        let is_unheld = || Arc::strong_count(part) == 1;
        if is_unheld() && !part.has_ended_by(now_ns()) && has_ended(part.process) {
            part.ended_by(now_ns());
        }
        let mut by_process = self.by_process.lock();
        let is_latest = by_process.get(&part.process).map(Weak::as_ptr) == Some(Arc::as_ptr(part));
        let is_complete = is_unheld() && part.has_ended_by(settled_ns);
        if is_complete && is_latest {
            by_process.remove(&part.process);
        }
        is_complete
    }

    /// Keeps the first failure.
    pub fn note(&self, result: Result<(), Error>) {
        if let Err(error) = result {
            self.failure.lock().get_or_insert(error);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_left_while_the_writer_is_held_come_before_the_next_holder_s() {
        let part = Part::new(Process::own(), PartInfo::default());
        let held = part.writer();
        part.write_later(|writer| writer.warn("first"));
        part.write_later(|writer| writer.warn("second"));
        drop(held);
        part.writer().warn("third");
        assert_eq!(part.writer().info.warnings, ["first", "second", "third"]);
    }

    #[test]
    fn a_long_command_is_cut_at_a_whole_letter() {
        let short = shorten_command(["run".into(), "é".repeat(5000), "never seen".into()]);
        assert_eq!(short, ["run".to_string(), "é".repeat(1022) + "…"]);
    }
}
