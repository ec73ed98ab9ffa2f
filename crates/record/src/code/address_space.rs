//! One process's code.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use framehop::x86_64::UnwinderX86_64;
use framehop::{Module, Unwinder};
use latchprof_inject::{Mapping, Process};
use latchprof_loaded_elf::ProcessAddress;

use super::binary::Bytes;
use super::{Binaries, Binary, FileAddress, is_python};

/// What is at an address.
pub struct Place<'a> {
    pub mapping: &'a Mapping,
    /// Missing for code made at run time, and for a file that we cannot read.
    pub in_file: Option<(&'a Arc<Binary>, FileAddress)>,
}

#[derive(Clone)]
struct Region {
    mapping: Mapping,
    file: Option<(Arc<Binary>, u64)>,
}

#[derive(Clone, Default)]
pub struct AddressSpace {
    regions: BTreeMap<ProcessAddress, Region>,
    unwinder: UnwinderX86_64<Bytes>,
    pub has_python: bool,
}

impl AddressSpace {
    /// Adds executable memory that `process` has now, in place of what it covers.
    pub fn map(&mut self, process: Process, mapping: Mapping, binaries: &mut Binaries) {
        if !self.has(&mapping) {
            let binary = binaries.open(process, &mapping);
            self.map_file(mapping, binary);
        }
    }

    /// Whether the same part of a file with the same inode is in the same place.
    pub fn has(&self, mapping: &Mapping) -> bool {
        self.regions.get(&mapping.range.start).is_some_and(|Region { mapping: known, .. }| {
            (&known.range, known.inode, known.file_offset)
                == (&mapping.range, mapping.inode, mapping.file_offset)
        })
    }

    /// Whether mapping `binary` there would give any address another meaning. A file that is built
    /// anew often gets the name and the inode of the old one.
    pub fn would_change(&self, mapping: &Mapping, binary: Option<&Arc<Binary>>) -> bool {
        let is_same = |region: &Region| {
            let known = region.file.as_ref().map(|(known, _)| Arc::as_ptr(known));
            let is_anonymous = region.mapping.inode == 0 && mapping.inode == 0;
            known == binary.map(Arc::as_ptr) && (is_anonymous || self.has(mapping))
        };
        !self.overlapping(&mapping.range).all(is_same)
    }

    fn overlapping(&self, range: &Range<ProcessAddress>) -> impl Iterator<Item = &Region> {
        let before_end = self.regions.range(..range.end).rev().map(|(_, region)| region);
        before_end.take_while(|region| region.mapping.range.end > range.start)
    }

    /// Adds executable memory in place of what it covers. `binary` is its file, if we can read that.
    pub fn map_file(&mut self, mapping: Mapping, binary: Option<Arc<Binary>>) {
        let range = mapping.range.clone();
        if range.is_empty() {
            return;
        }
        let covered: Vec<_> =
            self.overlapping(&range).map(|region| region.mapping.range.start).collect();
        for start in &covered {
            self.unwinder.remove_module(start.0);
            let Some(old) = self.regions.remove(start) else { continue };
            for kept in [old.mapping.range.start..range.start, range.end..old.mapping.range.end] {
                self.insert(Region {
                    mapping: Mapping { range: kept, ..old.mapping.clone() },
                    file: old.file.clone(),
                });
            }
        }
        let file = binary.and_then(|binary| binary.bias(&mapping).map(|bias| (binary, bias)));
        self.has_python |= is_python(&mapping);
        self.insert(Region { mapping, file });
    }

    fn insert(&mut self, region: Region) {
        let range = &region.mapping.range;
        if range.is_empty() {
            return;
        }
        if let Some((binary, bias)) = &region.file {
            self.unwinder.add_module(Module::new(
                String::new(),
                range.start.0..range.end.0,
                *bias,
                binary.unwind_sections(),
            ));
        }
        self.regions.insert(range.start, region);
    }

    pub fn place(&self, address: ProcessAddress) -> Option<Place<'_>> {
        let (_, region) = self.regions.range(..=address).next_back()?;
        let in_file = region
            .file
            .as_ref()
            .map(|(binary, bias)| (binary, FileAddress(address.0.wrapping_sub(*bias))));
        region
            .mapping
            .range
            .contains(&address)
            .then_some(Place { mapping: &region.mapping, in_file })
    }

    /// The last file whose code begins before `address`, and what was added to its addresses.
    pub(super) fn file_before(&self, address: ProcessAddress) -> Option<(&Binary, u64)> {
        let mut earlier = self.regions.range(..=address).rev();
        earlier.find_map(|(_, region)| region.file.as_ref()).map(|(file, bias)| (&**file, *bias))
    }

    /// The extent of the function around `address`, as its file's unwind tables give it.
    pub fn function_at(&self, address: ProcessAddress) -> Option<Range<ProcessAddress>> {
        let (binary, in_file) = self.place(address)?.in_file?;
        let bias = address.0.wrapping_sub(in_file.0);
        let loaded = |address: FileAddress| ProcessAddress(address.0.wrapping_add(bias));
        binary.function_at(in_file).map(|function| loaded(function.start)..loaded(function.end))
    }

    pub(super) fn unwinder(&self) -> &UnwinderX86_64<Bytes> {
        &self.unwinder
    }
}
