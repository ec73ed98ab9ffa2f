//! Which functions are traced.

use latchprof_loaded_elf::{glob_matches, glob_matches_any};
use latchprof_wire::{is_traced_by_default, matches_patterns};

use crate::source;

/// These take nanoseconds and are called in loops, which would crowd everything else out.
const POLLING: [&[u8]; 8] = [
    b"hsa_signal_load_*",
    b"hsa_signal_*store_*",
    b"hsa_signal_add_*",
    b"hsa_signal_subtract_*",
    b"hsa_queue_*_index_*",
    b"hsa_amd_profiling_get_*",
    b"MPI_Wtime",
    b"mpi_wtime_",
];
/// A tool calls these from inside the runtime's hook.
const HIP_FOR_TOOLS: [&[u8]; 4] =
    [b"hipApiName", b"hipGetCmdName", b"hipKernelNameRef*", b"hipRegisterTracerCallback"];

/// These return twice, on another stack or never, or act on their caller's address or frame.
const UNSAFE: [&[u8]; 33] = [
    b"*setjmp",
    b"*longjmp*",
    b"savectx",
    b"*vfork",
    b"_Fork",
    b"clone",
    b"__clone",
    b"syscall",
    b"[gs]etcontext",
    b"swapcontext",
    b"*_fcontext",
    b"_U*_[gs]etcontext*",
    b"unw_*",
    b"dlopen",
    b"dlmopen",
    b"dlsym",
    b"dlvsym",
    b"dl_iterate_phdr",
    b"_dl_*",
    b"_Unwind_*",
    b"__cxa_*throw",
    b"backtrace",
    b"mcount",
    b"_mcount",
    b"__fentry__",
    b"__cyg_profile_*",
    b"__gmon_start__",
    b"__tls_get_addr",
    b"__libc_start_main",
    b"__morestack*",
    b"__?san_*",
    b"__sanitizer_*",
    b"pthread_exit",
];

fn is_hip(name: &[u8]) -> bool {
    glob_matches(b"hip[A-Z]*", name)
}

/// Whether `name` belongs to an interface whose functions are called and not compared.
pub fn is_only_called(name: &[u8]) -> bool {
    is_traced_by_default(name) || is_hip(name)
}

/// Whether a call of `name` would go wrong if it returned through a stub.
pub fn is_unsafe(name: &[u8]) -> bool {
    glob_matches_any(&UNSAFE, name)
}

/// Which functions the recording traces.
pub struct Selection<'a> {
    /// The user's patterns, with spaces between them.
    pub patterns: &'a [u8],
    /// Whether HSA, RCCL, NCCL and MPI are traced without a pattern.
    pub wants_known: bool,
    /// Whether HIP's calls are traced here, since its own hook gives none.
    pub wants_hip: bool,
}

impl Selection<'_> {
    /// Whether calls of the function `name` are to be recorded.
    pub fn includes(&self, name: &[u8]) -> bool {
        // Where the runtime's hook works, it reports these already.
        if is_hip(name) {
            return self.wants_hip && !glob_matches_any(&HIP_FOR_TOOLS, name);
        }
        // Markers are recorded as regions, and CUPTI is called by the agent itself.
        if !is_traced_by_default(name) && source::hooks().any(|hook| hook.name.to_bytes() == name) {
            return false;
        }
        self.wants_known && is_traced_by_default(name) && !glob_matches_any(&POLLING, name)
            || matches_patterns(self.patterns, name)
    }
}
