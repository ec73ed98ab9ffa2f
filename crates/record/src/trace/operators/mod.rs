//! Calls of PyTorch's operators, and its labels, as regions.

mod inputs;
mod known_inputs;

use latchprof_run::PartWriter;
use latchprof_run::tables::{Caller, Region};
use latchprof_wire::{OperatorCall, OperatorEvent};
use rustc_hash::FxHashMap;

use self::known_inputs::KnownInputs;
use super::gpu::Context;
use super::rows::Rows;
use crate::clock::AgentClock;

/// A limit on what a target, which is not trusted, can make the recorder hold.
const MAX_LINES: usize = 200_000;
/// The ids of lines of Python begin here, above those of the callers of allocations.
const FIRST_CALLER_ID: u64 = 1 << 20;

/// The operators of one program of one process.
#[derive(Default)]
pub struct Operators {
    inputs: KnownInputs,
    /// The id of the `Caller` that each line's key stands for.
    caller_ids: FxHashMap<u64, i64>,
}

impl Operators {
    /// Takes one event from the ring of `thread`, and returns `None` if it makes no sense.
    #[inline]
    pub fn add(
        &mut self,
        event: OperatorEvent,
        (context, thread): (Context, Option<i64>),
        clock: &AgentClock,
        rows: &mut Rows,
        writer: &mut PartWriter,
    ) -> Option<()> {
        match event {
            OperatorEvent::Call(call) => {
                // A call that ends on another thread, as an asynchronous collective does, is not
                // around what either thread does meanwhile.
                let thread = thread.filter(|_| call.other_tid == 0);
                let region = self.region(call, context, clock, writer)?;
                rows.region(Region { thread, ..region }, writer);
            }
            OperatorEvent::Inputs { key, words } => self.inputs.define(context.ring, key, words)?,
            OperatorEvent::Line { key, file_key, function_key, line } => {
                if !self.caller_ids.contains_key(&key) && self.caller_ids.len() < MAX_LINES {
                    let file = Some(*context.names.get(&file_key)?);
                    let function = *context.names.get(&function_key)?;
                    let caller_id = rows.stored_id(FIRST_CALLER_ID + self.caller_ids.len() as u64);
                    self.caller_ids.insert(key, caller_id);
                    writer.push(Caller { caller_id, function, file, line: Some(line.into()) });
                }
            }
        }
        Some(())
    }

    #[inline]
    fn region(
        &mut self,
        call: OperatorCall,
        context: Context,
        clock: &AgentClock,
        writer: &mut PartWriter,
    ) -> Option<Region> {
        let name = *context.names.get(&call.name_key)?;
        let start_ns = clock.ns(call.begin);
        let inputs = self.inputs.columns(call.inputs_key, name, writer);
        Some(Region {
            name,
            start_ns: Some(start_ns),
            duration_ns: clock.ns(call.end).saturating_sub(start_ns).max(0),
            is_operator: (!call.is_label).then_some(1),
            input_dims: inputs.dims,
            input_types: inputs.types,
            input_values: inputs.values,
            caller_id: self.caller_ids.get(&call.line_key).copied(),
            ..Default::default()
        })
    }
}
