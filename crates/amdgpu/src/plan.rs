//! What is to go into kernels: one of the fixed probes, or whatever a planner asks of each kernel.

use std::ops::Range;

use crate::Kernel;
use crate::isa::Instruction;
use crate::manifest::Probe;

/// What has to be known of an instruction's executions. Each level gives those before it too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// The instruction is not counted.
    #[default]
    Nothing,
    /// How many there are.
    Waves,
    /// The sum of their active lanes.
    Lanes,
    /// How many there are with each number of active lanes.
    LaneHistogram,
}

/// Adds up the time that each wave spends in some of a kernel.
#[derive(Clone, Debug)]
pub struct Timer {
    /// The planner's number for it, which the manifest keeps.
    pub id: u32,
    /// Whether each instruction is timed, or `None` for the wave's whole life.
    pub is_timed: Option<Vec<bool>>,
}

/// What one kernel is to find out. Lists by instruction are in the order that the planner was given.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The planner's numbers for the probes that it serves, which the manifest keeps.
    pub ids: Vec<u32>,
    /// For each instruction.
    pub needs: Vec<Need>,
    /// For the waves as they begin.
    pub at_entry: Need,
    /// The timers.
    pub timers: Vec<Timer>,
    /// Whether each wave writes a record of its timers, its lanes and `arguments`.
    pub has_records: bool,
    /// The arguments for those records: each one's number, and its bytes among the kernel's.
    pub arguments: Vec<(u8, Range<u32>)>,
}

impl Plan {
    /// Whether it asks for nothing, so that the kernel is left alone.
    pub(crate) fn is_empty(&self) -> bool {
        let mut needs = self.needs.iter().chain([&self.at_entry]);
        needs.all(|&need| need == Need::Nothing)
            && self.timers.is_empty()
            && !self.has_records
            && self.ids.is_empty()
    }
}

/// Makes the plan for a kernel, given its instructions and then those of the functions that it calls.
pub type Planner<'a> = &'a dyn Fn(&Kernel, &[Instruction]) -> Plan;

/// What is put into the chosen kernels.
#[derive(Clone, Copy)]
pub enum Insertion<'a> {
    /// One fixed probe, for every kernel.
    Fixed(Probe),
    /// What the planner asks for. The manifest keeps the texts, for whoever reads the counters.
    Planned(Planner<'a>, &'a [String]),
}

impl Insertion<'_> {
    /// What the manifest calls it.
    pub fn probe(self) -> Probe {
        match self {
            Self::Fixed(probe) => probe,
            Self::Planned(..) => Probe::Custom,
        }
    }
}

impl From<Probe> for Insertion<'_> {
    fn from(probe: Probe) -> Self {
        Self::Fixed(probe)
    }
}
