//! A count since the start, from readings of a counter that began earlier.

/// Accumulates the differences between readings.
#[derive(Clone, Copy, Debug)]
pub struct Total {
    last: Option<i64>,
    /// None once the counter has fallen, as at a reset.
    sum: Option<i64>,
}

impl Total {
    pub const fn new() -> Self {
        Self { last: None, sum: Some(0) }
    }

    pub fn advance(&mut self, reading: i64) -> Option<i64> {
        let last = self.last.replace(reading).unwrap_or(reading);
        let step = Some(reading.saturating_sub(last)).filter(|&step| step >= 0);
        self.sum = self.sum.zip(step).map(|(sum, step)| sum.saturating_add(step));
        self.sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_counter_is_missing_from_then_on() {
        let mut total = Total::new();
        let sums = [900, 950, 2, 9].map(|reading| total.advance(reading));
        assert_eq!(sums, [Some(0), Some(50), None, None]);
    }
}
