//! What the agent is asked to trace beside the GPU runtime.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use latchprof_loaded_elf::glob_matches;
use latchprof_wire::{Arena, CALLS_VARIABLE, FUNCTION_COUNT, Header, PATTERN_BYTES, SkipReason};

use crate::functions::Finder;

/// What the agent traces beside the GPU runtime.
#[derive(Clone, Default)]
pub struct Tracing {
    /// Patterns for the names of library functions.
    pub calls: Vec<String>,
    /// Finds the functions to patch, for those patterns and for the user's probes.
    pub functions: Arc<Finder>,
    /// Leaves out HSA, RCCL, NCCL and MPI, unless a pattern matches.
    pub omits_known_libraries: bool,
    /// Leaves out Kokkos's labels and regions.
    pub omits_kokkos: bool,
    /// Leaves out PyTorch's operators and labels.
    pub omits_operators: bool,
    /// Traces nothing until the program resumes the profiler.
    pub starts_paused: bool,
}

impl Tracing {
    /// The most that the patterns may take, with one more for each.
    pub const PATTERN_BYTES: usize = PATTERN_BYTES;

    /// What a launched program needs in its environment, to be traced though it uses no GPU.
    pub fn variable(&self) -> (&'static OsStr, String) {
        (OsStr::from_bytes(CALLS_VARIABLE.to_bytes()), self.patterns())
    }

    /// The patterns as the agent takes them. No function has a space in its name.
    pub(crate) fn patterns(&self) -> String {
        Vec::from_iter(
            self.calls.iter().map(String::as_str).filter(|pattern| !pattern.contains(' ')),
        )
        .join(" ")
    }

    pub(super) fn ask(&self, arena: Arena) {
        arena.header().omits_operators.store(self.omits_operators.into(), Relaxed);
        arena.functions().is_awaited.store(self.functions.has_probes().into(), Relaxed);
        arena.functions().is_wanted.store(self.functions.is_wanted().into(), Relaxed);
        let table = arena.calls();
        table.set_patterns(self.patterns().as_bytes());
        table.omits_known.store(self.omits_known_libraries.into(), Relaxed);
        table.omits_kokkos.store(self.omits_kokkos.into(), Relaxed);
        table.starts_paused.store(self.starts_paused.into(), Relaxed);
    }
}

/// Removes those of the user's `patterns` that match a function of the process that had `arena`.
pub(super) fn remove_matched(patterns: &mut Vec<String>, arena: Arena) {
    let table = arena.calls();
    let traced = (0..FUNCTION_COUNT).map(|function| table.name(function).collect());
    let hip = (0..Header::OPERATIONS as u16).map(|call| arena.header().call_name(call).collect());
    let skipped =
        SkipReason::ALL.into_iter().flat_map(|why| table.skipped(why)).map(Vec::from_iter);
    for name in traced.chain(hip).chain(skipped) {
        if patterns.is_empty() {
            break;
        }
        patterns.retain(|pattern| name.is_empty() || !glob_matches(pattern.as_bytes(), &name));
    }
}
