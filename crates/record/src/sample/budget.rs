//! How much locked memory and how many descriptors one recorder may take for sampling.
//!
//! The kernel charges a perf buffer first to a pool that all of a user's processes share, of
//! `kernel.perf_event_mlock_kb` for each processor, and then to the process's own `RLIMIT_MEMLOCK`
//! (`perf_mmap_calc_limits` in `kernel/events/core.c`). So a recorder that took all that it could
//! would leave nothing for the other ranks on its node.

use std::fs;

use latchprof_inject::Process;
use nix::sys::resource::{Resource, getrlimit};

use super::buffer::PAGE_BYTES;
use crate::job::recorders_on_node;

/// Each sample takes this much of its buffer, however shallow its stack.
const STACK_BYTES: usize = 32 << 10;
/// A buffer has room for this many stacks at least.
const STACKS_IN_BUFFER: usize = 8;
pub const LARGEST_BUFFER_BYTES: usize = 2 << 20;
/// The smallest buffer that holds copies of `STACK_BYTES`.
pub const FULL_DEPTH_BUFFER_BYTES: usize = STACKS_IN_BUFFER * STACK_BYTES;
/// The buffers count as the recorder's memory, and are made smaller to keep within this.
const USUAL_BYTES: usize = 64 << 20;
const MOST_BYTES: usize = 128 << 20;
const MOST_BYTES_ON_NODE: usize = 1 << 30;
/// Opening this many events takes about 0.2 s.
const MOST_EVENTS: usize = 8192;
/// Left for the run's files and the target's binaries.
const SPARE_DESCRIPTORS: usize = 700;

pub struct Budget {
    pub processors: Vec<i32>,
    /// How many recorders share the node.
    recorders: usize,
    /// What a recorder may lock.
    pub locked_bytes: usize,
    /// How many it may keep open for perf events.
    pub descriptors: usize,
}

pub fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// The numbers in a list of the kernel's, like `0-3,8`.
pub fn processors_in(list: &str) -> Vec<i32> {
    let span = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(span).flatten().collect()
}

pub fn online_processors() -> Vec<i32> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let listed = processors_in(&list);
    if listed.is_empty() {
        // SAFETY: no preconditions.
        (0..unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as i32).collect()
    } else {
        listed
    }
}

/// Whether the kernel lets us lock any amount. A capability counts only outside user namespaces.
fn may_lock_freely() -> bool {
    const CAP_IPC_LOCK: u32 = 14;
    let status = Process::own().status().ok();
    let capabilities =
        status.and_then(|status| u64::from_str_radix(status.field("CapEff")?, 16).ok());
    let users = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    let is_in_first_namespace = users.split_whitespace().eq(["0", "0", "4294967295"]);
    is_in_first_namespace && capabilities.unwrap_or(0) & 1 << CAP_IPC_LOCK != 0
        || sysctl("perf_event_paranoid").is_some_and(|level| level < 0)
}

/// The largest buffer that takes no more than `bytes`, with the page that heads it.
pub fn buffer_within(bytes: usize) -> usize {
    let data = bytes.saturating_sub(PAGE_BYTES).min(LARGEST_BUFFER_BYTES);
    data.checked_ilog2().map_or(0, |exponent| 1 << exponent)
}

/// How much of the stack a sample copies into a buffer of this size.
pub fn stack_bytes(buffer_bytes: usize) -> usize {
    if buffer_bytes > PAGE_BYTES { STACK_BYTES.min(buffer_bytes / STACKS_IN_BUFFER) } else { 0 }
}

impl Budget {
    pub fn of_this_node() -> Self {
        let limit = |resource| getrlimit(resource).map_or(0, |(soft, _)| soft as usize);
        let processors = online_processors();
        let recorders = recorders_on_node(processors.len());
        let pool_kb = sysctl("perf_event_mlock_kb").unwrap_or(516).max(0) as usize;
        let own_bytes =
            if may_lock_freely() { usize::MAX } else { limit(Resource::RLIMIT_MEMLOCK) };
        Self::new(processors, recorders, pool_kb, own_bytes, limit(Resource::RLIMIT_NOFILE))
    }

    fn new(
        processors: Vec<i32>,
        recorders: usize,
        pool_kb: usize,
        own_bytes: usize,
        descriptors: usize,
    ) -> Self {
        // A quarter of the pool is left for idle threads, Python's threads and the user's other tools.
        let pool_bytes = pool_kb.saturating_mul(processors.len() << 10) / 4 * 3;
        let locked_bytes = (pool_bytes / recorders).max(own_bytes);
        Self {
            processors,
            recorders,
            locked_bytes: locked_bytes.min(MOST_BYTES).min(MOST_BYTES_ON_NODE / recorders),
            descriptors: descriptors - SPARE_DESCRIPTORS.min(descriptors / 2),
        }
    }

    /// The size of a buffer for each processor, if we can afford those for a job of so many
    /// `threads` without copying less of each stack.
    pub fn for_each_processor(&self, threads: usize) -> Option<usize> {
        let processors = self.processors.len().max(1);
        let affordable = buffer_within(self.locked_bytes / processors);
        let usual = buffer_within(USUAL_BYTES / processors + PAGE_BYTES);
        let has_descriptors = threads * processors <= self.descriptors.min(MOST_EVENTS);
        (has_descriptors && affordable >= FULL_DEPTH_BUFFER_BYTES)
            .then(|| affordable.min(usual.max(FULL_DEPTH_BUFFER_BYTES)))
    }

    /// The size of a buffer for one more running thread, when `free_bytes` are not yet taken.
    pub fn for_running_thread(&self, free_bytes: usize) -> usize {
        let running_threads = (self.processors.len() / self.recorders).max(1);
        // Where more threads run than there are processors, the later ones get less.
        let share = (self.locked_bytes / running_threads).min(free_bytes / 16);
        buffer_within(share.max(FULL_DEPTH_BUFFER_BYTES + PAGE_BYTES).min(free_bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With the kernel's default pool, and the `ulimit -l` of RHEL 8.
    fn node(processors: i32, recorders: usize) -> Budget {
        Budget::new((0..processors).collect(), recorders, 516, 64 << 10, 1 << 20)
    }

    #[test]
    fn all_ranks_fit_into_the_pool_at_full_depth_on_any_node() {
        for processors in [2, 64, 128, 192, 256, 384] {
            for ranks in [1, 2, 8, processors as usize] {
                let budget = node(processors, ranks.min(processors as usize));
                let buffers = match budget.for_each_processor(1) {
                    Some(bytes) => vec![bytes; processors as usize],
                    None => {
                        let mut free_bytes = budget.locked_bytes;
                        let mut take = |_| {
                            let bytes = budget.for_running_thread(free_bytes);
                            free_bytes -= bytes + PAGE_BYTES;
                            bytes
                        };
                        (0..processors as usize / budget.recorders).map(&mut take).collect()
                    }
                };
                assert!(buffers.iter().all(|&bytes| stack_bytes(bytes) == 32 << 10));
                let locked: usize = buffers.iter().map(|bytes| bytes + 4096).sum();
                assert!(locked * budget.recorders <= 516 * 1024 * processors as usize);
            }
        }
    }

    #[test]
    fn a_large_job_on_a_large_node_gets_no_event_for_each_thread_and_processor() {
        assert!(node(256, 1).for_each_processor(8).is_some());
        assert_eq!(node(256, 1).for_each_processor(8 * 300), None);
    }
}
