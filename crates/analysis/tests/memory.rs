//! The GPU memory that a process held, from rows whose answer is known by construction.

use latchprof_analysis::{Filter, MemoryUse, summarize};
use latchprof_run::tables::Allocation;
use latchprof_run::tables::MemoryOperation::{self, *};
use latchprof_run::{Gpu, MemoryPart, PartInfo, PartWriter, Run, Selection};

/// An operation, its start and its duration, its address and its size.
type Row = (MemoryOperation, [i64; 2], i64, i64);

const HANDLE: i64 = 0x77;

fn memory_of(rows: impl IntoIterator<Item = Row>) -> MemoryUse {
    memory_in(rows, Selection::default())
}

fn memory_in(rows: impl IntoIterator<Item = Row>, selection: Selection) -> MemoryUse {
    let end_ns = selection.to_ns.map_or(0, |ns| 2 * ns);
    let info =
        PartInfo { gpus: vec![Gpu::default()], end_ns, complete: true, ..Default::default() };
    let mut part = MemoryPart::from(PartWriter::new(info));
    for (operation, [start_ns, duration_ns], address, bytes) in rows {
        let name = part.writer.name(operation.name());
        let (gpu, address, bytes, handle) = (Some(0), Some(address), Some(bytes), Some(HANDLE));
        part.push(Allocation {
            name,
            start_ns,
            duration_ns,
            gpu,
            address,
            bytes,
            handle,
            ..Default::default()
        });
    }
    let run = Run::in_memory([part]).narrowed(&selection).unwrap();
    summarize(&run, &Filter::default()).unwrap().memory.remove(0)
}

fn amounts(memory: &MemoryUse) -> Vec<u64> {
    memory.steps.iter().map(|&(_, bytes)| bytes).collect()
}

#[test]
fn a_window_begins_with_what_was_held_then_and_has_its_own_peak() {
    let rows = [
        (Allocate, [0, 1], 64, 8),
        (Allocate, [2, 1], 1024, 500),
        (Free, [5, 1], 1024, 0),
        (Allocate, [20, 1], 128, 4),
        (Free, [30, 1], 64, 0),
        (Allocate, [70, 1], 1024, 900),
    ];
    let window = Selection { from_ns: Some(10), to_ns: Some(50), ..Default::default() };
    let memory = memory_in(rows, window);
    assert_eq!(memory.steps, [(0, 8), (11, 12), (20, 4)]);
    assert_eq!((memory.total.peak_bytes, memory.is_from_start), (12, true));
}

#[test]
fn an_address_may_be_given_out_again_before_its_free_has_returned() {
    // The second allocation begins before the free and ends within it, and is stored first.
    let memory = memory_of([
        (Allocate, [10, 20], 64, 5),
        (Allocate, [0, 1], 64, 8),
        (Free, [20, 30], 64, 0),
    ]);
    assert_eq!(memory.steps, [(1, 8), (20, 0), (30, 5)]);
    assert_eq!(memory.unmatched_frees, 0);
}

#[test]
fn a_free_that_was_lost_shows_when_its_memory_is_used_again() {
    let memory = memory_of([
        (Allocate, [0, 0], 64, 8),
        (Allocate, [1, 0], 72, 8),
        (Allocate, [2, 0], 60, 10),
    ]);
    assert_eq!(amounts(&memory), [8, 16, 8, 18]);
}

#[test]
fn virtual_memory_lasts_until_its_last_reference_and_mapping_are_gone() {
    let operations = [
        (VmemAllocate, HANDLE, 16),
        (VmemMap, 4096, 16),
        (VmemMap, 8192, 16),
        (VmemRetain, HANDLE, 0),
        (VmemFree, HANDLE, 0),
        (VmemUnmap, 4096, 8192),
        (VmemFree, HANDLE, 0),
    ];
    let rows = operations
        .into_iter()
        .zip(0..)
        .map(|((operation, address, bytes), ns)| (operation, [ns, 0], address, bytes));
    assert_eq!(memory_of(rows).steps, [(0, 16), (6, 0)]);
}

#[test]
fn a_long_curve_is_thinned_but_keeps_its_peak_and_its_end() {
    let pair = |turn: i64| {
        let bytes = if turn == 123_456 { 1000 } else { 10 };
        [(Allocate, [2 * turn + 1, 0], 4096, bytes), (Free, [2 * turn + 2, 0], 4096, 0)]
    };
    let memory =
        memory_of([(Allocate, [0, 0], 8, 1)].into_iter().chain((0..200_000).flat_map(pair)));
    assert_eq!((memory.total.peak_bytes, memory.peak_ns), (1001, 246_913));
    assert!(memory.steps.len() <= 400 && memory.steps.contains(&(246_913, 1001)));
    assert_eq!(memory.steps.last(), Some(&(400_000, 1)));
}
