//! What the gate makes of one total or row.

/// Why a slowdown above the limit does not fail the gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excuse {
    /// The job as a whole is faster.
    JobIsFaster,
    /// Other rows lost as much time as this one gained.
    TimeMoved,
    /// Its calls are longer, and fewer.
    FewerCalls,
    /// It has too little of the time.
    TooSmall,
    /// API calls and CPU functions only explain.
    OnlyExplains,
    /// `--gate` does not name it.
    NotNamed,
}

/// What the gate makes of a total or a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Gating {
    /// It is not shown to be slower than the limit allows, or there is no gate.
    #[default]
    Passes,
    /// It is, and fails the gate.
    Fails,
    /// It is, and does not.
    Excused(Excuse),
}
