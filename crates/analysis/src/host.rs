//! Reading the processes that ran together on one host, and so shared its clock and its GPUs.
//!
//! GPU work is read in batches, in order of time. Each batch settles some idle gaps, and the
//! regions, samples, waits and calls that can fall within those are read next.

use std::collections::BTreeMap;
use std::sync::Mutex;

use latchprof_run::tables::{PythonSample, Sample, Wait};
use latchprof_run::{Chunk, Error, EventKind, Name, Names, Part, Table, row};
use latchprof_symbols::{Library, is_collective, is_fortran_mpi};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::Filter;
use crate::busy::{Launcher, NO_LAUNCH, Span, Timeline, WorkKind};
use crate::first_calls::FirstCalls;
use crate::gaps::{CallMeter, Gaps, Seen, TimeInCalls};
use crate::idle::Account;
use crate::innermost::{Innermost, Interval, Pass};
use crate::long_gaps::GapSieve;
use crate::per_name::PerName;
use crate::processes::Load;
use crate::resources::{Launch, ResourceTally};
use crate::shares::Watch;
use crate::steps::without_step_number;
use crate::tables::Tables;
use crate::timed::Tally;

/// A chunk of a recording holds up to a million rows.
const CHUNKS_PER_BATCH: usize = 16;
/// Gaps are explained a window at a time, with this many chunks of each process's regions in memory.
const REGION_CHUNKS_PER_WINDOW: usize = 2;
/// Few enough to stay in the processor's cache.
const CALLS_PER_BLOCK: usize = 4096;

row! {
    struct Work {
        name: Name,
        start_ns: i64,
        duration_ns: i64,
        gpu: Option<i64>,
        thread: Option<i64>,
        correlation_id: Option<i64>,
        dispatch_id: Option<i64>,
        bytes: Option<i64>,
        vgprs: Option<i64>,
        sgprs: Option<i64>,
        lds_bytes: Option<i64>,
        scratch_bytes: Option<i64>,
    }
}

row! {
    struct ThreadCall {
        name: Name,
        start_ns: i64,
        duration_ns: i64,
        thread: Option<i64>,
        correlation_id: Option<i64>,
        nested_ns: Option<i64>,
    }
}

pub struct HostGpu {
    pub timeline: Timeline,
    pub accounts: FxHashMap<Launcher, Account>,
    pub sieve: GapSieve,
}

/// How the GPUs of some processes were used.
pub struct HostUse {
    pub gpus: BTreeMap<i64, HostGpu>,
    /// The names of the regions and system calls in the GPUs' accounts.
    pub names: Names,
}

struct Piece<'a> {
    chunk: Chunk<'a>,
    table: Table,
    part: usize,
    earliest_ns: i64,
    /// Known once it has been read.
    latest_ns: Option<i64>,
    /// For calls that have been read, their highest correlation id.
    highest_id: i64,
}

impl Piece<'_> {
    fn is_needed(&self, from_ns: i64, horizon_ns: i64) -> bool {
        self.earliest_ns <= horizon_ns
            && self.latest_ns.is_none_or(|latest_ns| latest_ns >= from_ns)
    }
}

fn pieces<'a>(parts: &'a [Part], tables: &[Table], time_column: &'static str) -> Vec<Piece<'a>> {
    let mut pieces = Vec::new();
    for (part, source) in parts.iter().enumerate() {
        for &table in tables {
            let piece = |chunk: Chunk<'a>| Piece {
                earliest_ns: chunk.lower_bound(time_column),
                chunk,
                table,
                part,
                latest_ns: None,
                highest_id: i64::MIN,
            };
            pieces.extend(source.chunks(table).into_iter().map(piece));
        }
    }
    pieces.sort_by_key(|piece| piece.earliest_ns);
    pieces
}

/// Which account some gaps are for.
#[derive(Clone, Copy)]
struct Purpose {
    gpu: i64,
    /// The start of one long gap, which is measured a second time by itself.
    long_gap_ns: Option<i64>,
}

/// Per thread, its gaps on each GPU.
type Batch = FxHashMap<Launcher, Vec<(Purpose, Gaps)>>;

struct Reader<'a> {
    filter: &'a Filter,
    tables: Mutex<&'a mut Tables>,
    loads: Mutex<&'a mut [Load]>,
    gpus: BTreeMap<i64, HostGpu>,
    names: Names,
    first_calls: FirstCalls,
}

/// Adds `parts` to `tables` and each to its place in `loads`.
pub fn read(
    parts: &[Part],
    watch: Watch,
    filter: &Filter,
    tables: &mut Tables,
    loads: &mut [Load],
) -> Result<HostUse, Error> {
    let work = pieces(parts, &Vec::from_iter(EventKind::gpu_work_tables()), "start_ns");
    let mut calls = pieces(parts, &[Table::ApiCalls], "start_ns");
    let mut samples = pieces(parts, &[Table::Samples, Table::PythonSamples], "time_ns");
    let [mut regions, mut waits] = [Table::Regions, Table::Waits].map(|table| {
        if work.is_empty() { Vec::new() } else { pieces(parts, &[table], "start_ns") }
    });
    let mut reader = Reader {
        filter,
        tables: Mutex::new(tables),
        loads: Mutex::new(loads),
        gpus: BTreeMap::new(),
        names: Names::default(),
        first_calls: FirstCalls::of(parts)?,
    };
    let mut unread = &work[..];
    loop {
        let batch;
        (batch, unread) = unread.split_at(unread.len().min(CHUNKS_PER_BATCH));
        reader.read_work(batch, watch.start_ns)?;

        let horizon_ns = unread.first().map_or(i64::MAX, |next| next.earliest_ns);
        let (mut gaps, mut from_ns) = reader.settle(horizon_ns, watch, unread.is_empty());
        loop {
            let begun = regions.partition_point(|piece| piece.earliest_ns <= from_ns);
            let beyond = regions.get(begun + REGION_CHUNKS_PER_WINDOW * parts.len());
            let until_ns = beyond.map_or(horizon_ns, |piece| piece.earliest_ns.min(horizon_ns));
            let later = (until_ns < horizon_ns).then(|| split_off(&mut gaps, until_ns));
            if !gaps.is_empty() {
                reader.read_regions(&mut regions, (from_ns, until_ns), &mut gaps)?;
                samples
                    .iter_mut()
                    .filter(|piece| piece.is_needed(from_ns, until_ns))
                    .try_for_each(|piece| read_samples(piece, &mut gaps))?;
                waits
                    .iter_mut()
                    .filter(|piece| piece.is_needed(from_ns, until_ns))
                    .try_for_each(|piece| read_waits(piece, &mut gaps, &mut reader.names))?;
            }
            reader.read_calls(&mut calls, (from_ns, until_ns), gaps)?;
            let Some(later) = later else { break };
            (gaps, from_ns) = (later, until_ns);
        }
        if unread.is_empty() {
            return Ok(HostUse { gpus: reader.gpus, names: reader.names });
        }
    }
}

/// Takes out of `batch` all from `time_ns` on.
fn split_off(batch: &mut Batch, time_ns: i64) -> Batch {
    let later = |gpus: &mut Vec<(Purpose, Gaps)>| {
        gpus.iter_mut().map(|(purpose, gaps)| (*purpose, gaps.split_off(time_ns))).collect()
    };
    batch.iter_mut().map(|(&launcher, gpus)| (launcher, later(gpus))).collect()
}

fn read_samples(piece: &mut Piece, batch: &mut Batch) -> Result<(), Error> {
    let latest_ns = piece.latest_ns.insert(i64::MIN);
    let mut offer = |time_ns: i64, thread, seen| {
        *latest_ns = time_ns.max(*latest_ns);
        for (_, gaps) in
            batch.get_mut(&Launcher::new(piece.part, Some(thread))).into_iter().flatten()
        {
            gaps.offer_sample(time_ns, seen);
        }
    };
    let names = &mut Names::default();
    if piece.table == Table::Samples {
        return piece.chunk.scan(names, |row: Sample, _| {
            offer(row.time_ns, row.thread, Seen::Sample { stack_id: row.stack_id })
        });
    }
    piece.chunk.scan(names, |row: PythonSample, _| {
        let (ns, is_running) = (row.duration_ns.max(0) as u64, row.is_running != 0);
        offer(row.time_ns, row.thread, Seen::Python { stack_id: row.stack_id, ns, is_running });
    })
}

fn read_waits(piece: &mut Piece, batch: &mut Batch, names: &mut Names) -> Result<(), Error> {
    let latest_ns = piece.latest_ns.insert(i64::MIN);
    piece.chunk.scan(names, |wait: Wait, _| {
        *latest_ns = wait.start_ns.saturating_add(wait.duration_ns).max(*latest_ns);
        let launcher = Launcher::new(piece.part, Some(wait.thread));
        batch.get_mut(&launcher).into_iter().flatten().for_each(|(_, gaps)| gaps.offer_wait(&wait));
    })
}

/// What one piece's calls came to.
struct ScannedCalls {
    names: Names,
    tally: Tally,
    latest_ns: i64,
    highest_id: i64,
    /// For each thread, the idle time in its calls on each of its GPUs.
    idle_times: Vec<(Launcher, Vec<TimeInCalls>)>,
    /// If not, those times need larger blocks.
    in_order: bool,
}

impl ScannedCalls {
    fn mpi_ns(&self) -> u64 {
        let is_mpi = |call: &str| Library::of_call(call) == Some(Library::Mpi);
        let (_, ns) = self.tally.sum_of(&self.names, is_mpi);
        // MPICH's Fortran calls make the C ones, which would count twice.
        ns.saturating_sub(self.tally.nested_in(&self.names, is_fortran_mpi))
    }
}

fn scan_calls(piece: &Piece, batch: &Batch, block_calls: usize) -> Result<ScannedCalls, Error> {
    let (mut names, mut tally) = (Names::default(), Tally::default());
    let (mut latest_ns, mut highest_id) = (i64::MIN, i64::MIN);
    let mut meters: Vec<_> = batch
        .iter()
        .filter(|(launcher, _)| launcher.part as usize == piece.part && launcher.thread != 0)
        .map(|(&launcher, gpus)| {
            (launcher, CallMeter::new(gpus.iter().map(|(_, gaps)| gaps), block_calls))
        })
        .collect();
    meters.sort_by_key(|(launcher, _)| launcher.thread);
    // A thread's calls come in long runs.
    let (mut last_thread, mut place) = (None, None);
    piece.chunk.scan(&mut names, |call: ThreadCall, _| {
        let ThreadCall { name, start_ns, duration_ns, thread, correlation_id, nested_ns } = call;
        let end_ns = start_ns.saturating_add(duration_ns);
        latest_ns = latest_ns.max(end_ns);
        highest_id = highest_id.max(correlation_id.unwrap_or(i64::MIN));
        tally.add(name, duration_ns, None);
        nested_ns.into_iter().for_each(|nested_ns| tally.add_nested(name, nested_ns));
        if thread != last_thread {
            let wanted = Launcher::new(piece.part, thread).thread;
            place = meters.binary_search_by_key(&wanted, |(launcher, _)| launcher.thread).ok();
            last_thread = thread;
        }
        if let Some(place) = place {
            meters[place].1.add(Interval { start_ns, end_ns, name }, correlation_id);
        }
    })?;
    let idle_times =
        meters.iter_mut().map(|(launcher, meter)| (*launcher, meter.finish())).collect();
    let in_order = meters.iter().all(|(_, meter)| meter.in_order);
    Ok(ScannedCalls { names, tally, latest_ns, highest_id, idle_times, in_order })
}

impl Reader<'_> {
    fn read_work(&mut self, batch: &[Piece], start_ns: Option<i64>) -> Result<(), Error> {
        let read = |piece: &Piece| {
            let (mut names, mut tally) = (Names::default(), Tally::default());
            let mut spans = FxHashMap::<i64, [Vec<Span>; 3]>::default();
            let (mut kinds, mut resources) = (PerName::default(), ResourceTally::default());
            let is_kernel = piece.table == Table::Kernels;
            piece.chunk.scan(&mut names, |work: Work, names| {
                if !self.filter.keeps_gpu(work.gpu) {
                    return;
                }
                if !is_kernel || self.filter.keeps_dispatch(work.dispatch_id) {
                    tally.add(work.name, work.duration_ns, work.bytes);
                    let Work { name, gpu, vgprs, sgprs, lds_bytes, scratch_bytes, .. } = work;
                    resources.add(&Launch { name, gpu, vgprs, sgprs, lds_bytes, scratch_bytes });
                }
                let Some(gpu) = work.gpu else { return };
                let kind = kinds.get(work.name, names, |name| WorkKind::of(piece.table, name));
                spans.entry(gpu).or_default()[kind as usize].push(Span {
                    start_ns: work.start_ns,
                    end_ns: work.start_ns.saturating_add(work.duration_ns.max(0)),
                    launcher: Launcher::new(piece.part, work.thread),
                    launch: work.correlation_id.unwrap_or(NO_LAUNCH),
                });
            })?;
            if is_kernel {
                let (kernels, ns) = tally.sum_of(&names, |_| true);
                let (_, collective_ns) = tally.sum_of(&names, is_collective);
                let load = &mut self.loads.lock().expect("nothing panics with it")[piece.part];
                load.kernels += kernels;
                load.kernel_ns = load.kernel_ns.saturating_add(ns);
                load.collective_ns = load.collective_ns.saturating_add(collective_ns);
            }
            let mut tables = self.tables.lock().expect("nothing panics with it");
            let kind = EventKind::of(piece.table).expect("work is a kind of event");
            tables.events[kind].absorb(&tally, &names);
            tables.resources.absorb(&resources, &names);
            Ok(spans)
        };
        for (id, lists) in
            batch.par_iter().map(read).collect::<Result<Vec<_>, Error>>()?.into_iter().flatten()
        {
            let new = || HostGpu {
                timeline: Timeline::starting_at(start_ns),
                accounts: FxHashMap::default(),
                sieve: GapSieve::default(),
            };
            let timeline = &mut self.gpus.entry(id).or_insert_with(new).timeline;
            WorkKind::ALL
                .into_iter()
                .zip(lists)
                .for_each(|(kind, spans)| timeline.add(kind, spans));
        }
        Ok(())
    }

    /// The gaps before `horizon_ns`, or at the last up to the end of the watch, and when the first began.
    fn settle(&mut self, horizon_ns: i64, watch: Watch, is_last: bool) -> (Batch, i64) {
        let (mut batch, mut from_ns) = (Batch::default(), i64::MAX);
        for (&id, gpu) in &mut self.gpus {
            let mut idle = FxHashMap::<Launcher, Gaps>::default();
            let mut add = |span: Span| {
                from_ns = from_ns.min(span.start_ns);
                idle.entry(span.launcher).or_default().add(span);
            };
            let HostGpu { timeline, sieve, .. } = gpu;
            let earlier_gaps = sieve.lengths.count();
            timeline.settle(horizon_ns, |span| {
                add(span);
                let is_lead = Some(span.start_ns) == watch.start_ns;
                if !is_lead || watch.starts_in_gap {
                    sieve.offer(span, is_lead);
                }
            });
            if let Some(tail) = watch.end_ns.filter(|_| is_last).and_then(|ns| timeline.end_at(ns))
            {
                add(tail);
                if watch.ends_in_gap {
                    sieve.offer(tail, true);
                }
            }
            for (launcher, gaps) in idle {
                let purpose = Purpose { gpu: id, long_gap_ns: None };
                batch.entry(launcher).or_default().push((purpose, gaps));
            }
            for span in sieve.longest_after(earlier_gaps) {
                let (purpose, mut gaps) =
                    (Purpose { gpu: id, long_gap_ns: Some(span.start_ns) }, Gaps::default());
                gaps.add(span);
                batch.entry(span.launcher).or_default().push((purpose, gaps));
            }
        }
        (batch, from_ns)
    }

    fn read_regions(
        &mut self,
        pieces: &mut [Piece],
        (from_ns, until_ns): (i64, i64),
        batch: &mut Batch,
    ) -> Result<(), Error> {
        let mut threads = FxHashMap::<Launcher, Vec<Interval>>::default();
        for piece in pieces.iter_mut().filter(|piece| piece.is_needed(from_ns, until_ns)) {
            let latest_ns = piece.latest_ns.insert(i64::MIN);
            let mut shown = PerName::default();
            piece.chunk.scan(&mut Names::default(), |pass: Pass, names| {
                if !pass.has_times() {
                    return;
                }
                let region = pass.interval();
                *latest_ns = region.end_ns.max(*latest_ns);
                let launcher = Launcher::new(piece.part, pass.thread);
                let is_in_window = from_ns < region.end_ns && region.start_ns < until_ns;
                if is_in_window && launcher.thread != 0 && batch.contains_key(&launcher) {
                    let intern = |name: &str| self.names.intern(without_step_number(name));
                    let name = shown.get(region.name, names, intern);
                    threads.entry(launcher).or_default().push(Interval { name, ..region });
                }
            })?;
        }
        for (launcher, mut regions) in threads {
            regions.sort_by_key(Interval::order);
            let (mut innermost, mut stretches) = (Innermost::default(), Vec::new());
            for region in regions {
                innermost.enter(region, |stretch| stretches.push(stretch));
            }
            innermost.advance(i64::MAX, |stretch| stretches.push(stretch));
            for (_, gaps) in batch.get_mut(&launcher).into_iter().flatten() {
                gaps.split_by_region(&stretches);
            }
        }
        Ok(())
    }

    fn read_calls(
        &mut self,
        pieces: &mut [Piece],
        (from_ns, until_ns): (i64, i64),
        mut batch: Batch,
    ) -> Result<(), Error> {
        // Work can wait in a queue for long, so its launch may be in calls from before the window.
        let mut lowest_ids = FxHashMap::<usize, i64>::default();
        for (launcher, gpus) in &mut batch {
            let lowest_id = lowest_ids.entry(launcher.part as usize).or_insert(NO_LAUNCH);
            let first_id = self.first_calls.id_of(*launcher);
            for (_, gaps) in gpus {
                *lowest_id = gaps.prepare(first_id).min(*lowest_id);
            }
        }
        let is_needed = |piece: &&mut Piece| {
            let may_launch = lowest_ids.get(&piece.part).is_some_and(|&id| id <= piece.highest_id);
            may_launch || piece.is_needed(from_ns, until_ns)
        };
        let read = |piece: &mut Piece| {
            let mut calls = scan_calls(piece, &batch, CALLS_PER_BLOCK)?;
            if !calls.in_order {
                calls = scan_calls(piece, &batch, usize::MAX)?;
            }
            piece.highest_id = calls.highest_id;
            if piece.latest_ns.replace(calls.latest_ns).is_none() {
                let mut tables = self.tables.lock().expect("nothing panics with it");
                tables.events[EventKind::ApiCall].absorb(&calls.tally, &calls.names);
                let load = &mut self.loads.lock().expect("nothing panics with it")[piece.part];
                load.mpi_call_ns = load.mpi_call_ns.saturating_add(calls.mpi_ns());
            }
            Ok((calls.names, calls.idle_times))
        };
        let needed: Vec<_> = pieces.iter_mut().filter(is_needed).collect();
        for (names, threads) in
            needed.into_par_iter().map(read).collect::<Result<Vec<_>, Error>>()?
        {
            for (launcher, times) in threads {
                for ((purpose, gaps), mut time) in batch[&launcher].iter().zip(times) {
                    gaps.settle(&mut time);
                    self.account(*purpose, launcher).add_calls(time, &names);
                }
            }
        }
        for (launcher, gpus) in batch {
            gpus.iter().for_each(|(purpose, gaps)| self.account(*purpose, launcher).add_gaps(gaps));
        }
        Ok(())
    }

    fn account(&mut self, purpose: Purpose, launcher: Launcher) -> &mut Account {
        let gpu = self.gpus.get_mut(&purpose.gpu).expect("its gaps came from it");
        let mut longest = gpu.sieve.longest.iter_mut();
        match longest.find(|gap| Some(gap.span.start_ns) == purpose.long_gap_ns) {
            Some(gap) => &mut gap.account,
            None => gpu.accounts.entry(launcher).or_default(),
        }
    }
}
