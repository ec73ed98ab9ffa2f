//! Checks of tracing, probes and counters against known answers, on this machine's GPUs.
//!
//! The *test program* is latchprof itself, in a process of its own, which drives a GPU through the
//! machine's runtime. A *trial* records that program with `latchprof record`, as a user would, and
//! a *check* holds the run against what the program is known to do. [`check_all`] makes every
//! check, and a [`Gate`] makes the one that has to pass before a [`Feature`] is used on a job.

mod answers;
mod checks;
mod child;
mod counters;
mod feature;
mod gate;
mod job;
mod passes;
mod pc_samples;
mod privacy;
mod program;
mod protocol;
mod trial;

pub use checks::{Check, check_all, machine};
pub use feature::Feature;
pub use gate::Gate;
pub use program::{PROGRAM_ARGUMENT, code_object, run_program};

/// How long one trial may take, unless the user says otherwise.
pub const TIME_LIMIT: std::time::Duration = std::time::Duration::from_secs(60);
