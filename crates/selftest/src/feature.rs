//! What latchprof can do to a job's kernels or queues, and so has to prove first.

use latchprof_amdgpu::manifest::Probe;

/// Something that has a check of its own, which has to pass before it is used on a job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Feature {
    /// A probe in kernels.
    Probe(Probe),
    /// Hardware counters, by packets around kernels.
    Counters,
    /// PC samples, by traps in kernels' waves.
    PcSamples,
}

impl Feature {
    /// Every feature, in the order of their checks.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Probe::ALL.into_iter().map(Self::Probe).chain([Self::Counters, Self::PcSamples])
    }

    /// The name of its check.
    pub(crate) fn name(self) -> String {
        match self {
            Self::Probe(probe) => format!("probe_{}", probe.name()),
            Self::Counters => "counters".into(),
            Self::PcSamples => "pc_samples".into(),
        }
    }

    /// What a sentence calls it, after "the".
    pub(crate) fn noun(self) -> String {
        match self {
            Self::Probe(probe) => format!("probe `{}`", probe.name()),
            Self::Counters => "collection of counters".into(),
            Self::PcSamples => "sampling of PCs".into(),
        }
    }

    /// The options of `latchprof record` that ask for it.
    pub(crate) fn options(self) -> Vec<&'static str> {
        match self {
            Self::Probe(probe) => vec!["--probe", probe.name()],
            Self::Counters => vec!["--counters"],
            Self::PcSamples => vec!["--pc-samples"],
        }
    }

    /// What its check has found, if that passes.
    pub(crate) fn about(self) -> &'static str {
        match self {
            Self::Probe(Probe::None | Probe::Custom) => "A moved kernel computes rightly",
            Self::Probe(Probe::Blocks) => "The waves through each block are exact",
            Self::Probe(Probe::Lanes) => "The waves and lanes through each block are exact",
            Self::Probe(Probe::Waves) => "Every wave's life is recorded",
            Self::Probe(Probe::Memory) => "The sectors and LDS cycles of each access are exact",
            Self::Counters => {
                "Every group is read, and waves and instructions are exact on two streams"
            }
            Self::PcSamples => "Samples are at the instructions of the kernel that runs",
        }
    }
}
