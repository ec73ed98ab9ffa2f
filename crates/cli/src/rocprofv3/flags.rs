//! Every flag of rocprofv3, and what becomes of it here.

/// What follows a flag.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    /// Perhaps a word such as `true` or `no`.
    Truth,
    One,
    /// The words up to the next flag.
    Many,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Support {
    Works,
    /// It is about what latchprof does anyway, or has no need of.
    Needless,
    /// The files are written without it, after a warning.
    Ignored(&'static str),
    /// With what it stands for.
    Refused(&'static str),
}

pub struct Flag {
    /// The long one first.
    pub spellings: &'static str,
    pub takes: Takes,
    pub support: Support,
}

const fn flag(spellings: &'static str, takes: Takes, support: Support) -> Flag {
    Flag { spellings, takes, support }
}

use Support::*;
use Takes::*;

const COUNTERS: Support =
    Refused("counters in that way. Use --pmc, or: latchprof record --counters");
const THREAD_TRACE: Support = Refused("a thread trace");
const DRIVER: Support = Refused("the driver's events");

/// As in rocprofv3, these choose among the dispatches that are counted, and not among those traced.
pub const FILTERS: [&str; 3] =
    ["--kernel-include-regex", "--kernel-exclude-regex", "--kernel-iteration-range"];

pub const FLAGS: &[Flag] = &[
    flag("--pid -p --attach", One, Works),
    flag("--attach-duration-msec", One, Works),
    flag("--attach-children", Truth, Works),
    flag("--attach-sync-output", Truth, Needless),
    flag("--input -i", One, Works),
    flag("--output-file -o", One, Works),
    flag("--output-directory -d", One, Works),
    flag("--output-format -f", Many, Works),
    flag("--sys-trace -s", Truth, Works),
    flag("--runtime-trace -r", Truth, Works),
    flag("--hip-trace", Truth, Works),
    flag("--hip-runtime-trace", Truth, Works),
    flag("--hip-compiler-trace", Truth, Works),
    flag("--hsa-trace", Truth, Works),
    flag("--hsa-core-trace", Truth, Works),
    flag("--hsa-amd-trace", Truth, Works),
    flag("--hsa-image-trace", Truth, Works),
    flag("--hsa-finalizer-trace", Truth, Works),
    flag("--kernel-trace", Truth, Works),
    flag("--memory-copy-trace", Truth, Works),
    flag("--memory-allocation-trace", Truth, Works),
    flag("--marker-trace", Truth, Works),
    flag("--rccl-trace", Truth, Works),
    flag("--kokkos-trace", Truth, Works),
    flag("--stats", Truth, Works),
    flag("--summary -S", Truth, Works),
    flag("--summary-per-domain -D", Truth, Works),
    flag("--summary-groups", Many, Works),
    flag("--summary-output-file", One, Works),
    flag("--summary-units -u", One, Works),
    flag("--mangled-kernels -M", Truth, Works),
    flag("--truncate-kernels -T", Truth, Works),
    flag("--kernel-rename", Truth, Works),
    flag("--collection-period -P", Many, Works),
    flag("--collection-period-unit", One, Works),
    flag("--selected-regions", Truth, Works),
    flag("--profile-mpi-ranks", One, Works),
    flag("--pc-sampling-method", One, Works),
    flag("--pc-sampling-unit", One, Works),
    flag("--pc-sampling-interval", One, Works),
    flag("--pc-sampling-beta-enabled", Truth, Needless),
    flag("--log-level", One, Needless),
    flag("--disable-signal-handlers", Truth, Needless),
    flag("--group-by-queue", Truth, Needless),
    flag("--perfetto-buffer-size", One, Needless),
    flag("--perfetto-buffer-fill-policy", One, Needless),
    flag("--perfetto-shmem-size-hint", One, Needless),
    flag("--rocm-root", One, Needless),
    flag("--sdk-version", One, Needless),
    flag("--sdk-soversion", One, Needless),
    flag("--kernel-include-regex", One, Works),
    flag("--kernel-exclude-regex", One, Works),
    flag("--kernel-iteration-range", Many, Works),
    flag("--agent-index -A", One, Ignored("agents have the driver's node numbers")),
    flag("--perfetto-backend", One, Ignored("the trace always goes to a file")),
    flag("--output-config", Truth, Ignored("no file of settings is written")),
    flag("--process-sync", Truth, Ignored("ranks do not wait for each other")),
    flag("--minimum-output-data", One, Ignored("files are written if there is any event")),
    flag("--selected-regions-ref-count", Truth, Refused("by nested pauses")),
    flag("--preload", Many, Refused("with this flag. Set LD_PRELOAD instead")),
    flag("--mpi-world-rank-variable", One, Refused("by other variables. Set MPI_RANK")),
    flag("--mpi-world-size-variable", One, Refused("by other variables. Set MPI_SIZE")),
    flag("--scratch-memory-trace", Truth, Refused("the use of scratch memory")),
    flag("--hip-graph-trace", Truth, Refused("records of whole graphs")),
    flag("--hip-event-trace", Truth, Refused("the barriers of HIP events")),
    flag("--ompt-trace", Many, Refused("OpenMP's events")),
    flag(
        "--rocdecode-trace",
        Truth,
        Refused("that trace. Use: latchprof record --calls 'rocDec*'"),
    ),
    flag("--rocjpeg-trace", Truth, Refused("that trace. Use: latchprof record --calls 'rocJpeg*'")),
    flag("--rocshmem-trace", Truth, Refused("rocSHMEM's calls")),
    flag("--hipfile-trace", Truth, Refused("hipFILE's calls")),
    flag("--kfd-trace", Truth, DRIVER),
    flag("--kfd-*", Truth, DRIVER),
    flag("--pmc", Many, Works),
    flag("--pmc-groups", Many, COUNTERS),
    flag("--pmc-*", Many, COUNTERS),
    flag("--extra-counters -E", One, COUNTERS),
    flag("--list-avail -L", Truth, Works),
    flag("--replay-mode", One, COUNTERS),
    flag("--kernel-replay-beta-enabled", Truth, COUNTERS),
    flag("--spm*", Many, COUNTERS),
    flag("--advanced-thread-trace --att", Truth, THREAD_TRACE),
    flag("--att-*", Many, THREAD_TRACE),
];

/// Each aggregate before those among its parts.
pub const AGGREGATES: [(&str, &str); 5] = [
    ("--kokkos-trace", "--marker-trace --kernel-rename"),
    ("--sys-trace", "--runtime-trace --hip-trace --hsa-trace"),
    (
        "--runtime-trace",
        "--hip-runtime-trace --marker-trace --kernel-trace --memory-copy-trace --rccl-trace \
         --memory-allocation-trace --scratch-memory-trace --kfd-trace --ompt-trace \
         --rocdecode-trace --rocjpeg-trace --rocshmem-trace --hipfile-trace --hip-event-trace",
    ),
    ("--hip-trace", "--hip-runtime-trace --hip-compiler-trace"),
    ("--hsa-trace", "--hsa-core-trace --hsa-amd-trace --hsa-image-trace --hsa-finalizer-trace"),
];

impl Flag {
    pub fn spelled(word: &str) -> Option<&'static Self> {
        let is_it = |pattern: &str| {
            pattern.strip_suffix('*').map_or(pattern == word, |start| word.starts_with(start))
        };
        FLAGS.iter().find(|flag| flag.spellings.split(' ').any(is_it))
    }

    pub fn name(&self) -> &'static str {
        self.spellings.split(' ').next().unwrap_or_default()
    }
}

pub fn help() -> String {
    let line = |flag: &Flag| {
        let value = match flag.takes {
            Truth => "[BOOL]",
            One => "VALUE",
            Many => "VALUE...",
        };
        format!("  {} {value}\n", flag.spellings.replace(' ', ", "))
    };
    let lines: String = FLAGS.iter().filter(|flag| flag.support == Works).map(line).collect();
    format!(
        "Record with rocprofv3's flags, and write its files

Usage: latchprof rocprofv3 [OPTIONS] -- <COMMAND>...
       latchprof rocprofv3 [OPTIONS] --attach <PID>

These mean what they do in rocprofv3:
{lines}
The formats are csv, json, pftrace and rocpd, which is the default. Thread traces cannot be
collected.

Example:
  latchprof rocprofv3 --attach 4242 --attach-duration-msec 5000 --sys-trace --output-format csv
"
    )
}
