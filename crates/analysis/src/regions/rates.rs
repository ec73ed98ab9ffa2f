//! Rates that follow from a region's events and its time.

use latchprof_metrics::Better;
use serde::{Deserialize, Serialize};

use super::counts::Counted;
use crate::Figures;

/// Counters are read outside the clock's readings, which spoils a rate over shorter passes.
const SHORTEST_PASS_NS: f64 = 1e3;
/// The processor updates its energy about once a millisecond.
const LEAST_TIME_FOR_ENERGY_NS: f64 = 1e7;
/// Up to this, a share of the CPU over 100% comes from the time of reading the counter.
const MOST_CPU_PERCENT: f64 = 110.0;

/// What a rate is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Quantity {
    Instructions,
    Cycles,
    Flops,
    DoubleFlops,
    SingleFlops,
    CpuNs,
    PackageNanojoules,
    WallNs,
}

impl Quantity {
    /// An event with modifiers, like `:k=1`, counts something narrower, so is none of these.
    pub fn of(event: &str) -> Option<Self> {
        let capitals = event.to_ascii_uppercase().replace('-', "_");
        let bare = ["PERF::", "PERF_COUNT_HW_", "PERF_COUNT_SW_"]
            .iter()
            .fold(&*capitals, |rest, prefix| rest.strip_prefix(prefix).unwrap_or(rest));
        Some(match bare {
            "PAPI_TOT_INS" | "INSTRUCTIONS" => Self::Instructions,
            // In small letters and alone, it is the timestamp counter.
            "PAPI_TOT_CYC" | "CPU_CYCLES" | "CYCLES" if event != "cycles" => Self::Cycles,
            "PAPI_FP_OPS" => Self::Flops,
            "PAPI_DP_OPS" => Self::DoubleFlops,
            "PAPI_SP_OPS" => Self::SingleFlops,
            "TASK_CLOCK" | "CPU_CLOCK" => Self::CpuNs,
            _ if bare.starts_with("RAPL:::PACKAGE_ENERGY:") => Self::PackageNanojoules,
            _ => return None,
        })
    }
}

/// One quantity over another.
#[derive(Debug)]
pub struct Rate {
    /// For programs.
    pub id: &'static str,
    /// For people.
    pub name: &'static str,
    /// Empty for a plain ratio.
    pub unit: &'static str,
    pub(crate) better: Option<Better>,
    of: [Quantity; 2],
    scale: f64,
}

const fn flop_rate(id: &'static str, name: &'static str, flops: Quantity) -> Rate {
    let (better, of) = (Some(Better::Higher), [flops, Quantity::WallNs]);
    Rate { id, name, unit: "GFLOP/s", better, of, scale: 1.0 }
}

static RATES: [Rate; 6] = [
    Rate {
        id: "ipc",
        name: "IPC",
        unit: "",
        better: Some(Better::Higher),
        of: [Quantity::Instructions, Quantity::Cycles],
        scale: 1.0,
    },
    flop_rate("gflops", "floating point", Quantity::Flops),
    flop_rate("dp_gflops", "double precision", Quantity::DoubleFlops),
    flop_rate("sp_gflops", "single precision", Quantity::SingleFlops),
    Rate {
        id: "cpu_percent",
        name: "on the CPU",
        unit: "%",
        better: None,
        of: [Quantity::CpuNs, Quantity::WallNs],
        scale: 100.0,
    },
    Rate {
        id: "package_watts",
        name: "CPU packages",
        unit: "W",
        better: None,
        of: [Quantity::PackageNanojoules, Quantity::WallNs],
        scale: 1.0,
    },
];

/// A rate in one region.
#[derive(Clone, Copy, Debug)]
pub struct RateValue {
    /// Which.
    pub rate: &'static Rate,
    /// The ratio of the sums over all passes.
    pub value: f64,
    /// Over the passes, as if its two quantities varied apart. That overstates it as a rule.
    pub(crate) deviation: Option<f64>,
}

/// From the events that every pass counted, where the passes are long enough to give a rate.
pub(super) fn of(counted: &Counted, times: &Figures) -> Vec<RateValue> {
    let mean_and_deviation = |quantity| {
        let events = counted.events().filter(|(event, _)| event.quantity == Some(quantity));
        let mut each = events.map(|(_, counts)| {
            (counts.missed == 0 && !counts.instant).then(|| (counts.mean(), counts.deviation()))
        });
        match quantity {
            Quantity::WallNs => {
                Some((times.mean().filter(|&ns| ns >= SHORTEST_PASS_NS)?, times.deviation))
            }
            Quantity::PackageNanojoules if (times.total? as f64) < LEAST_TIME_FOR_ENERGY_NS => None,
            Quantity::PackageNanojoules => {
                each.reduce(|a, b| Some((a?.0 + b?.0, a?.1.zip(b?.1).map(|(a, b)| a + b))))?
            }
            // Any others are the same event, spelled another way.
            _ => each.find_map(|whole| whole),
        }
    };
    let value = |rate: &'static Rate| {
        let (above, below) = (mean_and_deviation(rate.of[0])?, mean_and_deviation(rate.of[1])?);
        let ratio = (below.0 > 0.0).then(|| above.0 / below.0)?;
        let deviation =
            above.1.zip(below.1).map(|(a, b)| rate.scale * a.hypot(ratio * b) / below.0);
        let mut value = rate.scale * ratio;
        if rate.of[0] == Quantity::CpuNs {
            // One thread cannot be on a CPU for longer than the region lasts.
            if value > MOST_CPU_PERCENT {
                return None;
            }
            value = value.min(100.0);
        }
        Some(RateValue { rate, value, deviation })
    };
    RATES.iter().filter_map(value).collect()
}
