//! The threads that put a recording's parts on disk.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use latchprof_run::{Error, PartFiles, RunDirectory, SEGMENT_BYTES};

use crate::clock::{nanoseconds, now_ns};
use crate::flight::{Chore, History, Trigger};
use crate::store::{Part, Store};
use crate::workers::{Periodic, spawn};

/// With the sources' own delays, this keeps what a kill can lose under 200 ms.
const FLUSH_EVERY: Duration = Duration::from_millis(50);
const SEGMENT_AGE_NS: i64 = 600_000_000_000;
/// The ranks of a job learn of each other's triggers through a file system that may be slow.
const ASK_RANKS_EVERY_NS: i64 = 250_000_000;

struct OpenPart {
    part: Arc<Part>,
    files: PartFiles,
    segment_bytes: usize,
    segment_began_ns: i64,
    history: History,
}

struct Flusher {
    run: RunDirectory,
    store: Arc<Store>,
    open: Vec<OpenPart>,
    chores: Sender<Chore>,
    /// A flight recorder's complete parts, each with its start, and when they were last looked at.
    complete: Vec<(History, i64)>,
    rolled_ns: i64,
    trigger: Option<Trigger>,
    asked_ranks_ns: i64,
}

impl Flusher {
    fn flush(&mut self) -> Result<(), Error> {
        let settled_ns = self.store.settled_ns();
        for part in self.store.take_new_parts() {
            let info = part.writer().info.clone();
            let files = self.run.add_part(&info)?;
            part.writer().spill_names_into(self.run.path());
            self.trigger.iter().for_each(|_| drop(part.writer().take_spans()));
            let (segment_began_ns, history) = (now_ns(), History::default());
            self.open.push(OpenPart { part, files, segment_bytes: 0, segment_began_ns, history });
        }
        for index in (0..self.open.len()).rev() {
            let is_complete = self.store.close_if_complete(&self.open[index].part, settled_ns);
            let start_ns = self.flush_part(index, is_complete)?;
            if is_complete {
                let OpenPart { part, history, .. } = self.open.swap_remove(index);
                self.trigger.iter_mut().for_each(|trigger| trigger.forget(part.process));
                self.complete.extend(self.store.flight.map(|_| (history, start_ns)));
            }
        }
        self.check_trigger();
        if self.store.flight.is_some_and(|flight| now_ns() - self.rolled_ns > flight.segment_ns()) {
            self.roll_complete_parts();
        }
        Ok(())
    }

    /// Returns when the part now begins.
    fn flush_part(&mut self, index: usize, is_complete: bool) -> Result<i64, Error> {
        let (open, flight) = (&mut self.open[index], self.store.flight);
        let mut writer = open.part.writer();
        writer.info.end_ns = open.part.end_ns().min(now_ns()).max(writer.info.start_ns);
        writer.info.complete = is_complete;
        if is_complete {
            std::mem::take(&mut *open.part.edges.lock()).write(&mut writer);
        }
        let roll =
            |flight| open.history.roll(flight, self.store.recorded_until_ns(), &mut writer.info);
        let removal = flight.as_ref().and_then(roll);

        let counted_bytes = writer.pending_bytes();
        open.segment_bytes += counted_bytes;
        let longest_ns = flight.map_or(SEGMENT_AGE_NS, |flight| flight.segment_ns());
        let is_last = is_complete
            || open.segment_bytes > SEGMENT_BYTES
            || now_ns() - open.segment_began_ns > longest_ns;
        let entries = if is_last { writer.take_and_end_journal() } else { writer.take() };
        if let Some(trigger) = &mut self.trigger {
            trigger.take(open.part.process, &mut writer, now_ns());
        }
        let (start_ns, ended_info) = (writer.info.start_ns, is_last.then(|| writer.info.clone()));
        drop(writer);

        open.files.append(&entries)?;
        open.segment_bytes += entries.len().saturating_sub(counted_bytes);
        if let Some(info) = ended_info {
            (open.segment_bytes, open.segment_began_ns) = (0, now_ns());
            let segment = open.files.end_segment();
            flight.iter().for_each(|_| open.history.add(segment.clone(), &info));
            let _ = self.chores.send(Chore::Seal(segment));
        }
        removal.into_iter().for_each(|chore| _ = self.chores.send(chore));
        Ok(start_ns)
    }

    fn roll_complete_parts(&mut self) {
        let Some(flight) = self.store.flight else { return };
        let from_ns = self.store.recorded_until_ns().saturating_sub(nanoseconds(flight.last));
        self.rolled_ns = now_ns();
        self.complete.retain(|(history, start_ns)| {
            let chore = history.roll_complete(from_ns, *start_ns);
            let is_kept = !matches!(chore, Some(Chore::RemovePart(_)));
            chore.into_iter().for_each(|chore| _ = self.chores.send(chore));
            is_kept
        });
    }

    fn check_trigger(&mut self) {
        let is_recording = self.store.tracing_end_ns.load(Relaxed) == i64::MAX;
        let Some(trigger) = self.trigger.as_ref().filter(|_| is_recording) else { return };
        let launches = self.open.iter().map(|open| open.part.oldest_launch_ns.load(Relaxed));
        let has_ranks = self.store.template.rank.is_some();
        if let Some(cause) = trigger.fired(now_ns(), launches.min().unwrap_or(i64::MAX)) {
            if self.store.trigger.set(cause).is_ok() && has_ranks {
                self.run.announce_trigger();
            }
        } else if has_ranks && now_ns() - self.asked_ranks_ns >= ASK_RANKS_EVERY_NS {
            self.asked_ranks_ns = now_ns();
            if self.run.is_triggered() {
                let _ = self.store.trigger.set(String::new());
            }
        }
        self.store.is_armed.fetch_or(trigger.was_armed(), Relaxed);
    }
}

/// Appends to the journals, and seals them behind it.
pub struct DiskWriter {
    store: Arc<Store>,
    flusher: Periodic<Flusher>,
    sealer: JoinHandle<()>,
}

impl DiskWriter {
    pub fn start(run: &RunDirectory, store: &Arc<Store>) -> std::io::Result<Self> {
        let (chores, to_do) = mpsc::channel::<Chore>();
        let shared = store.clone();
        let sealer = spawn("seal", move || {
            // Sealing can wait, since the journal is already safe. The target and draining cannot.
            // A flight recorder's old segments go only once they are sealed, so there it must keep up.
            if shared.flight.is_none() {
                // SAFETY: no preconditions. On Linux it applies to this thread alone.
                unsafe { libc::nice(10) };
            }
            shared.note(to_do.iter().try_for_each(|chore| chore.run()));
        })?;
        let flusher = Flusher {
            run: run.clone(),
            store: store.clone(),
            open: Vec::new(),
            chores,
            complete: Vec::new(),
            rolled_ns: 0,
            trigger: store.flight.as_ref().and_then(Trigger::of),
            asked_ranks_ns: 0,
        };
        let flusher = Periodic::start("flush", flusher, |flusher| {
            if !flusher.store.has_failed() {
                let result = flusher.flush();
                flusher.store.note(result);
            }
            FLUSH_EVERY
        })?;
        Ok(Self { store: store.clone(), flusher, sealer })
    }

    /// Completes the parts, which nothing else may hold any more.
    pub fn finish(self) -> Result<(), Error> {
        self.flusher.finish().roll_complete_parts();
        self.sealer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        self.store.take_failure().map_or(Ok(()), Err)
    }
}
