//! The flight recorder: a recording that keeps only its latest stretch, until something goes wrong.

mod gaps;
mod history;
mod steps;
mod trigger;

use std::time::Duration;

pub use self::history::{Chore, History};
pub use self::trigger::{StepLimit, Trigger, Until};
use crate::clock::{nanoseconds, now_ns};

/// Splits a region's name into what all its passes are called, and whether that is a step's name.
pub type StepNaming = fn(&str) -> (&str, bool);

/// What a flight recorder keeps, and what stops it.
#[derive(Clone, Copy)]
pub struct Flight {
    /// The length of the stretch.
    pub last: Duration,
    /// What ends the recording, beside what ends any.
    pub until: Option<Until>,
    /// How steps are known.
    pub step_naming: StepNaming,
}

impl Flight {
    /// How long a segment lasts. Stacks and threads' names are stored afresh as often, so that no
    /// row needs a much older segment.
    pub(crate) fn segment_ns(&self) -> i64 {
        nanoseconds((self.last / 4).clamp(Duration::from_secs(1), Duration::from_secs(600)))
    }

    /// It changes whenever that is due.
    pub(crate) fn generation(&self) -> i64 {
        now_ns() / self.segment_ns()
    }
}
