//! What a part says about itself.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// How a part came to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// Recorded from the process's start.
    #[default]
    Launch,
    /// Started by the recorder, but recorded from some later moment.
    DelayedLaunch,
    /// Already running when the recorder came.
    Attach,
    /// Read from another tool's files.
    Import,
}

/// A device that the process used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// The GPU's number in the tables' column `gpu`.
    pub id: i64,
    /// The GPU's architecture, such as `gfx942`, or on NVIDIA its model.
    pub name: Option<String>,
    /// The GPU's highest engine clock.
    pub clock_mhz: Option<u64>,
    /// What else the input says of the GPU, right or wrong. `docs/run-format.md` lists the keys.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hardware: BTreeMap<String, f64>,
    /// The rates that a benchmark reached on the GPU, in GB/s and GFLOP/s.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub roofs: BTreeMap<String, f64>,
}

/// Something that regions count.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// The event's name, as the user spelled it.
    pub name: String,
    /// The PAPI component that counts the event, such as `perf_event`.
    pub component: Option<String>,
    /// Whether the event's values are readings, like a temperature, which cannot be added up.
    pub instant: bool,
}

/// The processor that a process ran on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpu {
    /// The processor's model.
    pub name: Option<String>,
    /// The processor's highest clock rate.
    pub max_mhz: Option<u64>,
    /// The processor's lowest clock rate.
    pub min_mhz: Option<u64>,
}

/// A program or library that had no symbol for some code that the part refers to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StrippedFile {
    /// The file's path, as the process knew it.
    pub path: String,
    /// The file's GNU build id, in hexadecimal.
    pub build_id: String,
}

/// What was left out of a part when its run was narrowed. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Excerpt {
    /// Whether the recording began before the part's `start_ns`.
    pub lacks_start: bool,
    /// Whether the recording went on after the part's `end_ns`.
    pub lacks_end: bool,
    /// Whether only some of the process's threads were chosen.
    pub lacks_threads: bool,
    /// Whether GPU work was seen before `start_ns`, so that the GPU was surely watched from then on.
    pub has_earlier_work: bool,
    /// Whether GPU work was seen after `end_ns`, so that the GPU was surely watched until then.
    pub has_later_work: bool,
    /// The GPUs that also worked for a process or thread that was left out.
    pub gpus_with_other_work: BTreeSet<i64>,
}

impl Excerpt {
    /// Whether nothing was left out.
    pub fn is_whole(&self) -> bool {
        *self == Self::default()
    }

    /// Whether some of the recording's time was left out.
    pub fn is_window(&self) -> bool {
        self.lacks_start || self.lacks_end
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// A process, and how it was recorded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartInfo {
    /// The machine's name.
    pub host: String,
    /// The process's id on that machine.
    pub pid: Option<u32>,
    /// The id of the process that started it, or of an ancestor if that one has no part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_pid: Option<u32>,
    /// The process's rank in a parallel job.
    pub rank: Option<u32>,
    /// How many ranks the job has, if each was to be recorded into this run.
    pub ranks: Option<u32>,
    /// How many ranks an imported trace says that its job has, whether or not they were traced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub world_size: Option<u32>,
    /// Which of several runs of the same command the process belongs to, from 0.
    pub repeat: u32,
    /// The process's program and arguments.
    pub command: Vec<String>,
    /// How the process was recorded.
    pub origin: Origin,
    /// How a launched program ended, as a shell gives it, if that was within the recording.
    pub exit_status: Option<i32>,
    /// The signal that the process died of, such as `SIGSEGV`, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_signal: Option<String>,
    /// When recording began, on the clock of every time in this part.
    pub start_ns: i64,
    /// How much earlier than that a flight recorder began. Tables may still have rows of that time.
    #[serde(skip_serializing_if = "is_zero")]
    pub dropped_ns: u64,
    /// What ended a flight recording, such as `a gap on GPU 2`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<String>,
    /// The last moment that the recording covers.
    pub end_ns: i64,
    /// Add this to a time to get nanoseconds since the Unix epoch.
    pub clock_offset_ns: Option<i64>,
    /// The processor time that a sample stands for, if stacks were sampled.
    pub sample_period_ns: Option<i64>,
    /// Whether samples were also taken during system calls.
    pub samples_include_kernel: bool,
    /// The files whose debug information would name more functions.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub stripped_files: BTreeSet<StrippedFile>,
    /// Whether kernels were held back to be counted, for the recorder or for the program's own regions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_held_for_counters: bool,
    /// Whether the recorder was watching for a GPU runtime.
    pub gpu_traced: bool,
    /// The GPU runtime that was found, such as `HIP 6.3.42134`.
    pub gpu_runtime: Option<String>,
    /// When the GPU runtime began to report, if that was later than `start_ns`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_start_ns: Option<i64>,
    /// When the GPU runtime stopped reporting, if that was before `end_ns`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_end_ns: Option<i64>,
    /// The devices that appear in the tables.
    pub gpus: Vec<Gpu>,
    /// The processor.
    pub cpu: Cpu,
    /// How many cores the process could use, if a thread that was bound to fewer had to wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usable_cores: Option<u32>,
    /// What regions count.
    pub events: Vec<Event>,
    /// About how many distinct texts the part's tables have, or 0 if that is not known.
    pub names: u64,
    /// Events and samples that were dropped.
    pub lost_events: u64,
    /// How many of `lost_events` were samples, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_samples: Option<u64>,
    /// How many of `lost_events` were dropped at a limit that a warning names, and not for falling
    /// behind.
    #[serde(skip_serializing_if = "is_zero")]
    pub lost_over_limits: u64,
    /// Launches whose kernels the runtime had not reported when recording ended.
    pub unreported_launches: u64,
    /// How many of those launched each kernel, by its symbol, as far as that is known.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unreported_kernels: BTreeMap<String, u64>,
    /// Whether GPU memory was taken or given back while recording was paused.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_unrecorded_allocations: bool,
    /// What was left out, if the part is from a narrowed run.
    #[serde(skip_serializing_if = "Excerpt::is_whole")]
    pub excerpt: Excerpt,
    /// What a reader of the results needs to know.
    pub warnings: Vec<String>,
    /// False while the part is being recorded, and for good if the recorder was killed.
    pub complete: bool,
}
