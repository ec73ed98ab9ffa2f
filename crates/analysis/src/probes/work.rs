//! A roofline from probes' counts, and what probes cost. `docs/kernel-probes.md` gives the method.
//!
//! The counts are of the launches that had probes, and the times of those that had none. Waves tie the
//! two together: the probes count them, and each launch's grid gives its own.

use std::collections::BTreeMap;

use latchprof_metrics::Better;
use latchprof_run::tables::{
    AlternatingKernel, Kernel, KernelWork, ProbeTurn, Probed, UntimedKernel,
};
use latchprof_run::{Error, Name, Names, Part, Table};
use latchprof_symbols::demangle;
use serde::{Deserialize, Serialize};

use crate::{Filter, ProbeFigure};

/// Two sets of launches are taken to do the same work if their sizes differ by no more than this.
const TOLERANCE: f64 = 0.1;

/// Nor if their [unevenness](Launches::unevenness) differs by more than this factor.
const MOST_UNEVEN: f64 = 1.15;

/// Why a kernel's counts cannot be put beside its times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unpaired {
    /// No launch began in a turn with probes, or none in a turn without.
    TooFewLaunches,
    /// The launches in the two kinds of turn differ in size.
    OtherSizes,
    /// Some launches took far longer than others, and were not shared evenly between the two kinds of turn.
    OtherWork,
    /// The probes did not count the waves of the launches in their turns, or a grid is not known.
    OtherWaves,
}

/// Some launches of one kernel.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Launches {
    /// How many there are.
    pub count: u64,
    /// The time that they took together.
    pub total_ns: f64,
    waves: f64,
    /// The sum of the logarithms of their times.
    log_ns: f64,
}

impl Launches {
    /// Their mean time over the geometric mean. Probes slow all launches alike, and so leave this as it is.
    fn unevenness(&self) -> f64 {
        self.total_ns / self.count as f64 / (self.log_ns / self.count as f64).exp()
    }

    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.total_ns += other.total_ns;
        self.waves += other.waves;
        self.log_ns += other.log_ns;
    }
}

/// What a kernel's probes counted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counted {
    /// The waves.
    pub waves: f64,
    /// The operations by their precision, like `f32`, or `matrix f16` for matrix instructions.
    pub operations: BTreeMap<String, f64>,
    /// The bytes that vector instructions requested of memory.
    pub vector_bytes: f64,
    /// The bytes that scalar instructions did.
    pub scalar_bytes: f64,
    /// The bytes that were requested of LDS.
    pub lds_bytes: f64,
    /// Whether some accesses to memory have no known size.
    has_unsized: bool,
}

impl Counted {
    fn add(&mut self, quantity: &str, precision: &str, amount: f64) {
        let sum = match quantity {
            KernelWork::WAVES => &mut self.waves,
            KernelWork::VECTOR_BYTES => &mut self.vector_bytes,
            KernelWork::SCALAR_BYTES => &mut self.scalar_bytes,
            KernelWork::LDS_BYTES => &mut self.lds_bytes,
            KernelWork::PLAIN => self.operations.entry(precision.into()).or_default(),
            KernelWork::MATRIX => self.operations.entry(format!("matrix {precision}")).or_default(),
            _ => return self.has_unsized |= quantity == KernelWork::UNSIZED,
        };
        *sum += amount;
    }

    fn merge(&mut self, other: Self) {
        for (precision, amount) in other.operations {
            self.add(KernelWork::PLAIN, &precision, amount);
        }
        self.add(KernelWork::WAVES, "", other.waves);
        self.add(KernelWork::VECTOR_BYTES, "", other.vector_bytes);
        self.add(KernelWork::SCALAR_BYTES, "", other.scalar_bytes);
        self.add(KernelWork::LDS_BYTES, "", other.lds_bytes);
        self.has_unsized |= other.has_unsized;
    }

    /// The operations of all precisions.
    pub fn flops(&self) -> f64 {
        self.operations.values().fold(0.0, |sum, more| sum + more)
    }

    /// The bytes that were requested of memory, unless some are not known.
    pub fn bytes(&self) -> Option<f64> {
        (!self.has_unsized).then_some(self.vector_bytes + self.scalar_bytes)
    }

    /// The operations for each of those bytes.
    pub fn intensity(&self) -> Option<f64> {
        self.bytes().filter(|&bytes| bytes > 0.0).map(|bytes| self.flops() / bytes)
    }
}

/// One kernel's launches in one process, by the kind of turn that they began in.
#[derive(Default)]
struct Turns {
    wave_size: Option<i64>,
    /// Before this it had its probes in every turn.
    joined_ns: Option<i64>,
    probed: Launches,
    unprobed: Launches,
    /// The waves of the launches that were in no turn, or have no time.
    unsure_waves: f64,
    lacks_grid: bool,
}

impl Turns {
    fn check(&self, counted: &Counted) -> Result<(), Unpaired> {
        let (Self { probed, unprobed, .. }, waves) = (self, counted.waves);
        let size = |launches: &Launches| launches.waves / launches.count as f64;
        // An attach counts launches that were queued before it, and so are in no table.
        let most = probed.waves + self.unsure_waves + TOLERANCE * unprobed.waves;
        if probed.count == 0 || unprobed.count == 0 {
            Err(Unpaired::TooFewLaunches)
        } else if self.lacks_grid
            || waves > 0.0 && !((1.0 - TOLERANCE) * probed.waves..=most).contains(&waves)
        {
            Err(Unpaired::OtherWaves)
        } else if (size(probed) / size(unprobed) - 1.0).abs() > TOLERANCE {
            Err(Unpaired::OtherSizes)
        } else if (probed.unevenness() / unprobed.unevenness()).ln().abs() > MOST_UNEVEN.ln() {
            Err(Unpaired::OtherWork)
        } else {
            Ok(())
        }
    }
}

/// The waves of a launch with these `[grid, workgroup]` sizes along each axis.
fn waves_of(axes: [[Option<i64>; 2]; 3], wave_size: Option<i64>) -> Option<f64> {
    // Each size of workgroup so far, and how many have it. The last along an axis may be smaller.
    let mut workgroups = vec![(1.0, 1.0)];
    for [grid, size] in axes {
        let (grid, size) = (grid.filter(|&it| it > 0)?, size.filter(|&it| it > 0)?);
        let along = [(size, grid / size), (grid % size, 1)].map(|(a, b)| (a as f64, b as f64));
        let extend = |&(items, count): &(f64, f64)| along.map(|(a, b)| (items * a, count * b));
        workgroups = workgroups.iter().flat_map(extend).collect();
    }
    let wave_size = wave_size.filter(|&lanes| lanes > 0)? as f64;
    Some(workgroups.iter().map(|(items, count)| (items / wave_size).ceil() * count).sum())
}

/// One kernel, over the processes of a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorkOfKernel {
    /// What its probes counted. It has no waves unless a roofline was asked for.
    pub counted: Counted,
    /// Its launches with probes, in the processes where they can be put beside those without.
    pub probed: Launches,
    /// Its launches without probes, in the same processes.
    pub unprobed: Launches,
    /// Why the launches of some process are left out.
    pub unpaired: Option<Unpaired>,
    /// What the unprobed launches did, going by their waves, and how long those with counts took.
    flops: f64,
    bytes: f64,
    counted_ns: f64,
    /// How many launches its counts are of, going by their waves.
    counted_launches: f64,
}

impl WorkOfKernel {
    fn of(counted: Counted, turns: &Turns) -> Self {
        let counted_launches = counted.waves / turns.probed.waves * turns.probed.count as f64;
        let known = Self {
            counted_launches: if counted_launches.is_finite() { counted_launches } else { 0.0 },
            ..Self::default()
        };
        if let Err(why) = turns.check(&counted) {
            return Self { counted, unpaired: Some(why), ..known };
        }
        let mut work = Self { probed: turns.probed, unprobed: turns.unprobed, ..known };
        if counted.waves > 0.0 {
            let scale = turns.unprobed.waves / counted.waves;
            work.flops = scale * counted.flops();
            work.bytes = scale * counted.bytes().unwrap_or(0.0);
            work.counted_ns = turns.unprobed.total_ns;
        }
        Self { counted, ..work }
    }

    fn merge(&mut self, other: Self) {
        self.counted.merge(other.counted);
        self.probed.add(other.probed);
        self.unprobed.add(other.unprobed);
        self.unpaired = self.unpaired.or(other.unpaired);
        self.flops += other.flops;
        self.bytes += other.bytes;
        self.counted_ns += other.counted_ns;
        self.counted_launches += other.counted_launches;
    }

    /// Its operations in a second, while it runs without probes.
    pub fn flops_per_second(&self) -> Option<f64> {
        (self.counted_ns > 0.0).then(|| 1e9 * self.flops / self.counted_ns)
    }

    /// The bytes that it requests of memory in a second, while it runs without probes.
    pub fn bytes_per_second(&self) -> Option<f64> {
        self.counted.bytes()?;
        (self.counted_ns > 0.0).then(|| 1e9 * self.bytes / self.counted_ns)
    }

    /// The kernel's figures that can be compared between runs.
    pub fn figures(&self) -> Vec<ProbeFigure> {
        let counted = &self.counted;
        let in_launch =
            |amount: Option<f64>| Some(amount? / self.counted_launches).filter(|it| it.is_finite());
        let giga = |rate: Option<f64>| rate.map(|rate| rate / 1e9);
        let (lower, higher) = (Better::Lower, Better::Higher);
        let all = [
            ("probe.flops", "FLOPs", "per launch", lower, in_launch(Some(counted.flops()))),
            ("probe.bytes", "Requested bytes", "per launch", lower, in_launch(counted.bytes())),
            ("probe.intensity", "FLOPs for each requested byte", "", higher, counted.intensity()),
            (
                "probe.gflops",
                "Rate without probes",
                "GFLOP/s",
                higher,
                giga(self.flops_per_second()),
            ),
        ];
        let figure = |(id, name, unit, better, value): (_, _, _, _, Option<f64>)| {
            Some(ProbeFigure {
                id,
                name,
                unit,
                better,
                value: value?,
                is_exact: id != "probe.gflops",
            })
        };
        all.into_iter().filter_map(figure).collect()
    }

    /// The time of its launches with probes over that of those without, for the same number of waves.
    pub fn cost(&self) -> Option<f64> {
        let [with, without] = [self.probed, self.unprobed].map(|it| it.total_ns / it.waves);
        Some(with / without).filter(|ratio| ratio.is_finite())
    }
}

/// The kernels that were counted for a roofline, or ran with and without probes, by their demangled names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProbedWork(pub BTreeMap<String, WorkOfKernel>);

/// The launches of each probed kernel of `part`, by its demangled name.
fn launches_by_turn(part: &Part) -> Result<BTreeMap<String, Turns>, Error> {
    let (mut turns, names) = (Vec::new(), &mut Names::default());
    part.scan(Table::ProbeTurns, names, |turn: ProbeTurn, _| turns.push(turn))?;
    turns.sort_by_key(|turn| turn.from_ns);
    let mut probed = BTreeMap::<_, Turns>::new();
    part.scan(Table::Probed, names, |row: Probed, names| {
        if row.reason.is_none() && row.wave_size.is_some() {
            let own = probed.entry(demangle(&names[row.name]).into_owned()).or_default();
            own.lacks_grid |= own.wave_size.is_some_and(|other| Some(other) != row.wave_size);
            own.wave_size = row.wave_size;
        }
    })?;
    part.scan(Table::AlternatingKernels, names, |row: AlternatingKernel, names| {
        if let Some(own) = probed.get_mut(&*demangle(&names[row.name])) {
            own.joined_ns = own.joined_ns.or(Some(row.from_ns));
        }
    })?;
    let mut demangled = BTreeMap::new();
    let mut add = |row: UntimedKernel, times: Option<(i64, i64)>, names: &Names| {
        let symbol: Name = row.symbol.unwrap_or(row.name);
        let name = demangled.entry(symbol.index());
        let name: &String = name.or_insert_with(|| demangle(&names[symbol]).into_owned());
        let Some(own) = probed.get_mut(name) else { return };
        let axes = [
            [row.grid_x, row.workgroup_x],
            [row.grid_y, row.workgroup_y],
            [row.grid_z, row.workgroup_z],
        ];
        let (start_ns, duration_ns) = times.unwrap_or((i64::MIN, 0));
        let earlier = &turns[..turns.partition_point(|turn| turn.from_ns <= start_ns)];
        let turn = earlier.last().filter(|turn| start_ns < turn.to_ns);
        let waves = waves_of(axes, own.wave_size);
        own.lacks_grid |= waves.is_none() && turn.is_some();
        let total_ns = duration_ns as f64;
        let launch = Launches {
            count: 1,
            total_ns,
            waves: waves.unwrap_or(0.0),
            log_ns: total_ns.max(1.0).ln(),
        };
        let has_joined = own.joined_ns.is_some_and(|joined_ns| joined_ns <= start_ns);
        match turn.map(|turn| turn.is_probed != 0 || !has_joined) {
            Some(true) => own.probed.add(launch),
            Some(false) => own.unprobed.add(launch),
            None => own.unsure_waves += launch.waves,
        }
    };
    part.scan(Table::Kernels, names, |row: Kernel, names| {
        let times = (row.start_ns, row.duration_ns);
        add(UntimedKernel::of(row, None), Some(times), names)
    })?;
    part.scan(Table::UntimedKernels, names, |row: UntimedKernel, names| add(row, None, names))?;
    Ok(probed)
}

impl ProbedWork {
    pub(crate) fn add(&mut self, part: &Part, filter: &Filter) -> Result<(), Error> {
        if !part.has(Table::ProbeTurns) && !part.has(Table::Work) {
            return Ok(());
        }
        let mut counted = BTreeMap::<_, Counted>::new();
        part.scan(Table::Work, &mut Names::default(), |row: KernelWork, names| {
            let own = counted.entry(demangle(&names[row.name]).into_owned()).or_default();
            let precision = row.precision.map_or("", |precision| &names[precision]);
            own.add(&names[row.quantity], precision, row.amount.max(0.0));
        })?;
        for (name, turns) in launches_by_turn(part)? {
            let counted = counted.remove(&name).unwrap_or_default();
            let has_run = counted.waves > 0.0 || turns.probed.count + turns.unprobed.count > 0;
            if has_run && filter.keeps_kernel(&name) {
                self.0.entry(name).or_default().merge(WorkOfKernel::of(counted, &turns));
            }
        }
        Ok(())
    }

    pub(crate) fn merge(&mut self, other: Self) {
        for (name, kernel) in other.0 {
            self.0.entry(name).or_default().merge(kernel);
        }
    }

    /// The kernels, with those that ran longest without probes first, and then those that did most.
    pub fn in_order(&self) -> Vec<(&String, &WorkOfKernel)> {
        let mut all = Vec::from_iter(&self.0);
        let weight = |it: &WorkOfKernel| (it.unprobed.total_ns as u64, it.counted.flops() as u128);
        all.sort_by_key(|(_, kernel)| std::cmp::Reverse(weight(kernel)));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_last_workgroup_has_fewer_waves() {
        let line = |grid, size| [[grid, size], [1, 1], [1, 1]].map(|axis| axis.map(Some));
        assert_eq!(waves_of(line(1024, 256), Some(64)), Some(16.0));
        assert_eq!(waves_of(line(300, 100), Some(32)), Some(12.0));
        assert_eq!(waves_of(line(257, 256), Some(64)), Some(5.0));
    }

    #[test]
    fn counts_are_put_beside_times_only_if_the_launches_are_alike() {
        let launches =
            |count: u64, waves| Launches { count, total_ns: count as f64, waves, log_ns: 0.0 };
        let check = |waves, unprobed| {
            let turns = Turns { probed: launches(10, 40.0), unprobed, ..Turns::default() };
            turns.check(&Counted { waves, ..Counted::default() })
        };
        assert_eq!(check(40.0, launches(20, 80.0)), Ok(()));
        assert_eq!(check(40.0, launches(0, 0.0)), Err(Unpaired::TooFewLaunches));
        assert_eq!(check(40.0, launches(20, 160.0)), Err(Unpaired::OtherSizes));
        assert_eq!(check(120.0, launches(20, 80.0)), Err(Unpaired::OtherWaves));
        let one_is_long =
            Launches { total_ns: 19.0 + 100.0, log_ns: 100_f64.ln(), ..launches(20, 80.0) };
        assert_eq!(check(40.0, one_is_long), Err(Unpaired::OtherWork));
    }
}
