//! The agent's notices, in words.

use std::sync::atomic::Ordering::Relaxed;

use latchprof_run::{Origin, PartWriter};
use latchprof_wire::{Arena, CallTable, Notice, Size, Skip};

const WARNINGS: [(Notice, &str); 8] = [
    (
        Notice::HipHasNoHook,
        "No GPU data: this HIP runtime has no tracer hook (hipRegisterTracerCallback), so only \
         its calls were traced, by rebinding. Use ROCm 6.0 or later.",
    ),
    (
        Notice::HipHookOpaque,
        "No GPU data: this build of HIP does not show whether another tool holds its tracer \
         hook, so the hook was left alone. Only its calls were traced, by rebinding.",
    ),
    (
        Notice::HipHookTaken,
        "Another tool, such as roctracer or the PyTorch profiler, held HIP's one tracer \
         hook and was left in place. For as long as it did, kernels and copies are missing and \
         calls were traced by rebinding; record without that tool.",
    ),
    (
        Notice::HipHookLost,
        "Another tool, such as roctracer or the PyTorch profiler, took HIP's one tracer \
         hook during the recording. Kernels and copies are missing for as long as it held it, \
         and calls for up to 0.1 s, after which they were traced by rebinding.",
    ),
    (
        Notice::HipLoadedTwice,
        "The process has loaded more than one HIP runtime, and only the first was traced.",
    ),
    (
        Notice::HipHookKept,
        "HIP goes on timing the program's graph launches, which slows them a little: this \
         version can hang if it launches a graph untimed once it has timed it.",
    ),
    (
        Notice::Paused,
        "The program paused the profiler. Calls, markers and GPU work that began in a pause are \
         left out, so the GPU appears idle there. CPU samples went on.",
    ),
    (
        Notice::SteppedAside,
        "The program entered a namespace or a seccomp sandbox, which the agent's thread would have \
         spoiled. So the agent left, and calls and GPU work after that are missing.",
    ),
];

const SKIPS: [(Skip, &str); 4] = [
    (Skip::Unsafe, "they return twice or depend on who calls them"),
    (Skip::AddressTaken, "the caller also takes their address, which has to stay the same"),
    (Skip::NoRoom, "too many functions match. Give --calls a narrower pattern"),
    (Skip::Unwritable, "the system does not let the caller's imports be changed"),
];
const MAX_NAMED: usize = 16;
const MAX_NAME_BYTES: usize = 60;

pub fn name_skipped(table: &CallTable, writer: &mut PartWriter) {
    for (why, reason) in SKIPS {
        let text = |name: Vec<u8>| String::from_utf8_lossy(&name).into_owned();
        let names = table.skipped(why).map(|name| text(name.take(MAX_NAME_BYTES).collect()));
        let mut names: Vec<_> = names.collect();
        // The long ones are mangled, or the runtime's own.
        names.sort_by_key(String::len);
        let more = if names.len() > MAX_NAMED { " and more" } else { "" };
        names.truncate(MAX_NAMED);
        names.sort();
        if !names.is_empty() {
            let names = names.join(", ");
            writer.warn(format!("Some or all calls to {names}{more} were not traced: {reason}."));
        }
    }
}

/// Warns of each of the `patterns` of `--calls`, which matched nothing, unless nothing was traced.
pub fn name_unmatched(patterns: &[String], writer: &mut PartWriter) {
    if !writer.info.gpu_traced {
        return;
    }
    let place = if writer.info.ranks.is_some() { "some ranks" } else { "any process" };
    for pattern in patterns {
        writer.warn(format!(
            "--calls '{pattern}' matched no function in {place}. It has to match the whole symbol \
            of a function in a shared library, as `nm -D --undefined-only` lists it for the caller."
        ));
    }
}

/// A launched process loads the agent again after an `exec`, but an attached one does not.
pub fn note_exec(writer: &mut PartWriter) {
    if writer.info.origin == Origin::Attach {
        writer.warn(
            "The process replaced its program (exec), which ended GPU tracing. \
            Attach again to trace the new program.",
        );
    }
}

pub fn review(arena: Arena, writer: &mut PartWriter) {
    let header = arena.header();
    if arena.size() == Size::Small && writer.info.lost_events > 0 {
        writer.warn(format!(
            "The process is near a limit on its address space, memory or file size, so it got small \
            buffers, for {} threads. Raise `ulimit -v`, `ulimit -f` or the job's memory to lose less.",
            Size::Small.rings()
        ));
    }
    let runtime = match header.hip_version.load(Relaxed) {
        0 => "HIP".into(),
        version => format!(
            "HIP {}.{}.{}",
            version / 10_000_000,
            version / 100_000 % 100,
            version % 100_000
        ),
    };
    for (_, warning) in WARNINGS.iter().filter(|(notice, _)| header.has(*notice)) {
        writer.warn(*warning);
    }
    if header.has(Notice::HipVersionUnknown)
        && !writer.info.warnings.iter().any(|warning| warning.contains("unknown version"))
    {
        writer.warn(format!(
            "{runtime} is an unknown version to this latchprof, so launch sizes are missing, \
             and its calls were traced by rebinding from the second on. Kernels and copies were \
             recorded, but are not tied to calls."
        ));
    }
    if header.has(Notice::HipFound) {
        writer.info.gpu_runtime = Some(runtime);
    }
}
