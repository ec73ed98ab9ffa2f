//! Noticing a long gap in one GPU's work, which is reported late and out of order.

use std::ops::Range;

/// A program's first work, such as loading a model, has gaps that say nothing.
const WARM_UP_WORK: u64 = 20;
/// Work on other queues, which may fill a gap, is reported within this time of its end.
const SETTLING_NS: i64 = 300_000_000;
const MAX_PENDING: usize = 1024;

#[derive(Default)]
pub struct Gaps {
    work: u64,
    /// The latest end of any work.
    reached_ns: i64,
    /// Long gaps that work which is reported later may yet fill.
    pending: Vec<Range<i64>>,
}

impl Gaps {
    pub fn add(&mut self, work: Range<i64>, limit_ns: i64) {
        if !self.pending.is_empty() {
            let around = |gap: Range<i64>| {
                let overlaps = work.start < gap.end && gap.start < work.end;
                if overlaps { [gap.start..work.start, work.end..gap.end] } else { [gap, 0..0] }
            };
            let pieces = std::mem::take(&mut self.pending).into_iter().flat_map(around);
            self.pending.extend(pieces.filter(|gap| gap.end.saturating_sub(gap.start) > limit_ns));
        }
        let is_long = work.start.saturating_sub(self.reached_ns) > limit_ns;
        if is_long && self.work >= WARM_UP_WORK && self.pending.len() < MAX_PENDING {
            self.pending.push(self.reached_ns..work.start);
        }
        self.work += 1;
        self.reached_ns = self.reached_ns.max(work.end);
    }

    /// Whether there has been a gap over `limit_ns`. The oldest launch that has not been reported
    /// was made at `launched_ns`. Nothing is waited for longer than `patience_ns`.
    pub fn has_fired(
        &self,
        now_ns: i64,
        launched_ns: i64,
        limit_ns: i64,
        patience_ns: i64,
    ) -> bool {
        let is_settled = |gap: &Range<i64>| {
            let has_waited = now_ns - gap.end >= SETTLING_NS.min(patience_ns / 2);
            has_waited && (launched_ns >= gap.end || now_ns - gap.start >= patience_ns)
        };
        let silent_ns = now_ns.min(launched_ns).saturating_sub(self.reached_ns);
        let never_ends = self.is_armed() && silent_ns > limit_ns.max(patience_ns);
        never_ends || self.pending.iter().any(is_settled)
    }

    pub fn is_armed(&self) -> bool {
        self.work >= WARM_UP_WORK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const S: i64 = 1_000_000_000;

    fn with_gap_from_1_to_3() -> Gaps {
        let mut gaps = Gaps::default();
        (0..WARM_UP_WORK).for_each(|_| gaps.add(0..S, S));
        gaps.add(3 * S..4 * S, S);
        gaps
    }

    #[test]
    fn a_gap_that_another_queue_s_kernel_fills_does_not_fire() {
        let mut gaps = with_gap_from_1_to_3();
        assert!(gaps.has_fired(5 * S, i64::MAX, S, 10 * S));
        assert!(!gaps.has_fired(5 * S, S / 2, S, 10 * S));
        gaps.add(S / 2..5 * S, S);
        assert!(!gaps.has_fired(6 * S, i64::MAX, S, 10 * S));
    }

    #[test]
    fn a_gap_that_never_ends_fires_and_a_long_kernel_does_not() {
        let mut gaps = with_gap_from_1_to_3();
        gaps.add(S..3 * S, S);
        assert!(gaps.has_fired(15 * S, i64::MAX, S, 10 * S));
        assert!(!gaps.has_fired(15 * S, 4 * S, S, 10 * S));
    }
}
