//! Rows from a runtime that hands its records over late, in batches and in no certain order.

use std::collections::{BTreeMap, VecDeque};

use latchprof_inject::Process;
use latchprof_run::tables::{ApiCall, Kernel, MemoryCopy};
use latchprof_run::{Gpu, Name, PartWriter};
use latchprof_wire::{Reported, ReportedWork};
use rustc_hash::FxHashMap;

use super::devices::{number_of_instance, number_on_host};
use super::rows::{Tally, count_unreported, direction_name, our_thread_id};
use crate::clock::now_ns;

/// How many calls back work can find the thread that launched it.
const REMEMBERED_CALLS: usize = 1 << 20;
/// Work can come a batch before its call, or have none if that began before the attach.
const CALL_PATIENCE_NS: i64 = 500_000_000;
/// Limits on what a target, which is not trusted, can make the recorder hold.
const MAX_WAITING_WORK: usize = 1 << 16;
const MAX_THREADS: usize = 1 << 16;
const MAX_GPUS: usize = 1024;
const MAX_WARNINGS: usize = 16;
const MAX_SENTENCE_BYTES: usize = 4096;

const CUT_SHORT: &str = "The process ended, or was stopped, before its GPU runtime had handed over \
    its last records. Calls and kernels from the last moments are missing.";

enum Row {
    Kernel(Box<Kernel>),
    Copy(MemoryCopy),
}

struct Waiting {
    call: u32,
    since_ns: i64,
    row: Row,
}

pub struct Batches {
    process: Process,
    start_ns: i64,
    /// Added to each call's number.
    first_id: i64,
    /// The number of a recent call, with the times that they have wrapped.
    recent_call: Option<i64>,
    /// By a call's number: that number, and its thread or 0.
    callers: Vec<(u32, u32)>,
    threads: FxHashMap<u32, Option<i64>>,
    /// The host's number for each of the process's.
    gpus: BTreeMap<u32, i64>,
    /// The name and clock of each that has had no work yet.
    described: BTreeMap<i64, (String, u32)>,
    /// When the latest work ended.
    latest_ns: i64,
    waiting: VecDeque<Waiting>,
    warnings: usize,
    is_open: bool,
}

impl Batches {
    pub fn new(process: Process, start_ns: i64) -> Self {
        Self {
            process,
            start_ns,
            first_id: 0,
            recent_call: None,
            callers: Vec::new(),
            threads: FxHashMap::default(),
            gpus: BTreeMap::new(),
            described: BTreeMap::new(),
            latest_ns: start_ns,
            waiting: VecDeque::new(),
            warnings: 0,
            is_open: false,
        }
    }

    /// Keeps ids apart from those of the process's earlier programs.
    pub fn number_from(&mut self, first_id: i64) {
        self.first_id = first_id;
    }

    pub fn has_calls(&self) -> bool {
        !self.callers.is_empty()
    }

    /// `None` if the event makes no sense.
    pub fn add(
        &mut self,
        event: Reported,
        names: &FxHashMap<u64, Name>,
        tally: &mut Tally,
        writer: &mut PartWriter,
    ) -> Option<()> {
        let text = |key, writer: &PartWriter| {
            let text = writer.text(*names.get(&key)?);
            Some(text[..text.floor_char_boundary(MAX_SENTENCE_BYTES)].to_owned())
        };
        match event {
            Reported::Began { key, time_ns } => {
                writer.info.gpu_runtime = Some(text(key, writer)?);
                writer.info.gpu_start_ns.get_or_insert(self.moment(time_ns));
                (writer.info.gpu_end_ns, self.is_open) = (None, true);
            }
            Reported::Ended { time_ns } => {
                (writer.info.gpu_end_ns, self.is_open) = (Some(self.moment(time_ns)), false);
            }
            Reported::Unfinished { key } => count_unreported(*names.get(&key)?, writer),
            Reported::Warning { key } => {
                self.warnings += 1;
                let sentence = text(key, writer).filter(|_| self.warnings <= MAX_WARNINGS)?;
                writer.warn(sentence);
            }
            Reported::Device { key, gpu, pci, clock_mhz, instance } => {
                let mut name = text(key, writer)
                    .filter(|_| self.gpus.len().max(self.described.len()) < MAX_GPUS)?;
                let mut id = number_on_host(pci).unwrap_or(gpu.into());
                if let Some(instance) = instance {
                    id = number_of_instance(id, instance.get());
                    name = format!("{name}, MIG-{instance:08x}");
                }
                self.gpus.insert(gpu, id);
                self.described.insert(id, (name, clock_mhz));
            }
            Reported::Call { key, call, tid, begin_ns, end_ns } => {
                let (name, (start_ns, duration_ns)) = (*names.get(&key)?, span(begin_ns, end_ns)?);
                let (thread, correlation_id) = (self.thread(tid), Some(self.id(call)));
                self.callers.resize(REMEMBERED_CALLS, (0, 0));
                self.callers[call as usize % REMEMBERED_CALLS] = (call, tid);
                if start_ns >= self.start_ns {
                    writer.push(ApiCall {
                        name,
                        start_ns,
                        duration_ns,
                        thread,
                        correlation_id,
                        nested_ns: None,
                    });
                    tally.kept += 1;
                }
            }
            Reported::Kernel { key, work, size, resources } => {
                let (start_ns, duration_ns) = span(work.begin_ns, work.end_ns)?;
                let [grid_x, grid_y, grid_z] = size.grid.map(|items| Some(items as i64));
                let [workgroup_x, workgroup_y, workgroup_z] =
                    size.workgroup.map(|items| Some(items.into()));
                let dynamic_lds_bytes = i64::from(size.dynamic_lds_bytes);
                let kernel = Kernel {
                    name: *names.get(&key)?,
                    start_ns,
                    duration_ns,
                    gpu: self.gpu(work, writer),
                    queue: Some(work.stream.into()),
                    stream: Some(work.stream.into()),
                    grid_x,
                    grid_y,
                    grid_z,
                    workgroup_x,
                    workgroup_y,
                    workgroup_z,
                    dynamic_lds_bytes: Some(dynamic_lds_bytes),
                    lds_bytes: Some(dynamic_lds_bytes + i64::from(resources.static_lds_bytes)),
                    scratch_bytes: Some(resources.scratch_bytes.into()),
                    vgprs: Some(resources.registers.into()),
                    ..Default::default()
                };
                self.wait(work, Row::Kernel(Box::new(kernel)));
            }
            Reported::Copy { work, direction, bytes } => {
                let (start_ns, duration_ns) = span(work.begin_ns, work.end_ns)?;
                let copy = MemoryCopy {
                    name: writer.name(direction_name(direction)),
                    start_ns,
                    duration_ns,
                    gpu: self.gpu(work, writer),
                    queue: Some(work.stream.into()),
                    bytes: Some(bytes as i64),
                    ..Default::default()
                };
                self.wait(work, Row::Copy(copy));
            }
        }
        Some(())
    }

    /// A time within the recording so far.
    fn moment(&self, time_ns: u64) -> i64 {
        (time_ns as i64).min(now_ns()).max(self.start_ns)
    }

    fn thread(&mut self, tid: u32) -> Option<i64> {
        if self.threads.len() == MAX_THREADS {
            self.threads.clear();
        }
        *self.threads.entry(tid).or_insert_with(|| our_thread_id(self.process, tid))
    }

    /// Below the ids of calls that the agent numbers itself.
    fn id(&mut self, call: u32) -> i64 {
        let recent = self.recent_call.unwrap_or(call.into());
        let unwrapped =
            (recent + i64::from(call.wrapping_sub(recent as u32) as i32)) & ((1 << 40) - 1);
        self.recent_call = Some(unwrapped);
        self.first_id | unwrapped
    }

    /// Lists the GPU in the part when it first has work.
    fn gpu(&mut self, work: ReportedWork, writer: &mut PartWriter) -> Option<i64> {
        let id = self.gpus.get(&work.gpu).copied().unwrap_or(work.gpu.into());
        let gpus = &mut writer.info.gpus;
        if gpus.len() < MAX_GPUS && !gpus.iter().any(|gpu| gpu.id == id) {
            let (name, clock_mhz) = self.described.remove(&id).unzip();
            let clock_mhz = clock_mhz.filter(|&mhz| mhz > 0).map(u64::from);
            gpus.push(Gpu { id, name, clock_mhz, ..Default::default() });
        }
        Some(id)
    }

    fn wait(&mut self, work: ReportedWork, row: Row) {
        self.latest_ns = self.latest_ns.max(work.end_ns as i64);
        if work.begin_ns as i64 >= self.start_ns {
            self.waiting.push_back(Waiting { call: work.call, since_ns: 0, row });
        }
    }

    /// Writes the work whose call has come, or is not going to. `dispatches` counts the kernels.
    pub fn settle(&mut self, dispatches: &mut i64, tally: &mut Tally, writer: &mut PartWriter) {
        if self.waiting.is_empty() {
            return;
        }
        let now = now_ns();
        let new = self.waiting.iter_mut().rev().take_while(|work| work.since_ns == 0);
        new.for_each(|work| work.since_ns = now);
        while let Some(&Waiting { call, since_ns, .. }) = self.waiting.front() {
            let caller = self.callers.get(call as usize % REMEMBERED_CALLS).copied();
            let tid = caller.filter(|&(known, tid)| known == call && tid != 0).map(|(_, tid)| tid);
            let may_come = self.is_open
                && now - since_ns < CALL_PATIENCE_NS
                && self.waiting.len() < MAX_WAITING_WORK;
            if tid.is_none() && may_come {
                return;
            }
            let (thread, correlation_id) =
                (tid.and_then(|tid| self.thread(tid)), Some(self.id(call)));
            match self.waiting.pop_front().map(|work| work.row) {
                Some(Row::Kernel(kernel)) => {
                    *dispatches += 1;
                    let dispatch_id = Some(*dispatches);
                    writer.push(Kernel { thread, correlation_id, dispatch_id, ..*kernel });
                }
                Some(Row::Copy(copy)) => writer.push(MemoryCopy { thread, correlation_id, ..copy }),
                None => {}
            }
            tally.kept += 1;
        }
    }

    /// Nothing more will come, so [`Self::settle`] writes all that waits.
    pub fn close(&mut self, writer: &mut PartWriter) {
        if std::mem::take(&mut self.is_open) {
            writer.warn(CUT_SHORT);
            writer.info.gpu_end_ns = Some(self.moment(self.latest_ns as u64));
        }
    }
}

fn span(begin_ns: u64, end_ns: u64) -> Option<(i64, i64)> {
    let (begin_ns, end_ns) = (begin_ns as i64, end_ns as i64);
    (begin_ns > 0 && end_ns >= begin_ns).then(|| (begin_ns, end_ns - begin_ns))
}
