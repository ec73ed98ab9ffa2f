//! What an instrumented code object says of its probes, as JSON in its section [`SECTION`].
//!
//! The probes' memory is the symbol [`DATA_SYMBOL`]: a header of [`HEADER_BYTES`] for traces, and
//! then each kernel's counters, of 64 bits each. `docs/instrument.md` gives the layouts.

use serde::{Deserialize, Serialize};

use crate::isa::Access;

/// It is not loaded.
pub const SECTION: &str = ".latchprof.manifest";
/// It starts as zeros.
pub const DATA_SYMBOL: &str = "__latchprof_probes";
/// A buffer's address, how many records it holds, and how many were due, each in 64 bits.
pub const HEADER_BYTES: u64 = 32;
/// A record begins with 16 words of 32 bits.
pub const RECORD_HEAD_BYTES: u32 = 64;
/// In one of [`Probe::Memory`], two words for each of 64 lanes follow.
pub const LANES_BYTES: u32 = 256;

/// What to measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    /// Nothing: kernels are only moved.
    None,
    /// The waves through each block.
    Blocks,
    /// Those, and their active lanes.
    Lanes,
    /// Each wave's start, end and place.
    Waves,
    /// The addresses of each access.
    Memory,
}

impl Probe {
    /// Each of them.
    pub const ALL: [Self; 5] = [Self::None, Self::Blocks, Self::Lanes, Self::Waves, Self::Memory];

    /// As the command line spells it.
    pub fn name(self) -> &'static str {
        ["none", "blocks", "lanes", "waves", "memory"][self as usize]
    }

    /// Of one record of its trace, if it has one.
    pub fn record_bytes(self) -> Option<u32> {
        match self {
            Self::Waves => Some(RECORD_HEAD_BYTES),
            Self::Memory => Some(RECORD_HEAD_BYTES + 2 * LANES_BYTES),
            _ => None,
        }
    }
}

/// All of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest<K = KernelProbes> {
    /// 1.
    pub version: u32,
    /// What was put in.
    pub probe: Probe,
    /// Of [`DATA_SYMBOL`] in the code object.
    pub data_address: u64,
    /// Its size.
    pub data_bytes: u64,
    /// Those that were rewritten. A record names one by its place here.
    pub kernels: Vec<K>,
}

/// One kernel's probes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KernelProbes {
    /// Without `.kd`.
    pub symbol: String,
    /// Of its descriptor.
    pub descriptor_address: u64,
    /// Offsets count from here, where its code still is.
    pub original_entry: u64,
    /// Where its counters start, in bytes from [`DATA_SYMBOL`].
    pub first_counter: u64,
    /// How many there are.
    pub counters: u32,
    /// Whether it calls code that is not probed.
    pub has_unprobed_calls: bool,
    /// For [`Probe::Blocks`] and [`Probe::Lanes`].
    pub blocks: Vec<Counted>,
    /// For [`Probe::Memory`], each with its offset. A record names one by its place here.
    pub sites: Vec<(i64, Access)>,
    /// The code that was put in: each stretch's offset from the new entry, and its bytes.
    pub inserted: Vec<(u32, u32)>,
}

/// A block: its offset, its number of instructions, and how its count is found.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Counted(pub i64, pub u32, pub Count);

/// How a block's count is found.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Count {
    /// Its waves are in this counter, and its lanes in the next.
    WithLanes(u32),
    /// It leads from one junction to another, and has a counter or not. As many waves leave a
    /// junction as come to it, which determines the rest.
    Between(u32, u32, Option<u32>),
}

impl KernelProbes {
    /// For each block, its waves and perhaps its lanes. `None` if the counters cannot be its own.
    pub fn counts(&self, counters: &[u64]) -> Option<Vec<(u64, Option<u64>)>> {
        let counter = |number: u32| counters.get(number as usize).copied();
        let mut counts = vec![(0, None); self.blocks.len()];
        // For each junction: what is known to enter it less what leaves, and its unknown blocks.
        let mut junctions = vec![(0_i128, 0_usize, 0_usize); 2 * self.blocks.len() + 2];
        for (place, Counted(.., count)) in self.blocks.iter().enumerate() {
            match *count {
                Count::WithLanes(first) => {
                    counts[place] = (counter(first)?, Some(counter(first.checked_add(1)?)?))
                }
                Count::Between(from, to, counted_by) => {
                    counts[place].0 = counted_by.map_or(Some(0), counter)?;
                    for (end, sign) in [(from, -1), (to, 1)] {
                        let (surplus, unknown, places) = junctions.get_mut(end as usize)?;
                        *surplus += sign * i128::from(counts[place].0);
                        *unknown += usize::from(counted_by.is_none());
                        // With one unknown block left, this is its place.
                        *places ^= if counted_by.is_none() { place } else { 0 };
                    }
                }
            }
        }
        let mut ready: Vec<_> = (0..junctions.len()).collect();
        while let Some(junction) = ready.pop() {
            let (surplus, 1, place) = junctions[junction] else { continue };
            let Count::Between(from, to, _) = self.blocks.get(place)?.2 else { return None };
            let waves = if from as usize == junction { surplus } else { -surplus };
            counts[place].0 = waves.try_into().ok()?;
            for (end, sign) in [(from as usize, -1), (to as usize, 1)] {
                let (surplus, unknown, places) = &mut junctions[end];
                (*surplus, *unknown, *places) =
                    (*surplus + sign * waves, unknown.checked_sub(1)?, *places ^ place);
                ready.push(end);
            }
        }
        Some(counts)
    }
}
