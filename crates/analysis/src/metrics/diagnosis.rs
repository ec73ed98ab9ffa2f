//! What limits a kernel. `docs/metrics.md` gives these rules.

use super::{Level, Machine, Point, Value};

/// A resource this busy, in percent, is the limit: few kernels get much more out of one.
const SATURATED: f64 = 60.0;
/// Memory itself reaches about five sixths of its specified bandwidth.
const SATURATED_BY_SPECIFICATION: f64 = 50.0;
/// Conflicts matter from this many for each access, in an LDS that is this busy.
const MANY_CONFLICTS: f64 = 0.25;
const BUSY_LDS: f64 = 30.0;
/// Of the waves that a CU can hold.
const FEW_WAVES: f64 = 0.3;
/// Of a wave's life, in percent.
const MUCH_WAITING: f64 = 50.0;
/// Below this, cycles that were counted outside the kernel make no difference.
const MUCH_OVERHEAD: f64 = 1.2;
/// Above this, most of the cycles that were counted are not the kernel's.
const MOSTLY_OVERHEAD: f64 = 2.0;
/// In percent, the most that rounding can make of a peak.
const ABOVE_PEAK: f64 = 100.5;
/// A kernel can beat the benchmark that measured a roof by a little, and a share that is corrected
/// for overhead is an estimate.
const ABOVE_ESTIMATED_PEAK: f64 = 115.0;

/// Something that a kernel can use up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Resource {
    Bandwidth(Level),
    Matrix,
    Vector,
    Scalar,
}

/// How busy a resource was.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// Which.
    pub resource: Resource,
    /// In percent.
    pub share: f64,
}

/// The verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    /// The busiest resource is a level of memory, and it is near its peak.
    Bandwidth,
    /// The busiest resource is a kind of arithmetic unit, and it is near its peak.
    Compute,
    /// LDS is busy, much of it with bank conflicts.
    LdsConflicts,
    /// It has too few waves for the GPU.
    SmallGrid,
    /// Its registers or LDS keep waves out of the CUs.
    Occupancy,
    /// Its waves mostly wait, though nothing is busy.
    Latency,
    /// None of those.
    Unclear,
    /// The counters do not tell.
    Unknown,
}

/// Why a verdict may be wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// A figure behind it is impossible. This is that figure, in percent of its peak.
    AbovePeak(f64),
    /// The kernel is so brief that most of what was counted happened outside it.
    Brief,
    /// Counters took turns, and some are from only one or two of the dispatches.
    FewDispatches,
    /// Counters took turns, and one launch executed this many times the instructions of another.
    UnlikeLaunches(f64),
    /// The launches that were not counted took this many times as long as those that were.
    UnlikeOthers(f64),
}

/// A verdict and the figures behind it.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// What limits it.
    pub bound: Bound,
    /// Why that is unsure, if it is.
    pub doubt: Option<Doubt>,
    /// Those that are known, busiest first.
    pub loads: Vec<Load>,
    /// How many workgroups a dispatch has.
    pub workgroups: Option<f64>,
    /// How many waves a dispatch has.
    pub waves: Option<f64>,
    /// In a CU, on average.
    pub resident_waves: Option<f64>,
    /// The most that its registers allow in a CU, and its LDS.
    pub allowed_waves: [Option<f64>; 2],
    /// Of a wave's life, in percent.
    pub wait_share: Option<f64>,
    /// For each LDS access. Zero also if there are none.
    pub conflicts: Option<f64>,
    /// The cycles that were counted over those that it ran, where that is much more than 1. The
    /// figures here are corrected for it.
    pub overhead: Option<f64>,
    /// What a surer verdict would need.
    pub lacks: Vec<String>,
}

/// Without these, a kernel that seems idle may be busy with what was not counted.
const ESSENTIAL: [&str; 6] = [
    "roofline.hbm_bandwidth",
    "roofline.l2_bandwidth",
    "valu.utilization",
    "mfma.utilization",
    "lds.utilization",
    "limit.wait_share",
];

/// The largest impossible share, in percent, among the figures that a verdict rests on.
fn above_peak(named: &impl Fn(&str) -> Value, point: &Point, overhead: Option<f64>) -> Option<f64> {
    let mut shares = vec![(named("limit.wait_share").avg, ABOVE_PEAK)];
    for id in ["valu.utilization", "mfma.utilization", "salu.utilization", "lds.utilization"] {
        let share = named(id).avg;
        shares.push((share, ABOVE_PEAK));
        shares
            .push((share.zip(overhead).map(|(share, ratio)| share * ratio), ABOVE_ESTIMATED_PEAK));
    }
    for level in point.levels.iter().filter(|traffic| traffic.level != Level::Lds) {
        let is_measured = level.roof.is_some_and(|roof| roof.is_measured);
        shares.push((level.share(), if is_measured { ABOVE_ESTIMATED_PEAK } else { ABOVE_PEAK }));
    }
    let impossible =
        shares.into_iter().filter_map(|(share, most)| share.filter(|&share| share > most));
    impossible.reduce(f64::max)
}

impl Diagnosis {
    pub(super) fn of(
        named: &impl Fn(&str) -> Value,
        lacks: &impl Fn(&str) -> Option<Vec<String>>,
        point: &Point,
        machine: &Machine,
        of_dispatches: Option<Doubt>,
    ) -> Self {
        let avg = |id: &str| named(id).avg;
        let overhead = avg("limit.active_over_duration").filter(|&ratio| ratio > MUCH_OVERHEAD);
        let while_running = |id: &str| Some(avg(id)? * overhead.unwrap_or(1.0));
        let busy = |id: &str| while_running(id).map(|share| share.min(100.0));
        let levels = point.levels.iter().map(|roof| match roof.level {
            Level::Lds => (Resource::Bandwidth(roof.level), busy("lds.utilization")),
            level => (Resource::Bandwidth(level), roof.share()),
        });
        let units = [
            (Resource::Matrix, busy("mfma.utilization")),
            (Resource::Vector, busy("valu.utilization")),
            (Resource::Scalar, busy("salu.utilization")),
        ];
        let known = |(resource, share): (_, Option<f64>)| Some(Load { resource, share: share? });
        let mut loads: Vec<_> = levels.chain(units).filter_map(known).collect();
        loads.sort_by(|a, b| b.share.total_cmp(&a.share));

        let mut lacks: Vec<_> = ESSENTIAL.into_iter().filter_map(lacks).flatten().collect();
        let has_no_roof = machine.arch.is_some() && point.levels[0].roof.is_none();
        lacks.extend(has_no_roof.then(|| "memory_gbps".into()));
        lacks.sort();
        lacks.dedup();
        let size =
            avg("launch.grid_size").zip(avg("launch.workgroup_size")).filter(|size| size.1 > 0.0);
        let workgroups = size.map(|(grid, workgroup)| (grid / workgroup).ceil());
        let waves_in_workgroup =
            size.zip(machine.value("wave_size")).map(|((_, items), lanes)| (items / lanes).ceil());
        let mut diagnosis = Self {
            bound: Bound::Unknown,
            doubt: None,
            loads,
            workgroups,
            waves: workgroups.zip(waves_in_workgroup).map(|(groups, waves)| groups * waves),
            resident_waves: while_running("limit.resident_waves"),
            allowed_waves: ["limit.waves_by_registers", "limit.waves_by_lds"].map(avg),
            wait_share: avg("limit.wait_share"),
            conflicts: avg("lds.conflicts_per_access")
                .or(avg("lds.utilization").filter(|&busy| busy == 0.0)),
            overhead,
            lacks,
        };
        diagnosis.bound = diagnosis.decide(point, machine);
        diagnosis.doubt = match diagnosis.bound {
            _ if matches!(
                of_dispatches,
                Some(Doubt::UnlikeLaunches(_) | Doubt::UnlikeOthers(_))
            ) =>
            {
                of_dispatches
            }
            // Neither of these rests on what was counted.
            Bound::Unknown | Bound::SmallGrid => None,
            _ if let Some(share) = above_peak(named, point, overhead) => {
                Some(Doubt::AbovePeak(share))
            }
            _ if overhead > Some(MOSTLY_OVERHEAD) => Some(Doubt::Brief),
            _ => of_dispatches,
        };
        diagnosis
    }

    /// How busy one resource was.
    pub fn share(&self, resource: Resource) -> Option<f64> {
        Some(self.loads.iter().find(|load| load.resource == resource)?.share)
    }

    fn decide(&self, point: &Point, machine: &Machine) -> Bound {
        let lds = Resource::Bandwidth(Level::Lds);
        let has_conflicts =
            self.conflicts >= Some(MANY_CONFLICTS) && self.share(lds) >= Some(BUSY_LDS);
        let is_below =
            |count: Option<f64>, limit: Option<f64>| count.zip(limit).is_some_and(|(a, b)| a < b);
        let (cus, slots) = (machine.value("cus"), machine.value("waves_per_cu"));
        let simds = cus.zip(machine.value("simds_per_cu")).map(|(cus, simds)| cus * simds);
        let few = slots.map(|slots| FEW_WAVES * slots);
        let allowed = self.allowed_waves.into_iter().flatten().reduce(f64::min);
        let is_specified = point.levels[0].roof.is_some_and(|roof| !roof.is_measured);
        let is_saturated = |load: &&Load| match load.resource {
            Resource::Bandwidth(Level::Hbm) if is_specified => {
                load.share >= SATURATED_BY_SPECIFICATION
            }
            _ => load.share >= SATURATED,
        };
        match self.loads.first().filter(is_saturated).map(|load| load.resource) {
            Some(resource) if resource == lds && has_conflicts => Bound::LdsConflicts,
            Some(Resource::Bandwidth(_)) => Bound::Bandwidth,
            Some(_) => Bound::Compute,
            None if is_below(self.workgroups, cus) || is_below(self.waves, simds) => {
                Bound::SmallGrid
            }
            None if !self.lacks.is_empty() || self.loads.is_empty() => Bound::Unknown,
            None if has_conflicts => Bound::LdsConflicts,
            None if is_below(self.resident_waves, few) && is_below(allowed, few) => {
                Bound::Occupancy
            }
            // All its waves are in the GPU at once, and still they are few.
            None if is_below(self.waves, few.zip(cus).map(|(few, cus)| few * cus)) => {
                Bound::SmallGrid
            }
            None if self.wait_share >= Some(MUCH_WAITING) => Bound::Latency,
            None => Bound::Unclear,
        }
    }
}
