//! A recording: launch or attach, drain the agent's rings, sample stacks, resolve names.
//!
//! Each job has its own thread, so that a slow disk or a large debug file never holds up draining.

mod aqlprofile;
mod attach;
mod blocked;
mod clock;
mod code;
mod debug_names;
mod disk;
mod doctor;
mod edges;
mod flight;
mod functions;
mod gpu_queues;
mod job;
mod kfd;
mod launch;
mod limits;
mod measures;
mod nvidia;
mod permission;
mod probe;
mod python;
mod regions;
mod sample;
mod session;
mod signals;
mod snapshot;
mod store;
mod trace;
mod waits;
mod workers;

use std::time::Duration;

pub use attach::{INJECTOR_ARGUMENT, attach, is_in_foreground, run_injector};
pub use debug_names::{DebugFiles, Notice};
pub use doctor::examine;
pub use flight::{Flight, StepLimit, StepNaming, Until};
pub use functions::{Finder, check_before_attach, check_before_launch};
pub use job::own_rank;
pub use latchprof_wire::{NO_COUNTERS, SamplingMethod};
pub use launch::{
    AGENT_NAME, CannotStart, Launched, become_attachable, cache_directory,
    install as install_library, launch,
};
pub use probe::{Admission, Choice, CustomProbes, NO_PC_SAMPLES, PcSampling, Probing, Search};
pub use signals::Signals;
pub use snapshot::Inspector;
pub use trace::{Counting, Tracing, amd_gpus};

/// How the line begins with which `latchprof record` says that it is in a running process.
pub const ATTACHED: &str = "Attached to";

/// What to record.
#[derive(Clone, Default)]
pub struct Options {
    /// The agent library, or `None` to leave the GPU untraced and the target unentered.
    pub agent: Option<&'static [u8]>,
    /// What the agent traces beside the GPU runtime.
    pub tracing: Tracing,
    /// What to put into its kernels.
    pub probing: Probing,
    /// Which of the GPU's hardware counters to collect, if any.
    pub counting: Option<Counting>,
    /// The processor time between stack samples, or `None` for no samples.
    pub sample_period: Option<Duration>,
    /// Whether to leave Python's own stacks unread.
    pub no_python: bool,
    /// How long to wait before recording.
    pub delay: Duration,
    /// How long to record, if not until the target ends.
    pub duration: Option<Duration>,
    /// What to keep, if not all of it.
    pub flight: Option<Flight>,
    /// Whether to record processes that the target starts.
    pub children: bool,
    /// Which of several recordings into one run this is.
    pub repeat: u32,
    /// The recorder's place, if each rank of a job has one that records into the run.
    pub rank: Option<latchprof_run::Rank>,
}

/// How a recording is going.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Since it began.
    pub elapsed: Duration,
    /// Calls, kernels, copies and samples so far.
    pub events: u64,
    /// Those dropped.
    pub lost: u64,
}

/// Hears from a recording while it runs.
pub trait Observer {
    /// Recording has begun, without the things that `warnings` name. An attach gives how long it
    /// kept one of the target's threads from its work.
    fn started(&mut self, warnings: &[String], pause: Option<Duration>);

    /// Called several times a second, and once more with the final counts.
    fn progress(&mut self, progress: Progress);

    /// Recording has ended, early if there is a `failure`. A launched program may still run.
    fn stopped(&mut self, failure: Option<&anyhow::Error>);
}
