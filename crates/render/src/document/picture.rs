//! What only a page can draw.

use latchprof_analysis::metrics::{KernelMetrics, Metrics};
use latchprof_analysis::{Clock, Flame, Histogram, MemoryUse, ProbedKernel, SampledKernel, Tracks};

use super::Tone;

/// A kernel's metrics, and those of the run that it is from.
pub type CountedKernel<'a> = (&'a Metrics, &'a KernelMetrics);

/// What has to be read for a page, beyond a summary or a comparison.
pub struct Pictures {
    /// One for each side, or none.
    pub timelines: Vec<Tracks>,
    /// The samples of all sides.
    pub flame: Flame,
    /// The samples and the waits of a report.
    pub wall_flame: Flame,
    pub(crate) read_source: fn(&str) -> Option<String>,
}

impl Pictures {
    /// How many events a page's timelines hold together, which comes to about 4 MB.
    pub const TIMELINE_STRETCHES: usize = 200_000;

    /// Empty ones. `read_source` gives the text of a file that a run names.
    pub fn new(sides: usize, read_source: fn(&str) -> Option<String>) -> Self {
        let [flame, wall_flame] = [Clock::Cpu, Clock::Wall].map(|clock| Flame::new(sides, clock));
        Self { timelines: Vec::new(), flame, wall_flame, read_source }
    }
}

/// A drawing that stands by itself.
pub enum Picture<'a> {
    /// In a comparison, `label` names the side.
    Timeline { tracks: &'a Tracks, label: Option<&'a str> },
    /// In a comparison, `against` is the side that is coloured against the baseline, and its label.
    Flame { flame: &'a Flame, against: Option<(usize, String)> },
    /// A kernel's speed-of-light bars and its traffic through the memory hierarchy.
    Limits { baseline: Option<CountedKernel<'a>>, kernel: CountedKernel<'a> },
    /// Kernels, each after its baseline if it has one.
    Roofline(Vec<(Option<CountedKernel<'a>>, CountedKernel<'a>)>),
    /// The GPU memory that a process held, over time.
    Memory(&'a MemoryUse),
    /// A probed kernel's hottest lines of source, from the files that `read` gives.
    Source { kernel: &'a ProbedKernel, read: fn(&str) -> Option<String> },
    /// A sampled kernel's hottest lines beside their instructions, with what any probes found there.
    Listing {
        kernel: &'a SampledKernel,
        probed: Option<&'a ProbedKernel>,
        read: fn(&str) -> Option<String>,
    },
}

/// A drawing at the end of a table's row.
#[derive(Clone)]
pub enum Chart {
    /// A histogram, after the baseline's if there is one.
    Durations(Vec<Histogram>),
    /// A relative change and its interval, on an axis that ends at `reach` and has a band for the
    /// `noise_floor`. `reach` is the logarithm of a ratio.
    Change {
        change: Option<f64>,
        interval: Option<(f64, f64)>,
        tone: Tone,
        reach: f64,
        noise_floor: f64,
    },
}
