//! What a rank did between collectives, and on what a late rank spent more time than the others.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use latchprof_run::tables::{PythonSample, Sample};
use latchprof_run::{Error, Name, Names, Part, Table};
use latchprof_symbols::{MpiCall, demangle, is_collective};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::in_order::{self, Event};
use super::waits::{Transport, Waits};
use crate::busy::length;
use crate::call_tree::{CallTree, Spinner};
use crate::doubt::MIN_DEVIATIONS;
use crate::innermost::{Innermost, Interval, Pass};
use crate::per_name::PerName;
use crate::steps::without_step_number;

/// How many entries of each kind are kept for one collective, and for a whole process.
const KEPT_PER_COLLECTIVE: usize = 4;
const KEPT_PER_PROCESS: usize = 32;
/// A cause is named only if it explains this much of the lateness.
const MIN_EXPLAINED: f64 = 1.0 / 3.0;
/// A thread with less of a core than this is taken to be asleep, and not merely sharing it.
const MIN_SHARE_OF_CORE: f64 = 0.15;

/// A kind of thing on which a rank spends time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum CauseKind {
    /// All its kernels that do not communicate.
    Kernels,
    /// One kernel.
    Kernel,
    /// A region or operator, without the regions and calls inside it.
    Region,
    /// A traced call.
    Call,
    /// A Python function, whether it ran or waited.
    Python,
    /// A sampled function, with the standard libraries that it called.
    Function,
    /// Being asleep, blocked or without a core, outside MPI.
    OffCpu,
}

/// A kind, and a name if the kind has names.
pub type Item = (CauseKind, Option<Name>);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Amount {
    ns: u64,
    /// 0 if the time is measured and not estimated.
    samples: u32,
}

/// The largest uses of some stretch of time, by kind and then longest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Spending {
    entries: Box<[(Item, Amount)]>,
    /// No more than this many of a kind were kept.
    kept: u8,
}

impl Spending {
    pub fn rename(&mut self, mut new: impl FnMut(Name) -> Name) {
        self.entries.iter_mut().for_each(|((_, name), _)| *name = name.map(&mut new));
    }

    /// The kernel, region, call or function with most time.
    pub fn largest(&self) -> Option<Item> {
        let named = self.entries.iter().filter(|((_, name), _)| name.is_some());
        named.max_by_key(|(_, amount)| amount.ns).map(|&(item, _)| item)
    }

    /// The share of the time outside waits that was spent on a processor, if that was sampled.
    pub fn share_on_cpu(&self) -> Option<f64> {
        let sum = |wanted| -> f64 {
            let of_kind = self.entries.iter().filter(|((kind, _), _)| *kind == wanted);
            of_kind.map(|(_, amount)| amount.ns as f64).sum()
        };
        let (on_ns, off_ns) = (sum(CauseKind::Function), sum(CauseKind::OffCpu));
        (on_ns + off_ns > 0.0).then(|| on_ns / (on_ns + off_ns))
    }

    /// An item that was not kept had no more time than the least of its kind that was.
    fn at_most_ns(&self, item: Item) -> u64 {
        let of_kind = || self.entries.iter().filter(|((kind, _), _)| *kind == item.0);
        let found = of_kind().find(|(other, _)| *other == item);
        let least = of_kind().nth(usize::from(self.kept).saturating_sub(1));
        found.or(least).map_or(0, |(_, amount)| amount.ns)
    }
}

/// Something on which a late rank spent more time than the others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excess {
    /// What it is.
    pub kind: CauseKind,
    /// Its name, if its kind has names.
    pub name: Option<String>,
    /// How much more than the mean of the ranks that were not late.
    pub excess_ns: u64,
}

/// One stretch of time as a late rank and some of the others spent it.
pub struct Contrast<'a> {
    pub late: &'a Spending,
    pub others: Vec<&'a Spending>,
    /// How many stretches it stands for.
    pub weight: f64,
}

/// What explains `late_ns`: work on the GPU, or else a region or call, a function, and time
/// off the processor.
pub fn causes(contrasts: &[Contrast], late_ns: f64, names: &Names) -> Vec<Excess> {
    let mut spent = BTreeMap::<Item, (f64, u64)>::new();
    for contrast in contrasts {
        for &(item, amount) in &contrast.late.entries {
            let (ns, samples) = spent.entry(item).or_default();
            *ns += amount.ns as f64 * contrast.weight;
            *samples += u64::from(amount.samples);
        }
    }
    let by_others = |item: Item| -> f64 {
        let mean = |contrast: &Contrast| {
            let sum: f64 = contrast.others.iter().map(|other| other.at_most_ns(item) as f64).sum();
            contrast.weight * sum / contrast.others.len() as f64
        };
        contrasts.iter().map(mean).sum()
    };
    let largest = |kinds: &[CauseKind], late_ns: f64| {
        let min_ns = MIN_EXPLAINED * late_ns;
        let excess = |(&item, &(ns, samples)): (&Item, &(f64, u64))| {
            if !kinds.contains(&item.0) || ns < min_ns {
                return None;
            }
            let excess_ns = ns - by_others(item);
            let is_chance =
                samples > 0 && excess_ns < MIN_DEVIATIONS * ns / (samples as f64).sqrt();
            (excess_ns >= min_ns && !is_chance).then_some((item, excess_ns))
        };
        let ((kind, name), ns) =
            spent.iter().filter_map(excess).max_by(|a, b| a.1.total_cmp(&b.1))?;
        let name = name.map(|name| demangle(&names[name]).into_owned());
        Some(Excess { kind, name, excess_ns: ns as u64 })
    };
    // A host that waits longer for its GPU shows an effect of the lateness, and not a cause.
    if let Some(kernels) = largest(&[CauseKind::Kernels], late_ns) {
        return vec![largest(&[CauseKind::Kernel], late_ns).unwrap_or(kernels)];
    }
    let mut causes = Vec::from_iter(largest(&[CauseKind::Region, CauseKind::Call], late_ns));
    if let Some(python) = largest(&[CauseKind::Python], late_ns) {
        causes.push(python);
        return causes;
    }
    // A rank that shares its core is late by more than the processor time that it needed.
    let on_cpu = super::mean(contrasts.iter().filter_map(|contrast| contrast.late.share_on_cpu()));
    let share = if on_cpu > 0.0 { on_cpu.max(MIN_SHARE_OF_CORE) } else { 1.0 };
    causes.extend(largest(&[CauseKind::Function], share * late_ns));
    causes.extend(largest(&[CauseKind::OffCpu], late_ns));
    causes
}

/// One stretch of time, and all that was spent in it.
struct Ledger {
    start_ns: i64,
    end_ns: i64,
    amounts: FxHashMap<Item, Amount>,
}

impl Ledger {
    fn new(start_ns: i64, end_ns: i64) -> Self {
        Self { start_ns, end_ns: end_ns.max(start_ns), amounts: FxHashMap::default() }
    }

    fn add(&mut self, item: Item, ns: u64, samples: u32) {
        let amount = self.amounts.entry(item).or_default();
        amount.ns = amount.ns.saturating_add(ns);
        amount.samples = amount.samples.saturating_add(samples);
    }

    /// Puts down to [`CauseKind::OffCpu`] the part of `work_ns` that no sample stands for.
    fn add_off_cpu(&mut self, work_ns: u64, period_ns: u64) {
        let functions = self.amounts.iter().filter(|((kind, _), _)| *kind == CauseKind::Function);
        let ns = functions.fold(work_ns, |rest, (_, amount)| rest.saturating_sub(amount.ns));
        let missing_samples = u32::try_from(ns / period_ns).unwrap_or(u32::MAX);
        if missing_samples > 0 {
            self.add((CauseKind::OffCpu, None), ns, missing_samples);
        }
    }

    fn into_spending(self, kept: usize) -> Spending {
        let mut entries: Vec<_> = self.amounts.into_iter().collect();
        entries.sort_by_key(|&((kind, name), amount)| (kind, Reverse(amount.ns), name));
        let kinds = entries.chunk_by(|((a, _), _), ((b, _), _)| a == b);
        let entries = kinds.flat_map(|of_kind| of_kind.iter().take(kept)).copied().collect();
        Spending { entries, kept: kept as u8 }
    }
}

/// The ledgers of a process's window and of its kept collectives.
struct Ledgers {
    window: Ledger,
    /// In order, and not overlapping.
    collectives: Vec<Ledger>,
}

impl Ledgers {
    fn overlapping(&mut self, start_ns: i64, end_ns: i64) -> impl Iterator<Item = &mut Ledger> {
        let first = self.collectives.partition_point(|ledger| ledger.end_ns <= start_ns);
        let collectives = self.collectives[first..].iter_mut();
        let window = Some(&mut self.window)
            .filter(|window| window.start_ns < end_ns && start_ns < window.end_ns);
        collectives.take_while(move |ledger| ledger.start_ns < end_ns).chain(window)
    }

    fn add_interval(&mut self, item: Item, Interval { start_ns, end_ns, .. }: Interval) {
        for ledger in self.overlapping(start_ns, end_ns) {
            ledger.add(item, length(start_ns.max(ledger.start_ns), end_ns.min(ledger.end_ns)), 0);
        }
    }

    fn add_sample(&mut self, item: Item, time_ns: i64, ns: u64) {
        self.overlapping(time_ns, time_ns.saturating_add(1))
            .for_each(|ledger| ledger.add(item, ns, 1));
    }
}

/// Fills in the spending of `waits` and of its arrivals. On the host, that is the spending of
/// `thread`, or without one, of all threads.
pub fn fill_in(
    waits: &mut Waits,
    part: &Part,
    thread: Option<i64>,
    names: &mut Names,
) -> Result<(), Error> {
    let collectives =
        waits.arrivals.iter().map(|arrival| Ledger::new(arrival.since_ns, arrival.end_ns));
    let window = Ledger::new(waits.window_ns.0, waits.window_ns.1);
    let mut ledgers = Ledgers { window, collectives: collectives.collect() };
    let is_wanted = |other: Option<i64>| thread.is_none() || other == thread;
    add_kernels(&mut ledgers, part, names)?;
    add_regions_and_calls(&mut ledgers, part, is_wanted, names)?;
    let period_ns = part.info.sample_period_ns.filter(|&ns| ns > 0).map(|ns| ns as u64);
    if let Some(period_ns) = period_ns {
        add_samples(&mut ledgers, part, period_ns, is_wanted, names)?;
    }

    // A GPU's waits say nothing of when a thread was free to run.
    let period_ns = period_ns.filter(|_| waits.transport == Transport::Mpi);
    let finish = |mut ledger: Ledger, work_ns, kept| {
        period_ns.into_iter().for_each(|period_ns| ledger.add_off_cpu(work_ns, period_ns));
        ledger.into_spending(kept)
    };
    for (arrival, ledger) in waits.arrivals.iter_mut().zip(ledgers.collectives) {
        arrival.spending = finish(ledger, arrival.work_ns(), KEPT_PER_COLLECTIVE);
    }
    let work_ns = waits.window_length_ns().saturating_sub(waits.waited_ns);
    waits.spending = finish(ledgers.window, work_ns, KEPT_PER_PROCESS);
    Ok(())
}

fn add_kernels(ledgers: &mut Ledgers, part: &Part, names: &mut Names) -> Result<(), Error> {
    let mut communicates = PerName::default();
    part.scan(Table::Kernels, names, |kernel: Pass, names| {
        if !communicates.get(kernel.name, names, is_collective) {
            ledgers.add_interval((CauseKind::Kernels, None), kernel.interval());
            ledgers.add_interval((CauseKind::Kernel, Some(kernel.name)), kernel.interval());
        }
    })
}

fn add_regions_and_calls(
    ledgers: &mut Ledgers,
    part: &Part,
    is_wanted: impl Fn(Option<i64>) -> bool,
    names: &mut Names,
) -> Result<(), Error> {
    let mut threads = FxHashMap::<Option<i64>, Innermost>::default();
    // What each name that was read stands for. Waits in MPI stand for nothing.
    let mut items = FxHashMap::<Name, Option<Item>>::default();
    let mut add = |stretch: Interval, items: &FxHashMap<_, Option<Item>>| {
        items[&stretch.name].into_iter().for_each(|item| ledgers.add_interval(item, stretch));
    };
    let keep = |event: &Event, _: &Names| is_wanted(event.thread);
    let tables = [Table::Regions, Table::ApiCalls];
    in_order::scan(part, &tables, &mut Names::default(), keep, |event, read| {
        items.entry(event.interval.name).or_insert_with(|| {
            let name = &read[event.interval.name];
            match (event.table, MpiCall::of(name)) {
                (Table::Regions, _) => {
                    Some((CauseKind::Region, Some(names.intern(without_step_number(name)))))
                }
                (_, None | Some(MpiCall::IndependentIo)) => {
                    Some((CauseKind::Call, Some(names.intern(name))))
                }
                _ => None,
            }
        });
        threads
            .entry(event.thread)
            .or_default()
            .enter(event.interval, |stretch| add(stretch, &items));
    })?;
    for innermost in threads.values_mut() {
        innermost.advance(i64::MAX, |stretch| add(stretch, &items));
    }
    Ok(())
}

fn add_samples(
    ledgers: &mut Ledgers,
    part: &Part,
    period_ns: u64,
    is_wanted: impl Fn(Option<i64>) -> bool,
    names: &mut Names,
) -> Result<(), Error> {
    let tree = CallTree::load(part)?;
    let mut functions = FxHashMap::<i64, Option<Name>>::default();
    let mut add = |kind, thread, stack_id, time_ns, ns| {
        let function = *functions.entry(stack_id).or_insert_with(|| {
            let is_in_mpi = tree.spinner(stack_id) == Some(Spinner::Mpi);
            let entry = tree.program_stack(stack_id).next().filter(|_| !is_in_mpi)?;
            Some(names.intern(&tree.names[entry.function]))
        });
        if function.is_some() && is_wanted(Some(thread)) {
            ledgers.add_sample((kind, function), time_ns, ns);
        }
    };
    part.scan(Table::Samples, &mut Names::default(), |row: Sample, _| {
        add(CauseKind::Function, row.thread, row.stack_id, row.time_ns, period_ns);
    })?;
    part.scan(Table::PythonSamples, &mut Names::default(), |row: PythonSample, _| {
        add(
            CauseKind::Python,
            row.thread,
            row.stack_id,
            row.time_ns,
            row.duration_ns.max(0) as u64,
        );
    })
}
