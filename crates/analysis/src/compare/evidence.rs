//! The ways in which one row's time can differ between two sides.

use super::entry::{Entry, Sum};
use super::estimate::{Estimate, MIN_VALUES, Spread};
use super::kind::Kind;
use super::note::Note;
use super::profile::Profile;
use super::ratio::{Noise, Ratio, Reading};
use super::side::Side;
use super::sizes::like_with_like;
use super::{Context, Steadiness};

/// A function with fewer samples on each side is only noise.
pub const MIN_SAMPLES: f64 = 20.0;
/// Of the number of samples in a long stretch: a twelfth from the rounding at each end.
const USUAL_STRETCH_VARIANCE: f64 = 1.0 / 6.0;

/// A row in each run of a side that has it.
pub type Runs<'a> = Vec<(&'a Profile, &'a Entry)>;

pub fn runs<'a>(side: &'a Side, kind: Kind, name: &str) -> Runs<'a> {
    side.profiles.iter().filter_map(|run| Some((run, run.of_kind(kind).get(name)?))).collect()
}

/// Each is the other side's figure over the baseline's.
#[derive(Default)]
pub struct Evidence {
    /// The typical call, like with like, or a function's CPU time.
    pub typical: Option<Ratio>,
    /// The mean call, which slow calls and the mix of sizes move too.
    pub mean: Option<Ratio>,
    /// The GPU time that a pass through a region launched.
    pub launched: Option<Ratio>,
    /// All its time, for a row that the gate names.
    pub in_all: Option<Ratio>,
    pub notes: Vec<Note>,
}

/// A sum over `divisor`, with the spread that it has if it rests on this many values.
pub fn estimate(sum: Sum, divisor: f64, values: f64) -> Estimate {
    let spread = Spread { variance: sum.variance, degrees_of_freedom: values - 1.0 };
    Estimate { value: sum.ns / divisor, spread: Some(spread.scaled(1.0 / divisor)) }
}

fn ratio(
    runs: &[Runs; 2],
    noise: Noise,
    figure: impl Fn(&Profile, &Entry) -> Option<Estimate>,
) -> Option<Ratio> {
    let readings = |runs: &Runs| {
        let reading = |&(run, entry): &(&Profile, &Entry)| {
            Some(Reading { estimate: figure(run, entry)?, turn: run.turn })
        };
        runs.iter().map(reading).collect::<Option<Vec<_>>>()
    };
    Ratio::of(&[readings(&runs[0])?, readings(&runs[1])?], noise)
}

/// A call's time, or all its time over `divisor`. With too few calls it has no spread.
fn over(entry: &Entry, divisor: f64, is_window: bool) -> Option<Estimate> {
    let (mut sum, calls) = (entry.sum()?, entry.calls());
    if is_window {
        // Which sizes fall within a window is chance too.
        let deviation = entry.figures().deviation.unwrap_or(0.0);
        sum.variance = sum.variance.max(calls as f64 * deviation.powi(2));
    }
    let Estimate { value, spread } = estimate(sum, divisor, calls as f64);
    Some(Estimate { value, spread: spread.filter(|_| calls >= MIN_VALUES) })
}

impl Evidence {
    /// Of a row that has calls.
    pub fn of_calls(runs: &[Runs; 2], kind: Kind, is_named: bool, context: &Context) -> Self {
        let mut evidence = Self::default();
        let noise = context.noise(Steadiness::of(kind));
        let mean =
            ratio(runs, noise, |run, entry| over(entry, entry.calls() as f64, run.is_window));
        if runs.iter().flatten().any(|(_, entry)| entry.summarised.calls > 0) {
            evidence.notes.push(Note::MeansOnly);
            evidence.typical = mean;
        } else {
            evidence.typical = typical_call(runs, noise, &mut evidence.notes);
            evidence.mean = mean;
        }
        evidence.launched = ratio(runs, context.noise(Steadiness::Gpu), |_, entry| {
            let calls = entry.calls() as f64;
            Some(estimate(entry.launched, calls, calls.max(MIN_VALUES as f64)))
        });
        if is_named && context.shows_work() {
            let noise = Noise { bias: context.footing.bias, ..noise };
            evidence.in_all =
                ratio(runs, noise, |run, entry| over(entry, run.divisor, run.is_window));
        }
        evidence
    }

    /// Of a function, whose CPU time is all that is known.
    pub fn of_samples(sides: [(&Side, &str); 2], context: &Context) -> Self {
        let readings = sides.map(|(side, name)| {
            let samples = |run: &Profile| Some(run.of_kind(Kind::Function).get(name)?.samples);
            let seen = side.profiles.iter().find_map(samples).unwrap_or_default();
            // A run that never caught it had less than one sample's worth.
            let sample_ns = seen.time.ns / seen.count;
            let unseen = Sum { ns: sample_ns / 2.0, variance: sample_ns.powi(2) / 2.0 };
            let reading = |run: &Profile| {
                let time = samples(run).map_or(unseen, |samples| samples.time);
                Reading { estimate: estimate(time, run.divisor, f64::INFINITY), turn: run.turn }
            };
            side.profiles.iter().map(reading).collect()
        });
        let noise = Noise {
            bias: context.footing.bias,
            within_share: USUAL_STRETCH_VARIANCE,
            ..context.noise(Steadiness::Host)
        };
        Self { typical: Ratio::of(&readings, noise), ..Self::default() }
    }

    pub fn tests(&self) -> usize {
        let all = [&self.typical, &self.mean, &self.launched, &self.in_all];
        all.into_iter().flatten().filter(|ratio| ratio.can_be_tested()).count()
    }
}

fn typical_call(runs: &[Runs; 2], noise: Noise, notes: &mut Vec<Note>) -> Option<Ratio> {
    let entries = runs.each_ref().map(|runs| runs.iter().map(|&(_, entry)| entry).collect());
    let (estimates, by_pairs) = like_with_like(&entries, notes);
    let readings = [0, 1].map(|side| {
        let both = estimates[side].iter().zip(&runs[side]);
        both.map(|(&estimate, (run, _))| Reading { estimate, turn: run.turn }).collect()
    });
    let ratio = Ratio::of(&readings, Noise { within_share: 1.0, ..noise })?;
    let by_pairs = by_pairs.filter(|logarithm| logarithm.value.is_finite());
    Some(by_pairs.map_or(ratio, |logarithm| ratio.refined(logarithm)))
}
