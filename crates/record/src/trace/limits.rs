//! The limits at which tracing drops events, in words.

use latchprof_wire::{Limit, SITE_COUNT, Size};

/// A limit on what a target, which is not trusted, can make the recorder hold.
pub const MAX_NAMES: usize = 3_000_000;

pub const UNUSABLE: &str = "Some events are lost because they could not be used: the runtime gave \
    them no valid times, or their process had over 3 million distinct names or a million open ranges.";

pub fn warning(limit: Limit, size: Size) -> String {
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
