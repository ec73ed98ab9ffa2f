//! What a thread can count on its host, as PAPI's components, events and event sets: the CPU's
//! counters, the kernel's, sensors of power and heat, and the counters of the GPU kernels that it launches.
//!
//! This runs inside users' jobs: it handles no signal and never panics, and its descriptors close on exec.
//!
//! ```no_run
//! let faults = latchprof_host_counters::find("perf::PAGE-FAULTS")?;
//! let mut sets = latchprof_host_counters::EventSets::start(&[faults], false)?;
//! let mut values = [0];
//! sets.read(&mut values);
//! # Ok::<(), latchprof_host_counters::Unavailable>(())
//! ```

mod amdgpu;
mod component;
mod event;
mod files;
mod kernels;
mod library;
mod nvml;
mod own_reads;
mod perf;
mod powercap;
mod process;
mod sets;
mod survey;
mod sysfs;
mod total;
mod unavailable;
mod wraps;

pub use component::{COMPONENTS, Component, find, lookup};
pub use event::Event;
pub use perf::{Modes, PRESETS};
pub use sets::EventSets;
pub use survey::{Survey, survey};
pub use unavailable::{Cause, Unavailable};

/// In place of a value that could not be read.
pub const MISSING: i64 = i64::MIN;
