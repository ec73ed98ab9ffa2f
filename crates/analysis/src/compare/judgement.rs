//! From a ratio to its interval and its verdict.

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use super::ratio::Ratio;

/// How often an interval misses the true change.
pub const ERROR_RATE: f64 = 0.05;
/// Many repeats can prove a change that is too small to be called one.
pub const SMALLEST_CHANGE: f64 = 0.01;
/// The mean has to move this much otherwise than the typical call to tell another story.
const TAIL_TOLERANCE: f64 = 0.05;
/// An interval with no upper end is cut here, so that it can be written as a number.
const LARGEST_CHANGE: f64 = 1e6;
/// From here on Student's distribution is the normal one, to a few parts in a thousand.
const MANY_DEGREES_OF_FREEDOM: f64 = 2000.0;

/// What the evidence shows of a total or a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// The whole interval is above zero.
    Slower,
    /// The whole interval is below zero.
    Faster,
    /// Any change is within the noise floor.
    Same,
    /// None of those can be said.
    #[default]
    Unsure,
    /// The baseline does not have it.
    New,
    /// Only the baseline has it.
    Gone,
}

/// How a figure changed. Changes are fractions: 0.05 is 5% slower.
#[derive(Clone, Copy, Debug, Default)]
pub struct Judgement {
    /// The figure that was compared, in the baseline and in the other side.
    pub values_ns: Option<[f64; 2]>,
    /// The best estimate.
    pub change: Option<f64>,
    /// The 95% interval, stretched to zero unless the change passes the stricter test for a verdict.
    pub interval: Option<(f64, f64)>,
    /// What follows from the interval.
    pub verdict: Verdict,
    /// Whether the interval had to be stretched.
    is_likely: bool,
}

/// How many standard errors an estimate exceeds its true value by, with probability `tail`.
pub fn reach(tail: f64, degrees_of_freedom: f64) -> f64 {
    match StudentsT::new(0.0, 1.0, degrees_of_freedom) {
        Ok(student) if degrees_of_freedom < MANY_DEGREES_OF_FREEDOM => -student.inverse_cdf(tail),
        _ => -Normal::standard().inverse_cdf(tail),
    }
}

impl Judgement {
    pub(super) fn only(verdict: Verdict) -> Self {
        Self { verdict, ..Self::default() }
    }

    /// An unchanged figure is called slower with a probability of `false_alarms` at most.
    pub(super) fn of(ratio: &Ratio, false_alarms: f64, noise_floor: f64) -> Self {
        let logarithm = ratio.logarithm();
        let unsure = Self {
            values_ns: Some(ratio.values),
            change: Some(logarithm.exp_m1()),
            ..Self::default()
        };
        let Some((measured, margins)) = ratio.margins(ERROR_RATE / 2.0) else { return unsure };
        let (mut low, mut high) = (logarithm - margins.below, logarithm + margins.above);
        let leaves_out_zero = low > 0.0 || high < 0.0;
        let passes_strict_test = || {
            let strict = ratio.margins(false_alarms).map(|(_, strict)| strict);
            strict.is_some_and(|strict| logarithm > strict.below || -logarithm > strict.above)
        };
        let floor = noise_floor.max(SMALLEST_CHANGE).ln_1p();
        let verdict =
            if leaves_out_zero && logarithm.abs() > SMALLEST_CHANGE && passes_strict_test() {
                if logarithm > 0.0 { Verdict::Slower } else { Verdict::Faster }
            } else {
                (low, high) = (low.min(0.0), high.max(0.0));
                let is_within =
                    logarithm + measured.above <= floor && logarithm - measured.below >= -floor;
                if is_within { Verdict::Same } else { Verdict::Unsure }
            };
        let interval = Some((low.exp_m1(), high.exp_m1().min(LARGEST_CHANGE)));
        let is_likely = leaves_out_zero && verdict == Verdict::Unsure;
        Self { interval, verdict, is_likely, ..unsure }
    }

    /// Whether it is shown to be slower or faster.
    pub fn is_shown(&self) -> bool {
        matches!(self.verdict, Verdict::Slower | Verdict::Faster)
    }

    /// The slowdown that it is shown to have at least.
    pub fn at_least(&self) -> Option<f64> {
        self.interval.filter(|_| self.verdict == Verdict::Slower).map(|(low, _)| low)
    }

    /// How far its interval is from zero, with its sign.
    fn certain_change(&self) -> f64 {
        self.interval.map_or(0.0, |(low, high)| low.max(0.0) + high.min(0.0))
    }

    /// Whether this change of a mean says more than that of the `typical` call. It does where slow
    /// calls or another mix of sizes made it.
    pub(super) fn overrules(&self, typical: &Self) -> bool {
        let (Some(mean), Some(usual)) = (self.change, typical.change) else {
            return self.is_shown();
        };
        let differs = (mean.ln_1p() - usual.ln_1p()).abs() > TAIL_TOLERANCE;
        match (self.is_shown(), typical.is_shown()) {
            (true, true) if self.verdict == typical.verdict => {
                differs && self.certain_change().abs() > typical.certain_change().abs()
            }
            (true, _) => true,
            (false, true) => false,
            (false, false) => differs && self.is_likely,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::reach;

    #[test]
    fn quantiles_are_those_of_the_printed_tables() {
        for (tail, degrees, expected) in
            [(0.025, 1.0, 12.706), (0.05, 8.0, 1.860), (0.0005, 8.0, 5.041), (0.025, 1e9, 1.960)]
        {
            assert!((reach(tail, degrees) - expected).abs() < 1e-3, "{tail} {degrees}");
        }
    }
}
