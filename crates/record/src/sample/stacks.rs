//! Storing each distinct call stack of a process once.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use latchprof_loaded_elf::ProcessAddress;
use latchprof_run::tables::{CUT_CALLERS, Frame, Location, Stack};
use rustc_hash::FxHashMap;

use super::namer::Unnamed;
use super::stitching::CUT;
use crate::code::AddressSpace;
use crate::store::Part;

/// Past this, stacks are stored afresh, so that a long recording costs disk and not memory.
const REMEMBERED_NODES: usize = 200_000;

#[derive(Default)]
pub struct Stacks {
    locations: FxHashMap<ProcessAddress, i64>,
    nodes: FxHashMap<(Option<i64>, ProcessAddress), i64>,
    last_location: i64,
    last_node: i64,
}

impl Stacks {
    /// For when addresses have changed their meaning.
    pub fn forget(&mut self) {
        self.locations.clear();
        self.nodes.clear();
    }

    /// The id of the stack with these `frames`, innermost first.
    pub fn intern(
        &mut self,
        frames: &[ProcessAddress],
        space: &AddressSpace,
        part: &Arc<Part>,
        to_name: &Sender<Unnamed>,
    ) -> i64 {
        if self.nodes.len() > REMEMBERED_NODES {
            self.forget();
        }
        let mut parent_id = None;
        for &address in frames.iter().rev() {
            parent_id = Some(*self.nodes.entry((parent_id, address)).or_insert_with(|| {
                let location_id = *self.locations.entry(address).or_insert_with(|| {
                    self.last_location += 1;
                    add_location(self.last_location, address, space, part, to_name);
                    self.last_location
                });
                self.last_node += 1;
                let stack = Stack { stack_id: self.last_node, parent_id, location_id };
                part.write_later(move |writer| writer.push(stack));
                self.last_node
            }));
        }
        parent_id.unwrap_or_default()
    }
}

fn add_location(
    location_id: i64,
    address: ProcessAddress,
    space: &AddressSpace,
    part: &Arc<Part>,
    to_name: &Sender<Unnamed>,
) {
    if address == CUT {
        return part.write_later(move |writer| {
            let function = writer.name(CUT_CALLERS);
            writer.push(Location { location_id, module: None, address: None });
            writer.push(Frame { location_id, function, ..Frame::default() });
        });
    }
    let place =
        space.place(address).filter(|place| place.mapping.inode != 0 || place.in_file.is_some());
    let in_file = place.as_ref().and_then(|place| place.in_file);
    let path = place.map(|place| place.mapping.path.to_string_lossy().into_owned());
    let address = in_file.map(|(_, address)| address.0 as i64);
    part.write_later(move |writer| {
        let module = path.map(|path| writer.name(&path));
        writer.push(Location { location_id, module, address });
    });
    if let Some((binary, address)) = in_file {
        let _ = to_name.send(Unnamed {
            part: part.clone(),
            location_id,
            binary: binary.clone(),
            address,
        });
    }
}
