//! Tying the kernels and copies that HIP reports to the calls that caused them.

use std::collections::{BTreeSet, VecDeque};

use latchprof_inject::Process;
use latchprof_run::tables::{Kernel, MemoryCopy};
use latchprof_run::{Name, PartWriter};
use latchprof_wire::{Direction, GpuWork, LaunchSize};

use super::devices::Nodes;
use super::graphs::{Launch, Untimed};
use super::rows::{Tally, direction_name, stored_id};
use crate::clock::{now_ns, suspended_ns};

/// More than the runtime lets a thread get ahead of the GPU.
const MAX_WAITING_REQUESTS: usize = 1 << 17;
/// One call can cause several copies, so a request is kept a little past its first answer.
const KEPT_ANSWERED_REQUESTS: usize = 64;
const KEPT_THREADS_PER_RING: usize = 1024;
/// A limit on what a target, which is not trusted, can make the recorder hold.
const MAX_GPUS: usize = 1024;
const COUNT_UNTIMED_EVERY_NS: i64 = 1_000_000_000;
const CLOCK_TOLERANCE_NS: i64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub enum Asked {
    Launch(LaunchSize),
    Copy(Direction, u64),
}

struct Request {
    sequence: u64,
    /// Of a graph's launch, nothing is known.
    asked: Option<Asked>,
    /// The kernel, once the runtime has accepted the launch.
    queued: Option<Name>,
    answered: bool,
}

/// Of one ring.
#[derive(Default)]
struct Requests {
    /// Each thread that has had the ring, with the number of its first call.
    threads: VecDeque<(u64, Option<i64>)>,
    requests: VecDeque<Request>,
    /// The latest call whose work has been reported.
    last_answered: u64,
    /// The call whose work the end of the recording waits for.
    awaited: u64,
    /// The graph launch that the ring's thread is reporting.
    graph: Launch,
}

pub enum Work {
    Kernel(Name),
    Copy(Direction, u64),
}

#[derive(Default)]
pub struct HipWork {
    start_ns: i64,
    programs_before: u64,
    rings: Vec<Requests>,
    /// Work is reported on another thread than launched it, whose ring may have been read already,
    /// so it waits here for one more pass over the rings.
    this_pass: Vec<(GpuWork, Work)>,
    last_pass: Vec<(GpuWork, Work)>,
    gpus: BTreeSet<i64>,
    nodes: Option<Nodes>,
    untimed: Untimed,
    untimed_written_ns: i64,
}

impl HipWork {
    pub fn new(start_ns: i64) -> Self {
        Self { start_ns, ..Self::default() }
    }

    /// Keeps ids apart from those of the process's earlier programs.
    pub fn number_after(&mut self, programs_before: u64) {
        self.programs_before = programs_before;
    }

    pub fn gpus(&self) -> &BTreeSet<i64> {
        &self.gpus
    }

    /// Call this before naming a new ring.
    pub fn grow_to(&mut self, rings: usize) {
        self.rings.resize_with(rings, Requests::default);
    }

    /// From call number `sequence` on, `thread` has the ring.
    pub fn change_thread(&mut self, ring: usize, sequence: u64, thread: Option<i64>) {
        let threads = &mut self.rings[ring].threads;
        if threads.len() == KEPT_THREADS_PER_RING {
            threads.pop_front();
        }
        threads.push_back((sequence, thread));
    }

    pub fn request(&mut self, ring: usize, sequence: u64, asked: Asked) {
        self.rings[ring].request(sequence, Some(asked));
    }

    /// Call number `sequence` has queued `kernel`.
    pub fn queued(&mut self, ring: usize, sequence: u64, kernel: Name) {
        let ring = &mut self.rings[ring];
        if ring.requests.back().is_none_or(|request| request.sequence < sequence) {
            ring.request(sequence, None);
        }
        if let Some(request) =
            ring.requests.iter_mut().rfind(|request| request.sequence <= sequence)
        {
            request.queued = Some(kernel);
        }
    }

    /// Finds out, once, how `process` numbers its GPUs. Its runtime has to have started.
    pub fn learn_nodes(&mut self, process: Process) {
        self.nodes.get_or_insert_with(|| Nodes::of(process));
    }

    pub fn has_new_work(&self) -> bool {
        !self.this_pass.is_empty()
    }

    pub fn add(&mut self, ring: usize, work: GpuWork, kind: Work, writer: &mut PartWriter) {
        self.end_graph_before(ring, &work, writer);
        self.this_pass.push((work, kind));
    }

    /// The launch that `work`, a kernel whose name may not go with its times, is to be added to.
    pub fn graph_of(
        &mut self,
        ring: usize,
        work: &GpuWork,
        writer: &mut PartWriter,
    ) -> &mut Launch {
        self.end_graph_before(ring, work, writer);
        if self.rings[ring].graph.call().is_none()
            && let Some(caller) = work.correlation.ring().and_then(|ring| self.rings.get_mut(ring))
        {
            caller.answer(work.correlation.sequence());
        }
        &mut self.rings[ring].graph
    }

    #[inline]
    fn end_graph_before(&mut self, ring: usize, next: &GpuWork, writer: &mut PartWriter) {
        if self.rings[ring].graph.ends_before(next) {
            self.end_graph(ring, writer);
        }
    }

    fn end_graph(&mut self, ring: usize, writer: &mut PartWriter) {
        let launch = std::mem::take(&mut self.rings[ring].graph);
        let timed = self.untimed.sift(launch, self.start_ns, writer);
        self.this_pass.extend(timed.into_iter().map(|(work, name)| (work, Work::Kernel(name))));
    }

    /// Nothing more will come, so the next [`Self::settle`] writes all that waits.
    pub fn close(&mut self, writer: &mut PartWriter) {
        (0..self.rings.len()).for_each(|ring| self.end_graph(ring, writer));
        self.last_pass.append(&mut self.this_pass);
        self.untimed.write(writer);
    }

    /// Writes the work of the pass before this one. `dispatches` counts the kernels.
    pub fn settle(&mut self, dispatches: &mut i64, tally: &mut Tally, writer: &mut PartWriter) {
        let now = now_ns();
        if now - self.untimed_written_ns > COUNT_UNTIMED_EVERY_NS {
            self.untimed_written_ns = now;
            self.untimed.write(writer);
        }
        for (work, kind) in
            std::mem::replace(&mut self.last_pass, std::mem::take(&mut self.this_pass))
        {
            self.write_work(work, kind, now, dispatches, tally, writer);
        }
    }

    fn write_work(
        &mut self,
        work: GpuWork,
        kind: Work,
        now_ns: i64,
        dispatches: &mut i64,
        tally: &mut Tally,
        writer: &mut PartWriter,
    ) {
        let cause = work.correlation.ring().and_then(|ring| self.rings.get_mut(ring));
        let correlation_id =
            cause.is_some().then(|| stored_id(work.correlation, self.programs_before));
        let (thread, asked) =
            cause.map_or((None, None), |ring| ring.answer(work.correlation.sequence()));
        let (mut start_ns, mut end_ns) = (work.begin_ns as i64, work.end_ns as i64);
        if start_ns <= 0 || end_ns < start_ns {
            writer.warn("The runtime gave some GPU work no valid times. It is counted as lost.");
            tally.unusable += 1;
            return;
        }
        if start_ns < self.start_ns {
            // HIP stamps work that has no hardware signal with a clock that stops during a suspend.
            let behind_ns = suspended_ns();
            if end_ns <= now_ns - behind_ns {
                (start_ns, end_ns) = (start_ns + behind_ns, end_ns + behind_ns);
            }
        }
        if end_ns > now_ns + CLOCK_TOLERANCE_NS {
            writer.warn(
                "The GPU's clock does not agree with the CPU's, so how busy it \
                was and what happened while it was idle are unreliable.",
            );
        } else if start_ns < self.start_ns {
            return;
        }
        let gpu =
            Some(self.nodes.as_ref().map_or(work.gpu, |nodes| nodes.on_host(work.gpu)).into());
        let (duration_ns, queue) = (end_ns - start_ns, Some(work.queue as i64));
        if self.gpus.len() < MAX_GPUS {
            self.gpus.extend(gpu);
        }
        tally.kept += 1;
        match kind {
            Work::Kernel(name) => {
                let size = if let Some(Asked::Launch(size)) = asked { Some(size) } else { None };
                let [grid_x, grid_y, grid_z] =
                    [0, 1, 2].map(|axis| size.map(|size| size.grid[axis] as i64));
                let [workgroup_x, workgroup_y, workgroup_z] =
                    [0, 1, 2].map(|axis| size.map(|size| size.workgroup[axis].into()));
                *dispatches += 1;
                writer.push(Kernel {
                    name,
                    start_ns,
                    duration_ns,
                    gpu,
                    queue,
                    thread,
                    correlation_id,
                    dispatch_id: Some(*dispatches),
                    grid_x,
                    grid_y,
                    grid_z,
                    workgroup_x,
                    workgroup_y,
                    workgroup_z,
                    dynamic_lds_bytes: size.map(|size| size.dynamic_lds_bytes.into()),
                    ..Default::default()
                });
            }
            Work::Copy(reported, bytes) => {
                let (declared, declared_bytes) = match asked {
                    Some(Asked::Copy(direction, bytes)) => (direction, Some(bytes)),
                    _ => (Direction::Unknown, None),
                };
                let name = writer.name(direction_name(if reported == Direction::Unknown {
                    declared
                } else {
                    reported
                }));
                // HIP reports 0 bytes for a copy between two of its buffers, as pinned memory is.
                let bytes =
                    if bytes == 0 { declared_bytes } else { Some(bytes) }.map(|bytes| bytes as i64);
                writer.push(MemoryCopy {
                    name,
                    start_ns,
                    duration_ns,
                    gpu,
                    queue,
                    thread,
                    correlation_id,
                    bytes,
                });
            }
        }
    }

    /// Makes [`Self::is_waiting`] about the launches and copies so far.
    pub fn await_requests(&mut self) {
        for ring in &mut self.rings {
            ring.awaited = ring.requests.back().map_or(0, |request| request.sequence);
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.rings.iter().any(|ring| ring.last_answered < ring.awaited)
    }

    /// The kernels that were queued and never reported. If events were lost, a report may be among
    /// those, so only the launches after each thread's last reported work count.
    pub fn unreported(&self, has_lost_events: bool) -> impl Iterator<Item = Name> {
        self.rings.iter().flat_map(move |ring| {
            // A graph may hold no work that is ever reported.
            let is_certain = move |request: &&Request| {
                request.sequence > ring.last_answered || !has_lost_events && request.asked.is_some()
            };
            let unanswered = ring.requests.iter().filter(|request| !request.answered);
            unanswered.filter(is_certain).filter_map(|request| request.queued)
        })
    }
}

impl Requests {
    fn request(&mut self, sequence: u64, asked: Option<Asked>) {
        let answered = asked.is_none() && sequence <= self.last_answered;
        self.requests.push_back(Request { sequence, asked, queued: None, answered });
        while self.requests.len() > MAX_WAITING_REQUESTS
            || self.requests.len() > KEPT_ANSWERED_REQUESTS && self.requests[0].answered
        {
            self.requests.pop_front();
        }
    }

    /// The thread that made call number `sequence`, and what it asked for.
    fn answer(&mut self, sequence: u64) -> (Option<i64>, Option<Asked>) {
        self.last_answered = self.last_answered.max(sequence);
        let thread = self
            .threads
            .iter()
            .rev()
            .find(|&&(first, _)| first <= sequence)
            .and_then(|&(_, thread)| thread);
        let Ok(index) = self.requests.binary_search_by_key(&sequence, |request| request.sequence)
        else {
            return (thread, None);
        };
        self.requests[index].answered = true;
        (thread, self.requests[index].asked)
    }
}
