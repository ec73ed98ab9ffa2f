//! Following one process's allocations in order, to tell how each changes what it holds.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use latchprof_run::tables::{Allocation, MemoryOperation};
use latchprof_run::{Error, Names, Part, Table};
use rustc_hash::FxHashMap;

/// A piece of GPU memory that the process has taken or given back.
#[derive(Clone, Copy)]
pub struct MemoryChange {
    /// When that was.
    pub time_ns: i64,
    /// Whether it was taken.
    pub is_taken: bool,
    /// The piece.
    pub block: Block,
}

/// What one allocation gave.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Block {
    /// The GPU that has it, if that is known.
    pub gpu: Option<i64>,
    /// Its size.
    pub bytes: u64,
    /// Who allocated it.
    pub caller_id: Option<i64>,
    is_on_host: bool,
}

/// What is needed of a row, in the order in which rows take effect. An address can be given out
/// again before its free has returned, so a free counts from its start and the rest from their end.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    time_ns: i64,
    /// Its place in the table.
    number: u64,
    operation: MemoryOperation,
    address: Option<u64>,
    handle: Option<u64>,
    block: Block,
}

struct Ledger<F> {
    by_address: BTreeMap<u64, Block>,
    /// Each with the number of its references and mappings.
    by_handle: FxHashMap<u64, (Block, u64)>,
    /// The handle that is mapped at each address.
    mappings: BTreeMap<u64, u64>,
    unmatched_frees: u64,
    each: F,
}

impl<F: FnMut(MemoryChange)> Ledger<F> {
    fn change(&mut self, time_ns: i64, is_taken: bool, block: Block) {
        if !block.is_on_host {
            (self.each)(MemoryChange { time_ns, is_taken, block });
        }
    }

    /// Whatever lies where a new block is has been freed, in a way that was not seen.
    fn allocate(&mut self, time_ns: i64, address: u64, block: Block) {
        let end = address.saturating_add(block.bytes.max(1));
        while let Some((&start, &old)) = self.by_address.range(..end).next_back()
            && start.saturating_add(old.bytes.max(1)) > address
        {
            self.by_address.remove(&start);
            self.change(time_ns, false, old);
        }
        self.by_address.insert(address, block);
        self.change(time_ns, true, block);
    }

    /// Takes one reference or mapping from `handle`, and returns whether it was known.
    fn release(&mut self, time_ns: i64, handle: u64) -> bool {
        let Some((block, uses)) = self.by_handle.get_mut(&handle) else { return false };
        *uses -= 1;
        if let (block, 0) = (*block, *uses) {
            self.by_handle.remove(&handle);
            self.change(time_ns, false, block);
        }
        true
    }

    fn unmap(&mut self, time_ns: i64, address: u64, bytes: u64) {
        let range = address..address.saturating_add(bytes);
        for (_, handle) in Vec::from_iter(self.mappings.extract_if(range, |_, _| true)) {
            self.release(time_ns, handle);
        }
    }

    fn reset(&mut self, time_ns: i64, gpu: Option<i64>) {
        let gone = self.by_address.extract_if(.., |_, block| block.gpu == gpu && !block.is_on_host);
        for (_, block) in Vec::from_iter(gone) {
            self.change(time_ns, false, block);
        }
    }

    fn take(&mut self, Entry { time_ns, operation, address, handle, block, .. }: Entry) {
        use MemoryOperation::*;
        match (operation, address) {
            (Reset, _) => self.reset(time_ns, block.gpu),
            (_, None) => {}
            (Allocate | HostAllocate, Some(address)) => self.allocate(time_ns, address, block),
            (Free | HostFree, Some(address)) => match self.by_address.remove(&address) {
                Some(block) => self.change(time_ns, false, block),
                None => self.unmatched_frees += u64::from(operation == Free),
            },
            (VmemAllocate, Some(handle)) => {
                if let Some((old, _)) = self.by_handle.insert(handle, (block, 1)) {
                    self.mappings.retain(|_, mapped| *mapped != handle);
                    self.change(time_ns, false, old);
                }
                self.change(time_ns, true, block);
            }
            (VmemRetain, Some(handle)) => {
                _ = self.by_handle.get_mut(&handle).map(|(_, uses)| *uses += 1)
            }
            (VmemFree, Some(handle)) => {
                self.unmatched_frees += u64::from(!self.release(time_ns, handle))
            }
            (VmemMap, Some(address)) => {
                if let Some(handle) = handle.filter(|_| !self.mappings.contains_key(&address))
                    && let Some((_, uses)) = self.by_handle.get_mut(&handle)
                {
                    *uses += 1;
                    self.mappings.insert(address, handle);
                }
            }
            (VmemUnmap, Some(address)) => self.unmap(time_ns, address, block.bytes),
        }
    }
}

fn entry(part: &Part, number: u64, row: Allocation, names: &Names) -> Option<Entry> {
    use MemoryOperation::*;
    let operation = MemoryOperation::named(&names[row.name])?;
    let is_giving = matches!(operation, Free | HostFree | VmemFree | VmemUnmap | Reset);
    // rocprofv3 tells the host's memory only by an agent that is not a GPU.
    let is_gpu = |id| part.info.gpus.iter().any(|gpu| gpu.id == id);
    let is_on_host = operation == HostAllocate || row.gpu.is_some_and(|id| !is_gpu(id));
    let bytes = row.bytes.unwrap_or(0).max(0) as u64;
    Some(Entry {
        time_ns: row.start_ns.saturating_add(if is_giving { 0 } else { row.duration_ns.max(0) }),
        number,
        operation,
        address: row.address.map(i64::cast_unsigned).filter(|&address| address != 0),
        handle: row.handle.map(i64::cast_unsigned),
        block: Block { gpu: row.gpu, bytes, caller_id: row.caller_id, is_on_host },
    })
}

/// Gives `each` every change to the GPU memory that `part` holds, in order of time. Returns the
/// number of frees of memory whose allocation is not in the run, which change nothing.
///
/// Memory belongs to a process, so a narrowed part has that of all threads. What was held when its
/// window began is taken at that moment.
pub fn memory_changes(part: &Part, mut each: impl FnMut(MemoryChange)) -> Result<u64, Error> {
    let (info, whole) = (&part.info, part.whole());
    let from_ns = if whole.info.start_ns < info.start_ns { info.start_ns } else { i64::MIN };
    let to_ns = if info.end_ns < whole.info.end_ns { info.end_ns } else { i64::MAX };
    let mut held_before = BTreeMap::<Block, usize>::new();
    let take_all = |held: &mut BTreeMap<Block, usize>, each: &mut dyn FnMut(MemoryChange)| {
        for (block, count) in std::mem::take(held) {
            (0..count).for_each(|_| each(MemoryChange { time_ns: from_ns, is_taken: true, block }));
        }
    };
    let unmatched_frees = all_changes(whole, |change| {
        if change.time_ns < from_ns {
            let count = held_before.entry(change.block).or_default();
            *count = if change.is_taken { *count + 1 } else { count.saturating_sub(1) };
        } else if change.time_ns < to_ns {
            take_all(&mut held_before, &mut each);
            each(change);
        }
    })?;
    take_all(&mut held_before, &mut each);
    Ok(unmatched_frees)
}

fn all_changes(part: &Part, each: impl FnMut(MemoryChange)) -> Result<u64, Error> {
    let (by_address, by_handle, mappings) = Default::default();
    let mut ledger = Ledger { by_address, by_handle, mappings, unmatched_frees: 0, each };
    let chunks = part.chunks(Table::Allocations);
    let mut chunks =
        Vec::from_iter(chunks.iter().map(|chunk| (chunk.lower_bound("start_ns"), chunk)));
    chunks.sort_by_key(|&(earliest_ns, _)| earliest_ns);
    let (mut waiting, mut names, mut number) = (BinaryHeap::new(), Names::default(), 0);
    for (place, (_, chunk)) in chunks.iter().enumerate() {
        chunk.scan(&mut names, |row: Allocation, names| {
            number += 1;
            waiting.extend(entry(part, number, row, names).map(Reverse));
        })?;
        let next_ns = chunks.get(place + 1).map(|&(earliest_ns, _)| earliest_ns);
        while waiting
            .peek()
            .is_some_and(|Reverse(first)| next_ns.is_none_or(|ns| first.time_ns < ns))
            && let Some(Reverse(first)) = waiting.pop()
        {
            ledger.take(first);
        }
    }
    Ok(ledger.unmatched_frees)
}
