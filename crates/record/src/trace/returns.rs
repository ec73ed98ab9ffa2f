//! Undoing, in a sampled stack, what the agent does to the return address of a traced call.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use latchprof_inject::Process;
use latchprof_wire::STUB_BYTES;
use parking_lot::Mutex;

use super::memory::SharedMemory;

/// How long after its agent has finished a process's samples may still be waiting.
const LINGER: Duration = Duration::from_secs(2);

const MOST_STUBS: usize = 8;

struct Known {
    process: Process,
    memory: Arc<SharedMemory>,
    finished: Option<Instant>,
}

static KNOWN: Mutex<Vec<Known>> = Mutex::new(Vec::new());

pub fn remember(process: Process, memory: &Arc<SharedMemory>) {
    let mut known = KNOWN.lock();
    known.retain(|entry| {
        entry.process != process && entry.finished.is_none_or(|at| at.elapsed() < LINGER)
    });
    known.push(Known { process, memory: memory.clone(), finished: None });
}

pub fn forget_soon(memory: &Arc<SharedMemory>) {
    for entry in KNOWN.lock().iter_mut().filter(|entry| Arc::ptr_eq(&entry.memory, memory)) {
        entry.finished = Some(Instant::now());
    }
}

/// Where one process's return stubs lead.
pub struct Returns(Option<Arc<SharedMemory>>);

/// For unwinding one sample of `process`.
pub fn returns_of(process: Process) -> Returns {
    Returns(
        KNOWN
            .lock()
            .iter()
            .find(|entry| entry.process == process)
            .map(|entry| entry.memory.clone()),
    )
}

impl Returns {
    /// What a word of the stack would be if no call were traced.
    pub fn restore(&self, word: u64) -> u64 {
        let Some(arena) = self.0.as_ref().map(|memory| memory.arena()) else { return word };
        let caller = |&word: &u64| {
            let table = arena.calls();
            let place = word.wrapping_sub(table.return_stubs.load(Relaxed)) / STUB_BYTES;
            let rebound = table.returns.get(place as usize).map(|caller| caller.load(Relaxed));
            rebound.filter(|&caller| caller != 0).or_else(|| arena.functions().caller(word))
        };
        // A rebound function may be patched too, or jump to one that is.
        std::iter::successors(Some(word), caller).take(MOST_STUBS).last().unwrap_or(word)
    }
}
