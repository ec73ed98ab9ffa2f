//! Tying GPU work to the calls that a runtime numbered and recorded, as CUPTI does CUDA's.

use latchprof_inject::Process;
use rustc_hash::FxHashMap;

use crate::trace::threads::our_thread_id;

/// How many calls back work can find the thread that launched it.
const REMEMBERED_CALLS: usize = 1 << 20;
/// A limit on what a target, which is not trusted, can make the recorder hold.
const MAX_THREADS: usize = 1 << 16;
/// Ids stay below those of the calls that the agent numbers itself.
const ID_MASK: i64 = (1 << 40) - 1;

/// The recent calls of one process.
#[derive(Default)]
pub struct RuntimeCalls {
    /// The id of a recent call, with the times that ids have wrapped.
    recent: Option<i64>,
    /// In the place that a call's id gives: that id, and our number for its thread or 0.
    callers: Vec<(u32, u32)>,
    /// Our number for each of the target's numbers for its threads.
    threads: FxHashMap<u32, Option<i64>>,
}

impl RuntimeCalls {
    /// Whether there has been any call.
    pub fn has_any(&self) -> bool {
        !self.callers.is_empty()
    }

    /// Thread `tid` of `process`, as that numbers its threads, made the call with this `id`.
    pub fn add(&mut self, id: u32, tid: u32, process: Process) {
        if self.threads.len() == MAX_THREADS {
            self.threads.clear();
        }
        let thread = *self.threads.entry(tid).or_insert_with(|| our_thread_id(process, tid));
        self.callers.resize(REMEMBERED_CALLS, (0, 0));
        self.callers[id as usize % REMEMBERED_CALLS] = (id, thread.unwrap_or(0) as u32);
    }

    /// The thread that made the call with this `id`, if that call has come.
    pub fn thread_of(&self, id: u32) -> Option<i64> {
        let &(known, thread) = self.callers.get(id as usize % REMEMBERED_CALLS)?;
        (known == id && thread != 0).then_some(thread.into())
    }

    /// `id`, with the times that ids have wrapped before it.
    pub fn unwrapped(&mut self, id: u32) -> u64 {
        let recent = self.recent.unwrap_or(id.into());
        let unwrapped = (recent + i64::from(id.wrapping_sub(recent as u32) as i32)) & ID_MASK;
        self.recent = Some(unwrapped);
        unwrapped as u64
    }
}
