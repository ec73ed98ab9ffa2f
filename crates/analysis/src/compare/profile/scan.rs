//! Sorting a table's rows by name and size.

use std::collections::BTreeMap;

use latchprof_run::{Cell, Chunk, Error, Name, Names, Part, Table, row};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::busy::length;
use crate::compare::entry::{Entry, Size};
use crate::compare::kind::Kind;
use crate::per_name::slot;
use crate::{Durations, Filter};

row! {
    struct Launch {
        name: Name,
        duration_ns: i64,
        gpu: Option<i64>,
        dispatch_id: Option<i64>,
        grid_x: Option<i64>,
        grid_y: Option<i64>,
        grid_z: Option<i64>,
        workgroup_x: Option<i64>,
        workgroup_y: Option<i64>,
        workgroup_z: Option<i64>,
    }
}

row! {
    struct Call {
        name: Name,
        duration_ns: i64,
        nested_ns: Option<i64>,
    }
}

row! {
    struct Start {
        start_ns: Option<i64>,
    }
}

row! {
    struct Transfer {
        name: Name,
        duration_ns: i64,
        bytes: Option<i64>,
    }
}

impl Launch {
    fn size(&self) -> Size {
        let product = |x: Option<i64>, y: Option<i64>, z: Option<i64>| {
            Some(
                x.filter(|&x| x > 0)?.saturating_mul(y.unwrap_or(1)).saturating_mul(z.unwrap_or(1)),
            )
        };
        [
            product(self.grid_x, self.grid_y, self.grid_z),
            product(self.workgroup_x, self.workgroup_y, self.workgroup_z),
        ]
    }
}

/// Rows wait until there are this many for each size.
const ROWS_PER_SIZE: usize = 32;

/// Durations by name and size. Adding each row to one of thousands of lists would miss the cache
/// every time, so rows wait, and are then added a size at a time.
#[derive(Default)]
struct BySize {
    /// For each name, its sizes' places in `groups`. The keys are narrow, to stay in the cache.
    places: Vec<FxHashMap<(i64, i64), usize>>,
    groups: Vec<(Name, Size, Durations)>,
    waiting: Vec<(usize, u64)>,
    sorted: Vec<u64>,
}

impl BySize {
    #[inline]
    fn add(&mut self, name: Name, size: Size, ns: i64) {
        let (places, key) = (slot(&mut self.places, name), (size[0].to_cell(), size[1].to_cell()));
        let place = places.get(&key).copied().unwrap_or_else(|| {
            places.insert(key, self.groups.len());
            self.groups.push((name, size, Durations::default()));
            self.groups.len() - 1
        });
        self.waiting.push((place, ns.max(0) as u64));
        if self.waiting.len() >= ROWS_PER_SIZE * self.groups.len() {
            self.settle();
        }
    }

    /// A counting sort.
    fn settle(&mut self) {
        let mut next = vec![0; self.groups.len()];
        self.waiting.iter().for_each(|&(place, _)| next[place] += 1);
        next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        self.sorted.resize(self.waiting.len(), 0);
        for (place, ns) in self.waiting.drain(..) {
            self.sorted[next[place]] = ns;
            next[place] += 1;
        }
        let mut start = 0;
        for ((.., durations), end) in self.groups.iter_mut().zip(next) {
            durations.add_all(&self.sorted[start..end]);
            start = end;
        }
    }
}

/// What some chunks have of one name.
#[derive(Default)]
pub struct Scanned {
    pub entry: Entry,
    /// A kernel's time on each GPU.
    pub ns_by_gpu: Vec<(Option<i64>, f64)>,
}

impl Scanned {
    #[inline]
    fn add_gpu_time(&mut self, gpu: Option<i64>, ns: f64) {
        match self.ns_by_gpu.iter_mut().find(|(known, _)| *known == gpu) {
            Some((_, sum)) => *sum += ns,
            None => self.ns_by_gpu.push((gpu, ns)),
        }
    }
}

/// A program may launch at thousands of sizes, nearly all of them in every chunk. So each thread
/// keeps one tally over all its chunks, and there is little to merge. Each starts from `names`.
pub fn scan(
    kind: Kind,
    chunks: &[Chunk],
    filter: &Filter,
    names: &Names,
) -> Result<Vec<(String, Scanned)>, Error> {
    let share = chunks.len().div_ceil(rayon::current_num_threads()).max(1);
    let shares: Vec<_> = chunks
        .par_chunks(share)
        .map(|chunks| scan_in_turn(kind, chunks, filter, names.clone()))
        .collect();
    let mut pieces = BTreeMap::<String, Vec<Scanned>>::new();
    for share in shares {
        let (names, all) = share?;
        for (name, piece) in names.texts().zip(all).filter(|(_, piece)| piece.entry.calls() > 0) {
            pieces.entry(name.into()).or_insert_with(|| Vec::with_capacity(1)).push(piece);
        }
    }
    let join = |(name, pieces): (String, Vec<Scanned>)| {
        let mut whole = Scanned::default();
        for piece in pieces {
            whole.entry.absorb(piece.entry);
            piece.ns_by_gpu.into_iter().for_each(|(gpu, ns)| whole.add_gpu_time(gpu, ns));
        }
        (name, whole)
    };
    Ok(pieces.into_par_iter().map(join).collect())
}

/// The results are in the order of the names.
fn scan_in_turn(
    kind: Kind,
    chunks: &[Chunk],
    filter: &Filter,
    mut names: Names,
) -> Result<(Names, Vec<Scanned>), Error> {
    let mut all = Vec::<Scanned>::new();
    let (mut sized, mut calls) = (BySize::default(), Vec::<Durations>::new());
    for chunk in chunks {
        match kind {
            Kind::Kernel => chunk.scan(&mut names, |row: Launch, _| {
                if filter.keeps_gpu(row.gpu) && filter.keeps_dispatch(row.dispatch_id) {
                    sized.add(row.name, row.size(), row.duration_ns);
                    slot(&mut all, row.name).add_gpu_time(row.gpu, row.duration_ns.max(0) as f64);
                }
            }),
            Kind::ApiCall => chunk.scan(&mut names, |row: Call, _| {
                slot(&mut calls, row.name).add(row.duration_ns.max(0) as u64);
                if let Some(nested_ns) = row.nested_ns {
                    slot(&mut all, row.name).entry.nested_ns += nested_ns.max(0) as f64;
                }
            }),
            _ => chunk.scan(&mut names, |row: Transfer, _| {
                sized.add(row.name, [row.bytes, None], row.duration_ns)
            }),
        }?;
    }
    sized.settle();
    all.resize_with(names.count(), Scanned::default);
    sized.groups.sort_unstable_by_key(|&(name, size, _)| (name, size));
    for (name, size, durations) in sized.groups {
        all[name.index()].entry.add_size(size, durations);
    }
    for (scanned, durations) in all.iter_mut().zip(calls) {
        scanned.entry.add_size([None, None], durations);
    }
    Ok((names, all))
}

/// The time from the start of a table's first row to that of its last.
pub fn span_of_starts(part: &Part, table: Table) -> Result<u64, Error> {
    let (mut first_ns, mut last_ns) = (i64::MAX, i64::MIN);
    part.scan(table, &mut Names::default(), |row: Start, _| {
        first_ns = first_ns.min(row.start_ns.unwrap_or(i64::MAX));
        last_ns = last_ns.max(row.start_ns.unwrap_or(i64::MIN));
    })?;
    Ok(length(first_ns, last_ns))
}
