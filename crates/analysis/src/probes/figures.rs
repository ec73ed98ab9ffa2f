//! A kernel's probes in a few numbers, which can be compared between runs.

use latchprof_metrics::Better;

use super::{CLASSES, ProbedKernel};

const CLASS_IDS: [(&str, &str); CLASSES.len()] = [
    ("probe.valu", "Vector ALU instructions"),
    ("probe.matrix", "Matrix instructions"),
    ("probe.salu", "Scalar ALU instructions"),
    ("probe.vmem", "Vector memory instructions"),
    ("probe.smem", "Scalar memory instructions"),
    ("probe.lds", "LDS instructions"),
    ("probe.branch", "Branch instructions"),
    ("probe.other", "Waits and other instructions"),
];

/// One of them.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs)]
pub struct ProbeFigure {
    pub id: &'static str,
    pub name: &'static str,
    pub unit: &'static str,
    pub better: Better,
    pub value: f64,
    /// Whether it follows from counts, and not from times.
    pub is_exact: bool,
}

impl ProbedKernel {
    /// How many waves it had. A loop may lead back to its first block, but to none of its last.
    pub fn launched_waves(&self) -> Option<u64> {
        Some(
            self.blocks()
                .filter(|block| block.is_exit)
                .map(|block| block.waves)
                .fold(0, u64::saturating_add),
        )
        .filter(|&waves| waves > 0)
    }

    /// The share of its lanes that were active, in percent, over all executed instructions.
    pub fn active_lanes(&self) -> Option<f64> {
        let active = self
            .blocks()
            .map(|block| Some(block.lanes? as f64 * block.instructions as f64))
            .sum::<Option<f64>>()?;
        Some(100.0 * active / (self.executed() as f64 * self.wave_size as f64))
            .filter(|share| share.is_finite())
    }

    /// Its transactions over the least that there could be, in LDS or else in memory.
    pub fn waste(&self, is_lds: bool) -> Option<f64> {
        let accesses = self.accesses.values().filter(|access| access.is_lds == is_lds);
        let [used, least] = accesses.fold([0.0; 2], |[used, least], access| {
            [used + access.transactions as f64, least + access.least as f64]
        });
        (least > 0.0).then(|| used / least)
    }

    /// Its longest wave over its mean one.
    pub fn imbalance(&self) -> Option<f64> {
        let (lives, _) = self.waves()?;
        Some(lives.max? as f64 / lives.mean()?).filter(|ratio| ratio.is_finite())
    }

    /// Those that its probe gives.
    pub fn figures(&self) -> Vec<ProbeFigure> {
        let in_wave = |count: u64| Some(count as f64 / self.launched_waves()? as f64);
        let mut all = vec![
            ("probe.instructions", "Executed instructions", "per wave", in_wave(self.executed())),
            ("probe.active_lanes", "Active lanes", "%", self.active_lanes()),
            ("probe.memory_waste", "Memory sectors over the least", "", self.waste(false)),
            ("probe.lds_waste", "LDS cycles over the least", "", self.waste(true)),
            ("probe.wave_imbalance", "Longest wave over the mean", "", self.imbalance()),
        ];
        all.extend(
            CLASS_IDS
                .into_iter()
                .zip(self.mix())
                .map(|((id, name), count)| (id, name, "per wave", in_wave(count))),
        );
        let figure = |(id, name, unit, value): (_, _, _, Option<f64>)| {
            let better = if unit == "%" { Better::Higher } else { Better::Lower };
            Some(ProbeFigure {
                id,
                name,
                unit,
                better,
                value: value?,
                is_exact: id != "probe.wave_imbalance",
            })
        };
        all.into_iter().filter_map(figure).collect()
    }
}
