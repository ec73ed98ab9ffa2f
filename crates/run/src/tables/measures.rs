//! What the probes that users write have found, and where they were.

use crate::{Name, row};

/// The [`MeasureSite::state`] of a function or kernel that had the probe.
pub const PLACED: &str = "placed";
/// The state of one that could not take it.
pub const REFUSED: &str = "refused";
/// The state of a function that has a copy of a probed one inlined into it.
pub const INLINED: &str = "inlined";

row! {
    /// What one action of a probe found for one key, over some of the recording.
    pub struct Measure {
        /// The probe, as it was written.
        probe: Name,
        /// The action, like `count` or `sum(arg1)`.
        action: Name,
        /// The values of the probe's keys, with commas between them.
        key: Option<Name>,
        /// For a histogram, the least value of the bucket.
        low: Option<f64>,
        /// For a histogram, the least value of the next bucket.
        high: Option<f64>,
        /// How many hits the value rests on.
        hits: i64,
        /// Their number, sum, least or most. Times are in nanoseconds.
        value: f64,
    }
}

row! {
    /// A function or kernel that a probe chose.
    pub struct MeasureSite {
        /// The probe, as it was written.
        probe: Name,
        /// The function's or kernel's name.
        name: Name,
        /// The file that it is in.
        module: Option<Name>,
        /// [`PLACED`], [`REFUSED`] or [`INLINED`].
        state: Name,
        /// Why it was refused, or which function is inlined into it.
        reason: Option<Name>,
        /// How many of its calls were only counted, and gave no values.
        unrecorded: Option<i64>,
    }
}
