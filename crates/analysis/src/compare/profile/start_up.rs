//! The time that a process spent getting its kernels ready, which differs widely between runs.

use latchprof_run::{Error, Name, Names, Part, Table, row};
use rustc_hash::FxHashSet;

use crate::busy::length;

row! {
    struct Launch {
        name: Name,
        start_ns: Option<i64>,
        duration_ns: i64,
    }
}

/// A program's start is within this many launches.
const LAUNCHES: usize = 1 << 14;

/// The GPU's idle time before the first launch of each kernel but the very first. That is when
/// libraries load their code, and compilers make it or find it in a cache.
pub fn before_first_launches_ns(part: &Part) -> Result<u64, Error> {
    let chunks = part.chunks(Table::Kernels);
    let Some(chunk) = chunks.iter().min_by_key(|chunk| chunk.lower_bound("start_ns")) else {
        return Ok(0);
    };
    let mut launches = Vec::new();
    chunk.scan(&mut Names::default(), |launch: Launch, _| {
        if let Some(start_ns) = launch.start_ns.filter(|_| launches.len() < LAUNCHES) {
            launches.push((start_ns, start_ns.saturating_add(launch.duration_ns), launch.name));
        }
    })?;
    launches.sort_unstable();

    let (mut seen, mut idle_ns) = (FxHashSet::default(), 0_u64);
    let mut reached_ns = launches.first().map_or(0, |&(start_ns, ..)| start_ns);
    for (start_ns, end_ns, name) in launches {
        if seen.insert(name) {
            idle_ns = idle_ns.saturating_add(length(reached_ns, start_ns));
        }
        reached_ns = reached_ns.max(end_ns);
    }
    Ok(idle_ns)
}
