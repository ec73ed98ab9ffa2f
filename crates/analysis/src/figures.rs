//! The figures of a table's row, from single durations or from another tool's summary of them.

use latchprof_run::tables::SummaryRow;
use serde::{Deserialize, Serialize};

use crate::Durations;

/// Nanoseconds. What the input does not determine is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    /// How many there were.
    pub calls: u64,
    /// Their sum.
    pub total: Option<u64>,
    /// The middle one.
    pub median: Option<f64>,
    /// The shortest.
    pub min: Option<u64>,
    /// The longest.
    pub max: Option<u64>,
    /// The sample standard deviation.
    pub deviation: Option<f64>,
}

impl From<&Durations> for Figures {
    fn from(durations: &Durations) -> Self {
        if durations.count() == 0 {
            return Self::default();
        }
        let (min, max) = durations.extremes();
        Self {
            calls: durations.count(),
            total: Some(durations.total()),
            median: Some(durations.median()),
            min: Some(min),
            max: Some(max),
            deviation: Some(durations.standard_deviation()),
        }
    }
}

impl From<SummaryRow> for Figures {
    fn from(row: SummaryRow) -> Self {
        let [total, min, max] =
            [row.total_ns, row.min_ns, row.max_ns].map(|ns| ns?.try_into().ok());
        Self {
            calls: row.calls.max(0) as u64,
            total,
            median: None,
            min,
            max,
            deviation: row.stddev_ns,
        }
    }
}

impl Figures {
    pub(crate) fn of_sum(calls: i64, total_ns: i64) -> Self {
        Self { calls: calls.max(0) as u64, total: total_ns.try_into().ok(), ..Self::default() }
    }

    pub(crate) fn are_summed(&self) -> bool {
        self.median.is_none()
    }

    /// The average.
    pub fn mean(&self) -> Option<f64> {
        Some(self.total? as f64 / self.calls as f64)
    }

    /// Those of both sets together. Two medians do not determine a third.
    pub(crate) fn with(self, other: Self) -> Self {
        if self.calls == 0 || other.calls == 0 {
            return if self.calls == 0 { other } else { self };
        }
        let (ours, others) = (self.calls as f64, other.calls as f64);
        let deviation = || {
            let within =
                self.deviation?.powi(2) * (ours - 1.0) + other.deviation?.powi(2) * (others - 1.0);
            let between = (self.mean()? - other.mean()?).powi(2) * ours * others / (ours + others);
            Some(((within + between) / (ours + others - 1.0)).sqrt())
        };
        Self {
            calls: self.calls.saturating_add(other.calls),
            total: self.total.zip(other.total).map(|(a, b)| a.saturating_add(b)),
            median: None,
            min: self.min.zip(other.min).map(|(a, b)| a.min(b)),
            max: self.max.zip(other.max).map(|(a, b)| a.max(b)),
            deviation: deviation(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_summaries_combine_as_their_values_would() {
        let of = |values: &[u64]| {
            let mut durations = Durations::default();
            values.iter().for_each(|&value| durations.add(value));
            Figures::from(&durations)
        };
        let both = of(&[2, 4, 4]).with(of(&[4, 5, 5, 7, 9]));
        assert_eq!(
            (both.calls, both.total, both.min, both.max, both.median),
            (8, Some(40), Some(2), Some(9), None)
        );
        assert!((both.deviation.unwrap() - 2.138089935299395).abs() < 1e-14);
    }
}
