//! All that one run has of one name.

use std::ops::AddAssign;

use crate::moments::Moments;
use crate::regions::counts::Counted;
use crate::{Durations, Figures};

/// A kernel's work-items in all and in a workgroup, or a copy's bytes. Tools that give no axes
/// still give these.
pub type Size = [Option<i64>; 2];

/// A sum of times, and how far it would scatter if its parts were drawn again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    pub ns: f64,
    pub variance: f64,
}

impl AddAssign for Sum {
    fn add_assign(&mut self, other: Self) {
        self.ns += other.ns;
        self.variance += other.variance;
    }
}

impl From<&Durations> for Sum {
    fn from(durations: &Durations) -> Self {
        let variance = durations.count() as f64 * durations.standard_deviation().powi(2);
        Self { ns: durations.total() as f64, variance }
    }
}

impl From<&Moments> for Sum {
    fn from(moments: &Moments) -> Self {
        Self { ns: moments.ns as f64, variance: moments.variance() }
    }
}

/// The samples in a function's own code.
#[derive(Clone, Copy, Debug, Default)]
pub struct Samples {
    /// For a Python function, the readings of its stack that its time rests on.
    pub count: f64,
    pub time: Sum,
}

#[derive(Default)]
pub struct Entry {
    /// In order of size.
    pub by_size: Vec<(Size, Durations)>,
    /// Calls of which only statistics are known.
    pub summarised: Figures,
    /// The part of its time that other rows of its kind count too, as they are inside it.
    pub nested_ns: f64,
    /// For a function.
    pub samples: Samples,
    /// For a region: the kernels and copies that were launched inside it.
    pub launched: Sum,
    /// For a region.
    pub counted: Counted,
}

impl Entry {
    pub fn add_size(&mut self, size: Size, durations: Durations) {
        match self.by_size.binary_search_by_key(&size, |(size, _)| *size) {
            Ok(place) => self.by_size[place].1.merge(&durations),
            Err(place) => {
                // Most names have one size, and there may be a million names.
                self.by_size.reserve_exact(usize::from(self.by_size.is_empty()));
                self.by_size.insert(place, (size, durations));
            }
        }
    }

    pub fn absorb(&mut self, other: Self) {
        if self.by_size.is_empty() {
            self.by_size = other.by_size;
        } else {
            let mut all = std::mem::take(&mut self.by_size);
            all.extend(other.by_size);
            all.sort_by_key(|(size, _)| *size);
            all.into_iter().for_each(|(size, durations)| self.add_size(size, durations));
        }
        self.summarised = self.summarised.with(other.summarised);
        self.nested_ns += other.nested_ns;
        self.launched += other.launched;
    }

    pub fn durations(&self) -> impl Iterator<Item = &Durations> {
        self.by_size.iter().map(|(_, durations)| durations)
    }

    /// Over all its calls, whatever their size.
    pub fn figures(&self) -> Figures {
        self.durations().map(Figures::from).fold(self.summarised, Figures::with)
    }

    pub fn finish_counts(&mut self) {
        if self.counted.events().next().is_some() {
            let times = self.figures();
            self.counted.finish(&times, times.are_summed());
        }
    }

    pub fn calls(&self) -> u64 {
        self.durations().map(Durations::count).fold(self.summarised.calls, u64::saturating_add)
    }

    /// All its time. Calls scatter only about the mean of their own size.
    pub fn sum(&self) -> Option<Sum> {
        let mut sum = self.samples.time;
        self.durations().for_each(|durations| sum += durations.into());
        if self.summarised.calls > 0 {
            let Figures { calls, total, deviation, .. } = self.summarised;
            // Where the spread is not given, calls are taken to scatter by as much as their mean.
            let deviation = deviation.or(self.summarised.mean().filter(|_| calls > 1));
            let variance = calls as f64 * deviation.unwrap_or(0.0).powi(2);
            sum += Sum { ns: total? as f64, variance };
        }
        Some(sum)
    }

    pub fn total_ns(&self) -> Option<f64> {
        Some(self.sum()?.ns)
    }

    /// Its time without the rows inside it, so that the rows of a kind add up.
    pub fn own_ns(&self) -> Option<f64> {
        Some((self.total_ns()? - self.nested_ns).max(0.0))
    }
}
