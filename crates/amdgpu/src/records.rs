//! What the records of a trace say.

use crate::isa::{Access, Space};
use crate::manifest::{LANES_BYTES, RECORD_HEAD_BYTES, Recorded};
use crate::{Family, Generation, Target};

/// Memory is fetched in pieces of this size.
const SECTOR_BYTES: u64 = 64;
const BANK_BYTES: u64 = 4;

/// One, as words.
#[derive(Clone, Copy)]
pub struct Record<'a>(pub &'a [[u8; 4]]);

/// One wave's life.
pub struct Wave {
    /// On the GPU's own clock.
    pub start_ns: u64,
    /// Until its exit.
    pub duration_ns: u64,
    /// A number that the waves of one CU, or of one WGP on RDNA, share.
    pub place: u32,
}

/// What one execution of an access took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// Those that were active.
    pub lanes: u64,
    /// Sectors of memory, or cycles of LDS.
    pub transactions: u64,
    /// What the same data would take if it lay as well as it could.
    pub least: u64,
}

/// The distinct pieces of `size` that accesses of `bytes` touch.
fn pieces(addresses: impl Iterator<Item = u64>, bytes: u64, size: u64) -> Vec<u64> {
    let mut all: Vec<_> = addresses
        .flat_map(|first| first / size..=first.saturating_add(bytes.max(1) - 1) / size)
        .collect();
    all.sort_unstable();
    all.dedup();
    all
}

impl Record<'_> {
    fn word(self, place: u32) -> u64 {
        self.0.get(place as usize).map_or(0, |&word| u32::from_le_bytes(word).into())
    }

    fn pair(self, low: u32, high: u32) -> u64 {
        self.word(high) << 32 | self.word(low)
    }

    /// Its kernel's place in the manifest.
    pub fn kernel(self) -> usize {
        self.word(0) as usize
    }

    /// Its site's place among the kernel's.
    pub fn site(self) -> usize {
        self.word(1) as usize
    }

    /// For one of the probe `waves`.
    pub fn wave(self, target: &Target) -> Wave {
        let (start, id) = (self.pair(2, 3), self.word(6) as u32);
        let place = if target.family == Family::Gfx9 {
            id >> 8 & 0xff | (self.word(7) as u32 & 15) << 8
        } else {
            id >> 10 & 0x7cf
        };
        let duration_ns = self.pair(4, 5).saturating_sub(start).saturating_mul(target.tick_ns());
        Wave { start_ns: start.saturating_mul(target.tick_ns()), duration_ns, place }
    }

    /// For one with this `layout`: how many lanes the wave began with.
    pub fn first_lanes(self, layout: &Recorded) -> u64 {
        (1..=layout.lane_words.min(2)).map(|word| u64::from(self.word(word).count_ones())).sum()
    }

    /// For one with this `layout`: the ticks of the timer at this `place` among the kernel's.
    pub fn ticks(self, layout: &Recorded, place: usize) -> u64 {
        self.word(layout.first_timer.saturating_add(place as u32))
    }

    /// For one with this `layout`: the bits of the kernel's argument with this `number`.
    pub fn argument(self, layout: &Recorded, number: u8) -> Option<u64> {
        let (_, range) = layout.arguments.iter().find(|(own, _)| *own == number)?;
        let bytes = self.0.as_flattened().get(range.start as usize..range.end as usize)?;
        Some(bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    /// `None` for a lane that is past the end of its buffer, and for a buffer that interleaves lanes.
    fn address(self, access: &Access, lane: u32, offset: i32) -> Option<u64> {
        let [first, second] =
            [0, 1].map(|word| (RECORD_HEAD_BYTES + word * LANES_BYTES) / 4 + lane);
        let of_lane = |word: u32| {
            if access.vectors.len() as u32 > word {
                self.word([first, second][word as usize])
            } else {
                0
            }
        };
        let base = match access.space {
            Space::Buffer => {
                let stride = self.word(5) >> 16 & 0x3fff;
                let is_interleaved = self.word(5) >> 31 == 1;
                let within = of_lane(access.is_indexed.into());
                let is_inside =
                    stride > 0 || within.wrapping_add_signed(offset.into()) < self.word(6);
                if !is_inside || is_interleaved {
                    return None;
                }
                (self.pair(4, 5) & ((1 << 48) - 1))
                    + self.word(8)
                    + within
                    + u64::from(access.is_indexed) * of_lane(0) * stride
            }
            _ => self.pair(4, 5).wrapping_add(of_lane(1) << 32 | of_lane(0)),
        };
        let address = base.wrapping_add_signed(offset.into());
        Some(if access.space == Space::Lds { address as u32 as u64 } else { address })
    }

    /// For one of the probe `memory`: each active lane, and its address at one of the offsets.
    pub fn addresses(self, access: &Access, offset: i32) -> impl Iterator<Item = (u32, u64)> {
        let active = (0..64).filter(move |lane| self.pair(2, 3) >> lane & 1 == 1);
        active.filter_map(move |lane| Some((lane, self.address(access, lane, offset)?)))
    }

    /// LDS serves as many lanes in a cycle as fill its banks, 32 at most, and each bank one word.
    pub fn cost(self, target: &Target, access: &Access) -> Cost {
        let bytes = u64::from(access.bytes);
        let mut cost = Cost { lanes: self.pair(2, 3).count_ones().into(), ..Cost::default() };
        let banks = if target.generation == Generation::Cdna4 { 64 } else { 32 };
        let together =
            (banks * BANK_BYTES / bytes.next_power_of_two().max(BANK_BYTES)).clamp(1, 32) as u32;
        for &offset in &access.offsets {
            let all: Vec<_> = self.addresses(access, offset).collect();
            if access.space != Space::Lds {
                let addresses = || all.iter().map(|&(_, address)| address);
                cost.transactions += pieces(addresses(), bytes, SECTOR_BYTES).len() as u64;
                cost.least +=
                    (pieces(addresses(), 1, 1).len() as u64 * bytes).div_ceil(SECTOR_BYTES);
                continue;
            }
            for group in all.chunk_by(|a, b| a.0 / together == b.0 / together) {
                let mut in_bank = [0; 64];
                let words = pieces(group.iter().map(|&(_, address)| address), bytes, BANK_BYTES);
                words.into_iter().for_each(|word| in_bank[(word % banks) as usize] += 1);
                (cost.transactions, cost.least) =
                    (cost.transactions + in_bank.into_iter().max().unwrap_or(0), cost.least + 1);
            }
        }
        Cost { least: cost.least.min(cost.transactions), ..cost }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ISA manuals give the rates, under `S_MEMREALTIME`.
    #[test]
    fn a_second_is_as_many_ticks_as_the_gpu_s_counter_has_hertz() {
        for (name, megahertz) in [("gfx908", 25), ("gfx90a", 25), ("gfx942", 100), ("gfx1100", 100)]
        {
            let words = [0, 0, 7, 0, 7 + megahertz * 1_000_000, 0].map(u32::to_le_bytes);
            let wave = Record(&words).wave(Target::named(name).unwrap());
            assert_eq!(wave.duration_ns, 1_000_000_000, "{name}");
        }
    }
}
