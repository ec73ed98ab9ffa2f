//! What makes a process worth entering. The agent and the recorder have to agree on that.

use latchprof_loaded_elf::{glob_matches, glob_matches_any};

/// How the file names of GPU runtimes, and of libraries that only GPU programs load, begin.
pub const GPU_LIBRARIES: [&str; 6] =
    ["libamdhip64", "libhsa-runtime64", "libcuda.so", "libcudart", "libcupti", "libnvToolsExt"];

/// How the file name of Kokkos begins, on its own and in Trilinos.
pub const KOKKOS_LIBRARIES: [&str; 2] = ["libkokkoscore", "libtrilinos_kokkoscore"];

/// How the file name of the library with PyTorch's dispatcher begins, in builds for GPUs too.
pub const PYTORCH_LIBRARY: &str = "libtorch_cpu";

/// HSA, RCCL and NCCL, and MPI from C and from Fortran.
const DEFAULT_CALLS: [&[u8]; 4] = [b"hsa_*", b"nccl[A-Z]*", b"MPI_[A-Z]*", b"mpi_*_"];

/// The agent's hooks call into these libraries, so their own calls must not lead back to it.
const EXEMPT_CALLERS: [&[u8]; 10] = [
    b"ld-*",
    b"libc.so*",
    b"libc-2.*",
    b"libpthread[.-]*",
    b"libdl[.-]*",
    b"libjemalloc*",
    b"libtcmalloc*",
    b"libmimalloc*",
    b"lib?san.so*",
    b"libclang_rt.*",
];

/// Whether calls of the function `name` are traced without being asked for.
pub fn is_traced_by_default(name: &[u8]) -> bool {
    glob_matches_any(&DEFAULT_CALLS, name)
}

/// Whether the calls that the library with this file name makes are never traced.
pub fn is_exempt_caller(file: &[u8]) -> bool {
    glob_matches_any(&EXEMPT_CALLERS, file)
}

/// Whether `name` matches one of the user's `patterns`, which have spaces between them.
pub fn matches_patterns(patterns: &[u8], name: &[u8]) -> bool {
    let mut each = patterns.split(|&byte| byte == b' ');
    each.any(|pattern| !pattern.is_empty() && glob_matches(pattern, name))
}
