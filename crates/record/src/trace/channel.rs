//! The recorder's end of one agent's arena.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use latchprof_inject::{Mapping, Process, is_memfd};
use latchprof_wire::{
    ARENA_NAME, Arena, FUNCTION_COUNT, Header, Limit, Phase, RING_COUNT, Size, Skip, glob_matches,
};
use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};

use super::decoder::Decoder;
use super::lease::HeldLease;
use super::{devices, limits, notices, returns};
use crate::clock::{AgentClock, now_ns};
use crate::store::{Part, Store, has_ended};

/// When the disk is this far behind, the rings are left to fill, drop and count.
const MAX_PENDING_BYTES: usize = 32 << 20;
const REVIEW_EVERY: Duration = Duration::from_millis(50);

/// An arena's size is sealed, so the target cannot take the memory from under us.
pub struct SharedMemory(MmapRaw, Size);

impl SharedMemory {
    /// A launched process makes its own arena, and may send any file in its place.
    pub fn map(file: &File) -> io::Result<Self> {
        let seals = SealFlag::from_bits_retain(fcntl(file, FcntlArg::F_GET_SEALS)?);
        let is_arena = is_memfd(file, ARENA_NAME) && seals.contains(SealFlag::F_SEAL_SHRINK);
        let size = Size::of(file.metadata()?.len()).filter(|_| is_arena);
        let size =
            size.ok_or_else(|| io::Error::other("it sent a file that is no buffer of ours"))?;
        Ok(Self(MmapOptions::new().len(size.bytes()).map_raw(file)?, size))
    }

    pub fn arena(&self) -> Arena<'_> {
        // SAFETY: the mapping has this size, and lasts as long as `self`.
        unsafe { Arena::at(NonNull::new_unchecked(self.0.as_mut_ptr()), self.1) }
    }
}

pub fn phase_of(arena: &File) -> io::Result<Phase> {
    Ok(SharedMemory::map(arena)?.arena().header().phase())
}

pub struct Channel {
    pub process: Process,
    part: Arc<Part>,
    memory: Arc<SharedMemory>,
    inode: u64,
    lease: Option<HeldLease>,
    decoder: Decoder,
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
            lost: 0,
            over_limits: Default::default(),
            reviewed: Instant::now(),
            process_ended: false,
            agent_gone: false,
        })
    }

    /// Keeps ids unique in a process that has replaced its program.
    pub fn continue_from(&mut self, old: &Self) {
        self.decoder.continue_from(&old.decoder);
    }

    pub fn await_requests(&mut self) {
        self.decoder.await_requests();
    }

    pub fn is_waiting(&self) -> bool {
        self.decoder.is_waiting()
    }

    /// Removes those of the user's `patterns` that match a function of this process.
    pub fn remove_matched(&self, patterns: &mut Vec<String>) {
        let arena = self.memory.arena();
        let table = arena.calls();
        let traced = (0..FUNCTION_COUNT).map(|function| table.name(function).collect());
        let hip =
            (0..Header::OPERATIONS as u16).map(|call| arena.header().call_name(call).collect());
        let skipped = Skip::ALL.into_iter().flat_map(|why| table.skipped(why)).map(Vec::from_iter);
        for name in traced.chain(hip).chain(skipped) {
            if patterns.is_empty() {
                break;
            }
            patterns.retain(|pattern| name.is_empty() || !glob_matches(pattern.as_bytes(), &name));
        }
    }

    pub fn end_lease(&mut self) {
        let was_tracing = self.memory.arena().header().phase() == Phase::Tracing;
        // A process that is on its way out has no mappings at all.
        let mappings = self.process.living().mappings().unwrap_or_default();
        let ours = |mapping: &Mapping| mapping.inode == self.inode;
        let whole = mappings.iter().any(|mapping| mapping.path.as_os_str() == "[stack]");
        self.agent_gone = was_tracing && whole && !mappings.iter().any(ours);
        if self.agent_gone {
            notices::note_exec(&mut self.part.writer());
        }
        self.lease = None;
        self.process_ended = has_ended(self.process);
    }

    pub fn has_ended(&self) -> bool {
        self.process_ended
            || self.agent_gone
            || self.memory.arena().header().phase() >= Phase::Finished
    }

    /// Returns whether there was anything to take.
    pub fn drain(&mut self, store: &Store, clock: &AgentClock, words: &mut Vec<u64>) -> bool {
        if self.reviewed.elapsed() > REVIEW_EVERY {
            self.reviewed = Instant::now();
            self.process_ended = has_ended(self.process);
            self.review();
        }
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
        let tally = self.decoder.end_pass(&mut writer);
        store.events.fetch_add(tally.kept, Relaxed);
        store.count_lost(&mut writer, lost.saturating_sub(self.lost));
        self.lost = self.lost.max(lost);
        if tally.unusable > 0 {
            store.count_over_limit(&mut writer, tally.unusable, limits::UNUSABLE);
        }
        for (limit, counted) in Limit::ALL.into_iter().zip(&mut self.over_limits) {
            let all = arena.header().over_limit(limit).load(Relaxed);
            if all > *counted {
                store.count_over_limit(
                    &mut writer,
                    all - *counted,
                    limits::warning(limit, arena.size()),
                );
                *counted = all;
            }
        }
        any
    }

    fn review(&self) {
        let mut writer = self.part.writer();
        notices::review(self.memory.arena(), &mut writer);
        devices::describe(self.decoder.gpus(), &mut writer.info.gpus);
    }

    pub fn finish(mut self, store: &Store, clock: &AgentClock, words: &mut Vec<u64>) {
        // The second pass writes the GPU work that the first one held back.
        self.drain_rings(store, clock, words);
        self.decoder.close(&mut self.part.writer());
        self.drain_rings(store, clock, words);
        self.review();
        notices::name_skipped(self.memory.arena().calls(), &mut self.part.writer());
        self.decoder.warn_of_gaps(&mut self.part.writer());
        returns::forget_soon(&self.memory);
        self.decoder.count_unreported(self.lost > 0, &mut self.part.writer());
        if self.process_ended {
            self.part.ended_by(now_ns());
        }
    }
}
