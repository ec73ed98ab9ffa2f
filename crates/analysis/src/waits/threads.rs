//! How each thread of one process spent its wall time.

use std::collections::BTreeMap;

use latchprof_run::tables::{PythonSample, Sample, Wait};
use latchprof_run::{Error, Name, Names, Part, Table};
use latchprof_symbols::{WAITING_FOR_CORE, WaitReason};
use rustc_hash::FxHashMap;

use super::place::{CodePlace, WaitPlace};
use crate::CallTree;

/// A row of `waits` without its thread and times: its call, native stack and Python stack.
pub type WaitKey = (Name, Option<i64>, Option<i64>);

/// Consecutive samples in one call that spins.
#[derive(Clone, Copy)]
struct Spin {
    /// The place in [`Spins::places`].
    place: usize,
    first_ns: i64,
    last_ns: i64,
    samples: u64,
    /// The time between those samples in which the thread had no core.
    ready_ns: u64,
}

/// Where a thread was last seen.
#[derive(Clone, Copy)]
pub enum Last {
    Running { stack_id: i64 },
    Blocked(WaitKey),
}

/// One thread's rows, summed by stack.
#[derive(Default)]
pub struct ThreadRows {
    /// When it was first and last seen.
    pub span_ns: Option<(i64, i64)>,
    pub blocked_ns: FxHashMap<WaitKey, u64>,
    /// How many distinct waits were seen.
    pub waits: u64,
    /// The samples in which it did not spin, by stack.
    pub samples: FxHashMap<i64, u64>,
    /// The others and their time with no core, by their place in [`Spins::places`] and Python stack.
    spinning: FxHashMap<(usize, Option<i64>), (u64, u64)>,
    /// In a process that spins, the middle and the length of each stretch with no core that is later
    /// than the samples so far, the latest first.
    ready: Vec<(i64, u64)>,
    /// When it was read while it ran Python, and its stack then.
    pub python: Vec<(i64, i64)>,
    pub last: Option<(i64, Last)>,
    spin: Option<Spin>,
}

/// The distinct places at which a process spins.
#[derive(Default)]
pub struct Spins {
    pub places: Vec<WaitPlace>,
    numbers: BTreeMap<WaitPlace, usize>,
    by_stack: FxHashMap<i64, Option<usize>>,
}

impl Spins {
    fn of(&mut self, stack_id: i64, tree: &CallTree) -> Option<usize> {
        *self.by_stack.entry(stack_id).or_insert_with(|| {
            let place = tree.spinning_place(stack_id)?;
            let add = |place: &WaitPlace| {
                self.places.push(place.clone());
                self.places.len() - 1
            };
            Some(*self.numbers.entry(place).or_insert_with_key(add))
        })
    }
}

/// The threads of one process.
#[derive(Default)]
pub struct ProcessRows {
    pub threads: BTreeMap<i64, ThreadRows>,
    pub spins: Spins,
    /// The names of the system calls.
    pub calls: Names,
}

impl ThreadRows {
    fn see(&mut self, start_ns: i64, end_ns: i64, last: Option<Last>) {
        let (first_ns, last_ns) = self.span_ns.unwrap_or((start_ns, end_ns));
        self.span_ns = Some((first_ns.min(start_ns), last_ns.max(end_ns)));
        if let Some(last) = last.filter(|_| self.last.is_none_or(|(ns, _)| ns <= end_ns)) {
            self.last = Some((end_ns, last));
        }
    }

    /// A reading of Python's stack between two samples in the call tells which line made it.
    fn end_spin(&mut self) {
        let Some(spin) = self.spin.take() else { return };
        let from = self.python.partition_point(|&(time_ns, _)| time_ns < spin.first_ns);
        let reading = self.python.get(from).filter(|&&(time_ns, _)| time_ns <= spin.last_ns);
        let key = (spin.place, reading.map(|&(_, stack_id)| stack_id));
        let (samples, ready_ns) = self.spinning.entry(key).or_default();
        (*samples, *ready_ns) = (*samples + spin.samples, ready_ns.saturating_add(spin.ready_ns));
    }

    /// Takes the time with no core up to `time_ns`.
    fn take_ready_ns(&mut self, time_ns: i64) -> u64 {
        let earlier = self.ready.partition_point(|&(middle_ns, _)| middle_ns > time_ns);
        self.ready.drain(earlier..).map(|(_, ns)| ns).fold(0, u64::saturating_add)
    }

    fn add_sample(&mut self, Sample { time_ns, stack_id, .. }: Sample, place: Option<usize>) {
        let is_first = self.spin.is_none() && self.samples.is_empty() && self.spinning.is_empty();
        let goes_on = self.spin.map(|spin| spin.place) == place;
        let ready_ns = self.take_ready_ns(time_ns);
        if !goes_on {
            self.end_spin();
        }
        let Some(place) = place else { return *self.samples.entry(stack_id).or_default() += 1 };
        let new = Spin { place, first_ns: time_ns, last_ns: time_ns, samples: 0, ready_ns: 0 };
        let spin = self.spin.get_or_insert(new);
        (spin.last_ns, spin.samples) = (time_ns, spin.samples + 1);
        // A thread that spins gives its core away, and would only spin with more of it.
        if goes_on || is_first {
            spin.ready_ns = spin.ready_ns.saturating_add(ready_ns);
        }
    }

    fn finish(&mut self) {
        let ready_ns = self.take_ready_ns(i64::MAX);
        self.spin
            .iter_mut()
            .for_each(|spin| spin.ready_ns = spin.ready_ns.saturating_add(ready_ns));
        self.end_spin();
    }

    /// The processor time in which it did not spin, by the program's own function.
    pub fn running(&self, tree: &CallTree, period_ns: u64) -> BTreeMap<CodePlace, u64> {
        let total_ns = self.samples.values().sum::<u64>().saturating_mul(period_ns);
        let mut readings = FxHashMap::<i64, u64>::default();
        self.python.iter().for_each(|&(_, stack_id)| *readings.entry(stack_id).or_default() += 1);
        let stacks = if readings.is_empty() { &self.samples } else { &readings };
        let (all, mut functions) = (stacks.values().sum::<u64>(), BTreeMap::new());
        for (&stack_id, &count) in stacks {
            if let Some((code, _)) = tree.own_code(stack_id) {
                let ns = (total_ns as f64 * count as f64 / all as f64) as u64;
                *functions.entry(CodePlace { source: None, ..code }).or_default() += ns;
            }
        }
        functions
    }
}

impl ProcessRows {
    pub fn read(part: &Part, tree: &CallTree) -> Result<Self, Error> {
        let Self { mut threads, mut spins, mut calls } = Self::default();
        let has_spinner = tree.has_spinner();
        part.scan(Table::Waits, &mut calls, |row: Wait, names| {
            let thread = threads.entry(row.thread).or_default();
            let key = (row.call, row.stack_id, row.python_stack_id);
            let is_blocked = &names[row.call] != WAITING_FOR_CORE;
            let end_ns = row.start_ns.saturating_add(row.duration_ns);
            thread.see(row.start_ns, end_ns, is_blocked.then_some(Last::Blocked(key)));
            if !is_blocked && has_spinner {
                thread.ready.push((row.start_ns.midpoint(end_ns), row.duration_ns.max(0) as u64));
            }
            thread.waits += u64::from(is_blocked && row.continues == 0);
            let sum = thread.blocked_ns.entry(key).or_default();
            *sum = sum.saturating_add(row.duration_ns.max(0) as u64);
        })?;
        part.scan(Table::PythonSamples, &mut Names::default(), |row: PythonSample, _| {
            if row.is_on_cpu.unwrap_or(row.is_running) != 0 {
                threads.entry(row.thread).or_default().python.push((row.time_ns, row.stack_id));
            }
        })?;
        for thread in threads.values_mut() {
            thread.python.sort_unstable();
            thread.ready.sort_unstable_by(|a, b| b.cmp(a));
        }
        let period_ns = part.info.sample_period_ns.unwrap_or(0);
        part.scan(Table::Samples, &mut Names::default(), |row: Sample, _| {
            let Sample { time_ns, stack_id, .. } = row;
            let thread = threads.entry(row.thread).or_default();
            thread.see(
                time_ns.saturating_sub(period_ns),
                time_ns,
                Some(Last::Running { stack_id }),
            );
            thread.add_sample(row, spins.of(stack_id, tree));
        })?;
        threads.values_mut().for_each(ThreadRows::finish);
        Ok(Self { threads, spins, calls })
    }

    pub fn place(&self, (call, native, python): WaitKey, tree: &CallTree) -> WaitPlace {
        tree.wait_place(&self.calls[call], native, python)
    }

    /// The time that `thread` waited at each place, whether it slept or spun.
    pub fn waits(
        &self,
        thread: &ThreadRows,
        tree: &CallTree,
        period_ns: u64,
    ) -> BTreeMap<WaitPlace, u64> {
        let blocked = thread.blocked_ns.iter().map(|(&key, &ns)| (self.place(key, tree), ns));
        let spinning = thread.spinning.iter().map(|(&(place, python), &(samples, ready_ns))| {
            let mut place = self.spins.places[place].clone();
            if let Some((code, _)) = python.and_then(|stack_id| tree.own_code(stack_id)) {
                place.code = code;
            }
            (place, samples.saturating_mul(period_ns).saturating_add(ready_ns))
        });
        let mut waits = BTreeMap::<_, u64>::new();
        for (place, ns) in blocked.chain(spinning) {
            let sum = waits.entry(place).or_default();
            *sum = sum.saturating_add(ns);
        }
        let spun_ns = thread.spinning.values().map(|&(_, ns)| ns).fold(0, u64::saturating_add);
        let no_core = waits.iter_mut().filter(|(place, _)| place.reason == WaitReason::Core);
        no_core.for_each(|(_, ns)| *ns = ns.saturating_sub(spun_ns));
        waits
    }
}

/// Whether a thread did next to nothing in its `life_ns`, and so tells little about the job.
pub fn is_idle(
    thread: &ThreadRows,
    waits: &BTreeMap<WaitPlace, u64>,
    life_ns: u64,
    period_ns: u64,
) -> bool {
    const BUSY_SHARE: u64 = 100;
    const NS_PER_WAKEUP: u64 = 500_000_000;
    const FEW_WAKEUPS: u64 = 3;
    let samples = thread
        .samples
        .values()
        .chain(thread.spinning.values().map(|(samples, _)| samples))
        .sum::<u64>();
    let is_busy = samples > 1 && samples.saturating_mul(period_ns) > life_ns / BUSY_SHARE;
    // A thread that fetches data may need no processor to speak of, but it wakes all the time.
    let is_own = |place: &WaitPlace| place.code.is_own && place.code.source.is_some();
    let is_lively =
        thread.waits > FEW_WAKEUPS + life_ns / NS_PER_WAKEUP && waits.keys().any(is_own);
    !is_busy && !is_lively
}
