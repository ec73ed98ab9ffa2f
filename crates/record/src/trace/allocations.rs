//! Turning what a process does with GPU memory into rows.

use std::path::PathBuf;

use latchprof_run::tables::{Allocation, MemoryOperation};
use latchprof_run::{Name, PartWriter};
use latchprof_wire::{CallSite, GpuId, MemoryEvent, MemoryOperation as Sent};
use rustc_hash::FxHashMap;

use super::callers::Unnamed;
use super::gpu::Context;
use super::rows::{Rows, valid_span};

/// A limit on what a target, which is not trusted, can make the recorder hold.
const MAX_CALLERS: usize = 100_000;

/// The allocations of one program of one process.
#[derive(Default)]
pub struct Allocations {
    callers: FxHashMap<[CallSite; 2], i64>,
    /// Callers that have an id, and have yet to be sent for their names.
    pub unnamed: Vec<Unnamed>,
}

fn stored(operation: Sent) -> Option<MemoryOperation> {
    Some(match operation {
        Sent::Allocate => MemoryOperation::Allocate,
        Sent::Free => MemoryOperation::Free,
        Sent::HostAllocate => MemoryOperation::HostAllocate,
        Sent::HostFree => MemoryOperation::HostFree,
        Sent::Create => MemoryOperation::VmemAllocate,
        Sent::Retain => MemoryOperation::VmemRetain,
        Sent::Release => MemoryOperation::VmemFree,
        Sent::Map => MemoryOperation::VmemMap,
        Sent::Unmap => MemoryOperation::VmemUnmap,
        Sent::Reset => MemoryOperation::Reset,
        Sent::Unrecorded => return None,
    })
}

impl Allocations {
    fn caller_id(
        &mut self,
        sites: [CallSite; 2],
        names: &FxHashMap<u64, Name>,
        rows: &Rows,
        writer: &PartWriter,
    ) -> Option<i64> {
        if let Some(&known) = self.callers.get(&sites) {
            return Some(known);
        }
        let with_path = |site: CallSite| {
            Some((site, PathBuf::from(&*writer.text(*names.get(&site.path_key)?))))
        };
        let located: Vec<_> = sites.into_iter().map_while(with_path).collect();
        if located.is_empty() || self.callers.len() >= MAX_CALLERS {
            return None;
        }
        let caller_id = rows.stored_id(self.callers.len() as u64 + 1);
        self.callers.insert(sites, caller_id);
        self.unnamed.push(Unnamed { caller_id, sites: located });
        Some(caller_id)
    }

    /// Takes one event from the ring of `thread`, and returns `None` if it makes no sense.
    pub fn add(
        &mut self,
        event: MemoryEvent,
        (context, thread): (Context, Option<i64>),
        rows: &mut Rows,
        writer: &mut PartWriter,
    ) -> Option<()> {
        let Some(operation) = stored(event.operation) else {
            writer.info.has_unrecorded_allocations = true;
            return Some(());
        };
        let span = valid_span(event.begin_ns, event.end_ns)?;
        if span.start < rows.start_ns {
            return Some(());
        }
        if let Some(GpuId::KfdNode(_)) = event.gpu {
            rows.devices.learn_nodes(context.process);
        }
        let unless_zero = |word: u64| (word != 0).then_some(word as i64);
        // A runtime that numbers its calls hands them over on another thread than made them.
        let is_from_runtime = event.correlation.runtime_id().is_some();
        let call = unless_zero(event.correlation.0).filter(|_| !is_from_runtime);
        let row = Allocation {
            name: writer.name(operation.name()),
            start_ns: span.start,
            duration_ns: span.end - span.start,
            gpu: event.gpu.map(|gpu| rows.devices.number(gpu, &mut writer.info.gpus)),
            thread: thread.filter(|_| !is_from_runtime),
            correlation_id: call.map(|id| rows.stored_id(id as u64)),
            bytes: unless_zero(event.bytes),
            address: unless_zero(event.address),
            handle: unless_zero(event.handle),
            caller_id: self.caller_id(event.callers, context.names, rows, writer),
        };
        writer.push(row);
        rows.tally.kept += 1;
        Some(())
    }
}
