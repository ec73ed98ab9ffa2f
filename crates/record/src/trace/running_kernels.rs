//! Following which kernel each AMD GPU queue is in. No runtime tells of a kernel that never ends.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use latchprof_inject::Process;
use rustc_hash::FxHashMap;

use crate::clock::{nanoseconds, now_ns, own_cpu_time};
use crate::edges::RunningKernel;
use crate::gpu_queues::{Head, Queues};
use crate::store::{Part, has_ended};
use crate::workers::Periodic;

const PERIOD: Duration = Duration::from_millis(100);
/// New queues are looked for less and less often, up to this, and in no more than this part of the time.
const LONGEST_SEARCH_GAP_NS: i64 = 5_000_000_000;
const SEARCH_SHARE: i64 = 100;

struct Followed {
    process: Process,
    part: Arc<Part>,
    since_ns: i64,
    queues: Option<Queues>,
    next_search_ns: i64,
    was_read: bool,
    /// By queue: the index of the packet that it is in, and that packet's kernel.
    heads: FxHashMap<u64, (u64, RunningKernel)>,
}

impl Followed {
    fn read(&mut self, processes: i64) {
        let began_ns = now_ns();
        if began_ns >= self.next_search_ns {
            let cpu_time = own_cpu_time();
            self.queues = Queues::find(self.process).or(self.queues.take());
            let usual_ns = ((began_ns - self.since_ns) / 4).min(LONGEST_SEARCH_GAP_NS);
            let affordable_ns =
                nanoseconds(own_cpu_time().saturating_sub(cpu_time)) * SEARCH_SHARE * processes;
            self.next_search_ns = began_ns + usual_ns.max(affordable_ns);
        }
        let states = self.queues.as_mut().map(Queues::read).unwrap_or_default();
        // A dying process's queues cannot be read, which says nothing of its kernels.
        if states.is_empty() && self.process.is_ending() {
            return;
        }
        let is_first = !std::mem::replace(&mut self.was_read, true);
        let mut earlier = std::mem::take(&mut self.heads);
        for state in states {
            let Head::Kernel(Some(symbol)) = state.head else { continue };
            let same = earlier.remove(&state.id).filter(|&(index, _)| index == state.dispatch_id);
            let new = || RunningKernel { symbol, first_ns: began_ns, last_ns: began_ns, is_first };
            let kernel =
                same.map_or_else(new, |(_, kernel)| RunningKernel { last_ns: began_ns, ..kernel });
            self.heads.insert(state.id, (state.dispatch_id, kernel));
        }
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.part.edges.lock().running =
            self.heads.drain().map(|(_, (_, kernel))| kernel).collect();
    }
}

struct Follower {
    arriving: Receiver<(Process, Arc<Part>)>,
    followed: Vec<Followed>,
}

impl Follower {
    fn step(&mut self) -> Duration {
        // With no agent there is nothing to poll, and waking would only disturb the target.
        let first = self.followed.is_empty().then(|| self.arriving.recv().ok()).flatten();
        for (process, part) in first.into_iter().chain(self.arriving.try_iter()) {
            self.followed.retain(|old| old.process != process);
            self.followed.push(Followed {
                process,
                part,
                since_ns: now_ns(),
                queues: None,
                next_search_ns: 0,
                was_read: false,
                heads: FxHashMap::default(),
            });
        }
        self.followed.retain(|followed| !has_ended(followed.process));
        let processes = self.followed.len() as i64;
        self.followed.iter_mut().for_each(|followed| followed.read(processes));
        PERIOD
    }
}

/// The thread that follows them.
pub struct RunningKernels {
    arriving: Sender<(Process, Arc<Part>)>,
    follower: Periodic<Follower>,
}

impl RunningKernels {
    pub fn start() -> io::Result<Self> {
        let (arriving, arrivals) = mpsc::channel();
        let follower = Follower { arriving: arrivals, followed: Vec::new() };
        Ok(Self { arriving, follower: Periodic::start("queues", follower, Follower::step)? })
    }

    pub fn follow(&self, process: Process, part: Arc<Part>) {
        let _ = self.arriving.send((process, part));
    }

    /// Reads every queue once more, and gives each part the kernels that its queues are in.
    pub fn finish(self) {
        drop(self.arriving);
        self.follower.finish();
    }
}
