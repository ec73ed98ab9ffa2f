//! The recorder's warnings about what an agent could not trace, and the agent's own.

use latchprof_run::{Origin, PartWriter};
use latchprof_wire::{Arena, ArenaSize, CallTable, Limit, SITE_COUNT, SkipReason};

pub const UNUSABLE: &str = "Some events are lost because they could not be used: the runtime gave \
    them no valid times, or their process had over 3 million distinct names or a million open ranges.";

const SKIPS: [(SkipReason, &str); 4] = [
    (SkipReason::Unsafe, "they return twice or depend on who calls them"),
    (SkipReason::AddressTaken, "the caller also takes their address, which has to stay the same"),
    (SkipReason::NoRoom, "too many functions match. Give --calls a narrower pattern"),
    (SkipReason::Unwritable, "the system does not let the caller's imports be changed"),
];
const MAX_NAMED: usize = 16;
const MAX_NAME_BYTES: usize = 60;

/// Bytes from the target, as text.
pub fn text_of(bytes: impl Iterator<Item = u8>) -> String {
    String::from_utf8_lossy(&Vec::from_iter(bytes)).into_owned()
}

/// Warns of the functions that were asked for and could not be traced.
pub fn name_skipped(table: &CallTable, writer: &mut PartWriter) {
    for (why, reason) in SKIPS {
        let names = table.skipped(why).map(|name| text_of(name.take(MAX_NAME_BYTES)));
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
            of a function, as `nm` lists it, or its name without parameters. For one that is exported but not \
            called through an import, use -e 'fn NAME : count, time'."
        ));
    }
}

/// Warns that an `exec` has ended tracing, unless the process was launched and loads the agent again.
pub fn note_exec(writer: &mut PartWriter) {
    if writer.info.origin == Origin::Attach {
        writer.warn(
            "The process replaced its program (exec), which ended GPU tracing. \
            Attach again to trace the new program.",
        );
    }
}

/// Takes what the agent has said since the last time.
pub fn review(arena: Arena, writer: &mut PartWriter) {
    let header = arena.header();
    if arena.size() == ArenaSize::Small && writer.info.lost_events > 0 {
        writer.warn(format!(
            "The process is near a limit on its address space, memory or file size, so it got small \
            buffers, for {} threads. Raise `ulimit -v`, `ulimit -f` or the job's memory to lose less.",
            ArenaSize::Small.rings()
        ));
    }
    for warning in header.warnings.take() {
        writer.warn(text_of(warning));
    }
    if let Some(runtime) = header.gpu_runtime.take().map(text_of).last() {
        writer.info.gpu_runtime = Some(runtime);
    }
}

/// The warning about events that were dropped at `limit`, in an arena of this `size`.
pub fn about_limit(limit: Limit, size: ArenaSize) -> String {
    match limit {
        Limit::Threads => format!(
            "More than {} threads of a process were traced at one time, and the events of \
            the others are lost. Use fewer threads, or give --calls a narrower pattern.",
            size.rings()
        ),
        Limit::CallSites => format!(
            "Traced functions were called from more places than the agent has room for, which is \
            about {}, and the calls from the others are lost. Give --calls a narrower pattern.",
            SITE_COUNT / 1000 * 1000
        ),
        Limit::SignalHandler => {
            "A signal handler made traced calls while its thread was recording \
            another, or before a forked child had joined the recording, and those are lost."
                .into()
        }
    }
}
