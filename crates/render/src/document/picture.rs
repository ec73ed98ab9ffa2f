//! What only a page can draw.

use latchprof_analysis::metrics::{KernelMetrics, Metrics};
use latchprof_analysis::{
    Clock, Flame, GpuUse, Histogram, MemoryUse, Place, ProbedKernel, SampledKernel, StepTimes,
    Steps, Tracks, WaitsOverTime,
};

use super::{Subject, Table, Tone};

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
    /// The steps of a report.
    pub steps: StepTimes,
    pub(crate) read_source: fn(&str) -> Option<String>,
}

impl Pictures {
    /// How many events a page's timelines hold together, which comes to about 4 MB.
    pub const TIMELINE_STRETCHES: usize = 200_000;

    /// Empty ones. `read_source` gives the text of a file that a run names.
    pub fn new(sides: usize, read_source: fn(&str) -> Option<String>) -> Self {
        let [flame, wall_flame] = [Clock::Cpu, Clock::Wall].map(|clock| Flame::new(sides, clock));
        Self { timelines: Vec::new(), flame, wall_flame, steps: StepTimes::default(), read_source }
    }
}

/// A drawing that stands by itself.
pub enum Picture<'a> {
    Timeline(Timeline<'a>),
    /// How long each step took, over time.
    Steps(&'a Steps, &'a StepTimes),
    /// When each rank waited, and for whom.
    Ranks(&'a WaitsOverTime),
    Bars(Bars),
    /// In a comparison, `against` is the side that is coloured against the baseline, and its label.
    Flame {
        flame: &'a Flame,
        against: Option<(usize, String)>,
    },
    /// A kernel's speed-of-light bars and its traffic through the memory hierarchy.
    Limits {
        baseline: Option<CountedKernel<'a>>,
        kernel: CountedKernel<'a>,
    },
    /// Kernels, each after its baseline if it has one.
    Roofline(Vec<(Option<CountedKernel<'a>>, CountedKernel<'a>)>),
    /// The GPU memory that a process held, over time.
    Memory(&'a MemoryUse),
    /// A probed kernel's hottest lines of source, from the files that `read` gives.
    Source {
        kernel: &'a ProbedKernel,
        read: fn(&str) -> Option<String>,
    },
    /// A sampled kernel's hottest lines beside their instructions, with what any probes found there.
    Listing {
        kernel: &'a SampledKernel,
        probed: Option<&'a ProbedKernel>,
        read: fn(&str) -> Option<String>,
    },
}

/// The events of one run.
pub struct Timeline<'a> {
    pub tracks: &'a Tracks,
    /// In a comparison, the side's name.
    pub label: Option<&'a str>,
    pub gaps: Vec<ExplainedGap<'a>>,
    /// Whether enough events were lost to change counts and totals.
    pub has_losses: bool,
}

/// One of a GPU's longest gaps, with the causes that the report gives it.
pub struct ExplainedGap<'a> {
    pub gpu: &'a GpuUse,
    pub place: Place,
    pub duration_ns: u64,
    /// The last cell of each row is the cause's time.
    pub causes: Table,
}

/// Bars that are divided into parts.
pub struct Bars {
    pub bars: Vec<Bar>,
    /// What each colour means, if it means the same in all bars.
    pub legend: Vec<(Option<usize>, String)>,
    pub caption: &'static str,
}

pub struct Bar {
    pub label: Subject,
    /// The time that the bar's whole width stands for.
    pub whole_ns: u64,
    pub parts: Vec<BarPart>,
    /// What stands after the bar.
    pub figure: String,
    /// The name of the events behind it, which a click finds on the timeline.
    pub events: Option<String>,
}

pub struct BarPart {
    pub ns: u64,
    /// One of the page's numbered colours, or grey.
    pub colour: Option<usize>,
    /// Its tooltip.
    pub about: String,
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
