//! The recorder's side of hardware counters: telling the agent what to count, and storing the counts.
//! `docs/counters.md` gives the method.

mod launches;
mod overlaps;
mod plans;

use std::sync::Arc;

use latchprof_metrics::Arch;
use latchprof_metrics::groups::Group;

pub use self::launches::CountedLaunches;
pub use self::plans::Plans;
use crate::probe::{Admission, Choice};

/// Gives the groups that take turns on a kind of GPU, or says why there are none.
pub type Grouping = Arc<dyn Fn(Arch) -> Result<Vec<Group>, String> + Send + Sync>;

/// Which hardware counters to collect, and in which kernels.
#[derive(Clone)]
pub struct Counting {
    /// What is counted.
    pub grouping: Grouping,
    /// It is given a symbol. With none, all kernels but the runtime's own are chosen.
    pub choice: Option<Choice>,
    /// Whether every launch is counted, however much that slows the program.
    pub counts_every_launch: bool,
    /// It is asked before a queue is edited. With none, queues always are.
    pub admission: Option<Arc<dyn Admission>>,
}
