//! The recorder's end of one agent's arena.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use latchprof_inject::{Mapping, Process};
use latchprof_run::PartWriter;
use latchprof_wire::{Limit, Phase, RING_COUNT};

use super::callers::Batch;
use super::decoder::Decoder;
use super::lease::HeldLease;
use super::memory::SharedMemory;
use super::rows::Now;
use super::{returns, warnings};
use crate::clock::{AgentClock, now_ns, suspended_ns};
use crate::edges::Traced;
use crate::store::{Part, Store, has_ended};

/// When the disk is this far behind, the rings are left to fill, drop and count.
const MAX_PENDING_BYTES: usize = 32 << 20;
const REVIEW_EVERY: Duration = Duration::from_millis(50);

/// One process's arena, from when its lease is taken until its last event is written.
pub struct Channel {
    pub process: Process,
    pub part: Arc<Part>,
    pub memory: Arc<SharedMemory>,
    inode: u64,
    lease: Option<HeldLease>,
    pub decoder: Decoder,
    /// Where the callers of allocations go for their names.
    to_name: Sender<Batch>,
    lost: u64,
    over_limits: [u64; Limit::ALL.len()],
    reviewed: Instant,
    process_ended: bool,
    /// The process has replaced its program, and the agent with it.
    agent_gone: bool,
}

impl Channel {
    pub fn open(
        process: Process,
        arena: &File,
        memory: Arc<SharedMemory>,
        opened_ns: i64,
        store: &Store,
        to_name: Sender<Batch>,
    ) -> io::Result<Self> {
        let part = store.part(process, opened_ns);
        part.had_agent.store(true, Relaxed);
        Ok(Self {
            process,
            part,
            lease: Some(HeldLease::take(&memory)?),
            memory,
            inode: arena.metadata()?.ino(),
            decoder: Decoder::new(process, opened_ns.max(store.template.start_ns)),
            to_name,
            lost: 0,
            over_limits: Default::default(),
            reviewed: Instant::now(),
            process_ended: false,
            agent_gone: false,
        })
    }

    /// Tells the agent to stop.
    pub fn end_lease(&mut self) {
        let was_tracing = self.memory.arena().header().phase() == Phase::Tracing;
        // A process that is on its way out has no mappings at all.
        let mappings = self.process.living().mappings().unwrap_or_default();
        let ours = |mapping: &Mapping| mapping.inode == self.inode;
        let whole = mappings.iter().any(|mapping| mapping.path.as_os_str() == "[stack]");
        self.agent_gone = was_tracing && whole && !mappings.iter().any(ours);
        if self.agent_gone {
            warnings::note_exec(&mut self.part.writer());
        }
        self.lease = None;
        self.process_ended = has_ended(self.process);
    }

    pub fn has_ended(&self) -> bool {
        self.process_ended
            || self.agent_gone
            || self.memory.arena().header().phase() >= Phase::Finished
    }

    /// Makes rows of what the rings hold, and returns whether there was anything.
    pub fn drain(&mut self, store: &Store, clock: &AgentClock, words: &mut Vec<u64>) -> bool {
        if self.reviewed.elapsed() > REVIEW_EVERY {
            self.reviewed = Instant::now();
            self.process_ended = has_ended(self.process);
            warnings::review(self.memory.arena(), &mut self.part.writer());
            if store.flight.is_some() {
                let oldest_ns = self.decoder.gpu.unreported(true, 1).map(|it| it.time_ns).min();
                self.part.oldest_launch_ns.store(oldest_ns.unwrap_or(i64::MAX), Relaxed);
            }
        }
        self.decoder
            .hits
            .iter_mut()
            .for_each(|hits| hits.end_pass(self.memory.arena().functions()));
        self.part.writer().pending_bytes() < MAX_PENDING_BYTES
            && self.drain_rings(store, clock, words)
    }

    fn drain_rings(&mut self, store: &Store, clock: &AgentClock, words: &mut Vec<u64>) -> bool {
        let arena = self.memory.arena();
        let mut writer = self.part.writer();
        let (mut any, mut lost) = (false, arena.header().lost.load(Relaxed));
        let in_use = (arena.header().rings_in_use.load(Acquire) as usize).min(RING_COUNT);
        for (index, ring) in (0..in_use).filter_map(|index| Some((index, arena.ring(index)?))) {
            words.clear();
            if ring.drain(words).is_err()
                || self.decoder.decode(index, words, arena, clock, &mut writer).is_err()
            {
                writer.warn(
                    "The target overwrote the memory that it shares with the \
                    recorder, so events may be missing or wrong.",
                );
            }
            any |= !words.is_empty();
            lost = lost.saturating_add(ring.lost());
        }
        self.decoder.end_pass(now(), &mut writer);
        self.decoder.keep_counting(arena, lost > 0, false, &mut writer);
        let mut callers = std::mem::take(&mut self.decoder.allocations.unnamed);
        callers.append(&mut self.decoder.messages.unnamed);
        if !callers.is_empty() {
            let _ = self.to_name.send((self.process, self.part.clone(), callers));
        }
        take_tally(&mut self.decoder, store, &mut writer);
        store.count_lost(&mut writer, lost.saturating_sub(self.lost));
        self.lost = self.lost.max(lost);
        for (limit, counted) in Limit::ALL.into_iter().zip(&mut self.over_limits) {
            let all = arena.header().over_limit(limit).load(Relaxed);
            if all > *counted {
                let warning = warnings::about_limit(limit, arena.size());
                store.count_over_limit(&mut writer, all - *counted, warning);
                *counted = all;
            }
        }
        any
    }

    /// Takes the last events, and writes all that was waiting for more.
    pub fn finish(&mut self, store: &Store, clock: &AgentClock, words: &mut Vec<u64>) {
        self.drain_rings(store, clock, words);
        returns::forget_soon(&self.memory);
        let mut writer = self.part.writer();
        warnings::review(self.memory.arena(), &mut writer);
        warnings::name_skipped(self.memory.arena().calls(), &mut writer);
        if let Some(hits) = self.decoder.hits.take() {
            hits.finish(self.memory.arena().functions(), &mut writer);
        }
        self.decoder.finish(now(), self.lost > 0, &mut writer);
        self.decoder.keep_counting(self.memory.arena(), self.lost > 0, true, &mut writer);
        take_tally(&mut self.decoder, store, &mut writer);
        drop(writer);
        let end_ns = store.tracing_end_ns.load(Acquire).min(now_ns());
        let mut traced = self.decoder.traced(self.memory.arena(), end_ns, self.lost > 0);
        let has_died = self.process_ended || self.process.is_ending();
        traced.entered.retain(|call| {
            has_died || self.process.path(&format!("task/{}", call.thread)).exists()
        });
        self.part.edges.lock().traced = Some(Traced { has_died, ..traced });
        if self.process_ended {
            self.part.ended_by(now_ns());
        }
    }
}

fn now() -> Now {
    Now { ns: now_ns(), suspended_ns: suspended_ns() }
}

fn take_tally(decoder: &mut Decoder, store: &Store, writer: &mut PartWriter) {
    let tally = std::mem::take(&mut decoder.rows.tally);
    store.events.fetch_add(tally.kept, Relaxed);
    store.count_over_limit(writer, tally.unusable, warnings::UNUSABLE);
}
