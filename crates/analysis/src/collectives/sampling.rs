//! Choosing the same moments of a long run in every process, with no process seeing another.
//!
//! The system's clock is cut into slices. At level `n`, one slice is kept out of each block of
//! `2^n`, chosen by a hash so that no period of the program can keep in step with it. What a level
//! keeps, every lower level keeps too, so processes at different levels still have slices in common.

/// A slice lasts about 4 ms.
const SLICE_BITS: u32 = 22;
/// Operations this close to a slice are kept with it, since hosts' clocks differ.
const MARGIN_NS: i64 = 500_000;
/// A block then lasts for weeks.
pub const MAX_LEVEL: u32 = 30;

/// A number that looks random, and is the same for the same `value` in every process.
pub fn scramble(value: u64) -> u64 {
    let mix = |word: u64, factor: u64| (word ^ word >> 31).wrapping_mul(factor);
    let mixed = mix(mix(value, 0x9e37_79b9_7f4a_7c15), 0xbf58_476d_1ce4_e5b9);
    mixed ^ mixed >> 32
}

/// The slice that `level` keeps of its block number `block`.
fn kept_slice(block: i64, level: u32) -> i64 {
    let half = |block: i64, level: u32| {
        block << 1 | (scramble((block as u64) << 5 | u64::from(level)) & 1) as i64
    };
    (1..=level).rev().fold(block, half)
}

/// Whether `level` keeps too few slices of a recording for them to stand for all of it.
pub fn is_thin(level: u32, (start_ns, end_ns): (i64, i64)) -> bool {
    const MIN_SLICES: i64 = 8;
    level > 0 && end_ns.saturating_sub(start_ns) >> (SLICE_BITS + level) < MIN_SLICES
}

/// Whether `level` keeps the moment `ns` of the system's clock.
pub fn keeps_moment(level: u32, ns: i64) -> bool {
    let slice = ns >> SLICE_BITS;
    kept_slice(slice >> level, level) == slice
}

/// Whether `level` keeps an operation that lasts from `start_ns` to `end_ns` on the system's clock.
#[inline]
pub fn keeps(level: u32, start_ns: i64, end_ns: i64) -> bool {
    let first = start_ns.saturating_sub(MARGIN_NS) >> SLICE_BITS;
    let last = end_ns.saturating_add(MARGIN_NS) >> SLICE_BITS;
    (first >> level..=last >> level).any(|block| (first..=last).contains(&kept_slice(block, level)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_level_keeps_half_of_what_the_one_below_keeps() {
        let kept = |level| {
            Vec::from_iter((-512..512).filter(|slice| keeps_moment(level, slice << SLICE_BITS)))
        };
        for level in 1..=9 {
            assert_eq!(kept(level).len(), 1024 >> level);
            assert!(kept(level).iter().all(|slice| kept(level - 1).contains(slice)));
        }
    }
}
