//! What a journal says of its process.

use serde::{Deserialize, Serialize};

use crate::clock::{Anchor, Clock};

/// Something that regions count.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Event {
    /// As the user spelled it.
    pub name: String,
    /// What serves it.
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

/// The first block.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// The process's id.
    pub pid: u32,
    /// Tells it from all others, and stays the same through an exec.
    pub identity: String,
    /// In a parallel job.
    pub rank: Option<u32>,
    /// Its processor.
    pub cpu: Cpu,
    /// In the order of each record's values.
    pub events: Vec<Event>,
    /// From its start.
    pub warnings: Vec<String>,
    /// What its time stamps count.
    pub clock: Clock,
    /// A moment before its first region.
    pub start: Anchor,
}
