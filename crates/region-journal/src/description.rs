//! What a journal says of its process.

use serde::{Deserialize, Serialize};

use crate::clock::{Anchor, Clock};

/// Something that regions count.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Event {
    /// The event's name, as the user spelled it.
    pub name: String,
    /// The PAPI component that counts the event.
    pub component: String,
    /// Whether a value is the reading itself, and not its change since the region began.
    pub instant: bool,
}

/// The processor.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Cpu {
    pub name: String,
    pub max_mhz: u64,
    pub min_mhz: u64,
}

/// What the journal's first block says of its process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// The process's id.
    pub pid: u32,
    /// Tells the process from all others, and stays the same through an exec.
    pub identity: String,
    /// The process's rank in a parallel job.
    pub rank: Option<u32>,
    /// The processor that the process runs on.
    pub cpu: Cpu,
    /// What regions count, in the order of each record's values.
    pub events: Vec<Event>,
    /// The warnings that arose before the journal was made.
    pub warnings: Vec<String>,
    /// What the journal's time stamps count.
    pub clock: Clock,
    /// A moment before the process's first region.
    pub start: Anchor,
}
