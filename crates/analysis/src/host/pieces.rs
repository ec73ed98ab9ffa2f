//! The chunks of a host's tables, and reading one of samples, waits or calls against a batch of gaps.

use latchprof_run::tables::{PythonSample, Sample, Wait};
use latchprof_run::{Chunk, Error, Name, Names, Part, Table, row};
use latchprof_symbols::{Library, is_fortran_mpi};
use rustc_hash::FxHashMap;

use crate::busy::Launcher;
use crate::gaps::{CallMeter, Gaps, Seen, TimeInCalls};
use crate::innermost::Interval;
use crate::timed::Tally;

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

pub struct Piece<'a> {
    pub chunk: Chunk<'a>,
    pub table: Table,
    pub part: usize,
    pub earliest_ns: i64,
    /// Known once it has been read.
    pub latest_ns: Option<i64>,
    /// For calls that have been read, their highest correlation id.
    pub highest_id: i64,
}

impl Piece<'_> {
    pub fn is_needed(&self, from_ns: i64, horizon_ns: i64) -> bool {
        self.earliest_ns <= horizon_ns
            && self.latest_ns.is_none_or(|latest_ns| latest_ns >= from_ns)
    }
}

pub fn pieces<'a>(
    parts: &'a [Part],
    tables: &[Table],
    time_column: &'static str,
) -> Vec<Piece<'a>> {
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
pub struct Purpose {
    pub gpu: i64,
    pub gaps: Which,
}

/// Every gap is measured once with all the others, and a few a second time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Which {
    All,
    /// The one long gap with this start.
    Long(i64),
    /// The time before the program's first work, or after its last.
    Edge,
}

/// Per thread, its gaps on each GPU.
pub type Batch = FxHashMap<Launcher, Vec<(Purpose, Gaps)>>;

/// Takes out of `batch` all from `time_ns` on.
pub fn split_off(batch: &mut Batch, time_ns: i64) -> Batch {
    let later = |gpus: &mut Vec<(Purpose, Gaps)>| {
        gpus.iter_mut().map(|(purpose, gaps)| (*purpose, gaps.split_off(time_ns))).collect()
    };
    batch.iter_mut().map(|(&launcher, gpus)| (launcher, later(gpus))).collect()
}

pub fn read_samples(piece: &mut Piece, batch: &mut Batch) -> Result<(), Error> {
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

pub fn read_waits(piece: &mut Piece, batch: &mut Batch, names: &mut Names) -> Result<(), Error> {
    let latest_ns = piece.latest_ns.insert(i64::MIN);
    piece.chunk.scan(names, |wait: Wait, _| {
        *latest_ns = wait.start_ns.saturating_add(wait.duration_ns).max(*latest_ns);
        let launcher = Launcher::new(piece.part, Some(wait.thread));
        batch.get_mut(&launcher).into_iter().flatten().for_each(|(_, gaps)| gaps.offer_wait(&wait));
    })
}

/// What one piece's calls came to.
pub struct ScannedCalls {
    pub names: Names,
    pub tally: Tally,
    pub latest_ns: i64,
    pub highest_id: i64,
    /// For each thread, the idle time in its calls on each of its GPUs.
    pub idle_times: Vec<(Launcher, Vec<TimeInCalls>)>,
    /// If not, those times need larger blocks.
    pub in_order: bool,
}

impl ScannedCalls {
    pub fn mpi_ns(&self) -> u64 {
        let is_mpi = |call: &str| Library::of_call(call) == Some(Library::Mpi);
        let (_, ns) = self.tally.sum_of(&self.names, is_mpi);
        // MPICH's Fortran calls make the C ones, which would count twice.
        ns.saturating_sub(self.tally.nested_in(&self.names, is_fortran_mpi))
    }
}

pub fn scan_calls(piece: &Piece, batch: &Batch, block_calls: usize) -> Result<ScannedCalls, Error> {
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
        if let Some(nested_ns) = nested_ns {
            tally.add_nested(name, nested_ns);
        }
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
