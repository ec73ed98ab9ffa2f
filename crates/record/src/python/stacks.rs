//! Storing each distinct Python stack of a process once.

use latchprof_run::PartWriter;
use latchprof_run::tables::{Frame, Location, PYTHON_MODULE, Stack};
use rustc_hash::FxHashMap;

use super::callers::Line;

/// Above the ids of native stacks and locations, which share their tables.
pub const FIRST_ID: i64 = 1 << 40;
/// Past this, stacks are stored afresh, so that a long recording costs disk and not memory.
const REMEMBERED_NODES: usize = 100_000;

#[derive(Default)]
pub struct Stacks {
    locations: FxHashMap<Line, i64>,
    nodes: FxHashMap<(Option<i64>, i64), i64>,
}

impl Stacks {
    /// The id of the stack with these `frames`, outermost first.
    pub fn intern(&mut self, frames: &[Line], last_id: &mut i64, writer: &mut PartWriter) -> i64 {
        if self.nodes.len() > REMEMBERED_NODES {
            *self = Self::default();
        }
        let mut new_id = || {
            *last_id += 1;
            *last_id
        };
        let mut parent_id = None;
        for line in frames {
            let location_id = self.locations.get(line).copied().unwrap_or_else(|| {
                let (location_id, module) = (new_id(), Some(writer.name(PYTHON_MODULE)));
                let function = writer.name(&line.function);
                let file = (!line.file.is_empty()).then(|| writer.name(&line.file));
                self.locations.insert(line.clone(), location_id);
                let line = (line.number > 0).then_some(line.number.into());
                writer.push(Location { location_id, module, address: None });
                writer.push(Frame { location_id, function, file, line, ..Frame::default() });
                location_id
            });
            parent_id = Some(*self.nodes.entry((parent_id, location_id)).or_insert_with(|| {
                let stack_id = new_id();
                writer.push(Stack { stack_id, parent_id, location_id });
                stack_id
            }));
        }
        parent_id.unwrap_or_default()
    }
}
