//! The ratio of a figure on two sides, and how far chance can have moved it.

use super::estimate::{Estimate, Spread};
use super::judgement::reach;

/// With fewer degrees of freedom than this, the runs say little about their own noise.
const FEW_DEGREES_OF_FREEDOM: f64 = 4.0;

/// A figure in one run.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// Its spread is the scatter within the run.
    pub estimate: Estimate,
    /// The run's place in time, if the sides were recorded in turns.
    pub turn: Option<usize>,
}

/// Errors that the runs cannot show, as fractions of a figure.
#[derive(Clone, Copy, Debug, Default)]
pub struct Noise {
    /// The 95% range of the noise between runs, where there are too few runs to measure it.
    pub between_runs: f64,
    /// An error that repeats do not average out.
    pub bias: f64,
    /// The share of the scatter within a run that must also show between runs. Runs can agree by
    /// luck, but are never surer than their own samples allow.
    pub within_share: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    /// The figure on each side.
    pub values: [f64; 2],
    /// The spread of the ratio's logarithm, as repeats show it.
    between: Option<Spread>,
    /// Each side's spread over its value, from the scatter within runs. It is used with few runs.
    within: Option<[Spread; 2]>,
    noise: Noise,
}

/// How far the logarithm of the true ratio may be below the measured one, and above it.
#[derive(Clone, Copy, Debug)]
pub struct Margins {
    pub below: f64,
    pub above: f64,
}

/// One side's logarithms.
struct Sample {
    count: f64,
    mean: f64,
    squares: f64,
    /// The variance that the scatter within a run gives its logarithm.
    within: Option<Spread>,
    /// The mean turn, the sum of squared turns about it, and the sum of their products with the
    /// logarithms.
    turns: Option<[f64; 3]>,
}

impl Sample {
    fn of(readings: &[Reading]) -> Option<Self> {
        let is_positive = |reading: &Reading| reading.estimate.value > 0.0;
        if readings.is_empty() || !readings.iter().all(is_positive) {
            return None;
        }
        let count = readings.len() as f64;
        let logarithms: Vec<_> = readings.iter().map(|run| run.estimate.logarithm()).collect();
        let mean = logarithms.iter().map(|run| run.value).sum::<f64>() / count;
        let squares = logarithms.iter().map(|run| (run.value - mean).powi(2)).sum();
        let within = Spread::of_sum(logarithms.iter().map(|run| run.spread));
        let within = within.map(|spread| spread.scaled(count.sqrt().recip()));
        let turns: Option<Vec<_>> = readings.iter().map(|run| Some(run.turn? as f64)).collect();
        let turns = turns.map(|turns| {
            let middle = turns.iter().sum::<f64>() / count;
            let offsets = || turns.iter().map(|turn| turn - middle);
            let products = offsets().zip(&logarithms).map(|(x, run)| x * (run.value - mean));
            [middle, offsets().map(|x| x * x).sum(), products.sum()]
        });
        mean.is_finite().then_some(Self { count, mean, squares, within, turns })
    }

    fn variance(&self) -> f64 {
        self.squares / (self.count - 1.0).max(1.0)
    }
}

impl Ratio {
    /// `None` if a side has no run, or one in which the figure is zero.
    pub fn of(readings: &[Vec<Reading>; 2], noise: Noise) -> Option<Self> {
        let (old, new) = (Sample::of(&readings[0])?, Sample::of(&readings[1])?);
        let (logarithm, between) = between_runs(&old, &new, noise);
        let is_few = old.count + new.count - 2.0 < FEW_DEGREES_OF_FREEDOM;
        let within = |sample: &Sample| {
            let spread = sample.within.filter(|spread| spread.variance.is_finite())?;
            let variance = spread.variance.max(sample.variance()) / sample.count;
            Some(Spread { variance, ..spread })
        };
        let within = within(&old).zip(within(&new)).filter(|_| is_few).map(Into::into);
        // The exponential of a logarithm is not quite the number, and users see these.
        let value = |sample: &Sample, runs: &[Reading]| match runs {
            [only] => only.estimate.value,
            _ => sample.mean.exp(),
        };
        let mut values = [value(&old, &readings[0]), value(&new, &readings[1])];
        if old.turns.is_some() {
            values[1] = values[0] * logarithm.exp();
        }
        Some(Self { values, between, within, noise })
    }

    /// This ratio, with a better estimate of the logarithm of one run's ratio to another's.
    pub fn refined(self, logarithm: Estimate) -> Self {
        let half = logarithm.spread.map(|spread| spread.scaled(0.5_f64.sqrt()));
        let values = [self.values[0], self.values[0] * logarithm.value.exp()];
        Self { values, within: half.map(|half| [half; 2]), ..self }
    }

    pub fn logarithm(&self) -> f64 {
        (self.values[1] / self.values[0]).ln()
    }

    pub fn can_be_tested(&self) -> bool {
        self.between.is_some() || self.within.is_some()
    }

    /// The margins that chance passes with probability `tail` on each side: as measured, and with the
    /// noise that is assumed.
    pub fn margins(&self, tail: f64) -> Option<(Margins, Margins)> {
        let between = self.between.map(|Spread { variance, degrees_of_freedom }| {
            let margin = variance.sqrt() * reach(tail, degrees_of_freedom);
            (Margins { below: margin, above: margin }, 0.0)
        });
        let within =
            self.within.map(|spreads| (fieller(spreads, tail), self.noise.between_runs.ln_1p()));
        let widened = [between, within].into_iter().flatten().map(|(measured, assumed)| {
            let assumed = assumed.hypot(self.noise.bias.ln_1p());
            let (below, above) = (measured.below.hypot(assumed), measured.above.hypot(assumed));
            (measured, Margins { below, above })
        });
        // Both exist only with two or three runs a side, where either may be needlessly wide.
        widened.min_by(|a, b| a.1.below.total_cmp(&b.1.below))
    }
}

/// Student's test on the runs' logarithms: the difference of their means, and its spread.
fn between_runs(old: &Sample, new: &Sample, noise: Noise) -> (f64, Option<Spread>) {
    let mut difference = new.mean - old.mean;
    let mut degrees_of_freedom = old.count + new.count - 2.0;
    if degrees_of_freedom == 0.0 {
        return (difference, None);
    }
    let least = |sample: &Sample| noise.within_share * sample.within.map_or(0.0, |s| s.variance);
    let (fewer, more) = (old.count.min(new.count), old.count.max(new.count));
    if fewer > 1.0 && more > 1.5 * fewer {
        // Pooling the two spreads is safe only where the sides have about as many runs. This is
        // Welch's test.
        let of = |sample: &Sample| {
            let variance = sample.variance().max(least(sample)) / sample.count;
            Some(Spread { variance, degrees_of_freedom: sample.count - 1.0 })
        };
        return (difference, Spread::of_sum([of(old), of(new)]));
    }
    let mut squares = old.squares + new.squares;
    let mut weight = 1.0 / old.count + 1.0 / new.count;
    // Runs that took turns show the machine's drift, as a slope that both sides share.
    if let (Some([old_turn, old_xx, old_xy]), Some([new_turn, new_xx, new_xy])) =
        (old.turns, new.turns)
        && degrees_of_freedom >= FEW_DEGREES_OF_FREEDOM
    {
        let (slope, lag) = ((old_xy + new_xy) / (old_xx + new_xx), new_turn - old_turn);
        difference -= slope * lag;
        squares -= slope * (old_xy + new_xy);
        weight += lag * lag / (old_xx + new_xx);
        degrees_of_freedom -= 1.0;
    }
    let variance = (squares / degrees_of_freedom).max(least(old).midpoint(least(new)));
    (difference, Some(Spread { variance: variance * weight, degrees_of_freedom }))
}

/// Fieller's interval for a ratio of two estimates with these relative spreads. Unlike one on
/// logarithms, it shows a large fall even where the new figure is known only roughly.
fn fieller([old, new]: [Spread; 2], tail: f64) -> Margins {
    let joint = Spread::of_sum([Some(old), Some(new)]);
    let errors = reach(tail, joint.map_or(f64::INFINITY, |spread| spread.degrees_of_freedom));
    let [old_room, new_room] = [old, new].map(|spread| 1.0 - errors * errors * spread.variance);
    let root = 1.0 + (1.0 - old_room * new_room).max(0.0).sqrt();
    // A side that may be zero leaves one end open.
    let margin = |room: f64| if room > 0.0 { (root / room).ln() } else { f64::INFINITY };
    Margins { below: margin(new_room), above: margin(old_room) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn readings(values: &[f64], first_turn: Option<usize>) -> Vec<Reading> {
        let reading = |(round, &value): (usize, &f64)| Reading {
            estimate: Estimate { value, spread: None },
            turn: first_turn.map(|first| first + 2 * round),
        };
        values.iter().enumerate().map(reading).collect()
    }

    #[test]
    fn repeats_give_students_interval() {
        // The logarithms have a variance of 2.5 on each side, so the standard error is 1.
        let sides = [0.0, 3.0].map(|shift: f64| {
            readings(&[1.0, 2.0, 3.0, 4.0, 5.0].map(|x: f64| (x + shift).exp()), None)
        });
        let ratio = Ratio::of(&sides, Noise::default()).unwrap();
        assert!((ratio.logarithm() - 3.0).abs() < 1e-9);
        assert!((ratio.margins(0.025).unwrap().1.below - 2.306).abs() < 1e-3);
    }

    #[test]
    fn a_steady_drift_cancels_between_runs_that_took_turns() {
        let side = |first: usize, factor: f64| {
            let values = [0, 2, 4, 6, 8].map(|turn| factor * 1.1_f64.powi(turn + first as i32));
            readings(&values, Some(first))
        };
        let ratio = Ratio::of(&[side(0, 1.0), side(1, 1.2)], Noise::default()).unwrap();
        assert!((ratio.logarithm().exp() - 1.2).abs() < 1e-9);
        assert!(ratio.margins(0.025).unwrap().1.below < 1e-6);
    }

    #[test]
    fn an_exact_baseline_leaves_the_other_side_its_own_interval() {
        let spread = |variance| Spread { variance, degrees_of_freedom: f64::INFINITY };
        let Margins { below, above } = fieller([spread(0.0), spread(0.01)], 0.025);
        assert!(((-below).exp() - 0.804).abs() < 1e-3 && (above.exp() - 1.196).abs() < 1e-3);
    }
}
