//! What an instrumented code object says of its probes, as JSON in its section [`SECTION`].
//!
//! The probes' memory is the symbol [`DATA_SYMBOL`]: a header of [`HEADER_BYTES`] for traces, and
//! then each kernel's counters, of 64 bits each. `docs/instrument.md` gives the layouts.

use std::ops::Range;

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
    /// What a [`Plan`](crate::Plan) asked of each kernel.
    Custom,
}

impl Probe {
    /// Each that needs no plan.
    pub const ALL: [Self; 5] = [Self::None, Self::Blocks, Self::Lanes, Self::Waves, Self::Memory];

    /// As the command line spells it.
    pub fn name(self) -> &'static str {
        ["none", "blocks", "lanes", "waves", "memory", "custom"][self as usize]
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
    /// For [`Probe::Custom`], what its plans were made from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub texts: Vec<String>,
}

impl Manifest {
    /// The size of one record of its trace, if any kernel writes them.
    pub fn record_bytes(&self) -> Option<u32> {
        let has_records = self.kernels.iter().any(|kernel| kernel.recorded.is_some());
        self.probe.record_bytes().or(has_records.then_some(RECORD_HEAD_BYTES))
    }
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
    /// For [`Probe::Blocks`] and [`Probe::Lanes`] all of them, and for [`Probe::Custom`] some.
    pub blocks: Vec<Counted>,
    /// For [`Probe::Memory`], each with its offset. A record names one by its place here.
    pub sites: Vec<(i64, Access)>,
    /// The code that was put in: each stretch's offset from the new entry, and its bytes.
    pub inserted: Vec<(u32, u32)>,
    /// The planner's numbers for the probes that it has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub planned: Vec<u32>,
    /// The offset of the block that each wave begins with and never comes back to, if a plan asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry_block: Option<i64>,
    /// Its timers, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timed: Option<Timed>,
    /// What each of its waves records, if a plan asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recorded: Option<Recorded>,
}

/// A kernel's timers. Each has a counter of ticks, and one more counts the waves that have ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timed {
    /// The planner's number for each.
    pub ids: Vec<u32>,
    /// The first one's counter.
    pub first_counter: u32,
}

/// The layout of the record that a wave writes as it ends. Word 0 is the kernel's number.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recorded {
    /// How many words, from word 1 on, have the lanes that the wave began with.
    pub lane_words: u32,
    /// Each argument's number, and its bytes in the record.
    pub arguments: Vec<(u8, Range<u32>)>,
    /// The word with the ticks of the first timer, which the others follow.
    pub first_timer: u32,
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
    /// It is counted as [`Self::WithLanes`], and then has a counter for each number of active lanes.
    /// Full waves share the first of those with empty ones.
    WithHistogram {
        /// The counter of its waves.
        first: u32,
        /// How many lanes a wave has.
        wave_size: u32,
    },
}

impl Count {
    /// The count of a block that has a `counter`, and says nothing of any other block.
    pub(crate) fn alone(counter: Option<u32>) -> Self {
        Self::Between(0, 0, counter)
    }

    /// How many waves had each number of active lanes, from 0 up. `None` if that was not counted, or
    /// if the `counters` were read while a wave was adding to them.
    pub fn lane_histogram(self, counters: &[u64]) -> Option<Vec<u64>> {
        let Self::WithHistogram { first, wave_size: wave_size @ 1.. } = self else { return None };
        let own = counters.get(first as usize..)?.get(..2 + wave_size as usize)?;
        let (waves, lanes, mut histogram) = (own[0], own[1], own[2..].to_vec());
        let in_partial_waves =
            (0..).zip(&histogram).map(|(lanes, &waves)| waves.saturating_mul(lanes));
        let in_full_waves = lanes.checked_sub(in_partial_waves.fold(0, u64::saturating_add))?;
        let full = in_full_waves / u64::from(wave_size);
        histogram[0] = histogram[0].checked_sub(full)?;
        histogram.push(full);
        let adds_up = histogram.iter().copied().fold(0, u64::saturating_add) == waves;
        (adds_up && in_full_waves.is_multiple_of(wave_size.into())).then_some(histogram)
    }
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
                Count::WithHistogram { .. } if count.lane_histogram(counters).is_none() => {
                    return None;
                }
                Count::WithLanes(first) | Count::WithHistogram { first, .. } => {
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
