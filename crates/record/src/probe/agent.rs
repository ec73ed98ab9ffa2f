//! Asking the agent, and waiting for its answer.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use latchprof_inject::Process;
use latchprof_wire::futex::{wait, wake};
use latchprof_wire::{
    LoadedObject, Mailbox, Phase, RawPcSample, Request, SamplingOffer, Switch, WINDOW_BYTES,
};

use crate::clock::now_ns;
use crate::store::has_ended;
use crate::trace::SharedMemory;

/// An agent that has not begun by then is stopped, or gone with an exec.
const BEGIN_TIMEOUT: Duration = Duration::from_secs(3);
/// A copy can wait behind the program's own work.
const FINISH_TIMEOUT: Duration = Duration::from_secs(60);
const STEP: Duration = Duration::from_millis(1);
/// On a busy machine a step of sleep can last this long. A longer one means that we were stopped.
const LONGEST_STEP: Duration = Duration::from_millis(20);
const NOT_INITIALIZED: u32 = 0x100b;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the process has ended, or does not answer")]
    Silent,
    #[error("the GPU's runtime has not started")]
    NoRuntime,
    #[error("the GPU's runtime refused with status {0:#x}")]
    Runtime(u32),
    #[error(transparent)]
    Code(#[from] latchprof_amdgpu::Error),
}

pub type Result<T> = std::result::Result<T, Failure>;

pub struct Agent {
    pub process: Process,
    memory: Arc<SharedMemory>,
    /// A late answer would be taken for the next one's, so there is no next one.
    pub is_silent: bool,
    /// When requests were under way for which the runtime may run a copy kernel, in order. They are
    /// kept only for PC sampling, which would see those kernels.
    pub copies_ns: Option<Vec<Range<i64>>>,
}

impl Agent {
    pub fn new(process: Process, memory: Arc<SharedMemory>) -> Self {
        Self { process, memory, is_silent: false, copies_ns: None }
    }

    pub fn memory(&self) -> Arc<SharedMemory> {
        self.memory.clone()
    }

    pub fn mailbox(&self) -> &Mailbox {
        self.memory.arena().mailbox()
    }

    /// Tells a thread that waits for us that this time was spent on its behalf.
    fn count_as_work(&self, time: Duration) {
        self.mailbox().worked_ns.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    /// Sleeps without appearing to be stopped.
    pub fn rest(&self, time: Duration) {
        let began = Instant::now();
        self.rest_until(|| began.elapsed() >= time);
    }

    /// Sleeps until `is_over`, without appearing to be stopped.
    pub fn rest_until(&self, is_over: impl Fn() -> bool) {
        while !is_over() {
            let asleep = Instant::now();
            std::thread::sleep(STEP);
            self.count_as_work(asleep.elapsed().min(LONGEST_STEP));
        }
    }

    pub fn ask(&mut self, request: Request) -> Result<u64> {
        use Request::*;
        let start_ns = now_ns();
        let answer = self.exchange(request);
        let may_copy = matches!(
            request,
            ReadDevice { .. }
                | WriteDevice { .. }
                | Load { .. }
                | Switch { .. }
                | SwitchBack { .. }
                | Restore
        );
        if let Some(copies_ns) = self.copies_ns.as_mut().filter(|_| may_copy) {
            copies_ns.push(start_ns..now_ns());
        }
        answer
    }

    /// Whether one of [`Self::copies_ns`] was under way at `time_ns`.
    pub fn was_copying(&self, time_ns: i64) -> bool {
        let all = self.copies_ns.as_deref().unwrap_or_default();
        all.get(all.partition_point(|copy| copy.end <= time_ns))
            .is_some_and(|it| it.start <= time_ns)
    }

    fn exchange(&mut self, request: Request) -> Result<u64> {
        let (arena, began) = (self.memory.arena(), Instant::now());
        let (mailbox, header) = (arena.mailbox(), arena.header());
        if self.is_silent {
            return Err(Failure::Silent);
        }
        let number = mailbox.ask(request);
        loop {
            let has_begun = mailbox.begun.load(Acquire) == number;
            if !has_begun {
                wake(&mailbox.asked);
                wake(&header.lease);
            }
            let asleep = Instant::now();
            wait(&mailbox.answered, number.wrapping_sub(1), STEP);
            self.count_as_work(asleep.elapsed().min(STEP));
            match mailbox.answer_to(number) {
                Some(Err(NOT_INITIALIZED)) => return Err(Failure::NoRuntime),
                Some(answer) => return answer.map_err(Failure::Runtime),
                None => {}
            }
            let timeout = if has_begun { FINISH_TIMEOUT } else { BEGIN_TIMEOUT };
            if began.elapsed() > timeout
                || header.phase() >= Phase::Finished
                || has_ended(self.process)
            {
                self.is_silent = true;
                return Err(Failure::Silent);
            }
        }
    }

    /// Appends the window's first `count` values to `all`. Any bits must be a valid `T`.
    fn take<T: Copy + Default>(&self, count: usize, all: &mut Vec<T>) {
        let (start, count) = (all.len(), count.min(WINDOW_BYTES / size_of::<T>()));
        all.resize(start + count, T::default());
        let window = self.memory.arena().window().cast();
        // SAFETY: the window has that many, and the agent has finished with it.
        unsafe { all[start..].as_mut_ptr().copy_from_nonoverlapping(window, count) };
    }

    /// Writes `values` to the window, for the next request.
    fn put<T: Copy>(&self, values: &[T]) {
        assert!(size_of_val(values) <= WINDOW_BYTES);
        let window = self.memory.arena().window().cast::<T>();
        // SAFETY: they fit, and the agent does not use the window until it is asked.
        unsafe { window.copy_from_nonoverlapping(values.as_ptr(), values.len()) };
    }

    pub fn list(&mut self) -> Result<Vec<LoadedObject>> {
        let (count, mut all) = (self.ask(Request::List)?, Vec::new());
        self.take(count as usize, &mut all);
        Ok(all)
    }

    pub fn sampling_offers(&mut self, owner: &LoadedObject) -> Result<Vec<SamplingOffer>> {
        let count = self.ask(Request::ListSamplingOffers { owner: owner.serial })?;
        let mut all = Vec::new();
        self.take(count as usize, &mut all);
        Ok(all)
    }

    /// The PC samples since the last time, and how many were lost.
    pub fn take_samples(&mut self) -> Result<(Vec<RawPcSample>, u64)> {
        let (answer, mut all) = (self.ask(Request::TakeSamples)?, Vec::new());
        self.take(answer as u32 as usize, &mut all);
        Ok((all, answer >> 32))
    }

    fn read(&mut self, length: u64, request: impl Fn(u64, u64) -> Request) -> Result<Vec<u8>> {
        let mut all = Vec::new();
        for offset in (0..length).step_by(WINDOW_BYTES) {
            let bytes = (length - offset).min(WINDOW_BYTES as u64);
            self.ask(request(offset, bytes))?;
            self.take(bytes as usize, &mut all);
        }
        Ok(all)
    }

    pub fn read_host(&mut self, address: u64, length: u64) -> Result<Vec<u8>> {
        self.read(length, |offset, bytes| Request::ReadHost {
            address: address.wrapping_add(offset),
            bytes,
        })
    }

    pub fn read_device(
        &mut self,
        owner: &LoadedObject,
        address: u64,
        length: u64,
    ) -> Result<Vec<u8>> {
        self.read(length, |offset, bytes| Request::ReadDevice {
            owner: owner.serial,
            address: address + offset,
            bytes,
        })
    }

    pub fn write_device(&mut self, owner: &LoadedObject, address: u64, all: &[u8]) -> Result<()> {
        for (part, address) in all.chunks(WINDOW_BYTES).zip((address..).step_by(WINDOW_BYTES)) {
            self.put(part);
            let bytes = part.len() as u64;
            self.ask(Request::WriteDevice { owner: owner.serial, address, bytes })?;
        }
        Ok(())
    }

    /// Returns its base. One that an earlier recording loaded is used again.
    pub fn load(&mut self, owner: &LoadedObject, file: &[u8]) -> Result<u64> {
        let (owner, key) = (owner.serial, latchprof_wire::name_key(file));
        if let base @ 1.. = self.ask(Request::Find { owner, key })? {
            return Ok(base);
        }
        for (part, offset) in file.chunks(WINDOW_BYTES).zip((0..).step_by(WINDOW_BYTES)) {
            self.put(part);
            let bytes = part.len() as u64;
            self.ask(Request::Stage { offset, bytes, total: file.len() as u64 })?;
        }
        self.ask(Request::Load { owner, key })
    }

    pub fn switch_back(&mut self, owner: &LoadedObject, all: &[Switch]) -> Result<()> {
        let mut all = all.to_vec();
        all.sort_by_key(|switch| switch.descriptor);
        all.chunks(WINDOW_BYTES / size_of::<Switch>()).try_for_each(|part| {
            self.put(part);
            self.ask(Request::SwitchBack { owner: owner.serial, count: part.len() as u64 })
                .map(drop)
        })
    }

    pub fn switch(&mut self, owner: &LoadedObject, all: &[Switch]) -> Result<()> {
        all.chunks(WINDOW_BYTES / size_of::<Switch>()).try_for_each(|part| {
            self.put(part);
            self.ask(Request::Switch { owner: owner.serial, count: part.len() as u64 }).map(drop)
        })
    }
}
