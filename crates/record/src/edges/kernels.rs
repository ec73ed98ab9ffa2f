//! The kernels that had not ended when a recording did.

use latchprof_run::tables::{KERNEL_IN_FLIGHT, RUNNING_KERNEL, Unfinished};
use latchprof_run::{Name, Origin, PartWriter};
use rustc_hash::FxHashSet;

use super::{LAST_MOMENTS_NS, MIN_EDGE_NS, Traced};

/// At most this many kernels are named as in flight, the earliest launches first.
const MAX_IN_FLIGHT: usize = 32;

/// A launch that no runtime has reported.
#[derive(Clone, Copy)]
pub struct Launch {
    pub kernel: Name,
    pub time_ns: i64,
    pub thread: Option<i64>,
}

/// A packet that a queue was seen to be in from one time to another.
pub struct RunningKernel {
    pub symbol: String,
    pub first_ns: i64,
    pub last_ns: i64,
    /// Whether it was there when the queues were first read.
    pub is_first: bool,
}

/// Launches are named if their process died, or if they `are_awaited` and no queue shows a kernel.
pub fn write(
    running: &[RunningKernel],
    traced: &Traced,
    are_awaited: bool,
    end_ns: i64,
    writer: &mut PartWriter,
) {
    let mut launches = traced.launches.clone();
    launches.sort_by_key(|launch| launch.time_ns);
    let mut named = FxHashSet::default();
    let push = |writer: &mut PartWriter, kind, Launch { kernel: name, time_ns, thread }| {
        let (kind, start_ns) = (writer.name(kind), time_ns.max(writer.info.start_ns).min(end_ns));
        writer.push(Unfinished { kind, name, start_ns, duration_ns: end_ns - start_ns, thread });
    };
    for seen in running {
        if seen.last_ns - seen.first_ns < MIN_EDGE_NS || seen.last_ns < end_ns - LAST_MOMENTS_NS {
            continue;
        }
        let symbol = |name: Name| writer.text(name).trim_end_matches(".kd").to_owned();
        let mut own = launches.iter().filter(|launch| symbol(launch.kernel) == seen.symbol);
        let (launch, is_only) = (own.next().copied(), own.next().is_none());
        // A kernel that ended just before its process did was there at the last reading too.
        if traced.has_died && launch.is_none() && !are_awaited {
            continue;
        }
        let kernel = launch.map_or_else(|| writer.name(&seen.symbol), |launch| launch.kernel);
        let time_ns = match launch {
            _ if seen.is_first && writer.info.origin != Origin::Launch => writer.info.start_ns,
            // With nothing ahead of it, it began when it was launched.
            Some(it) if is_only && launches[0].kernel == kernel => it.time_ns.min(seen.first_ns),
            _ => seen.first_ns,
        };
        named.insert(kernel);
        push(
            writer,
            RUNNING_KERNEL,
            Launch { kernel, time_ns, thread: launch.and_then(|it| it.thread) },
        );
    }
    let names_launches = traced.has_died || are_awaited && named.is_empty();
    let distinct =
        launches.into_iter().filter(|launch| names_launches && named.insert(launch.kernel));
    distinct.take(MAX_IN_FLIGHT).for_each(|launch| push(writer, KERNEL_IN_FLIGHT, launch));
}
